"""Synchronizes each table's Delta log with the commits, for Spark, Trino and other readers.

The log is written after the control database, so no reader sees uncommitted rows. Synchronization
compares two file lists, so it is idempotent and any process may run it at any time.
"""

import json
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from resources import storage
from resources.control import SQL
from resources.control_tables import CTL_LAKE_TABLE
from resources.errors import MartError, get_error_summary
from resources.lake import PARTITION_COLUMN, Lake, LakeFile, Snapshot, get_partition
from resources.table import Table

_MAX_ATTEMPTS, _THREAD_COUNT = 5, 4
_RETENTIONS = ("delta.logRetentionDuration", "delta.deletedFileRetentionDuration")
_CONFIGURATION = {"delta.checkpointInterval": "20"} | dict.fromkeys(
    _RETENTIONS, "interval 3600 seconds"
)


class _LogPosition(NamedTuple):
    """A Delta log version and the commit that it was last recorded to reflect."""

    commit: int
    version: int | None


def sync_delta_logs(lake: Lake, tables: Iterable[Table]) -> None:
    state = SQL[CTL_LAKE_TABLE]
    logged = sa.func.coalesce(state.c.LOGGED_COMMIT, 0)
    query = sa.select(state.c.TABLE_NAME, logged, state.c.DELTA_VERSION)
    rows = lake.control.fetch_rows(query.where(logged < state.c.CHANGED_COMMIT))
    positions = {name: _LogPosition(*rest) for name, *rest in rows}
    if outdated := {table: positions[table.name] for table in tables if table.name in positions}:
        with _translate_delta_errors(lake), ThreadPoolExecutor(_THREAD_COUNT) as pool:
            progress = list(pool.map(partial(_sync_delta_log, lake), outdated, outdated.values()))
        advance = state.update().where(
            state.c.TABLE_NAME == sa.bindparam("table"), logged < sa.bindparam("commit")
        )
        advance = advance.values(
            LOGGED_COMMIT=sa.bindparam("commit"), DELTA_VERSION=sa.bindparam("version")
        )
        # One row per transaction, to avoid holding a row lock that a committing writer waits for.
        for row in progress:
            with lake.control.begin() as connection:
                connection.execute(advance, row)


def _translate_delta_errors(lake: Lake) -> AbstractContextManager[None]:
    # Imported here because it is slow to load, and commands that only read never need it.
    from deltalake.exceptions import DeltaError

    return storage.translate_storage_errors(lake.root, "write the Delta logs in", DeltaError)


def _sync_delta_log(
    lake: Lake, table: Table, position: _LogPosition, attempts: int = _MAX_ATTEMPTS
) -> dict[str, str | int]:
    from deltalake import CommitProperties, DeltaTable, Schema, exceptions
    from deltalake.transaction import AddAction, RemoveAction

    directory = lake.root / table.name
    partition_by = [PARTITION_COLUMN] if table.time else []
    # A timestamp without a zone requires reader version 3, so only local times are declared so.
    instants = {column.name: pl.Datetime("us", "UTC") for column in table.columns if column.is_utc}
    columns = pl.Schema(table.schema | instants | dict.fromkeys(partition_by, pl.String()))
    schema = Schema.from_arrow(columns.to_arrow(compat_level=pl.CompatLevel.oldest()))
    now = int(time.time() * 1000)
    try:
        if (directory / "_delta_log").exists() and DeltaTable.is_deltatable(str(directory)):
            delta = DeltaTable(str(directory))
        else:
            delta = DeltaTable.create(
                str(directory),
                schema,
                partition_by=partition_by,
                name=table.name,
                description=table.description,
                configuration=_CONFIGURATION,
            )
        logged_names = {field.name for field in delta.schema().fields}
        if added := [field for field in schema.fields if field.name not in logged_names]:
            delta.alter.add_columns(added)
        # Taken after opening the log, so that a writer with an older snapshot loses the race below.
        snapshot = lake.take_snapshot()
        committed_files = {file.path.partition("/")[2]: file for file in snapshot.list_files(table)}
        version, depth = delta.version(), 1 + len(partition_by)
        # Replaying the log takes as long as writing to it.
        if version == position.version:
            paths = [file.path for file in Snapshot(lake, position.commit).list_files(table)]
        else:
            paths = delta.file_uris()
        logged_paths = {"/".join(PurePosixPath(path).parts[-depth:]) for path in paths}
        actions: list[AddAction | RemoveAction] = [
            RemoveAction(path, data_change=True, deletion_timestamp=now)
            for path in logged_paths - committed_files.keys()
        ]
        for path in committed_files.keys() - logged_paths:
            file = committed_files[path]
            month = dict.fromkeys(partition_by, get_partition(table, file.min_ts))
            actions.append(
                AddAction(path, file.bytes, month, now, True, _format_statistics(table, file))
            )
        if actions:
            no_retries = CommitProperties(max_commit_retries=0)
            delta.create_write_transaction(
                actions, "append", delta.schema(), partition_by, commit_properties=no_retries
            )
            version += 1
    except exceptions.DeltaError:
        if attempts == 1:
            if defect := _find_log_defect(lake, table):
                raise MartError(
                    f"The Delta log {directory}/_delta_log {defect}. Run `infomart repair`."
                ) from None
            raise
        return _sync_delta_log(lake, table, position, attempts - 1)
    return {"table": table.name, "commit": snapshot.commit_number, "version": version}


def find_damaged_logs(lake: Lake, tables: Iterable[Table]) -> dict[Table, str]:
    """Returns the tables whose log is unreadable or lists other files, each with its defect."""
    tables = list(tables)
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        defects = list(pool.map(partial(_find_log_defect, lake), tables))
    return {table: defect for table, defect in zip(tables, defects, strict=True) if defect}


def _find_log_defect(lake: Lake, table: Table) -> str | None:
    from deltalake import DeltaTable, exceptions

    state = SQL[CTL_LAKE_TABLE].c
    query = sa.select(state.LOGGED_COMMIT, state.CHANGED_COMMIT).filter_by(TABLE_NAME=table.name)
    progress = lake.control.fetch_rows(query)
    if not progress or progress[0][0] is None:
        return None
    directory = lake.root / table.name
    with _translate_delta_errors(lake):
        if not (directory / "_delta_log").exists():
            return "is missing"
        try:
            addresses = DeltaTable(str(directory)).file_uris()
        except exceptions.DeltaError as error:
            return f"cannot be read ({get_error_summary(error)})"
    committed_names = {
        PurePosixPath(file.path).name for file in lake.take_snapshot().list_files(table)
    }
    # A log is expected to differ while it has commits to synchronize.
    is_current = progress[0][0] >= progress[0][1] and progress == lake.control.fetch_rows(query)
    if is_current and {PurePosixPath(address).name for address in addresses} != committed_names:
        return "does not list the committed files"
    return None


def rebuild_log(lake: Lake, table: Table) -> None:
    """Replaces the table's log with a new one that lists the committed files."""
    state = SQL[CTL_LAKE_TABLE]
    reset = state.update().filter_by(TABLE_NAME=table.name)
    log_directory = lake.root / table.name / "_delta_log"
    storage.remove_files(log_directory, list(storage.list_files(log_directory)))
    with lake.control.begin() as connection:
        connection.execute(reset.values(LOGGED_COMMIT=None, DELTA_VERSION=None))
    sync_delta_logs(lake, [table])


def expire_entries(lake: Lake, table: Table, seconds: int) -> None:
    """Removes log entries older than `seconds`, whose files have been deleted."""
    from deltalake import DeltaTable

    with _translate_delta_errors(lake):
        if not (lake.root / table.name / "_delta_log").exists():
            return
        delta = DeltaTable(str(lake.root / table.name))
        properties = dict.fromkeys(_RETENTIONS, f"interval {seconds} seconds")
        if not properties.items() <= delta.metadata().configuration.items():
            delta.alter.set_table_properties(properties)
        delta.create_checkpoint()
        delta.cleanup_metadata()


def _format_statistics(table: Table, file: LakeFile) -> str:
    statistics: dict[str, object] = {"numRecords": file.rows}
    if table.time:
        statistics["minValues"] = {table.time: file.min_ts}
        statistics["maxValues"] = {table.time: file.max_ts}
        statistics["nullCount"] = {table.time: 0}
    return json.dumps(statistics)
