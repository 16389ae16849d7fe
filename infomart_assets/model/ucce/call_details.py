"""Termination_Call_Detail and Route_Call_Detail, with rows derived from the resource facts."""

from zoneinfo import ZoneInfo

from infomart_assets.model.core.dimensions import NO_VALUE, RESOURCE, TENANT_KEY, UNKNOWN
from infomart_assets.model.core.facts import PHASES_BY_PREFIX
from infomart_assets.model.core.fixed_rows import VOICE
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.settings import TIME_ZONE
from infomart_assets.model.core.sql_times import format_local_timestamp, format_utc_timestamp
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce import site_tables
from infomart_assets.model.ucce.columns import GROUP_ID, QUEUE_ID, TYPE_ID
from infomart_assets.model.ucce.detail_codes import ABANDON_ERROR_CODE, CALLER_LEFT_TARGET
from infomart_assets.model.ucce.detail_views import (
    declare_detail_view,
    format_case,
    format_time_columns,
)
from infomart_assets.model.ucce.name_tables import GROUP
from resources.options import Options
from resources.table import Table, View, integer

DEVICE_IDS = Table(
    "CISCO_DEVICE_IDS",
    "One queue, routing point or IVR port, with the Cisco ids that it maps to.",
    GROUP,
    ("RESOURCE_KEY",),
    (
        integer("RESOURCE_KEY", "The device."),
        TENANT_KEY,
        integer(TYPE_ID, "The call type that lists it; null if none does."),
        integer(GROUP_ID, "The skill group of the calls that it delivers."),
        integer(QUEUE_ID, "That skill group's precision queue."),
    ),
    upstream=(RESOURCE.name,),
)
_ROUTER_KEY_OFFSET = 10_000_000_000
"""Keeps a derived RouterCallKey apart from a Cisco source's, which has 32 bits."""


def _sum_phases(suffix: str, *endings: str) -> str:
    return " + ".join(
        f"f.{prefix}_{suffix}"
        for prefix in PHASES_BY_PREFIX
        if prefix.endswith(endings) and not prefix.startswith("CUSTOMER")
    )


def _format_device_id(key: str) -> str:
    return format_case((f"{key} > 0", f"{key} + {ucce.UNLISTED_ID_OFFSET}"))


def _format_sibling_exists(condition: str) -> str:
    return f"""EXISTS (SELECT 1 FROM INTERACTION_RESOURCE_FACT sibling
                       WHERE sibling.INTERACTION_ID = derived_rows.INTERACTION_ID
                       AND {condition})"""


def _format_call_type(options: Options) -> str:
    """The precedence is that of `aggregate.ucce.call_segments`."""
    queue, point = map(_format_device_id, ("f.MEDIATION_RESOURCE_KEY", "f.LAST_RP_RESOURCE_KEY"))
    unlisted = f"{point}, {queue}" if options.get(ucce.BY_ROUTING_POINT) else f"{queue}, {point}"
    return f"COALESCE(q.{TYPE_ID}, rp.{TYPE_ID}, {unlisted}, ivr.{TYPE_ID}, {NO_VALUE})"


def _format_legs(options: Options) -> str:
    """Returns a query with one row per resource fact of a source that is not Cisco's."""
    is_named = "f.RESOURCE_KEY <> f.MEDIA_RESOURCE_KEY"
    is_routed = f"(f.HANDLE_COUNT > 0 OR {is_named} OR {_sum_phases('COUNT', 'RING', 'DIAL')} > 0)"
    talk_seconds = _sum_phases("DURATION", "TALK", "AGENT_TO_AGENT_CONS")
    terms = {
        "is_routed": is_routed,
        "is_at_agent": f"{is_routed} AND ({is_named} OR f.RESOURCE_KEY = {UNKNOWN})",
        # HANDLE_COUNT is also 1 for an agent's own call that nobody answered.
        "is_answered": "f.HANDLE_COUNT > 0 AND NOT"
        f" ({talk_seconds} = 0 AND d.TECHNICAL_RESULT IN ('Abandoned', 'DestinationBusy'))",
        "is_mediated": "f.MEDIATION_COUNT > 0",
        "is_voice": f"f.MEDIA_TYPE_KEY = {VOICE}",
        "is_abandoned": "d.TECHNICAL_RESULT IN ('CustomerAbandoned', 'Abandoned')",
        "is_initiator": "d.RESOURCE_ROLE IN ('Initiated', 'InitiatedConsult')",
        "left_ts": f"CASE WHEN {is_routed} THEN f.START_TS ELSE f.END_TS END",
        "queue_seconds": "LEAST(f.MEDIATION_DURATION, f.ROUTING_POINT_DURATION + f.QUEUE_DURATION)",
        "dial_seconds": _sum_phases("DURATION", "DIAL"),
        "ring_seconds": _sum_phases("DURATION", "RING"),
        "talk_seconds": talk_seconds,
        "hold_seconds": _sum_phases("DURATION", "HOLD"),
        "work_seconds": _sum_phases("DURATION", "WORK", "ACW"),
        "call_type_id": _format_call_type(options),
        "skill_group_id": f"COALESCE(q.{GROUP_ID},"
        f" {_format_device_id('f.MEDIATION_RESOURCE_KEY')}, {NO_VALUE})",
        "first_start_ts": "i.START_TS",
        "dialled_number": "COALESCE(f.TARGET_ADDRESS, i.TARGET_ADDRESS)",
        "called_number": "i.TARGET_ADDRESS",
        "device_name": "device.RESOURCE_NAME",
    }
    return f"""SELECT f.*, i.{SOURCE}, i.SOURCE_ADDRESS, i.MEDIA_SERVER_IXN_GUID, q.{QUEUE_ID},
               d.RESOURCE_ROLE, d.TECHNICAL_RESULT, d.RESULT_REASON,
               t.INTERACTION_TYPE, t.INTERACTION_SUBTYPE,
               {", ".join(f"{sql} AS {name}" for name, sql in terms.items())}
        FROM INTERACTION_RESOURCE_FACT f
        JOIN INTERACTION_FACT i
          ON i.INTERACTION_ID = f.INTERACTION_ID AND i.START_DATE_TIME_KEY = f.INTERACTION_SDT_KEY
        LEFT JOIN TECHNICAL_DESCRIPTOR d ON d.TECHNICAL_DESCRIPTOR_KEY = f.TECHNICAL_DESCRIPTOR_KEY
        LEFT JOIN INTERACTION_TYPE t ON t.INTERACTION_TYPE_KEY = f.INTERACTION_TYPE_KEY
        LEFT JOIN RESOURCE_ device ON device.RESOURCE_KEY = f.MEDIA_RESOURCE_KEY
        LEFT JOIN {DEVICE_IDS.name} q ON q.RESOURCE_KEY = f.MEDIATION_RESOURCE_KEY
        LEFT JOIN {DEVICE_IDS.name} rp ON rp.RESOURCE_KEY = f.LAST_RP_RESOURCE_KEY
        LEFT JOIN {DEVICE_IDS.name} ivr ON ivr.RESOURCE_KEY = f.LAST_IVR_RESOURCE_KEY
        WHERE NOT EXISTS (
            SELECT 1 FROM {site_tables.OBJECTS.name} o WHERE o.{SOURCE} = i.{SOURCE})"""


def _format_common_columns(zone: ZoneInfo) -> dict[str, str]:
    has_router_key = f"is_mediated OR {_format_sibling_exists('sibling.MEDIATION_COUNT > 0')}"
    day = f"CAST({format_local_timestamp('first_start_ts', zone)} AS DATE) - DATE '1601-01-01'"
    return {
        "RecoveryKey": "INTERACTION_RESOURCE_ID",
        "MRDomainID": "MEDIA_TYPE_KEY",
        "RouterCallKeyDay": format_case((has_router_key, day), otherwise=0),
        "RouterCallKey": format_case(
            (has_router_key, f"INTERACTION_ID + {_ROUTER_KEY_OFFSET}"), otherwise=0
        ),
        "RouterCallKeySequenceNumber": "INTERACTION_RESOURCE_ORDINAL",
        "CallTypeID": format_case(("is_mediated", "call_type_id")),
        "ANI": "SOURCE_ADDRESS",
    }


_CALL_TYPE = format_case(
    ("NOT is_routed", 43),
    ("NOT is_voice AND is_initiator", 26),
    ("NOT is_voice", 25),
    ("RESOURCE_ROLE = 'InitiatedConsult'", 12),
    ("RESOURCE_ROLE = 'ReceivedTransfer' OR POST_CONS_XFER_TALK_COUNT > 0", 4),
    ("RESOURCE_ROLE = 'InConference' OR CONF_JOIN_TALK_COUNT > 0", 15),
    ("RESOURCE_ROLE = 'ReceivedConsult'", 13),
    ("INTERACTION_SUBTYPE IN ('OutboundContact', 'OutboundCallback')", 32),
    ("is_mediated AND NOT is_initiator", 2),
    ("INTERACTION_TYPE = 'Internal'", 10),
    ("is_initiator", 9),
    otherwise=6,
)
"""PeripheralCallType. docs/cisco-details.md lists the meaning of each code."""
_WAS_ANNOUNCED = _format_sibling_exists(
    "sibling.POST_CONS_XFER_TALK_COUNT > 0"
    " AND sibling.START_TS BETWEEN derived_rows.START_TS AND derived_rows.END_TS"
    " AND sibling.RESOURCE_KEY <> derived_rows.RESOURCE_KEY"
)
_IS_LOST = "is_abandoned AND NOT is_answered AND NOT is_initiator"
_IS_FAULT = "(TECHNICAL_RESULT = 'AbnormalStop' OR RESULT_REASON = 'StuckCall')"
_IS_MOVED = "TECHNICAL_RESULT IN ('Redirected', 'Diverted', 'Pulled', 'Routed', 'Cleared')"


def _format_by_medium(voice: object, other: object) -> str:
    return format_case(("is_voice", voice), otherwise=other)


def _format_outcome_columns(options: Options) -> dict[str, str]:
    is_short = f"is_voice AND queue_seconds + ring_seconds < {options.get(ucce.ABANDONED_SHORT)}"
    outcomes = (
        # The condition, CallDisposition and CallDispositionFlag.
        ("is_answered AND NOT is_at_agent", 14, 1),
        ("is_answered AND RESULT_REASON = 'AbandonedFromHold'", 6, 1),
        (
            "is_answered AND TECHNICAL_RESULT = 'Transferred'",
            _format_by_medium(format_case((_WAS_ANNOUNCED, 29), otherwise=28), 63),
            1,
        ),
        ("is_answered AND CONFERENCE_INITIATED_COUNT > 0", 30, 1),
        ("is_answered", _format_by_medium(13, 38), 1),
        ("TECHNICAL_RESULT = 'Incomplete'", 27, 7),
        ("is_initiator", 10, 4),
        (f"is_abandoned AND is_mediated AND {is_short}", 7, 3),
        ("is_abandoned AND is_routed", _format_by_medium(3, 37), 2),
        ("is_abandoned", _format_by_medium(2, 35), 2),
        ("is_routed AND TECHNICAL_RESULT = 'Redirected'", 19, 5),
        ("is_routed", 1, 4),
        (_IS_FAULT, 26, 4),
        (_IS_MOVED, 15, 5),
    )
    return {
        "CallDisposition": format_case(*((when, code) for when, code, _ in outcomes), otherwise=13),
        "CallDispositionFlag": format_case(
            *((when, flag) for when, _, flag in outcomes), otherwise=1
        ),
    }


def _format_phase_columns() -> dict[str, str]:
    phases = {
        "DelayTime": format_case(
            ("is_routed", "dial_seconds"), otherwise="MEDIATION_DURATION - queue_seconds"
        ),
        "LocalQTime": format_case(("is_routed", 0), otherwise="queue_seconds"),
        "RingTime": "ring_seconds",
        "TalkTime": "talk_seconds",
        "HoldTime": "hold_seconds",
        "WorkTime": "work_seconds",
    }
    return phases | {"Duration": " + ".join(phases.values())}


def build_call_views(options: Options) -> tuple[View, View]:
    zone, legs = options.get(TIME_ZONE), _format_legs(options)
    arrival_ts = "left_ts - MEDIATION_DURATION"
    terminations = {
        **_format_common_columns(zone),
        **format_time_columns("END_TS", zone),
        **_format_outcome_columns(options),
        **_format_phase_columns(),
        "ICRCallKey": "INTERACTION_RESOURCE_ID",
        "ICRCallKeyParent": "RECEIVED_FROM_IXN_RESOURCE_ID",
        "CallGUID": "MEDIA_SERVER_IXN_GUID",
        "PeripheralCallType": _CALL_TYPE,
        "AgentSkillTargetID": format_case(("is_at_agent", "RESOURCE_KEY")),
        "SkillGroupSkillTargetID": "skill_group_id",
        "RoutedSkillGroupSkillTargetID": format_case(("is_mediated", "skill_group_id")),
        "PrecisionQueueID": QUEUE_ID,
        "DNIS": "called_number",
        "DigitsDialed": "dialled_number",
        "NetQTime": format_case(("is_routed", "queue_seconds"), otherwise=0),
        "TimeToAband": format_case((_IS_LOST, "queue_seconds + ring_seconds"), otherwise=0),
        "ConferenceTime": "CONF_INIT_TALK_DURATION + CONF_JOIN_TALK_DURATION",
        "StartDateTimeUTC": format_utc_timestamp(
            format_case(("is_routed", "START_TS"), otherwise=arrival_ts)
        ),
        "AnsweredDateTimeUTC": format_utc_timestamp(
            format_case(("is_answered", "LEAST(START_TS + dial_seconds + ring_seconds, END_TS)"))
        ),
        "CallTerminatedDateTimeUTC": format_utc_timestamp("END_TS - work_seconds"),
    }
    has_left = "is_abandoned AND NOT is_routed"
    routes = {
        **_format_common_columns(zone),
        **format_time_columns("left_ts", zone),
        "BeganRoutingDateTime": format_local_timestamp(arrival_ts, zone),
        "BeganCallTypeDateTime": format_local_timestamp("left_ts - queue_seconds", zone),
        "DialedNumberString": "called_number",
        "Label": format_case(("is_routed", "device_name")),
        "NetQTime": "queue_seconds",
        "RouterQueueTime": "queue_seconds",
        "RouterErrorCode": format_case((has_left, ABANDON_ERROR_CODE), otherwise=0),
        "TargetType": format_case((has_left, CALLER_LEFT_TARGET)),
    }
    ended_legs = f"{legs} AND f.ACTIVE_FLAG = 0"
    return (
        declare_detail_view(
            site_tables.TERMINATION_CALL_DETAIL,
            "One ended leg of a call.",
            ended_legs,
            terminations,
        ),
        declare_detail_view(
            site_tables.ROUTE_CALL_DETAIL,
            "One routing of a call.",
            f"{ended_legs} AND f.MEDIATION_COUNT > 0",
            routes,
        ),
    )
