"""The real-time tables. They have no history, so they are stored outside the lake."""

from infomart_assets.model.core.dimensions import TENANT_KEY
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID, QUEUE_ID, TYPE_ID
from infomart_assets.model.ucce.computed_columns import declare_computed
from infomart_assets.model.ucce.realtime_measures import CALL_TYPES, SKILL_GROUPS
from infomart_assets.model.ucce.realtime_periods import SUFFIXES
from resources.table import Column, Table, bigint, integer, text, timestamp

GROUP = "real_time"

LOGGED_ON, NOT_READY, READY, TALKING, WORKING, WRAPPING_UP, RESERVED, HOLDING = *range(1, 7), 8, 10
"""AgentState."""
IN, OUT, OTHER = 1, 2, 3
"""Direction."""
AGENTS_NOW = {
    "LoggedOn": "Agents logged on.",
    "Avail": "Those who are ready.",
    "NotReady": "Those who are not ready.",
    "ReservedAgents": "Those whose phone rings for it.",
    "TalkingIn": "Those talking on its inbound calls.",
    "TalkingOut": "Those dialling or talking on outbound calls.",
    "TalkingOther": "Those on internal calls and consultations, or busy with no known call.",
    "Hold": "Those who have all their calls on hold.",
    "WorkReady": "Those in a call's wrap-up.",
    "WorkNotReady": "Those in wrap-up that belongs to no call.",
    "BusyOther": "Those busy for another skill group.",
}
_WRITTEN = timestamp("DateTime", "When the row was written, in the mart's zone.")
_NAME = text("EnterpriseName", "Its name.")
_LEVEL_TYPE = integer("ServiceLevelType", "How abandons count in the service level: 1, 2 or 3.")
_WAITING = bigint("RouterCallsQNow", "Calls waiting now.")
_LONGEST = "When the longest-waiting call began to wait."
_ZERO, _UNKNOWN = "0", "NULL"
_SCRIPT_ENDINGS = (
    *("ICRDefaultRouted", "NetworkDefaultRouted", "NetworkAnnouncement"),
    *("ReturnBusy", "ReturnRing"),
)
_EXTRA_COLUMNS = {
    "Call_Type_Real_Time": {
        "CallsLeftQTo5": "RouterQueueCallsTo5",
        **{name + suffix: _ZERO for name in _SCRIPT_ENDINGS for suffix in ("ToHalf", "Today")},
        **dict.fromkeys(("ScriptID", "MasterScriptID"), _UNKNOWN),
    },
    "Skill_Group_Real_Time": {
        "CallsQueuedNow": "RouterCallsQNow",
        "LongestCallQ": "RouterLongestCallInQ",
        **dict.fromkeys(("TalkingAutoOut", "TalkingPreview", "TalkingReserve"), _ZERO),
        **dict.fromkeys(("NotReadyTimeTo5", "PercentUtilizationTo5"), _UNKNOWN),
    },
    "Agent_Real_Time": dict.fromkeys(("Routable", "MaxTasks"), _UNKNOWN),
}
"""Cisco's remaining columns: 0 where the calls count under another name, null where unknown."""


def _declare_table(name: str, description: str, key: tuple[str, ...], *columns: Column) -> Table:
    return Table(
        f"t_{name}",
        description,
        GROUP,
        key,
        columns,
        qualified=f"cisco.t_{name}",
        computed=declare_computed(_EXTRA_COLUMNS.get(name, {})),
    )


CALL_TYPE_REAL_TIME = _declare_table(
    "Call_Type_Real_Time",
    "One call type as it stands now.",
    (TYPE_ID,),
    integer(TYPE_ID, "The call type."),
    _NAME,
    _WRITTEN,
    _LEVEL_TYPE,
    _WAITING,
    bigint("RouterCallsQNowTime", "The seconds that they have waited."),
    Column("AvgRouterDelayQNow", "double precision", "The mean of those."),
    timestamp("RouterLongestCallQ", _LONGEST),
    bigint("ServiceLevelCallsQHeld", "Calls waiting now beyond the service-level threshold."),
    bigint("CallsAtVRUNow", "Calls at an IVR port now."),
    bigint("CallsAtAgentNow", "Calls ringing or connected at an agent now."),
    *CALL_TYPES.list_columns(),
)
SKILL_GROUP_REAL_TIME = _declare_table(
    "Skill_Group_Real_Time",
    "One skill group as it stands now.",
    (AGENT_ID,),
    integer(AGENT_ID, "The skill group."),
    integer(QUEUE_ID, "The same id, if it is a precision queue."),
    _NAME,
    _WRITTEN,
    _LEVEL_TYPE,
    _WAITING,
    timestamp("RouterLongestCallInQ", _LONGEST),
    *(bigint(name, description) for name, description in AGENTS_NOW.items()),
    *SKILL_GROUPS.list_columns(),
)
AGENT_REAL_TIME = _declare_table(
    "Agent_Real_Time",
    "One agent in one medium who is logged in or on a call now.",
    (AGENT_ID, MEDIUM_ID),
    integer(AGENT_ID, "The agent's RESOURCE_KEY."),
    integer(MEDIUM_ID, "The medium's MEDIA_TYPE_KEY."),
    TENANT_KEY,
    text("EnterpriseName", "The user name."),
    text("FullName", "The first and last name."),
    _WRITTEN,
    integer(
        "AgentState",
        "1 logged on, 2 not ready, 3 ready, 4 talking, 5 and 6 wrap-up, 8 ringing, 10 hold.",
    ),
    timestamp("DateTimeLastStateChange", "When that state began."),
    timestamp("DateTimeLogin", "The login."),
    integer("ReasonCode", "The reason given for the state, in Reason_Code; else 0.", 0),
    text("ReasonText", "That reason as it was given."),
    integer("Direction", "The call's: 1 inbound, 2 outbound, 3 internal."),
    integer(GROUP_ID, "The skill group that the call is for."),
    integer(QUEUE_ID, "The same id, if that is a precision queue."),
    integer("OnHold", "1 while all the agent's calls are on hold.", 0),
    integer("CallsInProgress", "The calls that the agent is on or is wrapping up.", 0),
    text("Extension", "The device."),
)
STREAM_REAL_TIME = _declare_table(
    "Stream_Real_Time",
    "One running total of a table that Kafka fills, by its records' START_TS.",
    ("EnterpriseName", "Measure"),
    text("EnterpriseName", "The table."),
    text("Measure", "`Records`, or the column that is summed."),
    _WRITTEN,
    *(
        Column(f"Value{suffix}", "double precision", f"The total, as {suffix}.")
        for suffix in SUFFIXES
    ),
)
CONTROLLER_TIME = _declare_table(
    "Controller_Time",
    "The one moment that the real-time tables stand for.",
    (),
    timestamp("NowTime", "When they were written, in the mart's zone."),
    text("Problem", "Why their figures are stale, as when a source does not answer; else null."),
)
REAL_TIME = (
    *(CALL_TYPE_REAL_TIME, SKILL_GROUP_REAL_TIME, AGENT_REAL_TIME),
    *(STREAM_REAL_TIME, CONTROLLER_TIME),
)
