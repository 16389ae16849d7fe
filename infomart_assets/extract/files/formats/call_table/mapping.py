"""Parses a mapping, which assigns the columns of a call table to fields."""

import re
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from infomart_assets.extract.files.table_mapping import (
    TableMapping,
    open_mapping,
    read_only_section,
    read_section,
)
from resources.options import reject_unknown_keys, to_string_list

DURATIONS = ("menu", "wait", "ring", "talk", "hold", "wrap", "length")
TIME_FIELDS = ("enqueue", "answer", "end", "wrap-end")
FIELDS = (
    "id",
    "date",
    "start",
    "queue",
    "queued",
    "outcome",
    "agent",
    "caller",
    "dialled",
    "medium",
    "direction",
    *TIME_FIELDS,
    *DURATIONS,
    "holds",
)
OUTCOMES = ("answered", "abandoned", "diverted", "ignored")
_DEFAULT_LEG_GAP, _MAX_LEG_GAP = 3600, 12 * 3600
UNITS = {"milliseconds": 0.001, "seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
_UNIT_WORDS = {
    "milliseconds": "ms|msecs?|millis|milliseconds?",
    "seconds": "s|secs?|seconds?",
    "minutes": "mins?|minutes?",
    "hours": "hrs?|hours?",
}
_SETTINGS: dict[str, type] = {
    "spaces-separate": bool,
    "outcomes": dict,
    "empty": dict,
    "attached": dict,
    "legs": bool,
    "leg-gap": int,
    "unanswered-talk": str,
    "units": dict,
    "unavailable": list,
}
_MEASURES_BY_FIELD = {
    "ring": ("INVITE", "INVITE_TIME", "ABANDONED_INVITE"),
    "answer": ("ACCEPTED_TIME",),
    "abandon": ("ABANDONED_TIME",),
    "talk": ("ENGAGE_TIME",),
    "hold": ("HOLD", "HOLD_TIME"),
    "wrap": ("WRAP", "WRAP_TIME"),
    "": ("REDIRECTED", "TRANSFER_*", "CONSULT_*", "CONFERENCE_*", "AGENT_DISCONNECT_FIRST"),
}


@dataclass(frozen=True)
class Mapping(TableMapping):
    """Its `repr` is part of each loaded file's stored settings digest."""

    spaces_separate: bool
    """Whether values contain no spaces, so that spaces can be read as a separator."""
    outcomes: dict[str, list[str]]
    empty: dict[str, list[str]]
    attached: dict[str, list[str]]
    only: dict[str, list[str]]
    """The values that a row must have in these columns to be loaded."""
    units: dict[str, str]
    """The unit of plain numbers in each duration's column."""
    lacking: list[str]
    """Measures that the table cannot supply although it has their column."""
    leg_gap: int | None = field(repr=False)
    """If rows are legs, the longest pause in seconds between two legs of one call."""
    unanswered_talk: str | None = field(repr=False)
    """What the talk time of an unanswered call is: "wait", "ignored", or None if not stated."""

    def list_empty_values(self, name: str) -> list[str]:
        return self.empty.get(name, [])

    def list_other_headers(self) -> list[str]:
        return [*chain(*self.attached.values()), *self.only]

    @property
    def anchor_field(self) -> str:
        """The field that determines a call's timestamp."""
        return next(field for field in ("start", "end", "date") if field in self.columns)

    @property
    def has_length(self) -> bool:
        return "length" in self.columns or "end" in self.columns

    @property
    def unavailable(self) -> list[str]:
        available_fields = set(self.columns)
        if "wait" in available_fields or ("talk" in available_fields and self.has_length):
            available_fields |= {"answer", "abandon"}
        if self.has_length:
            available_fields |= {"talk", "abandon"}
        if "answer" in available_fields and "holds" in available_fields and "talk" in self.columns:
            available_fields.add("hold")
        if "wrap-end" in available_fields and self.has_length:
            available_fields.add("wrap")
        missing_measures = (
            names for field, names in _MEASURES_BY_FIELD.items() if field not in available_fields
        )
        return [name for names in missing_measures for name in names] + self.lacking


def read_mapping(path: Path) -> Mapping:
    with open_mapping(path, _SETTINGS) as (shared, settings):
        return _parse_mapping(shared, settings)


def _parse_mapping(shared: TableMapping, settings: dict[str, Any]) -> Mapping:
    columns = shared.columns
    outcomes, empty = read_section(settings, "outcomes"), read_section(settings, "empty")
    reject_unknown_keys(columns | empty, FIELDS, "field")
    reject_unknown_keys(outcomes, OUTCOMES, "outcome")
    unavailable_measures = to_string_list(settings.get("unavailable", []))
    reject_unknown_keys(
        dict.fromkeys(unavailable_measures), tuple(chain(*_MEASURES_BY_FIELD.values())), "measure"
    )
    times = columns.keys() & {"date", *TIME_FIELDS}
    is_dated_by_end = "length" in columns and times - {"date"} == {"end"}
    if not ("start" in columns or times == {"date"} or is_dated_by_end):
        raise ValueError("[columns] must name the column of `start`, or `end` and `length`.")
    if ("outcome" in columns) != bool(outcomes):
        raise ValueError("the column of `outcome` goes with a list of its values in [outcomes].")
    outcome_values = [
        value for values in outcomes.values() for value in set(map(str.lower, values))
    ]
    if duplicate_values := [value for value in outcome_values if outcome_values.count(value) > 1]:
        raise ValueError(f"[outcomes] has {duplicate_values[0]!r} in two lists.")
    if not {"outcome", "answer", "talk", "agent"} & columns.keys():
        raise ValueError(
            "[columns] needs `outcome`, `answer`, `agent` or `talk` to tell answered calls by."
        )
    if settings.get("unanswered-talk") not in (None, "wait", "ignored"):
        raise ValueError('unanswered-talk must be "wait" or "ignored".')
    leg_gap = settings.get("leg-gap", _DEFAULT_LEG_GAP) if settings.get("legs") else None
    if leg_gap is not None and not ("id" in columns and 0 <= leg_gap <= _MAX_LEG_GAP):
        raise ValueError(f"legs = true needs `id`, and a leg-gap of 0 to {_MAX_LEG_GAP} seconds.")
    return Mapping(
        **vars(shared),
        spaces_separate=settings.get("spaces-separate", False),
        outcomes=outcomes,
        empty=empty,
        attached=read_section(settings, "attached"),
        only=read_only_section(settings),
        units=_resolve_units(columns, settings.get("units", {})),
        lacking=unavailable_measures,
        leg_gap=leg_gap,
        unanswered_talk=settings.get("unanswered-talk"),
    )


def _resolve_units(
    columns: dict[str, list[str]], configured_units: dict[str, Any]
) -> dict[str, str]:
    reject_unknown_keys(configured_units, DURATIONS, "duration")
    units = {}
    for name in DURATIONS:
        header_units = {detect_unit(header) or "seconds" for header in columns.get(name, [""])}
        units[name] = str(
            configured_units.get(name, header_units.pop() if len(header_units) == 1 else None)
        )
        if units[name] not in UNITS:
            raise ValueError(f"[units] must give `{name}` one of {', '.join(UNITS)}.")
    return units


def detect_unit(header: str) -> str | None:
    """Returns the unit that `header` names, as in `Talk (min)` and `waitMs`."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", header)]
    units = [
        unit
        for unit, pattern in _UNIT_WORDS.items()
        if any(re.fullmatch(pattern, word) for word in words)
    ]
    return units[0] if len(units) == 1 else None
