"""Agent activity: sessions, states and reasons, and agents' states on each interaction."""

from dataclasses import replace
from itertools import product

import polars as pl

from infomart_assets.model.core import dimensions, gidb
from infomart_assets.model.core.dimensions import (
    PURGE_FLAG,
    TENANT_KEY,
    UNKNOWN,
    declare_coded,
    declare_dimension,
)
from infomart_assets.model.core.facts import (
    CLIPS,
    GROUP_COMBINATION_KEY,
    INTERACTION_RESOURCE_FACT,
    INTERACTION_TYPE_KEY,
    MEDIA_TYPE_KEY,
    START_KEY,
    TIME,
    declare_count,
    declare_fact,
    declare_key,
)
from infomart_assets.model.core.idb_tables import SOURCE, declare_config_table, declare_event_table
from infomart_assets.model.core.personal_data import Masker, nonpersonal_text, personal_text
from infomart_assets.model.core.quality import WATERMARKS
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, make_integer_parser, parse_boolean
from resources.table import AUDIT, Column, Table, bigint, integer, text

RANKED_STATES = {"ACW": "AfterCallWork", "NOT_READY": "NotReady", "BUSY": "Busy", "READY": "Ready"}


def _parse_priority(value: str) -> tuple[str, ...]:
    names = [name.strip().upper() for name in value.split(",")]
    if sorted(names) != sorted(RANKED_STATES):
        raise ValueError(f"expected each of {', '.join(RANKED_STATES)} once, the highest first.")
    return tuple(RANKED_STATES[name] for name in names)


STATE_PRIORITY = Option(
    "gim-etl",
    "sm-resource-state-priority",
    ",".join(RANKED_STATES),
    _parse_priority,
    "Which state wins when an agent's devices for one medium disagree, the highest first.",
)
MAX_STATE_DURATION = Option(
    "gim-etl",
    "max-state-duration",
    "14400",
    make_integer_parser(1),
    "Seconds without a change of state after which a login with no known logout is closed.",
)
MAX_SESSION_HOURS = Option(
    "gim-etl",
    "max-session-duration-in-hours",
    "24",
    make_integer_parser(1, 24 * 366),
    "Hours after which a login with no known logout is closed, unless its state changes later.",
)
MAX_INACTIVITY_DAYS = Option(
    "gim-etl",
    "max-login-inactivity-in-days",
    "14",
    make_integer_parser(1, 366),
    "Days without any activity after which a login is cut, even if its logout is known.",
)
VOICE_DND = Option(
    "gim-etl",
    "factor-dnd-into-sm-resource-states",
    "false",
    parse_boolean,
    "Count do-not-disturb on a telephone as NotReady.",
)
MULTIMEDIA_DND = Option(
    "gim-etl",
    "factor-dnd-into-sm-resource-states-mm",
    "true",
    parse_boolean,
    "Count do-not-disturb on a multimedia place as NotReady.",
)

GC_ACTION_CODE = declare_config_table(
    "GC_ACTION_CODE",
    "action code",
    gidb.TENANTID,
    gidb.NAME,
    nonpersonal_text("CODE", "The value that a reason carries."),
    integer("TYPE", "The kind of action that it explains."),
)
G_DND_HISTORY = declare_event_table(
    "G_DND_HISTORY",
    "One switching on or off of do-not-disturb, on a device or a multimedia place.",
    gidb.LOGINSESSIONID,
    gidb.AGENTID,
    gidb.ENDPOINTID,
    integer("STATE", "1 on, 0 off."),
    *gidb.ADDED,
    key=("ID", "LOGINSESSIONID"),
    time="ADDED_TS",
)

AGENT_LOCATION = declare_dimension(
    "AGENT_LOCATION",
    "One location that agents log in from.",
    integer("AGENT_LOCATION_KEY", "Its key."),
    text("AGENT_LOCATION_STRING", "The location, as the login gave it."),
    upstream=(gidb.G_LOGIN_SESSION,),
)
RESOURCE_STATE_REASON = declare_dimension(
    "RESOURCE_STATE_REASON",
    "One reason that an agent gave for a state.",
    integer("RESOURCE_STATE_REASON_KEY", "Its key."),
    TENANT_KEY,
    *declare_coded("REASON_TYPE", "Hardware or Software."),
    text("HARDWARE_REASON", "The code that the telephone sent."),
    text("SOFTWARE_REASON_KEY", "The key that the desktop sent, such as ReasonCode."),
    text("SOFTWARE_REASON_VALUE", "That key's value."),
    *declare_coded("WORKMODE", "Such as AgentAuxWork."),
    PURGE_FLAG,
    upstream=(gidb.G_AGENT_STATE_RC,),
)
INTERACTION_RESOURCE_STATE = declare_dimension(
    "INTERACTION_RESOURCE_STATE",
    "One state that a resource can be in on an interaction.",
    integer("INTERACTION_RESOURCE_STATE_KEY", "Its key."),
    *declare_coded("STATE_NAME", "Initiate, Alert, Connect, Hold or Wrap."),
    *declare_coded("STATE_ROLE", "Initiator or Receiver."),
    *declare_coded(
        "STATE_DESCRIPTOR", "Inbound, Internal, Outbound, Outbound_OCS, Consult or Unknown."
    ),
    PURGE_FLAG,
)
INTERACTION_STATES = pl.DataFrame(
    [
        (number, *state)
        for number, state in enumerate(
            product(
                ("Initiate", "Alert", "Connect", "Hold", "Wrap"),
                ("Initiator", "Receiver"),
                ("Inbound", "Internal", "Outbound", "Outbound_OCS", "Consult", "Unknown"),
            ),
            1,
        )
    ],
    ["INTERACTION_RESOURCE_STATE_KEY", "STATE_NAME", "STATE_ROLE", "STATE_DESCRIPTOR"],
    orient="row",
)

_AGENT = (
    TENANT_KEY,
    MEDIA_TYPE_KEY,
    declare_key("RESOURCE_KEY", "The agent.", dimensions.RESOURCE, UNKNOWN),
)
_PLACE = declare_key("PLACE_KEY", "The agent's place.", dimensions.PLACE)
_PRIMARY_DEVICE = declare_key(
    "PRIMARY_MEDIA_RESOURCE_KEY", "The session's first device.", dimensions.RESOURCE
)
_LOCATION = declare_key("AGENT_LOCATION_KEY", "Where the agent logged in.", AGENT_LOCATION)
_STATE = declare_key("RESOURCE_STATE_KEY", "The state.", dimensions.RESOURCE_STATE, UNKNOWN)
_SESSION_LINK = (
    bigint("SM_RES_SESSION_FACT_KEY", "Its session."),
    bigint("SM_RES_SESSION_FACT_SDT_KEY", f"The session's {START_KEY}."),
)


def _declare_interval_fact(
    name: str, description: str, *columns: Column, upstream: tuple[Table, ...]
) -> Table:
    duration = declare_count(
        "TOTAL_DURATION", "Its seconds; while open, up to its source's watermark."
    )
    all_columns = (
        bigint(f"{name}_KEY", "Its id."),
        *_AGENT,
        *columns,
        *TIME,
        duration,
        *CLIPS,
        PURGE_FLAG,
    )
    return replace(declare_fact(name, description, *all_columns, upstream=upstream), end="END_TS")


STG_AGENT_LOGIN = Table(
    "STG_AGENT_LOGIN",
    "One login of an agent to one device or medium, with its end settled. Sessions join these.",
    "facts",
    (SOURCE, "LOGINSESSIONID", "MEDIUM", "ENDPOINTID", "START_TS"),
    (
        integer(SOURCE, "Its source, in CTL_DS."),
        gidb.LOGINSESSIONID,
        gidb.AGENTID,
        text("MEDIUM", "The source's number for the medium, or an open medium's name."),
        integer("ENDPOINTID", "The device's DBID; 0 for multimedia."),
        *_AGENT,
        _PRIMARY_DEVICE,
        _PLACE,
        _LOCATION,
        bigint("START_TS", "Its start."),
        bigint("UNTIL_TS", "Its end; while open, the second after its source's watermark."),
        declare_count("ACTIVE_FLAG", "1 while it is open."),
        bigint("LOGOUT_TS", "Its logout, if known; or its last activity before a long gap."),
        bigint("LAST_STATE_TS", "Without a logout: its last state other than logged off."),
        bigint("LOGGED_OFF_TS", "Without a logout: its last state of logged off."),
        *AUDIT,
    ),
    time="START_TS",
    end="LOGOUT_TS",
    upstream=(gidb.G_LOGIN_SESSION.name, gidb.GX_SESSION_ENDPOINT.name),
)
SM_RES_SESSION_FACT = _declare_interval_fact(
    "SM_RES_SESSION_FACT",
    "One unbroken login of an agent for one medium, from the first device in to the last out.",
    GROUP_COMBINATION_KEY,
    _PRIMARY_DEVICE,
    _PLACE,
    _LOCATION,
    upstream=(STG_AGENT_LOGIN,),
)
SM_RES_STATE_FACT = _declare_interval_fact(
    "SM_RES_STATE_FACT",
    "One stretch of a session in one state, which is the highest among the agent's devices.",
    GROUP_COMBINATION_KEY,
    _STATE,
    _PRIMARY_DEVICE,
    _PLACE,
    *_SESSION_LINK,
    integer("ORDINAL_IN_SECOND", "Its order among the states that began in that second, from 1."),
    upstream=(SM_RES_SESSION_FACT, gidb.G_AGENT_STATE_HISTORY, G_DND_HISTORY),
)
SM_RES_STATE_REASON_FACT = _declare_interval_fact(
    "SM_RES_STATE_REASON_FACT",
    "One stretch of a state for which the agent gave one reason.",
    GROUP_COMBINATION_KEY,
    _STATE,
    declare_key("RESOURCE_STATE_REASON_KEY", "The reason.", RESOURCE_STATE_REASON, UNKNOWN),
    *_SESSION_LINK,
    bigint("SM_RES_STATE_FACT_KEY", "Its state's fact."),
    bigint("SM_RES_STATE_FACT_SDT_KEY", f"That fact's {START_KEY}."),
    upstream=(SM_RES_STATE_FACT, gidb.G_AGENT_STATE_RC),
)
IXN_RESOURCE_STATE_FACT = _declare_interval_fact(
    "IXN_RESOURCE_STATE_FACT",
    "One stretch that a handling resource spent in one state on one interaction.",
    declare_key("MEDIA_RESOURCE_KEY", "The device used.", dimensions.RESOURCE, UNKNOWN),
    _PLACE,
    declare_key(
        "INTERACTION_RESOURCE_STATE_KEY", "The state.", INTERACTION_RESOURCE_STATE, UNKNOWN
    ),
    INTERACTION_TYPE_KEY,
    bigint("INTERACTION_RESOURCE_ID", "Its resource fact."),
    bigint("INTERACTION_RESOURCE_SDT_KEY", f"That fact's {START_KEY}."),
    text("PHASE", "The resource fact's duration that it counts in, such as CONS_RCV_TALK."),
    personal_text(
        "TARGET_ADDRESS", "In the state Initiate, the number dialled.", Masker.mask_column
    ),
    upstream=(INTERACTION_RESOURCE_FACT,),
)

TABLES = (
    AGENT_LOCATION,
    RESOURCE_STATE_REASON,
    INTERACTION_RESOURCE_STATE,
    STG_AGENT_LOGIN,
    SM_RES_SESSION_FACT,
    SM_RES_STATE_FACT,
    SM_RES_STATE_REASON_FACT,
    IXN_RESOURCE_STATE_FACT,
)


AGENT_ACTIVITY = "agent-activity"
"""The stage that builds sessions, states and reasons."""
OPEN_LOGINS = "open-logins"
"""The stage that extends the durations of open facts when only a watermark has advanced."""
SUBJECT = SubjectArea(
    inputs={
        AGENT_ACTIVITY: (
            gidb.G_LOGIN_SESSION,
            gidb.GX_SESSION_ENDPOINT,
            gidb.G_AGENT_STATE_HISTORY,
            gidb.G_AGENT_STATE_RC,
            G_DND_HISTORY,
        ),
        OPEN_LOGINS: (WATERMARKS,),
    },
    fixed_rows=lambda _: {INTERACTION_RESOURCE_STATE: INTERACTION_STATES},
    options=(
        STATE_PRIORITY,
        MAX_STATE_DURATION,
        MAX_SESSION_HOURS,
        MAX_INACTIVITY_DAYS,
        VOICE_DND,
        MULTIMEDIA_DND,
    ),
    tables=lambda _: TABLES,
)
