"""Erased values. A keyed hash of each one detects it in later input."""

import hmac
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import polars as pl

from resources import phone_search
from resources.phone_masks import MIN_DIGITS
from resources.state import StateKey
from resources.table import Table

ERASURE_STATE = StateKey[Sequence[Any]]("forgotten", ())
"""The fields of an `ErasureList`."""
_WORD_PATTERNS = (r"[\w.+@-]+", r"\w+")
_UNQUOTED_PSEUDONYM = re.compile(r'((\\?")\s*:\s*)(forgotten-[0-9a-f]{20})(?=\s*[,}])')


class ErasureList(NamedTuple):
    secret: str
    lengths: list[int]
    pseudonyms: list[str]
    """Of the values that are erased only in their exact spelling."""
    number_hashes: Sequence[str] = ()
    """Of the keys of the phone numbers, which are erased in any spelling."""
    number_fingerprints: Sequence[int] = ()
    """They rule out nearly every text without hashing it."""

    def compute_pseudonym(self, value: str) -> str:
        """Deterministic, so that distinct customer counts and fact ids are preserved."""
        return "forgotten-" + hmac.digest(self.secret.encode(), value.encode(), "sha256").hex()[:20]

    def with_value(self, value: str) -> ErasureList:
        if key := phone_search.parse_phone_number(value):
            hashes = map(self.compute_pseudonym, phone_search.get_equivalent_keys(key))
            fingerprints = {*self.number_fingerprints, phone_search.get_fingerprint(key)}
            return self._replace(
                number_hashes=sorted({*self.number_hashes, *hashes}),
                number_fingerprints=sorted(fingerprints),
            )
        return self._replace(
            lengths=sorted({*self.lengths, len(value)}),
            pseudonyms=sorted({*self.pseudonyms, self.compute_pseudonym(value)}),
        )

    def erase_values(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns `rows` with a pseudonym for each erased value, also inside whole records."""
        columns, record_formats = (
            [],
            {column.name: column.record_format for column in table.columns},
        )
        for values in rows.select(pl.col(pl.String)):
            is_json = record_formats.get(values.name) == "json"
            if self.pseudonyms and record_formats.get(values.name):
                values = self._erase_words(values, is_json)
            elif self.pseudonyms and (pseudonyms := self._get_pseudonyms(values)):
                values = values.replace(pseudonyms)
            if self.number_hashes:
                values = self._erase_numbers(values, is_json)
            columns.append(values)
        return rows.with_columns(columns)

    def _get_pseudonyms(self, values: pl.Series) -> dict[str, str]:
        """Maps those of `values` that are erased to their pseudonyms."""
        pseudonyms = set(self.pseudonyms)
        candidates = values.filter(values.str.len_chars().is_in(self.lengths)).unique()
        return {
            value: pseudonym
            for value in candidates
            if (pseudonym := self.compute_pseudonym(value)) in pseudonyms
        }

    def _erase_words(self, records: pl.Series, is_json: bool) -> pl.Series:
        words = (records.str.extract_all(pattern).explode() for pattern in _WORD_PATTERNS)
        if not (pseudonyms := self._get_pseudonyms(pl.concat([records, *words]))):
            return records
        choices = "|".join(map(re.escape, sorted(pseudonyms, key=len, reverse=True)))
        # In JSON, only the end of a string is replaced, so that the text stays valid.
        pattern = rf'(?<=[":])(?:{choices})(?=\\?")' if is_json else rf"(?<!\w)(?:{choices})(?!\w)"
        matches = records.filter(records.str.contains_any(list(pseudonyms))).unique()
        return records.replace(
            {text: re.sub(pattern, lambda match: pseudonyms[match[0]], text) for text in matches}
        )

    def _erase_numbers(self, texts: pl.Series, is_json: bool) -> pl.Series:
        hashes, replacements = set(self.number_hashes), {}
        for text in phone_search.filter_by_fingerprint(texts, self.number_fingerprints):
            spans = phone_search.find_numbers(
                text, lambda key: self.compute_pseudonym(key) in hashes
            )
            erased = self._replace_spans(text, spans)
            replacements[text] = _UNQUOTED_PSEUDONYM.sub(r"\1\2\3\2", erased) if is_json else erased
        return texts.replace(replacements) if replacements else texts

    def _replace_spans(self, text: str, spans: Iterable[tuple[int, int]]) -> str:
        """Each spelling has its own pseudonym, so distinct values stay distinct.

        Its first half is the same for all spellings of a number, which so remain one customer.
        """
        for start, end in reversed(list(spans)):
            spelling = text[start:end]
            last_digits = re.sub("[^0-9]", "", spelling)[-MIN_DIGITS:]
            shared_part = self.compute_pseudonym(f"customer {last_digits}")[:-10]
            text = text[:start] + shared_part + self.compute_pseudonym(spelling)[-10:] + text[end:]
        return text
