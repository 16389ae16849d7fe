"""Converts Amazon Connect contact records, one per leg, to calls and state intervals."""

import polars as pl

from infomart_assets.extract.files.gidb_rows.child_calls import (
    AGENT,
    DIALLING,
    HOLDING,
    MENU,
    OUTSIDE,
    QUEUE,
    QUEUED,
    TALKING,
    WRAPPING,
)
from infomart_assets.extract.files.gidb_rows.state_intervals import (
    MENU_NAME,
    build_media_columns,
    collect_intervals,
    select_intervals,
)
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.model.core.expressions import is_run_end, is_run_start, rank_in_run
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE

_MAX_HOLD_COUNT, _MAX_WRAP_UP_DELAY = 200, 60
_START, _ANSWERED, _DISCONNECTED = map(pl.col, ("START_TS", "ANSWERED_TS", "DISCONNECTED_TS"))
_ENTERED, _LEFT, _HOLD = map(pl.col, ("entered", "left", "HOLD"))
_METHOD, _UNHANDLED_END = pl.col("METHOD"), pl.col("elsewhere_until")
_AGENT_INITIATED = ("OUTBOUND", "EXTERNAL_OUTBOUND", "AGENT_REPLY")
_SYSTEM_INITIATED = ("FLOW", "CAMPAIGN_PREVIEW")


def build_calls(
    legs: pl.DataFrame, codes: Codes
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Returns the calls, their state intervals and attached data. `legs` must have CALLID."""
    legs = legs.with_columns(call=pl.row_index())
    if legs["INITIAL_ID"].count():
        legs = legs.with_columns(pl.min("call").over("CALLID"))
        legs = legs.sort("call", _START, pl.col("INITIAL_ID").is_not_null(), "RECORD_ID")
    attached = legs.select("call", "VERSION", "ATTRIBUTES").drop_nulls("ATTRIBUTES")
    attached = attached.sort("VERSION", maintain_order=True).drop("VERSION")
    legs = _add_phases(_select_handled_legs(legs), codes)
    is_abandoned = pl.col("is_last") & pl.col("waited_in_vain") & ~pl.col("goes_on")
    legs = legs.with_columns(
        gave_up=is_abandoned, end=pl.max_horizontal(_DISCONNECTED, _LEFT, _UNHANDLED_END)
    )
    if not legs["is_first"].all():
        legs = legs.with_columns(pl.max("gave_up", "end").over("call"))
    is_outbound = pl.col("is_outbound")
    calls = legs.filter("is_first").select(
        "call",
        "CALLID",
        "MEDIATYPE",
        "GSYS_EXT_VCH1",
        CALLTYPE=pl.when(is_outbound).then(codes.call_outbound[0]).otherwise(codes.call_inbound[0]),
        CALLANI=pl.when(is_outbound).then("SYSTEM").otherwise("CUSTOMER"),
        CALLDNIS=pl.when(is_outbound).then("CUSTOMER").otherwise("SYSTEM"),
        start=_START,
        end=pl.when(~pl.col("gave_up")).then("end"),
    )
    return (
        calls,
        _build_intervals(legs.lazy()),
        json_fields.explode_key_values(attached, "ATTRIBUTES"),
    )


def _select_handled_legs(legs: pl.DataFrame) -> pl.DataFrame:
    """Drops the legs that reached no queue or agent, which only extend the call's end time."""
    # A flow that runs after the customer or the agent disconnects is not a transfer.
    is_disconnect_flow = _METHOD.eq_missing("DISCONNECT") & pl.col("INITIAL_ID").is_not_null()
    disconnect_flow_ids = legs.filter(is_disconnect_flow)["RECORD_ID"].implode()
    legs = legs.filter(~is_disconnect_flow).with_columns(
        pl.when(~pl.col("NEXT_ID").is_in(disconnect_flow_ids)).then("NEXT_ID"),
        is_handled=is_run_start("call")
        | pl.any_horizontal(pl.col("ENQUEUED_TS", "AGENT").is_not_null()),
        dials=_METHOD.is_in(_AGENT_INITIATED).fill_null(False),
    )
    until = pl.when(~pl.col("is_handled")).then(pl.coalesce(_DISCONNECTED, _START))
    if legs["is_handled"].all():
        return legs.with_columns(elsewhere_until=until)
    return legs.with_columns(elsewhere_until=until.max().over("call")).filter("is_handled")


def _add_phases(legs: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    enqueued = pl.when(~pl.col("dials")).then("ENQUEUED_TS")
    hold, wait = _HOLD.fill_null(0), pl.col("WAIT")
    talk = pl.col("TALK").fill_null(
        (pl.coalesce("WRAP_TS", _DISCONNECTED, _ANSWERED) - _ANSWERED - hold).clip(0)
    )
    # No duration field includes the time that a consulted agent talks with the other agent.
    on_call = pl.col("WRAP_TS") - _ANSWERED - hold
    consulted = (
        pl.col("is_voice") & (_METHOD == "TRANSFER") & (on_call > talk + 2 * TIMESTAMP_TOLERANCE)
    )
    talk = pl.when(consulted).then(on_call).otherwise(talk)
    dequeued = pl.coalesce(enqueued + wait, "DEQUEUED_TS", _DISCONNECTED)
    is_unanswered = enqueued.is_not_null() & _ANSWERED.is_null()
    # A chat or task that the API starts is inbound; a call that it starts is outbound.
    is_system_outbound = _METHOD.is_in(_SYSTEM_INITIATED) | (
        pl.col("is_voice") & (_METHOD == "API")
    )
    legs = legs.with_columns(**build_media_columns(pl.col("CHANNEL"), codes))
    legs = legs.with_columns(is_voice=pl.col("MEDIATYPE") == codes.media_voice[0]).with_columns(
        is_outbound=pl.col("dials") | is_system_outbound,
        offer=rank_in_run("call") * 10,
        is_first=is_run_start("call"),
        # The wait duration takes precedence over the timestamps, which are rounded independently.
        entered=pl.when(enqueued.is_not_null()).then(
            pl.max_horizontal(_START, pl.coalesce(_ANSWERED - wait, enqueued))
        ),
        talked=_ANSWERED + talk,
        left=pl.coalesce(_ANSWERED + talk + hold, dequeued, enqueued, _START),
        waited_in_vain=is_unanswered,
    )
    # A consultation starts later than its parent leg, but does not end the call.
    is_last = is_run_end("call")
    if not legs["is_first"].all():
        is_last = pl.col("offer") == pl.col("offer").sort_by(_LEFT, "offer").last().over("call")
    # If the agent disconnects after the external party, there was no transfer.
    is_forwarded = _UNHANDLED_END > pl.when(_ANSWERED.is_null()).then(_START - 1).otherwise(
        _LEFT + TIMESTAMP_TOLERANCE
    )
    return legs.with_columns(
        is_last=is_last,
        goes_on=is_forwarded.fill_null(False)
        | pl.col("SENT_TO").is_not_null()
        | (pl.col("waited_in_vain") & pl.col("NEXT_ID").is_not_null()),
    )


def _build_intervals(legs: pl.LazyFrame) -> pl.DataFrame:
    offer, talk_end = pl.col("offer"), pl.col("talked")
    agents = legs.with_columns(part=offer + 2, name="AGENT")
    holds = (
        agents.filter(_HOLD > 0)
        .with_columns(pl.col("HOLDS").fill_null(1).clip(1, _HOLD.clip(1, _MAX_HOLD_COUNT)))
        .with_columns(place=pl.int_ranges("HOLDS"))
        .explode("place")
    )
    hold_start, hold_end = (
        talk_end + _HOLD * (pl.col("place") + edge) // pl.col("HOLDS") for edge in (0, 1)
    )
    # A wrap-up that starts long after the summed durations would be attributed to no call.
    wrap_start = pl.max_horizontal("WRAP_TS", _LEFT).clip(upper_bound=_LEFT + _MAX_WRAP_UP_DELAY)
    dials = pl.col("dials") & pl.col("AGENT").is_not_null()
    in_menu = legs.filter("is_first", "is_voice", ~pl.col("dials"))
    menu_end = pl.coalesce(_ENTERED, _ANSWERED, _LEFT)
    # In other media, an external party would be treated as the customer.
    external_transfers = legs.filter("is_last", "is_voice", "goes_on").with_columns(name="SENT_TO")
    intervals = [
        select_intervals(
            in_menu, MENU, TALKING, _START, menu_end, part=offer, name=pl.lit(MENU_NAME)
        ),
        select_intervals(legs, QUEUE, QUEUED, _ENTERED, _LEFT, part=offer + 1, name="QUEUE"),
        select_intervals(agents.filter(dials), AGENT, DIALLING, _START, _ANSWERED.fill_null(_LEFT)),
        select_intervals(agents, AGENT, TALKING, _ANSWERED, talk_end),
        # A record has only the count and total duration of its holds, so they are put at the end.
        select_intervals(holds, AGENT, HOLDING, hold_start, hold_end),
        select_intervals(holds, AGENT, TALKING, hold_end, hold_end),
        select_intervals(
            agents.filter(_ANSWERED.is_not_null() | dials),
            AGENT,
            WRAPPING,
            wrap_start,
            wrap_start + pl.col("WRAP"),
        ),
        select_intervals(external_transfers, OUTSIDE, TALKING, _LEFT, "end", part=offer + 3),
    ]
    return collect_intervals(intervals)
