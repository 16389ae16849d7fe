"""Reads the queues that a forecast covers, and their staffing goals."""

from collections.abc import Sequence
from dataclasses import replace

import duckdb
import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.aggregates.options import QUEUE_THRESHOLDS
from infomart_assets.model.aggregates.thresholds import FORMER_NAMES_ALIAS, build_scope_case
from infomart_assets.model.core.dimensions import MEDIA_TYPE, RESOURCE, TENANT
from infomart_assets.model.core.resource_names import RESOURCE_FORMER_NAMES
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.model.reports.targets import get_targets
from infomart_assets.runtime.group_combinations import COMBINATION_KEY
from infomart_assets.runtime.queue_targets import read_queue_targets
from infomart_assets.serving.reports.breakdowns import RESOURCE_LABEL
from infomart_assets.serving.reports.filters import get_hierarchy_filters, resolve_key_filters
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.measure_availability import find_unavailable_measures
from infomart_assets.serving.reports.periods import ReportRange, get_hierarchy_extent
from infomart_assets.serving.reports.sums import SumReader
from resources.errors import MartError
from resources.lake import Snapshot
from resources.options import Options
from resources.windows import Window

QUEUE_KEY = "RESOURCE_KEY"
MAX_DAYS = 92


def get_queue_filters(options: Options) -> dict[str, NameLookup]:
    return get_hierarchy_filters(get_hierarchy(options, "QUEUE"))


def get_report_range(mart: Mart, snapshot: Snapshot, filters: Filters, days: int) -> ReportRange:
    """Returns a range of at most MAX_DAYS, by default the last `days` days, by half-hour."""
    extent = get_hierarchy_extent(mart, snapshot, get_hierarchy(mart.options, "QUEUE"))
    filters = replace(filters, level=filters.level or "30min")
    report_range = ReportRange(mart, snapshot, filters, extent, days)
    if (report_range.last - report_range.first).days >= MAX_DAYS:
        raise MartError(
            f"This report covers at most {MAX_DAYS} days,"
            f" not {report_range.first} to {report_range.last}."
        )
    return report_range


def create_sum_reader(
    mart: Mart,
    snapshot: Snapshot,
    report_range: ReportRange,
    hierarchy_name: str,
    measure_names: Sequence[str],
    filter_kinds: Sequence[str],
) -> SumReader:
    """Applies only the name filters of `filter_kinds`."""
    hierarchy, names = get_hierarchy(mart.options, hierarchy_name), report_range.filters.names
    return SumReader(
        mart.options,
        snapshot,
        report_range,
        hierarchy,
        [measure for measure in hierarchy.measures if measure.name in measure_names],
        resolve_key_filters(
            snapshot, hierarchy, {kind: names.get(kind, ()) for kind in filter_kinds}
        ),
        find_unavailable_measures(snapshot, hierarchy, measure_names, report_range.window),
    )


def read_queues(mart: Mart, snapshot: Snapshot, window: Window, filters: Filters) -> pl.DataFrame:
    """Returns the queues with calls in `window`, by name, with the keys of their last such day.

    `queue` is the label, `index` the row number, and `is_selected` tests `filters`.
    """
    hierarchy = get_hierarchy(mart.options, "QUEUE")
    key_filters = resolve_key_filters(snapshot, hierarchy, filters.names)
    tests = {key: pl.col(key).is_in(values) for key, values in key_filters.items()}
    keys = ("TENANT_KEY", "MEDIA_TYPE_KEY", COMBINATION_KEY)
    label, medium = pl.col("queue"), pl.col("MEDIA_NAME")

    def append_suffix(suffix: pl.Expr, is_ambiguous: pl.Expr) -> pl.Expr:
        return pl.coalesce(pl.when(is_ambiguous).then(pl.format("{} ({})", label, suffix)), label)

    resources = snapshot.scan(RESOURCE).select(
        QUEUE_KEY, "RESOURCE_NAME", "RESOURCE_TYPE", "SWITCH_NAME"
    )
    return (
        snapshot.scan(hierarchy.tables["DAY"], window)
        .filter(pl.col("ENTERED") > 0, tests.get("MEDIA_TYPE_KEY", True))
        .group_by(QUEUE_KEY)
        .agg(pl.col(keys).sort_by(PERIOD_KEY, "ENTERED", *keys).last())
        .join(resources, QUEUE_KEY)
        .with_columns(queue=RESOURCE_LABEL)
        .join(snapshot.scan(MEDIA_TYPE).select("MEDIA_TYPE_KEY", medium), "MEDIA_TYPE_KEY", "left")
        .with_columns(
            queue=append_suffix(medium, label.is_duplicated() & (medium != "Voice")),
            is_selected=pl.all_horizontal(True, *tests.values()),
        )
        # Two file sources can each have a queue of one name, without a switch.
        .with_columns(queue=append_suffix(pl.format("key {}", QUEUE_KEY), label.is_duplicated()))
        .sort("queue", QUEUE_KEY)
        .with_row_index()
        .collect()
    )


def read_goals(mart: Mart, snapshot: Snapshot, queues: pl.DataFrame, start: int) -> pl.DataFrame:
    """Returns the `erlang.Goal` of each of `queues` on the day that begins at `start`.

    A queue whose key is null stands for the centre.
    """
    snapshot = snapshot.unfiltered
    targets, centre = read_queue_targets(snapshot, mart.options), get_targets(mart.options)
    scopes = (
        queues.lazy()
        .join(snapshot.scan(TENANT), "TENANT_KEY", "left", maintain_order="left")
        .join(snapshot.scan(RESOURCE_FORMER_NAMES), QUEUE_KEY, "left", maintain_order="left")
        .select(
            pl.struct("FORMER_NAMES").alias(FORMER_NAMES_ALIAS),
            r=pl.struct("RESOURCE_NAME", "SWITCH_NAME"),
            t=pl.struct("TENANT_KEY", "TENANT_NAME"),
            mt=pl.struct("MEDIA_NAME"),
            msf=pl.struct(START_DATE_TIME_KEY=pl.lit(start)),
        )
        .collect()
    )
    # The structs stand for the tables that the aggregates' SQL joins.
    threshold_sql = build_scope_case(mart.options, QUEUE_THRESHOLDS, lambda numbers: numbers[1])
    with duckdb.connect() as connection:
        thresholds = connection.from_arrow(scopes.to_arrow()).select(threshold_sql).pl().to_series()
    rows = pl.DataFrame(
        [targets.get(key, centre) for key in queues[QUEUE_KEY]],
        dict.fromkeys(centre._fields, pl.Float64),
        orient="row",
    )
    return rows.select(
        queues[QUEUE_KEY],
        service_level=pl.col("service_level_pct").fill_null(0) / 100,
        threshold=thresholds.cast(pl.Float64),
        max_answer_wait=pl.col("asa_s").fill_null(float("inf")),
        max_abandon_probability=pl.col("abandoned_pct").fill_null(100) / 100,
    )
