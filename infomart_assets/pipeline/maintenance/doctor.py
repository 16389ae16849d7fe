"""Checks a mart's connections, privileges, sources, codes and disk space."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb.idb_reader import Idb
from infomart_assets.extract.idb.updates import UPDATE_SEQUENCE
from infomart_assets.extract.iwd import servers
from infomart_assets.extract.ucce.hds_reader import Hds, run_hds_statements
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.pipeline.maintenance.idb_statements import run_statements
from infomart_assets.runtime.source_registry import IDB, SITE_KINDS, Source, list_sites
from infomart_assets.serving.publish.publishing import is_behind
from infomart_assets.serving.publish.schema import is_served
from infomart_assets.serving.publish.verification import find_damaged_published_tables
from infomart_assets.serving.status.unmatched_options import list_unmatched_options
from resources import storage
from resources.delta_log import find_damaged_logs
from resources.errors import MartError
from resources.windows import DAY, Window

OK, WARNING, FAULT = "ok", "warning", "FAULT"
Finding = tuple[str, str, str]
_GB = 10**9
_MAX_LISTED_DEFECTS = 20
_CHECK_ACCESS = "Check its address, password and SELECT rights."
_CODE_COLUMNS = (
    (gidb.G_CALL, "CALLTYPE", "call_"),
    (gidb.G_PARTY_HISTORY, "STATE", "state_"),
    (gidb.G_AGENT_STATE_HISTORY, "STATE", "agent_"),
)
_PRIVILEGES_QUERY = sa.text(
    """SELECT has_schema_privilege(current_schema(), 'CREATE'),
              has_database_privilege(current_database(), 'CREATE')"""
)


def run_diagnostics(mart: Mart) -> Iterator[Finding]:
    """Yields a level, a subject and a message with the status or the remedy, for each check."""
    yield from _check_database(mart)
    lake = list(_check_lake(mart))
    yield from lake
    for site in list_sites(mart, SITE_KINDS):
        for source in site.active:
            yield from _check_source(mart, source)
    if all(level != FAULT for level, _, _ in lake):
        for server in servers.list_servers(mart):
            yield _check_interaction_server(mart, server)
        yield from _check_codes(mart)
        yield from ((WARNING, "options", message) for message in list_unmatched_options(mart))


def _check_database(mart: Mart) -> Iterator[Finding]:
    yield OK, "database", f"{mart.control.url} answers."
    if is_behind(mart):
        yield WARNING, "database", "The served tables are behind. Run `infomart publish`."
    try:
        if table_names := find_damaged_published_tables(mart):
            defect = (
                f"{len(table_names):,} published tables, such as {table_names[0]}, were altered"
            )
            yield FAULT, "database", f"{defect}. Run `infomart repair`."
    except MartError as error:
        yield FAULT, "database", str(error)
    if not is_served(mart):
        return
    with mart.control.begin() as connection:
        can_create_tables, can_create_schemas = connection.execute(_PRIVILEGES_QUERY).one()
    if not can_create_tables:
        yield FAULT, "database", "Publishing cannot add tables. GRANT CREATE on the mart's schema."
    if not can_create_schemas:
        yield WARNING, "database", "Dagster and tenant aliases need GRANT CREATE ON DATABASE."


def _check_lake(mart: Mart) -> Iterator[Finding]:
    root = mart.lake.root
    try:
        defects = _list_lake_defects(mart)
        for defect in defects[:_MAX_LISTED_DEFECTS]:
            yield FAULT, "lake", f"{defect}. Run `infomart repair`."
        if unlisted_count := len(defects[_MAX_LISTED_DEFECTS:]):
            yield FAULT, "lake", f"{unlisted_count:,} more files or Delta logs are damaged."
        storage.require_writable(root)
        if not defects:
            yield OK, "lake", f"{root} can be written, and its files and Delta logs are intact."
    except MartError as error:
        check = "the AWS_ variables and the bucket's" if storage.is_on_s3(root) else "its space and"
        yield FAULT, "lake", f"{error}. Check {check} rights."
    disk = shutil.disk_usage(root if isinstance(root, Path) and root.exists() else mart.home)
    free_space = f"{disk.free / _GB:.1f} GB of {disk.total / _GB:.1f} GB are free."
    if disk.free < _GB:
        yield WARNING, "disk", f"Only {free_space} Add space, or set a days-to-keep option."
    else:
        yield OK, "disk", free_space


def _list_lake_defects(mart: Mart) -> list[str]:
    lake = mart.lake
    log_defects = find_damaged_logs(lake, mart.catalog.tables.values())
    return [
        *(
            f"{lake.get_address(file)} {defect}"
            for file, defect in lake.find_damaged_files().items()
        ),
        *(f"The Delta log of {table.name} {defect}" for table, defect in log_defects.items()),
    ]


def _check_source(mart: Mart, source: Source) -> Iterator[Finding]:
    subject = f"source {source.name}"
    try:
        with source.open_database(mart) as database:
            idb = Idb(database) if source.kind == IDB else Hds(database)
            for description in idb.skipped:
                yield WARNING, subject, f"{description}, so that table is not read."
            for reader in idb.readers.values():
                name, sequence = reader.declared.name, reader.declared.sequence
                (run_statements if source.kind == IDB else run_hds_statements)(reader)
                table = database.reflect_table(name)
                qualified_name = (
                    f"{table.schema}.{name}" if table is not None and table.schema else name
                )
                for column in (sequence, UPDATE_SEQUENCE) if sequence else ():
                    if column in reader.table.c and not database.is_indexed(name, column):
                        remedy = f"CREATE INDEX {name}_BY_{column} ON {qualified_name} ({column})"
                        yield WARNING, subject, f"Extraction scans all of {name}. Run {remedy}."
        yield OK, subject, f"{len(idb.readers)} tables can be read."
    except MartError as error:
        yield FAULT, subject, f"{error} {_CHECK_ACCESS}"


def _check_interaction_server(mart: Mart, server: servers.Server) -> Finding:
    subject = f"source {server.source.name}"
    tables = {
        servers.INTERACTIONS: servers.map_live_tasks,
        servers.EVENT_LOG: servers.map_event_log,
    }
    try:
        for part, get_table in tables.items():
            with server.open_database(part) as database:
                database.read(get_table(mart, database).select().where(sa.false()))
    except MartError as error:
        return FAULT, subject, f"{error} {_CHECK_ACCESS}"
    return OK, subject, "Its tasks and its event log can be read."


def _check_codes(mart: Mart) -> Iterator[Finding]:
    """Reports unconfigured code values in the latest day of each table."""
    codes, snapshot = asdict(Codes.from_options(mart.options)), mart.lake.take_snapshot()
    for table, column, prefix in _CODE_COLUMNS:
        if not (extent := snapshot.get_extent(table)):
            continue
        valid_codes = [
            code for name, group in codes.items() if name.startswith(prefix) for code in group
        ]
        latest = snapshot.scan(table, Window(extent.end - DAY, extent.end))
        values = latest.select(pl.col(column).unique().sort()).collect().to_series()
        if unknown := values.filter(~values.is_in([0, *valid_codes])).to_list():
            options = f"idb-codes.{prefix.replace('_', '-')}*"
            yield WARNING, "codes", f"{table.name}.{column} holds {unknown}. Add them to {options}."
