"""Converts facts to the call segments that an IntradayAccumulator stores."""

import polars as pl

from infomart_assets.aggregate.ucce import call_segments
from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.model.core.expressions import select_first_match
from infomart_assets.model.core.facts import INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce import realtime_tables
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID
from infomart_assets.serving.realtime.feeds.feed import is_open
from infomart_assets.serving.realtime.intraday_accumulator import Frames
from infomart_assets.transform.facts.common.handling_segments import MEASURE_PREFIXES
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from infomart_assets.transform.facts.common.parties import IVR

_STATE_BY_SUFFIX = {
    "RING": realtime_tables.RESERVED,
    "HOLD": realtime_tables.HOLDING,
    "WORK": realtime_tables.WRAPPING_UP,
    "ACW": realtime_tables.WRAPPING_UP,
}
_STATE_BY_PHASE = pl.Series(
    [
        _STATE_BY_SUFFIX.get(name.split("_")[-1], realtime_tables.TALKING)
        for name in MEASURE_PREFIXES
    ]
)


def build_from_facts(resources: pl.DataFrame, segments: pl.DataFrame, mapping: Mapping) -> Frames:
    """Returns the segments of stored facts. The `owner` of each row is its INTERACTION_ID."""
    result = call_segments.build_call_segments(
        INTERACTION_RESOURCE_FACT.conform(resources).lazy(),
        MEDIATION_SEGMENT_FACT.conform(segments).lazy(),
        mapping,
    )
    frames = {
        "call_types": result.call_types.with_columns(in_menu=False),
        "skill_groups": result.skill_groups,
        "agents": result.agents,
    }
    return {name: rows.with_columns(owner="INTERACTION_ID") for name, rows in frames.items()}


def build_from_calls(facts: InteractionFacts, mapping: Mapping, now: int) -> Frames:
    """Returns the segments of live calls, with the first call's id as `owner`, and its source."""
    frames = build_from_facts(facts.resources, facts.segments, mapping)
    in_menus = facts.resources.filter(is_open("end", now), kind=IVR)["INTERACTION_ID"]
    in_menu = pl.col("INTERACTION_ID").is_in(in_menus.implode()) & is_open("left_at", now)
    # Where a call in a menu counts as offered is not known until it leaves.
    frames["call_types"] = frames["call_types"].with_columns(
        pl.when(~in_menu).then(pl.col("offered_at", "level_at")), in_menu=in_menu
    )
    frames["phases"] = _select_open_phases(facts, frames["agents"], now)
    owners = facts.interactions.select("INTERACTION_ID", SOURCE, owner="CALLID")
    return {
        name: rows.drop("owner").join(owners, "INTERACTION_ID") for name, rows in frames.items()
    }


def _select_open_phases(
    facts: InteractionFacts, agent_segments: pl.DataFrame, now: int
) -> pl.DataFrame:
    """Returns the call phases that agents are in at `now`."""
    kind = pl.col("kind")
    direction = select_first_match(
        (kind == "inbound", realtime_tables.IN),
        (kind.is_in(("outbound", "dialler")), realtime_tables.OUT),
        otherwise=realtime_tables.OTHER,
    )
    legs = facts.resources.select("leg", "device_key", attempt="INTERACTION_RESOURCE_ID")
    return (
        facts.handling_segments.filter(is_open("end", now))
        .join(legs, "leg")
        .join(agent_segments, "attempt")
        .select(
            *("INTERACTION_ID", "owner", AGENT_ID, GROUP_ID, MEDIUM_ID),
            call_state=pl.lit(_STATE_BY_PHASE).gather("stem"),
            call_since="start",
            call_device="device_key",
            Direction=direction,
        )
    )
