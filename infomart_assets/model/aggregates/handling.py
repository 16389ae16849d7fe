"""The measures of an agent's handling, which the agent, business and queue hierarchies share.

They read the resource fact `irf`, its descriptor `irf_td`, its medium `mt` and its type `it`.
"""

from infomart_assets.model.aggregates.declaration import Measure


def _format_phase_sum(suffix: str) -> str:
    phases = ("CONS_RCV_", "", "POST_CONS_XFER_", "CONF_JOIN_")
    return " + ".join(f"irf.{phase}{suffix}" for phase in phases)


TERMS = {
    "online": "mt.IS_ONLINE = 1",
    "collaboration_reply": "it.INTERACTION_SUBTYPE_CODE = 'INTERNALCOLLABORATIONREPLY'",
    "transferred": "irf_td.TECHNICAL_RESULT_CODE = 'TRANSFERRED'",
    "consult_initiator": "irf_td.RESOURCE_ROLE_CODE = 'INITIATEDCONSULT'",
    "handled": "irf.CUSTOMER_HANDLE_COUNT > 0",
    "unhandled": "irf.CUSTOMER_HANDLE_COUNT = 0",
    "rang": "irf.CUSTOMER_RING_COUNT > 0",
    "consulted": f"unhandled AND {_format_phase_sum('TALK_COUNT')} > 0",
    "wraps_consult": "unhandled AND NOT rang AND NOT consult_initiator",
}

CUSTOMER = (
    Measure(
        "INVITE",
        "Times that a customer's call rang or was dialled.",
        None,
        "irf.CUSTOMER_RING_COUNT + irf.CUSTOMER_DIAL_COUNT",
    ),
    Measure(
        "INVITE_TIME",
        "Seconds of ringing and dialling.",
        None,
        "irf.CUSTOMER_RING_DURATION + irf.CUSTOMER_DIAL_DURATION",
    ),
    Measure("ENGAGE", "Talks with a customer.", None, "irf.CUSTOMER_TALK_COUNT"),
    Measure("ENGAGE_TIME", "Seconds of talk with customers.", None, "irf.CUSTOMER_TALK_DURATION"),
    Measure("HOLD", "Interactions put on hold at least once.", "irf.CUSTOMER_HOLD_COUNT > 0"),
    Measure(
        "HOLD_TIME", "Seconds that customers were on hold.", None, "irf.CUSTOMER_HOLD_DURATION"
    ),
    Measure("WRAP", "Wrap-ups after a customer's call.", None, "irf.CUSTOMER_ACW_COUNT"),
    Measure("WRAP_TIME", "Seconds of that wrap-up.", None, "irf.CUSTOMER_ACW_DURATION"),
    Measure("TRANSFER_INIT_AGENT", "Accepted, then transferred.", "handled AND transferred"),
)

CONSULTS_RECEIVED = (
    Measure(
        "CONSULT_RECEIVED_ACCEPTED",
        "Consultations accepted that stayed consultations.",
        "(online AND consulted)"
        " OR (NOT online AND irf.CONS_RCV_TALK_COUNT > 0 AND NOT collaboration_reply)",
    ),
    Measure(
        "CONSULT_RECEIVED_ENGAGE_TIME",
        "Seconds of talk in them.",
        "unhandled OR NOT online",
        f"CASE WHEN online THEN {_format_phase_sum('TALK_DURATION')}"
        " ELSE irf.CONS_RCV_TALK_DURATION END",
    ),
    Measure(
        "CONSULT_RECEIVED_HOLD",
        "Those put on hold.",
        f"unhandled AND {_format_phase_sum('HOLD_COUNT')} > 0",
    ),
    Measure(
        "CONSULT_RECEIVED_HOLD_TIME",
        "Seconds of hold in them.",
        "unhandled",
        _format_phase_sum("HOLD_DURATION"),
    ),
    Measure(
        "CONSULT_RECEIVED_WRAP",
        "Those followed by wrap-up.",
        "wraps_consult AND irf.CONS_RCV_ACW_COUNT + irf.AFTER_CALL_WORK_COUNT > 0",
    ),
    Measure(
        "CONSULT_RECEIVED_WRAP_TIME",
        "Seconds of that wrap-up.",
        "wraps_consult",
        "irf.CONS_RCV_ACW_DURATION + irf.AFTER_CALL_WORK_DURATION",
    ),
    *(
        measure
        for name, column_prefix, phase, condition in (
            ("ENGAGE", "TALK", "talk", "irf.CONS_RCV_TALK_COUNT > 0"),
            ("HOLD", "HOLD", "hold", "irf.CONS_RCV_HOLD_COUNT > 0"),
            ("WRAP", "ACW", "wrap-up", "NOT consult_initiator AND irf.CONS_RCV_ACW_DURATION > 0"),
        )
        for measure in (
            Measure(
                "CONSULT_RCV_ACC_WARM" if column_prefix == "TALK" else f"CONSULT_RCV_WARM_{name}",
                f"Consultations with {phase} that became a transfer or conference.",
                f"handled AND {condition}",
            ),
            Measure(
                f"CONSULT_RCV_WARM_{name}_TIME",
                f"Seconds of that {phase}.",
                f"handled AND {condition}",
                f"irf.CONS_RCV_{column_prefix}_DURATION",
            ),
        )
    ),
)


CONFERENCES = Measure(
    "CONFERENCE_INIT_AGENT", "Conferences set up.", "handled", "irf.CONFERENCE_INITIATED_COUNT"
)
SOCIAL_SCORES = ("INFLUENCE", "ACTIONABILITY", "SENTIMENT")


def format_integer_cast(column: str) -> str:
    """Returns SQL for the integer part of the text `column`, or null if it is not numeric."""
    return (
        f"CASE WHEN {column} ~ '^ *[-+]?[0-9]{{1,15}}([.][0-9]*)? *$'"
        f" THEN CAST(SPLIT_PART(TRIM({column}), '.', 1) AS BIGINT) END"
    )


def declare_attached_sums(
    names: tuple[str, ...], condition: str, count_name: str
) -> tuple[Measure, ...]:
    """Returns, for each of `names`, its sum and its non-null count where `condition` holds."""
    return tuple(
        measure
        for name in names
        for when in [f"{condition} AND {name.lower()} IS NOT NULL"]
        for measure in (
            Measure(name, f"The sum of the attached {name.lower()}.", when, name.lower()),
            Measure(
                f"{name}_{count_name}", f"Those {count_name.lower()} that have a {name}.", when
            ),
        )
    )
