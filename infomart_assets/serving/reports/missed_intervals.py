"""The intervals in which a queue missed a target, beside their usual values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from types import MappingProxyType

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import LEVELS, Filters, NameLookup
from infomart_assets.serving.reports import breakdowns, metrics
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.periods import (
    STATUS_COLUMN,
    WITHIN_DAY,
    ReportRange,
    get_hierarchy_extent,
)
from infomart_assets.serving.reports.result import PERIOD, Column, Overview, Result, Row
from infomart_assets.serving.reports.staffed_agents import ANSWERING, STAFFED, count_agents
from infomart_assets.serving.reports.summary import Summary
from infomart_assets.serving.reports.target_checks import (
    MISSED,
    TARGET_METRICS,
    get_target_column,
    join_targets,
    restrict_to_open_hours,
)
from resources.lake import Snapshot
from resources.options import Options

USUAL_WEEKS = 4
LATE = Column(
    "not_in_time",
    "Not in time",
    "count",
    "The offered visits that the service level does not count as answered in time.",
)
_CHUNK_DAYS = 28
_LABELS = ["queue", "medium"]
_INTERVALS = Summary(
    "missed-intervals",
    "Missed intervals",
    "When a queue missed a target, with its volume, handle time and agents beside the usual.",
    "QUEUE",
    {"queue": (breakdowns.QUEUE, breakdowns.MEDIUM)},
    metrics=(
        *(metrics.ENTERED, metrics.OFFERED, metrics.ABANDONED),
        *(*TARGET_METRICS, metrics.HANDLE_TIME, metrics.HANDLED),
    ),
    headlines=(),
    charts=(),
    levels=WITHIN_DAY,
)


def get_usual_column(name: str) -> str:
    return f"usual_{name}"


class MissedIntervals:
    name, title, summary = _INTERVALS.name, _INTERVALS.title, _INTERVALS.summary
    levels: Sequence[str] = ("30min", "15min", "hour")
    hours: Sequence[str] = ()
    breakdowns: Mapping[str, object] = MappingProxyType({})
    is_export = True
    """The filter form offers no `whole range` level."""

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return _INTERVALS.get_filter_kinds(options)

    def run(self, mart: Mart, filters: Filters) -> Result:
        snapshot = mart.lake.take_snapshot()
        hierarchy = get_hierarchy(mart.options, _INTERVALS.hierarchy)
        extent = get_hierarchy_extent(mart, snapshot, hierarchy)
        report_range = ReportRange(mart, snapshot, filters, extent, _INTERVALS.days)
        uniform_level = report_range.opening_hours_level
        level = filters.level or min(self.levels[0], uniform_level, key=LEVELS.index)
        filters = replace(report_range.filters, level=level)
        # This run supplies links, so it has no `hours`. Its rows are never read.
        unrestricted = _INTERVALS.run(mart, filters)
        is_uniform = LEVELS.index(level) <= LEVELS.index(uniform_level)
        open_filters = restrict_to_open_hours(filters, mart.options)

        def build_link(row: Row, name: str) -> str | None:
            if name == PERIOD and is_uniform:
                return unrestricted.build_link(row, metrics.ENTERED.name)
            is_linked = is_uniform and name == metrics.ABANDONED.name
            return unrestricted.build_link(row, name) if is_linked else None

        closed_notes = ["Closed hours are left out."] if open_filters.hours else []
        has_data = extent and extent.overlaps(report_range.window)
        return Result(
            filters,
            _build_columns(unrestricted.columns),
            lambda: _iter_parts(mart, snapshot, report_range, open_filters),
            lambda: Overview(None, []),
            [*closed_notes, *unrestricted.notes],
            build_link,
            empty_message=f"No interval from {filters.first} to {filters.last} missed a target."
            if has_data
            else unrestricted.empty_message,
        )


def _build_columns(summary_columns: Sequence[Column]) -> list[Column]:
    columns = {column.name: column for column in summary_columns}
    usual_definition = (
        f"The average at that time and weekday in the {USUAL_WEEKS} weeks before,"
        " over the days on which the queue had visits."
    )
    service_level, abandon_rate, answer_speed, handle_time = (
        columns[metric.name] for metric in TARGET_METRICS
    )

    def pair_with_usual(column: Column, title: str) -> tuple[Column, Column]:
        unit = "number" if column.unit == "count" else column.unit
        return column, Column(get_usual_column(column.name), title, unit, usual_definition)

    return [
        columns[PERIOD]._replace(title="Interval", definition="Its local start."),
        *(columns[name] for name in _LABELS),
        MISSED,
        service_level,
        Column(get_target_column(service_level.name), "Target", "percent", "Of the service level."),
        *pair_with_usual(columns[metrics.OFFERED.name], "Usual offered"),
        *pair_with_usual(handle_time, "Usual handle time"),
        *pair_with_usual(STAFFED, "Usual staffed"),
        *pair_with_usual(ANSWERING._replace(unit="count"), "Usual answering"),
        *(LATE, columns[metrics.ABANDONED.name], abandon_rate, answer_speed, STATUS_COLUMN),
    ]


def _iter_parts(
    mart: Mart, snapshot: Snapshot, report_range: ReportRange, filters: Filters
) -> Iterator[pl.DataFrame]:
    """Yields a part for every _CHUNK_DAYS days that the data's extent covers."""
    assert filters.level
    window = report_range.window
    if report_range.extent and report_range.extent.overlaps(window):
        window = window.intersect(report_range.extent)
    first, last = report_range.get_first_and_last_day(window)
    for offset in range(0, (last - first).days + 1, _CHUNK_DAYS):
        chunk_first = first + timedelta(offset)
        chunk_filters = replace(
            filters,
            first=chunk_first - timedelta(weeks=USUAL_WEEKS),
            last=min(last, chunk_first + timedelta(_CHUNK_DAYS - 1)),
        )
        rows = pl.concat(_INTERVALS.run(mart, chunk_filters).iter_parts(), how="vertical_relaxed")
        chunk_range = ReportRange(mart, snapshot, replace(chunk_filters, hours=None), None, 0)
        agent_counts = count_agents(mart, snapshot, chunk_range, filters.level)
        missed_rows = join_targets(
            rows.filter(pl.col(PERIOD) >= str(chunk_first)), snapshot, mart.options
        ).drop_nulls(MISSED.name)
        yield _join_usual_values(missed_rows, rows, agent_counts)


def _join_usual_values(
    missed_rows: pl.DataFrame, all_rows: pl.DataFrame, agent_counts: pl.DataFrame
) -> pl.DataFrame:
    """Adds LATE, the agent counts and the usual values to `missed_rows`."""
    keys, day_keys = [*_LABELS, PERIOD], [*_LABELS, "_day"]
    # A PERIOD label is local, so the same label a week earlier survives a clock change.
    day = pl.col(PERIOD).str.head(10).str.to_date("%Y-%m-%d")
    clock = pl.col(PERIOD).str.slice(10, 6)
    offered, handle_time, handled = (
        pl.col(metric.name) for metric in (metrics.OFFERED, metrics.HANDLE_TIME, metrics.HANDLED)
    )
    login_days = agent_counts.drop_nulls(STAFFED.name).select(*_LABELS, _day=day, _has_logins=True)
    active_days = (
        all_rows.select(*_LABELS, _day=day).unique().join(login_days.unique(), day_keys, "left")
    )

    def join_agent_counts(rows: pl.DataFrame) -> pl.DataFrame:
        """Keeps the `rows` on days with visits. On those days, a missing count is 0."""
        return (
            rows.with_columns(_day=day)
            .join(active_days, day_keys, maintain_order="left")
            .join(agent_counts, keys, "left", maintain_order="left")
            .with_columns(
                pl.when("_has_logins").then(pl.col(STAFFED.name).fill_null(0)),
                pl.col(ANSWERING.name).fill_null(0).cast(pl.Int64),
            )
        )

    earlier_intervals = pl.concat(
        missed_rows.select(
            *_LABELS,
            ((day - timedelta(weeks=weeks)).cast(pl.String) + clock).alias(PERIOD),
            _missed_period=PERIOD,
        )
        for weeks in range(1, USUAL_WEEKS + 1)
    )
    usual_values = (
        join_agent_counts(earlier_intervals)
        .join(all_rows.select(*keys, offered, handle_time, handled), keys, "left")
        .group_by(*_LABELS, "_missed_period")
        .agg(
            offered.fill_null(0).mean().name.map(get_usual_column),
            pl.col(STAFFED.name, ANSWERING.name).mean().name.map(get_usual_column),
            pl.when(handle_time.count() > 0, handled.sum() > 0)
            .then(handle_time.sum() / handled.sum())
            .alias(get_usual_column(metrics.AVERAGE_HANDLING.name)),
        )
        .rename({"_missed_period": PERIOD})
    )
    late_count = offered * (1 - pl.col(metrics.SERVICE_LEVEL.name) / 100)
    return (
        join_agent_counts(missed_rows)
        .join(usual_values, keys, "left", maintain_order="left")
        .with_columns(late_count.round().cast(pl.Int64).alias(LATE.name))
    )
