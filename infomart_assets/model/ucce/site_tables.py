"""The rows of a Cisco UCCE source, stored under Cisco's column names.

An HA set stores each row once, under the key of its first member.
"""

from dataclasses import dataclass

import polars as pl

from infomart_assets.model.core.idb_tables import SOURCE, SOURCE_COLUMN
from infomart_assets.model.core.personal_data import (
    Masker,
    nonpersonal_text,
    personal_text,
    with_custom_mask,
)
from infomart_assets.model.ucce.detail_codes import INBOUND_TYPES
from infomart_assets.model.ucce.options import BUCKETS
from resources.table import AUDIT, Column, Table, bigint, integer, text, timestamp

RECOVERY_KEY, ROW_DIGEST, CALL_KEY = "RecoveryKey", "ROW_DIGEST", "CALL_KEY"
MEMBER_KEY = "MEMBER_SOURCE_KEY"
VARIABLES = tuple(f"Variable{number}" for number in range(1, 11))
PHASES = ("DelayTime", "LocalQTime", "RingTime", "TalkTime", "HoldTime", "WorkTime")
"""The consecutive parts of a leg's Duration."""
CALL_ID_SUFFIX = pl.format(
    "{}-{}",
    (pl.col(CALL_KEY) // 2**32).fill_null(0),
    (pl.col(CALL_KEY) % 2**32).fill_null(pl.col(ROW_DIGEST)),
)
"""A row's CALLID is the site's name, a slash and this: its two router keys, or 0 and its digest."""
_ORIGIN = (SOURCE_COLUMN, integer("TENANT_KEY", "The tenant of the source's facts.", 1))


@dataclass(frozen=True)
class SiteTable:
    """How a stored table is read from Cisco's database."""

    name: str
    """Cisco's name, without `t_`."""
    columns: tuple[Column, ...]
    """The only columns that are read. One that the database lacks is stored as null."""
    required: tuple[str, ...]
    identity: tuple[str, ...]
    """The numbers and times that identify a row on both sides, whose RecoveryKeys may differ."""


SITE_TABLES: dict[Table, SiteTable] = {}


def _declare_detail(
    name: str,
    description: str,
    *columns: Column,
    required: tuple[str, ...],
    identity: tuple[str, ...],
) -> Table:
    columns = (
        bigint(RECOVERY_KEY, "The row's number on the side that it was first read from."),
        timestamp("DateTime", "Its end, in the central controller's time."),
        integer("TimeZone", "The minutes to add to DateTime for UTC."),
        timestamp("DbDateTime", "When it was written."),
        integer("MRDomainID", "The medium; 1 is voice."),
        *columns,
    )
    is_call = any(column.name == "RouterCallKey" for column in columns)
    call_key = bigint(CALL_KEY, "Its two router keys as one number; null if it was not routed.")
    derived = (
        bigint(ROW_DIGEST, "The digest of the values that identify the row."),
        integer(MEMBER_KEY, "The source, or side of an HA set, that RecoveryKey belongs to."),
        *([call_key] if is_call else []),
        bigint("START_TS", "Its start."),
        bigint("END_TS", "Its end."),
    )
    table = Table(
        f"STG_UCCE_{name.upper()}",
        description,
        "gidb",
        (SOURCE, ROW_DIGEST),
        (*columns, *derived, *_ORIGIN, *AUDIT),
        "START_TS",
        "END_TS",
        is_raw_input=True,
    )
    times = ("DateTime", "TimeZone")
    SITE_TABLES[table] = SiteTable(
        name, columns, (RECOVERY_KEY, *times, *required), (*times, *identity)
    )
    return table


def _declare_names(name: str, description: str, *columns: Column, key_count: int = 1) -> Table:
    key = tuple(column.name for column in columns[:key_count])
    table = Table(
        f"STG_UCCE_{name.upper()}",
        f"{description} of a Cisco source.",
        "gidb_configuration",
        (SOURCE, *key),
        (*columns, *_ORIGIN, *AUDIT),
    )
    SITE_TABLES[table] = SiteTable(name, columns, key, key)
    return table


def _mask_dialled_number(masker: Masker, name: str) -> pl.Expr:
    """What an inbound caller dialled is the centre's number, which reports group by."""
    is_inbound = pl.col("PeripheralCallType").is_in(INBOUND_TYPES).fill_null(False)
    return masker.mask_column(name, ~is_inbound)


_ROUTER_KEYS = ("RouterCallKeyDay", "RouterCallKey", "RouterCallKeySequenceNumber")
_CALL_COLUMNS = (
    integer("RouterCallKeyDay", "The day of RouterCallKey, counted from 1601-01-01."),
    integer("RouterCallKey", "The routed call within that day; 0 or null if it was not routed."),
    integer("RouterCallKeySequenceNumber", "The order in which the call's legs were created."),
    integer("CallTypeID", "The call type."),
    integer("NetQTime", "Seconds in the router's queue."),
    personal_text("ANI", "The caller's number.", Masker.mask_column),
    personal_text("CED", "The digits that the caller entered.", Masker.mask_column),
    *(with_custom_mask(text(name, "A call variable.")) for name in VARIABLES),
)

TERMINATION_CALL_DETAIL = _declare_detail(
    "Termination_Call_Detail",
    "One ended leg of a call at a Cisco source.",
    *_CALL_COLUMNS,
    integer("PeripheralID", "The switch or IVR."),
    bigint("ICRCallKey", "The gateway's number for the leg."),
    bigint("ICRCallKeyParent", "That of the leg that led to it."),
    bigint("ICRCallKeyChild", "That of the leg that it led to."),
    bigint("PeripheralCallKey", "The switch's number for the call."),
    nonpersonal_text("CallGUID", "The global call id."),
    nonpersonal_text("CallReferenceID", "The call's id in the CUCM cluster."),
    integer("ProtocolID", "1 agent leg, 2 CVP, 3 IP-IVR, 4 other IVR, 10 media routing."),
    integer("PeripheralCallType", "The kind of leg, such as 2 for a routed one."),
    integer("CallDisposition", "How it ended, such as 13 for handled."),
    integer("CallDispositionFlag", "1 handled, 2 abandoned, 3 short, 5 redirected, 6 requery."),
    integer("AgentSkillTargetID", "The agent."),
    personal_text("AgentPeripheralNumber", "The agent's login number.", None),
    bigint("InstrumentPortNumber", "The agent's extension."),
    integer("SourceAgentSkillTargetID", "The agent who began the leg."),
    integer("SkillGroupSkillTargetID", "The skill group."),
    integer("RoutedSkillGroupSkillTargetID", "The skill group that the router chose."),
    integer("PrecisionQueueID", "The precision queue."),
    integer("ServiceSkillTargetID", "The service."),
    personal_text("DNIS", "The number that the leg arrived on.", _mask_dialled_number),
    personal_text("DigitsDialed", "The number dialled.", _mask_dialled_number),
    with_custom_mask(text("WrapupData", "What the agent entered in wrap-up.")),
    nonpersonal_text("AnsweredWithinServiceLevel", "Y or N."),
    nonpersonal_text("Originated", "D for a dialler's call."),
    integer("Duration", "The seconds of the whole leg."),
    *(integer(name, "One of the six parts of Duration.") for name in PHASES),
    integer("NetworkSkillGroupQTime", "Seconds queued to the routed skill group."),
    integer("NetworkTime", "Seconds from the router's notice to the call's arrival."),
    integer("TimeToAband", "Seconds until the caller hung up."),
    integer("ConferenceTime", "Seconds in conference."),
    timestamp("StartDateTimeUTC", "Its start, in UTC."),
    timestamp("AnsweredDateTimeUTC", "The answer, in UTC."),
    timestamp("CallTerminatedDateTimeUTC", "The release, in UTC."),
    required=("Duration",),
    identity=(
        *(*_ROUTER_KEYS, "PeripheralID", "ICRCallKey", "PeripheralCallKey"),
        *("PeripheralCallType", "CallDisposition", "AgentSkillTargetID", "Duration"),
    ),
)
ROUTE_CALL_DETAIL = _declare_detail(
    "Route_Call_Detail",
    "One route request at a Cisco source.",
    *_CALL_COLUMNS,
    timestamp("BeganRoutingDateTime", "Its start, in the central controller's time."),
    timestamp("BeganCallTypeDateTime", "When it entered its last call type."),
    nonpersonal_text("DialedNumberString", "The centre's number that was dialled."),
    personal_text("Label", "Where the call was sent; null if nowhere.", Masker.mask_column),
    integer("RequestType", "1 pre-route, 2 blind transfer, 3 announced transfer, 6 post-route."),
    integer("RouterQueueTime", "Seconds in the queue."),
    integer("RouterErrorCode", "0 for none, and 448 for an abandon."),
    integer("TargetType", "How routing ended: 14 the caller left, 15 released."),
    integer("RequeryResult", "Why the router was asked again."),
    integer("ScriptID", "The routing script."),
    integer("FinalObjectID", "The script's last node."),
    integer("VruProgress", "How far the caller got in the IVR."),
    required=(),
    identity=(*_ROUTER_KEYS, "CallTypeID", "RouterErrorCode", "RouterQueueTime"),
)
AGENT_EVENT_DETAIL = _declare_detail(
    "Agent_Event_Detail",
    "One login, logout or not-ready interval of an agent at a Cisco source.",
    integer("SkillTargetID", "The agent."),
    timestamp("LoginDateTime", "The session's start, in the central controller's time."),
    integer("Event", "1 login, 2 logout, 3 not ready."),
    integer("Duration", "The seconds of the session or of the not-ready interval."),
    integer("ReasonCode", "The reason, in Reason_Code."),
    required=("SkillTargetID", "Event"),
    identity=("SkillTargetID", "MRDomainID", "Event", "Duration", "ReasonCode"),
)
DETAIL_TABLES = (TERMINATION_CALL_DETAIL, ROUTE_CALL_DETAIL, AGENT_EVENT_DETAIL)

_NAME = nonpersonal_text("EnterpriseName", "Its name.")
_DESCRIPTION = nonpersonal_text("Description", "Its description.")
_DELETED = nonpersonal_text("Deleted", "Y or N.")
_TARGET = (
    integer("ServiceLevelThreshold", "The seconds within which an answer is in time."),
    integer("ServiceLevelType", "How its service level treats abandons: 1, 2 or 3."),
    integer("BucketIntervalID", "The bounds of its buckets."),
)
AGENT = _declare_names(
    "Agent",
    "One agent",
    integer("SkillTargetID", "Its id."),
    integer("PersonID", "The person."),
    personal_text("EnterpriseName", "Its name.", None),
    personal_text("PeripheralNumber", "Its login number.", None),
    personal_text("PeripheralName", "Its name on the switch.", None),
    integer("PeripheralID", "The switch."),
    integer("AgentDeskSettingsID", "Its desk settings."),
    nonpersonal_text("SupervisorAgent", "Y or N."),
    nonpersonal_text("UserDeletable", "Y or N."),
    _DELETED,
)
PERSON = _declare_names(
    "Person",
    "One person",
    integer("PersonID", "Its id."),
    personal_text("FirstName", "The first name.", None),
    personal_text("LastName", "The last name.", None),
    personal_text("LoginName", "The user name.", None),
    _DELETED,
)
CALL_TYPE = _declare_names(
    "Call_Type",
    "One call type",
    integer("CallTypeID", "Its id."),
    *(_NAME, _DESCRIPTION, *_TARGET, _DELETED),
)
SKILL_GROUP = _declare_names(
    "Skill_Group",
    "One skill group",
    integer("SkillTargetID", "Its id."),
    nonpersonal_text("PeripheralName", "Its name on the switch."),
    integer("MRDomainID", "The medium."),
    integer("PrecisionQueueID", "The precision queue that it belongs to."),
    integer("BaseSkillTargetID", "The skill group of which it is a subgroup."),
    integer("Priority", "A subgroup's priority."),
    integer("DefaultEntry", "1 for a default skill group."),
    *(_NAME, _DESCRIPTION, *_TARGET, _DELETED),
)
PRECISION_QUEUE = _declare_names(
    "Precision_Queue",
    "One precision queue",
    integer("PrecisionQueueID", "Its id."),
    *(_NAME, _DESCRIPTION, *_TARGET, _DELETED),
)
BUCKET_INTERVALS = _declare_names(
    "Bucket_Intervals",
    "One set of bucket bounds",
    integer("BucketIntervalID", "Its id."),
    *(integer(f"IntervalUpperBound{n}", f"The bound of bucket {n}.") for n in range(1, BUCKETS)),
)
REASON_CODE = _declare_names(
    "Reason_Code",
    "One reason for a state",
    integer("ReasonCodeID", "Its id."),
    integer("ReasonCode", "The code that Agent_Event_Detail has."),
    nonpersonal_text("ReasonText", "Its name."),
    *(_DESCRIPTION, _DELETED),
)
AGENT_TEAM = _declare_names(
    "Agent_Team",
    "One team",
    integer("AgentTeamID", "Its id."),
    integer("PriSupervisorSkillTargetID", "Its supervisor."),
    *(_NAME, _DESCRIPTION),
)
AGENT_TEAM_MEMBER = _declare_names(
    "Agent_Team_Member",
    "One member of a team",
    integer("AgentTeamID", "The team."),
    integer("SkillTargetID", "The agent."),
    key_count=2,
)
SKILL_GROUP_MEMBER = _declare_names(
    "Skill_Group_Member",
    "One member of a skill group",
    integer("SkillGroupSkillTargetID", "The skill group."),
    integer("AgentSkillTargetID", "The agent."),
    key_count=2,
)
AGENT_DESK_SETTINGS = _declare_names(
    "Agent_Desk_Settings",
    "One set of desk settings",
    integer("AgentDeskSettingsID", "Its id."),
    *(_NAME, _DESCRIPTION),
    integer("RingNoAnswerTime", "The seconds that a call rings."),
    integer("WorkModeTimer", "The most seconds of wrap-up."),
    integer("LogoutNonActivityTime", "The idle seconds before a logout."),
)
NAME_TABLES = tuple(table for table in SITE_TABLES if not table.time)

OBJECTS = Table(
    "STG_UCCE_OBJECT",
    "One object of a Cisco source, with the DBID that stands for it in GIDB.",
    "gidb_configuration",
    (SOURCE, "KIND", "SITE_ID"),
    (
        nonpersonal_text("KIND", "agent, team, call type, menu, skill group, skill or ending."),
        integer("SITE_ID", "Its id at the source."),
        integer("DBID", "Its DBID."),
        integer("KEPT_ID", "SITE_ID, unless an earlier source has that id; then null."),
        *_ORIGIN,
        *AUDIT,
    ),
)
INCOMPLETE_CALLS = Table(
    "STG_UCCE_INCOMPLETE_CALL",
    "One routed call of a Cisco source whose outcome is in a row that has not arrived.",
    "gidb",
    (SOURCE, CALL_KEY),
    (
        bigint(CALL_KEY, "Its two router keys as one number."),
        integer("MRDomainID", "The medium; 1 is voice."),
        bigint("START_TS", "Its start."),
        bigint("END_TS", "The end of its last row, once it is closed; null while it is awaited."),
        *_ORIGIN,
        *AUDIT,
    ),
    "START_TS",
    "END_TS",
    is_raw_input=True,
)
TABLES = (*SITE_TABLES, OBJECTS, INCOMPLETE_CALLS)
