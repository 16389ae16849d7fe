"""Reads an Info Mart's aggregates, for the periods that its facts do not cover.

A level is imported only where it differs from the level below, as that difference. Aggregation adds
it to the roll-up, so each level has the Info Mart's figures even if finer ones were purged there.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import polars as pl
import sqlalchemy as sa

from infomart_assets.aggregate.raa.compute import Periods, roll_up_parts, roll_up_rows
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import LEVELS, PERIOD_KEY, Hierarchy
from infomart_assets.model.aggregates.keys import USER_DATA_KEYS
from infomart_assets.model.aggregates.lookups import TIME_RANGE
from infomart_assets.model.aggregates.retention import get_calendar
from infomart_assets.model.aggregates.thresholds import compute_range_key
from infomart_assets.model.core.dimensions import NO_VALUE
from infomart_assets.pipeline.history.dimensions import KeyMap
from infomart_assets.pipeline.history.facts import LegacyFacts
from infomart_assets.pipeline.history.legacy_mart import (
    ROW_COUNT,
    LegacyMart,
    get_valid_times,
    iter_chunks,
    select_window,
)
from resources.options import Options
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window

PERIOD_END = "period_end"
_RANGE_KEY = TIME_RANGE.key[0]


class LegacyAggregates:
    """The levels of one hierarchy in the Info Mart."""

    def __init__(
        self,
        legacy: LegacyMart,
        options: Options,
        hierarchy: Hierarchy,
        facts: Mapping[str, LegacyFacts],
    ) -> None:
        self._legacy, self._options, self.hierarchy = legacy, options, hierarchy
        self._facts = facts
        self.calendar = get_calendar(options, hierarchy)
        self.old_tables = {
            level: legacy.get_table(table, PERIOD_KEY)
            for level, table in hierarchy.levels.items()
            if legacy.find_table(table) is not None
        }
        tables = self.old_tables.values()
        names = {name for name in hierarchy.finest.schema if all(name in old.c for old in tables)}
        self.measures = [measure for measure in hierarchy.measures if measure.name in names]
        self._sum_names = [measure.name for measure in self.measures if measure.roll_up == "SUM"]
        # A user-data key that the options do not map references nothing here.
        self.key_names = [
            column.name
            for column, _ in hierarchy.keys
            if column.name in names and (column.references or column.name not in USER_DATA_KEYS)
        ]

    @cached_property
    def totals(self) -> dict[str, pl.DataFrame]:
        """For each level that has rows, finest first: ROW_COUNT and the measures of each period.

        Coarse levels are read first, so that in a running Info Mart none exceeds the one below.
        """
        totals = {level: self._read_totals(level) for level in reversed(self.old_tables)}
        return {level: totals[level] for level in self.old_tables if len(totals[level])}

    def _read_totals(self, level: str) -> pl.DataFrame:
        old_table = self.old_tables[level]
        period = old_table.c[PERIOD_KEY]
        columns: dict[str, sa.ColumnElement[Any]] = {PERIOD_KEY: period, ROW_COUNT: sa.func.count()}
        for measure in self.measures:
            # SQL Server sums an int in 32 bits.
            values = sa.cast(old_table.c[measure.name], sa.BigInteger)
            columns[measure.name] = getattr(sa.func, measure.roll_up.lower())(values)
        query = sa.select().select_from(old_table).where(select_window(period, get_valid_times()))
        totals = self._legacy.read_rows(
            self.hierarchy.levels[level], query.group_by(period), columns
        )
        totals = totals.sort(PERIOD_KEY).fill_null(0)
        if totals.is_empty():
            return totals
        if level == "SUBHR":
            return totals.with_columns(
                period_end=pl.col(PERIOD_KEY) + self._options.get(agg.SUB_HOUR_SECONDS)
            )
        ends = self.calendar.get_periods(get_bounding_window(totals[PERIOD_KEY])).select(
            PERIOD_KEY, period_end=f"DATE_TIME_NEXT_{LEVELS[level].period}_KEY"
        )
        return totals.join(ends, PERIOD_KEY, "left", maintain_order="left")

    @property
    def finest_totals(self) -> pl.DataFrame:
        return next(iter(self.totals.values()))

    @property
    def fact_slots(self) -> pl.DataFrame:
        """The `valid_slots` of the fact whose time selects a row's period."""
        facts = self._facts[self.hierarchy.fact.name]
        return (self._facts[facts.root.name] if self.hierarchy.slot_override else facts).valid_slots

    @cached_property
    def periods(self) -> pl.DataFrame:
        """The finest level's periods, and with `is_excess` the hours, days and later periods that
        exceed the level below. RAA's SUBHR view, for one, is empty where facts are purged.
        """
        periods = self.finest_totals.select(PERIOD_KEY, PERIOD_END, is_excess=False)
        for level, rows in list(self._differing_periods.items())[1:]:
            is_later = pl.col(PERIOD_KEY) >= periods[PERIOD_END].max()
            rows = rows.filter("is_excess", is_later | (level in ("HOUR", "DAY")))
            periods = pl.concat([periods, rows.select(periods.columns)])
        return periods.sort(PERIOD_KEY)

    @cached_property
    def extent(self) -> Window:
        """From the first period with figures of its own to the end of the last."""
        start = min(rows[PERIOD_KEY][0] for rows in self._differing_periods.values() if len(rows))
        last_start, end = self.periods.select(pl.max(PERIOD_KEY, PERIOD_END)).row(0)
        if self.hierarchy.fact.name in self._facts and not self.hierarchy.source.until:
            # The last fact shows where the Info Mart stopped within the last period.
            last_slot = self.fact_slots["time"][-1]
            if last_slot >= last_start:
                slot = Window(last_slot, last_slot + 1)
                end = min(end, self.calendar.align_to_periods(slot, LEVELS["SUBHR"].period).end)
        return Window(start, end)

    def list_used_keys(self, names: list[str]) -> list[str]:
        """Returns those of the key columns `names` that reference a member in any row."""
        level = list(self.totals)[-1]
        old_table = self.old_tables[level]
        maxima = {name: sa.func.max(old_table.c[name]) for name in names}
        query = sa.select().select_from(old_table)
        rows = self._legacy.read_rows(self.hierarchy.levels[level], query, maxima)
        return [name for name in names if (rows[name].item() or 0) > 0]

    def _get_finer_level(self, level: str) -> str | None:
        finer = LEVELS[level].built_from
        return finer if finer is None or finer in self.totals else self._get_finer_level(finer)

    def _get_periods(self, level: str, window: Window) -> Periods:
        by_slot = (
            level == "SUBHR" and self._options.get(agg.SUB_HOUR_SECONDS) == QUARTER_HOUR_SECONDS
        )
        column = PERIOD_KEY if by_slot else LEVELS[level].period_column
        return Periods(window, self.calendar.get_periods(window)[column])

    def _compare_with_finer_level(self, level: str) -> pl.DataFrame:
        """Returns the `totals` that the level below does not give. `is_excess` if none is lower."""
        totals = self.totals[level]
        if not (finer := self._get_finer_level(level)):
            return totals.with_columns(is_excess=False)
        window = Window(totals[PERIOD_KEY][0], totals[PERIOD_END][-1])
        finer_totals = self.totals[finer].filter(window.contains_time(PERIOD_KEY))
        period_keys = self._get_periods(level, window).get_keys(finer_totals[PERIOD_KEY])
        finer_sums = finer_totals.group_by(period_keys).agg(map(pl.sum, self._sum_names))
        excesses = [pl.col(name) - pl.col(f"{name}_right").fill_null(0) for name in self._sum_names]
        return (
            totals.join(finer_sums, PERIOD_KEY, "left", maintain_order="left")
            .filter(pl.any_horizontal(False, *(excess != 0 for excess in excesses)))
            .with_columns(is_excess=pl.all_horizontal(True, *(excess >= 0 for excess in excesses)))
        )

    @cached_property
    def _differing_periods(self) -> dict[str, pl.DataFrame]:
        return {level: self._compare_with_finer_level(level) for level in self.totals}

    def _is_divisible(self, level: str, timestamp: int) -> bool:
        """Whether the level below has all from `timestamp` on, so that any excess precedes it."""
        finer = self._get_finer_level(level)
        return finer is not None and self.totals[finer][PERIOD_KEY][0] <= timestamp

    def find_indivisible_period(self, level: str, timestamp: int) -> Window | None:
        """Returns the period around `timestamp`, if no finer level divides its figures there."""
        periods = self._differing_periods[level].filter(
            pl.col(PERIOD_KEY) < timestamp,
            pl.col(PERIOD_END) > timestamp,
            pl.col("is_excess") | (self._get_finer_level(level) is None),
        )
        if periods.is_empty() or self._is_divisible(level, timestamp):
            return None
        return Window(*periods.select(PERIOD_KEY, PERIOD_END).row(0))

    def select_periods(self, level: str, retained: Window) -> pl.DataFrame:
        """Returns the `totals` of the periods to import."""
        is_whole = (pl.col(PERIOD_END) <= retained.end) | (retained.end >= self.extent.end)
        is_earlier_excess = pl.col("is_excess") & self._is_divisible(level, retained.end)
        return self._differing_periods[level].filter(
            retained.contains_time(PERIOD_KEY), is_whole | is_earlier_excess
        )

    def iter_rows(
        self, level: str, retained: Window, start: int, key_map: KeyMap
    ) -> Iterator[tuple[Window, pl.DataFrame]]:
        """Yields chunks of the rows of `level` from `start` on, minus those of the level below."""
        hierarchy, finer = self.hierarchy, self._get_finer_level(level)
        differing = self.select_periods(level, retained).filter(pl.col(PERIOD_KEY) >= start)
        for chunk, row_count in iter_chunks(differing, PERIOD_KEY, len(hierarchy.finest.columns)):
            selected = differing.filter(chunk.contains_time(PERIOD_KEY))
            window = Window(chunk.start, selected[PERIOD_END][-1])
            periods = self._get_periods(level, window)
            rows = self._read_rows(level, window, row_count, key_map)
            if finer and len(finer_rows := self._roll_up_level(finer, periods, key_map)):
                negated = finer_rows.select(
                    *hierarchy.finest.key, *(-pl.col(name) for name in self._sum_names)
                )
                rows = pl.concat([rows, hierarchy.finest.conform(negated)])
            # Distinct old keys can map to one key.
            rows = roll_up_rows(hierarchy, rows, periods)
            yield window, rows.join(selected, PERIOD_KEY, "semi", maintain_order="left")

    def _roll_up_level(self, level: str, periods: Periods, key_map: KeyMap) -> pl.DataFrame:
        counts = self.totals[level].filter(periods.window.contains_time(PERIOD_KEY))
        chunks = iter_chunks(counts, PERIOD_KEY, len(self.hierarchy.finest.columns))
        parts = (self._read_rows(level, *chunk, key_map) for chunk in chunks)
        return roll_up_parts(self.hierarchy, parts, periods)

    def _read_rows(
        self, level: str, window: Window, row_count: int, key_map: KeyMap
    ) -> pl.DataFrame:
        table, old_table = self.hierarchy.levels[level], self.old_tables[level]
        names = [PERIOD_KEY, *self.key_names, *(measure.name for measure in self.measures)]
        query = sa.select().select_from(old_table)
        query = query.where(select_window(old_table.c[PERIOD_KEY], window))
        columns = {name: old_table.c[name] for name in names}
        rows = key_map.translate_keys(
            table, self._legacy.read_rows(table, query, columns, row_count)
        )
        if _RANGE_KEY in table.schema and (
            TIME_RANGE.name not in key_map.pairs or _RANGE_KEY not in rows
        ):
            option = agg.ABANDON_BOUNDS if "ABANDONED" in table.schema else agg.ACCEPT_BOUNDS
            range_key = compute_range_key(self._options.get(option, name="default"))
            rows = rows.with_columns(pl.lit(range_key).alias(_RANGE_KEY))
        return table.conform(rows).with_columns(
            pl.col(self.hierarchy.key_names).fill_null(NO_VALUE)
        )
