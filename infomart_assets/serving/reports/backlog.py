"""The task backlog report. The aggregates store deltas, so a level is their cumulative sum."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType

import polars as pl

from infomart_assets.aggregate.iwd.aggregation import AggregationWatermarks
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.quality import FINAL, PROVISIONAL
from infomart_assets.model.iwd.aggregates import (
    AGGREGATES,
    BY_AGE,
    FINEST,
    OVERDUE,
    PENDING,
    Aggregate,
)
from infomart_assets.model.iwd.dimensions import AGE
from infomart_assets.model.iwd.facts import STATE_INTERVALS
from infomart_assets.model.reports.filters import LEVELS, Filters, NameLookup
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.serving.reports import business_ages
from infomart_assets.serving.reports.filters import find_members
from infomart_assets.serving.reports.lists.open_tasks import TASK_NAME_FILTERS, link_to_open_tasks
from infomart_assets.serving.reports.periods import (
    END,
    PERIOD_COLUMN,
    START,
    STATUS_COLUMN,
    STATUS_SUFFIX,
    WITHIN_DAY,
    ReportRange,
)
from infomart_assets.serving.reports.result import (
    PARTIAL,
    PERIOD,
    STATUS,
    Column,
    Overview,
    Plot,
    Result,
)
from resources.options import Options
from resources.windows import Window

_BY_QUEUE = next(aggregate for aggregate in AGGREGATES if aggregate.subject == "QUEUE")
_FLOWS = {
    Column(name, name.title(), "count", f"{meaning} Measure: {measure}."): pl.col(measure)
    for name, measure, meaning in (
        ("new", "NEW_TASK_COUNT", "Tasks created."),
        ("reopened", "REOPENED_TASK_COUNT", "Tasks that left a final status."),
        ("completed", "CMPL_TASK_COUNT", "Tasks completed."),
        ("canceled", "CANCELED_TASK_COUNT", "Tasks canceled."),
        ("rejected", "REJECTED_TASK_COUNT", "Tasks rejected."),
    )
}
_BACKLOG = {
    Column("pending", "Pending", "count", "Tasks not final at the end."): pl.col(PENDING.name),
    Column("overdue", "Overdue", "count", "Those past due; blank if none has a due time."): pl.col(
        OVERDUE.name
    ),
}
_AGE_DEFINITION = "Pending tasks of that age at the end. Ages are not kept by queue."
_AGES = {
    Column(f"aged_{low}d", title, "count", _AGE_DEFINITION): pl.col(PENDING.name)
    * (pl.col("AGE_MINUTES") // 1440).is_between(low, high, closed="left")
    for title, (low, high) in zip(
        ("Under 1 day", "1 to 7 days", "1 to 4 weeks", "Over 4 weeks"),
        pairwise((0, 1, 7, 28, 10**6)),
        strict=True,
    )
}
_NEW_AND_COMPLETED = list(_FLOWS)[0:3:2]
_INDEX, _ALL = "_index", "_all"
_STATUS = STATUS_COLUMN._replace(definition=f"{PROVISIONAL} until its end has been aggregated.")


class TaskBacklog:
    name, title = "task-backlog", "Task backlog and ageing"
    summary = "Tasks that came and went, those still pending, and how old they are."
    levels: Sequence[str] = [level for level in LEVELS if level not in WITHIN_DAY]
    hours: Sequence[str] = ("open",)
    breakdowns: Mapping[str, tuple[str, ...]] = MappingProxyType(
        {"process": ("department", "process"), "queue": ("queue",), "all": ()}
    )

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return {kind: TASK_NAME_FILTERS[kind] for kind in ("tenant", "queue")}

    def run(self, mart: Mart, filters: Filters) -> Result:
        backlog, by = _Backlog(mart, filters), self.breakdowns[filters.by or "process"]
        report_range, level = backlog.report_range, filters.level
        labels = [Column(kind, kind.title(), "text", "Its name at the time.") for kind in by]
        bands = business_ages.BANDS if filters.hours else list(_AGES)
        ages = [*bands, *([business_ages.AVERAGE_AGE] if filters.hours else [])]
        unfinished = (
            "Provisional: tasks are known up to"
            f" {report_range.format_time(backlog.watermarks.until)}."
        )

        def build_overview() -> Overview:
            total = backlog.compute_rows((), None)
            if total.is_empty():
                return Overview(None, [])
            step = "day" if report_range.chart_level in WITHIN_DAY else report_range.chart_level
            rows = backlog.compute_rows((), step, include_idle=True)
            plots = [
                Plot("Pending, by age", "stack", rows, [PERIOD], bands),
                Plot("Pending and overdue", "lines", rows, [PERIOD], list(_BACKLOG)),
                Plot("New and completed", "lines", rows, [PERIOD], _NEW_AND_COMPLETED),
            ]
            return Overview(total.row(0, named=True), plots)

        return Result(
            report_range.filters,
            [*([PERIOD_COLUMN] if level else []), *labels, *_FLOWS, *_BACKLOG, *ages, _STATUS],
            lambda: iter([backlog.compute_rows(by, level)]),
            build_overview,
            [unfinished] if 0 < backlog.watermarks.until < report_range.window.end else [],
            lambda row, name: link_to_open_tasks(report_range, row, name),
            headlines=[*_NEW_AND_COMPLETED, *_BACKLOG, bands[-1]],
            empty_message=report_range.empty_message,
        )


class _Backlog:
    def __init__(self, mart: Mart, filters: Filters) -> None:
        self.snapshot = snapshot = mart.lake.take_snapshot()
        self.report_range = ReportRange(
            mart, snapshot, filters, get_past_extent(snapshot, STATE_INTERVALS), days=28
        )
        self.watermarks = AggregationWatermarks.from_snapshot(snapshot)
        self.intervals = snapshot.scan_overlapping(STATE_INTERVALS, self.report_range.window)
        self.has_due_times = self.intervals.select(pl.col("DUE_TS").count() > 0).collect().item()
        self.key_filters = {}
        for kind, names in filters.names.items():
            key = TASK_NAME_FILTERS[kind].table.key[0]
            self.key_filters[key] = find_members(snapshot, kind, names, TASK_NAME_FILTERS)[
                key
            ].to_list()

    def compute_rows(
        self, by: Sequence[str], level: str | None, include_idle: bool = False
    ) -> pl.DataFrame:
        schema = pl.Schema(
            {START: pl.Int64, END: pl.Int64}
            | dict.fromkeys((PERIOD, PARTIAL, STATUS_SUFFIX), pl.String)
        )
        full_range = pl.DataFrame([(*self.report_range.window, "", None, "")], schema, orient="row")
        periods = (self.report_range.build_periods(level) if level else full_range).select(
            schema.names()
        )
        periods = periods.filter(pl.col(START) < self.watermarks.until)
        changes = self._sum_deltas(_BY_QUEUE, by, periods, _FLOWS | _BACKLOG)
        age_names, derived_columns = [column.name for column in _AGES], []
        if self.report_range.filters.hours:
            age_names = [*(band.name for band in business_ages.BANDS), business_ages.CREATED_SUM]
            clock = business_ages.BusinessClock(
                self.report_range.queue_hours.centre,
                self.intervals,
                periods[END].clip(upper_bound=self.watermarks.until),
            )
            ages = self._sum_by_index(clock.build_deltas(_INDEX), by, map(pl.col, age_names))
            derived_columns = [clock.compute_average_age(pl.col(_INDEX), pl.col("pending"))]
        elif "queue" in by or "QUEUE_KEY" in self.key_filters:
            derived_columns = [pl.lit(None, pl.Int64).alias(name) for name in age_names]
            ages, age_names = changes.select(_INDEX, _ALL, *by), []
        else:
            ages = self._sum_deltas(BY_AGE, by, periods, _AGES)
        changes = changes.join(ages, [_INDEX, _ALL, *by], "full", coalesce=True)
        # Index 0 holds the deltas before the first period.
        indices = pl.select(pl.int_range(len(periods) + 1, dtype=pl.UInt32).alias(_INDEX))
        levels = pl.col(*(column.name for column in _BACKLOG), *age_names)
        flows = pl.col(column.name for column in _FLOWS)
        is_final = pl.col(END) <= self.watermarks.until
        status = pl.when(is_final).then(pl.lit(FINAL)).otherwise(pl.lit(PROVISIONAL))
        return (
            indices.join(changes.select(_ALL, *by).unique(), how="cross")
            .join(changes, [_INDEX, _ALL, *by], "left")
            .sort(_INDEX, *by)
            .with_columns(flows.fill_null(0), levels.fill_null(0).cum_sum().over(_ALL, *by))
            .join(periods.with_row_index(_INDEX, 1), _INDEX, maintain_order="left")
            .filter(pl.any_horizontal(include_idle, flows != 0, levels != 0))
            .with_columns(
                *derived_columns,
                (status + pl.col(STATUS_SUFFIX)).alias(STATUS),
                overdue=pl.when(self.has_due_times).then("overdue"),
            )
        )

    def _sum_deltas(
        self,
        aggregate: Aggregate,
        by: Sequence[str],
        periods: pl.DataFrame,
        metrics: Mapping[Column, pl.Expr],
    ) -> pl.DataFrame:
        """Sums by 1-based period index. Earlier months use the MONTH table, to read fewer rows."""
        scan, tables, end = self.snapshot.scan, aggregate.tables, self.report_range.window.end
        month = self.report_range.align_to_level(self.report_range.window, "month").start
        rows = pl.concat(
            scan(tables[level], Window(start, until))
            for level, start, until in (
                ("MONTH", 0, month),
                ("DAY", month, end),
                (FINEST, self.watermarks.historical_until, end),
            )
        )
        if aggregate is BY_AGE:
            rows = rows.join(scan(AGE), AGE.key[0])
        index = pl.lit(periods[START]).search_sorted(pl.col(PERIOD_KEY), "right")
        values = (value.alias(metric.name) for metric, value in metrics.items())
        return self._sum_by_index(rows.with_columns(index.alias(_INDEX)), by, values)

    def _sum_by_index(
        self, rows: pl.LazyFrame, by: Sequence[str], values: Iterable[pl.Expr]
    ) -> pl.DataFrame:
        """Applies the name filters, and sums `values` by period index and by the labels of `by`."""
        rows = rows.filter(
            True, *(pl.col(key).is_in(keys) for key, keys in self.key_filters.items())
        )
        for kind in by:
            table, column, _ = TASK_NAME_FILTERS[kind]
            name = pl.when(pl.col(table.key[0]) > 0).then(column).alias(kind)
            labels = self.snapshot.scan(table).select(table.key[0], name)
            rows = rows.join(labels, table.key[0], "left")
        return (
            rows.group_by(_INDEX, *(pl.col(kind).fill_null("(none)") for kind in by))
            .agg(value.sum() for value in values)
            .with_columns(pl.lit(True).alias(_ALL))
            .collect()
        )
