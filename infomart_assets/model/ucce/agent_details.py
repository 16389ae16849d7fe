"""Agent_Event_Detail and Agent_Logout, with rows derived from the session and state facts."""

from infomart_assets.model.core.fixed_rows import RESOURCE_STATES
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.settings import TIME_ZONE
from infomart_assets.model.core.sql_times import format_local_timestamp
from infomart_assets.model.ucce import site_tables
from infomart_assets.model.ucce.detail_codes import LOGIN, LOGOUT, NOT_READY, ObjectKind
from infomart_assets.model.ucce.detail_views import declare_detail_view, format_time_columns
from infomart_assets.model.ucce.name_tables import declare_view
from resources.options import Options
from resources.table import View

_OTHER_STATES = tuple(RESOURCE_STATES[name][0] for name in ("Ready", "AfterCallWork", "Busy"))
_IS_NOT_READY = f"RESOURCE_STATE_KEY NOT IN {_OTHER_STATES}"
_AGENT_COLUMNS = "s.RESOURCE_KEY, s.MEDIA_TYPE_KEY, s.TENANT_KEY, s.START_DATE_TIME_KEY"

_BOUNDARIES = " UNION ".join(
    f"SELECT SM_RES_STATE_FACT_KEY, {edge} AS boundary_ts FROM {table}"
    f" WHERE {_IS_NOT_READY} AND (ACTIVE_FLAG = 0 OR {edge} = START_TS)"
    for table in ("SM_RES_STATE_FACT", "SM_RES_STATE_REASON_FACT")
    for edge in ("START_TS", "END_TS")
)
_NOT_READY_INTERVALS = f"""
    SELECT SM_RES_STATE_FACT_KEY, boundary_ts AS from_ts,
           LEAD(boundary_ts) OVER (PARTITION BY SM_RES_STATE_FACT_KEY ORDER BY boundary_ts)
           AS until_ts
    FROM ({_BOUNDARIES}) boundaries"""
"""Each not-ready state, split wherever one of its reasons begins or ends."""
_EVENTS = f"""
    SELECT {_AGENT_COLUMNS}, {LOGIN} AS event_code, s.START_TS AS event_ts,
           s.START_TS AS login_ts, 0 AS event_seconds, 0 AS reason_key
    FROM SM_RES_SESSION_FACT s
    UNION ALL
    SELECT {_AGENT_COLUMNS}, {LOGOUT}, s.END_TS, s.START_TS, s.TOTAL_DURATION, 0
    FROM SM_RES_SESSION_FACT s WHERE s.ACTIVE_FLAG = 0
    UNION ALL
    SELECT {_AGENT_COLUMNS}, {NOT_READY}, p.until_ts, login.START_TS, p.until_ts - p.from_ts,
           COALESCE(MIN(r.RESOURCE_STATE_REASON_KEY), 0)
    FROM ({_NOT_READY_INTERVALS}) p
    JOIN SM_RES_STATE_FACT s ON s.SM_RES_STATE_FACT_KEY = p.SM_RES_STATE_FACT_KEY
    LEFT JOIN SM_RES_SESSION_FACT login ON login.SM_RES_SESSION_FACT_KEY = s.SM_RES_SESSION_FACT_KEY
    LEFT JOIN SM_RES_STATE_REASON_FACT r
      ON r.SM_RES_STATE_FACT_KEY = p.SM_RES_STATE_FACT_KEY AND r.RESOURCE_STATE_REASON_KEY > 0
     AND r.START_TS <= p.from_ts AND p.from_ts < r.END_TS
    WHERE p.until_ts IS NOT NULL
    GROUP BY {_AGENT_COLUMNS}, p.SM_RES_STATE_FACT_KEY, p.from_ts, p.until_ts, login.START_TS"""
_DERIVED_EVENTS = f"""
    SELECT e.*, CAST(NULL AS INTEGER) AS {SOURCE} FROM ({_EVENTS}) e
    WHERE NOT EXISTS (
        SELECT 1 FROM RESOURCE_ r
        JOIN {site_tables.OBJECTS.name} o
          ON o.KIND = '{ObjectKind.AGENT}' AND o.DBID = r.RESOURCE_CFG_DBID
        WHERE r.RESOURCE_KEY = e.RESOURCE_KEY)"""
_LOGOUTS = declare_view(
    "Agent_Logout",
    "One ended session of an agent.",
    f"""SELECT DateTime AS LogoutDateTime, SkillTargetID, MRDomainID, TimeZone,
               Duration AS LoginDuration, ReasonCode, CAST(NULL AS TEXT) AS Extension,
               RecoveryKey, TENANT_KEY, PARTITION_TS
        FROM Agent_Event_Detail WHERE Event = {LOGOUT}""",
)


def build_agent_views(options: Options) -> tuple[View, View]:
    zone = options.get(TIME_ZONE)
    events = declare_detail_view(
        site_tables.AGENT_EVENT_DETAIL,
        "One login, logout or ended not-ready interval of an agent.",
        _DERIVED_EVENTS,
        {
            **format_time_columns("event_ts", zone),
            "MRDomainID": "MEDIA_TYPE_KEY",
            "SkillTargetID": "RESOURCE_KEY",
            "LoginDateTime": format_local_timestamp("login_ts", zone),
            "Event": "event_code",
            "Duration": "event_seconds",
            "ReasonCode": "reason_key",
        },
    )
    return events, _LOGOUTS
