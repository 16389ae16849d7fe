"""Commits are atomic, for the product's readers and for any reader of the Delta tables."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from deltalake import DeltaTable

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import WORKBIN
from infomart_assets.model.core.facts import INTERACTION_FACT, MEDIATION_SEGMENT_FACT
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import EXTRACT, TRANSFORM, JobRun
from resources import control
from resources.errors import ConflictError, MartError
from resources.state import StateKey
from resources.table import AUDIT, Table, bigint
from resources.transaction import Transaction
from resources.windows import Window
from tests.support.marts import assert_figures, create_mart, query_rows, query_value
from tests.support.scripted import T0

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

KILLED_WRITER = """
import os, signal, sys
from pathlib import Path
from infomart_assets.pipeline.jobs import etl_cycle
from infomart_assets.runtime import job_run
from infomart_assets.mart import Mart
from resources.transaction import Transaction

def die_once_facts_are_written(step):
    def wrapped(self, *arguments):
        if any((mart.lake.root / "INTERACTION_FACT").glob("*/*.parquet")):
            os.kill(os.getpid(), signal.SIGKILL)
        return step(self, *arguments)
    return wrapped

mart = Mart(Path(sys.argv[1]))
owner, step = {"before": (Transaction, "commit"), "inside": (Transaction, "_record_audit"),
               "after": (job_run, "sync_delta_logs")}[sys.argv[2]]
setattr(owner, step, die_once_facts_are_written(getattr(owner, step)))
etl_cycle.run_job(mart, job_run.TRANSFORM)
"""
READINGS = Table(
    "READINGS", "", "", ("ID",), (bigint("ID", ""), bigint("TS", ""), bigint("N", ""), *AUDIT), "TS"
)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def any_mart(request, tmp_path):
    on_postgres = request.param == "postgres"
    database = request.getfixturevalue("postgres").create_database() if on_postgres else None
    return create_mart(tmp_path / "mart", database=database)


def count_delta_rows(mart, table):
    directory = mart.lake.root / table.name
    return pl.read_delta(str(directory)).height if DeltaTable.is_deltatable(str(directory)) else 0


def kill_transform(mart, idb, kill_point):
    add_idb(mart, "site", f"sqlite:///{idb}")
    run_job(mart, EXTRACT)
    result = subprocess.run([sys.executable, "-c", KILLED_WRITER, mart.home, kill_point])
    assert result.returncode == -signal.SIGKILL
    assert list((mart.lake.root / "MEDIATION_SEGMENT_FACT").glob("*/*.parquet"))


def commit_unrelated_change(mart):
    with JobRun(mart, TRANSFORM) as job:
        job.transact(
            lambda transaction: transaction.append(WORKBIN, pl.DataFrame({"WORKBIN_KEY": [77]}))
        )


@pytest.mark.parametrize("kill_point", ["before", "inside"])
def test_a_writer_killed_after_writing_its_tables_leaves_nothing_visible(
    any_mart, sample_idb, samples, kill_point
):
    mart = any_mart
    kill_transform(mart, sample_idb("one-site"), kill_point)
    commit_unrelated_change(mart)
    for table in (INTERACTION_FACT, MEDIATION_SEGMENT_FACT):
        assert (
            query_value(mart, f"SELECT COUNT(*) FROM {table.name}")
            == count_delta_rows(mart, table)
            == 0
        )

    run_cycle(mart)
    assert_figures(mart, json.loads((samples / "idb/one-site.expected.json").read_text()), ["DAY"])
    assert count_delta_rows(mart, INTERACTION_FACT) == 11


def test_the_next_job_completes_the_delta_log_of_a_writer_killed_after_its_commit(mart, sample_idb):
    kill_transform(mart, sample_idb("one-site"), "after")
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 11
    assert count_delta_rows(mart, INTERACTION_FACT) == 0
    commit_unrelated_change(mart)
    assert count_delta_rows(mart, INTERACTION_FACT) == 11


def test_delta_readers_and_audit_keys_agree_with_the_mart(mart, sample_idb):
    add_idb(mart, "site", f"sqlite:///{sample_idb('one-site')}")
    run_cycle(mart)
    snapshot = mart.lake.take_snapshot()
    for name in ("DATE_TIME", "GIDB_G_CALL", "INTERACTION_FACT", "AG2_QUEUE_WEEK"):
        table = mart.catalog.tables[name]
        delta_rows = pl.read_delta(str(mart.lake.root / name)).select(table.schema.names())
        # The log declares UTC timestamps as instants.
        delta_rows = delta_rows.with_columns(pl.selectors.datetime().dt.replace_time_zone(None))
        assert delta_rows.sort(table.key).equals(snapshot.scan(table).collect().sort(table.key))
    audited = """SELECT DISTINCT c.JOB_NAME, u.JOB_NAME,
                     START_DATE_TIME_KEY
                         BETWEEN u.MIN_START_DATE_TIME_KEY AND u.MAX_START_DATE_TIME_KEY
                 FROM INTERACTION_RESOURCE_FACT f
                 LEFT JOIN CTL_AUDIT_LOG c ON c.AUDIT_KEY = f.CREATE_AUDIT_KEY
                 LEFT JOIN CTL_AUDIT_LOG u ON u.AUDIT_KEY = f.UPDATE_AUDIT_KEY"""
    assert query_rows(mart, audited) == [(TRANSFORM, TRANSFORM, True)]

    run_cycle(mart)
    assert mart.lake.take_snapshot().commit_number == snapshot.commit_number, (
        "an idle cycle commits"
    )


def build_reading(number, ts, n):
    return pl.DataFrame({"ID": [number], "TS": [ts], "N": [n]})


def get_readings(snapshot):
    return snapshot.scan(READINGS).select("ID", "N").collect().sort("ID").rows()


def test_a_writer_whose_input_changed_cannot_commit_but_a_disjoint_one_can(any_mart):
    stale, disjoint, first = (Transaction(any_mart.lake) for _ in range(3))
    stale.upsert(READINGS, build_reading(1, T0, 10))
    disjoint.upsert(READINGS, build_reading(2, T0 + 86_400, 20))
    first.upsert(READINGS, build_reading(1, T0, 30))
    first.commit()
    disjoint.commit()
    with pytest.raises(ConflictError, match="READINGS"):
        stale.commit()
    assert get_readings(any_mart.lake.take_snapshot()) == [(1, 30), (2, 20)]


def test_writers_of_different_days_reserve_distinct_ids_and_both_commit(any_mart):
    setup = Transaction(any_mart.lake)
    setup.set_state(StateKey("mark", None), {"at": 1})
    setup.commit()
    writers = [Transaction(any_mart.lake) for _ in range(2)]
    for day, writer in enumerate(writers):
        writer.upsert(READINGS, build_reading(writer.reserve("ids", 5), T0 + day * 86_400, day))
        writer.set_state(StateKey("mark", None), writer.get_state(StateKey("mark", None)))
    for writer in writers:
        writer.commit()
    assert get_readings(any_mart.lake.take_snapshot()) == [(1, 0), (6, 1)]


def test_postgresql_takes_the_lock_from_a_stalled_writer(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(control, "_IDLE_TIMEOUT_SECONDS", 1)
    mart = Mart.create(tmp_path, "UTC", postgres.create_database())
    stalled, other = Transaction(mart.lake), Transaction(mart.lake)
    stalled.append(READINGS, build_reading(1, T0, 10))
    other.append(READINGS, build_reading(2, T0 + 86_400, 20))
    # Inside its commit, `stalled` waits for `other`, which needs the lock that `stalled` holds.
    stalled.on_commit(lambda _: other.commit())
    with pytest.raises(MartError, match="control database"):
        stalled.commit()
    assert get_readings(mart.lake.take_snapshot()) == [(2, 20)]


def test_concurrent_writers_lose_no_update(any_mart):
    def increment_total(transaction):
        total = sum(n for _, n in get_readings(transaction))
        transaction.upsert(READINGS, build_reading(1, T0, total + 1))

    def run_writer(_):
        with JobRun(Mart(any_mart.home), TRANSFORM) as job:
            for _ in range(5):
                job.transact(increment_total)

    with ThreadPoolExecutor(3) as writers:
        list(writers.map(run_writer, range(3)))
    assert get_readings(any_mart.lake.take_snapshot()) == [(1, 15)]


def test_a_reader_keeps_its_commit_and_small_files_are_merged(mart):
    snapshots = []
    for number in range(20):
        transaction = Transaction(mart.lake)
        transaction.append(READINGS, build_reading(number, T0 + number, 1))
        transaction.commit()
        snapshots.append(mart.lake.take_snapshot())
    assert [len(get_readings(snapshot)) for snapshot in snapshots] == list(range(1, 21))
    assert len(snapshots[-1].list_files(READINGS)) < 8


def test_superseded_files_are_deleted_only_after_the_grace_period(mart):
    def rename_workbin(name):
        with JobRun(Mart(mart.home), TRANSFORM) as job:
            row = pl.DataFrame({"WORKBIN_KEY": [1], "WORKBIN_NAME": [name]})
            job.transact(lambda transaction: transaction.upsert(WORKBIN, row))
        return len(list((mart.lake.root / "WORKBIN").glob("*.parquet")))

    assert [rename_workbin("a"), rename_workbin("b"), rename_workbin("c")] == [1, 2, 3]
    mart.set_option("infomart", "superseded-file-grace", "0")
    assert rename_workbin("d") == 1
    assert pl.read_delta(str(mart.lake.root / "WORKBIN"))["WORKBIN_NAME"].to_list() == ["d"]


def test_finishing_part_of_a_range_leaves_the_rest_and_later_requests(mart):
    def enqueue_window(window):
        transaction = Transaction(mart.lake)
        transaction.enqueue_work("stage", [window])
        transaction.commit()

    enqueue_window(Window(0, 100))
    worker = Transaction(mart.lake)
    enqueue_window(Window(40, 50))
    worker.complete_work("stage", Window(20, 60))
    worker.commit()
    remaining = [entry.window for entry in mart.lake.take_snapshot().get_pending_work("stage")]
    assert remaining == [(0, 20), (40, 50), (60, 100)]
