"""Mediation segments: time in queues and virtual queues, each linked to its `attempt` leg."""

import polars as pl

from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.model.core.expressions import gather_at, select_first_match
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.transform.facts.common.legs import clip_wait_end
from infomart_assets.transform.facts.common.outcomes import ABANDONED_IN_QUEUE, ROUTED_TO_OTHER
from infomart_assets.transform.facts.common.parties import EXTERNAL, IS_HANDLER, MEDIATES, QUEUE
from infomart_assets.transform.facts.common.rules import Rules

_ATTEMPT = pl.col("attempt")
_COMMON_COLUMNS = ("ixn", "attempt", "stay_role", "TENANT_KEY")
_ROLE = (
    pl.when("meets_customer")
    .then(encode_role("Received"))
    .otherwise(encode_role("ReceivedConsult"))
)
_ABANDONED_RESULT = (
    pl.when("meets_customer").then(ABANDONED_IN_QUEUE).otherwise(encode_outcome("Abandoned"))
)


def build_mediation_segments(
    legs: pl.DataFrame, parties: pl.DataFrame, queue_entries: pl.DataFrame, rules: Rules
) -> pl.DataFrame:
    """Returns segments sorted by time. `delivers` marks one that sent the call to a handler."""
    legs = legs.with_columns(
        stay_role=_ROLE,
        gave_up=_ABANDONED_RESULT,
        ends_unserved=gather_at("attempt", MEDIATES & (pl.col("result") != ROUTED_TO_OTHER)),
        reaches_handler=gather_at("attempt", IS_HANDLER),
        delivery=gather_at("attempt", "delivery"),
    )
    segments = pl.concat(
        [
            _build_queue_segments(legs),
            _build_virtual_queue_segments(legs, parties, queue_entries, rules),
        ],
        how="vertical_relaxed",
    )
    return segments.sort("ixn", "start", "is_virtual", "order")


def _build_queue_segments(legs: pl.DataFrame) -> pl.DataFrame:
    queues = legs.filter(pl.col("kind") == QUEUE)
    is_auxiliary = pl.col("aside")
    is_last = pl.col("leg") == pl.when(~is_auxiliary).then("leg").max().over("attempt")
    delivers = (is_last & pl.col("reaches_handler")).fill_null(False)
    result = select_first_match(
        (pl.col("ends_unserved") & (is_auxiliary | (pl.col("leg") == _ATTEMPT)), pl.col("gave_up")),
        (is_auxiliary, encode_outcome("Cleared")),
        (delivers, pl.col("delivery")),
        otherwise=ROUTED_TO_OTHER,
    )
    return queues.select(
        *_COMMON_COLUMNS,
        "CALLID",
        "start",
        "end",
        order="leg",
        queue_key="device_key",
        queue_name="ENDPOINTDN",
        guid="PARTYGUID",
        is_virtual=False,
        delivers=delivers,
        result=result,
    )


def _build_virtual_queue_segments(
    legs: pl.DataFrame, parties: pl.DataFrame, queue_entries: pl.DataFrame, rules: Rules
) -> pl.DataFrame:
    codes, cause = rules.codes, pl.col("CAUSE")
    # An entry belongs to the mediation in progress at its end, or else to the next handler.
    candidate_legs = parties.filter(pl.col("kind") != EXTERNAL, ~pl.col("originates")).select(
        "call", "leg"
    )
    candidate_legs = candidate_legs.hstack(
        legs.select(
            *_COMMON_COLUMNS,
            "gave_up",
            "ends_unserved",
            "reaches_handler",
            "delivery",
            mediates=MEDIATES,
            host_start="start",
            host_end="end",
            attempt_start=gather_at("attempt", "start"),
            attempt_end=gather_at("attempt", "end"),
        )[candidate_legs["leg"]]
    )
    end_time = pl.col("end")
    distance = (
        pl.when("mediates")
        .then(pl.max_horizontal(pl.col("host_start") - end_time, end_time - pl.col("host_end"), 0))
        .otherwise((pl.col("host_start") - end_time).abs() + TIMESTAMP_TOLERANCE + 1)
    )
    matched_entries = (
        queue_entries.with_row_index("visit")
        .join(candidate_legs, "call")
        .sort("visit", distance, "leg")
        .unique("visit", keep="first", maintain_order=True)
    )
    has_target = pl.any_horizontal(
        pl.col("TARGETDNID", "TARGETAGENTID").fill_null(0) > 0,
        pl.col("TARGETDN").fill_null("") != "",
    )
    is_diverted = (
        pl.col("STATUS").is_in(codes.virtual_queue_diverted)
        & cause.is_in(codes.virtual_queue_cause_normal).fill_null(True)
    ).fill_null(False)
    cleared_by_cause = {
        code: encode_outcome("Cleared", reason)
        for reason, numbers in {
            "RoutedFromAnotherVQ": codes.virtual_queue_cause_parallel,
            "DefaultRoutedByStrategy": codes.virtual_queue_cause_strategy_default,
            "DefaultRoutedBySwitch": codes.virtual_queue_cause_switch_default,
            "TargetsCleared": codes.virtual_queue_cause_targets_cleared,
            "StuckCall": codes.virtual_queue_cause_stuck,
        }.items()
        for code in numbers
    }
    matched_entries = matched_entries.with_columns(
        cleared_as=cause.replace_strict(cleared_by_cause, default=None, return_dtype=pl.Int32),
        abandoned=cause.is_in(codes.virtual_queue_cause_abandoned).fill_null(False)
        | (pl.col("ends_unserved") & (end_time >= pl.col("attempt_end") - TIMESTAMP_TOLERANCE)),
    )
    # Without extended results, parallel queues are indistinguishable; only one delivered the call.
    is_candidate = (
        (has_target | is_diverted) & pl.col("cleared_as").is_null() & ~pl.col("abandoned")
    )
    matched_entries = matched_entries.with_columns(claims=is_candidate).sort(
        "claims", has_target, "end", -pl.col("start"), -pl.col("ID"), descending=True
    )
    is_selected = pl.col("claims") & _ATTEMPT.is_first_distinct()
    matched_entries = matched_entries.with_columns(
        wins=is_selected, won_at=pl.when(is_selected).then(end_time)
    )
    ends_with_selected = (pl.max("won_at").over("attempt") - end_time).abs() <= TIMESTAMP_TOLERANCE
    result = select_first_match(
        (pl.col("wins"), pl.col("delivery")),
        (pl.col("abandoned"), pl.col("gave_up")),
        (pl.col("cleared_as").is_not_null(), pl.col("cleared_as")),
        (ends_with_selected, encode_outcome("Cleared", "RoutedFromAnotherVQ")),
        (pl.col("claims"), ROUTED_TO_OTHER),
        otherwise=encode_outcome("Cleared"),
    )
    delivers = pl.col("wins") & pl.col("reaches_handler")
    return matched_entries.select(
        *_COMMON_COLUMNS,
        "CALLID",
        "start",
        clip_wait_end(delivers, pl.col("attempt_start")),
        order="ID",
        queue_key="queue_key",
        queue_name="VQDN",
        guid="VQID",
        is_virtual=True,
        delivers=delivers,
        result=result,
    )
