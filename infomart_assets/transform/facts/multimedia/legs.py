"""How an interaction passed between resources, and each one's role and result.

Parties follow each other in time, so their order tells this without ICON's parent links, which a
restart loses. The columns are those of the voice transform's legs.
"""

import polars as pl

from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.model.core.expressions import (
    gather_at,
    left_join_ordered,
    resolve_roots,
    select_first_match,
)
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.transform.facts.common.legs import CONFERENCED, REDIRECTED, TRANSFERRED
from infomart_assets.transform.facts.common.outcomes import (
    ABANDONED_IN_QUEUE,
    ABANDONED_RINGING,
    ROUTED_TO_OTHER,
)
from infomart_assets.transform.facts.common.parties import (
    EXTERNAL,
    IS_HANDLER,
    MEDIATES,
    QUEUE,
    RINGING,
)
from infomart_assets.transform.facts.multimedia.rules import MediaRules

STILL_OPEN = encode_outcome("None")
COMPLETED = encode_outcome("Completed")
_LEG, _END, _CONNECTED = pl.col("leg"), pl.col("end"), pl.col("connected")
_CALL_COLUMNS = (
    *("online", "expired", "stopped", "is_reply", "from_file"),
    *("G_STOP_REASON", "INTERACTION_TYPE"),
)
_UNSENT = ("Abandoned", "Terminated", "Canceled")


def build_legs(parties: pl.DataFrame, calls: pl.DataFrame, rules: MediaRules) -> pl.DataFrame:
    legs = _with_order(parties.hstack(calls.select(_CALL_COLUMNS)[parties["call"]]))
    legs = _with_actions(_with_senders(legs, rules))
    legs = legs.with_columns(role=_compute_role(), result=_compute_result())
    result = pl.col("result")
    delivery = select_first_match(
        (MEDIATES, ROUTED_TO_OTHER),
        (
            _CONNECTED & pl.col("agent_key").is_not_null(),
            encode_outcome("Diverted", "AnsweredByAgent"),
        ),
        (_CONNECTED, encode_outcome("Diverted", "AnsweredByOther")),
        (result == ABANDONED_RINGING, encode_outcome("Diverted", "AbandonedWhileRinging")),
        (result == encode_outcome("Redirected", "Revoked"), encode_outcome("Diverted", "Revoked")),
        otherwise=encode_outcome("Diverted"),
    )
    return legs.with_columns(delivery=delivery)


def _partition_by_call(value: pl.Expr) -> pl.Expr:
    return value.over("call", "outside")


def _with_order(legs: pl.DataFrame) -> pl.DataFrame:
    legs = legs.with_columns(outside=pl.col("kind") == EXTERNAL)
    handler = pl.when(IS_HANDLER).then(_LEG)
    legs = legs.with_columns(
        parent=_partition_by_call(_LEG.shift(1)),
        is_last=_partition_by_call(_LEG.shift(-1)).is_null(),
        last_handler=_partition_by_call(handler.shift(1).forward_fill()),
        attempt=_partition_by_call(handler.backward_fill().fill_null(_LEG.last())),
        customer_end=pl.when("outside").then(_END).max().over("call"),
        in_consult="is_consult",
    )
    originates = (
        IS_HANDLER
        & pl.col("parent").is_null()
        & (pl.col("INTERACTION_TYPE") != "Inbound")
        & pl.col("first_state").ne_missing(RINGING)
    )
    return legs.with_columns(
        originates=originates,
        is_attempt=(pl.col("attempt") == _LEG) & ~pl.col("outside"),
        entry=_LEG.min().over("attempt"),
        meets_customer=~pl.col("is_consult"),
        customer_until=pl.when("online").then("customer_end").fill_null(OPEN_END_TS),
        PARTYGUID=pl.coalesce("PARTYGUID", "PARTYID"),
        aside=False,
        **dict.fromkeys(
            ("consulter", "merged_as", "customer_from", "customer_last_event"),
            pl.lit(None, pl.UInt32),
        ),
    )


def _with_senders(legs: pl.DataFrame, rules: MediaRules) -> pl.DataFrame:
    """Adds `giver`: of the earlier legs that accepted the interaction, the last to leave it."""
    row_count = legs.height
    by_end = pl.when(IS_HANDLER & _CONNECTED).then(_END * row_count + _LEG)
    previous_handler = (
        _partition_by_call(by_end.cum_max().shift(1).forward_fill()) % row_count
    ).cast(pl.UInt32)
    legs = legs.with_columns(giver=previous_handler)
    joined = pl.when(IS_HANDLER).then(pl.coalesce("answered", "start")).otherwise("start")
    previous_end = gather_at("giver", _END)
    is_transfer = (previous_end <= joined + rules.voice.max_introduction_seconds) | (
        ~_CONNECTED & (previous_end <= _END) & (previous_end < OPEN_END_TS)
    )
    # Placing an interaction in the agent's own workbin is not a transfer.
    owner = gather_at("entry", "AGENTID").fill_null(pl.when(IS_HANDLER).then("AGENTID"))
    parked = gather_at("entry", "is_workbin") & (owner == gather_at("giver", "AGENTID"))
    follows_miss = ~gather_at("last_handler", _CONNECTED)
    legs = legs.with_columns(
        hands_over=is_transfer.fill_null(False), parked=parked.fill_null(False)
    )
    link = select_first_match(
        (follows_miss, REDIRECTED),
        (pl.col("giver").is_null() | pl.col("parked"), pl.lit(None)),
        (IS_HANDLER & _CONNECTED & ~pl.col("hands_over"), CONFERENCED),
        otherwise=TRANSFERRED,
    )
    legs = legs.with_columns(
        link=link, sender=pl.when(follows_miss).then("last_handler").otherwise("giver")
    )
    previous_try = pl.when(link=REDIRECTED).then("sender").otherwise(_LEG)
    return legs.with_columns(first_try=resolve_roots(legs.select(previous_try).to_series()))


def _with_actions(legs: pl.DataFrame) -> pl.DataFrame:
    joins = IS_HANDLER & _CONNECTED & ~pl.col("hands_over") & ~pl.col("is_consult")
    action_totals = (
        legs.filter("is_attempt", ~pl.col("parked"))
        .with_columns(joined=pl.when(joins).then("answered"))
        .group_by(leg="giver")
        .agg(
            transfers=pl.col("hands_over").any(),
            conferences=pl.col("joined").count(),
            conference_ts=pl.min("joined"),
        )
    )
    return left_join_ordered(legs, action_totals, "leg").with_columns(
        pl.col("transfers").fill_null(False),
        pl.col("conferences").fill_null(0),
        # An agent who joins after another has missed the invitation still joins a conference.
        link=pl.when(joins & pl.col("giver").is_not_null()).then(CONFERENCED).otherwise("link"),
        sender=pl.when(joins).then("giver").fill_null(pl.col("sender")),
        first_try=pl.when(joins & pl.col("giver").is_not_null()).then(_LEG).otherwise("first_try"),
    )


def _compute_role() -> pl.Expr:
    originates, consult = pl.col("originates"), pl.col("is_consult")
    link, came_from = gather_at("first_try", "link"), gather_at("parent", "kind")
    uninvited = pl.col("first_state").ne_missing(RINGING)
    pulls = IS_HANDLER & (gather_at("parent", "is_workbin") | ((came_from == QUEUE) & uninvited))
    return select_first_match(
        (originates & consult, encode_role("InitiatedConsult")),
        (originates, encode_role("Initiated")),
        (consult, encode_role("ReceivedConsult")),
        (pulls, encode_role("Puller")),
        (link == CONFERENCED, encode_role("InConference", "ConferenceJoined")),
        (link == TRANSFERRED, encode_role("ReceivedTransfer")),
        (IS_HANDLER & gather_at("parent", MEDIATES), encode_role("RoutedTo")),
        otherwise=encode_role("Received"),
    )


def _compute_result() -> pl.Expr:
    reason, online = pl.col("G_STOP_REASON"), pl.col("online")
    left_at = pl.min_horizontal("call_end", "customer_until")
    call_continues = ~pl.col("is_last") | (left_at > _END + TIMESTAMP_TOLERANCE)
    is_abandoned = online | (reason == "Abandoned")
    in_mediation = select_first_match(
        (pl.col("stopped").is_not_null() & pl.col("is_last"), COMPLETED),
        (call_continues, ROUTED_TO_OTHER),
        (is_abandoned & pl.col("is_consult"), encode_outcome("Abandoned")),
        (is_abandoned & (pl.col("INTERACTION_TYPE") != "Outbound"), ABANDONED_IN_QUEUE),
        (
            (pl.col("kind") == QUEUE) & (pl.col("INTERACTION_TYPE") != "Outbound"),
            encode_outcome("AbnormalStop"),
        ),
        otherwise=COMPLETED,
    )
    unanswered = select_first_match(
        (call_continues, encode_outcome("Redirected", "Revoked")),
        (is_abandoned & pl.col("is_consult"), encode_outcome("Abandoned")),
        (is_abandoned, ABANDONED_RINGING),
        otherwise=encode_outcome("AbnormalStop"),
    )
    is_unsent = (pl.col("INTERACTION_TYPE") == "Outbound") & ~online & reason.is_in(_UNSENT)
    return select_first_match(
        (_END >= OPEN_END_TS, STILL_OPEN),
        (pl.col("expired") & (pl.col("call_end") <= _END), encode_outcome("Incomplete")),
        (MEDIATES, in_mediation),
        (~_CONNECTED & ~pl.col("originates"), unanswered),
        (pl.col("transfers"), encode_outcome("Transferred")),
        (pl.col("conferences") > 0, encode_outcome("Conferenced")),
        (is_unsent, encode_outcome("OutboundStopped")),
        otherwise=COMPLETED,
    )
