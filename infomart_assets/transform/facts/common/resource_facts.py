"""INTERACTION_RESOURCE_FACT rows: one for each attempt."""

import polars as pl

from infomart_assets.model.core.descriptors import encode_outcome
from infomart_assets.model.core.dimensions import ANCHOR_FLAG_BITS
from infomart_assets.model.core.expressions import (
    build_clip_columns,
    build_time_columns,
    floor_to_quarter_hour,
    gather_at,
    is_run_end,
    left_join_ordered,
    rank_in_run,
)
from infomart_assets.transform.facts.common import handling_segments
from infomart_assets.transform.facts.common.legs import CALLED, REDIRECTED
from infomart_assets.transform.facts.common.parties import (
    IS_HANDLER,
    IVR,
    MEDIATES,
    QUEUE,
    ROUTING_POINT,
)

ID = "INTERACTION_RESOURCE_ID"
_BIT = {name: 1 << bit_index for bit_index, name in enumerate(ANCHOR_FLAG_BITS)}
_MISSED = [encode_outcome("Redirected", reason) for reason in ("RouteOnNoAnswer", "Revoked")]
_MEDIATORS = {"RP": ROUTING_POINT, "QUEUE": QUEUE, "IVR": IVR}


def build_resource_facts(
    legs: pl.DataFrame, handling: pl.DataFrame, segments: pl.DataFrame
) -> pl.DataFrame:
    """`legs` and `segments` must have ids. The result keeps `ixn`, `call`, `leg` and `end`."""
    legs = left_join_ordered(legs, _summarize_mediation(legs), "leg")
    legs = left_join_ordered(legs, _summarize_segments(segments), "leg")
    legs = left_join_ordered(legs, handling.group_by("leg").agg(last_end=pl.max("end")), "leg")
    legs = legs.with_columns(
        offer_start=pl.min_horizontal("start", "mediation_start", "first_stay_start"),
        mediated=pl.col("mediation_start").is_not_null() | pl.col("first_stay_start").is_not_null(),
    )
    rows = legs.with_columns(**_build_link_columns()).filter("is_attempt")
    rows = rows.hstack(handling_segments.compute_totals(handling, rows["leg"]))
    start, end = pl.col("start"), pl.max_horizontal("end", "last_end")
    waited_until = pl.when(MEDIATES).then("end").otherwise("start")
    talked = pl.col("CUSTOMER_TALK_COUNT") + pl.col("CUSTOMER_HOLD_COUNT") > 0
    rows = rows.with_columns(
        **build_time_columns(start, end),
        **build_clip_columns(start, end),
        TECHNICAL_DESCRIPTOR_KEY=pl.col("role") + pl.col("result"),
        RESOURCE_KEY=pl.coalesce("agent_key", "device_key"),
        MEDIA_RESOURCE_KEY="device_key",
        MEDIATION_COUNT="mediated",
        MEDIATION_DURATION=waited_until - pl.col("offer_start"),
        MEDIATION_START_DATE_TIME_KEY=floor_to_quarter_hour(pl.col("offer_start")),
        HANDLE_COUNT=IS_HANDLER & (pl.col("connected") | pl.col("originates")),
        CUSTOMER_HANDLE_COUNT=talked,
        CONFERENCE_INITIATED_COUNT="conferences",
        STOP_ACTION=pl.when(talked & (pl.col("result") != encode_outcome("Transferred"))).then(
            _has_left_first()
        ),
        INTERACTION_RESOURCE_ORDINAL=rank_in_run("ixn"),
        LAST_INTERACTION_RESOURCE=is_run_end("ixn"),
    )
    return _with_anchors(rows)


def _summarize_mediation(legs: pl.DataFrame) -> pl.DataFrame:
    seconds = pl.col("end") - pl.col("start")
    rows = legs.filter(MEDIATES).select(
        leg="attempt",
        mediation_start="start",
        **{
            column: pl.when(kind=kind).then(seconds)
            for column, kind in (
                ("ROUTING_POINT_DURATION", ROUTING_POINT),
                ("QUEUE_DURATION", QUEUE),
                ("IVR_PORT_DURATION", IVR),
            )
        },
        **{name: pl.when(kind=kind).then("leg") for name, kind in _MEDIATORS.items()},
    )
    totals = rows.group_by("leg").agg(
        pl.min("mediation_start"), pl.sum("^.*_DURATION$"), pl.max(*_MEDIATORS)
    )
    return totals.with_columns(
        legs["device_key"].gather(totals[name]).alias(f"LAST_{name}_RESOURCE_KEY")
        for name in _MEDIATORS
    ).drop(*_MEDIATORS)


def _summarize_segments(segments: pl.DataFrame) -> pl.DataFrame:
    """Returns each attempt's last segment, and the one that delivered it or in which it ended."""
    latest = segments.select(
        "attempt", "delivers", "is_virtual", "start", "end", row=pl.row_index()
    ).sort("end", "row")
    deciding = latest.sort("delivers", maintain_order=True).with_columns(
        virtual=pl.when("is_virtual").then("row")
    )
    summary = (
        deciding.group_by("attempt")
        .agg(
            first_stay_start=pl.min("start"),
            deciding=pl.last("row"),
            last=pl.max("row"),
            virtual=pl.col("virtual").drop_nulls().last(),
        )
        .rename({"attempt": "leg"})
    )
    quarter_hours = segments.select(floor_to_quarter_hour(pl.col("start"))).to_series()
    return summary.select(
        "leg",
        "first_stay_start",
        MEDIATION_SEGMENT_ID=segments["MEDIATION_SEGMENT_ID"].gather(summary["deciding"]),
        MEDIATION_SEGMENT_SDT_KEY=quarter_hours.gather(summary["deciding"]),
        MEDIATION_RESOURCE_KEY=segments["queue_key"].gather(summary["deciding"]),
        LAST_MEDIATION_SEGMENT_ID=segments["MEDIATION_SEGMENT_ID"].gather(summary["last"]),
        LAST_MEDIATION_SEGMENT_SDT_KEY=quarter_hours.gather(summary["last"]),
        LAST_VQUEUE_RESOURCE_KEY=segments["queue_key"].gather(summary["virtual"]),
    )


def _build_link_columns() -> dict[str, pl.Expr]:
    consulter = pl.when(pl.col("originates") & pl.col("in_consult")).then("consulter")
    cause = pl.coalesce(consulter, "sender")
    is_plain_call = (pl.col("link") == CALLED) & ~gather_at("sender", "in_consult")
    source_leg = gather_at(
        "first_try", pl.when(~is_plain_call & (pl.col("link") != REDIRECTED)).then("sender")
    )
    quarter_hour = floor_to_quarter_hour(pl.col("start"))
    waiting_since = gather_at("first_try", "offer_start")
    return {
        "PREV_IRF_ID": gather_at(cause, ID),
        "PREV_IRF_SDT_KEY": gather_at(cause, quarter_hour),
        "RECEIVED_FROM_IXN_RESOURCE_ID": gather_at(source_leg, ID),
        "RECEIVED_FROM_IXN_RES_SDT_KEY": gather_at(source_leg, quarter_hour),
        "waiting_since": waiting_since,
        "PREVIOUS_MEDIATION_DURATION": (pl.col("offer_start") - waiting_since).clip(0),
    }


def _has_left_first() -> pl.Expr:
    """Within one second, the call's event sequence decides; null if there is no sequence."""
    same_second = pl.col("end") == pl.col("customer_end")
    return (
        pl.when(same_second)
        .then(pl.col("last_event") < pl.col("customer_last_event"))
        .otherwise(pl.col("end") < pl.col("customer_end"))
    )


def _with_anchors(rows: pl.DataFrame) -> pl.DataFrame:
    handled = pl.col("CUSTOMER_HANDLE_COUNT")
    leg = pl.col("leg")
    first_handler = pl.when(handled).then(leg).min().over("ixn")
    agents_first = handled & pl.struct("ixn", "RESOURCE_KEY", handled).is_first_distinct()
    # A missed ring can begin after the wait in which the interaction went on to end.
    ending = pl.when(~pl.col("result").is_in(_MISSED)).then(leg).max().over("ixn")
    rows = rows.with_columns(first_handler=first_handler, agents_first=agents_first, ending=ending)
    is_first = leg.eq_missing(pl.col("first_handler"))
    # On a call, to answer is to reply, and the interaction is its own thread.
    agents_bits = sum(bit for name, bit in _BIT.items() if "FOR_AGENT" in name)
    return rows.with_columns(
        IRF_ANCHOR=(leg == pl.coalesce("first_handler", "ending")).fill_null(is_run_end("ixn")),
        ANCHOR_FLAGS_KEY=pl.col("agents_first") * agents_bits
        + is_first * _BIT["FIRST_ENGAGE_THRD"]
        + pl.col("STOP_ACTION").eq_missing(False) * _BIT["CUSTOMER_LEFT_FIRST"],
    )
