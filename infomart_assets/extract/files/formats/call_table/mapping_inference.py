"""Infers a mapping from a call table's headers and first rows."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import median

import polars as pl

from infomart_assets.extract.files.formats.call_table.mapping import (
    DURATIONS,
    FIELDS,
    TIME_FIELDS,
    UNITS,
    detect_unit,
)
from infomart_assets.extract.files.formats.call_table.mapping_questions import (
    MAX_CATEGORY_COUNT,
    OTHER_MEDIA,
    find_questions,
)
from infomart_assets.extract.files.formats.call_table.records import DIRECTIONS, MEDIA
from infomart_assets.extract.files.readers import durations
from infomart_assets.extract.files.readers.delimited import normalize_header
from infomart_assets.extract.files.table_sample import (
    NONE,
    Sample,
    assign_headers,
    format_mapping,
    format_values,
    list_date_columns,
    list_values,
    match_normalized,
    match_values,
    read_sample,
)
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from resources.errors import MartError

_COLUMN_PLACEHOLDER = "Which column?"
_TYPICAL_TALK_SECONDS = range(20, 3600)
_UNIT = "(time|duration|length)?(in)?(s|secs?|seconds|mins?|minutes|ms|milliseconds|h*m+ss)?"
_TIME_SUFFIX = "(date)?(time|timestamp|at)?(utc|gmt)?"
_HEADERS = {
    "id": "(call|contact|interaction|unique|record)?id|(call)?sid|recoverykey",
    "date": "(call|start)?(date|day)(utc|gmt)?",
    "start": (
        f"(call|date|time)?(start(ed)?|arriv(al|ed)|initiation|origination){_TIME_SUFFIX}|vruentry"
    ),
    "enqueue": f"(call|date|time)?(enqueued?|queued){_TIME_SUFFIX}",
    "answer": f"(call|date|time)?(answer(ed)?|connect(ed)?(toagent)?){_TIME_SUFFIX}",
    "end": f"(call|date|time)?(end(ed)?|disconnect(ed)?){_TIME_SUFFIX}",
    "queue": "(queue|skill|split|department|topic|team)(name|group)?|ringgroups|skillgroup.*id",
    "outcome": "(call|action)?(outcome|disposition|result|status|answered(yn)?)",
    "agent": "(agent|operator|server|user|employee)(name|id|skilltargetid)?",
    "caller": "(caller|customer|from)(id|number|phone|phonenumber)?|ani|src",
    "dialled": "(diall?ed|called|to)(number)?|dnis|did|dst",
    "menu": f"(timein)?(menu|ivr|vru){_UNIT}",
    "wait": f"(timein)?(q|localq|queue|wait|waiting|queuewait|speedofanswer){_UNIT}",
    "ring": f"(ring|ringing|alert){_UNIT}",
    "talk": f"(avg)?(talk|talking|ser|service|conversation|bill|incall|durationincall){_UNIT}",
    "hold": f"(hold|holding|held){_UNIT}",
    "wrap": f"(wrap|wrapup|acw|aftercallwork|work){_UNIT}",
    "length": f"(call|contact|total)?(duration|length)(total)?{_UNIT}|totaltime",
}
_GENERIC_START = "(call)?(date)?(time|timestamp)(utc|gmt)?|when"
_ABANDONED_FLAG = "(call|is|was)?(abandon(ed)?|missed)(call|yn|flag)?"
_ANSWERED_FLAG = "(call|is|was)?answered(yn)?"
_DIRECTION = "(call)?(direction|type)|initiationmethod"
_YES, _NO = "y|yes|true|1|10", "n|no|false|0|00"
_IN, _OUT = "in|inbound|incoming", "out|(outbound|outgoing).*"
_MISSED = "(short)?abandon(ed)?|hang(up)?|hungup|missed|noanswer|unanswered|lost"
_OUTCOMES = {
    "answered": f"answered|accepted|agent|handled|completed?|(call)?connected|y|yes|true|{_IN}"
    "|out|outbound|outgoing",
    "abandoned": f"(outbound|outgoing)?({_MISSED})|n|no|false",
}
_TIME_VALUE = r".*\d:\d\d.*|\d{9,}(\.\d+)?|\d{5}[.,]\d+"


def suggest_mapping(path: Path) -> str:
    sample = read_sample(path, infer_columns)
    columns = _refine_columns(_add_columns_by_value(infer_columns(sample), sample), sample)
    outcomes, unmapped_outcomes = _infer_outcomes(columns, sample)
    blanks = {
        field: match_values(NONE, sample[column])
        for field, column in columns.items()
        if field in ("queue", "agent", *TIME_FIELDS, *DURATIONS)
    }
    if "queued" in columns:
        blanks["queued"] = match_normalized(_NO, list_values(sample[columns["queued"]]))
    directions, unmapped_directions = _infer_directions(columns, sample)
    answered = _infer_answered_rows(columns, outcomes, sample)
    flag_pattern = f"{_ABANDONED_FLAG}|{_ANSWERED_FLAG}"
    has_flag = bool(match_normalized(flag_pattern, [columns.get("outcome", "")]))
    questions = find_questions(sample, columns, answered, has_flag)
    if unmapped_outcomes:
        questions[columns["outcome"]] = (
            f"Put {format_values(unmapped_outcomes)} in the lists of [outcomes]: answered,"
            " abandoned, diverted (to voicemail or after a timeout) or ignored."
        )
    if unmapped_directions:
        questions[columns["direction"]] = (
            f"Is each of {format_values(unmapped_directions)} inbound, outbound or internal?"
            " Say so in [values.direction]."
        )
    has_unanswered_talk, is_talk_in_length = _check_unanswered_talk(columns, answered, sample)
    if has_unanswered_talk and not is_talk_in_length:
        questions[columns["talk"]] = (
            "Some calls taken as unanswered have talk time. Correct [outcomes], or set"
            ' unanswered-talk = "wait" or "ignored" at the top.'
        )
    is_utc = re.search("(utc|gmt)$", normalize_header(columns.get("start", "")))
    settings: dict[str, object] = {
        "time-zone": is_utc and "UTC",
        "unavailable": ["ABANDONED_TIME"] * _has_no_abandon_times(columns, outcomes, sample),
        "unanswered-talk": has_unanswered_talk and is_talk_in_length and "wait",
        "columns": columns,
        "outcomes": outcomes,
        "values": {"direction": directions} if directions else None,
        "units": _find_ambiguous_units(columns, sample),
        "empty": {field: values for field, values in blanks.items() if values},
    }
    notes = {
        "Fields with no column": [field for field in FIELDS if field not in columns],
        "Columns not used": [header for header in sample if header not in columns.values()],
        "No time of day, so each call is put at the start of its day": (
            [columns["date"]] if columns.keys() & {"date", "start", "end"} == {"date"} else []
        ),
        "Taken for the whole call; if it is only the conversation, call it `talk`": (
            [columns["length"]] if "length" in columns else []
        ),
    }
    return format_mapping(sample, settings, notes, questions)


def infer_columns(headers: Iterable[str]) -> dict[str, str]:
    # Bills round the time up, so any other column is better.
    headers = sorted(headers, key=lambda header: normalize_header(header).startswith("bill"))
    return assign_headers((*_HEADERS.items(), ("start", _GENERIC_START)), headers)


def _add_columns_by_value(columns: dict[str, str], sample: Sample) -> dict[str, str]:
    """Adds the fields that a column's values identify, whatever its header."""
    unused = {name: list_values(sample[name]) for name in sample if name not in columns.values()}
    if not {"start", "date", "end"} & columns.keys() and (dates := list_date_columns(unused)):
        columns = columns | {"start": _COLUMN_PLACEHOLDER if dates[1:] else dates[0]}
    for name, values in unused.items():
        if not 0 < len(values) <= MAX_CATEGORY_COUNT:
            continue
        other_media = match_normalized(OTHER_MEDIA, values)
        if all(value.lower() in MEDIA or value in other_media for value in values):
            columns = {"medium": name} | columns
        if match_normalized(f"{_IN}|{_OUT}", values):
            columns = {"direction": name} | columns
        elif match_normalized(_MISSED, values) and match_normalized(_OUTCOMES["answered"], values):
            columns = {"outcome": name} | columns
    return columns


def _refine_columns(columns: dict[str, str], sample: Sample) -> dict[str, str]:
    """Corrects the `columns` inferred from headers by the values in `sample`."""
    for field in TIME_FIELDS:
        # `Answered` may hold a flag, and `Answer time` a duration such as 0:00:12.
        times = match_values(_TIME_VALUE, sample[columns[field]]) if field in columns else []
        if field in columns and 2 * len(match_values(r"0?0:.*|\d\d?:\d\d", times)) >= len(times):
            del columns[field]
    columns = _infer_outcome_column(columns, sample)
    if columns.get("start") == _COLUMN_PLACEHOLDER:
        return columns
    # Cisco's Termination_Call_Detail is stamped when the call is over.
    if normalize_header(columns.get("id", "")) == "recoverykey" and "start" in columns:
        columns["end"] = columns.pop("start")
    day = columns.get("date")
    if day and "start" not in columns and match_values(_TIME_VALUE, sample[day]):
        columns["start"] = columns.pop("date")
    elif not day and "start" in columns and not match_values(_TIME_VALUE, sample[columns["start"]]):
        columns["date"] = columns.pop("start")
    # In a table without queue times, the ring time is the caller's whole wait.
    if "ring" in columns and not {"wait", "enqueue", "answer"} & columns.keys():
        columns["wait"] = columns.pop("ring")
    if "length" in columns and "talk" not in columns and _is_talk_duration(columns, sample):
        columns["talk"] = columns.pop("length")
    if {"wait", "ring", "talk", "length"} <= columns.keys() and _is_ring_in_wait(columns, sample):
        del columns["ring"]
    unused = (values for column, values in sample.items() if column not in columns.values())
    is_untimed = not {"start", "end"} & columns.keys()
    # Calls default to midnight only if no column could hold their time. Loading rejects the
    # placeholder.
    if is_untimed and any(match_values(r".*\d:\d\d.*", values) for values in unused):
        return columns | {"start": _COLUMN_PLACEHOLDER}
    return {field: columns[field] for field in FIELDS if field in columns}


def _infer_outcome_column(columns: dict[str, str], sample: Sample) -> dict[str, str]:
    """Prefers a flag, or a type such as `missed`, to a status that agents may have chosen."""
    unused_headers = [
        header
        for header in sample
        if header not in columns.values()
        or header in (columns.get("outcome"), columns.get("direction"))
    ]
    for column in match_normalized(f"{_ABANDONED_FLAG}|{_ANSWERED_FLAG}", unused_headers):
        if not match_normalized(f"{_YES}|{_NO}", sample[column]):
            continue
        if match_normalized(_ABANDONED_FLAG, [column]) and "agent" in columns:
            # A caller who hung up in the menu or left a message is neither abandoned nor answered.
            pairs = zip(sample[column], sample[columns["agent"]], strict=True)
            if match_values(
                f"{NONE}|",
                (agent for value, agent in pairs if not match_normalized(_YES, [value])),
            ):
                return {field: columns[field] for field in columns.keys() - {"outcome"}} | {
                    "queued": column
                }
        return columns | {"outcome": column}
    for column in match_normalized(_DIRECTION, unused_headers):
        if match_normalized("missed|abandoned", sample[column]):
            return columns | {"outcome": column}
    return columns


def _parse_seconds(column: str, sample: Sample) -> pl.Series:
    texts = pl.Series([value or None for value in sample[column]], dtype=pl.String)
    with suppress(MartError):
        return durations.parse_seconds(
            texts, unit=UNITS[detect_unit(column) or "seconds"]
        ).fill_null(0)
    return pl.zeros(len(texts), pl.Int64, eager=True)


def _is_talk_duration(columns: dict[str, str], sample: Sample) -> bool:
    """Tests whether `length` is only the talk time. A whole call is longer than its wait."""
    if not {"outcome", "answer", "agent"} & columns.keys():
        return True
    lengths = _parse_seconds(columns["length"], sample)
    waits = _parse_seconds(columns["wait"], sample) if "wait" in columns else 0
    return 50 * ((lengths == 0) | (lengths + 2 < waits)).sum() > len(lengths)


def _is_ring_in_wait(columns: dict[str, str], sample: Sample) -> bool:
    """Tests whether `wait` includes `ring`: most calls are then too short for both and `talk`."""
    wait, ring, talk, length = (
        _parse_seconds(columns[field], sample) for field in ("wait", "ring", "talk", "length")
    )
    is_too_short = (ring > 0) & (wait + talk <= length + 1) & (wait + ring + talk > length + 1)
    return 2 * is_too_short.sum() > (ring > 0).sum()


def _has_no_abandon_times(
    columns: dict[str, str], outcomes: dict[str, list[str]], sample: Sample
) -> bool:
    """Tests whether all abandoned calls have a wait of 0, which would distort abandon times."""
    if not outcomes or "wait" not in columns:
        return False
    pairs = zip(sample[columns["outcome"]], _parse_seconds(columns["wait"], sample), strict=True)
    return {wait for outcome, wait in pairs if outcome in outcomes["abandoned"]} == {0}


def _infer_outcomes(
    columns: dict[str, str], sample: Sample
) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the values of each outcome, and the values that match no outcome."""
    if not (column := columns.get("outcome")):
        return {}, []
    values, patterns = sorted(set(sample[column])), _OUTCOMES
    if is_inverse := bool(match_normalized(_ABANDONED_FLAG, [column])):
        patterns = {"answered": _NO, "abandoned": _YES}
    elif "answered" in normalize_header(column):
        patterns = {"answered": _YES, "abandoned": _NO}
    outcomes = {outcome: match_normalized(pattern, values) for outcome, pattern in patterns.items()}
    if is_inverse and not outcomes["answered"]:
        outcomes["answered"] = [""]
    mapped_values = [value for items in outcomes.values() for value in items]
    return outcomes, [value for value in values if value not in mapped_values]


def _infer_directions(columns: dict[str, str], sample: Sample) -> tuple[dict[str, str], list[str]]:
    """Returns the section [values.direction], and the values that name no direction."""
    values = list_values(sample[columns["direction"]]) if "direction" in columns else []
    values = [value for value in values if value.lower() not in DIRECTIONS]
    directions = dict.fromkeys(
        match_normalized(f"(inbound|incoming).*|{_MISSED}", values), "inbound"
    )
    directions |= dict.fromkeys(match_normalized(_OUT, values), "outbound")
    return directions, [value for value in values if value not in directions]


def _infer_answered_rows(
    columns: dict[str, str], outcomes: dict[str, list[str]], sample: Sample
) -> list[bool]:
    """Returns whether the mapping takes each row as answered, or may once it is complete."""
    if outcomes:
        return [value not in outcomes["abandoned"] for value in sample[columns["outcome"]]]

    def list_filled_rows(field: str) -> list[bool]:
        values = sample[columns[field]] if field in columns else [""] * row_count
        return [not re.fullmatch(f"{NONE}|[0:.]*", value) for value in values]

    row_count = len(next(iter(sample.values())))
    if "answer" in columns:
        return list_filled_rows("answer")
    return list(map(any, zip(list_filled_rows("agent"), list_filled_rows("talk"), strict=True)))


def _check_unanswered_talk(
    columns: dict[str, str], answered: list[bool], sample: Sample
) -> tuple[bool, bool]:
    """Returns whether unanswered calls have talk time, and whether their length is wait + talk."""
    if "talk" not in columns:
        return False, False
    talks = _parse_seconds(columns["talk"], sample)
    has_talk = ~pl.Series(answered, dtype=pl.Boolean) & (talks > 0)
    if not {"wait", "length"} <= columns.keys():
        return has_talk.any(), False
    waits, lengths = (_parse_seconds(columns[field], sample) for field in ("wait", "length"))
    differences = (lengths - waits - talks).filter(has_talk).abs()
    return has_talk.any(), (differences <= TIMESTAMP_TOLERANCE).all()


def _find_ambiguous_units(columns: dict[str, str], sample: Sample) -> dict[str, str]:
    """Returns [units] placeholders if calls would be implausibly short or long in seconds.

    Loading rejects the placeholders until they are replaced.
    """
    unlabelled = [
        field
        for field in DURATIONS
        if field in columns
        and not detect_unit(columns[field])
        and match_values(r"[\d.,]*[1-9][\d.,]*", sample[columns[field]])
    ]
    for field in (name for name in ("talk", "length") if name in unlabelled):
        seconds = _parse_seconds(columns[field], sample)
        if int(median(seconds.filter(seconds > 0).to_list() or [0])) not in _TYPICAL_TALK_SECONDS:
            return dict.fromkeys(unlabelled, "seconds, minutes or milliseconds?")
    return {}
