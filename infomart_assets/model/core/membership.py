"""The history of resources' group memberships and skills."""

from infomart_assets.model.core import dimensions, gidb
from infomart_assets.model.core.dimensions import PURGE_FLAG, TENANT_KEY, UNKNOWN
from infomart_assets.model.core.facts import TIME, declare_key
from infomart_assets.model.core.subject_area import SubjectArea
from resources.table import AUDIT, Column, Table, View, bigint, integer, text


def _declare_membership(
    name: str, description: str, *columns: Column, upstream: tuple[Table, ...]
) -> Table:
    # A membership can begin years before any call, so it is not partitioned by time.
    all_columns = (
        bigint(f"{name}KEY", "Its id."),
        TENANT_KEY,
        declare_key("RESOURCE_KEY", "The member.", dimensions.RESOURCE, UNKNOWN),
        *columns,
        bigint("IDB_ID", "The link's row number in the source."),
        *TIME,
        PURGE_FLAG,
        *AUDIT,
    )
    inputs = (
        *(table.name for table in upstream),
        *(column.references for column in all_columns if column.references),
    )
    return Table(
        name,
        description,
        "facts",
        (all_columns[0].name,),
        all_columns,
        upstream=tuple(dict.fromkeys(inputs)),
    )


RESOURCE_GROUP_FACT = _declare_membership(
    "RESOURCE_GROUP_FACT_",
    "One period in which an agent or a device was in a group.",
    declare_key("GROUP_KEY", "The group.", dimensions.GROUP, UNKNOWN),
    integer("RESOURCE_CFG_TYPE_ID", "2 for a device, 3 for a person."),
    upstream=(gidb.GCX_GROUP_AGENT, gidb.GCX_GROUP_ENDPOINT),
)
RESOURCE_SKILL_FACT = _declare_membership(
    "RESOURCE_SKILL_FACT_",
    "One period in which an agent held a skill at one level.",
    declare_key("SKILL_KEY", "The skill.", dimensions.SKILL, UNKNOWN),
    integer("SKILL_LEVEL", "The level."),
    upstream=(gidb.GCX_SKILL_LEVEL,),
)
STG_IDB_FK_VIOLATION = Table(
    "STG_IDB_FK_VIOLATION",
    "One link of the configuration that names a missing object. It goes when the object comes.",
    "facts",
    ("ID",),
    (
        bigint("ID", "Its id."),
        text("FK_TABLE_NAME", "The table of links."),
        bigint("FK_ID", "The link's ID there."),
        text("PK_TABLE_NAME", "The table that lacks the object."),
        bigint("PK_ID", "The object's DBID."),
        bigint("ETL_TS", "The link's start."),
        bigint("ETL_DATE_TIME_KEY", "The quarter-hour in which the link began."),
        *AUDIT,
    ),
    upstream=(gidb.GCX_GROUP_AGENT.name, gidb.GCX_GROUP_ENDPOINT.name, gidb.GCX_SKILL_LEVEL.name),
)

_CONFIGURED_UNTIL = "(SELECT MAX(LATEST_DATA_TS) FROM CTL_DS)"


def _build_duration_view(table: Table) -> View:
    column_names = (name for name in table.schema if name not in ("IDB_ID", "RESOURCE_CFG_TYPE_ID"))
    end = f"CASE WHEN ACTIVE_FLAG = 1 THEN GREATEST(START_TS, {_CONFIGURED_UNTIL}) ELSE END_TS END"
    return View(
        table.name.removesuffix("_"),
        f"{table.name} with a TOTAL_DURATION, which for an open row runs to the newest data.",
        f"SELECT {', '.join(column_names)}, {end} - START_TS AS TOTAL_DURATION FROM {table.name}",
    )


SUBJECT = SubjectArea(
    tables=lambda _: (RESOURCE_GROUP_FACT, RESOURCE_SKILL_FACT, STG_IDB_FK_VIOLATION),
    views=lambda _: map(_build_duration_view, (RESOURCE_GROUP_FACT, RESOURCE_SKILL_FACT)),
)
