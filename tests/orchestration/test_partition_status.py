"""Which partitions exist, and what runs and `mart_commits` report on them."""

import json
from datetime import UTC, datetime
from functools import partial

import dagster as dg
import pytest

from infomart_assets.orchestration import commit_reporting
from infomart_assets.orchestration.commit_reporting import report_partitions
from infomart_assets.orchestration.local_deployment import STORAGE_VARIABLE, prepare_dagster_home
from infomart_assets.orchestration.maintenance import SERVED_COPY
from infomart_assets.orchestration.partitions import build_daily_partitions
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, run_job
from infomart_assets.runtime.job_run import AGGREGATE, EXTRACT, TRANSFORM, JobRun
from resources.windows import ALL_TIME
from tests.support.daily_calls import FIRST_DAY, DailyCalls, format_day
from tests.support.definitions import build_mart_definitions, create_instance, materialize_tables
from tests.support.marts import LEVELS

pytestmark = pytest.mark.slow

QUEUE_LEVELS = {f"AG2_QUEUE_{level}" for level in LEVELS}


@pytest.fixture
def instance(tmp_path):
    with create_instance(tmp_path / "instance") as dagster_instance:
        yield dagster_instance


def list_events(instance, asset):
    """Returns the materializations of `asset`, oldest first."""
    records = instance.fetch_materializations(dg.AssetKey(asset), 1000, ascending=True).records
    return [record.asset_materialization for record in records]


def list_row_counts(instance, asset):
    return [
        (event.partition, event.metadata["dagster/partition_row_count"].value)
        for event in list_events(instance, asset)
    ]


def test_every_partition_is_reported_once_newest_first(tmp_path, instance, monkeypatch):
    calls = DailyCalls(tmp_path, [0, 3])
    days, tables = [format_day(index) for index in range(4)], dict(calls.mart.catalog.tables)
    del tables["QUEUE_FORECAST"]
    assert build_daily_partitions(calls.mart.home).get_partition_keys() == days
    timed_names = [name for name, table in tables.items() if table.time]
    monkeypatch.setattr(commit_reporting, "EVENTS_PER_TICK", 2 * len(timed_names))
    report = partial(report_partitions, calls.mart.home, instance)

    # A cursor of format 1, in the middle of its events.
    _, cursor = report(json.dumps([0, 3, 1000]))
    assert list_row_counts(instance, "INTERACTION_FACT") == [(days[2], 0), (days[3], 1)]
    _, cursor = report(cursor)
    assert {key.to_user_string() for key in instance.all_asset_keys()} == tables.keys()
    for name in timed_names:
        assert sorted(event.partition for event in list_events(instance, name)) == days
    assert dict(list_row_counts(instance, "AG2_QUEUE_MONTH")) == dict.fromkeys(days, 1)
    assert (
        list_events(instance, "AG2_QUEUE_QRTR")[0].metadata["period"].value
        == "2026-01-01 to 2026-03-31"
    )
    event_count, cursor = report(cursor)
    assert event_count == 0

    calls.load_calls([1])
    _, cursor = report(cursor)
    assert list_row_counts(instance, "AG2_QUEUE_DAY")[4:] == [(days[1], 1)]
    assert list_row_counts(instance, "AG2_QUEUE_YEAR")[4:] == [(days[1], 1)]
    assert len(list_events(instance, "CHAT_SESSION_FACT")) == 4

    # A run that is killed after its commits reports nothing itself.
    run = instance.add_run(dg.DagsterRun("Job_ETLCycle", status=dg.DagsterRunStatus.STARTED))
    calls.write_calls([2])
    run_cycle(calls.mart, dagster_run_id=run.run_id)
    event_count, cursor = report(cursor)
    assert event_count == 0
    instance.report_run_failed(run)
    _, cursor = report(cursor)
    assert list_row_counts(instance, "AG2_QUEUE_DAY")[5:] == [(days[2], 1)]
    assert report(cursor)[0] == 0


def test_pending_and_failed_partitions_are_not_filled(tmp_path, instance):
    today = (datetime.now(UTC).date() - FIRST_DAY).days
    calls = DailyCalls(tmp_path, [today - 3])
    days = build_daily_partitions(calls.mart.home)
    assert days.get_partition_keys() == [format_day(today - age) for age in (3, 2, 1, 0)]

    @dg.asset(name="CHAT_SESSION_FACT", partitions_def=days)
    def fail_asset():
        raise dg.Failure

    dg.materialize(
        [fail_asset], instance=instance, partition_key=format_day(today), raise_on_error=False
    )
    calls.write_calls([today - 1])
    run_job(calls.mart, EXTRACT)
    _, cursor = report_partitions(calls.mart.home, instance, None)
    assert format_day(today - 1) not in instance.get_materialized_partitions(
        dg.AssetKey("AG2_ID_DAY")
    )

    run_cycle(calls.mart)
    report_partitions(calls.mart.home, instance, cursor)
    assert len(instance.get_materialized_partitions(dg.AssetKey("AG2_CAMPAIGN_DAY"))) == 4
    assert len(instance.get_materialized_partitions(dg.AssetKey("CHAT_SESSION_FACT"))) == 3


def test_data_outside_the_partitions_asks_for_a_reload(tmp_path, instance):
    calls = DailyCalls(tmp_path, [0])
    sensor = build_mart_definitions(calls.mart).resolve_sensor_def("mart_commits")
    for day_index, reason in ((2, "until 2026-03-04"), (-1, "from 2026-03-01")):
        calls.load_calls([day_index])
        message = sensor.evaluate_tick(dg.build_sensor_context(instance)).skip_message
        assert message == f"Reload the definitions, since the mart has data {reason}."


def test_a_run_reports_every_table_that_it_changes(tmp_path):
    calls = DailyCalls(tmp_path, [0, 2])
    calls.write_calls([1])
    for job_name in (EXTRACT, TRANSFORM):
        run_job(calls.mart, job_name)

    def materialize_day(name):
        result = materialize_tables(calls.mart, [name], format_day(1))
        return [
            (event.asset_key.to_user_string(), event.partition)
            for event in result.get_asset_materialization_events()
        ]

    events = materialize_day("AG2_QUEUE_SUBHR")
    assert sorted(event for event in events if event[0] in QUEUE_LEVELS) == [
        (name, format_day(1)) for name in sorted(QUEUE_LEVELS)
    ]

    # Only the year changes, so its last day with data stands for it.
    run_job(calls.mart, AGGREGATE)
    year = calls.mart.catalog.tables["AG2_QUEUE_YEAR"]
    with JobRun(calls.mart, AGGREGATE) as job:
        job.transact(
            lambda transaction: transaction.replace_window(year, ALL_TIME, year.create_empty())
        )
    assert (year.name, format_day(2)) in materialize_day("AG2_QUEUE_QRTR")


def test_a_mart_in_postgresql_reports_its_partitions_and_its_served_copy(
    postgres, tmp_path, monkeypatch
):
    monkeypatch.setenv(STORAGE_VARIABLE, "")
    mart = DailyCalls(tmp_path, [0, 2], database=postgres.create_database()).mart
    with dg.DagsterInstance.from_config(str(prepare_dagster_home(mart))) as instance:
        report_partitions(mart.home, instance, None)
        assert [count for _, count in list_row_counts(instance, "AG2_QUEUE_DAY")] == [1, 0, 1]
        assert len(list_events(instance, SERVED_COPY)) == 1
