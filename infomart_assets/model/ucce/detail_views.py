"""How a detail view joins a Cisco source's own rows with those derived from other sources.

They are views, so a cycle does no work for them.
"""

from collections.abc import Mapping
from zoneinfo import ZoneInfo

from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.sql_times import format_local_timestamp
from infomart_assets.model.ucce.name_tables import declare_view
from infomart_assets.model.ucce.site_tables import SITE_TABLES
from resources.table import Table, View

_WIDER_TYPES = {"RouterCallKey": "bigint"}
"""The columns whose derived values exceed the type of a Cisco source's."""


def format_case(*cases: tuple[str, object], otherwise: object = "NULL") -> str:
    """Returns SQL for the value of the first (condition, value) in `cases` that holds."""
    branches = " ".join(f"WHEN {condition} THEN {value}" for condition, value in cases)
    return f"CASE {branches} ELSE {otherwise} END"


def format_time_columns(epoch_seconds: str, zone: ZoneInfo) -> dict[str, str]:
    """Returns SQL for Cisco's columns that hold a row's end time."""
    local_time = format_local_timestamp(epoch_seconds, zone)
    return {
        "DateTime": local_time,
        "DbDateTime": local_time,
        "TimeZone": f"({epoch_seconds} - EXTRACT(EPOCH FROM {local_time})) / 60",
    }


def declare_detail_view(
    site_table: Table, description: str, derived_rows: str, expressions: Mapping[str, str]
) -> View:
    """Returns the rows of `site_table`, and `expressions` over the query `derived_rows`.

    That query must have TENANT_KEY, DATA_SOURCE_KEY and START_DATE_TIME_KEY. A column that
    `expressions` lacks is null.
    """
    site = SITE_TABLES[site_table]
    sql_types = {column.name: column.sql_type for column in site.columns}
    assert expressions.keys() <= sql_types.keys()
    derived_columns = ", ".join(
        f"CAST({expressions.get(name, 'NULL')} AS {_WIDER_TYPES.get(name, sql_type)})"
        for name, sql_type in sql_types.items()
    )
    return declare_view(
        site.name,
        description,
        f"""SELECT {", ".join(sql_types)}, TENANT_KEY, {SOURCE}, START_TS AS PARTITION_TS
            FROM {site_table.name}
            UNION ALL
            SELECT {derived_columns}, TENANT_KEY, {SOURCE}, START_DATE_TIME_KEY
            FROM ({derived_rows}) derived_rows""",
    )
