"""The dimensions that interaction facts reference."""

from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.model.core.personal_data import with_custom_mask
from infomart_assets.model.core.subject_area import SubjectArea
from resources.table import AUDIT, Column, Table, bigint, integer, text, utc_timestamp

UNKNOWN = -1
NO_VALUE = -2

TENANT_KEY = integer("TENANT_KEY", "The tenant.", UNKNOWN, "TENANT")
PURGE_FLAG = integer("PURGE_FLAG", "Reserved; 0.", 0)
LIFETIME_COLUMNS = (
    bigint("START_TS", "When the object was created."),
    bigint("END_TS", "When it was deleted; null while it exists."),
)


def declare_dimension(
    name: str,
    description: str,
    *columns: Column,
    key_columns: int = 1,
    upstream: tuple[Table, ...] = (),
) -> Table:
    """Returns a dimension whose key is its first `key_columns` columns."""
    key = tuple(column.name for column in columns[:key_columns])
    sources = tuple(table.name for table in upstream)
    return Table(name, description, "dimensions", key, (*columns, *AUDIT), upstream=sources)


def declare_coded(name: str, description: str) -> tuple[Column, Column]:
    return text(name, description), text(f"{name}_CODE", f"{name} in capitals.")


def declare_config_dimension(name: str, kind: str, source: Table) -> Table:
    return declare_dimension(
        name,
        f"One {kind}.",
        integer(f"{name}_KEY", "Its DBID."),
        TENANT_KEY,
        text(f"{name}_NAME", "Its name."),
        integer(f"{name}_CFG_DBID", "Its DBID."),
        *LIFETIME_COLUMNS,
        upstream=(source,),
    )


TENANT = declare_dimension(
    "TENANT",
    "One tenant.",
    integer("TENANT_KEY", "Its DBID."),
    text("TENANT_NAME", "Its name."),
    integer("TENANT_CFG_DBID", "Its DBID."),
    *LIFETIME_COLUMNS,
    upstream=(gidb.GC_TENANT,),
)
RESOURCE = declare_dimension(
    "RESOURCE_",
    "One agent, queue, routing point or other device. A deleted one keeps its row.",
    integer("RESOURCE_KEY", "Its key."),
    TENANT_KEY,
    *declare_coded("RESOURCE_TYPE", "Agent, Queue, RoutingPoint, IVRPort or Other."),
    text("RESOURCE_SUBTYPE", "Such as Agent, ACDQueue, VirtualQueue or Extension."),
    text("RESOURCE_NAME", "The user name, or the device's number or name."),
    text("RESOURCE_ALIAS", "The device's alias."),
    text("AGENT_NAME", "`Last, First (user name)`."),
    text("AGENT_FIRST_NAME", "The agent's first name."),
    text("AGENT_LAST_NAME", "The agent's last name."),
    text("EMPLOYEE_ID", "The agent's employee number."),
    text("EXTERNAL_RESOURCE_ID", "Reserved."),
    text("SWITCH_NAME", "The device's switch."),
    integer("SWITCH_DBID", "That switch's DBID."),
    text("IVR_NAME", "Reserved."),
    integer("RESOURCE_CFG_DBID", "Its DBID."),
    integer("RESOURCE_CFG_TYPE_ID", "2 for a device, 3 for a person."),
    integer("NETWORK_RESOURCE_FLAG", "Reserved; 0.", 0),
    utc_timestamp(
        "GMT_START_TIME", "When it was created; null while its configuration is awaited."
    ),
    utc_timestamp("GMT_END_TIME", "When it was deleted."),
    PURGE_FLAG,
    upstream=(gidb.GC_AGENT, gidb.GC_ENDPOINT, gidb.GC_SWITCH, gidb.G_PARTY),
)
PLACE = declare_config_dimension("PLACE", "place where an agent works", gidb.GC_PLACE)
SKILL = declare_config_dimension("SKILL", "skill", gidb.GC_SKILL)
GROUP = declare_dimension(
    "GROUP_",
    "One group of agents, places or devices.",
    integer("GROUP_KEY", "Its DBID."),
    TENANT_KEY,
    text("GROUP_NAME", "Its name."),
    *declare_coded("GROUP_TYPE", "Agent, Place, Queue, RoutingPoint and so on."),
    integer("GROUP_CFG_DBID", "Its DBID."),
    integer("GROUP_CFG_TYPE_ID", "1 agents, 2 places, 3 devices."),
    *LIFETIME_COLUMNS,
    upstream=(gidb.GC_GROUP,),
)
RESOURCE_GROUP_COMBINATION = declare_dimension(
    "RESOURCE_GROUP_COMBINATION",
    "One group within a set of groups. Joining it repeats a fact once per group.",
    integer("GROUP_COMBINATION_KEY", "The set."),
    integer("GROUP_KEY", "A group in it.", references="GROUP_"),
    TENANT_KEY,
    key_columns=2,
    upstream=(gidb.GCX_GROUP_AGENT, gidb.GCX_GROUP_ENDPOINT),
)
MEDIA_TYPE = declare_dimension(
    "MEDIA_TYPE",
    "One medium. 1 is voice, 2 e-mail and 3 chat.",
    integer("MEDIA_TYPE_KEY", "Its key."),
    *declare_coded("MEDIA_NAME", "Voice, Email, Chat and so on."),
    integer("IS_ONLINE", "1 if the customer waits on the line."),
)
INTERACTION_TYPE = declare_dimension(
    "INTERACTION_TYPE",
    "One direction and subtype. 1 is internal, 2 inbound and 3 outbound.",
    integer("INTERACTION_TYPE_KEY", "Its key."),
    *declare_coded("INTERACTION_TYPE", "Internal, Inbound, Outbound or Unknown."),
    *declare_coded("INTERACTION_SUBTYPE", "Unspecified for plain voice."),
    integer("IGNORE", "Reserved; 0.", 0),
)
TECHNICAL_DESCRIPTOR = declare_dimension(
    "TECHNICAL_DESCRIPTOR",
    "One combination of how a resource came to take part and how its part ended.",
    integer("TECHNICAL_DESCRIPTOR_KEY", "Its key."),
    *declare_coded("TECHNICAL_RESULT", "Such as Completed, Transferred or CustomerAbandoned."),
    *declare_coded("RESULT_REASON", "Such as AbandonedWhileQueued."),
    *declare_coded("RESOURCE_ROLE", "Such as RoutedTo, ReceivedTransfer or InitiatedConsult."),
    *declare_coded("ROLE_REASON", "Such as ConferenceJoined."),
)
RESOURCE_STATE = declare_dimension(
    "RESOURCE_STATE",
    "One state that an agent can be in.",
    integer("RESOURCE_STATE_KEY", "Its key."),
    *declare_coded("STATE_TYPE", "Ready, WorkingReady, NotReady, WorkingNotReady or Unknown."),
    *declare_coded("STATE_NAME", "Ready, Busy, NotReady, AfterCallWork, LoggedOnOnly or Unknown."),
)
ANCHOR_FLAG_BITS = {
    "FIRST_ENGAGE_FOR_AGENT_IXN": "this agent's first part in the interaction",
    "FIRST_REPLY_FOR_AGENT_IXN": "this agent's first reply in the interaction",
    "FIRST_ENGAGE_FOR_AGENT_THRD": "this agent's first part in the thread",
    "FIRST_REPLY_FOR_AGENT_THRD": "this agent's first reply in the thread",
    "FIRST_ENGAGE_THRD": "anyone's first part in the thread",
    "CUSTOMER_LEFT_FIRST": "a part that the customer left before the agent",
}
ANCHOR_FLAGS = declare_dimension(
    "ANCHOR_FLAGS",
    "One combination of flags, whose key is their bit mask.",
    integer("ANCHOR_FLAGS_KEY", "The bit mask."),
    *(integer(name, f"1 for {description}.") for name, description in ANCHOR_FLAG_BITS.items()),
)
DESCRIPTOR_COLUMNS = ("CUSTOMER_SEGMENT", "SERVICE_TYPE", "SERVICE_SUBTYPE", "BUSINESS_RESULT")
INTERACTION_DESCRIPTOR = declare_dimension(
    "INTERACTION_DESCRIPTOR",
    "One combination of the four standard business attributes.",
    integer("INTERACTION_DESCRIPTOR_KEY", "Its key."),
    TENANT_KEY,
    *(
        with_custom_mask(text(name, f"The attached value, or DEFAULT_{name}.", f"DEFAULT_{name}"))
        for name in DESCRIPTOR_COLUMNS
    ),
    PURGE_FLAG,
    upstream=(gidb.G_USERDATA_HISTORY,),
)
STRATEGY = declare_dimension(
    "STRATEGY",
    "One routing strategy.",
    integer("STRATEGY_KEY", "Its key."),
    TENANT_KEY,
    *declare_coded("STRATEGY_TYPE", "RoutingStrategy or Unspecified."),
    text("STRATEGY_NAME", "Its name."),
    PURGE_FLAG,
)
ROUTING_TARGET = declare_dimension(
    "ROUTING_TARGET",
    "One target that a strategy chose.",
    integer("ROUTING_TARGET_KEY", "Its key."),
    TENANT_KEY,
    *declare_coded("ROUTING_TARGET_TYPE", "Such as Agent Group or Skill Expression."),
    text("TARGET_OBJECT_SELECTED", "The target as the strategy named it."),
    text("AGENT_GROUP_NAME", "The agent group, if it was one."),
    text("PLACE_GROUP_NAME", "The place group, if it was one."),
    text("SKILL_EXPRESSION", "The skill expression, if it was one."),
    PURGE_FLAG,
)
REQUESTED_SKILL = declare_dimension(
    "REQUESTED_SKILL",
    "One skill within a set that a strategy asked for.",
    integer("SKILL_COMBINATION_KEY", "The set."),
    integer("SKILL_KEY", "A skill in it.", references="SKILL"),
    integer("SKILL_LEVEL", "The least level asked for."),
    TENANT_KEY,
    PURGE_FLAG,
    key_columns=2,
)
WORKBIN = declare_dimension(
    "WORKBIN",
    "One workbin.",
    integer("WORKBIN_KEY", "Its key."),
    text("WORKBIN_NAME", "Its name."),
)
STG_RESOURCE_GROUPS = declare_dimension(
    "STG_RESOURCE_GROUPS",
    "The set of groups that one agent or device is in, from one moment until its next row.",
    integer("RESOURCE_CFG_TYPE_ID", "2 for a device, 3 for a person."),
    integer("RESOURCE_CFG_DBID", "Its DBID."),
    bigint("START_TS", "The moment."),
    integer("GROUP_COMBINATION_KEY", "The set.", NO_VALUE, RESOURCE_GROUP_COMBINATION.name),
    key_columns=3,
    upstream=(gidb.GCX_GROUP_AGENT, gidb.GCX_GROUP_ENDPOINT),
)

TABLES = (
    TENANT,
    RESOURCE,
    PLACE,
    SKILL,
    GROUP,
    RESOURCE_GROUP_COMBINATION,
    MEDIA_TYPE,
    INTERACTION_TYPE,
    TECHNICAL_DESCRIPTOR,
    RESOURCE_STATE,
    ANCHOR_FLAGS,
    INTERACTION_DESCRIPTOR,
    STRATEGY,
    ROUTING_TARGET,
    REQUESTED_SKILL,
    WORKBIN,
    STG_RESOURCE_GROUPS,
)

CONFIGURATION = "configuration"
"""The stage that builds the dimensions that mirror the configuration."""
SUBJECT = SubjectArea(
    tables=lambda _: TABLES,
    inputs={
        CONFIGURATION: tuple(table for table in IDB_TABLES if table.name.startswith("GIDB_GC"))
    },
)
