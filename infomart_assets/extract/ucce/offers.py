"""Summarizes each offer of a Cisco call: its menu and queue times, and how it ended."""

import polars as pl

from infomart_assets.extract.ucce.legs import (
    AGENT,
    DISPOSITION,
    FLAG,
    IS_CONSULT,
    IVR,
    LEG_TYPE,
    RELEASE,
    REQUEST,
    ROLE,
    ROUNDING_SECONDS,
    START,
    SWITCH,
)
from infomart_assets.model.core.expressions import (
    is_run_end,
    is_run_start,
    left_join_ordered,
    select_first_match,
)
from infomart_assets.model.ucce import detail_codes as codes
from infomart_assets.model.ucce.detail_codes import Ending

OFFER = ["call", "offer"]
IS_MISSED = (ROLE == AGENT) & ~pl.col("takes") & ~pl.col("continues")
_END, _IS_TAKEN, _IS_FIRST = pl.col("end"), pl.col("is_taken"), pl.col("offer") == 1


def build_offers(legs: pl.DataFrame) -> pl.DataFrame:
    """Returns the offers in order.

    One that no agent took is abandoned, has an `ending`, or is followed by another request.
    `is_open` marks an `ending` that is only assumed, since the row with the outcome is missing.
    """
    offers = _add_waits(_drop_empty_offers(_summarize_offers(legs)))
    switch_end = pl.col("switch_end")
    ends_with_call = (switch_end <= _END + ROUNDING_SECONDS).fill_null(False)
    has_missed_ring = pl.col("first_missed_at").is_not_null()
    is_abandoned = pl.col("is_abandoned") | (
        ends_with_call & has_missed_ring & ~pl.col("never_arrived") & ~pl.col("has_error")
    )
    # An agent who is still connected was consulting, and has taken the call back.
    is_settled = _IS_TAKEN | is_abandoned | ~is_run_end("call") | pl.col("is_held")
    is_released = pl.col("is_released") | (
        ends_with_call & pl.col("has_request") & ~pl.col("has_label")
    )
    recorded_ending = select_first_match(
        (pl.col("reached_device"), Ending.NON_AGENT.value),
        (pl.col("has_error"), Ending.ERROR.value),
        (is_released | ~pl.col("is_routed"), Ending.RELEASED.value),
        otherwise=None,
    )
    assumed_ending = (
        pl.when(switch_end.is_not_null(), "has_label", ~pl.col("never_arrived"))
        .then(Ending.NON_AGENT.value)
        .otherwise(Ending.INCOMPLETE.value)
    )
    return offers.with_columns(
        ending=pl.when(~is_settled).then(pl.coalesce(recorded_ending, assumed_ending)),
        is_open=~is_settled & recorded_ending.is_null(),
    )


def _summarize_offers(legs: pl.DataFrame) -> pl.DataFrame:
    is_request, is_ivr, takes = ROLE == REQUEST, ROLE == IVR, pl.col("takes")
    error_code, target_type = pl.col("error_code"), pl.col("target_type")
    has_queued = pl.col("ring_at") > pl.col("queued_at")
    is_device = is_ivr & ~LEG_TYPE.is_in(codes.IVR_TYPES) & pl.col("is_answered")
    is_abandoned = DISPOSITION.is_in(codes.ABANDON_DISPOSITIONS) | FLAG.is_in(codes.ABANDON_FLAGS)
    has_failed = DISPOSITION.is_in(codes.ERROR_DISPOSITIONS) | (FLAG == codes.ERROR_FLAG)
    minimums = {
        "start": START,
        "arrived_at": pl.when(ROLE != AGENT, pl.col("has_start").fill_null(True)).then(START),
        "ivr_queued_at": pl.when(is_ivr, has_queued).then("queued_at"),
        "router_queued_at": pl.when(is_request).then(_END - pl.col("queue_seconds")),
        "first_missed_at": pl.when(IS_MISSED).then(START),
    }
    maximums = {
        "end": select_first_match(
            (is_device, START), (IS_MISSED, RELEASE), (ROLE != SWITCH, _END), otherwise=None
        ),
        "requested_until": pl.when(is_request).then(_END),
        "switch_end": pl.when(ROLE == SWITCH).then(_END),
        "requested_type": pl.when(is_request).then("call_type"),
        "other_type": pl.col("call_type"),
        "router_seconds": pl.when(is_request).then("queue_seconds"),
        "net_seconds": pl.when(ROLE == AGENT).then("queue_seconds"),
        "connected_until": pl.when(ROLE == AGENT, "is_answered", ~IS_CONSULT).then(RELEASE),
        "taken_at": pl.when(takes).then(START),
        "taker_type": pl.when(takes).then(LEG_TYPE),
    }
    flags = {
        "is_routed": pl.col("is_routed"),
        "is_taken": takes,
        "has_request": is_request,
        "has_label": pl.col("has_label"),
        "has_local_queue": takes & has_queued,
        "is_abandoned": (error_code == codes.ABANDON_ERROR_CODE)
        | (target_type == codes.CALLER_LEFT_TARGET)
        | (is_ivr & ~is_device & is_abandoned),
        "has_error": ~error_code.is_in((0, codes.ABANDON_ERROR_CODE)) | has_failed,
        "is_released": target_type == codes.RELEASE_TARGET,
        "reached_device": is_device,
        "never_arrived": DISPOSITION == codes.NEVER_ARRIVED,
    }
    offers = (
        legs.select(
            *OFFER,
            **minimums,
            **maximums,
            **{name: flag.fill_null(False) for name, flag in flags.items()},
            missed_seconds=pl.when(IS_MISSED).then(RELEASE - START),
        )
        .group_by(OFFER)
        .agg(pl.min(*minimums), pl.max(*maximums, *flags), pl.sum("missed_seconds"))
        .sort(OFFER)
    )
    # The switch leg is among the rows of the first offer, but spans the whole call.
    switch_ends = offers.filter(_IS_FIRST).select("call", "switch_end")
    offers = left_join_ordered(offers.drop("switch_end"), switch_ends, "call")
    return offers.with_columns(
        end=pl.coalesce(_END, "switch_end"), call_type=pl.coalesce("requested_type", "other_type")
    )


def _drop_empty_offers(offers: pl.DataFrame) -> pl.DataFrame:
    """Drops a later offer that is only a greeting, a survey or a missed direct transfer."""
    # A per-call offset lets one cumulative maximum replace a grouped one.
    call_offset = pl.col("call") * 2**32
    latest_release = (pl.col("connected_until").fill_null(0) + call_offset).cum_max() - call_offset
    is_held = ~is_run_start("call") & (latest_release.shift() > _END + ROUNDING_SECONDS)
    has_waited = (pl.col("router_seconds") > 0) | pl.col("ivr_queued_at").is_not_null()
    return offers.with_columns(is_held=is_held).filter(
        _IS_FIRST
        | _IS_TAKEN
        | has_waited.fill_null(False)
        | (pl.col("has_request") & ~pl.col("is_held"))
    )


def _add_waits(offers: pl.DataFrame) -> pl.DataFrame:
    """Adds `queued_at`, which is null if the offer passed no queue."""
    next_start = pl.when(~is_run_end("call")).then(START.shift(-1))
    offers = offers.with_columns(end=pl.min_horizontal(_END, next_start).clip(START))
    taker_type = pl.col("taker_type")
    is_inbound = ~taker_type.is_in((*codes.OUTBOUND_TYPES, *codes.INTERNAL_TYPES))
    queue_seconds = pl.coalesce("router_seconds", "net_seconds", 0)
    has_ivr_queue = pl.col("ivr_queued_at").is_not_null()
    is_queued = (
        pl.when(_IS_TAKEN)
        .then(
            pl.col("has_request")
            | has_ivr_queue
            | (_IS_FIRST & is_inbound & (pl.col("is_routed") | pl.col("has_local_queue")))
        )
        .otherwise(has_ivr_queue | (queue_seconds > 0) | pl.col("first_missed_at").is_not_null())
    )
    # The router's seconds in the queue exclude the rings that were missed during the wait.
    derived_start = pl.coalesce("taken_at", _END) - queue_seconds - pl.col("missed_seconds")
    # A request that ended at a missed ring has only the seconds in the queue before that ring.
    derived_start = pl.min_horizontal(
        derived_start, pl.when(pl.col("first_missed_at").is_not_null()).then("router_queued_at")
    )
    queued_at = pl.min_horizontal(
        pl.coalesce("ivr_queued_at", pl.max_horizontal(derived_start, "arrived_at")),
        "first_missed_at",
        "taken_at",
    )
    return offers.with_columns(queued_at=pl.when(is_queued).then(queued_at)).with_columns(
        start=pl.min_horizontal(START, "queued_at")
    )
