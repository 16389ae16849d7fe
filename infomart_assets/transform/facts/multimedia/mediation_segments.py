"""Mediation segments in interaction queues, workbins, strategies and virtual queues."""

import polars as pl

from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.model.core.expressions import gather_at, select_first_match
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.transform.facts.common import mediation_segments as common_segments
from infomart_assets.transform.facts.common.outcomes import ABANDONED_IN_QUEUE, ROUTED_TO_OTHER
from infomart_assets.transform.facts.common.parties import IS_HANDLER, MEDIATES, QUEUE
from infomart_assets.transform.facts.multimedia.legs import STILL_OPEN
from infomart_assets.transform.facts.multimedia.rules import MediaRules


def build_mediation_segments(
    legs: pl.DataFrame, queue_entries: pl.DataFrame, rules: MediaRules
) -> pl.DataFrame:
    """Returns segments sorted by time, with the columns of voice mediation segments."""
    parts = [_build_queue_segments(legs, rules)]
    if not queue_entries.is_empty():
        parts.append(_build_virtual_queue_segments(legs, queue_entries, rules))
    segments = pl.concat(parts, how="diagonal_relaxed")
    is_open = pl.col("end") >= OPEN_END_TS
    return segments.with_columns(
        result=pl.when(is_open).then(STILL_OPEN).otherwise("result"),
        delivers=pl.col("delivers") & ~is_open,
    ).sort("ixn", "start", "is_virtual", "order")


def _build_queue_segments(legs: pl.DataFrame, rules: MediaRules) -> pl.DataFrame:
    is_queue, is_workbin = pl.col("kind") == QUEUE, pl.col("is_workbin")
    in_first_queue = (
        (pl.col("call") == pl.col("ixn"))
        & (pl.col("INTERACTION_TYPE") == "Inbound")
        & (pl.col("leg") == pl.when(is_queue & ~is_workbin).then("leg").min().over("call"))
    )
    is_enabled = select_first_match(
        (is_workbin, pl.lit(rules.workbins)),
        # Another platform's queue is where a customer waits, never a step of a workflow.
        (is_queue, in_first_queue | pl.col("from_file") | rules.all_queues),
        otherwise=MEDIATES & rules.strategies,
    )
    enabled_legs = legs.with_columns(
        reaches_handler=gather_at("attempt", IS_HANDLER),
        ending=gather_at("attempt", pl.when(IS_HANDLER).then("delivery").otherwise("result")),
    ).filter(is_enabled, MEDIATES)
    # The outcome goes to the attempt's last queue, although a strategy follows it.
    is_last = pl.col("leg") == pl.max("leg").over("attempt", "kind")
    awaits_outcome = pl.col("ending") == STILL_OPEN
    return enabled_legs.select(
        "ixn",
        "attempt",
        "TENANT_KEY",
        "CALLID",
        "start",
        "end",
        "WORKBIN_KEY",
        stay_role=pl.when("is_consult")
        .then(encode_role("ReceivedConsult"))
        .otherwise(encode_role("Received")),
        order="leg",
        queue_key="device_key",
        queue_name="ENDPOINTDN",
        guid="PARTYGUID",
        is_virtual=False,
        delivers=is_last & pl.col("reaches_handler"),
        result=select_first_match(
            (~is_last, ROUTED_TO_OTHER),
            (awaits_outcome, encode_outcome("Diverted")),
            otherwise=pl.col("ending"),
        ),
    )


def _build_virtual_queue_segments(
    legs: pl.DataFrame, queue_entries: pl.DataFrame, rules: MediaRules
) -> pl.DataFrame:
    segments = common_segments.build_mediation_segments(
        legs, legs, queue_entries, rules.voice
    ).filter("is_virtual")
    # An attempt that ends in mediation is not always abandoned: a strategy can answer it.
    abandoned = legs["result"].gather(segments["attempt"]) == ABANDONED_IN_QUEUE
    is_cleared = (pl.col("result") == ABANDONED_IN_QUEUE) & ~abandoned
    return segments.with_columns(
        result=pl.when(is_cleared).then(encode_outcome("Cleared")).otherwise("result")
    )
