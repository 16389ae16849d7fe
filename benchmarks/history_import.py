"""`infomart import-history`, beside a plain copy of the Info Mart's tables to Parquet."""

import subprocess
import sys
import time
from datetime import date

import adbc_driver_sqlite.dbapi
import pyarrow.parquet

from benchmarks.pipeline import _PEAK
from infomart_assets.mart import Mart
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from tests.support.cli import build_argv, run_cli
from tests.support.legacy_copy import iter_legacy_copies
from tests.support.legacy_mart import LEVELS, write_sqlite
from tests.support.marts import build_mart, query_rows

DAYS, FACT_DAYS = 90, 30
_TOTALS = {"QUEUE": "ACCEPTED_TIME", "AGENT": "ENGAGE_TIME", "I_SESS_STATE": "READY_TIME"}


def build_info_mart(directory, calls):
    """Returns a mart of simulated calls, and the table names of its copy in old.db."""
    centre = Centre.from_volume(calls, DAYS, 11, date(2026, 1, 1))
    write_idb(idb_url := f"sqlite:///{directory}/idb.db", centre)
    mart = build_mart(directory / "reference", idb_url, options={"ucce.interval-tables": "false"})
    names = []
    for name, rows in iter_legacy_copies(mart, centre.get_day_start(DAYS - FACT_DAYS)):
        write_sqlite(directory / "old.db", {name: rows})
        names.append(name)
    return mart, names


def measure_copy(path, table_names):
    """Returns the seconds and the row count of a copy through ADBC."""
    started, row_count = time.perf_counter(), 0
    with adbc_driver_sqlite.dbapi.connect(str(path)) as connection, connection.cursor() as cursor:
        for name in table_names:
            # The driver infers types from the first batch, which must contain each column's text.
            cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": "250000"})
            cursor.execute(f"SELECT * FROM {name}")
            batches = cursor.fetch_record_batch()
            with pyarrow.parquet.ParquetWriter(
                path.with_suffix(".parquet"), batches.schema, compression="zstd"
            ) as writer:
                for batch in batches:
                    writer.write_batch(batch)
                    row_count += batch.num_rows
    return time.perf_counter() - started, row_count


def run_benchmark(directory, calls=300_000):
    reference, table_names = build_info_mart(directory, calls)
    copy_seconds, row_count = measure_copy(directory / "old.db", table_names)
    run_cli(home := directory / "mart", "init", "--time-zone", "UTC")
    started, argv = (
        time.perf_counter(),
        build_argv(home, "import-history", f"sqlite:///{directory}/old.db"),
    )
    peak_kilobytes = int(subprocess.check_output([sys.executable, "-c", _PEAK, *argv]))
    seconds = time.perf_counter() - started
    for name, measure in _TOTALS.items():
        for level in LEVELS:
            sql = (
                f"SELECT DATE_TIME_KEY, RESOURCE_NAME, SUM({measure}) FROM AG2_{name}_{level}"
                " JOIN RESOURCE_ USING (RESOURCE_KEY) GROUP BY 1, 2 ORDER BY 1, 2"
            )
            assert query_rows(Mart(home), sql) == query_rows(reference, sql), sql
    print(f"{calls:,} calls, {DAYS} days of aggregates, {FACT_DAYS} of facts: {row_count:,} rows")
    print(f"import-history: {seconds:.1f} s, {peak_kilobytes * 1024 / 1e9:.2f} GB at peak")
    print(
        f"a plain copy: {copy_seconds:.1f} s; the import takes {seconds / copy_seconds:.1f}x that"
    )
