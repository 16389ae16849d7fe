"""The interval tables' ratios, and Cisco's remaining columns.

A column is 0 if its calls are counted under another name, and null if no source supplies it.
"""

from collections.abc import Iterable, Mapping

from infomart_assets.model.ucce import measures
from infomart_assets.model.ucce.measures import format_ratio, format_service_level
from resources.table import ComputedColumn

_SQL_TYPES = {
    **dict.fromkeys(("ServiceLevel", "PercentUtilization", "RecoveryKey"), "double precision"),
    **dict.fromkeys(("DbDateTime", "LongestCallQ"), "timestamp"),
    "ReportingHalfHour": "integer",
    "Extension": "text",
}
"""Every other column is a bigint."""


def _fill_columns(value: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, value)


def _combine_names(prefixes: Iterable[str], *suffixes: str) -> list[str]:
    return [f"{prefix}{suffix}" for prefix in prefixes for suffix in suffixes]


def _format_mean(seconds: str, calls: str) -> str:
    return f"CAST(FLOOR({format_ratio(seconds, calls)}) AS BIGINT)"


_COMMON_COLUMNS = {
    "DbDateTime": "DateTime + ReportingInterval * INTERVAL '1 minute'",
    "ReportingHalfHour": "CAST(EXTRACT(HOUR FROM DateTime) * 2"
    " + FLOOR(EXTRACT(MINUTE FROM DateTime) / 30) AS INTEGER)",
    "RecoveryKey": "NULL",
}
_QUEUE_DELAY = {"AvgRouterDelayQ": _format_mean("RouterQueueWaitTime", "RouterQueueCalls")}
_TALK = "TalkInTime + TalkOutTime + TalkOtherTime + TalkAutoOutTime"
_AT_WORK = f"{_TALK} + HoldTime + WorkReadyTime + WorkNotReadyTime"
_UTILIZATION = format_ratio(_AT_WORK, f"{_AT_WORK} + AvailTime + ReservedStateTime + BusyOtherTime")
_IN_MENUS = (
    *("VruUnhandled", "VruHandled", "VruAssisted", "VruOptOutUnhandled"),
    *("VruScriptedXferred", "VruForcedXferred", "VruOther"),
)
_AGENT_COLUMNS = {
    "ConsultOutCalls": "ConsultativeCalls",
    "ConsultOutCallsTime": "ConsultativeCallsTime",
    **_fill_columns("0", "TalkPreviewTime", "TalkReserveTime", "InterruptedTime"),
    **_fill_columns(
        "0",
        *_combine_names(
            ("PreviewCalls", "ReserveCalls"), "", "Time", "TalkTime", "OnHold", "OnHoldTime"
        ),
    ),
    **_fill_columns("NULL", *_combine_names(["SupervAssistCalls"], "", "Time"), "EmergencyAssists"),
    **_fill_columns(
        "NULL", *_combine_names(("BargeIn", "Intercept", "Monitor", "Whisper"), "Calls")
    ),
}
_EXTRA_COLUMNS = {
    "Call_Type_Interval": {
        "ServiceLevel": format_service_level(measures.CALL_TYPE),
        **_QUEUE_DELAY,
        **_fill_columns("0", "ICRDefaultRouted", "NetworkDefaultRouted", "NetworkAnnouncement"),
        **_fill_columns("0", "ReturnBusy", "ReturnRing"),
        **_fill_columns(
            "NULL", "VRUTime", "CTVRUTime", "ReservationCalls", *_combine_names(_IN_MENUS, "Calls")
        ),
        **_fill_columns("NULL", "RouterQueueCallTypeLimit", "RouterQueueGlobalLimit"),
    },
    "Call_Type_SG_Interval": {
        "ServiceLevel": format_service_level(measures.PAIR),
        **_QUEUE_DELAY,
        **_fill_columns("0", "CallsOfferedNotRouted", "CallsHandledNotRouted"),
        **_fill_columns("0", "CallsReportAgainstOther"),
    },
    "Skill_Group_Interval": {
        "ServiceLevel": format_service_level(measures.SKILL_GROUP),
        "CallsOffered": "RouterCallsOffered",
        "CallsQueued": "RouterQueueCalls",
        "TalkTime": _TALK,
        "AvgHandledCallsTime": _format_mean("HandledCallsTime", "CallsHandled"),
        "AvgHandledCallsTalkTime": _format_mean("HandledCallsTalkTime", "CallsHandled"),
        "PercentUtilization": f"CASE WHEN LoggedOnTime > NotReadyTime THEN {_UTILIZATION} END",
        **_AGENT_COLUMNS,
        **_fill_columns("0", "NetTransferOutCalls"),
        **_fill_columns("NULL", "CampaignID"),
    },
    "Router_Queue_Interval": {
        "ServiceLevel": format_service_level(measures.PRECISION_QUEUE),
        **_fill_columns(
            "NULL",
            *_combine_names(
                _combine_names(("Offered", "Ans", "Aband", "Skip"), "Step"), *map(str, range(1, 11))
            ),
        ),
    },
    "Agent_Skill_Group_Interval": {
        **_AGENT_COLUMNS,
        **_fill_columns("0", "NetTransferredOutCalls"),
    },
    "Agent_Interval": {
        "AvailableInMRDTime": "AvailTime",
        "RoutableInMRDTime": "LoggedOnTime",
        "Extension": "NULL",
        **_fill_columns(
            "NULL", *_combine_names(("NonACDLineCallsIn", "NonACDLineCallsOut"), "Count", "Time")
        ),
        **_fill_columns(
            "NULL",
            *_combine_names(["RouterCalls"], "Offered", "Answered", "Handled", "AbandQ", "Aband"),
            *("RouterCallsDequeued", "RouterCallsRedirected", "RouterQueueCalls", "RouterError"),
        ),
    },
}


def _build_outbound_columns(name: str) -> dict[str, str]:
    campaign_columns = ("QueryRuleActiveTime", "CampaignOutOfNumbers")
    dialler_columns = ("DialingTime", "IdlePortTime", "ReservePortTime", "AllPortsBusyCount")
    unknown = (
        "AgentRejectedDetect",
        *(dialler_columns if name.startswith("Dialer") else campaign_columns),
    )
    suffix = "ToHalf" if name.endswith("Half_Hour") else ""
    return {
        **_fill_columns("0", *_combine_names(("AbandonToIVR", "NetworkAnsMachineDetect"), suffix)),
        **_fill_columns("NULL", *_combine_names(unknown, suffix)),
    }


def declare_computed(expressions: Mapping[str, str]) -> tuple[ComputedColumn, ...]:
    return tuple(
        ComputedColumn(name, _SQL_TYPES.get(name, "bigint"), sql)
        for name, sql in expressions.items()
    )


def list_interval_columns(name: str) -> tuple[ComputedColumn, ...]:
    """Returns the computed columns of the interval table `name`, which has no `t_` prefix."""
    return declare_computed(
        (_EXTRA_COLUMNS.get(name) or _build_outbound_columns(name)) | _COMMON_COLUMNS
    )
