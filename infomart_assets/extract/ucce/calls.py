"""Converts Cisco's legs and offers to the calls and state intervals from which GIDB rows are built.

A call type is a queue, with an IVR port for the time before it. A skill group is a routing point
that the call passes on its way to the agent, since the detail rows name none before then.
"""

from collections.abc import Callable

import polars as pl

from infomart_assets.extract.files.gidb_rows import child_calls as parties
from infomart_assets.extract.files.gidb_rows.state_intervals import (
    build_media_columns,
    collect_intervals,
    select_intervals,
)
from infomart_assets.extract.ucce.legs import (
    AGENT,
    CALL,
    DISPOSITION,
    IS_CONSULT,
    LEG_TYPE,
    RELEASE,
    ROLE,
    ROUNDING_SECONDS,
    START,
)
from infomart_assets.extract.ucce.offers import IS_MISSED, OFFER
from infomart_assets.model.core.expressions import (
    is_run_end,
    left_join_ordered,
    rank_in_run,
    select_first_match,
)
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.ucce import detail_codes as codes
from infomart_assets.model.ucce.detail_codes import UNKNOWN_CALL_TYPE, ObjectKind

type DbidLookup = Callable[[ObjectKind, pl.Series], pl.Series]
"""Returns the DBID of each of a site's ids."""

_MENU_PART, _QUEUE_PART, _ROUTER_PART, _AGENT_PART, _OUTSIDE_PART = (
    pl.col("offer") * 10 + index for index in range(5)
)
_FIRST_MISSED_PART = 100_000
_IS_ANSWERED, _IS_FIRST, _IS_VOICE = pl.col("is_answered"), pl.col("offer") == 1, pl.col("is_voice")
_HAS_QUEUE = pl.col("queued_at").is_not_null()


def find_incomplete_calls(offers: pl.DataFrame) -> pl.DataFrame:
    """Returns the calls that lack a leg, with `is_served` true if an agent has answered."""
    # A transfer's leg can be written before that of the first agent, who is still in wrap-up.
    lacks_first_agent = (
        _IS_FIRST
        & pl.col("is_routed")
        & pl.col("taker_type").is_in(
            (codes.TRANSFER_TYPE, *codes.CONSULT_TYPES, *codes.CONFERENCE_TYPES)
        )
        & (pl.col("requested_until") < pl.col("taken_at") - ROUNDING_SECONDS).fill_null(True)
    )
    offers = offers.with_columns(lacks_first_agent=lacks_first_agent.fill_null(False))
    incomplete_calls = offers.filter(pl.col("is_open") | pl.col("lacks_first_agent"))["call"]
    return (
        offers.filter(CALL.is_in(incomplete_calls.implode()))
        .group_by("call")
        .agg(
            START_TS=START.min(),
            END_TS=pl.max("end"),
            is_served=(pl.col("connected_until").count() > 0) & ~pl.col("lacks_first_agent").any(),
        )
    )


def build_calls(
    legs: pl.DataFrame, offers: pl.DataFrame, get_dbids: DbidLookup, idb_codes: Codes
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the calls that have `offers`, without CALLID, and their state intervals."""
    calls = _select_calls(legs, offers, idb_codes)
    offers = left_join_ordered(offers, calls.select("call", "is_voice"), "call")
    agent_legs = legs.filter(ROLE == AGENT).drop("queued_at")
    agent_legs = agent_legs.join(calls.select("call", "is_voice", "has_consult"), "call")
    agent_legs = agent_legs.join(
        offers.select(*OFFER, "switch_end", has_queue=_HAS_QUEUE, is_last=is_run_end("call")),
        OFFER,
        "left",
    )
    intervals = collect_intervals(
        [*_select_waits(offers, get_dbids), *_select_handling(agent_legs, get_dbids)]
    )
    # The caller stays after the last agent unless the call was given up or ended on hold.
    completed_calls = agent_legs.filter(
        "takes", "is_last", _IS_ANSWERED, DISPOSITION != codes.ABANDONED_ON_HOLD
    ).select("call", "switch_end")
    last_times = intervals.filter(pl.col("state") != parties.WRAPPING).group_by("call")
    ends = completed_calls.join(last_times.agg(pl.max("until")), "call").select(
        "call", end=pl.max_horizontal("switch_end", "until")
    )
    return left_join_ordered(calls, ends, "call"), intervals


def _select_calls(legs: pl.DataFrame, offers: pl.DataFrame, idb_codes: Codes) -> pl.DataFrame:
    details = (
        legs.with_columns(has_consult=IS_CONSULT.fill_null(False))
        .group_by("call")
        .agg(
            pl.col("ANI", "DNIS", "DigitsDialed").first(ignore_nulls=True),
            pl.max("MRDomainID", "has_consult"),
        )
    )
    taker_type, domain = pl.col("taker_type"), pl.col("MRDomainID")
    is_outbound = taker_type.is_in(codes.OUTBOUND_TYPES)
    is_internal = taker_type.is_in(codes.INTERNAL_TYPES) & ~pl.col("has_request")
    medium = pl.when(domain > codes.VOICE_DOMAIN).then(pl.format("mrd{}", domain))
    calls = left_join_ordered(offers.filter(_IS_FIRST), details, "call")
    return calls.select(
        *("call", "start", "has_consult"),
        **build_media_columns(medium, idb_codes),
        is_voice=medium.is_null(),
        CALLTYPE=select_first_match(
            (is_outbound, idb_codes.call_outbound[0]),
            (is_internal, idb_codes.call_internal[0]),
            otherwise=idb_codes.call_inbound[0],
        ),
        CALLANI="ANI",
        CALLDNIS=pl.when(is_outbound | is_internal)
        .then(pl.coalesce("DigitsDialed", "DNIS"))
        .otherwise("DNIS"),
    )


def _with_names(
    rows: pl.DataFrame, kind: ObjectKind, column: str, get_dbids: DbidLookup
) -> pl.LazyFrame:
    return rows.with_columns(name=get_dbids(kind, rows[column])).lazy()


def _select_waits(offers: pl.DataFrame, get_dbids: DbidLookup) -> list[pl.LazyFrame]:
    """Other media have only queues and agents: any external party would be their customer."""
    offers = offers.with_columns(pl.col("call_type").fill_null(UNKNOWN_CALL_TYPE))
    is_untaken, end = ~pl.col("is_taken"), pl.col("end")
    has_menu = (pl.col("queued_at") > START).fill_null(is_untaken)
    menus = _with_names(offers.filter(_IS_VOICE, has_menu), ObjectKind.MENU, "call_type", get_dbids)
    queues = _with_names(
        offers.filter(_HAS_QUEUE | (~_IS_VOICE & is_untaken)),
        ObjectKind.CALL_TYPE,
        "call_type",
        get_dbids,
    )
    endings = _with_names(
        offers.filter(_IS_VOICE).drop_nulls("ending"), ObjectKind.ENDING, "ending", get_dbids
    )
    menu_end, queue_start = pl.coalesce("queued_at", end), pl.coalesce("queued_at", START)
    call_end = pl.max_horizontal(end, "switch_end")
    return [
        select_intervals(menus, parties.MENU, parties.TALKING, START, menu_end, part=_MENU_PART),
        select_intervals(queues, parties.QUEUE, parties.QUEUED, queue_start, end, part=_QUEUE_PART),
        select_intervals(endings, parties.ROUTER, parties.QUEUED, end, end, part=_ROUTER_PART),
        select_intervals(
            endings, parties.OUTSIDE, parties.TALKING, end, call_end, part=_OUTSIDE_PART, name=None
        ),
    ]


def _select_handling(legs: pl.DataFrame, get_dbids: DbidLookup) -> list[pl.LazyFrame]:
    """A row has only the total of its holds, so they are put at the end as one."""
    ring_at, answered_at, talk_end = map(pl.col, ("ring_at", "answered_at", "talk_end"))
    is_internal, continues = LEG_TYPE.is_in(codes.INTERNAL_TYPES), pl.col("continues")
    is_called = (LEG_TYPE == codes.CONSULT_OFFERED_TYPE) | (
        pl.col("source_agent") != pl.col("agent")
    ).fill_null(ring_at < answered_at)
    is_direct = ~pl.col("has_queue").fill_null(False)
    dials = (
        _IS_FIRST & is_direct & (LEG_TYPE.is_in(codes.OUTBOUND_TYPES) | (is_internal & ~is_called))
    )
    # Without this, the overlap of two legs would be read as a consultation.
    joins = LEG_TYPE.is_in(codes.CONFERENCE_TYPES) | (
        (LEG_TYPE == codes.TRANSFER_TYPE) & pl.col("has_consult")
    )
    legs = legs.filter(~IS_MISSED | (DISPOSITION != codes.NEVER_ARRIVED))
    missed = legs.filter(IS_MISSED).sort("call", "start", "agent")
    missed = missed.with_columns(part=_FIRST_MISSED_PART + 2 * rank_in_run("call"))
    legs = legs.filter(~IS_MISSED).with_columns(part=_AGENT_PART, dials=dials, is_joined=joins)
    has_skill_group = _IS_VOICE & pl.col("skill_group").is_not_null()
    routed = legs.filter(has_skill_group, ~continues, ~(is_direct & (is_internal | dials)))
    routers, missed_routers = (
        _with_names(rows, ObjectKind.SKILL_GROUP, "skill_group", get_dbids)
        for rows in (routed, missed.filter(has_skill_group))
    )
    agents, missed_agents = (
        _with_names(rows, ObjectKind.AGENT, "agent", get_dbids) for rows in (legs, missed)
    )
    offered, answered = agents.filter(~continues), agents.filter(_IS_ANSWERED)
    with_hold = answered.filter(talk_end < RELEASE)
    resumed = with_hold.filter(DISPOSITION != codes.ABANDONED_ON_HOLD)
    transferred_out = answered.filter(
        *(_IS_VOICE, "is_last", ~IS_CONSULT, LEG_TYPE != codes.TRANSFER_TYPE),
        DISPOSITION.is_in(codes.TRANSFER_DISPOSITIONS),
    )
    first_state = select_first_match(
        (pl.col("dials"), parties.DIALLING),
        (_IS_ANSWERED, parties.RINGING),
        otherwise=parties.UNANSWERED,
    )
    first_time = pl.when("dials").then(START).otherwise(ring_at)
    call_end = pl.max_horizontal(RELEASE, "switch_end")
    router, agent = parties.ROUTER, parties.AGENT
    return [
        select_intervals(routers, router, parties.QUEUED, ring_at, ring_at, part=_ROUTER_PART),
        select_intervals(offered, agent, first_state, first_time, answered_at, joins="is_joined"),
        select_intervals(answered, agent, parties.TALKING, answered_at, talk_end),
        select_intervals(with_hold, agent, parties.HOLDING, talk_end, RELEASE),
        select_intervals(resumed, agent, parties.TALKING, RELEASE, RELEASE),
        select_intervals(
            agents.filter(pl.col("wrap_end") > RELEASE),
            *(agent, parties.WRAPPING, RELEASE, "wrap_end"),
        ),
        select_intervals(
            transferred_out,
            *(parties.OUTSIDE, parties.TALKING, RELEASE, call_end),
            part=_OUTSIDE_PART,
            name=None,
        ),
        select_intervals(
            missed_routers, router, parties.MISSED, ring_at, ring_at, part=pl.col("part") - 1
        ),
        select_intervals(missed_agents, agent, parties.MISSED, ring_at, RELEASE),
    ]
