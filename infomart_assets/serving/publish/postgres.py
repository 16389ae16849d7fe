"""Publishes changes to the mart's PostgreSQL database, by binary COPY in one transaction."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from typing import Any

import polars as pl
import psycopg2
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.serving.publish import schema
from infomart_assets.serving.publish.change_set import (
    DeleteKeys,
    DeleteWindow,
    InsertRows,
    TableChange,
    advance_state,
    iter_table_changes,
)
from infomart_assets.serving.publish.ddl import (
    Partition,
    execute_statements,
    format_names,
    quote_literal,
)
from resources.binary_copy import EncodedRows, encode_rows
from resources.control import SQL
from resources.control_tables import CTL_STATE
from resources.errors import MartError, get_error_summary
from resources.lake import Lake
from resources.prefetch import prefetch_items
from resources.table import Table
from resources.windows import Window

_Command = tuple[Callable[[Any], int], int]
"""A function that executes on a cursor and returns the inserted row count; its size in bytes."""
_BATCH_BYTES = 1 << 24
_SETTINGS = (
    # The next batch may have to be read from S3.
    "SET LOCAL idle_in_transaction_session_timeout = '10min'",
    # Rows are found by their key's index, so that no cycle reads a whole partition.
    *(f"SET LOCAL {setting} = off" for setting in ("enable_hashjoin", "enable_mergejoin", "jit")),
)


def publish_changes(mart: Mart, full_refresh: bool) -> int:
    if full_refresh or not schema.is_current(mart):
        schema.sync_schema(mart)
    while (row_count := _publish_last_commit(mart, full_refresh)) is None:
        pass
    return row_count


def _publish_last_commit(mart: Mart, full_refresh: bool) -> int | None:
    """Returns the inserted row count, or None if a concurrent publisher committed first."""
    published = mart.control.get_state(schema.PUBLISHED_STATE)
    snapshot = mart.lake.take_snapshot()
    changes = list(
        iter_table_changes(mart, snapshot, schema.NOTHING_PUBLISHED if full_refresh else published)
    )
    schema.add_partitions(
        mart,
        {
            Partition.from_timestamp(change.table, file.min_ts)
            for change in changes
            if change.table.time
            for file in change.files
        },
    )
    # The state row is the lock, and is updated in the same transaction as the data.
    state = SQL[CTL_STATE]
    advance = state.update().filter_by(
        NAME=schema.PUBLISHED_STATE.name, VALUE=json.dumps(published)
    )
    advance = advance.values(VALUE=json.dumps(advance_state(published, snapshot, changes)))
    try:
        with mart.control.engine.begin() as connection:
            execute_statements(connection, _SETTINGS)
            if not connection.execute(advance).rowcount:
                return None
            cursor = connection.connection.cursor()
            batches = prefetch_items(_batch_commands(_iter_commands(mart.lake, changes)))
            return sum(send(cursor) for batch in batches for send, _ in batch)
    except (sa.exc.DBAPIError, psycopg2.Error) as error:
        raise MartError(
            f"Publishing to {mart.control.url} failed, and the next run will try again:"
            f" {get_error_summary(error)}"
        ) from None


def _build_window_delete(table: Table, window: Window) -> str:
    # Not TRUNCATE, which would make readers wait.
    delete = f"DELETE FROM {format_names(table.name)}"
    if not table.time:
        return delete
    return f"{delete} WHERE {format_names(table.time)} BETWEEN {window.start} AND {window.end - 1}"


def _build_key_delete(table: Table, ts: int, keys: pl.DataFrame) -> str:
    types = {column.name: column.sql_type for column in table.columns}
    escaped = keys.with_columns(pl.col(pl.String).str.replace_all(r'(["\\])', r"\$1"))
    lists = escaped.select(pl.all().cast(pl.String).str.join('","')).row(0, named=True)
    arrays = (quote_literal(f'{{"{text}"}}') + f"::{types[name]}[]" for name, text in lists.items())
    aliases = ", ".join(f"key{index}" for index in range(keys.width))
    return (
        f"DELETE FROM {format_names(_get_partition_name(table, ts))} USING"
        f" unnest({', '.join(arrays)}) AS gone"
        f" ({aliases}) WHERE ({format_names(*keys.columns)}) = ({aliases})"
    )


def _get_partition_name(table: Table, ts: int) -> str:
    return Partition.from_timestamp(table, ts).name if table.time else table.name


def _iter_commands(lake: Lake, changes: list[TableChange]) -> Iterator[_Command]:
    # Largest first, so that the server is busy while the many small changes are encoded.
    for change in sorted(changes, key=lambda change: -sum(file.bytes for file in change.files)):
        table = change.table
        for operation in change.plan_operations(lake):
            match operation:
                case DeleteWindow(window):
                    yield _build_command(_build_window_delete(table, window))
                case DeleteKeys(ts, keys):
                    yield _build_command(_build_key_delete(table, ts, keys))
                case InsertRows(ts, rows):
                    payload = encode_rows(rows)
                    yield (
                        partial(copy_rows, target=_get_partition_name(table, ts), rows=payload),
                        len(payload.content),
                    )


def _build_command(sql: str) -> _Command:
    def execute_sql(cursor: Any) -> int:
        cursor.execute(sql)
        return 0

    return execute_sql, len(sql)


def _batch_commands(commands: Iterator[_Command]) -> Iterator[list[_Command]]:
    """Batches by size: encoding dominates for a small table, and storing for a large one."""
    batch: list[_Command] = []
    for command in commands:
        batch.append(command)
        if sum(size for _, size in batch) > _BATCH_BYTES:
            yield batch
            batch = []
    yield batch


def copy_rows(cursor: Any, target: str, rows: EncodedRows) -> int:
    statement = (
        f"COPY {format_names(target)} ({format_names(*rows.columns)}) FROM STDIN (FORMAT binary)"
    )
    # One read for the whole payload, since each read would wait for the encoding thread.
    cursor.copy_expert(statement, BytesIO(rows.content), len(rows.content))
    return int(cursor.rowcount)
