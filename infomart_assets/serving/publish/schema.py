"""Synchronises PostgreSQL's tables, partitions and views with the catalog."""

import hashlib
import json
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import Catalog
from infomart_assets.serving.publish.change_set import ReplicaState
from infomart_assets.serving.publish.ddl import (
    MAX_NAME_BYTES,
    Partition,
    build_add_columns,
    build_create_table,
    execute_statements,
    format_names,
    get_column_definitions,
)
from infomart_assets.serving.publish.layout import (
    TenantAccount,
    build_owner_views,
    build_tenant_views,
    build_vendor_schemas,
    list_database_tables,
)
from infomart_assets.serving.publish.views import ViewNames, drop_dependent_views, replace_views
from resources.control import read_state, write_state
from resources.errors import MartError
from resources.state import StateKey
from resources.table import Table, View

SERVED_STATE_PREFIX = "served/"
"""Prefix of every state key that describes a published replica."""
NOTHING_PUBLISHED = ReplicaState(commit=0, rows={})
PUBLISHED_STATE = StateKey(f"{SERVED_STATE_PREFIX}published", NOTHING_PUBLISHED)
ACCOUNTS_STATE = StateKey[Sequence[Sequence[Any]]](f"{SERVED_STATE_PREFIX}accounts", ())
"""The fields of each `TenantAccount`."""
_DIGEST = StateKey(f"{SERVED_STATE_PREFIX}digest", "")
_SHAPES = StateKey[dict[str, dict[str, Any]]](f"{SERVED_STATE_PREFIX}shapes", {})
_VIEWS = StateKey[dict[str, ViewNames]](f"{SERVED_STATE_PREFIX}views", {})
"""The existing views, keyed by the schema of the owner or account that they belong to."""
_OUTDATED_ACCOUNTS = StateKey[list[str]](f"{SERVED_STATE_PREFIX}outdated-accounts", [])
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('infomart.' || current_schema()))"


def is_served(mart: Mart) -> bool:
    return mart.control.url.get_backend_name() == "postgresql"


def is_current(mart: Mart) -> bool:
    return mart.control.get_state(_DIGEST) == _compute_digest(mart.catalog)


@contextmanager
def lock_schema(mart: Mart) -> Iterator[sa.Connection]:
    with mart.control.begin() as connection:
        # Reports queue behind DDL that waits for a long query, so it times out and the next run
        # retries.
        execute_statements(connection, [_LOCK, "SET LOCAL lock_timeout = '10s'"])
        yield connection


def add_partitions(mart: Mart, partitions: set[Partition]) -> None:
    missing_query = sa.text(
        "SELECT name FROM unnest(CAST(:names AS text[])) name WHERE to_regclass(name) IS NULL"
    )
    by_name = {partition.name: partition for partition in partitions}
    with lock_schema(mart) as connection:
        for name in connection.scalars(missing_query, {"names": list(by_name)}).all():
            execute_statements(connection, by_name[name].build_ddl())


def sync_schema(mart: Mart) -> None:
    """Uses one transaction per account, since a few accounts' views exhaust the server's locks."""
    with lock_schema(mart) as connection:
        sync_owner_schema(connection, mart.catalog)
    while mart.control.get_state(_OUTDATED_ACCOUNTS):
        with lock_schema(mart) as connection:
            _sync_next_account(connection, mart.catalog)


def sync_owner_schema(connection: sa.Connection, catalog: Catalog) -> None:
    """Syncs the owner's tables and views, dropping only what cannot be altered.

    `connection` must come from `lock_schema`.
    """
    # Locked before any table, as a publisher does, so that the two cannot deadlock.
    published = read_state(connection, PUBLISHED_STATE, lock=True)
    tables, signatures = list_database_tables(catalog), read_state(connection, _SHAPES)
    existing_names = set(sa.inspect(connection).get_table_names())
    kept = {
        table.name
        for table in tables
        if table.name.lower() in existing_names
        and _is_compatible(table, signatures.get(table.name))
    }
    base, view_names = _get_current_schema(connection), read_state(connection, _VIEWS)
    if outdated := signatures.keys() - kept:
        drop_dependent_views(connection, dict(ChainMap(*view_names.values())), outdated)
        execute_statements(connection, [f"DROP TABLE IF EXISTS {format_names(*outdated)}"])
    for table in tables:
        if table.name in kept:
            existing_columns = signatures[table.name]["columns"]
            execute_statements(connection, build_add_columns(table, existing_columns))
        else:
            execute_statements(connection, build_create_table(table))
    owner_views = build_owner_views(catalog)
    views = {base: owner_views} | build_vendor_schemas(base, [*tables, *owner_views])
    view_names[base] = replace_views(connection, view_names.get(base, {}), views)

    rows = {name: count for name, count in published["rows"].items() if name in kept}
    write_state(connection, PUBLISHED_STATE, published | {"rows": rows}, commit=0)
    write_state(
        connection, _SHAPES, {table.name: _build_signature(table) for table in tables}, commit=0
    )
    account_schemas = [account.schema for account in read_stored_accounts(connection)]
    _write_view_state(
        connection,
        catalog,
        view_names,
        [*sorted(view_names.keys() - {base, *account_schemas}), *account_schemas],
    )


def _sync_next_account(connection: sa.Connection, catalog: Catalog) -> None:
    outdated, view_names = (
        read_state(connection, _OUTDATED_ACCOUNTS),
        read_state(connection, _VIEWS),
    )
    for schema_name in outdated[:1]:
        old_views = view_names.pop(schema_name, {})
        if account := next(
            (
                account
                for account in read_stored_accounts(connection)
                if account.schema == schema_name
            ),
            None,
        ):
            view_names[schema_name] = _replace_account_views(
                connection, catalog, account, old_views
            )
        else:
            replace_views(connection, old_views, {})
        _write_view_state(connection, catalog, view_names, outdated[1:])


def _replace_account_views(
    connection: sa.Connection, catalog: Catalog, account: TenantAccount, old_views: ViewNames
) -> ViewNames:
    account_views = build_tenant_views(catalog, _get_current_schema(connection), account.tenant)
    views = {account.schema: account_views} | build_vendor_schemas(account.schema, account_views)
    return replace_views(connection, old_views, views, account.login)


def _write_view_state(
    connection: sa.Connection,
    catalog: Catalog,
    view_names: dict[str, ViewNames],
    outdated: list[str],
) -> None:
    digest = "" if outdated else _compute_digest(catalog)
    for name, value in {_VIEWS: view_names, _OUTDATED_ACCOUNTS: outdated, _DIGEST: digest}.items():
        write_state(connection, name, value, commit=0)


def _get_current_schema(connection: sa.Connection) -> str:
    return str(connection.exec_driver_sql("SELECT current_schema()").scalar_one())


def read_stored_accounts(connection: sa.Connection) -> list[TenantAccount]:
    return [TenantAccount(*fields) for fields in read_state(connection, ACCOUNTS_STATE)]


def list_schemas(catalog: Catalog, base_schema: str) -> list[str]:
    relations: list[Table | View] = [*list_database_tables(catalog), *catalog.views]
    return [base_schema, *build_vendor_schemas(base_schema, relations)]


def set_accounts(
    connection: sa.Connection, catalog: Catalog, new_accounts: list[TenantAccount]
) -> None:
    """Stores `new_accounts`. The next `sync_schema` creates their views."""
    owners = dict.fromkeys(
        list_schemas(catalog, _get_current_schema(connection)), "the mart itself"
    )
    for name in (
        schema_name
        for account in new_accounts
        for schema_name in list_schemas(catalog, account.schema)
    ):
        if name in owners:
            raise MartError(f"The schema {name} holds {owners[name]}. Rename the account.")
        if len(name.encode()) > MAX_NAME_BYTES:
            raise MartError(f"The schema {name} would have too long a name. Shorten the account's.")
        owners[name] = "another account"
    # A dry run, so that an error rejects the accounts. The rollback releases the locks.
    for account in set(new_accounts).difference(read_stored_accounts(connection)):
        with connection.begin_nested() as savepoint:
            _replace_account_views(
                connection, catalog, account, read_state(connection, _VIEWS).get(account.schema, {})
            )
            savepoint.rollback()
    write_state(connection, ACCOUNTS_STATE, new_accounts, commit=0)
    write_state(connection, _DIGEST, "", commit=0)


def _build_signature(table: Table) -> dict[str, Any]:
    return {"key": [*table.key, table.time], "columns": get_column_definitions(table)}


def _is_compatible(table: Table, stored: dict[str, Any] | None) -> bool:
    signature = _build_signature(table)
    return bool(
        stored
        and stored["key"] == signature["key"]
        and stored["columns"].items() <= signature["columns"].items()
    )


def _compute_digest(catalog: Catalog) -> str:
    tables = [
        (table.name, table.aliases, table.qualified, _build_signature(table))
        for table in list_database_tables(catalog)
    ]
    views = [(view.name, view.qualified, view.sql) for view in catalog.views]
    return hashlib.sha256(json.dumps([tables, views]).encode()).hexdigest()
