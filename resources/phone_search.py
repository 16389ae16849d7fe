"""Finds a phone number in any spelling, by comparing normalized keys.

A key is a number's digits with its `+`, if it has one. The key `*N` stands for the national number
N after any country code.
"""

import re
from collections.abc import Callable, Collection, Iterator

import polars as pl

from resources.phone_masks import MIN_DIGITS

_FINGERPRINT_MODULUS = 99_991
_MAX_DIGITS = 19
"""Fifteen, an international prefix and a trunk prefix."""
_FULL_LENGTH = 10
"""A number of this length is recognized even with unrelated digits next to it."""
_GAP = "[ \u00a0\u202f().\u2010-\u2015/-]{0,3}"
_RUN = rf"[0-9](?:{_GAP}[0-9]){{{MIN_DIGITS - 1},}}"
# E.164 country codes are prefix-free: these have one or two digits, and all others three.
COUNTRY_CODE = (
    r"1|7|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]"
    r"|(?:2[1-689]|3[578]|42|5[09]|6[7-9]|8[0578]|9[679])[0-9]"
)
_INTERNATIONAL = re.compile(
    rf"(?:\+|00|011(?=[0-9]{{9}})|(?=[0-9]{{11}}))({COUNTRY_CODE})0?([0-9]{{{MIN_DIGITS},}})"
)
_NORTH_AMERICAN = re.compile(r"[2-9][0-9]{2}[2-9][0-9]{6}")
_EPOCH_SECONDS = re.compile(r"1[0-9]{9}")
_SPELLING = re.compile(
    rf"(?i)(?:.*<)?(?:tel:|sips?:|[a-z]\w*/(?:[a-z][\w-]*/)?)?(?P<number>\(?\+? ?\(?{_RUN})"
    r"(?:[@;#>].*|,? *(?:x|ext\.?) *[0-9]+| *\(.*\))?"
)
_CHANNEL_SEQUENCE = re.compile(r"(?<=-)0[0-9a-f]{7}\b")
_NOT_A_NUMBER = re.compile(
    r"(?<![0-9])(?:19|20)[0-9]{2}-[01][0-9]-[0-3][0-9](?![0-9])"  # A date.
    r"|(?<![0-9])[0-9]{1,2}(?::[0-9]{2}){1,2}(?![0-9])"  # A time of day.
    r"|(?<![0-9])1[0-9]{9}\.[0-9]+"  # Epoch seconds with a fraction, also used as ids.
    r"|(?<=@)[0-9]{1,3}(?:\.[0-9]{1,3}){3}"  # A SIP host.
    r"|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"  # A UUID.
    r"|\\u[0-9a-fA-F]{4}|\\[nrt]|%2[0B]|%3A"  # An escaped character.
    r"|(?i:\btel|(?<=[0-9])(?:x|ext))"
)


def parse_phone_number(value: str) -> str | None:
    """Returns the key of `value`, or None if it is not a phone number."""
    text = _CHANNEL_SEQUENCE.sub("@", value.strip()).replace("-@", "@") if "/" in value else value
    match = _SPELLING.fullmatch(text.strip())
    if not match or _NOT_A_NUMBER.search(match["number"]):
        return None
    key = _normalize_number(match["number"])
    return key if len(key) <= _MAX_DIGITS else None


def _normalize_number(spelling: str) -> str:
    return re.sub(r"[^+0-9]", "", spelling)


def get_equivalent_keys(key: str) -> set[str]:
    """Returns the keys of the number with and without its trunk and international prefixes."""
    if match := _INTERNATIONAL.fullmatch(key):
        country_code, national = match.groups()
    else:
        national = key.removeprefix("0")
        country_code = "1" if _NORTH_AMERICAN.fullmatch(key) else None
    keys = {national, f"0{national}"}
    if country_code:
        keys |= {
            f"{prefix}{country_code}{trunk_prefix}{national}"
            for prefix in ("", "+", "00", "011")
            for trunk_prefix in ("", "0")
        }
    elif len(national) > MIN_DIGITS:
        keys.add(f"*{national}")
    return {key} | {other for other in keys if not _EPOCH_SECONDS.fullmatch(other)}


def get_fingerprint(key: str) -> int:
    """Returns a lossy digest that all spellings of a number share."""
    return int(key[-MIN_DIGITS:]) % _FINGERPRINT_MODULUS


def filter_by_fingerprint(texts: pl.Series, fingerprints: Collection[int]) -> pl.Series:
    """Returns the distinct `texts` in which a group of digits ends a number of `fingerprints`."""
    text, run = pl.col("text"), pl.col("run")
    group_lengths = run.str.extract_all("[0-9]+").list.eval(pl.element().str.len_bytes().cum_sum())
    start = pl.col("end").cast(pl.Int64) - MIN_DIGITS
    last_digits = pl.col("digits").str.slice(start, MIN_DIGITS).cast(pl.Int64)
    return (
        texts.filter(texts.str.contains(_RUN))
        .unique()
        .to_frame("text")
        .with_columns(run=text.str.extract_all(_RUN))
        .explode("run")
        .select(text, digits=run.str.replace_all("[^0-9]", ""), end=group_lengths)
        .explode("end")
        .filter(start >= 0, (last_digits % _FINGERPRINT_MODULUS).is_in(list(fingerprints)))["text"]
        .unique()
    )


def find_numbers(text: str, is_match: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each number in `text` that has a key for which `is_match`."""
    text = _NOT_A_NUMBER.sub(lambda match: "\0" * len(match[0]), text)
    for run in re.finditer(_RUN, text):
        groups = [group.span() for group in re.compile("[0-9]+").finditer(text, *run.span())]
        # Digits that touch a letter are part of an id.
        if text[run.start() - 1 : run.start()].isalpha():
            groups = groups[1:]
        if text[run.end() : run.end() + 1].isalpha():
            groups = groups[:-1]
        previous_end = 0
        for start, end in _get_candidate_spans(text, groups):
            if start >= previous_end and any(map(is_match, _get_lookup_keys(text[start:end]))):
                previous_end = end
                yield start, end


def _get_candidate_spans(text: str, groups: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yields the sequences of adjacent `groups` that can be a whole number, longest first."""
    if not groups:
        return
    lengths = [end - start for start, end in groups]
    head = text[max(0, groups[0][0] - 3) : groups[0][1]]
    is_international = bool(re.search(r"\+ ?\(?[0-9]+$|(?<![0-9])(?:00[0-9]*|011)$", head))
    for first_index, (start, first_end) in enumerate(groups):
        # After a country code, the same digits are another country's number.
        if first_index and is_international and start - groups[0][0] < _FULL_LENGTH:
            continue
        # Ids are joined with a slash, as in `site-1/4155550123`.
        if text[start : first_end + 1] == "1/" and lengths[first_index + 1 :][:1] == [_FULL_LENGTH]:
            continue
        is_delimited_before = not first_index or lengths[first_index - 1] >= MIN_DIGITS
        prefix = re.search(r"\(?(?:\+ ?\(?)?$", text[max(0, start - 3) : start])
        for last_index in reversed(range(first_index, min(len(groups), first_index + _MAX_DIGITS))):
            digit_count, end = sum(lengths[first_index : last_index + 1]), groups[last_index][1]
            is_delimited = is_delimited_before and (
                last_index == len(groups) - 1 or lengths[last_index] >= MIN_DIGITS
            )
            if (MIN_DIGITS if is_delimited else _FULL_LENGTH) <= digit_count <= _MAX_DIGITS:
                opening = prefix[0] if prefix else ""
                is_enclosed = ")" not in text[start:end]
                yield start - len(opening.removeprefix("(") if is_enclosed else opening), end


def _get_lookup_keys(spelling: str) -> Iterator[str]:
    key = _normalize_number(spelling)
    yield key
    # A North American number is never stored under `*`, since its country code is known.
    if (match := _INTERNATIONAL.fullmatch(key)) and match[1] != "1":
        yield f"*{match[2]}"
