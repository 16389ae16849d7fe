"""Converts a platform's flat participant list to the IDB call model.

A queue releases the call when the answering phone starts to ring. Each unanswered ring and each
consultation is a child call of the same interaction.
"""

import polars as pl

from infomart_assets.model.core.expressions import gather_at
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE

OUTSIDE, MENU, QUEUE, AGENT, ROUTER = range(5)
"""A part's `kind`. A ROUTER is a routing point."""
DIALLING, RINGING, TALKING, HOLDING, QUEUED, WRAPPING, MISSED, UNANSWERED = range(8)
"""An interval's `state`. MISSED is an unanswered ring that ended before the caller left.

A MISSED router led to the ring with the next part number. UNANSWERED is a ring that stays in its
call, since the queue had released the call to it.
"""
PART, _OFFER = ["call", "part"], ["call", "offer"]
CHILD_CALL_BASE = 2**32
"""A child call's number is a multiple of this, plus the number of its parent call."""
_KIND, _STATE, _SINCE, _UNTIL = map(pl.col, ("kind", "state", "since", "until"))
_IS_AGENT = _KIND == AGENT
_IS_CONNECTED_AGENT = _IS_AGENT & _STATE.is_in((TALKING, HOLDING))
_MERGED = pl.col("merged")


def add_child_calls(
    calls: pl.DataFrame, intervals: pl.DataFrame, codes: Codes
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns `calls` and `intervals` with the child calls and each call's customer added."""
    intervals = intervals.with_columns(until=pl.max_horizontal(_SINCE, _UNTIL))
    offer = pl.when(_KIND >= QUEUE).then("offer")
    ends = (
        intervals.select("call", last=pl.when(_STATE != WRAPPING).then(_UNTIL), offer=offer)
        .group_by("call")
        .agg(pl.max("last"), has_offers=pl.min("offer") < pl.max("offer"))
    )
    calls = calls.join(ends, "call", "left", maintain_order="left").with_columns(
        customer_end=pl.max_horizontal("start", pl.coalesce("end", "last")),
        end=pl.max_horizontal("start", "end", "last"),
    )
    unanswered, intervals = _split_unanswered(intervals)
    # In other media, the order of the parties distinguishes a conference from a transfer.
    multi_offer_calls = calls.filter("has_offers", pl.col("MEDIATYPE").is_in(codes.media_voice))[
        "call"
    ]
    consulting, intervals = _split_consultations(_end_queues_at_ring(intervals), multi_offer_calls)
    child_intervals = pl.concat([unanswered, consulting], how="diagonal_relaxed")
    is_consult, number = pl.col("is_consult"), pl.col("side") // CHILD_CALL_BASE // 2
    child_calls = (
        child_intervals.group_by("side", "call")
        .agg(pl.max("is_consult", "merged"), start=_SINCE.min(), end=pl.max("side_end"))
        .join(calls.drop("start", "end"), "call")
        .with_columns(
            call="side",
            CALLID=pl.format(
                "{}-{}{}",
                "CALLID",
                pl.when(is_consult).then(pl.lit("c")).otherwise(pl.lit("r")),
                number - 1,
            ),
            CALLTYPE=pl.when(is_consult).then(codes.call_consult[0]).otherwise("CALLTYPE"),
            PARENTCALLID=pl.when(is_consult).then("CALLID"),
            MERGECALLID=pl.when(_MERGED.is_not_null()).then("CALLID"),
            end=pl.max_horizontal("start", "end"),
        )
    )
    interval_frames = (
        intervals,
        _build_customer_intervals(calls, codes),
        child_intervals.with_columns(call="side"),
    )
    output_schema = intervals.drop("offer", "joins").schema
    return (
        pl.concat([calls, child_calls], how="diagonal_relaxed"),
        pl.concat(
            frame.select(output_schema.names()).cast(output_schema) for frame in interval_frames
        ),
    )


def _compute_child_number(number: pl.Expr, is_consult: bool) -> pl.Expr:
    return pl.col("call") + (2 * (number + 1) + is_consult) * CHILD_CALL_BASE


def _build_customer_intervals(calls: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    is_outbound = pl.col("CALLTYPE") == codes.call_outbound[0]
    first = calls.filter(pl.col("CALLTYPE") != codes.call_internal[0], CALLID=pl.col("ROOTIRID"))
    return first.select(
        "call",
        part=0,
        kind=OUTSIDE,
        name=pl.when(is_outbound).then("CALLDNIS").otherwise("CALLANI"),
        state=TALKING,
        since="start",
        until="customer_end",
    )


def _split_unanswered(intervals: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the intervals of agents who never handled the call, and the remaining intervals."""
    party = pl.col("call") + pl.col("part") * CHILD_CALL_BASE
    is_handling = _IS_AGENT & _STATE.is_in((TALKING, HOLDING, DIALLING, UNANSWERED))
    is_router = _KIND == ROUTER
    only_rang = intervals.select(
        (_IS_AGENT & ~party.is_in(party.filter(is_handling).implode()))
        | (_STATE == MISSED) & is_router
    ).to_series()
    unanswered = intervals.filter(only_rang).with_columns(
        side=_compute_child_number(pl.col("part") + is_router, is_consult=False),
        side_end=pl.when(_STATE != WRAPPING).then(
            _UNTIL + (_STATE == MISSED) * (TIMESTAMP_TOLERANCE + 1)
        ),
        state=_STATE.replace(MISSED, RINGING),
    )
    return unanswered, intervals.filter(~only_rang).with_columns(
        _STATE.replace(UNANSWERED, RINGING)
    )


def _end_queues_at_ring(intervals: pl.DataFrame) -> pl.DataFrame:
    key = pl.col("call") + pl.col("offer") * CHILD_CALL_BASE
    rings = pl.when(_IS_AGENT).then(_SINCE).min().over(key)
    until = pl.max_horizontal(_SINCE, pl.coalesce(rings, _UNTIL))
    return intervals.with_columns(until=pl.when(_KIND == QUEUE).then(until).otherwise(_UNTIL))


def _split_consultations(
    intervals: pl.DataFrame, multi_offer_calls: pl.Series
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the intervals of consultations, and the remaining intervals.

    An offer is a consultation if an agent who has the call is still connected at the offer's end,
    or after its answer.
    """
    start, end, held_until = pl.col("start"), pl.col("end"), pl.col("held_until")
    has_multiple_offers = intervals["call"].is_in(multi_offer_calls.implode())
    single_offer_intervals, intervals = (
        intervals.filter(~has_multiple_offers),
        intervals.filter(has_multiple_offers),
    )
    offers = (
        intervals.filter(_KIND >= QUEUE, _STATE != WRAPPING)
        .with_columns(
            answered=pl.when(_IS_CONNECTED_AGENT).then(_SINCE),
            agent=pl.when(_IS_CONNECTED_AGENT).then("name"),
        )
        .group_by(_OFFER)
        .agg(pl.min("answered", "agent"), pl.max("joins"), start=_SINCE.min(), end=_UNTIL.max())
        .sort("call", "start", "offer")
    )
    count = max(offers.height, 1)
    by_end = pl.when(pl.col("answered").is_not_null()).then(end * count + pl.row_index())
    holder = pl.col("by_end").cum_max().shift(1).forward_fill().over("call") % count
    offers = offers.with_columns(by_end=by_end).with_columns(holder=holder)
    offers = offers.with_columns(
        held_from=gather_at("holder", "answered"),
        held_until=gather_at("holder", end),
        consulter=gather_at("holder", "agent"),
    )
    consults = offers.filter(
        ~pl.col("joins"),
        # An agent who is still dialling has no connected call to consult about.
        pl.col("held_from") < start,
        held_until > start + TIMESTAMP_TOLERANCE,
        (held_until >= end) | (held_until > pl.col("answered") + TIMESTAMP_TOLERANCE),
    ).select(
        *_OFFER,
        "start",
        "answered",
        "consulter",
        side=_compute_child_number(pl.col("offer"), is_consult=True),
        side_end=pl.min_horizontal(end, held_until),
        merged=pl.when(held_until < end).then(held_until),
        is_consult=True,
    )
    consult_intervals = intervals.join(consults, _OFFER, maintain_order="left")
    continues_after_merge = (_UNTIL > _MERGED).fill_null(False)
    after_merge = consult_intervals.filter(continues_after_merge).with_columns(
        since=pl.max_horizontal(_SINCE, _MERGED)
    )
    before_merge = consult_intervals.filter(
        ~continues_after_merge | (_SINCE < _MERGED)
    ).with_columns(until=pl.min_horizontal(_UNTIL, _MERGED))
    initiator = consults.with_columns(part=0, kind=AGENT, name="consulter", until="side_end")
    dials = initiator.with_columns(
        state=DIALLING, since=start, until=pl.coalesce("answered", "side_end")
    )
    talks = initiator.drop_nulls("answered").with_columns(state=TALKING, since="answered")
    others = intervals.join(consults, _OFFER, "anti", maintain_order="left")
    return (
        pl.concat([before_merge, dials, talks], how="diagonal_relaxed").drop("start"),
        pl.concat([single_offer_intervals, others, after_merge.select(intervals.columns)]),
    )
