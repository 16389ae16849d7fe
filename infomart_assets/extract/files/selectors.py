"""Selectors, which compute a mapping's field from whichever columns a table has."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from resources.options import reject_unknown_keys, to_string_list
from resources.text import normalize_unicode

Condition = dict[str, str]
"""For each column, a regular expression that its whole value must match, in any letter case."""


@dataclass(frozen=True)
class Selector:
    """Gives `value`, or the first non-empty one of `candidates`, to the rows that match `when`."""

    candidates: list[list[str]]
    """Each is a column, or several that are joined with spaces."""
    value: str | None
    when: Condition
    match: str | None
    """A candidate counts only if it matches this. Its first group, if any, is the value."""

    @classmethod
    def from_settings(cls, settings: Any) -> Selector:
        if not isinstance(settings, dict) or ("from" in settings) == ("value" in settings):
            raise ValueError(f"the selector {settings!r} needs either `from` or `value`.")
        reject_unknown_keys(settings, ("from", "value", "when", "match"), "selector key")
        candidates = settings.get("from", [])
        return cls(
            list(map(to_string_list, candidates if isinstance(candidates, list) else [candidates])),
            str(settings["value"]) if "value" in settings else None,
            parse_condition(settings.get("when", {})),
            _parse_pattern(settings["match"]) if "match" in settings else None,
        )

    @property
    def source_columns(self) -> list[str]:
        return [column for columns in self.candidates for column in columns]

    def restrict_to(self, headers: Collection[str]) -> Selector | None:
        """Returns this selector for a table with `headers`, or None if it cannot apply there."""
        candidates = [columns for columns in self.candidates if {*columns} <= {*headers}]
        applies = (candidates or self.value is not None) and self.when.keys() <= {*headers}
        return replace(self, candidates=candidates) if applies else None

    def build_expression(self, empty_values: Sequence[str]) -> pl.Expr:
        """Returns null where no candidate has a value that is not in `empty_values`."""
        applies = build_condition(self.when)
        values: list[pl.Expr] = (
            [] if self.value is None else [pl.when(applies).then(pl.lit(self.value))]
        )
        for columns in self.candidates:
            text = pl.concat_str(columns, separator=" ") if columns[1:] else pl.col(columns[0])
            text = pl.when(applies).then(text)
            if self.match:
                # The extra group makes the result a struct even if `match` has no group.
                group_count = len(
                    pl.Series([""]).str.extract_groups(f"({self.match})").struct.fields
                )
                text = text.str.extract(f"(?is)^(?:{self.match})$", min(group_count - 1, 1))
            if empty_values:
                key = text.str.to_lowercase().str.strip_suffix(".0")
                text = pl.when(~key.is_in([value.lower() for value in empty_values])).then(text)
            values.append(text)
        return pl.coalesce(values)


def parse_condition(settings: Any) -> Condition:
    if not isinstance(settings, dict):
        raise ValueError(f"{settings!r} must be a table of columns and regular expressions.")
    return {normalize_unicode(name): _parse_pattern(pattern) for name, pattern in settings.items()}


def build_condition(condition: Condition) -> pl.Expr:
    matches = (
        # Spreadsheets and data frames append .0 to integers.
        pl.col(column).fill_null("").str.contains(rf"(?is)^(?:{pattern})(?:\.0)?$")
        for column, pattern in condition.items()
    )
    return pl.all_horizontal(True, *matches)


def _parse_pattern(setting: object) -> str:
    # A space also matches a no-break space.
    pattern = re.sub(r"\\? ", r"\\s", "|".join(to_string_list(setting)))
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError:
        raise ValueError(f"{pattern!r} is not a valid regular expression.") from None
    return pattern
