"""analytics.interactions, queue_visits and agent_handling.

Conditions are the terms of the aggregates' sources, so that the rows add up to the aggregates.
"""

from collections.abc import Iterable
from zoneinfo import ZoneInfo

from infomart_assets.model.aggregates.declaration import Source
from infomart_assets.model.aggregates.sources import format_last_segment, format_since_entry
from infomart_assets.model.analytics.declaration import (
    MEDIUM_COLUMN,
    SOURCE_JOIN,
    TENANT_COLUMN,
    ViewColumn,
    declare_agent_columns,
    declare_times,
    declare_view,
    format_common_joins,
    format_if,
    format_is_supplied,
    format_join,
    format_team_join,
    get_common_keys,
)
from infomart_assets.model.core.dimensions import NO_VALUE
from resources.table import View

_PARTIES = (
    ViewColumn("direction", "it.INTERACTION_TYPE", "Inbound, Outbound, Internal or Unknown."),
    ViewColumn("caller", "NULLIF(ixn.SOURCE_ADDRESS, '')", "The caller's number, or the sender."),
)
_PHASE_MEASURES = {"TALK": "ENGAGE_TIME", "HOLD": "HOLD_TIME", "ACW": "WRAP_TIME"}
_NEWEST_START = """(SELECT MAX(START_TS) FROM INTERACTION_FACT
    WHERE START_DATE_TIME_KEY = (SELECT MAX(START_DATE_TIME_KEY) FROM INTERACTION_FACT
        WHERE START_DATE_TIME_KEY <= CAST(EXTRACT(EPOCH FROM CURRENT_TIMESTAMP) AS BIGINT)))"""
"""A row with a date in the future would otherwise end every window."""
_IS_RESOLVED = f"""CASE WHEN handled AND contact.CUSTOMER IS NOT NULL THEN CASE
    WHEN repeated.PREVIOUS_INTERACTION_ID IS NOT NULL THEN FALSE
    WHEN contact.IS_REPEATED = 0 OR contact.WINDOW_END_TS < {_NEWEST_START} THEN TRUE END END"""
_RESOURCE_FACT_DESCRIPTOR = (
    "LEFT JOIN TECHNICAL_DESCRIPTOR irf_td"
    " ON irf_td.TECHNICAL_DESCRIPTOR_KEY = irf.TECHNICAL_DESCRIPTOR_KEY"
)
_SEGMENT_JOIN = "LEFT JOIN MEDIATION_SEGMENT_FACT msf ON msf.MEDIATION_SEGMENT_ID ="


def _expand_terms(source: Source, columns: Iterable[ViewColumn]) -> list[ViewColumn]:
    return [column._replace(sql=source.expand_terms(column.sql)) for column in columns]


def _format_joins(alias: str, agent_condition: str) -> str:
    """Returns the dimension joins of the fact `alias`, its segment `msf` and its agent's `irf`."""
    return f"""{format_common_joins(alias)} {SOURCE_JOIN} {_RESOURCE_FACT_DESCRIPTOR}
        LEFT JOIN INTERACTION_TYPE it ON it.INTERACTION_TYPE_KEY = {alias}.INTERACTION_TYPE_KEY
        {format_join("RESOURCE_", "q", "msf.RESOURCE_KEY")}
        {format_join("RESOURCE_", "a", format_if(agent_condition, "irf.RESOURCE_KEY"))}
        {format_team_join(format_if(agent_condition, "irf.RESOURCE_GROUP_COMBINATION_KEY"))}"""


def _get_keys(alias: str, agent_condition: str) -> dict[str, str]:
    keys = get_common_keys(alias)
    for name, column in (
        ("RESOURCE_KEY", "RESOURCE_KEY"),
        ("GROUP_COMBINATION_KEY", "RESOURCE_GROUP_COMBINATION_KEY"),
    ):
        keys[f"QUEUE_{name}"] = f"COALESCE(msf.{column}, {NO_VALUE})"
        keys[f"AGENT_{name}"] = f"CASE WHEN {agent_condition} THEN irf.{column} ELSE {NO_VALUE} END"
    return keys


def _declare_phase_seconds(alias: str, scope: str) -> list[ViewColumn]:
    """Returns the talk, hold and wrap-up columns, from the CUSTOMER_ durations of `alias`."""
    columns = []
    for (phase, measure), name in zip(
        _PHASE_MEASURES.items(), ("talk", "hold", "wrap"), strict=True
    ):
        conditions = [format_is_supplied(measure), *["has_talk"] * (phase == "TALK")]
        columns.append(
            ViewColumn(
                f"{name}_seconds",
                format_if(" AND ".join(conditions), f"{alias}.CUSTOMER_{phase}_DURATION"),
                f"The customer's {name} time {scope}. Null if the source does not record it.",
            )
        )
    return columns


def _format_wait(answered: str, answer_seconds: str, otherwise: str, abandoned: str) -> str:
    return f"""CASE WHEN NOT has_wait THEN NULL
        WHEN {answered} THEN {format_if(format_is_supplied("ACCEPTED_TIME"), answer_seconds)}
        WHEN NOT {abandoned} OR {format_is_supplied("ABANDONED_TIME")} THEN {otherwise} END"""


def _select_agent_totals(resource_facts: Source) -> str:
    """Returns a lateral subquery that sums the agents' parts in the interaction `ixn`."""
    sums = ", ".join(
        f"CAST(COALESCE(SUM(irf.{column}), 0) AS bigint) AS {column}"
        for column in map("CUSTOMER_{}_DURATION".format, _PHASE_MEASURES)
    )
    return resource_facts.expand_terms(
        f"""SELECT {sums}, COUNT(*) FILTER (WHERE handled AND transferred) AS TRANSFERS
        FROM INTERACTION_RESOURCE_FACT irf {_RESOURCE_FACT_DESCRIPTOR}
        LEFT JOIN RESOURCE_ r ON r.RESOURCE_KEY = irf.RESOURCE_KEY
        LEFT JOIN INTERACTION_TYPE it ON it.INTERACTION_TYPE_KEY = irf.INTERACTION_TYPE_KEY
        WHERE irf.INTERACTION_ID = ixn.INTERACTION_ID AND counts_for_agent"""
    )


def build_interactions_view(resource_facts: Source, zone: ZoneInfo) -> View:
    abandon_wait = format_if("abandoned", format_since_entry("irf.END_TS"))
    columns = (
        ViewColumn("interaction_id", "ixn.INTERACTION_ID", "Its id, as `infomart trace` takes it."),
        *declare_times("ixn", zone),
        TENANT_COLUMN,
        MEDIUM_COLUMN,
        *_PARTIES,
        ViewColumn("called", "NULLIF(ixn.TARGET_ADDRESS, '')", "The number dialled, or recipient."),
        ViewColumn("queue", "q.RESOURCE_NAME", "The queue that it was answered from or ended in."),
        *declare_agent_columns("the first agent who handled it"),
        ViewColumn(
            "outcome",
            "CASE WHEN handled THEN 'Answered' WHEN ixn.ACTIVE_FLAG = 1 THEN 'Waiting'"
            " WHEN abandoned THEN 'Abandoned' ELSE 'Other' END",
            "Answered, Abandoned, Waiting or Other.",
        ),
        ViewColumn("is_answered", "COALESCE(handled, FALSE)", "Whether any resource handled it."),
        ViewColumn(
            "is_abandoned",
            "COALESCE(unhandled AND abandoned, FALSE)",
            "Whether the customer gave up before any handling, in a queue or elsewhere.",
        ),
        ViewColumn(
            "wait_seconds",
            _format_wait("handled", "until_accepted", abandon_wait, "abandoned"),
            "From the start to the answer or abandon, with menus and ringing. Null if unknown.",
        ),
        *_declare_phase_seconds("totals", "with all agents"),
        ViewColumn(
            "duration_seconds",
            format_if("ixn.ACTIVE_FLAG = 0", format_since_entry("ixn.END_TS")),
            "From the start to the end of the last wrap-up. Null while it is open.",
        ),
        ViewColumn(
            "transfer_count",
            format_if(format_is_supplied("TRANSFER_*"), "totals.TRANSFERS"),
            "The transfers that agents made. Null if the source does not record them.",
        ),
        ViewColumn(
            "is_repeat",
            format_if("contact.CUSTOMER IS NOT NULL", "contact.PREVIOUS_START_TS IS NOT NULL"),
            "Whether the customer had an inbound contact within the window before it."
            " Null unless it is inbound and its customer is identified.",
        ),
        ViewColumn(
            "is_resolved",
            _IS_RESOLVED,
            "Whether no inbound contact of the customer followed within the window. Null until"
            " that is known, and unless it is inbound, answered and its customer is identified.",
        ),
        ViewColumn(
            "previous_interaction_id",
            format_if("contact.CUSTOMER IS NOT NULL", "contact.PREVIOUS_INTERACTION_ID"),
            "For a repeat, the customer's previous inbound contact.",
        ),
    )
    is_handled = resource_facts.expand_terms("handled")
    source = f"""INTERACTION_FACT ixn
        LEFT JOIN INTERACTION_RESOURCE_FACT irf ON irf.INTERACTION_RESOURCE_ID = ixn.ANCHOR_ID
        {_SEGMENT_JOIN} {format_last_segment("ID")} {_format_joins("ixn", is_handled)}
        LEFT JOIN LATERAL ({_select_agent_totals(resource_facts)}) totals ON TRUE
        LEFT JOIN CUSTOMER_CONTACT_FACT contact ON contact.INTERACTION_ID = ixn.INTERACTION_ID
        LEFT JOIN (
            SELECT DISTINCT PREVIOUS_INTERACTION_ID FROM CUSTOMER_CONTACT_FACT
            WHERE PREVIOUS_INTERACTION_ID IS NOT NULL
        ) repeated ON repeated.PREVIOUS_INTERACTION_ID = ixn.INTERACTION_ID"""
    return declare_view(
        "interactions",
        "One call, chat or e-mail, as the customer experienced it.",
        _expand_terms(resource_facts, columns),
        _get_keys("ixn", is_handled),
        source,
    )


def build_queue_visits_view(segments: Source, resource_facts: Source, zone: ZoneInfo) -> View:
    wait = "CASE WHEN left_ringing THEN until_answer ELSE msf.MEDIATION_DURATION END"
    columns = (
        ViewColumn("visit_id", "msf.MEDIATION_SEGMENT_ID", "Its id."),
        ViewColumn("interaction_id", "msf.INTERACTION_ID", "The interaction."),
        ViewColumn("visit_number", "msf.ENTRY_ORDINAL", "Its order in the interaction, from 1."),
        *declare_times("msf", zone),
        TENANT_COLUMN,
        MEDIUM_COLUMN,
        *_PARTIES,
        ViewColumn("queue", "q.RESOURCE_NAME", "The queue."),
        *declare_agent_columns("the agent who answered"),
        ViewColumn(
            "outcome",
            """CASE WHEN msf.ACTIVE_FLAG = 1 THEN 'Waiting' WHEN answered THEN 'Answered'
                WHEN abandoned THEN 'Abandoned' WHEN left_ringing THEN 'Abandoned ringing'
                WHEN taken_back THEN 'Redirected' WHEN sent_on THEN 'Routed elsewhere'
                WHEN cleared THEN 'Cleared' ELSE 'Stopped' END""",
            "Answered, Abandoned, Abandoned ringing, Redirected, Routed elsewhere, Cleared,"
            " Stopped or Waiting.",
        ),
        ViewColumn(
            "reason",
            "NULLIF(td.RESULT_REASON, 'Unspecified')",
            "The outcome's detail, such as RouteOnNoAnswer.",
        ),
        ViewColumn("is_answered", "answered", "Whether the resource that it was sent to answered."),
        ViewColumn("is_abandoned", "abandoned", "Whether the customer gave up in the queue."),
        ViewColumn("is_consult", "consult", "Whether an agent waited, for a consultation."),
        ViewColumn(
            "wait_seconds",
            _format_wait("answered", "until_answer", wait, "abandoned"),
            "The time in the queue, with the ringing before an answer or abandon. Null if unknown.",
        ),
    )
    phases = _declare_phase_seconds("irf", "with that agent")
    is_answered = segments.expand_terms("answered")
    source = f"""MEDIATION_SEGMENT_FACT msf
        LEFT JOIN TECHNICAL_DESCRIPTOR td
            ON td.TECHNICAL_DESCRIPTOR_KEY = msf.TECHNICAL_DESCRIPTOR_KEY
        LEFT JOIN INTERACTION_FACT ixn ON ixn.INTERACTION_ID = msf.INTERACTION_ID
        LEFT JOIN INTERACTION_RESOURCE_FACT irf
            ON irf.INTERACTION_RESOURCE_ID = msf.TARGET_IXN_RESOURCE_ID
        {_format_joins("msf", is_answered)}"""
    return declare_view(
        "queue_visits",
        "One visit of an interaction to a queue. A transfer or a return is another visit.",
        [*_expand_terms(segments, columns), *_expand_terms(resource_facts, phases)],
        _get_keys("msf", is_answered),
        source,
    )


def build_agent_handling_view(resource_facts: Source, zone: ZoneInfo) -> View:
    columns = (
        ViewColumn("handling_id", "irf.INTERACTION_RESOURCE_ID", "Its id."),
        ViewColumn("interaction_id", "irf.INTERACTION_ID", "The interaction."),
        *declare_times("irf", zone),
        TENANT_COLUMN,
        MEDIUM_COLUMN,
        *_PARTIES,
        ViewColumn("queue", "q.RESOURCE_NAME", "The queue that delivered it, if one did."),
        *declare_agent_columns("the agent"),
        ViewColumn(
            "agent_role",
            "irf_td.RESOURCE_ROLE",
            "How the agent came to take part, such as RoutedTo or ReceivedTransfer.",
        ),
        ViewColumn(
            "outcome",
            "irf_td.TECHNICAL_RESULT",
            "How the agent's part ended, such as Completed, Transferred or Redirected.",
        ),
        ViewColumn(
            "reason",
            "NULLIF(irf_td.RESULT_REASON, 'Unspecified')",
            "The outcome's detail, such as RouteOnNoAnswer.",
        ),
        ViewColumn("is_answered", "handled", "Whether the agent was connected with the customer."),
        ViewColumn(
            "is_transferred",
            format_if(format_is_supplied("TRANSFER_*"), "handled AND transferred"),
            "Whether the agent then transferred it. Null if the source does not record transfers.",
        ),
        ViewColumn(
            "ring_seconds",
            format_if(
                format_is_supplied("INVITE_TIME"),
                "irf.CUSTOMER_RING_DURATION + irf.CUSTOMER_DIAL_DURATION",
            ),
            "The time of ringing or dialling. Null if the source does not record it.",
        ),
        *_declare_phase_seconds("irf", "with the agent"),
    )
    source = f"""INTERACTION_RESOURCE_FACT irf
        LEFT JOIN INTERACTION_FACT ixn ON ixn.INTERACTION_ID = irf.INTERACTION_ID
        LEFT JOIN RESOURCE_ r ON r.RESOURCE_KEY = irf.RESOURCE_KEY
        {_SEGMENT_JOIN} irf.MEDIATION_SEGMENT_ID {_format_joins("irf", "TRUE")}
        WHERE {resource_facts.expand_terms("counts_for_agent")}"""
    return declare_view(
        "agent_handling",
        "One agent's part in an interaction, whether or not the agent answered.",
        _expand_terms(resource_facts, columns),
        _get_keys("irf", "TRUE"),
        source,
    )
