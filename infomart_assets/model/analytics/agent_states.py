"""analytics.agent_states."""

from zoneinfo import ZoneInfo

from infomart_assets.model.analytics.declaration import (
    MEDIUM_COLUMN,
    TENANT_COLUMN,
    ViewColumn,
    declare_agent_columns,
    declare_times,
    declare_view,
    format_common_joins,
    format_join,
    format_team_join,
    get_common_keys,
)
from resources.table import View

_REASONS = """LEFT JOIN LATERAL (
    SELECT string_agg(DISTINCT LABEL, ', ' ORDER BY LABEL) AS LABELS FROM (
        SELECT COALESCE(d.SOFTWARE_REASON_VALUE, d.HARDWARE_REASON, d.WORKMODE) AS LABEL
        FROM SM_RES_STATE_REASON_FACT f
        JOIN RESOURCE_STATE_REASON d ON d.RESOURCE_STATE_REASON_KEY = f.RESOURCE_STATE_REASON_KEY
        WHERE f.SM_RES_STATE_FACT_KEY = s.SM_RES_STATE_FACT_KEY
            AND f.START_DATE_TIME_KEY BETWEEN s.START_DATE_TIME_KEY AND s.END_DATE_TIME_KEY
    ) labels
) reasons ON TRUE"""


def build_agent_states_view(zone: ZoneInfo) -> View:
    columns = (
        ViewColumn("state_id", "s.SM_RES_STATE_FACT_KEY", "Its id."),
        ViewColumn("session_id", "s.SM_RES_SESSION_FACT_KEY", "The login that it is part of."),
        *declare_times("s", zone),
        TENANT_COLUMN,
        MEDIUM_COLUMN,
        *declare_agent_columns("the agent"),
        ViewColumn(
            "state", "rs.STATE_NAME", "Ready, Busy, NotReady, AfterCallWork or LoggedOnOnly."
        ),
        ViewColumn("reason", "reasons.LABELS", "The reasons that the agent gave, comma-separated."),
        ViewColumn("duration_seconds", "s.TOTAL_DURATION", "Its length; while open, so far."),
    )
    keys = get_common_keys("s") | {
        "AGENT_RESOURCE_KEY": "s.RESOURCE_KEY",
        "AGENT_GROUP_COMBINATION_KEY": "s.RESOURCE_GROUP_COMBINATION_KEY",
    }
    source = f"""SM_RES_STATE_FACT s {format_common_joins("s")}
        {format_join("RESOURCE_", "a", "s.RESOURCE_KEY")}
        {format_join("RESOURCE_STATE", "rs", "s.RESOURCE_STATE_KEY")}
        {format_team_join("s.RESOURCE_GROUP_COMBINATION_KEY")} {_REASONS}"""
    description = "One interval in which an agent was in one state, for one medium."
    return declare_view("agent_states", description, columns, keys, source)
