"""Derives Cisco's event timestamps, outcome and call kind from each resource fact."""

import polars as pl

from infomart_assets.model.core import descriptors
from infomart_assets.model.core.dimensions import UNKNOWN
from infomart_assets.model.core.expressions import select_first_match
from infomart_assets.model.core.facts import PHASES_BY_PREFIX
from infomart_assets.model.core.fixed_rows import INTERNAL
from infomart_assets.model.ucce.columns import AGENT_ID, MEDIUM_ID

OUTCOME = pl.Enum(
    [
        *("open", "handled", "short", "redirected", "non_agent"),
        *("abandoned_queue", "abandoned_ringing", "abandoned_menu", "abandoned_elsewhere"),
        *("overflowed", "dequeued", "released", "error", "agent_error", "incomplete"),
    ]
)
KIND = pl.Enum(["inbound", "outbound", "dialler", "internal", "calling", "consulting"])
"""An internal call is `calling` or `consulting` for the agent who makes it."""
_DIALLER_TYPES, _INTERNAL_TYPES = (4, 5), (INTERNAL, 6, 7)
_DESCRIPTOR = "TECHNICAL_DESCRIPTOR_KEY"


def _get_phases(*phase_suffixes: str) -> list[str]:
    return [
        prefix
        for prefix in PHASES_BY_PREFIX
        if prefix.endswith(phase_suffixes) and not prefix.startswith("CUSTOMER")
    ]


def _sum_phases(suffix: str, *phase_suffixes: str) -> pl.Expr:
    return pl.sum_horizontal(f"{phase}_{suffix}" for phase in _get_phases(*phase_suffixes))


def build_outcome(name: str) -> pl.Expr:
    return pl.lit(name, OUTCOME)


def _build_descriptor_outcomes() -> pl.DataFrame:
    """Returns each technical descriptor's outcome for a waiting call and for an unanswered one."""
    result, reason = pl.col("TECHNICAL_RESULT"), pl.col("RESULT_REASON")
    role, is_abandoned = pl.col("RESOURCE_ROLE"), result.is_in(("CustomerAbandoned", "Abandoned"))
    common_cases = (
        (result == "None", build_outcome("open")),
        (result == "Incomplete", build_outcome("incomplete")),
    )
    return descriptors.build_rows().select(
        pl.col(_DESCRIPTOR).cast(pl.Int32),
        if_waiting=select_first_match(
            *common_cases,
            (is_abandoned, build_outcome("abandoned_queue")),
            ((result == "AbnormalStop") | (reason == "StuckCall"), build_outcome("error")),
            (result == "Cleared", build_outcome("dequeued")),
            # An e-mail has left its queue, and a strategy is still looking for an agent.
            ((result == "Diverted") & (reason == descriptors.UNSPECIFIED), build_outcome("open")),
            (result.is_in(("Diverted", "Pulled", "Routed")), build_outcome("overflowed")),
            otherwise=build_outcome("released"),
        ),
        if_unanswered=select_first_match(
            *common_cases,
            (is_abandoned, build_outcome("abandoned_ringing")),
            (result == "Redirected", build_outcome("redirected")),
            otherwise=build_outcome("agent_error"),
        ),
        initiates=role == "Initiated",
        consults=role == "InitiatedConsult",
        consulted=role == "ReceivedConsult",
        took_transfer=role == "ReceivedTransfer",
        transferred=result == "Transferred",
        left_on_hold=reason == "AbandonedFromHold",
    )


_DESCRIPTOR_OUTCOMES = _build_descriptor_outcomes()


def join_descriptor_outcomes(facts: pl.LazyFrame) -> pl.LazyFrame:
    return facts.join(_DESCRIPTOR_OUTCOMES.lazy(), _DESCRIPTOR, "left", maintain_order="left")


def build_resource_rows(resources: pl.LazyFrame) -> pl.LazyFrame:
    """Returns one row for each row of INTERACTION_RESOURCE_FACT in `resources`."""
    start, end = pl.col("START_TS"), pl.col("END_TS")
    resource, direction = pl.col("RESOURCE_KEY"), pl.col("INTERACTION_TYPE_KEY")
    answered, routed, mediated = pl.col("HANDLE_COUNT") > 0, pl.col("routed"), pl.col("mediated")
    is_named = resource != pl.col("MEDIA_RESOURCE_KEY")
    rows = join_descriptor_outcomes(resources).with_columns(
        routed=answered | is_named | (_sum_phases("COUNT", "RING", "DIAL") > 0),
        mediated=pl.col("MEDIATION_COUNT") > 0,
        picked_up_at=pl.min_horizontal(start + _sum_phases("DURATION", "RING", "DIAL"), end),
        wrap=_sum_phases("DURATION", "WORK", "ACW"),
    )
    # If the source names neither an agent nor a device, an agent is assumed to have answered.
    by_agent = routed & (is_named | (resource == UNKNOWN))
    left = pl.when(routed).then(start).otherwise(end)
    is_internal = direction.is_in(_INTERNAL_TYPES)
    only_consulted = pl.col("consulted") & (pl.col("CUSTOMER_HANDLE_COUNT") == 0)
    kinds = (
        (pl.col("consults"), "consulting"),
        (pl.col("initiates") & is_internal, "calling"),
        (~mediated & (is_internal | only_consulted), "internal"),
        (direction.is_in(_DIALLER_TYPES), "dialler"),
        (pl.col("initiates"), "outbound"),
    )
    return rows.select(
        *("INTERACTION_ID", "routed", "mediated", "wrap", "transferred", "left_on_hold"),
        pl.when(by_agent).then(resource).alias(AGENT_ID),
        pl.col("MEDIA_TYPE_KEY").alias(MEDIUM_ID),
        attempt="INTERACTION_RESOURCE_ID",
        interaction_slot="INTERACTION_SDT_KEY",
        last_stay="MEDIATION_SEGMENT_ID",
        routing_point="LAST_RP_RESOURCE_KEY",
        ivr_port="LAST_IVR_RESOURCE_KEY",
        # An open fact's durations stop at the watermark, so its own start is the better bound.
        arrived_at=pl.min_horizontal(start, left - pl.col("MEDIATION_DURATION")),
        routing_at=pl.min_horizontal(
            start, left - pl.col("ROUTING_POINT_DURATION") - pl.col("QUEUE_DURATION")
        ),
        left_at=left,
        answered_at=pl.when(answered & by_agent).then("picked_up_at"),
        ended_at=pl.when(answered & ~by_agent).then("picked_up_at").otherwise(end),
        outcome=select_first_match(
            (answered & ~by_agent, build_outcome("non_agent")),
            (answered & (pl.col("if_unanswered") != "open"), build_outcome("handled")),
            (routed, pl.col("if_unanswered")),
            otherwise=pl.col("if_waiting"),
        ).fill_null(build_outcome("error")),
        kind=select_first_match(
            *((when, pl.lit(name, KIND)) for when, name in kinds), otherwise=pl.lit("inbound", KIND)
        ),
        talk=_sum_phases("DURATION", "TALK", "AGENT_TO_AGENT_CONS"),
        hold=_sum_phases("DURATION", "HOLD"),
        held=_sum_phases("COUNT", "HOLD") > 0,
        transferred_in=pl.col("took_transfer") | (pl.col("POST_CONS_XFER_TALK_COUNT") > 0),
        released_first=pl.col("STOP_ACTION") == 1,
        conferenced_in=pl.col("CONF_JOIN_TALK_COUNT") > 0,
        conferenced=pl.col("CONFERENCE_INITIATED_COUNT") > 0,
    )
