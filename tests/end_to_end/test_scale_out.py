"""A mart on S3 and PostgreSQL, with two Celery workers that backfill one month."""

import re
import shutil
from contextlib import ExitStack, closing
from datetime import date, timedelta
from types import SimpleNamespace

import dagster as dg
import polars as pl
import psycopg2
import pytest
import yaml

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.orchestration.celery import BROKER_VARIABLES
from infomart_assets.orchestration.local_deployment import STORAGE_VARIABLE, prepare_dagster_home
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.pipeline.maintenance.backup import create_backup, restore_backup
from infomart_assets.pipeline.maintenance.doctor import run_diagnostics
from infomart_assets.pipeline.maintenance.forget import erase_value
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.simulator.centre import Centre
from infomart_assets.simulator.write import write_idb
from resources.control_tables import CTL_AUDIT_LOG
from resources.delta_log import expire_entries
from resources.errors import MartError
from resources.storage import list_files
from tests.support import cluster
from tests.support.cli import build_argv, run_cli
from tests.support.dagster import wait_until
from tests.support.dependencies import require_dependency
from tests.support.marts import assert_same_contents, build_mart, query_rows
from tests.support.postgres import PASSWORD

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

FEBRUARY = [date(2026, 2, 1) + timedelta(days) for days in range(28)]
ASSETS = ("MEDIATION_SEGMENT_FACT", "AG2_QUEUE_SUBHR")
QUEUE_DAYS = """SELECT DATE_TIME_KEY, RESOURCE_NAME, SUM(ENTERED), SUM(ACCEPTED), SUM(ABANDONED)
                FROM AG2_QUEUE_DAY JOIN RESOURCE_ USING (RESOURCE_KEY) GROUP BY ALL ORDER BY ALL"""


@pytest.fixture(scope="module")
def month(s3, postgres, tmp_path_factory):
    require_dependency(shutil.which("redis-server"), "Redis")
    directory = tmp_path_factory.mktemp("scale-out")
    idb, home = f"sqlite:///{directory}/idb.db", directory / "mart"
    write_idb(idb, Centre.from_volume(calls=200, days=28, seed=2, first_day=FEBRUARY[0]))
    url = postgres.create_database()
    mart = Mart.create(home, "UTC", url, str(s3.create_bucket() / "lake"))
    add_idb(mart, "site1", idb)
    run_job(mart, EXTRACT)

    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in (STORAGE_VARIABLE, *BROKER_VARIABLES):
            patch.setenv(name, "")
        mart.set_option("infomart", "broker", stack.enter_context(cluster.run_redis(directory)))
        mart.set_option("infomart", "backfill-days-per-run", "14")
        config_path = prepare_dagster_home(mart).parent / "dagster.yaml"
        settings = yaml.safe_load(config_path.read_text())
        settings["run_monitoring"]["poll_interval_seconds"] = 2
        config_path.write_text(yaml.safe_dump(settings))
        instance = stack.enter_context(
            dg.DagsterInstance.from_config(str(prepare_dagster_home(mart)))
        )
        workers = [
            stack.enter_context(
                cluster.run_process(build_argv(home, "worker"), home / f"{name}.log")
            )
            for name in ("first", "second")
        ]
        # No job can finish while this lock is held, so both runs are in progress at the kill.
        lock_connection = stack.enter_context(closing(psycopg2.connect(url)))
        lock_connection.cursor().execute("LOCK TABLE CTL_ETL_HISTORY IN SHARE MODE")
        get_status = cluster.request_backfill(home, instance, ASSETS, FEBRUARY)
        stack.enter_context(cluster.run_daemon(home, instance))

        def have_both_runs_committed():
            runs = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
            committed = set(mart.control.read_frame(CTL_AUDIT_LOG)["DAGSTER_RUN_ID"])
            return len(runs) == 2 and {run.run_id for run in runs} <= committed

        wait_until(have_both_runs_committed, "two runs to commit concurrently")
        cluster.kill_process_group(workers[0])
        lock_connection.rollback()
        wait_until(lambda: get_status() != "REQUESTED", "the backfill")
        outcome, runs = get_status(), instance.get_runs()
    single_process_mart = build_mart(directory / "alone", idb)
    return SimpleNamespace(mart=mart, alone=single_process_mart, outcome=outcome, runs=runs)


def test_the_range_of_a_killed_worker_goes_to_the_other(month):
    assert month.outcome == "COMPLETED_SUCCESS"
    ranges = [
        (run.status.value, run.tags["dagster/asset_partition_range_start"]) for run in month.runs
    ]
    assert sorted(status for status, _ in ranges) == ["FAILURE", "SUCCESS", "SUCCESS"]
    assert {day for status, day in ranges if status == "SUCCESS"} == {"2026-02-01", "2026-02-15"}


def test_the_figures_are_those_of_one_machine(month):
    assert len(expected := query_rows(month.alone, QUEUE_DAYS)) >= len(FEBRUARY)
    assert query_rows(month.mart, QUEUE_DAYS) == expected
    run_cycle(month.mart)
    assert_same_contents(month.mart, month.alone)


def test_the_home_holds_no_data_and_only_one_file_with_passwords(month):
    files = [path for path in month.mart.home.rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix == ".parquet"]
    assert [path.name for path in files if PASSWORD.encode() in path.read_bytes()] == [
        "passwords.toml"
    ]


def test_the_cli_and_other_engines_read_s3_and_no_longer_see_an_erased_number(month):
    mart, table_path = month.mart, month.mart.lake.root / INTERACTION_FACT.name
    sql = "SELECT SOURCE_ADDRESS FROM INTERACTION_FACT WHERE SOURCE_ADDRESS ~ '[+0-9]{7,}' LIMIT 1"
    _, caller = run_cli(mart.home, "sql", sql, "--format", "csv").split()
    assert re.search(r"\d{7}", caller)
    erase_value(mart, caller)
    expire_entries(mart.lake, INTERACTION_FACT, 0)
    assert pl.read_delta(str(table_path)).height == 200
    every_file = pl.scan_parquet(f"{table_path}/UTC_MONTH=*/*.parquet")
    assert every_file.filter(SOURCE_ADDRESS=caller).collect().is_empty()


def test_maintenance_works_on_s3(month, tmp_path):
    mart, root = month.mart, month.mart.lake.root
    before = list_files(root / INTERACTION_FACT.name)
    (root / INTERACTION_FACT.name / "dead.parquet").write_bytes(b"")
    mart.lake.remove_orphan_files([INTERACTION_FACT], older_than=2**32)
    assert {"dead.parquet"}.isdisjoint(after := list_files(root / INTERACTION_FACT.name))
    assert {path for path in before if "_delta_log" in path} < after.keys()

    create_backup(mart, tmp_path / "backup")
    with pytest.raises(MartError, match="not empty"):
        restore_backup(tmp_path / "backup", tmp_path / "twin", None, str(root))
    copied = pl.read_parquet(tmp_path / "backup/lake/INTERACTION_FACT/*/*.parquet")
    assert copied["INTERACTION_ID"].n_unique() == copied.height == 200
    (root / mart.lake.take_snapshot().list_files(INTERACTION_FACT)[0].path).unlink()
    with pytest.raises(MartError, match="is missing"), JobRun(mart, EXTRACT) as job:
        job.transact(lambda transaction: transaction.scan(INTERACTION_FACT).collect())
    assert any("is missing" in message for _, _, message in run_diagnostics(mart))


@pytest.mark.parametrize(
    ("lake", "reason"),
    [
        ("s3://absent/lake", "bucket does not exist"),
        ("s3://key:hush@bucket/lake", "credentials"),
        ("s3://bucket/a b", "only letters"),
    ],
)
def test_a_wrong_lake_is_refused_and_leaves_nothing(s3, tmp_path, lake, reason):
    with pytest.raises(MartError, match=reason) as failure:
        Mart.create(tmp_path / "mart", "UTC", lake=lake)
    assert "hush" not in str(failure.value)
    assert not (tmp_path / "mart").exists()
