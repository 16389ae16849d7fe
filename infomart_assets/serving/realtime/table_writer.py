"""Overwrites the real-time tables, without a lake commit, an audit log entry or history."""

import polars as pl
import psycopg2
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.ucce import realtime_tables
from infomart_assets.model.ucce.periods import HALF_HOUR, Intervals
from infomart_assets.runtime import realtime_files
from infomart_assets.serving.publish import ddl, schema
from infomart_assets.serving.publish.ddl import format_names
from infomart_assets.serving.publish.postgres import copy_rows
from infomart_assets.serving.realtime.update import Status
from resources.binary_copy import encode_rows
from resources.errors import MartError, get_error_summary
from resources.storage import write_atomically
from resources.table import Table

_STORABLE = pl.col(pl.String).str.replace_all("\0", "")
"""PostgreSQL's text cannot hold the zero byte."""
_PAGE_BYTES, _MAX_BLOAT_FACTOR = 8192, 4


def write_realtime_tables(mart: Mart, boards: dict[str, pl.DataFrame], status: Status) -> None:
    now, problem = status.now, " ".join(status.problems) or None
    contents = {
        realtime_tables.CALL_TYPE_REAL_TIME: boards["call_types"],
        realtime_tables.SKILL_GROUP_REAL_TIME: boards["skill_groups"],
        realtime_tables.AGENT_REAL_TIME: boards["agents"],
        realtime_tables.STREAM_REAL_TIME: boards["streams"],
        realtime_tables.CONTROLLER_TIME: pl.DataFrame({"NowTime": [now], "Problem": [problem]}),
    }
    contents = {table: _conform_rows(mart, table, rows, now) for table, rows in contents.items()}
    for table, rows in contents.items():
        path = realtime_files.get_realtime_path(mart.home, table)
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path) as temporary_path:
            rows.write_parquet(temporary_path)
    if schema.is_served(mart):
        _publish_tables(mart, contents)


def _conform_rows(mart: Mart, table: Table, rows: pl.DataFrame, now: int) -> pl.DataFrame:
    times = pl.col(column.name for column in table.columns if column.dtype == pl.Datetime)
    local = Intervals(HALF_HOUR, mart.zone).to_local_time(times.cast(pl.Int64))
    return table.conform(rows.with_columns(DateTime=now).with_columns(local)).sort(
        table.key or pl.all()
    )


def _publish_tables(mart: Mart, contents: dict[Table, pl.DataFrame]) -> None:
    if not schema.is_current(mart):
        schema.sync_schema(mart)
    names = format_names(*(table.name for table in contents))
    payloads = {
        table: encode_rows(rows.with_columns(_STORABLE))
        for table, rows in contents.items()
        if len(rows)
    }
    try:
        with mart.control.begin() as connection:
            # This lock mode blocks a second live service, but not readers.
            lock = f"LOCK TABLE {names} IN EXCLUSIVE MODE"
            ddl.execute_statements(
                connection,
                [lock, *(f"DELETE FROM {format_names(table.name)}" for table in contents)],
            )
            for table, rows in payloads.items():
                copy_rows(connection.connection.cursor(), table.name, rows)
        with mart.control.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            for table in contents:
                _vacuum_table(
                    connection, table, len(payloads[table].content) if table in payloads else 0
                )
    except (sa.exc.DBAPIError, psycopg2.Error) as error:
        raise MartError(
            f"The real-time tables cannot be written: {get_error_summary(error)}"
        ) from None


def _vacuum_table(connection: sa.Connection, table: Table, written_bytes: int) -> None:
    """Lets the next write reuse the space of the previous one.

    A long transaction retains every version written meanwhile. Only then is the file truncated,
    since PostgreSQL waits up to five seconds for readers to release their locks.
    """
    name = format_names(table.name)
    size = connection.execute(sa.select(sa.func.pg_relation_size(name))).scalar_one()
    is_bloated = size > _MAX_BLOAT_FACTOR * (written_bytes + _PAGE_BYTES)
    ddl.execute_statements(connection, [f"VACUUM (TRUNCATE {is_bloated}, SKIP_LOCKED) {name}"])
