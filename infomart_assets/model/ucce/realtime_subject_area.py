"""The options of the real-time tables, and the views that reports query them through."""

from infomart_assets.model.core.dimensions import NO_VALUE
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.ucce import realtime_tables
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID, QUEUE_ID, TYPE_ID
from infomart_assets.model.ucce.measures import format_ratio
from infomart_assets.model.ucce.name_tables import declare_view
from infomart_assets.model.ucce.realtime_measures import SKILL_GROUPS
from infomart_assets.model.ucce.realtime_options import OPTIONS
from infomart_assets.model.ucce.realtime_periods import SUFFIXES
from infomart_assets.model.ucce.spellings import add_prefixed_views, declare_unprefixed_view
from resources.table import View


def _build_derived_view(
    name: str, description: str, current_columns: str, counts: dict[str, str], source: str
) -> View:
    """In the SQL of `counts`, `#` stands for the suffix."""
    suffixed_columns = (
        f"{sql.replace('#', suffix)} AS {name_prefix}{suffix}"
        for name_prefix, sql in counts.items()
        for suffix in SUFFIXES
    )
    return declare_view(
        name, description, f"SELECT {current_columns}, {', '.join(suffixed_columns)} FROM {source}"
    )


def _map_unchanged(*names: str) -> dict[str, str]:
    return {name: f"{name}#" for name in names}


_PRECISION_QUEUES = _build_derived_view(
    "Precision_Q_Real_Time",
    "One precision queue as it stands now.",
    f"{QUEUE_ID}, EnterpriseName, DateTime, RouterCallsQNow AS CallsQNow,"
    f" RouterLongestCallInQ AS LongestCallInQ, {', '.join(realtime_tables.AGENTS_NOW)}",
    {
        "CallsOffered": "RouterCallsOffered#",
        "CallsAbandQ": "RouterCallsAbandQ#",
        "ServiceLevelCallsAns": "ServiceLevelCalls#",
        **_map_unchanged(*(measure.name for measure in SKILL_GROUPS.measures["agents"])),
        **_map_unchanged("ServiceLevel", "ServiceLevelCallsOffered", "ServiceLevelCallsAband"),
    },
    f"{realtime_tables.SKILL_GROUP_REAL_TIME.name} WHERE {QUEUE_ID} IS NOT NULL",
)
_SERVICES = _build_derived_view(
    "Service_Real_Time",
    "One service as it stands now. Each call type is a service, with the same id.",
    f"{TYPE_ID} AS {AGENT_ID}, EnterpriseName, DateTime, RouterCallsQNow AS CallsQNow,"
    " RouterLongestCallQ AS LongestCallQ,"
    " RouterCallsQNow + CallsAtVRUNow + CallsAtAgentNow AS CallsInProgress",
    {
        **_map_unchanged(
            "CallsOffered", "CallsAnswered", "CallsHandled", "AnswerWaitTime", "HandleTime"
        ),
        **_map_unchanged("DelayQAbandTime", "OverflowOut", "ServiceLevel", "ServiceLevelCalls"),
        **_map_unchanged("ServiceLevelCallsOffered", "ServiceLevelAband"),
        "CallsAbandQ": "RouterCallsAbandQ#",
        "AvgDelayQAband": format_ratio("DelayQAbandTime#", "RouterCallsAbandQ#"),
        "AvgSpeedAnswer": format_ratio("AnswerWaitTime#", "CallsAnswered#"),
        "AvgHandleTime": format_ratio("HandleTime#", "CallsHandled#"),
    },
    realtime_tables.CALL_TYPE_REAL_TIME.name,
)
_BUSY_OTHER = 7
_CALL_STATES = (
    realtime_tables.TALKING,
    realtime_tables.WRAPPING_UP,
    realtime_tables.RESERVED,
    realtime_tables.HOLDING,
)
_MEMBERS = declare_view(
    "Agent_Skill_Group_Real_Time",
    "One logged-in agent in one of its skill groups, or in that of its call, as it stands now.",
    f"""SELECT a.{AGENT_ID}, m.{GROUP_ID}, g.{QUEUE_ID}, a.{MEDIUM_ID}, a.TENANT_KEY, a.DateTime,
               CASE WHEN a.AgentState IN {_CALL_STATES}
                     AND m.{GROUP_ID} <> COALESCE(a.{GROUP_ID}, {NO_VALUE})
                    THEN {_BUSY_OTHER} ELSE a.AgentState END AS AgentState,
               a.DateTimeLastStateChange, a.DateTimeLogin, a.ReasonCode,
               CASE WHEN m.{GROUP_ID} = COALESCE(a.{GROUP_ID}, {NO_VALUE})
                    THEN a.CallsInProgress ELSE 0 END AS CallsInProgress
        FROM t_Agent_Real_Time a
        JOIN (SELECT {AGENT_ID}, {MEDIUM_ID}, {GROUP_ID} FROM t_Skill_Group_Member
              WHERE END_TS >= {OPEN_END_TS}
              UNION SELECT {AGENT_ID}, {MEDIUM_ID}, COALESCE({GROUP_ID}, {NO_VALUE})
              FROM t_Agent_Real_Time
              UNION SELECT {AGENT_ID}, {MEDIUM_ID}, {NO_VALUE} FROM t_Agent_Real_Time) m
          ON m.{AGENT_ID} = a.{AGENT_ID} AND m.{MEDIUM_ID} = a.{MEDIUM_ID}
        LEFT JOIN t_Skill_Group g ON g.SkillTargetID = m.{GROUP_ID}""",
)
_VIEWS = add_prefixed_views(
    realtime_tables.REAL_TIME,
    (
        *map(declare_unprefixed_view, realtime_tables.REAL_TIME),
        _PRECISION_QUEUES,
        _SERVICES,
        _MEMBERS,
    ),
)

SUBJECT = SubjectArea(
    options=OPTIONS, tables=lambda _: realtime_tables.REAL_TIME, views=lambda _: _VIEWS
)
