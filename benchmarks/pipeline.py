"""From an IDB to all aggregates through the command line, beside merely copying the IDB."""

import shutil
import subprocess
import sys
import time
from datetime import date

import adbc_driver_postgresql.dbapi
import adbc_driver_sqlite.dbapi
import pyarrow.parquet

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import IDB_TABLES
from tests.support.cli import build_argv, run_cli
from tests.support.marts import query_rows

FIRST_DAY = date(2026, 3, 3)
IDB_TABLE_NAMES = tuple(table.name for table in IDB_TABLES.values())
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def simulate_idb(url, truth, calls, days, seed):
    size = ("--calls", calls, "--days", days, "--seed", seed, "--start", FIRST_DAY)
    run_cli(truth.parent, "simulate", url, *size, "--truth", truth)


def ensure_simulated_idb(directory, calls, days, seed):
    idb, truth = (directory / f"{calls}-{days}-{seed}.{kind}" for kind in ("db", "json"))
    if not truth.exists():
        idb.unlink(missing_ok=True)
        simulate_idb(f"sqlite:///{idb}", truth, calls, days, seed)
    return idb, truth


def measure_copy(url, table_names, directory):
    """Returns the baseline: the seconds to copy every source table through ADBC to Parquet."""
    started, file = time.perf_counter(), url.removeprefix("sqlite:///")
    driver = adbc_driver_postgresql if file == url else adbc_driver_sqlite
    with driver.dbapi.connect(file) as connection, connection.cursor() as cursor:
        for name in table_names:
            if driver is adbc_driver_sqlite:
                # The driver infers types from the first batch, which must contain text in each
                # column.
                cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": "250000"})
            cursor.execute(f"SELECT * FROM {name}")
            batches = cursor.fetch_record_batch()
            path = directory / "copy.parquet"
            with pyarrow.parquet.ParquetWriter(path, batches.schema, compression="lz4") as writer:
                for batch in batches:
                    writer.write_batch(batch)
    return time.perf_counter() - started


def measure_run(home):
    """Returns the seconds and the peak resident memory, in GB, of `infomart run`."""
    started = time.perf_counter()
    # A child inherits its parent's peak RSS, so a small intermediate process spawns it.
    peak = subprocess.check_output([sys.executable, "-c", _PEAK, *build_argv(home, "run")])
    return time.perf_counter() - started, int(peak) * 1024 / 1e9


def run_benchmark(home, url, table_names=IDB_TABLE_NAMES, kind="idb"):
    shutil.rmtree(home, ignore_errors=True)
    run_cli(home, "init", "--time-zone", "UTC")
    run_cli(home, "source", "add", "simulated", url, "--kind", kind)
    seconds, memory = measure_run(home)
    jobs = query_rows(
        Mart(home), "SELECT JOB_NAME, DURATION FROM CTL_ETL_HISTORY WHERE DURATION > 0"
    )
    print(", ".join(f"{name} {duration} s" for name, duration in jobs))
    idle, _ = measure_run(home)
    copy_seconds = measure_copy(url, table_names, home.parent)
    print(f"infomart run: {seconds:.1f} s, {memory:.2f} GB at peak; with nothing new, {idle:.1f} s")
    print(
        f"copying it: {copy_seconds:.1f} s; the run takes {seconds / copy_seconds:.1f}x that",
        flush=True,
    )
    return seconds, memory
