"""Every reader names a damaged file, and `infomart repair` restores the figures."""

import shutil
from datetime import date

import polars as pl
import pytest
from starlette.testclient import TestClient

from infomart_assets.extract.idb.extraction import add_idb
from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.repair.rebuild import Rebuild
from infomart_assets.runtime.job_run import TRANSFORM, JobRun
from infomart_assets.serving.web.app import create_app
from infomart_assets.simulator.centre import Centre
from resources.state import StateKey
from tests.support.call_tables import generate_calls, load_calls
from tests.support.cli import invoke_cli
from tests.support.damage import (
    DAMAGE_FUNCTIONS,
    damage_table,
    flip_bit,
    truncate_file,
)
from tests.support.figures import assert_figures_equal, get_figures
from tests.support.marts import assert_same_contents, create_mart, edit_idb, query_rows, query_value
from tests.support.postgres import execute_sql
from tests.support.scripted import T0
from tests.support.simulated_idb import create_idb, generate_tables, replace_rows
from tests.support.tasks import load_tickets

pytestmark = [pytest.mark.slow, pytest.mark.delta_logs]

CALLS = generate_calls(20, (T0, T0 + 7200), ["Billing", "Claims"], ["Ann", "Bo"])
TASK_FIGURES = "SELECT * EXCLUDE (AGENT_KEY) FROM H_TASK_AGENT_FACT_DAY ORDER BY ALL"
QUEUE_KEYS = "SELECT RESOURCE_NAME, RESOURCE_KEY FROM RESOURCE_ WHERE RESOURCE_TYPE = 'Queue'"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A mart with an IDB, a call table and tickets."""
    directory = tmp_path_factory.mktemp("damage")
    tables, _ = generate_tables(
        Centre.from_volume(calls=60, days=1, seed=3, first_day=date(2026, 3, 2))
    )
    mart = create_mart(directory / "mart")
    load_calls(mart, CALLS, "calls")
    run_cycle(mart)
    add_idb(mart, "site", f"sqlite:///{replace_rows(create_idb(directory), tables)}")
    load_tickets(mart, "1,2026-03-02 09:00,assigned,Ann", "1,2026-03-02 10:00,completed,Ann")
    run_cycle(mart)
    return mart


@pytest.fixture(scope="module")
def expected_figures(original):
    return get_figures(original)


@pytest.fixture
def mart(original, tmp_path):
    return Mart(shutil.copytree(original.home, tmp_path / "mart"))


@pytest.fixture
def idb(original, tmp_path):
    path = original.home.with_name("idb.db")
    saved_path = shutil.copyfile(path, tmp_path / "idb.db")
    yield path
    shutil.copyfile(saved_path, path)


def list_stored_files(mart):
    return {path for path in mart.lake.root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("damage_file", DAMAGE_FUNCTIONS)
def test_doctor_backup_and_readers_name_a_damaged_file(mart, damage_file, tmp_path):
    path = damage_table(mart, "RESOURCE_", damage_file)
    load_calls(mart, generate_calls(1, (T0, T0 + 60), ["Sales"], ["Cy"]), "more-calls")
    for arguments in (
        ["doctor"],
        ["backup", tmp_path / "backup"],
        ["sql", "SELECT COUNT(*) FROM RESOURCE_"],
        ["report", "queue-summary"],
        ["status"],
        ["run"],
    ):
        output = invoke_cli(mart.home, *arguments, fails=True)
        assert (output.count(str(path)), output.count("`infomart repair`")) == (1, 1), output
    assert not (tmp_path / "backup").exists()
    page = TestClient(create_app(mart.home), "http://localhost").get("/reports/queue-summary")
    assert path.name in page.text and "infomart repair" in page.text


def test_restore_refuses_a_backup_with_a_flipped_bit(mart, tmp_path):
    backup = tmp_path / "backup"
    invoke_cli(mart.home, "backup", backup)
    for path in (next(backup.glob("lake/RESOURCE_/*.parquet")), backup / "CTL_DS.parquet"):
        flip_bit(path)
        output = invoke_cli(tmp_path / "restored", "restore", backup, fails=True)
        assert f"{path.name} fails its checksum" in output


@pytest.mark.parametrize(
    "table_names",
    [
        ["GIDB_G_CALL", "GIDB_GC_AGENT", "CTL_FINALITY", "TIME_RANGE"],
        ["INTERACTION_FACT", "SM_RES_STATE_FACT", "DATE_TIME", "AG2_QUEUE_YEAR"],
        ["RESOURCE_", "TECHNICAL_DESCRIPTOR", "IWD_AGENT"],
        [
            "AG2_QUEUE_SUBHR",
            "t_Call_Type_Interval",
            "t_Call_Type",
            "H_TASK_FACT",
            "TASK_AGENT_DELTA_DAY",
        ],
    ],
    ids=["gidb", "facts", "dimensions", "aggregates"],
)
def test_repair_restores_the_figures(mart, original, expected_figures, table_names):
    for table_name in table_names:
        damage_table(mart, table_name)
    assert invoke_cli(mart.home, "repair").count("Rebuilt") == len(table_names)
    assert not mart.lake.find_damaged_files()
    assert_figures_equal(get_figures(mart), expected_figures)
    for query in (TASK_FIGURES, "FROM CTL_RESTATEMENT", "FROM CTL_FINALITY", QUEUE_KEYS):
        assert sorted(query_rows(mart, query)) == sorted(query_rows(original, query)), query
    # A file source's agents get new DBIDs, which the comparison of contents includes.
    if "GIDB_GC_AGENT" not in table_names:
        assert_same_contents(mart, original)


def test_a_dry_run_or_a_concurrent_commit_changes_nothing(mart, monkeypatch):
    damage_table(mart, "AG2_QUEUE_DAY")
    stored_files, committed_files = list_stored_files(mart), mart.lake.list_current_files()
    assert "Would rebuild AG2_QUEUE_DAY/" in invoke_cli(mart.home, "repair", "--dry-run")

    def commit_concurrently(_):
        with JobRun(mart, TRANSFORM) as job:
            job.transact(
                lambda transaction: transaction.set_state(StateKey("other-writer", None), 1)
            )

    monkeypatch.setattr(Rebuild, "run", commit_concurrently)
    assert "Another job committed" in invoke_cli(mart.home, "repair", fails=True)
    assert (list_stored_files(mart), mart.lake.list_current_files()) == (
        stored_files,
        committed_files,
    )


def test_repair_replaces_a_damaged_delta_log(mart):
    directory = mart.lake.root / "INTERACTION_FACT"
    truncate_file(max(directory.glob("_delta_log/*.json")))
    assert "The Delta log of INTERACTION_FACT" in invoke_cli(mart.home, "doctor", fails=True)
    invoke_cli(mart.home, "repair")
    interaction_count = query_value(mart, "SELECT COUNT(*) FROM INTERACTION_FACT")
    assert pl.read_delta(str(directory)).height == interaction_count


def test_rows_without_a_source_stay_damaged_until_a_backup_supplies_them(
    mart, idb, expected_figures, tmp_path
):
    invoke_cli(mart.home, "backup", tmp_path / "backup")
    edit_idb(idb, "DELETE FROM G_PARTY WHERE ID IN (SELECT ID FROM G_PARTY LIMIT 3)")
    lost_paths = [damage_table(mart, name) for name in ("GIDB_G_PARTY", "INTERACTION_FACT")]
    damage_table(mart, "AG2_QUEUE_DAY")
    output = invoke_cli(mart.home, "repair", fails=True)
    assert "no source has 3 of the rows of GIDB_G_PARTY" in output
    assert f"it needs {lost_paths[0]}" in output
    assert [mart.lake.root / file.path for file in mart.lake.find_damaged_files()] == lost_paths
    assert invoke_cli(mart.home, "repair", "--backup", tmp_path / "backup").count("Restored") == 2
    assert_figures_equal(get_figures(mart), expected_figures)


def test_dropped_staged_records_keep_their_figures_and_can_be_loaded_again(mart, expected_figures):
    damage_table(mart, "STG_CALL_RECORD")
    assert "Cannot rebuild STG_CALL_RECORD/" in invoke_cli(mart.home, "repair", fails=True)
    assert "Dropped STG_CALL_RECORD/" in invoke_cli(mart.home, "repair", "--accept-loss")
    load_calls(mart, CALLS, "calls")
    run_cycle(mart)
    assert query_value(mart, "SELECT COUNT(*) FROM STG_CALL_RECORD") == len(CALLS)
    assert query_value(mart, "SELECT COUNT(*) - COUNT(DISTINCT CALLID) FROM GIDB_G_CALL") == 0
    assert_figures_equal(get_figures(mart), expected_figures)


def test_facts_whose_events_are_purged_come_only_from_the_published_tables(postgres, tmp_path):
    url = postgres.create_database()
    mart = create_mart(
        tmp_path / "mart", options={"gim-etl.days-to-keep-gidb-facts": 1}, database=url
    )
    load_calls(mart, CALLS, "calls")
    run_cycle(mart)
    invoke_cli(mart.home, "maintain")
    assert query_value(mart, "SELECT COUNT(*) FROM GIDB_G_CALL") == 0
    queries = [f"FROM {name} ORDER BY ALL" for name in ("INTERACTION_FACT", "RESOURCE_")]
    expected_rows = [query_rows(mart, query) for query in queries]
    for table_name in ("INTERACTION_FACT", "RESOURCE_", "AG2_QUEUE_DAY"):
        damage_table(mart, table_name)
    assert invoke_cli(mart.home, "repair").count("from the published tables") == 2
    assert [query_rows(mart, query) for query in queries] == expected_rows
    assert execute_sql(url, "SELECT SUM(entered) FROM ag2_queue_day") == [(len(CALLS),)]

    execute_sql(url, "DELETE FROM interaction_fact")
    assert "such as INTERACTION_FACT" in invoke_cli(mart.home, "doctor", fails=True)
    invoke_cli(mart.home, "repair")
    assert execute_sql(url, "SELECT COUNT(*) FROM interaction_fact") == [(len(CALLS),)]

    execute_sql(url, "DELETE FROM interaction_fact")
    damage_table(mart, "INTERACTION_FACT")
    assert "are purged" in invoke_cli(mart.home, "repair", fails=True)


def test_a_format_1_backup_is_restored_and_its_files_get_checksums(format_1_release, tmp_path):
    queue_log = tmp_path / "queue_log"
    queue_log.write_text(
        f"{T0}|{T0}.1|support|NONE|ENTERQUEUE||4155550101|1\n"
        f"{T0 + 10}|{T0}.1|support|NONE|ABANDON|1|1|10\n"
    )
    for arguments in (
        ["init", "--time-zone=UTC"],
        ["load", queue_log, "--format=asterisk"],
        ["backup", tmp_path / "backup"],
    ):
        format_1_release.run_command(tmp_path / "old", *arguments)
    invoke_cli(tmp_path / "new", "restore", tmp_path / "backup")
    mart = Mart(tmp_path / "new")
    assert query_value(mart, "SELECT COUNT(*) FROM STG_QUEUE_LOG_CALL") == 2
    path = damage_table(mart, "STG_QUEUE_LOG_CALL", flip_bit)
    assert f"{path} fails its checksum" in invoke_cli(mart.home, "doctor", fails=True)

    damage_table(Mart(tmp_path / "old", migrating=True), "GIDB_G_CALL")
    assert "Rebuilt GIDB_G_CALL/" in invoke_cli(tmp_path / "old", "repair")
    invoke_cli(tmp_path / "old", "migrate")
    assert query_value(Mart(tmp_path / "old"), "SELECT COUNT(*) FROM INTERACTION_FACT") == 1


def test_a_lake_on_s3_is_verified_repaired_and_not_shared_with_a_copied_home(s3, tmp_path):
    mart = Mart.create(tmp_path / "mart", "UTC", lake=str(s3.create_bucket() / "lake"))
    load_calls(mart, CALLS, "calls")
    copy = shutil.copytree(mart.home, tmp_path / "copy")
    assert "is a copy" in invoke_cli(copy, "run", fails=True)
    query = "SELECT COUNT(*) FROM GIDB_G_CALL"
    assert query_value(mart, query) == len(CALLS)
    path = damage_table(mart, "GIDB_G_CALL")
    assert str(path) in invoke_cli(mart.home, "sql", query, fails=True)
    assert "Rebuilt GIDB_G_CALL/" in invoke_cli(mart.home, "repair")
    assert query_value(mart, query) == len(CALLS)
