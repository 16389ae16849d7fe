"""The tables of names that Cisco's reports join. Most are views of the mart's dimensions."""

from infomart_assets.model.core import dimensions
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.membership import RESOURCE_GROUP_FACT, RESOURCE_SKILL_FACT
from infomart_assets.model.ucce import site_tables
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID, QUEUE_ID, TYPE_ID
from infomart_assets.model.ucce.detail_codes import REASON_KEY, ObjectKind
from infomart_assets.model.ucce.options import BUCKETS
from resources.table import Column, ComputedColumn, Table, View, bigint, integer, text

GROUP = "intervals"
INPUTS = (
    *(dimensions.RESOURCE, dimensions.SKILL, dimensions.GROUP),
    *(RESOURCE_SKILL_FACT, RESOURCE_GROUP_FACT),
    *(site_tables.OBJECTS, site_tables.CALL_TYPE, site_tables.SKILL_GROUP),
    *(site_tables.PRECISION_QUEUE, site_tables.BUCKET_INTERVALS),
)
_NAME = text("EnterpriseName", "Its name.")
_COMMON_COLUMNS = (
    _NAME,
    integer("RESOURCE_KEY", "The device that it stands for; null if the options list it."),
    integer("ServiceLevelThreshold", "The seconds within which an answer is in time."),
    integer("ServiceLevelType", "How its service level treats abandons: 1, 2 or 3."),
    integer("BucketIntervalID", "The bounds of its buckets, in Bucket_Intervals."),
)
_DESCRIPTION = text("Description", "A Cisco source's description of it; else its name.")
_IS_DELETED = text("Deleted", "Y if a Cisco source has deleted it; else N.", "N")


def _declare_table(
    name: str,
    description: str,
    *columns: Column,
    key_count: int = 1,
    computed: tuple[ComputedColumn, ...] = (),
) -> Table:
    key, inputs = (
        tuple(column.name for column in columns[:key_count]),
        tuple(table.name for table in INPUTS),
    )
    return Table(
        f"t_{name}",
        description,
        GROUP,
        key,
        columns,
        upstream=inputs,
        qualified=f"cisco.t_{name}",
        computed=computed,
    )


CALL_TYPE = _declare_table(
    "Call_Type",
    "One call type.",
    integer(TYPE_ID, "Its id."),
    *_COMMON_COLUMNS,
    _DESCRIPTION,
    _IS_DELETED,
)
SKILL_GROUP = _declare_table(
    "Skill_Group",
    "One skill group. A precision queue is one too.",
    integer("SkillTargetID", "Its id."),
    *_COMMON_COLUMNS,
    integer(QUEUE_ID, "The precision queue that it is, or is a part of."),
    integer(MEDIUM_ID, "The medium that the options give it; else -1.", dimensions.UNKNOWN),
    text("PeripheralName", "Its name on a Cisco source's switch; else its name."),
    _DESCRIPTION,
    integer("DefaultEntry", "1 for a default skill group."),
    _IS_DELETED,
    integer("BaseSkillTargetID", "At a Cisco source, the skill group of which it is a subgroup."),
    integer("Priority", "At a Cisco source, a subgroup's priority."),
)
BUCKET_INTERVALS = _declare_table(
    "Bucket_Intervals",
    "One set of bounds for the answer and abandon buckets.",
    integer("BucketIntervalID", "Its id."),
    _NAME,
    *(
        integer(f"IntervalUpperBound{n}", f"Bucket {n} holds waits of fewer seconds than this.")
        for n in range(1, BUCKETS)
    ),
)
SKILL_GROUP_MEMBER = _declare_table(
    "Skill_Group_Member",
    "One period in which the configuration puts an agent in a skill group.",
    integer(AGENT_ID, "The agent."),
    integer(GROUP_ID, "The skill group."),
    integer(MEDIUM_ID, "The medium."),
    bigint("START_TS", "Its start."),
    bigint("END_TS", "Its end."),
    key_count=5,
    # Null in an ended period, so that a join on it finds only the current members.
    computed=(
        ComputedColumn(
            "AgentSkillTargetID",
            "integer",
            f"CASE WHEN END_TS >= {OPEN_END_TS} THEN {AGENT_ID} END",
        ),
    ),
)
TABLES = (CALL_TYPE, SKILL_GROUP, BUCKET_INTERVALS, SKILL_GROUP_MEMBER)


def declare_view(name: str, description: str, sql: str) -> View:
    return View(name, description, sql, f"cisco.{name}")


def _join_site_row(table: Table, kind: ObjectKind, condition: str) -> str:
    """Joins the object `o` that meets `condition`, and its row `s` in the site's `table`."""
    return f"""LEFT JOIN {site_tables.OBJECTS.name} o
                 ON o.KIND = '{kind}' AND o.KEPT_ID IS NOT NULL AND {condition}
               LEFT JOIN {table.name} s
                 ON s.{SOURCE} = o.{SOURCE} AND s.{table.key[1]} = o.SITE_ID"""


def _select_first_site_rows(table: Table) -> str:
    """Selects Cisco's columns of `table`. Of several sources with one id, the first supplies it."""
    names = ", ".join(column.name for column in site_tables.SITE_TABLES[table].columns)
    return f"""SELECT {names} FROM {table.name} s WHERE NOT EXISTS (
                   SELECT 1 FROM {table.name} e
                   WHERE e.{table.key[1]} = s.{table.key[1]} AND e.{SOURCE} < s.{SOURCE})"""


_DELETED = "CASE WHEN r.GMT_END_TIME IS NULL THEN 'N' ELSE 'Y' END"
_AGENTS = f"""FROM RESOURCE_ r
    {_join_site_row(site_tables.AGENT, ObjectKind.AGENT, "o.DBID = r.RESOURCE_CFG_DBID")}
    LEFT JOIN {site_tables.PERSON.name} p ON p.{SOURCE} = s.{SOURCE} AND p.PersonID = s.PersonID
    WHERE r.RESOURCE_TYPE_CODE = 'AGENT' OR r.RESOURCE_KEY = -1"""
_SITE_SKILL_GROUP = _join_site_row(
    site_tables.SKILL_GROUP, ObjectKind.SKILL_GROUP, "o.KEPT_ID = t.SkillTargetID"
)
_SITE_TEAM = _join_site_row(site_tables.AGENT_TEAM, ObjectKind.TEAM, "o.DBID = GROUP_KEY")
VIEWS = (
    declare_view("Call_Type", CALL_TYPE.description, "SELECT * FROM t_Call_Type"),
    declare_view("Skill_Group", SKILL_GROUP.description, "SELECT * FROM t_Skill_Group"),
    declare_view(
        "Precision_Queue",
        "One precision queue.",
        f"""SELECT t.PrecisionQueueID,
                   MIN(COALESCE(q.EnterpriseName, t.EnterpriseName)) AS EnterpriseName,
                   MIN(COALESCE(q.Description, q.EnterpriseName, t.EnterpriseName)) AS Description,
                   MIN(t.ServiceLevelThreshold) AS ServiceLevelThreshold,
                   MIN(t.ServiceLevelType) AS ServiceLevelType,
                   MIN(t.BucketIntervalID) AS BucketIntervalID,
                   MIN(COALESCE(q.Deleted, 'N')) AS Deleted
            FROM t_Skill_Group t {_SITE_SKILL_GROUP}
            LEFT JOIN {site_tables.PRECISION_QUEUE.name} q
              ON q.{SOURCE} = s.{SOURCE} AND q.PrecisionQueueID = s.PrecisionQueueID
            WHERE t.PrecisionQueueID IS NOT NULL GROUP BY t.PrecisionQueueID""",
    ),
    declare_view(
        "Bucket_Intervals", BUCKET_INTERVALS.description, "SELECT * FROM t_Bucket_Intervals"
    ),
    declare_view(
        "Skill_Group_Member",
        "One agent whom the configuration now puts in one skill group.",
        f"""SELECT DISTINCT SkillGroupSkillTargetID, SkillTargetID AS AgentSkillTargetID
           FROM t_Skill_Group_Member WHERE END_TS >= {OPEN_END_TS}""",
    ),
    declare_view(
        "Agent",
        "One agent. SkillTargetID is its RESOURCE_KEY.",
        f"""SELECT r.RESOURCE_KEY AS SkillTargetID,
                   COALESCE(s.PersonID, r.RESOURCE_KEY) AS PersonID,
                   COALESCE(s.EnterpriseName, r.AGENT_NAME, r.RESOURCE_NAME) AS EnterpriseName,
                   COALESCE(s.PeripheralName, r.RESOURCE_NAME) AS PeripheralName,
                   r.EMPLOYEE_ID AS PeripheralNumber, s.PeripheralID, s.AgentDeskSettingsID,
                   s.SupervisorAgent, s.UserDeletable, COALESCE(s.Deleted, {_DELETED}) AS Deleted
            {_AGENTS}""",
    ),
    declare_view(
        "Person",
        "One agent's names. Where only a user name is known, it is the last name too.",
        f"""SELECT DISTINCT COALESCE(s.PersonID, r.RESOURCE_KEY) AS PersonID,
                   COALESCE(r.AGENT_FIRST_NAME, '') AS FirstName,
                   COALESCE(r.AGENT_LAST_NAME, r.RESOURCE_NAME) AS LastName,
                   COALESCE(p.LoginName, r.RESOURCE_NAME) AS LoginName,
                   COALESCE(p.Deleted, {_DELETED}) AS Deleted
            {_AGENTS}""",
    ),
    declare_view(
        "Agent_Desk_Settings",
        "One set of desk settings of a Cisco source.",
        _select_first_site_rows(site_tables.AGENT_DESK_SETTINGS),
    ),
    declare_view(
        "Agent_Team",
        "One agent group.",
        f"""SELECT COALESCE(o.KEPT_ID, GROUP_KEY) AS AgentTeamID, GROUP_NAME AS EnterpriseName,
                   s.PriSupervisorSkillTargetID, s.Description
            FROM GROUP_ {_SITE_TEAM} WHERE GROUP_CFG_TYPE_ID = 1""",
    ),
    declare_view(
        "Agent_Team_Member",
        "One agent's team. Cisco allows one, so of its present groups it is the first joined.",
        f"""SELECT COALESCE(o.KEPT_ID, GROUP_KEY) AS AgentTeamID, RESOURCE_KEY AS SkillTargetID
            FROM (
               SELECT GROUP_KEY, RESOURCE_KEY, ROW_NUMBER()
                      OVER (PARTITION BY RESOURCE_KEY ORDER BY START_TS, GROUP_KEY) AS ordinal
               FROM RESOURCE_GROUP_FACT_ WHERE RESOURCE_CFG_TYPE_ID = 3 AND ACTIVE_FLAG = 1
            ) memberships {_SITE_TEAM} WHERE ordinal = 1""",
    ),
    declare_view(
        "Attribute",
        "One skill.",
        "SELECT SKILL_KEY AS AttributeID, SKILL_NAME AS EnterpriseName FROM SKILL"
        " WHERE SKILL_KEY > 0",
    ),
    declare_view(
        "Agent_Attribute",
        "One skill that one agent now holds, with its level.",
        """SELECT RESOURCE_KEY AS SkillTargetID, SKILL_KEY AS AttributeID,
                  SKILL_LEVEL AS AttributeValue
           FROM RESOURCE_SKILL_FACT_ WHERE ACTIVE_FLAG = 1""",
    ),
    declare_view(
        "Media_Routing_Domain",
        "One medium. MRDomainID is its MEDIA_TYPE_KEY.",
        "SELECT MEDIA_TYPE_KEY AS MRDomainID, MEDIA_NAME AS EnterpriseName FROM MEDIA_TYPE",
    ),
    declare_view(
        "Reason_Code",
        "One reason for a state. ReasonCode is a Cisco source's, else RESOURCE_STATE_REASON_KEY.",
        f"""{_select_first_site_rows(site_tables.REASON_CODE)}
            UNION ALL
            SELECT RESOURCE_STATE_REASON_KEY, RESOURCE_STATE_REASON_KEY,
                   COALESCE(SOFTWARE_REASON_VALUE, HARDWARE_REASON), CAST(NULL AS TEXT), 'N'
            FROM RESOURCE_STATE_REASON WHERE RESOURCE_STATE_REASON_KEY > 0
            AND COALESCE(SOFTWARE_REASON_KEY, '') <> '{REASON_KEY}'
            AND NOT EXISTS (
                SELECT 1 FROM {site_tables.REASON_CODE.name}
                WHERE RESOURCE_STATE_REASON_KEY IN (ReasonCode, ReasonCodeID))""",
    ),
    View(
        "CISCO_CAMPAIGN",
        "One outbound campaign, under Cisco's column names.",
        "SELECT CAMPAIGN_KEY AS CampaignID, CAMPAIGN_NAME AS CampaignName FROM CAMPAIGN",
        "cisco.Campaign",
    ),
    declare_view(
        "Query_Rule",
        "One calling list.",
        """SELECT CALLING_LIST_KEY AS QueryRuleID, CALLING_LIST_NAME AS QueryRuleName
           FROM CALLING_LIST""",
    ),
    declare_view(
        "Dialer",
        "One tenant's dialler.",
        "SELECT TENANT_KEY AS DialerID, TENANT_NAME AS DialerName FROM TENANT",
    ),
)
