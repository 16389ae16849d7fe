"""Reads the mart while it is written, in each of the three ways that users do."""

import json
import threading
import traceback
from collections import Counter
from contextlib import closing

import polars as pl
import psycopg2
from deltalake import DeltaTable

from infomart_assets.aggregate.raa import pending_work
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.serving.publish.schema import PUBLISHED_STATE
from resources.errors import MartError
from resources.lake import Snapshot

SUMS = {
    "GIDB_G_PARTY": "CREATED_TS",
    "INTERACTION_FACT": "END_TS",
    "INTERACTION_RESOURCE_FACT": "CUSTOMER_TALK_DURATION",
    "MEDIATION_SEGMENT_FACT": "MEDIATION_DURATION",
    "AG2_AGENT_SUBHR": "ENGAGE_TIME",
    "AG2_AGENT_YEAR": "ENGAGE_TIME",
    "AG2_QUEUE_SUBHR": "ENTERED",
    "AG2_QUEUE_YEAR": "ENTERED",
}
_PAUSE_SECONDS = 0.25


def get_file_names(paths):
    return {path.rpartition("/")[2] for path in paths}


class Reader:
    """A context manager that polls in a thread, and records failures in `problems`."""

    def __init__(self, mart, url):
        self._mart, self._url = mart, url
        self._tables, self._calendar = (
            self._mart.catalog.tables,
            Calendar.from_options(self._mart.options),
        )
        self._done, self._thread = threading.Event(), threading.Thread(target=self._poll)
        self._seen, self.problems = set(), []

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    @property
    def reads(self):
        return Counter(kind for kind, _ in self._seen)

    def _poll(self):
        while not self._done.wait(_PAUSE_SECONDS):
            self.run_checks()

    def run_checks(self):
        for check in (self._check_lake, self._check_published, self._check_delta_log):
            try:
                check()
            except psycopg2.OperationalError, psycopg2.InterfaceError:
                pass  # PostgreSQL is restarting.
            except Exception as error:
                if not (isinstance(error, MartError) and "control database" in str(error)):
                    self.problems.append(f"The reader met this:\n{traceback.format_exc()}")

    def _is_new(self, kind, version):
        is_new = (kind, version) not in self._seen
        self._seen.add((kind, version))
        return is_new

    def _read_rows(self, snapshot, name, *columns):
        return snapshot.scan(self._tables[name]).select(columns).collect()

    def _compute_sums(self, snapshot, names):
        columns = {name: self._read_rows(snapshot, name, SUMS[name]).to_series() for name in names}
        return {
            name: (len(column), column.cast(pl.Int64).sum()) for name, column in columns.items()
        }

    def _check_lake(self):
        """Checks that a commit's facts are complete, and that aggregates match unless pending."""
        snapshot, pending = self._mart.lake.take_snapshot(), pending_work.list_entries(self._mart)
        commit = snapshot.commit_number
        # Pending work is only known for the latest commit.
        if self._mart.lake.take_snapshot().commit_number != commit:
            return
        if not self._is_new("commits", commit):
            return
        context = f"at commit {commit}"
        interactions = self._read_rows(snapshot, "INTERACTION_FACT", "INTERACTION_ID").to_series()
        resource_facts = self._read_rows(
            snapshot, "INTERACTION_RESOURCE_FACT", "INTERACTION_RESOURCE_ID", "INTERACTION_ID"
        )
        segments = self._read_rows(
            snapshot, "MEDIATION_SEGMENT_FACT", "MEDIATION_SEGMENT_ID", "INTERACTION_ID", START_KEY
        ).rename({START_KEY: PERIOD_KEY})
        states = self._read_rows(snapshot, "IXN_RESOURCE_STATE_FACT", "INTERACTION_RESOURCE_ID")
        for ids in (interactions, resource_facts.to_series(), segments.to_series()):
            assert ids.is_unique().all(), f"{ids.name} repeats {context}"
        assert set(resource_facts["INTERACTION_ID"]) == set(interactions), f"orphan facts {context}"
        assert set(segments["INTERACTION_ID"]) <= set(interactions), f"orphan segment {context}"
        assert set(states.to_series()) <= set(resource_facts.to_series()), f"orphan state {context}"
        lagging = [entry.window for entry in pending if entry.hierarchy == "H_QUEUE"]
        for level, period in (("SUBHR", "30MIN"), ("DAY", "DAY"), ("YEAR", "YEAR")):
            periods = (self._calendar.align_to_periods(window, period) for window in lagging)
            current = [~window.contains_time(PERIOD_KEY) for window in periods]
            stored = snapshot.scan(self._tables[f"AG2_QUEUE_{level}"]).filter(True, *current)
            entered = stored.select(pl.sum("ENTERED") + pl.sum("CONSULT_ENTERED")).collect().item()
            counted = segments.filter(True, *current).height
            assert entered == counted, (
                f"{level} has {entered} visits, and the facts {counted}, {context}"
            )

    def _check_published(self):
        """Checks that all tables in PostgreSQL are at the same commit."""
        with closing(psycopg2.connect(self._url)) as connection:
            connection.set_session("REPEATABLE READ")
            cursor = connection.cursor()
            cursor.execute("SELECT value FROM ctl_state WHERE name = %s", [PUBLISHED_STATE.name])
            state = json.loads(row[0]) if (row := cursor.fetchone()) else {"rows": {}}
            served = {}
            # Queried on every poll, to detect rows that were published without their commit number.
            for name in SUMS.keys() & state["rows"]:
                cursor.execute(f"SELECT COUNT(*), COALESCE(SUM({SUMS[name]}), 0) FROM {name}")
                served[name] = cursor.fetchone()
        if served and self._is_new(
            "published states", (state["commit"], frozenset(served.items()))
        ):
            snapshot = Snapshot(self._mart.lake, state["commit"])
            stored = self._compute_sums(snapshot, served)
            assert served == stored, f"PostgreSQL has {served}, and its commit {stored}"

    def _check_delta_log(self):
        """Checks that the Delta log lists exactly the files of some commit."""
        table = self._tables["MEDIATION_SEGMENT_FACT"]
        directory = self._mart.home / "lake" / table.name
        if not any(directory.glob("_delta_log/*.json")):
            return
        delta = DeltaTable(directory)
        if not self._is_new("Delta versions", delta.version()):
            return
        listed = get_file_names(delta.file_uris())
        snapshot = self._mart.lake.take_snapshot()
        while listed != get_file_names(file.path for file in snapshot.list_files(table)):
            snapshot = Snapshot(self._mart.lake, snapshot.commit_number - 1)
            assert snapshot.commit_number >= 0, f"Delta version {delta.version()} is no commit's"
