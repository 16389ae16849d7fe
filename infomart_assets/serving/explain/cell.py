"""One value of an aggregate table, identified by URL parameters or command arguments."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from infomart_assets.mart import SUB_HOUR_STATE, Mart
from infomart_assets.model.aggregates.declaration import LEVELS, Hierarchy, Measure
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.model.aggregates.options import SUB_HOUR_SECONDS
from infomart_assets.model.aggregates.retention import get_calendar
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.serving.explain.interval_cell import (
    INTERVAL_TABLES,
    IntervalCell,
    find_interval_measure,
    find_interval_table,
    get_interval_seconds,
    get_measure_parts,
)
from infomart_assets.serving.explain.interval_names import (
    FILTER_KINDS,
    read_interval_names,
    resolve_interval_filters,
)
from infomart_assets.serving.explain.periods import QUARTER_HOUR, parse_period_range
from infomart_assets.serving.reports.filters import resolve_key_filters
from resources.errors import MartError
from resources.lake import Snapshot
from resources.options import format_suggestion
from resources.table import Table
from resources.windows import Window, merge_windows

Keys = Mapping[str, list[int]]
"""For some key columns, the values that a row may have."""
_SUB_HOURS = {"900": QUARTER_HOUR, "1800": "30MIN"}
_MAX_PERIODS = 2000


@dataclass(frozen=True)
class Cell:
    """A measure rolled up over the rows that are in `windows` and match `keys`."""

    hierarchy: Hierarchy
    level: str
    measure: Measure
    windows: list[Window]
    """Sorted and disjoint."""
    keys: Keys

    @property
    def window(self) -> Window:
        return Window(self.windows[0].start, self.windows[-1].end)

    @property
    def table(self) -> Table:
        return self.hierarchy.levels[self.level]

    @cached_property
    def part(self) -> Hierarchy:
        """The hierarchy part that computes `measure` from the facts."""
        return next(part for part in self.hierarchy.parts if self.measure in part.primary_measures)


def parse_cell(
    mart: Mart, snapshot: Snapshot, pairs: Iterable[tuple[str, str]]
) -> Cell | IntervalCell:
    """Parses `pairs` from a URL or a command line. Empty values are ignored."""
    parameters: dict[str, list[str]] = {}
    for name, value in pairs:
        # `back` is the URL of the report that links to the explanation.
        if value and name != "back":
            parameters.setdefault(name, []).append(value)
    if missing := [name for name in ("table", "measure", "at") if name not in parameters]:
        raise MartError(f"Say which figure to explain: `{missing[0]}` is missing.")
    table, measure, to, seconds = (
        parameters.pop(name, [""])[-1] for name in ("table", "measure", "to", "seconds")
    )
    if len(period_texts := parameters.pop("at")) > _MAX_PERIODS:
        raise MartError(f"Name at most {_MAX_PERIODS:,} periods, or give a range.")
    names = {kind: parameters.pop(kind) for kind in FILTER_KINDS if kind in parameters}
    if seconds and (not table.upper().endswith("_SUBHR") or seconds not in _SUB_HOURS):
        raise MartError("`seconds` is 900 or 1800, and only for a _SUBHR table.")

    def parse_windows(calendar: Calendar, period: str) -> list[Window]:
        return merge_windows(parse_period_range(calendar, period, at, to) for at in period_texts)

    if interval_table := find_interval_table(table):
        key_names = read_interval_names(mart, interval_table)
        keys = resolve_interval_filters(interval_table, key_names, names)
        timed_measure = find_interval_measure(interval_table, measure)
        return IntervalCell(
            interval_table,
            get_measure_parts(interval_table)[timed_measure],
            timed_measure,
            parse_windows(
                Calendar.from_options(mart.options), get_interval_period(mart, interval_table)
            ),
            _restrict_keys(keys, parameters, table, list(key_names)),
            key_names,
        )
    hierarchy, level = find_level(mart, table)
    period = _SUB_HOURS[seconds] if seconds else get_level_period(mart, level)
    windows = parse_windows(get_calendar(mart.options, hierarchy), period)
    keys = resolve_key_filters(snapshot, hierarchy, names)
    keys = _restrict_keys(keys, parameters, hierarchy.stage, hierarchy.key_names)
    return Cell(hierarchy, level, find_measure(hierarchy, measure), windows, keys)


def find_level(mart: Mart, name: str) -> tuple[Hierarchy, str]:
    levels = {
        spelling: (hierarchy, level)
        for hierarchy in list_hierarchies(mart.options)
        for level, table in hierarchy.levels.items()
        for spelling in (table.name, *table.aliases)
    }
    if name.upper() not in levels:
        hint = (
            format_suggestion(name.upper(), levels)
            or format_suggestion(name.title(), INTERVAL_TABLES)
            or " Name one such as AG2_QUEUE_DAY or Call_Type_Interval."
        )
        raise MartError(f"{name} is not one of the AG2_ tables or the interval tables.{hint}")
    return levels[name.upper()]


def get_level_period(mart: Mart, level: str) -> str:
    """Returns the calendar period of `level`."""
    seconds = mart.control.get_state(SUB_HOUR_STATE) or mart.options.get(SUB_HOUR_SECONDS)
    return _SUB_HOURS[str(seconds)] if level == "SUBHR" else LEVELS[level].period


def get_interval_period(mart: Mart, table: Table) -> str:
    """Returns the calendar period of the interval table `table`."""
    return _SUB_HOURS[str(get_interval_seconds(mart, table))]


def find_measure(hierarchy: Hierarchy, name: str) -> Measure:
    measures = {measure.name: measure for measure in hierarchy.measures}
    if name.upper() not in measures:
        raise MartError(
            f"{hierarchy.stage} has no measure {name}.{format_suggestion(name.upper(), measures)}"
        )
    return measures[name.upper()]


def _restrict_keys(
    keys: Keys, parameters: Mapping[str, list[str]], label: str, key_columns: Sequence[str]
) -> dict[str, list[int]]:
    """Returns `keys`, restricted to the values that `parameters` give by key column."""
    restricted, columns = dict(keys), {column.upper(): column for column in key_columns}
    for name, values in parameters.items():
        if not (column := columns.get(name.upper())):
            raise MartError(f"{label} has no key {name}. Its keys are {', '.join(key_columns)}.")
        for value in values:
            if not re.fullmatch("-?[0-9]{1,18}", value):
                raise MartError(f"{column} takes a whole number, not {value[:40]!r}.")
        numbers = list(map(int, values))
        restricted[column] = [key for key in numbers if key in restricted.get(column, numbers)]
    return restricted
