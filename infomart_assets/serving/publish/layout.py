"""The PostgreSQL tables and views of the mart's owner and of each tenant account."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from infomart_assets.model.analytics.declaration import SOURCE_LIMITS
from infomart_assets.model.catalog.catalog import Catalog
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.model.iwd.aggregates import AGGREGATES
from infomart_assets.model.iwd.dimensions import BY_KEY, STATIC, VERSIONED
from infomart_assets.model.ucce import name_tables
from infomart_assets.model.ucce.call_details import DEVICE_IDS
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, TYPE_ID
from infomart_assets.model.ucce.options import UNLISTED_ID_OFFSET
from infomart_assets.model.ucce.site_tables import DETAIL_TABLES
from infomart_assets.serving.publish.ddl import format_names, quote_identifier
from resources.control_tables import CONTROL_TABLES, CONTROL_VIEWS
from resources.table import Table, View, build_schema_views

_TENANT = "TENANT_KEY"


class TenantAccount(NamedTuple):
    schema: str
    login: str
    tenant: int | None
    """None for all tenants."""


def list_published_tables(catalog: Catalog) -> list[Table]:
    """Returns all tables except GIDB's events and the transforms' working tables."""
    return [
        *(table for table in catalog.extracted if table.group == "gidb_configuration"),
        *DETAIL_TABLES,
        *(table for table in catalog.transformed if not _is_working_table(table)),
        *(table for table in catalog.aggregated if not _is_working_table(table)),
        *(table for table in (*catalog.intervals, *catalog.tasks) if not _is_working_table(table)),
        QUEUE_FORECAST,
    ]


def list_database_tables(catalog: Catalog) -> list[Table]:
    """Returns the published tables and the real-time tables that the live service writes."""
    return [*list_published_tables(catalog), *catalog.real_time]


def _is_working_table(table: Table) -> bool:
    vendor_names = ("STG_IDB_FK_VIOLATION", "STG_TRANSFORM_DISCARDS")
    return table.name.startswith(("STG_", "GIDB_TASK")) and table.name not in vendor_names


def build_owner_views(catalog: Catalog) -> list[View]:
    return _build_views(catalog, list_database_tables(catalog), CONTROL_TABLES)


def build_vendor_schemas(
    base_schema: str, relations: Iterable[Table | View]
) -> dict[str, list[View]]:
    """Returns views for qualified names, by schema. Each mart or account has separate schemas."""
    prefix = "" if base_schema == "public" else f"{base_schema}_"
    return {
        prefix + name: views
        for name, views in build_schema_views(
            relations, f"{quote_identifier(base_schema)}."
        ).items()
    }


def build_tenant_views(catalog: Catalog, base_schema: str, tenant: int | None) -> list[View]:
    """Returns views that must be created with the account's schema as the search path."""
    base, tables = quote_identifier(base_schema), list_database_tables(catalog)
    task_tables = [] if tenant is None else [table for table in tables if table in catalog.tasks]
    filtered = dict(
        _build_tenant_filters((table for table in tables if table not in task_tables), tenant)
    )
    filtered |= _build_task_filters(task_tables, base, tenant or 0)
    if tenant is not None:
        filtered |= _build_cisco_name_filters(base, tenant)
    return [
        *(
            View(
                table.name,
                table.description,
                f"SELECT * FROM {base}.{format_names(table.name)} WHERE {condition}",
                table.qualified,
            )
            for table, condition in filtered.items()
        ),
        # The owner's view, since an account has no CTL_DS.
        replace(SOURCE_LIMITS, sql=f"SELECT * FROM {base}.{format_names(SOURCE_LIMITS.name)}"),
        *_build_views(catalog, list(filtered)),
    ]


def _build_tenant_filters(
    tables: Iterable[Table], tenant: int | None
) -> Iterator[tuple[Table, str]]:
    """Yields (table, predicate). Omits tables without TENANT_KEY, except shared dimensions."""
    for table in tables:
        is_dimension = table.group == "dimensions" or (
            table.group.startswith("aggregate") and not table.time
        )
        if tenant is None or (is_dimension and _TENANT not in table.schema):
            yield table, "true"
        elif _TENANT in table.schema:
            # Every tenant's facts reference the default rows, which belong to no tenant.
            shared = f" OR COALESCE({_TENANT}, -1) < 0" if is_dimension else ""
            yield table, f"{_TENANT} = {tenant:d}{shared}"


def _build_cisco_name_filters(base: str, tenant: int) -> dict[Table, str]:
    """These tables have no TENANT_KEY. A tenant sees the rows of its own devices and agents."""

    def format_filter(column: str, ids: str, table_name: str) -> str:
        return (
            f"{column} < 0 OR {column} IN"
            f" (SELECT {ids} FROM {base}.{format_names(table_name)} WHERE {_TENANT} = {tenant:d})"
        )

    call_type_ids = f"COALESCE({TYPE_ID}, RESOURCE_KEY + {UNLISTED_ID_OFFSET})"
    return {
        name_tables.CALL_TYPE: format_filter(TYPE_ID, call_type_ids, DEVICE_IDS.name),
        name_tables.SKILL_GROUP: format_filter("SkillTargetID", GROUP_ID, DEVICE_IDS.name),
        name_tables.SKILL_GROUP_MEMBER: format_filter(AGENT_ID, "RESOURCE_KEY", "RESOURCE_"),
    }


def _build_task_filters(tables: list[Table], base: str, tenant: int) -> Iterator[tuple[Table, str]]:
    """In iWD, TENANT_KEY identifies a version, and dimensions list all tenants' customers."""
    versions = f"{base}.{format_names(VERSIONED['TENANT'].name)}"
    tenant_filter = (
        f"{_TENANT} IN (SELECT {_TENANT} FROM {versions} WHERE TENANT_CONFIG_ID = {tenant:d})"
    )
    # The YEAR tables reference every key that the intermediate levels do, and those of expired
    # facts.
    intermediate_tables = {
        table for aggregate in AGGREGATES for table in list(aggregate.tables.values())[1:-1]
    }
    referencing_tables = [
        table for table in tables if _TENANT in table.schema and table not in intermediate_tables
    ]
    for table in tables:
        if table.group == STATIC:
            yield table, "true"
        elif table.time:
            yield table, tenant_filter
        elif table in BY_KEY.values():
            (key,) = table.key
            referenced_keys = " UNION ".join(
                f"SELECT {column.name} FROM {base}.{format_names(referencing.name)}"
                f" WHERE {tenant_filter}"
                for referencing in referencing_tables
                for column in referencing.columns
                if column.references == table.name
            )
            tenant_clause = f" OR {tenant_filter}" if _TENANT in table.schema else ""
            yield table, f"{key} < 0 OR {key} IN ({referenced_keys}){tenant_clause}"


def _build_views(
    catalog: Catalog, tables: list[Table], extra_tables: Iterable[Table] = ()
) -> list[View]:
    """Returns alias views of `tables`, and catalog views over only them and `extra_tables`."""
    views = [
        View(alias, table.description, f"SELECT * FROM {format_names(table.name)}")
        for table in tables
        for alias in table.aliases
    ]
    absent = {*catalog.tables.values(), *catalog.real_time, *CONTROL_TABLES}.difference(
        tables, extra_tables
    )
    absent_names = {name.upper() for table in absent for name in (table.name, *table.aliases)}
    for view in catalog.views:
        if absent_names.intersection(re.findall(r"\w+", view.sql.upper())):
            if view != SOURCE_LIMITS:
                absent_names.add(view.name.upper())
        elif view not in CONTROL_VIEWS:
            views.append(view)
    return views
