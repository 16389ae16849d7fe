"""Reads a report's measures from the aggregates, grouped by some of their keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from infomart_assets.aggregate.raa.compute import Facts, Periods
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import PERIOD_KEY, Hierarchy, Measure
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.model.reports.filters import LEVELS
from infomart_assets.serving.reports.breakdowns import BAND_KEY, BAND_KEY_STRIDE
from infomart_assets.serving.reports.filters import get_queue_groups_column
from infomart_assets.serving.reports.measure_availability import UnavailableMeasures
from infomart_assets.serving.reports.periods import SUB_HOUR, ReportRange, get_start_column
from resources.lake import FILE_ROWS, Snapshot
from resources.options import Options
from resources.table import Table
from resources.windows import Window

_RANGE_KEY = "TIME_RANGE_KEY"


@dataclass(frozen=True, eq=False)
class SumReader:
    options: Options
    snapshot: Snapshot
    report_range: ReportRange
    hierarchy: Hierarchy
    measures: Sequence[Measure]
    key_filters: dict[str, list[int]]
    """The allowed keys, by key column."""
    unavailable: Sequence[UnavailableMeasures] = ()

    def get_table(self, level: str) -> Table:
        name = "SUBHR" if level in SUB_HOUR else {"quarter": "QRTR"}.get(level, level.upper())
        return self.hierarchy.levels[name]

    def get_source_table(self, level: str) -> Table:
        """Returns the table to read for `level`; the facts, if no stored period is short enough."""
        level = self._choose_source_level(level)
        stored = self.options.get(agg.SUB_HOUR_SECONDS) if self.hierarchy.stores_sub_hour else 3600
        return (
            self.hierarchy.fact if SUB_HOUR.get(level, stored) < stored else self.get_table(level)
        )

    def _choose_source_level(self, level: str) -> str:
        """Returns `level`, or a finer one if the stored rows of `level` cannot be used whole."""
        if self.report_range.filters.hours:
            return min(level, self.report_range.opening_hours_level, key=LEVELS.index)
        # After a change of the week options, the stored weeks are outdated until they are rebuilt.
        purged = self.snapshot.lake.control.get_state(PURGED_STATE)
        has_days = purged.get(self.get_table("day").name, 0) <= self.report_range.window.start
        is_stale = level == "week" and self.report_range.awaits_rebuild
        return "day" if is_stale and has_days else level

    def get_purge_cutoff(self, level: str) -> int:
        purged = self.snapshot.lake.control.get_state(PURGED_STATE)
        return int(purged.get(self.get_source_table(level).name, 0))

    def iter_chunks(
        self, level: str, window: Window, rows_per_quarter_hour: int = 0
    ) -> Iterator[Window]:
        """Splits `window` into chunks of whole periods, each with a bounded number of rows.

        `rows_per_quarter_hour` is the number of rows that the caller adds to the stored ones.
        """
        while window.seconds > 0:
            chunk = self.snapshot.get_first_chunk(self.get_source_table(level), window, FILE_ROWS)
            if rows_per_quarter_hour and (extent := self.report_range.extent):
                days = self.report_range.align_to_level(extent, "day")
                end = max(chunk.start, days.start) + 900 * (FILE_ROWS // rows_per_quarter_hour + 1)
                chunk = Window(chunk.start, min(chunk.end, end) if end < days.end else chunk.end)
            part = self.report_range.align_to_level(chunk, level).intersect(window)
            yield part
            window = Window(part.end, window.end)

    def read_sums(self, keys: Sequence[str], level: str, window: Window) -> pl.DataFrame:
        """Returns `keys`, the measures, and the flag column of each entry of `unavailable`."""
        rows = self._scan_rows(level, window).filter(self.key_predicate)
        rows = rows.with_columns(
            entry.row_filter.alias(entry.flag_column) for entry in self.unavailable
        ).with_columns(
            pl.when(self.is_unavailable(name)).then(0).otherwise(name).alias(name)
            for name in {name for entry in self.unavailable for name in entry.measures}
        )
        stored = [_RANGE_KEY if key == BAND_KEY else key for key in keys]
        groups = rows.group_by(*stored, _all=pl.lit(True)).agg(pl.len(), *self.roll_ups)
        # A constant key produces a group even if there are no rows.
        sums = groups.filter(pl.col("len") > 0).drop("len").collect()
        return self._unpivot_buckets(sums) if BAND_KEY in keys else sums

    def _scan_rows(self, level: str, window: Window) -> pl.LazyFrame:
        """Returns rows whose PERIOD_KEY is the start, within `window`, of a period of `level`."""
        table = self.get_source_table(level)
        if table is self.hierarchy.fact:
            rows = pl.concat(
                self._aggregate_facts(chunk) for chunk in self.iter_chunks(level, window)
            )
        else:
            rows = self.snapshot.scan(table, window)
        if self.report_range.filters.hours:
            rows = rows.filter(
                self.report_range.is_in_selected_hours(get_queue_groups_column(self.hierarchy))
            )
        if self._choose_source_level(level) == level:
            whole_periods, edges = self.report_range.split_partial_periods(window, level)
            if not edges:
                return rows
            edge_rows = (self.snapshot.scan(self.get_table("day"), edge) for edge in edges)
            rows = pl.concat(
                [rows.filter(whole_periods.contains_time(PERIOD_KEY)), *edge_rows],
                how="diagonal_relaxed",
            )
        periods = self.report_range.calendar.get_periods(window)
        starts = periods[get_start_column(level)].clip(window.start)
        return rows.with_columns(pl.col(PERIOD_KEY).replace_strict(periods[PERIOD_KEY], starts))

    @property
    def key_predicate(self) -> pl.Expr:
        return pl.all_horizontal(
            True, *(pl.col(key).is_in(values) for key, values in self.key_filters.items())
        )

    @property
    def roll_ups(self) -> list[pl.Expr]:
        measures = (measure.roll_up_expression for measure in self.measures)
        return [*measures, *(pl.col(entry.flag_column).any() for entry in self.unavailable)]

    def is_unavailable(self, measure: str) -> pl.Expr:
        return pl.any_horizontal(
            False, *(entry.flag_column for entry in self.unavailable if measure in entry.measures)
        )

    def _aggregate_facts(self, window: Window) -> pl.LazyFrame:
        quarters = Periods(window, self.report_range.calendar.get_periods(window)[PERIOD_KEY])
        narrow = replace(self.hierarchy, measures=tuple(self.measures))
        rows = Facts(self.snapshot.unfiltered, [narrow], window).compute_totals(narrow, quarters)
        # A fact needs its joined rows, so a scope applies to the totals.
        table = narrow.levels["SUBHR"]
        return self.snapshot.lake.filter_rows(table, table.conform(rows).lazy())

    def _unpivot_buckets(self, sums: pl.DataFrame) -> pl.DataFrame:
        """Expands each histogram row of `sums` into one row per non-empty bucket."""
        name = self.hierarchy.measures[0].name
        band = pl.col(_RANGE_KEY).cast(pl.Int64) * BAND_KEY_STRIDE
        return pl.concat(
            sums.with_columns(pl.col(f"{name}_STI_{n}").alias(name), (band + n).alias(BAND_KEY))
            for n in range(1, agg.BUCKETS + 1)
        ).filter(pl.col(name) > 0)
