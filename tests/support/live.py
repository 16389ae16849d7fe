"""Runs the real-time engine with a test-controlled clock, and runs the real service."""

import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

from infomart_assets.runtime.sql import query_frame
from infomart_assets.serving.realtime import table_writer
from infomart_assets.serving.realtime.engine import Engine
from tests.support.cli import build_argv
from tests.support.postgres import find_free_port
from tests.support.scripted import T0


class ClockedEngine:
    """A context manager for a real-time engine whose time the test sets."""

    def __init__(self, mart):
        self.mart, self.engine = mart, Engine(mart.home)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.close()

    def advance_to(self, now):
        """Reads all source rows at time `now`, writes the real-time tables and returns
        the status.
        """
        deadline = time.monotonic() + 120
        status = self.engine.compute_update(now).status
        while self.engine.is_catching_up or any(
            feed.pending_read for feed in self.engine.day.feeds
        ):
            assert time.monotonic() < deadline, status
            status = self.engine.compute_update(now).status
        self.engine.day.compact_totals(now)
        table_writer.write_realtime_tables(
            self.mart, self.engine.day.build_boards(now, all_measures=True), status
        )
        return status

    def get_row(self, table, name, columns):
        """Returns `columns` of the row whose EnterpriseName is `name`, or None if there is none."""
        result = query_frame(
            self.mart, f"SELECT {columns} FROM {table} WHERE EnterpriseName = '{name}'"
        )
        return None if result.is_empty() else result.row(0)


def write_idb_as_of(script, idb, seconds):
    """Writes to `idb` the scripted IDB `script` as it was `seconds` after T0."""
    now = T0 + seconds
    with closing(sqlite3.connect(idb)) as connection, connection:
        connection.execute("ATTACH ? AS whole", [str(script)])
        for (table,) in connection.execute("SELECT name FROM whole.sqlite_master").fetchall():
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS main.{table} AS SELECT * FROM whole.{table}"
            )
            columns = [row[1] for row in connection.execute(f"PRAGMA whole.table_info({table})")]
            has_started = " AND ".join(
                f"{name} <= {now}" for name in ("CREATED_TS", "ADDED_TS") if name in columns
            )
            connection.execute(f"DELETE FROM main.{table}")
            connection.execute(
                f"INSERT INTO main.{table} SELECT * FROM whole.{table} WHERE {has_started or 1}"
            )
            if "TERMINATED_TS" in columns:
                end_columns = [name for name in ("TERMINATED_TS", "PREVSTATE") if name in columns]
                cleared = ", ".join(f"{name} = NULL" for name in end_columns)
                connection.execute(f"UPDATE main.{table} SET {cleared} WHERE TERMINATED_TS > {now}")
    return idb


@contextmanager
def run_infomart_live(home, port=None, **options):
    """Runs `infomart live`, and yields its URL and its process."""
    port = port or find_free_port()
    arguments = build_argv(home, "live", "--port", port)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            assert "wallboard" in process.stdout.readline()
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()
