"""The overview: each queue's period against the one before, and against its targets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from types import MappingProxyType

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.serving.reports import breakdowns, metrics
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.periods import STATUS_COLUMN, get_hierarchy_extent
from infomart_assets.serving.reports.previous_period import (
    get_previous_column,
    shift_to_previous_period,
)
from infomart_assets.serving.reports.result import STATUS, Column, Overview, Result, Row
from infomart_assets.serving.reports.stock import QUEUE_SUMMARY
from infomart_assets.serving.reports.summary import Chart, Summary
from infomart_assets.serving.reports.target_checks import (
    MISSED,
    TARGET_METRICS,
    flag_misses,
    get_target_column,
    join_targets,
    restrict_to_open_hours,
)
from resources.options import Options

_METRICS = (metrics.OFFERED, metrics.ABANDONED, *TARGET_METRICS)
_LABELS = ("queue", "medium")
_QUEUES = Summary(
    "overview",
    "Overview",
    "Each queue against the period before, and against its targets.",
    "QUEUE",
    {"queue": (breakdowns.QUEUE, breakdowns.MEDIUM)},
    metrics=_METRICS,
    headlines=_METRICS,
    charts=(
        Chart("Accepted and abandoned", "stack", (metrics.ACCEPTED, metrics.ABANDONED)),
        Chart("Service level and abandon rate", "lines", TARGET_METRICS[:2]),
    ),
)


class QueueOverview:
    name, title, summary = _QUEUES.name, _QUEUES.title, _QUEUES.summary
    levels: Sequence[str] = ()
    hours: Sequence[str] = ()
    breakdowns: Mapping[str, object] = MappingProxyType({})

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return _QUEUES.get_filter_kinds(options)

    def run(self, mart: Mart, filters: Filters) -> Result:
        current = _QUEUES.run(mart, restrict_to_open_hours(filters, mart.options))
        previous = replace(_QUEUES, charts=()).run(mart, shift_to_previous_period(current.filters))
        applied_filters = replace(current.filters, hours=None)

        @cache
        def compute_rows() -> pl.DataFrame:
            rows = join_targets(next(current.iter_parts()), mart.lake.take_snapshot(), mart.options)
            previous_rows = next(previous.iter_parts()).select(
                *_LABELS, pl.col(metric.name for metric in _METRICS).name.map(get_previous_column)
            )
            # A queue with visits in the previous period alone keeps a row.
            rows = rows.join(previous_rows, _LABELS, "full", coalesce=True)
            return rows.with_columns(pl.col(STATUS).fill_null(pl.col(STATUS).max())).sort(
                pl.col(_LABELS).str.to_lowercase(), *_LABELS
            )

        def build_overview() -> Overview:
            overview = current.build_overview()
            if not overview.total:
                return overview
            previous_total = previous.build_overview().total or {}
            return overview._replace(
                total={
                    **overview.total,
                    **_compare_total(overview.total, compute_rows()),
                    **{
                        get_previous_column(metric.name): previous_total.get(metric.name)
                        for metric in _METRICS
                    },
                }
            )

        def build_link(row: Row, name: str) -> str | None:
            link = current.build_link(row, name) if row[metrics.OFFERED.name] is not None else None
            if link and name == "queue":
                return link.replace(f"/{self.name}?", f"/{QUEUE_SUMMARY.name}?", 1)
            return link

        return replace(
            current,
            filters=applied_filters,
            columns=list(_iter_columns(current.columns)),
            iter_parts=lambda: iter([compute_rows()]),
            build_overview=build_overview,
            notes=[
                *_list_coverage_notes(mart, current, previous),
                *current.notes,
                *_list_previous_notes(current, previous),
            ],
            build_link=build_link,
        )


def _compare_total(total: Row, rows: pl.DataFrame) -> Row:
    """The total has a target only if all queues with visits have the same one."""
    target = pl.col(f"^{get_target_column('.*')}$")
    active_rows = rows.filter(pl.col(metrics.OFFERED.name).is_not_null())
    totals = active_rows.select(
        pl.when(target.n_unique() == 1).then(target.first()),
        *(
            pl.lit(total[metric.name], rows.schema[metric.name]).alias(metric.name)
            for metric in _METRICS
        ),
    )
    return flag_misses(totals).drop(MISSED.name).row(0, named=True)


def _iter_columns(columns: Sequence[Column]) -> Iterator[Column]:
    for column in columns:
        if column.name == STATUS:
            yield from (MISSED, STATUS_COLUMN)
            continue
        yield column
        if column.unit != "text":
            yield Column(
                get_previous_column(column.name),
                f"{column.title}, previous",
                column.unit,
                "In as many days, or whole months, just before.",
            )
        if any(metric.name == column.name for metric in TARGET_METRICS):
            yield Column(
                get_target_column(column.name),
                f"{column.title}, target",
                column.unit,
                "From [targets-QUEUE] or [targets].",
            )


def _list_coverage_notes(mart: Mart, current: Result, previous: Result) -> list[str]:
    """Returns a note for each period that the data covers only partly, which skews its counts."""
    hierarchy = get_hierarchy(mart.options, _QUEUES.hierarchy)
    extent = get_hierarchy_extent(mart, mart.lake.take_snapshot(), hierarchy)
    data_days = extent.list_local_days(mart.zone) if extent else []
    notes = []
    for label, filters in (("this", current.filters), ("the previous", previous.filters)):
        assert filters.first and filters.last
        day_count = (filters.last - filters.first).days + 1
        covered_count = sum(filters.first <= day <= filters.last for day in data_days)
        if 0 < covered_count < day_count:
            notes.append(
                f"Only {covered_count} of {label} period's {day_count} days are within the mart's"
                " data, so the counts are not comparable."
            )
    return notes


def _list_previous_notes(current: Result, previous: Result) -> list[str]:
    return [f"Previous period. {note}" for note in previous.notes if note not in current.notes]
