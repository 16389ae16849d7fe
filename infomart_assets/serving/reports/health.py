"""The data quality report: freshness, gaps, rejects and restatements."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

import polars as pl

from infomart_assets.aggregate.finality import restatements
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.gidb import STG_REJECTS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import (
    FINAL,
    FINAL_WITH_GAP,
    GAPS,
    PROVISIONAL,
    RESTATEMENTS,
)
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.runtime.source_registry import list_sources
from infomart_assets.serving.reports.periods import END, START, ReportRange, get_start_column
from infomart_assets.serving.reports.result import PERIOD, STATUS, Column, Overview, Plot, Result
from infomart_assets.serving.status.health import get_source_health
from resources.errors import ScopeError
from resources.lake import Snapshot
from resources.options import Options

_COLUMNS = (
    Column("topic", "Topic", "text", "Freshness and rejects are of now; the rest, of the range."),
    Column("subject", "Subject", "text", "The source, or the hierarchy and its queue or agent."),
    Column("from", "From", "text", "The start, in local time."),
    Column("to", "To", "text", "The end; for freshness, the source's newest data."),
    Column("rows", "Rows", "count", "The source rows that were set aside."),
    Column("finding", "Finding", "text", "What was found."),
)
_HEADLINES = (
    Column("sources", "Sources", "count", "The IDBs and families of files."),
    Column("gaps", "Gaps", "count", "Stretches of the range for which a source's data is missing."),
    Column("rows", "Rejected rows", "count", _COLUMNS[4].definition),
    Column("restated", "Restated figures", "count", "Changes to figures that had been final."),
)
_HOURS = (
    Column("final", "Final", "seconds", "Time whose figures are complete."),
    Column("gap", "With a gap", "seconds", "Time for which a source's data is missing."),
    Column("provisional", "Provisional", "seconds", "Time whose figures can still change."),
)
_SCHEMA = pl.Schema({column.name: pl.String for column in _COLUMNS} | {"rows": pl.Int64})


class DataHealth:
    name, title = "data-health", "Data health"
    summary = "How fresh each source is, and the gaps, rejects and restatements."
    levels: Sequence[str] = ()
    hours: Sequence[str] = ()
    breakdowns: Mapping[str, object] = MappingProxyType({})

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return {}

    def run(self, mart: Mart, filters: Filters) -> Result:
        if mart.lake.is_filtered:
            raise ScopeError(self.title)
        snapshot = mart.lake.take_snapshot()
        report_range = ReportRange(
            mart, snapshot, filters, get_past_extent(snapshot, INTERACTION_FACT), days=28
        )
        findings = pl.DataFrame(
            list(_iter_findings(mart, snapshot, report_range)), _SCHEMA, orient="row"
        )
        rows = pl.concat([findings, _read_restatements(snapshot, report_range)])

        def build_overview() -> Overview:
            if rows.is_empty():
                return Overview(None, [])
            topics = {"sources": "freshness", "gaps": "gap", "restated": "restatement"}
            total = {name: (rows["topic"] == topic).sum() for name, topic in topics.items()}
            plots = [_build_volume_plot(snapshot, report_range), _build_finality_plot(report_range)]
            return Overview(total | {"rows": rows["rows"].sum()}, plots)

        return Result(
            report_range.filters,
            _COLUMNS,
            lambda: iter([rows]),
            build_overview,
            headlines=_HEADLINES,
            empty_message="The mart has no source yet.",
        )


def _iter_findings(
    mart: Mart, snapshot: Snapshot, report_range: ReportRange
) -> Iterator[tuple[object, ...]]:
    sources_by_key = {source.key: source for source in list_sources(mart)}
    for source, state, watermark, error in get_source_health(mart):
        newest = watermark or source.latest_data_ts
        details = (state or f"{source.kind} files", error)
        until = report_range.format_time(newest) if newest else None
        yield "freshness", source.name, None, until, None, ": ".join(filter(None, details))
    for gap in report_range.filter_overlapping(snapshot.scan(GAPS)).iter_rows(named=True):
        since, until = (report_range.format_time(gap[column]) for column in ("START_TS", "END_TS"))
        yield "gap", gap["SOURCE_NAME"], since, until, None, gap["REASON"]
    for empty in _find_empty_days(snapshot, report_range):
        since, until = (
            report_range.format_time(empty[START][0]),
            report_range.format_time(empty[END][-1]),
        )
        yield "empty days", None, since, until, None, "no interactions: closed, or not loaded"
    runs = report_range.provisional_runs
    for (reason,), group in runs.group_by("REASON", maintain_order=True):
        since = report_range.format_time(max(group["START_TS"][0], report_range.window.start))
        until = report_range.format_time(min(group["END_TS"][-1], report_range.window.end))
        yield PROVISIONAL, None, since, until, None, reason
    rejects = snapshot.scan(STG_REJECTS).group_by(SOURCE, "RULE").len().sort(SOURCE, "RULE")
    for key, rule, rows in rejects.collect().rows():
        yield (
            "rejects",
            sources_by_key[key].name if key in sources_by_key else None,
            None,
            None,
            rows,
            rule,
        )


def _find_empty_days(snapshot: Snapshot, report_range: ReportRange) -> list[pl.DataFrame]:
    """Returns each run of open days that have no interactions, between days that have some."""
    open_tests = (hours.is_open(pl.col(PERIOD_KEY)) for hours in report_range.queue_hours.schedules)
    counts = report_range.quarter_hours.select(
        PERIOD_KEY, open_count=pl.any_horizontal(open_tests)
    ).join(_count_interactions(snapshot, report_range), PERIOD_KEY, "left")
    count = pl.col("len")
    is_inside = (count.cum_sum() > 0) & (count.cum_sum(reverse=True) > 0)
    is_empty = is_inside & (count == 0) & (pl.col("open_count") > 0)
    days = _sum_by_period(report_range, counts, "day").with_columns(run=is_empty.rle_id())
    return days.filter(is_empty).partition_by("run")


def _read_restatements(snapshot: Snapshot, report_range: ReportRange) -> pl.DataFrame:
    start = pl.from_epoch(PERIOD_KEY).dt.replace_time_zone("UTC")
    rows = (
        restatements.scan_named_restatements(snapshot)
        .filter(report_range.window.contains_time(PERIOD_KEY))
        .sort(PERIOD_KEY, *(name for name in RESTATEMENTS.key if name != PERIOD_KEY))
        .select(
            start.dt.convert_time_zone(report_range.zone.key)
            .dt.strftime("%Y-%m-%d %H:%M")
            .alias("from"),
            topic=pl.lit("restatement"),
            subject=pl.concat_str("HIERARCHY", "NAME", separator=" ", ignore_nulls=True),
            finding=pl.format("{} {} to {} ({})", "MEASURE", "OLD_VALUE", "NEW_VALUE", "CAUSE"),
        )
    )
    return pl.concat([_SCHEMA.to_frame(), rows.collect()], how="diagonal")


def _sum_by_period(report_range: ReportRange, by_slot: pl.DataFrame, level: str) -> pl.DataFrame:
    slots = report_range.quarter_hours.select(PERIOD_KEY, _key=get_start_column(level))
    sums = slots.join(by_slot, PERIOD_KEY, "left").drop(PERIOD_KEY).group_by("_key").sum()
    return report_range.build_periods(level).join(sums, "_key", maintain_order="left")


def _count_interactions(snapshot: Snapshot, report_range: ReportRange) -> pl.DataFrame:
    facts = snapshot.scan(INTERACTION_FACT, report_range.window)
    return facts.group_by(pl.col("START_DATE_TIME_KEY").alias(PERIOD_KEY)).len().collect()


def _build_volume_plot(snapshot: Snapshot, report_range: ReportRange) -> Plot:
    rows = _sum_by_period(
        report_range, _count_interactions(snapshot, report_range), report_range.chart_level
    )
    series = [Column("len", "Interactions", "count", "By their start.")]
    return Plot("Interactions in the mart", "stack", rows, [PERIOD], series)


def _build_finality_plot(report_range: ReportRange) -> Plot:
    status = pl.col(STATUS)
    tests = (status == FINAL, status == FINAL_WITH_GAP, status.str.starts_with(PROVISIONAL))
    seconds = report_range.build_periods("15min").select(
        pl.col(START).alias(PERIOD_KEY),
        *((test * 900).alias(column.name) for column, test in zip(_HOURS, tests, strict=True)),
    )
    return Plot(
        "Finality",
        "stack",
        _sum_by_period(report_range, seconds, report_range.chart_level).drop(STATUS),
        [PERIOD],
        _HOURS,
    )
