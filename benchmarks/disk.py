"""Compares the disk usage of a mart filled by one-minute cycles with that of a single build."""

from datetime import UTC, date, datetime, time
from pathlib import Path

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.maintain import maintain_mart
from infomart_assets.simulator.centre import Centre
from tests.support.growing_idb import GrowingIdb
from tests.support.marts import build_mart, query_rows

DAY = date(2026, 3, 3)
# The cycles follow each other without a pause, so no time passes in which files could expire.
OPTIONS = {"infomart.superseded-file-grace": 0}
TOTALS_QUERY = (
    "SELECT DATE_TIME_KEY, SUM(ENTERED), SUM(ACCEPTED) FROM AG2_QUEUE_SUBHR GROUP BY 1 ORDER BY 1"
)


def _measure_lake(mart):
    sizes = [path.stat().st_size for path in mart.lake.root.rglob("*") if path.is_file()]
    return len(sizes), sum(sizes)


def _measure_control(mart):
    with mart.control.begin() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return (mart.home / "control.db").stat().st_size


def run_benchmark(directory: Path, cycles: int = 200, calls: int = 150):
    """Maintenance runs halfway and at the end."""
    idb = GrowingIdb(directory, Centre.from_volume(calls, days=1, seed=7, first_day=DAY))
    start = int(datetime.combine(DAY, time(9), UTC).timestamp())
    mart = build_mart(directory / "cycled", idb.advance_to(start), options=OPTIONS)
    commit_cycles = 0
    for minute in range(1, cycles + 1):
        idb.advance_to(start + 60 * minute)
        before = mart.lake.take_snapshot().commit_number
        run_cycle(mart)
        commit_cycles += mart.lake.take_snapshot().commit_number > before
        if minute in (cycles // 2, cycles):
            clean = build_mart(directory / f"clean-{minute}", idb.path, options=OPTIONS)
            for target in (mart, clean):
                maintain_mart(target)
            assert query_rows(mart, TOTALS_QUERY) == query_rows(clean, TOTALS_QUERY)
            (files, size), (clean_files, clean_size) = _measure_lake(mart), _measure_lake(clean)
            print(
                f"{minute} cycles, {commit_cycles} with new data:"
                f" {size / 1e6:.1f} MB in {files} files; built at once, {clean_size / 1e6:.1f} MB"
                f" in {clean_files}; ratio {size / clean_size:.2f}."
                f" Control tables: {(_measure_control(mart) - _measure_control(clean)) / 1e6:.1f}"
                " MB more.",
                flush=True,
            )
