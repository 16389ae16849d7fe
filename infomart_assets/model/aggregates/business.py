"""H_ID."""

from infomart_assets.model.aggregates import agent, handling, keys
from infomart_assets.model.aggregates.declaration import (
    Hierarchy,
    Measure,
    Source,
    declare_timed_count,
    restrict_measures,
)
from infomart_assets.model.aggregates.sources import format_since_entry

_ABANDONED = "anchor AND unhandled AND abandoned"
_WAIT_SECONDS = format_since_entry("irf.END_TS")
_TOTAL_SECONDS = format_since_entry("ixn.END_TS")
_ACCEPTED = "anchor AND handled"
_RESPONDED = "anchor AND until_response IS NOT NULL"
_FINISHED = "anchor AND ixn.ACTIVE_FLAG = 0"
_AGENT_MEASURE_NAMES = (
    *("RESPONSES", "CONSULT_INITIATED", "CONSULT_INITIATED_TIME"),
    *("XFER_RECEIVED_ACCEPTED", "CONFERENCE_RECEIVED_ACCEPTED"),
)
_MEASURES = (
    Measure("ENTERED", "Interactions that entered or began in the centre.", "anchor"),
    Measure("ENTERED_THREAD", "Those that began a thread.", "anchor AND opens_thread"),
    Measure("ENTERED_OBJ_RES", "Those with a service objective.", "anchor AND objective > 0"),
    *declare_timed_count(
        "ABANDONED", "Given up before any handling.", _ABANDONED, _WAIT_SECONDS, True
    ),
    Measure(
        "SHORT_ABANDONED",
        "Given up within the short-abandon threshold.",
        f"{_ABANDONED} AND has_wait AND {_WAIT_SECONDS} <= short_limit",
    ),
    Measure("ABANDONED_INVITE", "Those given up while ringing.", f"{_ABANDONED} AND left_ringing"),
    *declare_timed_count(
        "ACCEPTED", "Accepted by any resource, timed from entry.", _ACCEPTED, "until_accepted", True
    ),
    Measure(
        "ACCEPTED_THREAD", "Accepted, once per thread.", "handled AND af.FIRST_ENGAGE_THRD = 1"
    ),
    Measure(
        "ACCEPTED_THR",
        "Accepted within the acceptance threshold.",
        f"{_ACCEPTED} AND has_wait AND until_accepted <= accept_limit",
    ),
    *declare_timed_count(
        "ACCEPTED_AGENT",
        "First accepted by an agent.",
        f"{_ACCEPTED} AND is_agent",
        "until_accepted",
        True,
    ),
    Measure("RESPONDED", "Online, those accepted; offline, those replied to.", _RESPONDED),
    Measure(
        "RESPONDED_THR",
        "Responded to within the service objective or, without one, the response threshold.",
        "anchor AND has_wait AND until_response"
        " <= CASE WHEN objective > 0 THEN objective ELSE response_limit END",
    ),
    Measure("RESPONSE_TIME", "Seconds from entry to that response.", _RESPONDED, "until_response"),
    Measure("FINISHED", "Those that have ended.", _FINISHED),
    Measure("FINISH_TIME", "Their seconds from entry to end.", _FINISHED, _TOTAL_SECONDS),
    *restrict_measures(
        f"{_FINISHED} AND until_response IS NOT NULL",
        (
            Measure("FINISHED_RESPONSE", "Those that ended after a response.", None),
            Measure(
                "FINISHED_RESPONSE_THR",
                "Those that did so within the finish threshold.",
                f"{_TOTAL_SECONDS} <= finish_limit",
            ),
            Measure("FINISH_RESPONSE_TIME", "Seconds of FINISHED_RESPONSE.", None, _TOTAL_SECONDS),
        ),
    ),
    *restrict_measures(
        "counts_for_agent",
        (
            *handling.CUSTOMER,
            handling.CONFERENCES,
            *handling.CONSULTS_RECEIVED,
            *(measure for measure in agent.MEASURES if measure.name in _AGENT_MEASURE_NAMES),
        ),
    ),
    *handling.declare_attached_sums(
        ("REVENUE", "SATISFACTION", *handling.SOCIAL_SCORES), "anchor", "ENTERED"
    ),
)


def declare_hierarchy(resource_facts: Source) -> Hierarchy:
    return Hierarchy(
        name="ID",
        number=6,
        grain="The interactions of one set of business attributes, by when they entered the centre",
        source=resource_facts,
        keys=(*keys.declare_common("irf"), *keys.declare_business("irf")),
        measures=_MEASURES,
        slot_override="CASE WHEN consulted AND NOT anchor THEN irf.START_DATE_TIME_KEY"
        " ELSE irf.INTERACTION_SDT_KEY END",
    )
