"""The asset checks find damage, and their sensor selects what has changed."""

import time
from types import SimpleNamespace

import dagster as dg
import polars as pl
import pytest

from infomart_assets.orchestration.checks import CHECK
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import TRANSFORM, JobRun
from resources.windows import ALL_TIME, DAY, Window
from sensors import checks as check_sensor
from tests.support.answered_calls import add_answered_call, build_four_day_mart
from tests.support.definitions import build_mart_definitions
from tests.support.scripted import T0

pytestmark = pytest.mark.slow


def overwrite_columns(mart, table_name, window=ALL_TIME, **values):
    table = mart.catalog.tables[table_name]
    rows = mart.lake.take_snapshot().scan(table, window).with_columns(**values).collect()
    with JobRun(mart, TRANSFORM) as job:
        job.transact(lambda transaction: transaction.replace_window(table, window, rows))


def list_failures(result):
    return {
        (evaluation.asset_key.to_user_string(), evaluation.check_name)
        for evaluation in result.get_asset_check_evaluations()
        if not evaluation.passed
    }


def test_the_checks_find_damage(tmp_path):
    _, mart = build_four_day_mart(tmp_path)
    overwrite_columns(mart, "AG2_QUEUE_YEAR", ENGAGE_TIME=1)
    overwrite_columns(mart, "INTERACTION_FACT", INTERACTION_ID=1)
    overwrite_columns(mart, "MEDIATION_SEGMENT_FACT", MEDIA_TYPE_KEY=99)
    result = build_mart_definitions(mart).resolve_job_def(CHECK).execute_in_process()
    assert list_failures(result) == {
        ("AG2_QUEUE_YEAR", "totals"),
        ("INTERACTION_FACT", "unique_key"),
        ("MEDIATION_SEGMENT_FACT", "dimension_keys"),
    }


def test_the_sensor_checks_the_changed_tables_and_days(tmp_path, monkeypatch):
    idb, mart = build_four_day_mart(tmp_path)
    add_answered_call(idb, "latest", 30 * DAY).write(tmp_path / "idb.db")
    run_cycle(mart)
    definitions, instance = build_mart_definitions(mart), dg.DagsterInstance.ephemeral()
    sensor, now = definitions.resolve_sensor_def("changed_data_checks"), time.time()
    cursor = f"[{mart.lake.take_snapshot().commit_number}, 0, {now + 3300}]"
    monkeypatch.setattr(check_sensor, "time", SimpleNamespace(time=lambda: now))

    def run_requested_checks(elapsed_seconds):
        """Returns the result of the run that the sensor requests, or None."""
        nonlocal now, cursor
        now += elapsed_seconds
        context = dg.build_sensor_context(instance, cursor)
        request = sensor(context)
        cursor = context.cursor
        if isinstance(request, dg.SkipReason):
            return None
        job = definitions.resolve_job_def(CHECK).get_subset(
            asset_selection=set(), asset_check_selection=set(request.asset_check_keys)
        )
        tags = request.tags | {"dagster/sensor_name": sensor.name}
        return job.execute_in_process(instance=instance, tags=tags)

    first_day, last_day = Window(T0, T0 + 900), Window(T0 + 30 * DAY, T0 + 31 * DAY)
    dangling_key = ("INTERACTION_FACT", "dimension_keys")
    overwrite_columns(mart, "INTERACTION_FACT", first_day, MEDIA_TYPE_KEY=99)
    assert run_requested_checks(3000) is None
    result = run_requested_checks(400)
    assert len(result.get_asset_check_evaluations()) == 2
    assert list_failures(result) == {dangling_key}
    assert run_requested_checks(3600) is None, "Nothing has changed."

    overwrite_columns(mart, "INTERACTION_FACT", last_day, STATUS=pl.col("STATUS") + 1)
    assert list_failures(run_requested_checks(0)) == {dangling_key}, "The damage is still there."
    overwrite_columns(mart, "INTERACTION_FACT", first_day, MEDIA_TYPE_KEY=1)
    instance.report_runless_asset_event(dg.AssetMaterialization("INTERACTION_FACT"))
    assert list_failures(run_requested_checks(0)) == set(), "The mart is idle."

    add_answered_call(idb, "late", DAY + 120).write(tmp_path / "idb.db")
    run_cycle(mart)
    result = run_requested_checks(0)
    checked_days = {
        evaluation.asset_key.to_user_string(): evaluation.metadata.get("days")
        for evaluation in result.get_asset_check_evaluations()
    }
    assert checked_days["AG2_QUEUE_SUBHR"].value == "2026-03-03" and not list_failures(result)
