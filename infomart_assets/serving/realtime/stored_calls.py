"""Loads today's interactions that only the batch cycle reads: files, chats and e-mail."""

import polars as pl

from infomart_assets.aggregate.ucce import dependency_index
from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.model.core.gidb import G_CALL
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce.dependencies import STG_INTERVAL_REACH
from infomart_assets.model.ucce.realtime_periods import RETENTION_SECONDS, TODAY, get_period_windows
from infomart_assets.serving.realtime import call_segments
from infomart_assets.serving.realtime.feed_selection import FeedPlan
from infomart_assets.serving.realtime.intraday_accumulator import IntradayAccumulator
from resources.lake import Snapshot
from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window, get_bounding_window


def get_facts_version(snapshot: Snapshot) -> list[str]:
    return [file.path for file in snapshot.list_files(STG_INTERVAL_REACH)]


def load_accumulators(mart: Mart, plan: FeedPlan, now: int) -> list[IntradayAccumulator]:
    snapshot, zones = mart.lake.take_snapshot(), {mart.zone, *plan.zones.values()}
    start = min(get_period_windows(now, zone)[TODAY].start for zone in zones) - RETENTION_SECONDS
    facts = dependency_index.scan_input_facts(snapshot, Window(start, ALL_TIME.end))
    resources = facts[INTERACTION_RESOURCE_FACT]
    interactions = _find_batch_interactions(snapshot, resources, plan)
    if interactions.is_empty():
        return []
    mapping, accumulators = Mapping.read(mart.options, snapshot), []
    for zone in zones:
        keys = [key for key, source_zone in plan.zones.items() if source_zone is zone]
        ids = interactions.filter(pl.col(SOURCE).is_in(keys).fill_null(zone is mart.zone))
        is_in_zone = pl.col("INTERACTION_ID").is_in(ids["INTERACTION_ID"].implode())
        zone_resources = resources.filter(is_in_zone).collect()
        frames = call_segments.build_from_facts(
            zone_resources, facts[MEDIATION_SEGMENT_FACT].filter(is_in_zone).collect(), mapping
        )
        # No feed follows these calls, so no source's outage stops their waits.
        no_source = pl.lit(None, pl.Int32).alias(SOURCE)
        frames["call_types"] = frames["call_types"].with_columns(no_source)
        ended = zone_resources.filter(
            pl.max("END_TS").over("INTERACTION_ID") < now - RETENTION_SECONDS
        )
        accumulators.append(accumulator := IntradayAccumulator(zone))
        accumulator.replace_segments(zone_resources["INTERACTION_ID"], frames)
        accumulator.compact_totals(ended["INTERACTION_ID"], now)
    return accumulators


def _find_batch_interactions(
    snapshot: Snapshot, resources: pl.LazyFrame, plan: FeedPlan
) -> pl.DataFrame:
    """Returns the INTERACTION_IDs that no feed reads, with the source of their calls."""
    is_voice = pl.col("MEDIA_TYPE_KEY") == VOICE
    candidates = resources if plan.files else resources.filter(~is_voice)
    ids = candidates.select("INTERACTION_ID", "INTERACTION_SDT_KEY").unique().collect()
    start_window = get_bounding_window(ids["INTERACTION_SDT_KEY"]).expand_by(QUARTER_HOUR_SECONDS)
    calls = snapshot.scan(G_CALL, start_window).select(SOURCE, MEDIA_SERVER_IXN_GUID="CALLID")
    return (
        snapshot.scan(INTERACTION_FACT, start_window)
        .join(ids.lazy(), "INTERACTION_ID", "semi")
        .join(calls, "MEDIA_SERVER_IXN_GUID", "left")
        .filter(~is_voice | pl.col(SOURCE).is_in(plan.files))
        .select("INTERACTION_ID", SOURCE)
        .unique("INTERACTION_ID")
        .collect()
    )
