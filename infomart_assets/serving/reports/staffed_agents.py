"""Counts the agents of each queue in each interval."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.serving.reports import breakdowns
from infomart_assets.serving.reports.filters import get_key_columns, resolve_key_filters
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.periods import END, START, ReportRange, get_start_column
from infomart_assets.serving.reports.result import PERIOD, Column
from infomart_assets.serving.reports.sums import SumReader
from resources.lake import Snapshot

STAFFED = Column(
    "staffed_agents",
    "Staffed agents",
    "number",
    "The average number logged in, less not-ready time, of the agents who were offered the"
    " queue's interactions that day. Blank if the source has no logins.",
)
ANSWERING = Column(
    "answering_agents",
    "Agents answering",
    "number",
    "The agents who accepted at least one of the queue's interactions in the interval.",
)
_AGENT, _QUEUE, _MEDIUM = "AGENT_RESOURCE_KEY", "QUEUE_RESOURCE_KEY", "MEDIA_TYPE_KEY"


def count_agents(
    mart: Mart, snapshot: Snapshot, report_range: ReportRange, level: str
) -> pl.DataFrame:
    """Returns STAFFED and ANSWERING by `queue`, `medium` and PERIOD, where either has a value."""
    periods = (
        report_range.quarter_hours.select(PERIOD_KEY, "day", _key=get_start_column(level))
        .join(report_range.build_periods(level), "_key")
        .select(PERIOD_KEY, "day", PERIOD, seconds=pl.col(END) - pl.col(START))
        .lazy()
    )

    def read_sums(hierarchy_name: str, keys: list[str], measure_names: list[str]) -> pl.LazyFrame:
        hierarchy = get_hierarchy(mart.options, hierarchy_name)
        # The filters' groups are of queues, so they apply only where the queue does.
        kinds = get_key_columns(hierarchy).keys() - (set() if _QUEUE in keys else {"group"})
        names = {kind: names for kind, names in report_range.filters.names.items() if kind in kinds}
        reader = SumReader(
            mart.options,
            snapshot,
            report_range,
            hierarchy,
            [measure for measure in hierarchy.measures if measure.name in measure_names],
            resolve_key_filters(snapshot, hierarchy, names),
        )
        sums = reader.read_sums([PERIOD_KEY, _MEDIUM, *keys], level, report_range.window)
        return sums.lazy().join(periods, PERIOD_KEY)

    def read_labels(breakdown: breakdowns.Breakdown, key: str) -> pl.LazyFrame:
        labels = breakdown.read_labels(snapshot, report_range).lazy()
        return labels.select(pl.col("key").alias(key), pl.col("label").alias(breakdown.name))

    offers = (
        read_sums("AGENT_QUEUE", [_AGENT, _QUEUE], ["ACCEPTED"])
        .filter(pl.col(_AGENT) > 0)
        .join(read_labels(breakdowns.QUEUE, _QUEUE), _QUEUE)
        .join(read_labels(breakdowns.MEDIUM, _MEDIUM), _MEDIUM)
    )
    group_keys = ["queue", "medium", PERIOD]
    answering = offers.group_by(group_keys).agg(
        pl.col(_AGENT).filter(pl.col("ACCEPTED") > 0).n_unique().alias(ANSWERING.name)
    )
    available_share = (pl.col("ACTIVE_TIME") - pl.col("NOT_READY_TIME")) / pl.col("seconds")
    staffed = (
        read_sums("I_SESS_STATE", ["RESOURCE_KEY"], ["ACTIVE_TIME", "NOT_READY_TIME"])
        .select(
            _MEDIUM, "day", PERIOD, available_share.alias(STAFFED.name), **{_AGENT: "RESOURCE_KEY"}
        )
        .join(
            offers.select(_AGENT, _MEDIUM, "day", "queue", "medium").unique(),
            [_AGENT, _MEDIUM, "day"],
        )
        .group_by(group_keys)
        .agg(pl.col(STAFFED.name).sum().round(6))
    )
    return staffed.join(answering, group_keys, "full", coalesce=True).collect(engine="streaming")
