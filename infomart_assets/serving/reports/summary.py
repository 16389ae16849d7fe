"""A report over the aggregates: its declaration, and how it runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import Hierarchy, Measure
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.core.dimensions import RESOURCE_STATE
from infomart_assets.model.core.opening_hours import list_group_sections
from infomart_assets.model.reports.filters import HOURS, LEVELS, Filters, NameLookup
from infomart_assets.model.reports.formula import Formula
from infomart_assets.runtime.threshold_history import read_thresholds
from infomart_assets.serving.reports import breakdowns
from infomart_assets.serving.reports.breakdowns import BAND, HOUR, Breakdown
from infomart_assets.serving.reports.definitions import (
    ThresholdPeriods,
    build_column,
    describe_threshold,
    resolve_formula,
)
from infomart_assets.serving.reports.filters import (
    get_hierarchy_filters,
    get_key_columns,
    get_queue_groups_column,
    read_full_names,
    resolve_key_filters,
)
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.links import LinkBuilder
from infomart_assets.serving.reports.measure_availability import find_unavailable_measures
from infomart_assets.serving.reports.metric_calculator import (
    MetricCalculator,
    get_keys_column,
    list_keys,
)
from infomart_assets.serving.reports.metrics import Metric
from infomart_assets.serving.reports.periods import (
    END,
    START,
    STATUS_COLUMN,
    WITHIN_DAY,
    ReportRange,
    get_hierarchy_extent,
)
from infomart_assets.serving.reports.result import (
    PERIOD,
    PERSON,
    STATUS,
    UTC_START,
    Column,
    Overview,
    Plot,
    PlotKind,
    Result,
    get_order_column,
)
from infomart_assets.serving.reports.subtotals import rank_groups
from infomart_assets.serving.reports.sums import SumReader
from infomart_assets.serving.reports.visible_thresholds import select_visible_thresholds
from infomart_assets.serving.reports.zero_rows import ZeroRowBuilder
from resources.options import Options
from resources.windows import Window

_UTC = Column(UTC_START, "UTC", "text", "The period's start in UTC.")


class Chart(NamedTuple):
    title: str
    kind: PlotKind
    metrics: Sequence[Metric]
    by: Sequence[Breakdown] = ()
    """If empty, the chart is a time series."""


@dataclass(frozen=True, eq=False)
class Summary:
    name: str
    title: str
    summary: str
    hierarchy: str
    breakdowns: Mapping[str, Sequence[Breakdown]]
    metrics: Sequence[Metric]
    headlines: Sequence[Metric]
    charts: Sequence[Chart]
    days: int = 7
    """The length of the default range, in days."""
    levels: Sequence[str] = LEVELS
    hours: Sequence[str] = HOURS
    by_queue: str | None = None
    """The hierarchy to read instead when a queue is chosen, or its opening hours matter."""
    state: str | None = None
    """The STATE_NAME_CODE that it is limited to."""
    is_export: bool = False
    """Whether it has a row for every period of a queue's day, by default at `levels[0]`."""
    outcomes: Sequence[Metric] = ()
    """Counts whose sum is the first metric. A caption shows the sum."""
    ranked_by: Metric | None = None
    """Groups the rows by all but the last breakdown, with subtotals, in descending order of it."""

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return get_hierarchy_filters(get_hierarchy(options, self.by_queue or self.hierarchy))

    def run(self, mart: Mart, filters: Filters) -> Result:
        if self.is_export:
            filters = replace(filters, level=filters.level or self.levels[0])
        return _ReportRun(self, mart, filters).build_result()

    def check_formulas(self, options: Options) -> None:
        """Raises MartError if a site's formula uses a measure that this report does not have."""
        _resolve_formulas(self, get_hierarchy(options, self.hierarchy), options)


def _list_metrics(report: Summary) -> list[Metric]:
    chart_metrics = (metric for chart in report.charts for metric in chart.metrics)
    return list(dict.fromkeys([*report.metrics, *report.headlines, *chart_metrics]))


def _resolve_formulas(
    report: Summary, hierarchy: Hierarchy, options: Options
) -> dict[Metric, Formula]:
    metrics = (metric for metric in _list_metrics(report) if metric.method != "percentile")
    return {metric: resolve_formula(metric, hierarchy, options) for metric in metrics}


class _ReportRun:
    def __init__(self, report: Summary, mart: Mart, filters: Filters) -> None:
        self.report, self.mart, self.snapshot = report, mart, mart.lake.take_snapshot()
        has_group_hours = filters.hours and list_group_sections(mart.options)
        by_queue = report.by_queue if filters.names.get("queue") or has_group_hours else None
        self.hierarchy = hierarchy = get_hierarchy(mart.options, by_queue or report.hierarchy)
        extent = get_hierarchy_extent(mart, self.snapshot, hierarchy)
        self.report_range = ReportRange(mart, self.snapshot, filters, extent, report.days)
        self.level = filters.level
        selected = report.breakdowns[filters.by or next(iter(report.breakdowns))]
        self.by = self._bind_keys(
            [*([breakdowns.build_period_breakdown(self.level)] if self.level else []), *selected]
        )
        self.total_level = "day" if self.level in WITHIN_DAY else self.level or "day"
        self.row_level = self.level or self._choose_level(self.by)

        formulas = _resolve_formulas(report, hierarchy, mart.options)
        required = {name for formula in formulas.values() for name in formula.measures}
        required |= {metric.required_count for metric in formulas if metric.required_count}
        is_histogram = any(BAND in option for option in report.breakdowns.values())
        measures = [
            measure for measure in hierarchy.measures if measure.name in required or is_histogram
        ]
        waits = None
        if len(formulas) < len(_list_metrics(report)):
            summary = get_hierarchy(mart.options, "QUEUE_WAIT")
            waits = self._create_sum_reader(summary, summary.measures)
        self.calculator = MetricCalculator(
            self._create_sum_reader(hierarchy, measures), waits, formulas
        )

    def _create_sum_reader(self, hierarchy: Hierarchy, measures: Sequence[Measure]) -> SumReader:
        snapshot, report_range = self.snapshot, self.report_range
        key_filters = resolve_key_filters(snapshot, hierarchy, report_range.filters.names)
        if self.report.state:
            states = snapshot.scan(RESOURCE_STATE).filter(STATE_NAME_CODE=self.report.state)
            key_filters[RESOURCE_STATE.key[0]] = list(states.collect()[RESOURCE_STATE.key[0]])
        unavailable = find_unavailable_measures(
            snapshot, hierarchy, [measure.name for measure in measures], report_range.window
        )
        return SumReader(
            self.mart.options, snapshot, report_range, hierarchy, measures, key_filters, unavailable
        )

    def _bind_keys(self, by: Sequence[Breakdown]) -> list[Breakdown]:
        columns = get_key_columns(self.hierarchy)
        columns["team"] = columns.get("group", "")
        return [
            breakdown._replace(key=columns.get(breakdown.name, breakdown.key)) for breakdown in by
        ]

    def _choose_level(self, by: Sequence[Breakdown]) -> str:
        return "hour" if HOUR in by else self.total_level

    def _build_columns(self, metrics: Sequence[Metric]) -> list[Column]:
        options = self.mart.options
        return [
            build_column(metric, self.hierarchy, options, self._thresholds)._replace(
                is_optional=metric.is_optional
            )
            for metric in metrics
        ]

    @cached_property
    def _thresholds(self) -> ThresholdPeriods:
        return [
            (window, options and select_visible_thresholds(self.snapshot, options))
            for window, options in self._read_thresholds()
        ]

    def _read_thresholds(self) -> ThresholdPeriods:
        """The thresholds of the rows that the report reads."""
        table, window = (
            self.calculator.sums.get_source_table(self.row_level),
            self.report_range.window,
        )
        for level, level_table in self.hierarchy.tables.items():
            if level_table is table:
                periods = read_thresholds(
                    self.mart.control, self.mart.options, self.hierarchy, level
                )
                return [
                    (part.intersect(window), values)
                    for part, values in periods
                    if part.overlaps(window)
                ]
        return [(window, self.mart.options)]

    def build_result(self) -> Result:
        report, labels = self.report, [breakdown.column for breakdown in self.by]
        if report.is_export:
            labels.insert(1, _UTC)
        links = LinkBuilder(
            report.name, report.levels, self.calculator, self.by, self.row_level, self.total_level
        )
        return Result(
            self.report_range.filters,
            [*labels, *self._build_columns(report.metrics), STATUS_COLUMN],
            self._iter_parts,
            self._build_overview,
            list(self._iter_notes()),
            links.build_link,
            links.build_term_links,
            self._build_columns(report.headlines),
            self.report_range.empty_message,
        )

    def _iter_parts(self) -> Iterator[pl.DataFrame]:
        report, report_range = self.report, self.report_range
        if not self.level:
            rows = self._compute_rows(report_range.window)
            yield rows.with_columns(pl.lit(report_range.status).alias(STATUS))
            return
        utc = pl.from_epoch(START).dt.strftime("%Y-%m-%dT%H:%M:%SZ")
        periods = report_range.build_periods(self.level).with_columns(utc.alias(_UTC.name))
        sums = self.calculator.sums
        zeros = ZeroRowBuilder(sums, list_keys(self.by)) if report.is_export else None
        for window in sums.iter_chunks(
            self.level, report_range.window, len(zeros.members) if zeros else 0
        ):
            rows = self._compute_rows(
                window, zeros.build_rows(self.level, window) if zeros else None
            )
            yield rows.join(periods, PERIOD, maintain_order="left")

    def _compute_rows(self, window: Window, zero_rows: pl.DataFrame | None = None) -> pl.DataFrame:
        metrics, level = self.report.metrics, self.row_level
        rows = self.calculator.compute_rows(self.by, metrics, level, window, zero_rows)
        for breakdown in self.by:
            if breakdown.name == "agent":
                key = pl.col(get_keys_column(breakdown.key)).list.first()
                full_names = read_full_names(self.snapshot)
                rows = rows.with_columns(
                    key.replace_strict(*full_names, default=None, return_dtype=pl.String).alias(
                        PERSON
                    )
                )
        if not self.report.ranked_by:
            return rows
        summable = [metric for metric in metrics if metric.method == "formula"]
        subtotals = self.calculator.compute_rows(self.by[:-1], summable, level, window)
        if self.level:
            bounds = self.report_range.build_periods(level).select(PERIOD, START, END)
            subtotals = subtotals.join(bounds, PERIOD)
        names = [breakdown.name for breakdown in self.by[:-1]]
        return rank_groups(rows, subtotals, names, self.report.ranked_by.name)

    def _build_overview(self) -> Overview:
        totals = self.calculator.compute_rows(
            [], _list_metrics(self.report), self.total_level, self.report_range.window
        )
        if totals.is_empty():
            return Overview(None, [])
        total = totals.row(0, named=True)
        plots = [self._build_plot(chart) for chart in self.report.charts]
        terms = [
            f"{total[metric.name]:,.0f} {metric.title.lower()}"
            for metric in self.report.outcomes
            if total[metric.name]
        ]
        whole = self.report.metrics[0]
        captions = (
            [f"{total[whole.name]:,} {whole.title.lower()} = {' + '.join(terms)}"] if terms else []
        )
        return Overview(total, plots, captions)

    def _build_plot(self, chart: Chart) -> Plot:
        step = self.report_range.chart_level
        by = self._bind_keys(chart.by or [breakdowns.build_period_breakdown(step)])
        # Months that the range covers only partly are summed from its days.
        level = (
            self._choose_level(by) if chart.by else step if step in ("hour", self.level) else "day"
        )
        rows = self.calculator.compute_rows(by, chart.metrics, level, self.report_range.window)
        if not chart.by:
            rows = self.report_range.build_periods(step).join(
                rows, PERIOD, "left", maintain_order="left"
            )
        axes = [breakdown.name for breakdown in by]
        if chart.kind == "heatmap":
            y_labels, x_labels = (self._build_axis(breakdown) for breakdown in by)
            rows = y_labels.join(x_labels, how="cross").join(rows, axes, "left")
        return Plot(chart.title, chart.kind, rows, axes, self._build_columns(chart.metrics))

    def _build_axis(self, by: Breakdown) -> pl.DataFrame:
        """Returns every label of `by`, so that an hour without calls still appears on the axis."""
        labels = by.read_labels(self.snapshot, self.report_range).select("label", "order").unique()
        return labels.rename({"label": by.name, "order": get_order_column(by.name)})

    def _iter_notes(self) -> Iterator[str]:
        sums = self.calculator.sums
        if self.hierarchy not in list_enabled_hierarchies(self.mart.options):
            yield f"{self.hierarchy.stage} is not being filled: see [agg-populate-disable]."
        if not self.report_range.extent:
            return
        if hours := self.report_range.filters.hours:
            scope = "queue" if get_queue_groups_column(self.hierarchy) else "centre"
            yield f"Only the time in which the {scope} was {hours} is included."
        yield from self.report_range.finality_notes
        _, edges = self.report_range.split_partial_periods(self.report_range.window, self.row_level)
        for level in dict.fromkeys((self.row_level, self.total_level, *(["day"] if edges else []))):
            if (since := sums.get_purge_cutoff(level)) > self.report_range.window.start:
                yield (
                    f"{sums.get_source_table(level).name} is purged before"
                    f" {self.report_range.format_time(since)}."
                    " A coarser level may reach further back."
                )
        formulas = self.calculator.formulas
        measures = dict.fromkeys(name for formula in formulas.values() for name in formula.measures)
        current_options = select_visible_thresholds(self.snapshot, self.mart.options)
        for name in measures:
            used, configured = (
                describe_threshold(self.hierarchy, name, periods, self.mart.zone)
                for periods in (self._thresholds, [(self.report_range.window, current_options)])
            )
            if used and used != configured:
                yield f"Not all of these figures are built with the current thresholds. {used}"
        for unavailable in sums.unavailable:
            affected = [
                metric
                for metric in formulas
                if set(formulas[metric].measures) & set(unavailable.measures)
            ]
            blank = [
                metric.title
                for metric in affected
                if formulas[metric].is_blank_without(unavailable.measures)
            ]
            partial = [metric.title for metric in affected if metric.title not in blank]
            effects = {"Blank": blank, "Counting only what it has": partial}
            sentences = (
                f" {effect}: {', '.join(titles)}." for effect, titles in effects.items() if titles
            )
            yield (
                f"Source {unavailable.source.name} does not record everything.{''.join(sentences)}"
            )
