"""GIDB: the mart's copies of IDB tables. Every kind of source is turned into these rows."""

import polars as pl

from infomart_assets.model.core.idb_tables import (
    SOURCE,
    SOURCE_COLUMN,
    declare_config_table,
    declare_event_table,
    declare_link_table,
    declare_snapshot_table,
    declare_times,
)
from infomart_assets.model.core.personal_data import Masker, nonpersonal_text, personal_text
from infomart_assets.model.core.unknown_phases import UNKNOWN_PHASES
from resources.table import AUDIT, Table, bigint, integer, numeric, utc_timestamp

STARTED = declare_times("CREATED", "Its start")
ENDED = declare_times("TERMINATED", "Its end, if it has ended")
ADDED = declare_times("ADDED", "When it happened")
NAME = nonpersonal_text("NAME", "Its name.")
TENANTID = integer("TENANTID", "The tenant's DBID.")
SWITCHID = integer("SWITCHID", "The switch's DBID.")
AGENTID = integer("AGENTID", "The agent's DBID; 0 or null for none.")
ENDPOINTID = integer("ENDPOINTID", "The device's DBID.")
PLACEID = integer("PLACEID", "The place's DBID.")
GROUPID = integer("GROUPID", "The group's DBID.")
CALLID = nonpersonal_text("CALLID", "The call.")
PARTYID = nonpersonal_text("PARTYID", "The party.")
LOGINSESSIONID = nonpersonal_text("LOGINSESSIONID", "The login session.")
MEDIATYPE = integer("MEDIATYPE", "1 voice, 2 e-mail, 3 chat, 1000 open media.")
_PARTY_CHANGE = (
    integer("STATE", "0 gone, 1 initiated, 2 alerting, 3 connected, 4 held, 5 queued, 6 failed."),
    integer("PREVSTATE", "The state before."),
    integer("CCEVENT", "The call-control event."),
    integer("CCEVENTCAUSE", "The event's cause."),
    nonpersonal_text("PARENTPARTYID", "The earlier party that led to this one."),
    integer("PARENTLINKTYPE", "The kind of relation to that party."),
)
_MEDIUM_NAME = nonpersonal_text("GSYS_EXT_VCH1", "For open media, the medium's name.")
_KEYNAME = nonpersonal_text("KEYNAME", "The key.")
PAIR = (_KEYNAME, personal_text("VALUE", "Its value.", Masker.mask_attached_value))


def _mask_dialled_number(masker: Masker, name: str) -> pl.Expr:
    """What an inbound caller dialled is the centre's number, which reports group by."""
    is_inbound = pl.col("CALLTYPE").is_in(masker.codes.call_inbound).fill_null(False)
    return masker.mask_column(name, ~is_inbound)


def _mask_external_device(masker: Masker, name: str) -> pl.Expr:
    return masker.mask_column(name, pl.col("TYPE").is_in(masker.codes.party_external))


GC_TENANT = declare_config_table("GC_TENANT", "tenant", NAME)
GC_SWITCH = declare_config_table(
    "GC_SWITCH", "switch", TENANTID, NAME, integer("TYPE", "The kind of switch.")
)
GC_AGENT = declare_config_table(
    "GC_AGENT",
    "person",
    TENANTID,
    personal_text("USERNAME", "The user name.", None),
    personal_text("FIRSTNAME", "The first name.", None),
    personal_text("LASTNAME", "The last name.", None),
    personal_text("EMPLOYEEID", "The employee number.", None),
    personal_text("EMAIL", "The e-mail address.", None),
    integer("TYPE", "1 not an agent, 2 agent."),
    PLACEID,
)
GC_ENDPOINT = declare_config_table(
    "GC_ENDPOINT",
    "device (DN)",
    TENANTID,
    SWITCHID,
    nonpersonal_text("DN", "Its number or name on the switch."),
    nonpersonal_text("NAME", "Its alias."),
    integer("TYPE", "1 extension, 2 position, 3 ACD queue, 4 routing point, 5 virtual queue."),
)
GC_GROUP = declare_config_table(
    "GC_GROUP",
    "group",
    TENANTID,
    NAME,
    integer("TYPE", "1 agents, 2 places, 3 devices."),
    integer("DNGROUPTYPE", "For devices: 2 queues, 3 routing points."),
    nonpersonal_text("SCRIPT", "A virtual group's expression."),
)
GC_PLACE = declare_config_table("GC_PLACE", "place", TENANTID, NAME)
GC_SKILL = declare_config_table("GC_SKILL", "skill", TENANTID, NAME)
GCX_GROUP_AGENT = declare_link_table(
    "GCX_GROUP_AGENT", "One spell of an agent in a group.", GROUPID, AGENTID
)
GCX_GROUP_ENDPOINT = declare_link_table(
    "GCX_GROUP_ENDPOINT", "One spell of a device in a group.", GROUPID, ENDPOINTID
)
GCX_SKILL_LEVEL = declare_link_table(
    "GCX_SKILL_LEVEL",
    "One spell of an agent holding a skill at one level.",
    integer("SKILLID", "The skill's DBID."),
    AGENTID,
    integer("SLEVEL", "The level."),
)
G_DICTIONARY = declare_snapshot_table(
    "G_DICTIONARY",
    "One code of the IDB, with its name.",
    integer("DTYPE", "The list that the code belongs to."),
    integer("DID", "The code."),
    NAME,
    key=("DTYPE", "DID"),
)
DATA_SESSIONS = {
    provider: declare_snapshot_table(
        f"G_DSS_{provider}_PROVIDER",
        f"One connection of an ICON to a server, for {subject}.",
        integer("DSS_ID", "The data session."),
        integer("ICON_DBID", "The ICON."),
        integer("DS_DBID", "The server."),
        integer("DS_DBID_PRIM", "The server's primary."),
        integer("DS2_DBID", "The server's switch."),
        integer("DS_TYPE", "1 T-Server, 2 Interaction Server, 3 outbound, 4 configuration."),
        integer("DSCONN_TYPE", "1 first connection, 2 and above a reconnection."),
        utc_timestamp("ICON_STIME", "ICON's start."),
        utc_timestamp("ICON_ETIME", "ICON's shutdown."),
        utc_timestamp("DSCONN_STIME", "When the connection was made."),
        utc_timestamp("DSCONN_ETIME", "When it was lost."),
        utc_timestamp("FEVENT_DSTIME", "The first event stored."),
        utc_timestamp("LEVENT_DSTIME", "The latest event stored."),
        bigint("NODATA_IUTC", "The latest heartbeat of an idle connection."),
        key=("DSS_ID", "ICON_DBID"),
    )
    for provider, subject in (
        ("CFG", "configuration"),
        ("GCC", "calls"),
        ("GLS", "logins"),
        ("GUD", "attached data"),
    )
}

G_CALL = declare_event_table(
    "G_CALL",
    "One call, as it last stood.",
    CALLID,
    nonpersonal_text("PARENTCALLID", "For a consultation, the call that it was made from."),
    nonpersonal_text("MERGECALLID", "The call that this one was merged into."),
    integer("MERGETYPE", "1 transfer, 2 conference."),
    nonpersonal_text("CONNID", "The connection id."),
    numeric("CONNIDNUM", "The connection id as a number."),
    nonpersonal_text("IRID", "Its interaction record."),
    nonpersonal_text("ROOTIRID", "Shared by the calls of one interaction."),
    integer("STATE", "1 active, 2 ended."),
    integer("CALLTYPE", "1 internal, 2 inbound, 3 outbound, 4 consultation."),
    MEDIATYPE,
    SWITCHID,
    TENANTID,
    personal_text("CALLANI", "The caller's number.", Masker.mask_column),
    personal_text("CALLDNIS", "The number dialled.", _mask_dialled_number),
    *STARTED,
    *ENDED,
    _MEDIUM_NAME,
    bigint("RECORD_DIGEST", "For a call from a file: tells a corrected record from a repeat."),
    UNKNOWN_PHASES,
    key=("CALLID",),
    time="CREATED_TS",
    end="TERMINATED_TS",
)
G_IR = declare_event_table(
    "G_IR",
    "One interaction record, as it last stood.",
    nonpersonal_text("IRID", "The record."),
    integer("STATE", "1 active, 2 ended."),
    nonpersonal_text("PARENTIRID", "The record that this one was merged into."),
    nonpersonal_text("ROOTIRID", "The first record of the interaction."),
    nonpersonal_text("ROOTCALLID", "The call that began it."),
    TENANTID,
    *STARTED,
    *ENDED,
    key=("IRID",),
    time="CREATED_TS",
    end="TERMINATED_TS",
)
G_CALL_HISTORY = declare_event_table(
    "G_CALL_HISTORY",
    "One change of a call.",
    CALLID,
    integer("CSEQ", "Its order within the call."),
    integer("CHANGETYPE", "1 created, 2 ended, 3 merged."),
    nonpersonal_text("REFID", "The call that it was merged into."),
    *ADDED,
    key=("CHID", "CALLID"),
    time="ADDED_TS",
    sequence="CHID",
)
G_PARTY = declare_event_table(
    "G_PARTY",
    "One participant in one call, as it last stood.",
    PARTYID,
    nonpersonal_text("PARTYGUID", "Stays the same when the participant moves to another call."),
    CALLID,
    integer("TYPE", "1 a configured device, 2 external."),
    integer("PROLE", "1 originator, 2 destination."),
    *_PARTY_CHANGE,
    ENDPOINTID,
    personal_text("ENDPOINTDN", "The device's name or number.", _mask_external_device),
    integer("ENDPOINTTYPE", "The kind of device, as in GIDB_GC_ENDPOINT."),
    AGENTID,
    TENANTID,
    *STARTED,
    *ENDED,
    key=("PARTYID",),
    time="CREATED_TS",
    end="TERMINATED_TS",
    required=("CALLID",),
)
G_PARTY_HISTORY = declare_event_table(
    "G_PARTY_HISTORY",
    "One change of a party's state.",
    PARTYID,
    integer("PSEQ", "Its order within the party."),
    integer("CSEQ", "Its order within the call."),
    integer("CHANGETYPE", "1 created, 2 ended, 3 state changed."),
    *_PARTY_CHANGE,
    *ADDED,
    key=("PHID", "PARTYID"),
    time="ADDED_TS",
    sequence="PHID",
)
G_IS_LINK = declare_event_table(
    "G_IS_LINK",
    "One side of a link between calls at two sites.",
    nonpersonal_text("LINKID", "The same on both sides."),
    CALLID,
    integer("ISLINKTYPE", "2 the sending side, 3 the receiving side."),
    nonpersonal_text("REMOTELOCATION", "The other switch's name."),
    integer("STATE", "1 active, 2 unused, 3 failed."),
    *declare_times("INITIATED", "Its start"),
    *ENDED,
    *declare_times("LASTCHANGE", "Its last change"),
    key=("ID", "LINKID"),
    time="INITIATED_TS",
    required=("CALLID",),
)
G_VIRTUAL_QUEUE = declare_event_table(
    "G_VIRTUAL_QUEUE",
    "One stay in a virtual queue.",
    nonpersonal_text("VQID", "The stay."),
    integer("VQDNID", "The virtual queue's DBID."),
    nonpersonal_text("VQDN", "Its name."),
    integer("VQSWITCHID", "Its switch."),
    integer("VQTENANTID", "Its tenant."),
    nonpersonal_text("ORIGCALLID", "The call that entered."),
    integer("ORIGDNID", "The routing point that it waited on."),
    nonpersonal_text("DISTCALLID", "The call as it was distributed."),
    integer("TARGETDNID", "The device that it went to."),
    nonpersonal_text("TARGETDN", "That device's name."),
    integer("TARGETAGENTID", "The agent that it went to."),
    integer("STATUS", "13 diverted, 1 cleared, 8 queued."),
    integer("CAUSE", "1 normal, 2 abandoned; 101 and above are extended results."),
    MEDIATYPE,
    *STARTED,
    *ENDED,
    key=("ID", "ORIGCALLID"),
    time="CREATED_TS",
    end="TERMINATED_TS",
)
G_ROUTE_RESULT = declare_event_table(
    "G_ROUTE_RESULT",
    "One routing decision.",
    CALLID,
    nonpersonal_text("PARTYID", "The routing point's party."),
    ENDPOINTID,
    integer("RTARGETTYPESELECTED", "0 agent, 1 place, 2 agent group, 3 place group."),
    nonpersonal_text("RTARGETRULESELECTED", "The rule that chose the target."),
    nonpersonal_text("RTARGETOBJECTSELECTED", "The target as the strategy named it."),
    personal_text("RTARGETAGENTSELECTED", "The agent chosen.", None),
    nonpersonal_text("RTARGETPLACESELECTED", "The place chosen."),
    nonpersonal_text("RREQUESTEDSKILLCOMBINATION", "The skills asked for."),
    nonpersonal_text("RSTRATEGYNAME", "The strategy."),
    integer("RESULT", "1 success, 2 failure."),
    *STARTED,
    key=("ID", "CALLID"),
    time="CREATED_TS",
)
G_USERDATA_HISTORY = declare_event_table(
    "G_USERDATA_HISTORY",
    "One change of a key attached to a call.",
    CALLID,
    nonpersonal_text("PARTYID", "The party that changed it, if known."),
    integer("CSEQ", "Its order among the call's party changes."),
    integer("CHANGETYPE", "1 present at creation, 2 added, 3 updated, 4 deleted, 5 final."),
    integer("TYPE", "1 user data, 2 reasons, 3 extensions."),
    *PAIR,
    TENANTID,
    *ADDED,
    key=("ID", "CALLID"),
    time="ADDED_TS",
)
G_LOGIN_SESSION = declare_event_table(
    "G_LOGIN_SESSION",
    "One login of an agent.",
    LOGINSESSIONID,
    AGENTID,
    integer("STATE", "1 open, 0 closed."),
    integer("PRIMARYDEVICEID", "The first device logged in to."),
    PLACEID,
    SWITCHID,
    TENANTID,
    nonpersonal_text("GSYS_EXT_VCH1", "Where the agent logged in from."),
    *STARTED,
    *ENDED,
    key=("LOGINSESSIONID",),
    time="CREATED_TS",
    end="TERMINATED_TS",
)
GX_SESSION_ENDPOINT = declare_event_table(
    "GX_SESSION_ENDPOINT",
    "One device and queue within a login.",
    LOGINSESSIONID,
    AGENTID,
    ENDPOINTID,
    integer("ENDPOINTTYPE", "The kind of device."),
    integer("QUEUEID", "The queue logged in to."),
    PLACEID,
    integer("STATE", "1 open, 0 closed."),
    MEDIATYPE,
    _MEDIUM_NAME,
    *STARTED,
    *ENDED,
    key=("ID", "LOGINSESSIONID"),
    time="CREATED_TS",
    end="TERMINATED_TS",
)
G_AGENT_STATE_HISTORY = declare_event_table(
    "G_AGENT_STATE_HISTORY",
    "One change of an agent's state on a device.",
    LOGINSESSIONID,
    AGENTID,
    ENDPOINTID,
    PLACEID,
    integer("SEQ", "Its order within the login."),
    integer("TYPE", "5 state change, 6 pending-state change."),
    integer("STATE", "0 logged off, 1 logged in, 2 not ready, 3 ready, 4 wrap-up, 5 busy."),
    integer("PREVSTATE", "The state before."),
    integer("WORKMODE", "The work mode."),
    nonpersonal_text("PARTYID", "The party that a busy or wrap-up state belongs to."),
    MEDIATYPE,
    _MEDIUM_NAME,
    *ADDED,
    key=("ID", "LOGINSESSIONID"),
    time="ADDED_TS",
)
G_AGENT_STATE_RC = declare_event_table(
    "G_AGENT_STATE_RC",
    "One spell of a reason given for an agent's state.",
    nonpersonal_text("SESSIONID", "The login session."),
    ENDPOINTID,
    integer("AGENTSTATE", "The state that it explains."),
    integer("WORKMODE", "The work mode."),
    integer("HWFLAG", "1 for a hardware reason, 0 for a software one."),
    _KEYNAME,
    nonpersonal_text("VALUE", "Its value."),
    *STARTED,
    *ENDED,
    key=("ID", "SESSIONID"),
    time="CREATED_TS",
    end="TERMINATED_TS",
)

STG_REJECTS = Table(
    "STG_REJECTS",
    "One source row that was set aside, and why.",
    "gidb",
    (SOURCE, "ORIGIN_ID", "POSITION"),
    (
        SOURCE_COLUMN,
        nonpersonal_text("ORIGIN", "The file or table."),
        nonpersonal_text(
            "ORIGIN_ID", "The table, or a digest of the file, which no renaming changes."
        ),
        nonpersonal_text("POSITION", "The line, or the row's key."),
        nonpersonal_text("RULE", "The rule that it broke."),
        # The caller's number cannot be identified in a rejected record.
        personal_text("CONTENT", "The row.", Masker.mask_column, record_format="text"),
        *AUDIT,
    ),
    is_raw_input=True,
)
