"""Builds facts from the calls and legs of complete threads. Open facts end at OPEN_END_TS."""

from functools import partial

import polars as pl

from infomart_assets.model.core.dimensions import ANCHOR_FLAG_BITS
from infomart_assets.model.core.expressions import build_time_columns, gather_at, left_join_ordered
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    OPEN_END_TS,
    START_KEY,
)
from infomart_assets.transform.facts.common import ids, resource_facts, segment_facts
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from infomart_assets.transform.facts.common.resource_facts import ID
from infomart_assets.transform.facts.multimedia.legs import COMPLETED
from resources.table import Table

_KIND = ("INTERACTION_TYPE_KEY", "MEDIA_TYPE_KEY")


def build_multimedia_facts(
    calls: pl.DataFrame,
    legs: pl.DataFrame,
    handling: pl.DataFrame,
    segment_rows: pl.DataFrame,
    user_data: pl.DataFrame,
    stored: dict[Table, pl.DataFrame],
    reserve_interactions: ids.Reserve,
    reserve_parts: ids.Reserve,
) -> InteractionFacts:
    assign_ids = partial(ids.with_part_ids, stored, reserve_parts)
    # An attempt is identified by its first device, so its id is stable from queue to agent.
    attempts = legs.with_columns(began_at=gather_at("entry", "ENDPOINTDN")).filter("is_attempt")
    attempts = assign_ids(
        attempts.select("leg", "CALLID", "began_at"),
        "began_at",
        INTERACTION_RESOURCE_FACT,
        attempts.select(pl.coalesce("agent_key", "device_key")).to_series(),
    )
    legs = left_join_ordered(legs, attempts.drop("CALLID", "began_at"), "leg")
    segment_rows = assign_ids(
        segment_rows, "queue_name", MEDIATION_SEGMENT_FACT, segment_rows["queue_key"]
    )
    resources = resource_facts.build_resource_facts(legs, handling, segment_rows)
    resources = resources.hstack(calls.select(*_KIND, "thread", "CALLDNIS")[resources["call"]])
    resources = _with_anchors(resources).with_columns(
        TARGET_ADDRESS=pl.when("originates").then("CALLDNIS")
    )
    segments = left_join_ordered(
        segment_facts.build_segment_facts(segment_rows, legs),
        calls.select("CALLID", "online", *_KIND),
        "CALLID",
    ).with_columns(ONLINE_DURATION=pl.col("MEDIATION_DURATION") * pl.col("online"))

    interactions = _build_interactions(
        calls, resources, stored[INTERACTION_FACT], reserve_interactions
    )
    interaction_columns = interactions.select(
        "ixn", "INTERACTION_ID", INTERACTION_SDT_KEY=START_KEY
    )
    return InteractionFacts(
        interactions,
        left_join_ordered(resources, interaction_columns, "ixn"),
        left_join_ordered(segments, interaction_columns, "ixn"),
        handling,
        user_data,
        calls,
        legs,
    )


def _with_anchors(resources: pl.DataFrame) -> pl.DataFrame:
    """Online, to accept is to reply. Offline, a reply counts once it has been sent."""
    handled, online = pl.col("CUSTOMER_HANDLE_COUNT"), pl.col("online")
    ended = pl.col("call_end")
    is_sent = pl.col("is_reply") & (pl.col("result") == COMPLETED) & (ended < OPEN_END_TS)
    replied = handled & (online | is_sent)

    def is_first_in(condition: pl.Expr, *within: str) -> pl.Expr:
        return condition & pl.struct(*within, happened=condition).is_first_distinct()

    flags = {
        "FIRST_ENGAGE_FOR_AGENT_IXN": is_first_in(handled, "ixn", "RESOURCE_KEY"),
        "FIRST_REPLY_FOR_AGENT_IXN": is_first_in(replied, "ixn", "RESOURCE_KEY"),
        "FIRST_ENGAGE_FOR_AGENT_THRD": is_first_in(handled, "thread", "RESOURCE_KEY"),
        "FIRST_REPLY_FOR_AGENT_THRD": is_first_in(replied, "thread", "RESOURCE_KEY"),
        "FIRST_ENGAGE_THRD": is_first_in(handled, "thread"),
        "CUSTOMER_LEFT_FIRST": pl.col("STOP_ACTION").eq_missing(False),
    }
    first_reply = pl.when(is_sent).then(ended).min().over("ixn")
    customer_left = pl.when(pl.col("customer_end") < OPEN_END_TS).then("customer_end")
    return resources.with_columns(
        ANCHOR_FLAGS_KEY=pl.sum_horizontal(
            flags[name] * (1 << bit_index) for bit_index, name in enumerate(ANCHOR_FLAG_BITS)
        ),
        IRF_ANCHOR_TS=pl.when("IRF_ANCHOR").then(
            pl.when(online).then(customer_left).otherwise(first_reply)
        ),
    )


def _build_interactions(
    calls: pl.DataFrame, resources: pl.DataFrame, stored: pl.DataFrame, reserve: ids.Reserve
) -> pl.DataFrame:
    # A reply extracted before its parent was stored as an interaction; the lowest id is kept.
    existing_ids = calls.select("ixn", MEDIA_SERVER_IXN_GUID="CALLID").join(
        stored, "MEDIA_SERVER_IXN_GUID"
    )
    anchors = resources.filter("IRF_ANCHOR").select("ixn", ANCHOR_ID=ID, ANCHOR_SDT_KEY=START_KEY)
    rows = calls.with_columns(
        **build_time_columns(pl.col("call_start"), pl.max("call_end").over("ixn")),
        MEDIA_SERVER_IXN_GUID="CALLID",
        MEDIA_SERVER_ROOT_IXN_GUID=gather_at("thread", "CALLID"),
        SOURCE_ADDRESS=pl.coalesce("G_FROM_ADDRESS", "CALLANI"),
        TARGET_ADDRESS="CALLDNIS",
        SUBJECT="G_SUBJECT",
    ).filter(pl.col("call") == pl.col("ixn"))
    rows = left_join_ordered(rows, anchors, "ixn")
    return ids.with_ids(
        rows, "INTERACTION_ID", existing_ids.select("ixn", "INTERACTION_ID"), reserve
    )
