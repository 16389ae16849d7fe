"""Converts Cisco's legs and route requests to one sequence of rows per call, divided into offers.

An offer is one attempt to connect the call: a route request, its time in the IVR, the rings that
agents missed, and at most one agent leg that `takes` the call. Times are epoch seconds.
"""

import polars as pl

from infomart_assets.model.core.expressions import is_run_start, select_first_match
from infomart_assets.model.ucce import detail_codes as codes
from infomart_assets.model.ucce.site_tables import PHASES, ROW_DIGEST

SWITCH, REQUEST, IVR, AGENT = range(4)
"""A row's `role`. IVR covers every leg without an agent, apart from CVP's switch leg."""
ROUNDING_SECONDS = 2
"""How far two rows can differ about the time of one event."""
CALL, ROLE, START, RELEASE = map(pl.col, ("call", "role", "start", "release"))
LEG_TYPE, DISPOSITION, FLAG = map(pl.col, ("leg_type", "disposition", "flag"))
IS_CONSULT = LEG_TYPE.is_in(codes.CONSULT_TYPES)
IS_IGNORED = pl.col("PeripheralCallType").is_in(codes.IGNORED_TYPES).fill_null(False) | pl.col(
    "CallDisposition"
).eq_missing(codes.INTERIM)
"""Matches the rows of Termination_Call_Detail that describe no part of a customer's call."""
_AGENT_ID, _IS_ANSWERED = pl.col("agent"), pl.col("is_answered")


def get_positive_id(name: str) -> pl.Expr:
    """Cisco writes -1, 0 or null for a missing id."""
    return pl.when(pl.col(name) > 0).then(name)


def build_phase_times() -> dict[str, pl.Expr]:
    """Returns the times between the phases of a row of Termination_Call_Detail."""
    names = ("queued_at", "ring_at", "answered_at", "talk_end", "release", "wrap_end")
    return {
        name: pl.sum_horizontal("START_TS", *PHASES[:count]) for count, name in enumerate(names, 1)
    }


def build_legs(terminations: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    """Takes the staged rows of whole calls, each with its call's number in `call`.

    In the result, `offer` counts from 1 within a call. A leg that `continues` has the offer of the
    same agent's previous leg.
    """
    is_reservation = pl.col("PeripheralCallType").is_in(codes.IGNORED_TYPES)
    reservations = terminations.filter(is_reservation)["call"]
    legs = _select_legs(terminations.filter(~IS_IGNORED))
    # The route request of a reservation or a greeting is no offer.
    requests = requests.filter(
        ~CALL.is_in(reservations.implode()) | CALL.is_in(legs["call"].implode())
    )
    greetings = terminations.filter(pl.col("PeripheralCallType").is_in(codes.GREETING_TYPES))
    greeting_types = greetings.select("call", call_type="CallTypeID").join(
        legs, ["call", "call_type"], "anti"
    )
    requests = _select_requests(requests).join(greeting_types, ["call", "call_type"], "anti")
    agent_legs = _resolve_consultations(legs.filter(ROLE == AGENT))
    agent_legs = _mark_continuations(agent_legs)
    rows = pl.concat(
        [legs.filter(ROLE != AGENT), requests, agent_legs],
        how="diagonal_relaxed",
    )
    rows = rows.with_columns(pl.col("continues", "is_answered", "is_requery").fill_null(False))
    numbered = _number_offers(rows.filter(~pl.col("continues")))
    first_legs = numbered.filter("takes").select("call", "offer", first_leg=ROW_DIGEST)
    continuations = rows.filter("continues").join(first_legs, ["call", "first_leg"])
    return pl.concat([numbered, continuations.with_columns(takes=False)], how="diagonal")


def _select_legs(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.select(
        *("call", "is_routed", ROW_DIGEST, "MRDomainID", "ANI", "DNIS", "DigitsDialed"),
        **build_phase_times(),
        start="START_TS",
        end="END_TS",
        leg_type=pl.col("PeripheralCallType").fill_null(0),
        disposition=pl.col("CallDisposition").fill_null(0),
        flag=pl.col("CallDispositionFlag").fill_null(0),
        agent=get_positive_id("AgentSkillTargetID"),
        source_agent=get_positive_id("SourceAgentSkillTargetID"),
        skill_group=get_positive_id("SkillGroupSkillTargetID"),
        call_type=get_positive_id("CallTypeID"),
        queue_seconds="NetQTime",
        has_answer_time=pl.col("AnsweredDateTimeUTC") >= pl.from_epoch(pl.col("START_TS") - 60),
    )
    rows = rows.with_columns(
        role=select_first_match(
            (LEG_TYPE == codes.SWITCH_LEG_TYPE, SWITCH),
            (_AGENT_ID.is_null() | (LEG_TYPE == codes.VRU_LEG_TYPE), IVR),
            otherwise=AGENT,
        ),
        is_answered=(pl.col("answered_at") < RELEASE)
        | pl.col("has_answer_time").fill_null(False)
        | (DISPOSITION.is_in(codes.ANSWER_DISPOSITIONS) & (FLAG <= codes.HANDLED_FLAG)),
    )
    # A switch with a short-call timer writes this row for a single-step transfer.
    is_transfer_marker = (LEG_TYPE == codes.TRANSFER_TYPE) & (DISPOSITION == codes.SHORT_ABANDON)
    return rows.filter(~(is_transfer_marker & pl.col("is_routed") & ~_IS_ANSWERED))


def _select_requests(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(
        *("call", "is_routed", ROW_DIGEST, "MRDomainID", "ANI"),
        DNIS="DialedNumberString",
        role=REQUEST,
        start="START_TS",
        end="END_TS",
        has_start=pl.col("BeganRoutingDateTime").is_not_null(),
        call_type=get_positive_id("CallTypeID"),
        queue_seconds=pl.coalesce("RouterQueueTime", "NetQTime"),
        error_code=pl.col("RouterErrorCode").fill_null(0),
        target_type="TargetType",
        has_label=pl.col("Label").is_not_null(),
        is_requery=pl.col("RequeryResult") > 0,
    )


def _resolve_consultations(legs: pl.DataFrame) -> pl.DataFrame:
    """Leaves one leg for each consultation: that of the consulted agent, who may be unknown.

    Cisco's row for a consultation can name either agent, or there can be a row for each.
    """
    consults, others = legs.filter(IS_CONSULT), legs.filter(~IS_CONSULT)
    other_start, other_release = pl.col("other_start"), pl.col("other_release")
    is_same_agent = pl.col("other_agent") == _AGENT_ID
    is_holding = ~pl.col("other_consults") & (other_start <= START) & (other_release > START)
    pairs = consults.join(
        legs.select(
            "call",
            other_agent="agent",
            other_start="start",
            other_release="release",
            other_consults=IS_CONSULT,
        ),
        "call",
    )
    relations = pairs.group_by(ROW_DIGEST).agg(
        is_initiator=(is_same_agent & is_holding).any(),
        has_partner=(
            ~is_same_agent
            & other_start.is_between(START - ROUNDING_SECONDS, RELEASE - ROUNDING_SECONDS, "left")
        ).any(),
        next_agent=pl.col("other_agent")
        .filter(~is_same_agent, (other_start - RELEASE).abs() <= ROUNDING_SECONDS)
        .min(),
        # Otherwise the consulted agent would take the call over for a second.
        holder_release=other_release.filter(
            is_holding, (RELEASE - other_release).is_between(0, ROUNDING_SECONDS)
        ).min(),
    )
    consults = (
        consults.join(relations, ROW_DIGEST)
        .filter(~(pl.col("is_initiator") & pl.col("has_partner")))
        .with_columns(
            pl.col("ring_at", "answered_at", "talk_end", "release").clip(
                upper_bound=pl.coalesce("holder_release", RELEASE)
            ),
            agent=pl.when("is_initiator").then("next_agent").otherwise(_AGENT_ID),
            wrap_end=pl.when(~pl.col("is_initiator")).then("wrap_end"),
        )
    )
    return pl.concat([others, consults.select(others.columns)])


def _mark_continuations(legs: pl.DataFrame) -> pl.DataFrame:
    """An agent who sets up a conference gets a second leg, which `continues` the `first_leg`."""
    is_candidate = _IS_ANSWERED & ~IS_CONSULT & CALL.is_duplicated()
    follows = (START - RELEASE.shift()).abs() <= ROUNDING_SECONDS
    continues = ~is_run_start("call", "agent") & (follows | LEG_TYPE.is_in(codes.CONFERENCE_TYPES))
    candidates = (
        legs.filter(is_candidate)
        .sort("call", "agent", "start", ROW_DIGEST)
        .with_columns(continues=continues)
        .with_columns(first_leg=pl.when(~pl.col("continues")).then(ROW_DIGEST).forward_fill())
    )
    return pl.concat([legs.filter(~is_candidate), candidates], how="diagonal")


def _number_offers(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorts each call's rows, and adds `takes` and `offer`."""
    # The router and the IVR precede an agent leg whose clock is slightly ahead of theirs.
    order_time = select_first_match(
        (ROLE == SWITCH, 0), (ROLE == AGENT, START), otherwise=START - ROUNDING_SECONDS - 1
    )
    rows = rows.sort("call", order_time, "role", ROW_DIGEST)
    is_request, is_marker = ROLE == REQUEST, ROLE.is_in((REQUEST, AGENT))

    def get_adjacent_marker(value: pl.Expr, direction: int) -> pl.Expr:
        """Returns `value` at the call's previous (1) or next (-1) request or agent leg."""
        call, adjacent = (
            pl.when(is_marker)
            .then(column)
            .shift(direction)
            .fill_null(strategy="forward" if direction == 1 else "backward")
            for column in (CALL, value)
        )
        return pl.when(call == CALL).then(adjacent)

    is_cvp_leg = LEG_TYPE.is_in((codes.SWITCH_LEG_TYPE, codes.VRU_LEG_TYPE))
    has_cvp = CALL.is_in(CALL.filter(is_cvp_leg).implode())
    # Without a requery, a missed ring ends its offer, and the call is routed again.
    is_redirected = get_adjacent_marker(is_request & ~pl.col("is_requery"), -1).fill_null(False) & (
        (FLAG == codes.REDIRECTED_FLAG) | ((FLAG != codes.REQUERY_FLAG) & ~has_cvp)
    )
    is_abandoned = DISPOSITION.is_in(codes.ABANDON_DISPOSITIONS) | FLAG.is_in(codes.ABANDON_FLAGS)
    is_agent_initiated = LEG_TYPE.is_in((*codes.OUTBOUND_TYPES, *codes.INTERNAL_TYPES))
    takes = (ROLE == AGENT) & (
        _IS_ANSWERED
        | ~pl.col("is_routed")
        | is_agent_initiated
        | is_redirected
        | (is_abandoned & (FLAG != codes.REQUERY_FLAG) & (DISPOSITION != codes.NEVER_ARRIVED))
    )
    requested_type = pl.when(is_request).then(pl.col("call_type").fill_null(0)).otherwise(-1)
    previous_type = get_adjacent_marker(requested_type, 1)
    changes_call_type = (
        is_request
        & ~pl.col("is_requery")
        & (previous_type > 0)
        & (previous_type != pl.col("call_type"))
    )
    begins_offer = (
        is_run_start("call") | pl.col("takes").shift() | changes_call_type.fill_null(False)
    )
    ordinal = pl.col("offer")
    return (
        rows.with_columns(takes=takes)
        .with_columns(offer=begins_offer.cum_sum().cast(pl.Int64))
        .with_columns(ordinal - pl.when(is_run_start("call")).then(ordinal).forward_fill() + 1)
    )
