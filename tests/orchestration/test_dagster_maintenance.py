"""Dagster on the mart's PostgreSQL, and the size of its log."""

import time

import dagster as dg
import pytest

from infomart_assets.mart import Mart
from infomart_assets.orchestration.local_deployment import STORAGE_VARIABLE, prepare_dagster_home
from sensors.event_log import prune_events_without_runs, prune_runs
from tests.support.cli import run_cli
from tests.support.definitions import build_mart_definitions
from tests.support.marts import create_mart
from tests.support.postgres import PASSWORD, execute_sql

pytestmark = pytest.mark.slow


@dg.op(config_schema=str)
def report(context):
    context.log_event(dg.AssetMaterialization("calls", partition=context.op_config))


@dg.job
def cycle():
    report()


def assert_pruning_keeps_each_status(instance):
    days = ("monday", "monday", "tuesday", "tuesday", "tuesday")
    runs = [
        cycle.execute_in_process({"ops": {"report": {"config": day}}}, instance).run_id
        for day in days
    ]
    for number, day in enumerate((*days, None, None)):
        instance.report_runless_asset_event(
            dg.AssetMaterialization("outside", str(number), partition=day)
        )
    for passed in (True, True, False):
        source_key = dg.AssetKey("source")
        instance.report_runless_asset_event(dg.AssetObservation(source_key, str(passed)))
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(source_key, "readable", passed))

    def prune_and_list_remaining(before):
        prune_runs(instance, before)
        prune_events_without_runs(instance, before)
        runless_records = instance.fetch_materializations(dg.AssetKey("outside"), 99).records
        numbers = {int(record.asset_materialization.description) for record in runless_records}
        return {run.run_id for run in instance.get_runs()}, numbers

    assert prune_and_list_remaining(time.time() - 3600) == (set(runs), set(range(7)))
    assert prune_and_list_remaining(time.time() + 1) == ({runs[1], runs[4]}, {1, 4, 6})
    for asset in ("calls", "outside"):
        assert instance.get_materialized_partitions(dg.AssetKey(asset)) == {"monday", "tuesday"}
    (observation,) = instance.fetch_observations(source_key, 99).records
    (result,) = instance.event_log_storage.get_asset_check_execution_history(
        dg.AssetCheckKey(source_key, "readable"), 99
    )
    assert (observation.asset_observation.description, result.evaluation.passed) == ("False", False)
    return runs


def test_pruned_runs_leave_no_files(tmp_path):
    with dg.DagsterInstance.from_config(
        str(prepare_dagster_home(Mart.create(tmp_path, "UTC")))
    ) as instance:
        runs = assert_pruning_keeps_each_status(instance)
        assert len(instance.all_logs("")) == 5
    assert [run_id for run_id in runs if any(tmp_path.rglob(f"{run_id}*"))] == [runs[1], runs[4]]


def test_dagster_keeps_a_bounded_log_in_postgresql(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv(STORAGE_VARIABLE, "")
    url = postgres.create_database()
    mart = create_mart(tmp_path, database=url)
    directory, definitions = prepare_dagster_home(mart), build_mart_definitions(mart)
    assert PASSWORD not in (directory / "dagster.yaml").read_text()

    with dg.DagsterInstance.from_config(str(directory)) as instance:
        runs = assert_pruning_keeps_each_status(instance)
        remaining_rows = execute_sql(
            url, "SELECT DISTINCT run_id FROM dagster.event_logs WHERE run_id <> ''"
        )
        assert {run_id for (run_id,) in remaining_rows} == {runs[1], runs[4]}

        sensor = definitions.resolve_sensor_def("unpublished")
        assert isinstance(sensor(dg.build_sensor_context(instance)), dg.RunRequest)
        for name in ("Job_PublishGIM", "Job_MaintainGIM"):
            assert definitions.resolve_job_def(name).execute_in_process(instance=instance).success
        assert isinstance(sensor(dg.build_sensor_context(instance)), dg.SkipReason)
    assert execute_sql(url, "SELECT COUNT(*) > 30000 FROM DATE_TIME") == [(True,)]


def test_the_ui_stays_on_loopback_unless_it_is_guarded(mart):
    assert "ui-is-guarded" in run_cli(
        mart.home, "up", "--host", "ui.invalid", fails=True, timeout=60
    )
