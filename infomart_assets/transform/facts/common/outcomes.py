"""Each leg's role and result, from states and times alone."""

import polars as pl

from infomart_assets.model.core.descriptors import encode_outcome, encode_role
from infomart_assets.model.core.dimensions import UNKNOWN
from infomart_assets.model.core.expressions import gather_at, select_first_match
from infomart_assets.transform.facts.common.legs import CONFERENCED, REDIRECTED, TRANSFERRED
from infomart_assets.transform.facts.common.parties import HOLDING, MEDIATES, QUEUE, ROUTING_POINT

ABANDONED_IN_QUEUE = encode_outcome("CustomerAbandoned", "AbandonedWhileQueued")
ABANDONED_RINGING = encode_outcome("CustomerAbandoned", "AbandonedWhileRinging")
ROUTED_TO_OTHER = encode_outcome("Diverted", "RoutedToOther")
ABANDONED_RESULTS = (ABANDONED_IN_QUEUE, ABANDONED_RINGING, encode_outcome("CustomerAbandoned"))


def with_outcomes(legs: pl.DataFrame) -> pl.DataFrame:
    """Adds `role` and `result`; and `delivery`, the result of a queue that sent the call there."""
    legs = legs.with_columns(role=_compute_role(), result=_compute_result())
    # A source that names neither agent nor device still means that an agent answered.
    is_agent = pl.col("agent_key").is_not_null() | (pl.col("device_key") == UNKNOWN)
    delivery = select_first_match(
        (MEDIATES, ROUTED_TO_OTHER),
        (pl.col("connected") & is_agent, encode_outcome("Diverted", "AnsweredByAgent")),
        (pl.col("connected"), encode_outcome("Diverted", "AnsweredByOther")),
        (
            pl.col("result").is_in((ABANDONED_RINGING, encode_outcome("Abandoned"))),
            encode_outcome("Diverted", "AbandonedWhileRinging"),
        ),
        otherwise=encode_outcome("Diverted", "RouteOnNoAnswer"),
    )
    return legs.with_columns(delivery=delivery)


def _compute_role() -> pl.Expr:
    originates, in_consult = pl.col("originates"), pl.col("in_consult")
    link, delivered_by = gather_at("first_try", "link"), gather_at("parent", "kind")
    # In a mute transfer the customer arrives before anyone has answered the consultation.
    began_as_consult = gather_at("first_try", gather_at("entry", "in_consult"))
    is_consult = in_consult & (pl.col("consult_answered") | ~pl.col("meets_customer"))
    is_conference = gather_at("first_try", gather_at("entry", "merged_as")) == CONFERENCED
    return select_first_match(
        (originates & in_consult, encode_role("InitiatedConsult")),
        (originates, encode_role("Initiated")),
        (is_consult, encode_role("ReceivedConsult")),
        ((link == CONFERENCED) | is_conference, encode_role("InConference", "ConferenceJoined")),
        ((link == TRANSFERRED) | began_as_consult, encode_role("ReceivedTransfer")),
        (MEDIATES, encode_role("Received")),
        (delivered_by == ROUTING_POINT, encode_role("RoutedTo")),
        (delivered_by == QUEUE, encode_role("DivertedTo")),
        (pl.col("link") == REDIRECTED, encode_role("RedirectedTo")),
        otherwise=encode_role("Received"),
    )


def _compute_result() -> pl.Expr:
    originates, connected = pl.col("originates"), pl.col("connected")
    customer_left, has_customer = pl.col("customer_gone"), pl.col("meets_customer")
    has_successor = pl.col("successor").is_not_null()
    initiates_consult = originates & pl.col("in_consult")
    in_mediation = select_first_match(
        (has_successor | ~customer_left, ROUTED_TO_OTHER),
        (~has_customer, encode_outcome("Abandoned")),
        (pl.col("kind").is_in((QUEUE, ROUTING_POINT)), ABANDONED_IN_QUEUE),
        otherwise=encode_outcome("CustomerAbandoned"),
    )
    unanswered = select_first_match(
        (originates & pl.col("busy"), encode_outcome("DestinationBusy")),
        (originates, encode_outcome("Abandoned")),
        (has_successor | ~customer_left, encode_outcome("Redirected", "RouteOnNoAnswer")),
        (has_customer, ABANDONED_RINGING),
        otherwise=encode_outcome("Abandoned"),
    )
    left_on_hold = (pl.col("last_state") == HOLDING) & customer_left & has_customer
    return select_first_match(
        (MEDIATES, in_mediation),
        (initiates_consult & (pl.col("merged_as") == CONFERENCED), encode_outcome("Conferenced")),
        (initiates_consult & (pl.col("merged_as") == TRANSFERRED), encode_outcome("Transferred")),
        (~connected, unanswered),
        (pl.col("transfers"), encode_outcome("Transferred")),
        (pl.col("conferences") > 0, encode_outcome("Conferenced")),
        (left_on_hold, encode_outcome("CustomerAbandoned", "AbandonedFromHold")),
        otherwise=encode_outcome("Completed"),
    )
