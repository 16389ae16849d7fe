"""Writes an IDB as ICON does: each row when it begins, and once more when it ends."""

import time
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import sqlalchemy as sa

from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.simulator.configuration import build_data_sessions
from infomart_assets.simulator.generate import Batch
from infomart_assets.simulator.live import SteadyCentre
from infomart_assets.simulator.write import (
    cast_to_plain_types,
    create_tables,
    insert_batch,
    parse_idb_url,
    translate_write_errors,
)
from resources.prefetch import prefetch_items
from resources.table import Table

_TERMINATION_COLUMNS = (
    *("TERMINATED", "TERMINATED_TS", "MERGECALLID", "MERGETYPE", "PREVSTATE", "STATUS", "CAUSE"),
    *("DISTCALLID", "TARGETDNID", "TARGETDN", "TARGETAGENTID"),
)
_ACTIVE = 1
_TIMEOUT_ARGUMENTS = {"sqlite": {"timeout": 120}, "postgresql": {"connect_timeout": 10}}


class Playback:
    """Buffers completed rows until their timestamps are reached."""

    def __init__(self) -> None:
        self._unwritten: Batch = {}
        self._open_rows: Batch = {}
        self._written_counts: Counter[Table] = Counter()

    def add(self, batch: Batch) -> None:
        for table, rows in batch.items():
            rows = table.conform(rows).select(name for name in table.schema if name in rows.columns)
            earlier = self._unwritten.get(table, rows.clear())
            combined = pl.concat([earlier, rows], how="diagonal", rechunk=True)
            self._unwritten[table] = combined.sort(table.time or [], maintain_order=True)

    def pop_due_rows(self, now: int) -> Batch:
        """Returns the rows that began or ended since the previous call, in their state at `now`."""
        batch = {}
        for table, waiting in self._unwritten.items():
            begun_count = waiting[table.time or ""].search_sorted(now, "right")
            first = self._written_counts[table] + 1
            ids = pl.int_range(first, first + begun_count, eager=True)
            rows = waiting[:begun_count].with_columns(ids.alias(IDB_TABLES[table].sequence or ""))
            self._unwritten[table] = waiting[begun_count:]
            self._written_counts[table] += begun_count
            if table.end:
                has_ended = (pl.col(table.end) <= now).fill_null(False)
                earlier = self._open_rows.get(table, rows.clear())
                begun_rows = pl.concat([earlier, rows], how="diagonal", rechunk=True)
                self._open_rows[table] = begun_rows.filter(~has_ended)
                open_rows = rows.filter(~has_ended).drop(_TERMINATION_COLUMNS, strict=False)
                if "STATE" in open_rows.columns:
                    open_rows = open_rows.with_columns(STATE=pl.lit(_ACTIVE, pl.Int32))
                rows = pl.concat([begun_rows.filter(has_ended), open_rows], how="diagonal")
            if not rows.is_empty():
                batch[table] = rows
        return batch


class LiveIdb:
    """A new IDB that a SteadyCentre fills up to the time passed to `advance`."""

    def __init__(self, address: str, steady: SteadyCentre) -> None:
        url = parse_idb_url(address)
        self._engine = sa.create_engine(
            url, connect_args=_TIMEOUT_ARGUMENTS[url.get_backend_name()]
        )
        with translate_write_errors(url):
            create_tables(url)
            insert_batch(
                url, steady.build_configuration() | build_data_sessions(steady.centre, steady.start)
            )
        self._batches = prefetch_items(steady.generate_batches())
        self._playback, self._generated_until = Playback(), steady.start

    def advance(self, now: int) -> Batch:
        """Writes the events up to `now` in one transaction, and returns those rows."""
        while now >= self._generated_until:
            self._generated_until, generated = next(self._batches)
            self._playback.add(generated)
        batch = self._playback.pop_due_rows(now)
        with translate_write_errors(self._engine.url), self._engine.begin() as connection:
            for table, rows in batch.items():
                _upsert_rows(connection, table, rows)
            event_time = f"{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M:%S}"
            for table in gidb.DATA_SESSIONS.values():
                connection.exec_driver_sql(
                    f"UPDATE {IDB_TABLES[table].name}"
                    f" SET LEVENT_DSTIME = '{event_time}', NODATA_IUTC = {now:d}"
                )
        return batch

    def run(self) -> None:
        """Advances in real time until it is interrupted."""
        while True:
            self.advance(int(time.time()))
            time.sleep(1 - time.time() % 1)


def _upsert_rows(connection: sa.Connection, table: Table, rows: pl.DataFrame) -> None:
    declared, placeholder = IDB_TABLES[table], "?" if connection.dialect.name == "sqlite" else "%s"
    connection.exec_driver_sql(
        f"INSERT INTO {declared.name} ({', '.join(rows.columns)})"
        f" VALUES ({', '.join([placeholder] * rows.width)}) ON CONFLICT ({declared.sequence})"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in rows.columns)}",
        cast_to_plain_types(rows).rows(),
    )
