"""Reading an IDB without Arrow, as on Oracle and SQL Server, beside the bare driver's fetch."""

import time
from contextlib import closing, nullcontext
from functools import partial
from unittest.mock import patch

import polars as pl
import psycopg2

from infomart_assets.extract.idb.extract_cursor import ExtractCursor
from infomart_assets.extract.idb.idb_reader import Idb
from infomart_assets.model.core import gidb
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from resources import source_db
from resources.urls import parse_url
from tests.support.mariadb import run_mariadb
from tests.support.postgres import run_postgres

ROUNDS, CHUNK_ROWS = 3, 250_000
TABLES = (gidb.G_CALL, gidb.G_PARTY, gidb.G_PARTY_HISTORY, gidb.G_AGENT_STATE_HISTORY)


def run_benchmark(directory, calls=20_000):
    """PyMySQL is pure Python. psycopg2 is compiled, as Oracle's and SQL Server's drivers are."""
    centre, path = Centre.from_volume(calls=calls, days=1, seed=11), directory / "idb.db"
    write_idb(f"sqlite:///{path}", centre)
    with run_mariadb() as server:
        database = server.create_database()
        database.copy_sqlite(path)
        connect = partial(server.connect, database=database.name)
        _compare_with_driver("MariaDB, PyMySQL", database.url, connect)
    with run_postgres() as server:
        write_idb(url := server.create_database(), centre)
        with patch.object(source_db, "connect_arrow", lambda *_, **__: nullcontext()):
            _compare_with_driver("PostgreSQL, psycopg2", url, partial(psycopg2.connect, url))


def _compare_with_driver(label, url, connect):
    """Both sides select the same columns of the same rows. The best of ROUNDS times is reported."""
    reader_seconds = driver_seconds = row_count = 0
    with source_db.SourceDatabase("idb", parse_url(url)) as database, closing(connect()) as driver:
        readers = Idb(database).readers
        for reader in map(readers.get, TABLES):
            sql = database.compile_query(reader.build_query().order_by(reader.id_column))
            reader_times, driver_times = [], []
            for _ in range(ROUNDS):
                started = time.perf_counter()
                chunks = [rows for rows, _ in reader.read_new_rows(ExtractCursor(), CHUNK_ROWS)]
                reader_times.append(time.perf_counter() - started)
                with driver.cursor() as cursor:
                    started = time.perf_counter()
                    cursor.execute(sql)
                    records = cursor.fetchall()
                    driver_times.append(time.perf_counter() - started)
                assert pl.concat(chunks).rows() == list(records)
                del records
            reader_seconds += min(reader_times)
            driver_seconds += min(driver_times)
            row_count += sum(map(len, chunks))
    print(
        f"{label}: {row_count:,} rows in {reader_seconds:.2f} s; the bare driver"
        f" {driver_seconds:.2f} s; {reader_seconds / driver_seconds:.2f}x",
        flush=True,
    )
