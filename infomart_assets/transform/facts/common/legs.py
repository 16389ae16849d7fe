"""Legs: each participant's involvement in an interaction, and the links between them.

`leg` is the row index; columns such as `parent` and `attempt` hold indices of other rows. Mediation
legs belong to an `attempt`: the handling leg that they led to, or the last of them.
"""

import polars as pl

from infomart_assets.model.core.expressions import (
    gather_at,
    left_join_ordered,
    resolve_roots,
    select_first_match,
)
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.transform.facts.common.parties import EXTERNAL, IS_HANDLER, MEDIATES
from infomart_assets.transform.facts.common.rules import Rules

CALLED, REDIRECTED, TRANSFERRED, CONFERENCED = range(4)
"""A leg's `link`: the action by which the preceding handling leg, its `sender`, added it."""

_LEG, _PARENT = pl.col("leg"), pl.col("parent")


def build_legs(parties: pl.DataFrame, calls: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    legs = _with_attempts(_merge_parties(parties))
    legs = _with_consultations(_with_senders(legs, rules), parties, calls, rules)
    return _with_actions(legs)


def clip_wait_end(is_waiting: pl.Expr, offer_time: pl.Expr) -> pl.Expr:
    """Returns `end`, capped at `offer_time`: some switches keep a ringing call queued."""
    return pl.min_horizontal(
        "end", pl.when(is_waiting, offer_time >= pl.col("start")).then(offer_time)
    )


def _merge_parties(parties: pl.DataFrame) -> pl.DataFrame:
    consulting = pl.col("in_consult")
    parties = parties.with_columns(
        parent=gather_at("parent", "leg"),
        meets_customer=~consulting | (pl.col("end") > pl.col("customer_from")).fill_null(False),
        consult_answered=consulting & pl.col("connected"),
        consult_call=pl.when(consulting).then("call"),
    )
    leg_totals = parties.group_by("leg").agg(
        pl.max("end", "connected", "meets_customer", "consult_answered", "consult_call"),
        pl.min("answered"),
        last_party=pl.max("party"),
    )
    leg_totals = leg_totals.sort("leg").drop("leg")
    final_columns = (
        "last_state",
        "last_event",
        "customer_until",
        "customer_end",
        "customer_last_event",
    )
    first_parties = parties.filter("begins_leg").select(
        *("leg", "ixn", "call", "kind", "start", "parent", "originates", "in_consult", "customer"),
        *("CALLID", "PARTYID", "ENDPOINTDN", "TENANT_KEY", "agent_key", "device_key"),
        PARTYGUID=pl.coalesce("PARTYGUID", "PARTYID"),
    )
    legs = first_parties.hstack(leg_totals).hstack(
        parties.select(final_columns)[leg_totals["last_party"]]
    )
    return legs.with_columns(
        parent=pl.when((_PARENT < _LEG) & ~pl.col("originates")).then(_PARENT),
        customer_gone=pl.col("customer_until") <= pl.col("end") + TIMESTAMP_TOLERANCE,
        busy=pl.col("call").is_in(parties.filter("failed")["call"].implode()),
    )


def _with_attempts(legs: pl.DataFrame) -> pl.DataFrame:
    has_child = _LEG.is_in(_PARENT.drop_nulls().implode())
    parent_end = gather_at("parent", "end")
    # Such as a treatment port that plays music while the call stays on the routing point.
    is_auxiliary = (
        MEDIATES
        & ~has_child
        & gather_at("parent", MEDIATES)
        & (parent_end > pl.col("start") + TIMESTAMP_TOLERANCE)
        & (parent_end >= pl.col("end") - TIMESTAMP_TOLERANCE)
    )
    legs = legs.with_columns(has_child=has_child, aside=is_auxiliary.fill_null(False))
    # Of several that a queue offered the call to, it went to the first to answer, else the last.
    successors = (
        legs.filter(_PARENT.is_not_null(), ~pl.col("aside"))
        .select("parent", "leg", answerer=pl.when(IS_HANDLER & pl.col("connected")).then(_LEG))
        .group_by("parent")
        .agg(pl.min("answerer"), pl.max("leg"))
        .select(leg="parent", successor=pl.coalesce("answerer", "leg"))
    )
    legs = left_join_ordered(legs, successors, "leg")
    next_leg = select_first_match(
        (pl.col("aside"), _PARENT),
        (MEDIATES & (gather_at("successor", "kind") != EXTERNAL), pl.col("successor")),
        otherwise=_LEG,
    )
    winner = gather_at("parent", "successor")
    is_answered_elsewhere = (
        IS_HANDLER
        & ~pl.col("connected")
        & ~pl.col("has_child")
        & gather_at("parent", MEDIATES)
        & gather_at(winner, "connected")
        & (gather_at(winner, "start") < pl.col("end"))
    )
    legs = legs.with_columns(attempt=resolve_roots(legs.select(next_leg).to_series()))
    return legs.with_columns(
        end=clip_wait_end(MEDIATES, gather_at("attempt", pl.when(IS_HANDLER).then("start"))),
        is_attempt=(pl.col("attempt") == _LEG)
        & (pl.col("kind") != EXTERNAL)
        & ~is_answered_elsewhere.fill_null(False),
    )


def _with_senders(legs: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    previous_leg = pl.when(gather_at("parent", MEDIATES)).then(_PARENT).otherwise(_LEG)
    legs = legs.with_columns(entry=resolve_roots(legs.select(previous_leg).to_series()))
    sender_end = gather_at("parent", "end")
    dialled_inside = gather_at(
        "parent", pl.col("originates") & pl.col("customer").is_null()
    ) | gather_at("parent", pl.col("originates") & pl.col("in_consult"))
    joined = gather_at("attempt", pl.coalesce("answered", "end"))
    is_transfer = (sender_end <= pl.col("start") + TIMESTAMP_TOLERANCE) | (
        (sender_end <= joined + rules.max_introduction_seconds)
        & (sender_end < pl.col("customer_until"))
    )
    link = select_first_match(
        (_PARENT.is_null(), pl.lit(None)),
        (dialled_inside & _PARENT.is_first_distinct(), CALLED),
        (~gather_at("parent", "connected"), REDIRECTED),
        (is_transfer, TRANSFERRED),
        otherwise=CONFERENCED,
    )
    legs = legs.with_columns(sender=gather_at("entry", "parent"), link=gather_at("entry", link))
    # A redirected call is still the same offer, so its role comes from the first attempt.
    previous_try = pl.when(link=REDIRECTED).then("sender").otherwise(_LEG)
    return legs.with_columns(first_try=resolve_roots(legs.select(previous_try).to_series()))


def _with_consultations(
    legs: pl.DataFrame, parties: pl.DataFrame, calls: pl.DataFrame, rules: Rules
) -> pl.DataFrame:
    """Adds to a consultation's legs its `consulter`, and when and how it was merged."""
    call = pl.col("call")
    into_consult = calls.filter(~pl.col("is_consult"), pl.col("merged_into").is_not_null()).select(
        call="merged_into", reverse_ts="call_end", reverse_type="MERGETYPE"
    )
    consults = left_join_ordered(
        calls.filter("is_consult"), into_consult.unique("call"), "call"
    ).select(
        "call",
        "ixn",
        "parent_call",
        merge_ts=pl.when(pl.col("MERGECALLID").is_not_null())
        .then("call_end")
        .otherwise("reverse_ts"),
        says_conference=pl.coalesce("MERGETYPE", "reverse_type").is_in(
            rules.codes.merge_conference
        ),
    )
    initiators = legs.filter("originates", "in_consult").select(
        "call", "ENDPOINTDN", "agent_key", initiator="leg", consult_start="start"
    )
    consults = left_join_ordered(consults, initiators, "call")
    holders = parties.filter(IS_HANDLER).select(
        "ixn", "leg", "start", held_call="call", held_dn="ENDPOINTDN", held_agent="agent_key"
    )
    consulters = (
        consults.join(holders, "ixn")
        .filter(
            (pl.col("held_dn") == pl.col("ENDPOINTDN"))
            | (pl.col("held_agent") == pl.col("agent_key")),
            (pl.col("held_call") == pl.col("parent_call")).fill_null(pl.col("held_call") != call),
            pl.col("start") <= pl.col("consult_start"),
        )
        .group_by("call")
        .agg(consulter=pl.max("leg"))
    )
    consults = left_join_ordered(consults, consulters, "call").select(
        "initiator", "consulter", "merge_ts", "says_conference", consult_call="call"
    )
    legs = left_join_ordered(legs, consults, "consult_call")
    connected_until = pl.max_horizontal(
        gather_at("consulter", "end"), gather_at("initiator", "end")
    )
    # The unconfirmed MERGETYPE decides only if no remaining party indicates the merge type.
    undecided = pl.col("consulter").is_null() | gather_at("consulter", "customer_gone")
    is_conference = (
        connected_until > pl.col("merge_ts") + rules.max_introduction_seconds
    ).fill_null(False) | (undecided & pl.col("says_conference")).fill_null(False)
    merged_as = pl.when(is_conference).then(CONFERENCED).otherwise(TRANSFERRED)
    return legs.with_columns(merged_as=pl.when(pl.col("merge_ts").is_not_null()).then(merged_as))


def _with_actions(legs: pl.DataFrame) -> pl.DataFrame:
    """Adds whether each leg transferred the call, and the conferences that it set up."""
    one_step = legs.with_columns(ts=gather_at("attempt", pl.coalesce("answered", "start"))).filter(
        pl.col("entry") == _LEG,
        (pl.col("link") == TRANSFERRED)
        | ((pl.col("link") == CONFERENCED) & gather_at("attempt", "connected")),
    )
    two_step = legs.filter(pl.col("initiator") == _LEG).drop_nulls(["consulter", "merged_as"])
    actions = pl.concat(
        [
            one_step.select("ts", leg="sender", action="link"),
            two_step.select(ts="merge_ts", leg="consulter", action="merged_as"),
        ],
        how="vertical_relaxed",
    )
    conference = pl.col("action") == CONFERENCED
    action_totals = actions.group_by("leg").agg(
        transfers=(~conference).any(),
        conferences=conference.sum(),
        conference_ts=pl.col("ts").filter(conference).min(),
    )
    return left_join_ordered(legs, action_totals, "leg").with_columns(
        pl.col("transfers").fill_null(False), pl.col("conferences").fill_null(0)
    )
