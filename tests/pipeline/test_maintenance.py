"""Maintenance, backup, export, erasure and diagnosis, on copies of one mart."""

import errno
import io
import os
import shutil
import sqlite3
import threading
import time
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest
from deltalake import DeltaTable

from infomart_assets.aggregate.raa.aggregation import backfill_aggregates
from infomart_assets.extract.idb.extraction import reextract_window
from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import IDB_TABLES
from infomart_assets.model.core.dimensions import TENANT
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.gidb import G_CALL, G_PARTY, STG_REJECTS
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.pipeline.maintenance.backup import create_backup, restore_backup
from infomart_assets.pipeline.maintenance.doctor import run_diagnostics
from infomart_assets.pipeline.maintenance.export import export_changes
from infomart_assets.pipeline.maintenance.forget import erase_value
from infomart_assets.pipeline.maintenance.maintain import maintain_mart, preview_purges
from infomart_assets.pipeline.maintenance.metrics import render_metrics
from infomart_assets.pipeline.maintenance.retention import purge_events, purge_memberships
from infomart_assets.runtime.job_run import EXTRACT, TRANSFORM, JobRun
from infomart_assets.runtime.purge import purge_table
from infomart_assets.serving.publish.publishing import publish_mart
from infomart_assets.simulator.centre import Centre
from infomart_assets.transform.job.transform import backfill_transform
from resources import storage
from resources.control_tables import CTL_AUDIT_CHANGE, CTL_AUDIT_LOG
from resources.errors import MartError
from resources.windows import DAY, Window
from tests.support.cli import run_cli
from tests.support.contents import find_tables_containing
from tests.support.definitions import materialize_tables
from tests.support.growing_idb import GrowingIdb
from tests.support.marts import build_mart, edit_idb, query_rows, query_value
from tests.support.postgres import execute_sql
from tests.support.publishing import assert_served

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

TODAY = int(time.time()) // DAY * DAY
FIRST_DAY = datetime.fromtimestamp(TODAY, UTC).date() - timedelta(days=12)
FULL_WINDOW = Window(TODAY - 13 * DAY, TODAY)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Eight days, of which the last ended four days ago."""
    directory = tmp_path_factory.mktemp("upkeep")
    idb = GrowingIdb(directory, Centre.from_volume(calls=400, days=8, seed=5, first_day=FIRST_DAY))
    # Unanswered e-mail would block every purge.
    mart = build_mart(
        directory / "mart", idb.advance_to(), options={"gim-etl.days-to-keep-active-facts": 1}
    )
    shutil.copyfile(idb.path, directory / "whole.db")
    return mart, idb.path


@pytest.fixture
def idb(original):
    yield original[1]
    shutil.copyfile(original[1].with_name("whole.db"), original[1])


@pytest.fixture
def mart(original, tmp_path):
    return Mart(shutil.copytree(original[0].home, tmp_path / "mart"))


def read_contents(mart, tables):
    snapshot = mart.lake.take_snapshot()
    return {
        table.name: snapshot.scan(table).select(table.data_columns).sort(table.key).collect().rows()
        for table in tables
        if table.time and snapshot.list_files(table)
    }


def read_figures(mart):
    catalog = mart.catalog
    return read_contents(mart, (*catalog.transformed, *catalog.aggregated, *catalog.intervals))


def rebuild_all(mart):
    with JobRun(mart, TRANSFORM) as job:
        backfill_transform(job, FULL_WINDOW)
        backfill_aggregates(job, FULL_WINDOW, mart.catalog.aggregated)


def add_late_call(idb):
    """Inserts a copy of a G_CALL row, without its parties."""
    edit_idb(
        idb,
        """CREATE TEMP TABLE late AS SELECT * FROM G_CALL ORDER BY CREATED_TS LIMIT 1;
            UPDATE late SET ID = 999999, CALLID = 'late', IRID = 'late', ROOTIRID = 'late';
            INSERT INTO G_CALL SELECT * FROM late""",
    )


def test_nothing_is_purged_until_a_retention_is_set(mart):
    before = read_contents(mart, mart.catalog.tables.values())
    assert maintain_mart(mart) == []
    assert read_contents(mart, mart.catalog.tables.values()) == before


def test_purged_gidb_rows_cost_no_fact_or_aggregate(mart, idb):
    before, calls = read_figures(mart), query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL")
    mart.set_option("gim-etl", "days-to-keep-gidb-facts", "6")
    planned = preview_purges(mart)
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == calls
    assert maintain_mart(mart) == planned
    purged_count = next(
        purge_result.rows for purge_result in planned if purge_result.table == G_CALL.name
    )
    assert 0 < purged_count == calls - query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") < calls

    # The old calls come again without their parties, and with one that is new.
    add_late_call(idb)
    with JobRun(mart, EXTRACT) as job:
        reextract_window(job, FULL_WINDOW, [G_CALL])
    run_cycle(mart)
    rebuild_all(mart)
    assert read_figures(mart) == before


def test_materializing_a_day_that_the_source_has_purged_costs_nothing(mart, idb):
    before = read_contents(mart, mart.catalog.tables.values())
    events = (table.name for table in IDB_TABLES.values() if table.sequence)
    edit_idb(idb, "".join(f"DELETE FROM {table_name};" for table_name in events))
    selected = [G_CALL.name, G_PARTY.name, "MEDIATION_SEGMENT_FACT", "AG2_QUEUE_SUBHR"]
    day = str(FIRST_DAY + timedelta(days=2))
    assert materialize_tables(mart, selected, day).success
    assert read_contents(mart, mart.catalog.tables.values()) == before


def test_memberships_that_ended_before_every_fact_are_purged_for_good(mart, idb):
    ended = "SELECT COUNT(*) FROM RESOURCE_GROUP_FACT_ WHERE ACTIVE_FLAG = 0"
    before = query_value(mart, ended)
    for link, days in ((1, 30), (2, 5)):
        assignments = f"CREATED_TS = {TODAY - 99 * DAY}, DELETED_TS = {TODAY - days * DAY}"
        edit_idb(idb, f"UPDATE GCX_GROUP_AGENT SET {assignments} WHERE ID = {link}")
    for job in (EXTRACT, TRANSFORM):
        run_job(mart, job)
    assert query_value(mart, ended) == before + 2
    mart.set_option("gim-etl", "days-to-keep-cfg-facts", "1")
    assert preview_purges(mart) == []
    with JobRun(mart, TRANSFORM) as job:
        job.transact(
            lambda transaction: purge_table(transaction, INTERACTION_FACT, TODAY - 20 * DAY)
        )
        job.transact(partial(purge_memberships, mart, TODAY, False))
        backfill_transform(job, Window(0, 0))
    assert query_value(mart, ended) == before + 1


def test_what_is_open_or_pending_is_not_purged(mart, idb, caplog):
    mart.set_option("gim-etl", "days-to-keep-gidb-facts", "1")
    mart.set_option("gim-etl", "days-to-keep-gim-facts", "1")
    assert preview_purges(mart)
    first = pl.col("START_TS") == pl.col("START_TS").min()

    def reopen_oldest(transaction):
        oldest = transaction.scan(INTERACTION_FACT).filter(first).collect()
        transaction.upsert(INTERACTION_FACT, oldest.with_columns(END_TS=2_114_380_800))

    opened = Mart(shutil.copytree(mart.home, mart.home.with_name("opened")))
    with JobRun(opened, TRANSFORM) as job:
        job.transact(reopen_oldest)
    add_late_call(idb)
    run_job(mart, EXTRACT)
    assert preview_purges(opened) == preview_purges(mart) == []
    assert "INTERACTION_FACT" in caplog.text and "pending work" in caplog.text


def test_a_restored_mart_is_served_and_follows_purge_and_erasure(mart, postgres, tmp_path):
    url = postgres.create_database()
    create_backup(mart, tmp_path / "backup")
    restored = restore_backup(tmp_path / "backup", tmp_path / "restored", url)
    assert read_figures(restored) == read_figures(mart)
    delta = DeltaTable(restored.lake.root / "INTERACTION_FACT")
    assert delta.count() == query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT")

    aggregates = read_contents(restored, restored.catalog.aggregated)
    restored.set_option("gim-etl", "days-to-keep-gim-facts", "7")
    maintain_mart(restored)
    oldest = execute_sql(url, "SELECT MIN(START_TS) FROM INTERACTION_FACT")[0][0]
    assert TODAY - 9 * DAY <= oldest < TODAY - 6 * DAY
    assert read_contents(restored, restored.catalog.aggregated) == aggregates
    caller = get_caller(restored)
    erase_value(restored, caller)
    assert (
        execute_sql(url, f"SELECT 1 FROM INTERACTION_FACT WHERE SOURCE_ADDRESS = '{caller}'") == []
    )
    assert_served(restored, url)

    create_backup(restored, tmp_path / "again")
    assert read_figures(
        restore_backup(tmp_path / "again", tmp_path / "third", None)
    ) == read_figures(restored)


def test_a_backup_is_of_one_commit_and_a_damaged_one_is_refused(mart, tmp_path, monkeypatch):
    copy, once = storage.copy_file, threading.Lock()
    mart.set_option("infomart", "superseded-file-grace", "0")

    def commit_concurrently(source, target):
        if INTERACTION_FACT.name in source.parts and once.acquire(blocking=False):
            with JobRun(mart, TRANSFORM) as job:
                for table in (INTERACTION_FACT, mart.catalog.tables["AG2_QUEUE_DAY"]):
                    job.transact(
                        lambda transaction, table=table: transaction.replace_window(
                            table, FULL_WINDOW, table.create_empty()
                        )
                    )
        return copy(source, target)

    monkeypatch.setattr(storage, "copy_file", commit_concurrently)
    create_backup(mart, tmp_path / "backup")
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") == 0
    assert read_figures(
        restore_backup(tmp_path / "backup", tmp_path / "restored", None)
    ) == read_figures(mart)
    assert not list((tmp_path / "backup").glob("lake/AG2_QUEUE_DAY/*/*.parquet"))
    with pytest.raises(MartError, match="not empty"):
        restore_backup(tmp_path / "backup", mart.home, None)
    next((tmp_path / "backup" / "lake").rglob("*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(MartError, match="damaged"):
        restore_backup(tmp_path / "backup", tmp_path / "other", None)
    assert not (tmp_path / "other").exists()


def test_maintenance_gives_back_the_disk_that_commits_used(mart):
    mart.set_option("infomart", "superseded-file-grace", "0")
    directory, call = (
        mart.lake.root / G_CALL.name,
        mart.lake.take_snapshot().scan(G_CALL).head(1).collect(),
    )

    def measure_storage_after(commits):
        for number in range(commits):
            with JobRun(mart, EXTRACT) as job:
                job.transact(
                    lambda transaction, n=number: transaction.upsert(
                        G_CALL, call.with_columns(CALLANI=pl.lit(str(n)))
                    )
                )
        maintain_mart(mart)
        files = [path for path in directory.rglob("*") if path.is_file()]
        return len(files), mart.control.read_frame(CTL_AUDIT_CHANGE).height

    staged, orphan = (directory / f"{name}.parquet" for name in ("staged", "dead"))
    staged.touch()
    orphan.touch()
    os.utime(orphan, (0, 0))
    few, many = measure_storage_after(3), measure_storage_after(45)
    assert many[0] <= few[0] + 1 and many[1] <= few[1]
    assert (staged.exists(), orphan.exists()) == (True, False)
    assert DeltaTable(directory).count() == query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL")


def test_a_full_disk_leaves_the_last_commit_and_the_next_run_completes(mart, idb, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    calls, files = "SELECT COUNT(*) FROM GIDB_G_CALL", set(mart.lake.root.rglob("*.parquet"))
    before = query_value(mart, calls)
    add_late_call(idb)
    with monkeypatch.context() as patch, pytest.raises(MartError, match="No space"):
        patch.setattr(os, "fsync", raise_disk_full)
        run_job(mart, EXTRACT)
    assert (query_value(mart, calls), set(mart.lake.root.rglob("*.parquet"))) == (before, files)
    run_job(mart, EXTRACT)
    assert query_value(mart, calls) == before + 1


def test_old_history_is_purged_but_for_the_last_commit(mart, monkeypatch):
    mart.set_option("gim-etl", "days-to-keep-discards-and-job-history", "3")
    assert preview_purges(mart) == []
    last = mart.lake.take_snapshot().commit_number
    monkeypatch.setattr(time, "time", lambda: TODAY + 9 * DAY)
    maintain_mart(mart)
    assert mart.control.read_frame(CTL_AUDIT_LOG)["COMMIT_NUMBER"].min() == last
    assert query_rows(mart, "SELECT JOB_NAME FROM CTL_ETL_HISTORY") == [("Job_MaintainGIM",)]


def test_exports_hold_each_change_once(mart):
    with zipfile.ZipFile(next(export_changes(mart).iterdir())) as archive:
        exported = pl.read_csv(io.BytesIO(archive.read("interaction_fact.csv")), infer_schema=False)
        assert not [name for name in archive.namelist() if name.startswith("ag2_")]
    assert exported.height == query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT")
    assert export_changes(mart) is None
    mart.set_option("gim-export", "output-format", "parquet")
    caller = get_caller(mart)
    ids = exported.filter(SOURCE_ADDRESS=caller)["INTERACTION_ID"].cast(int)
    erase_value(mart, caller)
    assert set(
        pl.read_parquet(export_changes(mart) / "interaction_fact.parquet")["INTERACTION_ID"]
    ) == set(ids)


def test_an_export_tells_what_was_deleted_but_not_what_was_purged(mart):
    mart.set_option("gim-export", "output-format", "parquet")
    exported = pl.read_parquet(export_changes(mart) / "interaction_fact.parquet").sort("START_TS")
    with JobRun(mart, TRANSFORM) as job:
        job.transact(
            lambda transaction: purge_table(transaction, INTERACTION_FACT, TODAY - 9 * DAY)
        )
        job.transact(lambda transaction: transaction.delete(INTERACTION_FACT, exported[-1]))
    output_directory = export_changes(mart)
    ranges = pl.read_parquet(output_directory / "ranges.parquet").filter(
        TABLE_NAME="INTERACTION_FACT"
    )
    is_in_range = pl.any_horizontal(
        Window(*edges).contains_time(time) for _, time, *edges in ranges.rows()
    )
    remaining_keys = pl.read_parquet(output_directory / "interaction_fact.keys.parquet")
    assert (
        exported.filter(is_in_range)
        .join(remaining_keys, remaining_keys.columns, "anti")
        .equals(exported[-1])
    )
    assert query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT") < exported.height - 1


def get_caller(mart):
    sql = r"SELECT MAX(SOURCE_ADDRESS) FROM INTERACTION_FACT WHERE SOURCE_ADDRESS ~ '\+?\d{7,}'"
    return query_value(mart, sql)


def test_a_forgotten_number_is_in_no_file_even_after_a_reload(mart):
    caller, aggregates = get_caller(mart), read_contents(mart, mart.catalog.aggregated)
    counts = "SELECT COUNT(*), COUNT(DISTINCT SOURCE_ADDRESS) FROM INTERACTION_FACT"
    before = query_rows(mart, counts)
    reject = {"DATA_SOURCE_KEY": 1, "ORIGIN_ID": "f", "POSITION": 1, "CONTENT": f"9,{caller},x"}

    def reload_rows():
        with JobRun(mart, EXTRACT) as job:
            reextract_window(job, FULL_WINDOW, mart.catalog.extracted)
            job.transact(
                lambda transaction: transaction.upsert(STG_REJECTS, pl.DataFrame([reject]))
            )

    reload_rows()
    assert find_tables_containing(mart, caller)
    output = run_cli(mart.home, "forget", "--yes", caller)
    assert "STG_REJECTS" in output and caller not in output
    assert not find_tables_containing(mart, caller)
    # The next cycle normalizes the pseudonym in CUSTOMER_CONTACT_FACT, as it does any caller.
    run_cycle(mart)
    erased = read_figures(mart)
    reload_rows()
    rebuild_all(mart)
    assert not find_tables_containing(mart, caller)
    assert read_figures(mart) == erased
    assert (query_rows(mart, counts), read_contents(mart, mart.catalog.aggregated)) == (
        before,
        aggregates,
    )
    with pytest.raises(MartError, match="the centre's"):
        erase_value(mart, "Voice")


def test_doctor_says_what_to_fix(mart, idb):
    assert {level for level, _, _ in run_diagnostics(mart)} == {"ok"}
    edit_idb(idb, "ALTER TABLE G_IR RENAME TO old; CREATE TABLE G_IR AS SELECT * FROM old")
    mart.set_option("idb-codes", "agent-ready", "77")
    advice = " ".join(message for _, _, message in run_diagnostics(Mart(mart.home)))
    assert "ON G_IR (ID)" in advice and "STATE holds [3]" in advice
    idb.unlink()
    (mart.lake.root / mart.lake.take_snapshot().list_files(G_PARTY)[0].path).unlink()
    assert "Faults to fix: 2." in run_cli(mart.home, "doctor", fails=True)


def test_metrics_give_freshness_and_runs(mart):
    lines = (
        line.rsplit(" ", 1)
        for line in render_metrics(mart).splitlines()
        if not line.startswith("#")
    )
    samples = {name: int(number) for name, number in lines}
    latest = samples['infomart_latest_data_timestamp_seconds{source="site1"}']
    assert query_value(mart, "SELECT MAX(CREATED_TS) FROM GIDB_G_CALL") <= latest < TODAY
    assert samples['infomart_job_failed{gim_job="Job_TransformGIM"}'] == 0
    assert samples['infomart_job_success_timestamp_seconds{gim_job="Job_ExtractICON"}'] >= TODAY


def test_another_database_gets_the_tables_and_then_only_the_changes(mart, tmp_path):
    target = tmp_path / "reports.db"
    edit_idb(target, "CREATE TABLE Interaction_Fact (theirs)")
    mart.set_option("infomart", "publish-url", f"sqlite:///{target}")
    with pytest.raises(MartError, match="INTERACTION_FACT that infomart did not make"):
        publish_mart(mart)
    edit_idb(target, "DROP TABLE INTERACTION_FACT")
    everything = publish_mart(mart)
    assert publish_mart(mart) == 0

    mart.set_option("gim-etl", "days-to-keep-gim-facts", "7")
    with JobRun(mart, TRANSFORM) as job:
        job.transact(partial(purge_events, mart, TODAY, False))
        job.transact(
            lambda transaction: transaction.upsert(TENANT, pl.DataFrame({"TENANT_KEY": [77]}))
        )
    assert 0 < publish_mart(mart) < everything / 100
    with closing(sqlite3.connect(target)) as copy:
        for sql in (
            "SELECT INTERACTION_ID, START_TS, SOURCE_ADDRESS, CAST(MEDIA_SERVER_IXN_ID AS TEXT)"
            " FROM INTERACTION_FACT ORDER BY 1",
            "SELECT DATE_TIME_KEY, SUM(ENTERED) FROM AGT_QUEUE_DAY GROUP BY 1 ORDER BY 1",
            "SELECT TENANT_KEY, TENANT_NAME FROM TENANT ORDER BY 1",
        ):
            assert copy.execute(sql).fetchall() == query_rows(mart, sql) != []

    create_backup(mart, tmp_path / "backup")
    restored = restore_backup(tmp_path / "backup", tmp_path / "restored", None)
    restored.set_option("infomart", "publish-url", f"sqlite:///{target}")
    with pytest.raises(MartError, match="another mart's copy"):
        publish_mart(restored)
