"""A one-minute cycle on the last evening of a long history, beside one on its first morning."""

import statistics
from datetime import date, timedelta

import polars as pl

from benchmarks.aggregation import measure_seconds
from infomart_assets.mart import Mart
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.maintain import maintain_mart
from infomart_assets.simulator import write
from infomart_assets.simulator.centre import HOUR, Centre
from infomart_assets.simulator.configuration import build_data_sessions
from infomart_assets.simulator.generate import Generator
from resources.urls import parse_url
from resources.windows import DAY
from tests.support.marts import build_mart, edit_idb, query_value
from tests.support.simulated_idb import create_idb, get_rows_as_of, replace_rows

LAST_DAY = date(2026, 3, 31)
"""It ends a month and a quarter, so that the most is stored of each."""
MORNING, EVENING = 7 * HOUR + 1800, 21 * HOUR + 900
"""Two times of day with about the same call rate."""
MINUTES = 9
_MAINTENANCE = 3 * HOUR


class PausedIdb:
    """A simulated IDB as of a timestamp, which can then advance minute by minute."""

    def __init__(self, directory, centre, timestamp):
        self.centre, self.now, self.path = centre, timestamp, create_idb(directory)
        self._url, self._unfinished = parse_url(f"sqlite:///{self.path}"), []
        sessions = build_data_sessions(centre, timestamp)
        for batch in Generator(centre).generate_batches():
            if batch.keys() == sessions.keys():
                break
            write.insert_batch(
                self._url,
                {table: get_rows_as_of(table, rows, timestamp) for table, rows in batch.items()},
            )
            later = {
                table: _filter_changed_rows(table, rows, timestamp, 2**31)
                for table, rows in batch.items()
                if table.time
            }
            self._unfinished.append(later)
            starts = [
                rows[table.time].min() for table, rows in batch.items() if table.time and len(rows)
            ]
            if starts and min(starts) > timestamp + DAY:
                break
        replace_rows(self.path, sessions)

    def advance(self, seconds):
        since, self.now = self.now, self.now + seconds
        for batch in self._unfinished:
            for table, rows in batch.items():
                if len(due := _filter_changed_rows(table, rows, since, self.now)):
                    source = IDB_TABLES[table]
                    ids = ", ".join(map(str, due[source.sequence]))
                    edit_idb(
                        self.path, f"DELETE FROM {source.name} WHERE {source.sequence} IN ({ids})"
                    )
                    write.insert_batch(self._url, {table: get_rows_as_of(table, due, self.now)})
        replace_rows(self.path, build_data_sessions(self.centre, self.now))


def _filter_changed_rows(table, rows, since, until):
    edges = (pl.col(name) for name in (table.time, table.end) if name in rows.columns)
    return rows.filter(pl.any_horizontal(edge.is_between(since, until, "right") for edge in edges))


def prepare_mart(directory, centre, timestamp):
    """Returns an IDB and its mart's home at `timestamp`, after maintenance and that day's
    cycles.
    """
    directory.mkdir()
    idb = PausedIdb(directory, centre, timestamp // DAY * DAY + _MAINTENANCE)
    mart = build_mart(directory / "mart", idb.path)
    maintain_mart(mart)
    while idb.now < timestamp:
        idb.advance(min(2 * HOUR, timestamp - idb.now))
        run_cycle(mart)
    return idb, mart.home


def compare_cycles(first, last):
    """Times cycles of `first` and `last`, alternating each minute."""
    count = "SELECT COUNT(*) FROM INTERACTION_FACT"
    seconds = {home: [] for _, home in (first, last)}
    before = {home: query_value(Mart(home), count) for home in seconds}
    for idb, home in [first, last] * MINUTES:
        idb.advance(60)
        seconds[home].append(measure_seconds(lambda home=home: run_cycle(Mart(home))))
    medians = [statistics.median(samples) for samples in seconds.values()]
    for (home, stored), median in zip(before.items(), medians, strict=True):
        new = query_value(Mart(home), count) - stored
        assert new > 0
        print(f"{stored:,} stored, {new / MINUTES:.0f} new a minute: {median:.2f} s")
    print(f"the later cycle takes {medians[1] / medians[0]:.2f}x as long", flush=True)


def run_benchmark(directory, calls, days, seed):
    centre = Centre.from_volume(calls, days, seed, LAST_DAY - timedelta(days - 1))
    compare_cycles(
        prepare_mart(directory / "first", centre, centre.get_day_start(0) + MORNING),
        prepare_mart(directory / "last", centre, centre.get_day_start(days - 1) + EVENING),
    )
