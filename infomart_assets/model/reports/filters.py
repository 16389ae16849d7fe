"""The filters that a report request may specify."""

import re
from calendar import monthrange
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import polars as pl

from infomart_assets.model.core import dimensions
from resources.errors import MartError
from resources.options import format_suggestion
from resources.table import Table

LEVELS = ("15min", "30min", "hour", "day", "week", "month", "quarter", "year")
YEARS = range(1971, 2100)
_IS_QUEUE = pl.col("RESOURCE_TYPE_CODE").is_in(["QUEUE", "ROUTINGPOINT"])


class NameLookup(NamedTuple):
    """The table, column and row filter that contain the names of one kind."""

    table: Table
    column: str
    row_filter: pl.Expr = pl.lit(True)


NAME_LOOKUPS = {
    "tenant": NameLookup(dimensions.TENANT, "TENANT_NAME"),
    "medium": NameLookup(dimensions.MEDIA_TYPE, "MEDIA_NAME"),
    "queue": NameLookup(dimensions.RESOURCE, "RESOURCE_NAME", _IS_QUEUE),
    "agent": NameLookup(dimensions.RESOURCE, "RESOURCE_NAME", ~_IS_QUEUE),
    "group": NameLookup(dimensions.GROUP, "GROUP_NAME"),
}
_SINGLE = ("from", "to", "level", "by", "hours", "sort", "search")
_MAX_SEARCH_LENGTH = 200
HOURS = ("open", "closed")


@dataclass(frozen=True)
class Filters:
    first: date | None = None
    last: date | None = None
    level: str | None = None
    """The length of a row's period. Without one, a row covers the whole range."""
    by: str | None = None
    """The report breakdown to group rows by."""
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each kind in NAME_LOOKUPS, the names to include."""
    hours: str | None = None
    """One of HOURS: the part of the time to include, by the opening hours. None for all."""
    sort: str | None = None
    """The name of the column to sort by, after a `-` for descending order."""
    search: str | None = None
    """Words that must all occur in a row's text columns."""

    @classmethod
    def parse(cls, pairs: Iterable[tuple[str, str | None]]) -> Filters:
        """Parses URL parameters or command options. Empty values are ignored."""
        values_by_name: dict[str, list[str]] = {}
        for name, value in pairs:
            if name not in (valid_names := (*_SINGLE, *NAME_LOOKUPS, "department", "process")):
                raise MartError(
                    f"There is no filter {name!r}.{format_suggestion(name, valid_names)}"
                )
            if value:
                values_by_name.setdefault(name, []).append(value)
        *keywords, search = (values_by_name.pop(name, [""])[-1].strip() for name in _SINGLE)
        start, end, level, by, hours, sort = map(str.lower, keywords)
        if len(search) > _MAX_SEARCH_LENGTH:
            raise MartError(
                f"A search has at most {_MAX_SEARCH_LENGTH} characters, not {len(search):,}."
            )
        if level and level not in LEVELS:
            raise MartError(f"The level must be one of {', '.join(LEVELS)}, not {level!r}.")
        if hours and hours not in HOURS:
            raise MartError(f"The hours must be {' or '.join(HOURS)}, not {hours!r}.")
        first = parse_date_range(start)[0] if start else None
        last = parse_date_range(end)[1] if end else None
        if first and last and first > last:
            raise MartError(f"The range ends on {last}, before it begins on {first}.")
        return cls(
            first,
            last,
            level or None,
            by or None,
            values_by_name,
            hours or None,
            sort or None,
            search or None,
        )

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The inverse of `parse`."""
        values = (self.first, self.last, self.level, self.by, self.hours, self.sort, self.search)
        single = zip(_SINGLE, values, strict=True)
        return [(name, str(value)) for name, value in single if value] + self.named_pairs

    @property
    def named_pairs(self) -> list[tuple[str, str]]:
        return [(kind, name) for kind, names in self.names.items() for name in names]


def parse_date_range(text: str) -> tuple[date, date]:
    """Returns the first and last day of `text`, which is a date, a month or a year."""
    parts = re.fullmatch(r"([0-9]{4})(?:-([0-9]{1,2})(?:-([0-9]{1,2}))?)?", text)
    try:
        if parts and (year := int(parts[1])) in YEARS:
            first = date(year, int(parts[2] or 1), int(parts[3] or 1))
            month = int(parts[2] or 12)
            return first, date(year, month, int(parts[3] or monthrange(year, month)[1]))
    except ValueError:
        pass
    raise MartError(
        f"{text!r} is not a day, month or year from {YEARS[0]} to {YEARS[-1]},"
        " such as 2026-03-02, 2026-03 or 2026."
    )
