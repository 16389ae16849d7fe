"""How a view of the schema `analytics` is declared, and the SQL that those views share."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from zoneinfo import ZoneInfo

from infomart_assets.model.core.sql_times import format_local_timestamp
from resources.control_tables import CTL_DS
from resources.table import View

SCHEMA = "analytics"
SOURCE_LIMITS = View(
    "SOURCE_LIMITS",
    "One source, with the measures that it cannot supply.",
    f"SELECT DATA_SOURCE_KEY, UNAVAILABLE FROM {CTL_DS.name}",
)
SOURCE_JOIN = f"LEFT JOIN {SOURCE_LIMITS.name} src ON src.DATA_SOURCE_KEY = ixn.DATA_SOURCE_KEY"


class ViewColumn(NamedTuple):
    name: str
    sql: str
    description: str


def declare_view(
    name: str, description: str, columns: Iterable[ViewColumn], keys: Mapping[str, str], source: str
) -> View:
    """Returns ANALYTICS_`name`, with `columns` and `keys`. `analytics.name` omits `keys`."""
    columns = list(columns)
    selected = [
        *(f"{column.sql} AS {column.name}" for column in columns),
        *(f"{sql} AS {key}" for key, sql in keys.items()),
    ]
    return View(
        f"{SCHEMA}_{name}".upper(),
        description,
        f"SELECT {', '.join(selected)} FROM {source}",
        f"{SCHEMA}.{name}",
        tuple((column.name, column.description) for column in columns),
    )


def declare_local_time(name: str, epoch_seconds: str, zone: ZoneInfo, event: str) -> ViewColumn:
    return ViewColumn(
        name, format_local_timestamp(epoch_seconds, zone), f"{event}, in {zone.key} time."
    )


def declare_times(alias: str, zone: ZoneInfo) -> list[ViewColumn]:
    """Returns the start and end columns of the fact `alias`."""
    end = format_if(f"{alias}.ACTIVE_FLAG = 0", f"{alias}.END_TS")
    return [
        declare_local_time("started_at", f"{alias}.START_TS", zone, "The start"),
        declare_local_time("ended_at", end, zone, "The end, or null while it is open"),
    ]


def format_if(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN {value} END"


def format_is_supplied(measure: str) -> str:
    """Returns a condition: the source that SOURCE_JOIN joins can supply `measure`."""
    return f"strpos(',' || COALESCE(src.UNAVAILABLE, '') || ',', ',{measure},') = 0"


def format_join(table: str, alias: str, key_sql: str, key: str | None = None) -> str:
    """Returns a left join to a dimension, without its default rows, whose names become null."""
    key = f"{alias}.{key or table.removesuffix('_') + '_KEY'}"
    return f"LEFT JOIN {table} {alias} ON {key} = {key_sql} AND {key} >= 0"


def format_team_join(combination_sql: str) -> str:
    """Returns a left join that provides `teams.NAMES`, with one row per group combination."""
    return f"""LEFT JOIN (
        SELECT c.GROUP_COMBINATION_KEY, string_agg(g.GROUP_NAME, ', ' ORDER BY g.GROUP_NAME) NAMES
        FROM RESOURCE_GROUP_COMBINATION c JOIN GROUP_ g ON g.GROUP_KEY = c.GROUP_KEY
        WHERE g.GROUP_KEY > 0 GROUP BY 1
    ) teams ON teams.GROUP_COMBINATION_KEY = {combination_sql}"""


def format_common_joins(alias: str) -> str:
    """Returns the joins for TENANT_COLUMN and MEDIUM_COLUMN to the fact `alias`."""
    return f"""{format_join("TENANT", "t", f"{alias}.TENANT_KEY")}
        LEFT JOIN MEDIA_TYPE mt ON mt.MEDIA_TYPE_KEY = {alias}.MEDIA_TYPE_KEY"""


def get_common_keys(alias: str) -> dict[str, str]:
    names = ("START_TS", "START_DATE_TIME_KEY", "TENANT_KEY", "MEDIA_TYPE_KEY")
    return {name: f"{alias}.{name}" for name in names}


def declare_agent_columns(role: str) -> list[ViewColumn]:
    """Returns the columns of the resource `a`, and of its groups from `format_team_join`."""
    full_name = "NULLIF(TRIM(concat_ws(' ', a.AGENT_FIRST_NAME, a.AGENT_LAST_NAME)), '')"
    return [
        ViewColumn("agent", "a.RESOURCE_NAME", f"The user name or device of {role}."),
        ViewColumn("agent_name", full_name, "That agent's first and last name, if known."),
        ViewColumn("team", "teams.NAMES", "That agent's groups at the time, comma-separated."),
    ]


TENANT_COLUMN = ViewColumn("tenant", "t.TENANT_NAME", "The tenant.")
MEDIUM_COLUMN = ViewColumn("medium", "mt.MEDIA_NAME", "Such as Voice, Email or Chat.")
