"""A stage that only writes facts gets their aggregates rebuilt."""

import polars as pl
import pytest

from infomart_assets.model.catalog import transform_stages
from infomart_assets.model.core.agent_activity import SM_RES_STATE_REASON_FACT
from infomart_assets.model.core.facts import MEDIATION_SEGMENT_FACT
from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.pipeline.jobs.etl_cycle import run_job, start_job
from infomart_assets.runtime.fact_periods import with_times
from infomart_assets.runtime.job_run import AGGREGATE, TRANSFORM
from infomart_assets.runtime.stage_runner import process_pending_windows
from infomart_assets.transform.job import transform
from infomart_assets.transform.job.stages import TransformStage
from resources.windows import Window
from tests.support.marts import query_value
from tests.support.scripted import T0

HOUR = 3600
COMMON_VALUES = {"TENANT_KEY": 101, "MEDIA_TYPE_KEY": 1, "RESOURCE_KEY": 1}


@pytest.fixture
def run_stage(mart, monkeypatch):
    """Returns a function that runs `write(transaction)` as the only transform stage."""

    def run_only_stage(write):
        def build(mart, transaction, window, since):
            write(transaction)

        monkeypatch.setattr(
            transform, "STAGES", [TransformStage("new", build, MEDIATION_SEGMENT_FACT)]
        )
        with start_job(mart, TRANSFORM) as job:
            job.transact(lambda transaction: transaction.enqueue_work("new", [Window(T0, T0 + 1)]))
            process_pending_windows(job, *transform.build_stages(mart))

    return run_only_stage


def build_fact(start_ts, duration, **values):
    row = {"START_TS": start_ts, "UNTIL_TS": start_ts + duration, "ACTIVE_FLAG": 0}
    return with_times(pl.DataFrame([row | COMMON_VALUES | values]))


def test_written_and_deleted_facts_are_aggregated(mart, run_stage):
    table, entered_sql = MEDIATION_SEGMENT_FACT, "SELECT SUM(ENTERED) FROM AG2_QUEUE_DAY"
    first, second = (
        build_fact(T0 + index * HOUR, 10, MEDIATION_SEGMENT_ID=index, INTERACTION_TYPE_KEY=2)
        for index in (1, 5)
    )

    run_stage(lambda transaction: transaction.append(table, pl.concat([first, second])))
    run_job(mart, AGGREGATE)
    assert query_value(mart, entered_sql) == 2

    run_stage(lambda transaction: transaction.delete(table, table.conform(second)))
    run_job(mart, AGGREGATE)
    assert query_value(mart, entered_sql) == 1


def test_a_moved_fact_enqueues_both_times_for_a_stage_that_reads_it(mart, run_stage, monkeypatch):
    table = MEDIATION_SEGMENT_FACT
    old_fact, new_fact = (
        table.conform(build_fact(start_ts, 10, MEDIATION_SEGMENT_ID=1))
        for start_ts in (T0, T0 + 6 * HOUR)
    )
    run_stage(lambda transaction: transaction.append(table, old_fact))
    monkeypatch.setattr(transform_stages, "SUBJECTS", [SubjectArea(inputs={"reader": (table,)})])

    run_stage(lambda transaction: transaction.replace(table, old_fact, new_fact))
    pending = mart.lake.take_snapshot().get_pending_work("reader")
    assert sorted(entry.window for entry in pending) == [
        Window(T0, T0 + 900),
        Window(T0 + 6 * HOUR, T0 + 6 * HOUR + 900),
    ]


def test_a_moved_end_enqueues_only_the_periods_between_the_ends(mart, run_stage):
    table = SM_RES_STATE_REASON_FACT

    def store_duration(duration):
        fact = build_fact(T0, duration, SM_RES_STATE_REASON_FACT_KEY=1)
        run_stage(lambda transaction: transaction.upsert(table, fact))
        pending = mart.lake.take_snapshot().get_pending_work("H_I_STATE_RSN")
        return [entry.window for entry in pending]

    assert store_duration(5 * HOUR + 1) == [Window(T0, T0 + 5 * HOUR + 900)]
    run_job(mart, AGGREGATE)
    assert store_duration(6 * HOUR + 1) == [Window(T0 + 5 * HOUR, T0 + 6 * HOUR + 900)]


@pytest.mark.parametrize("is_deleted_by_key", [True, False])
def test_a_deleted_fact_enqueues_its_whole_span(mart, run_stage, is_deleted_by_key):
    table = SM_RES_STATE_REASON_FACT
    fact = table.conform(build_fact(T0, 5 * HOUR + 1, SM_RES_STATE_REASON_FACT_KEY=1))
    with start_job(mart, TRANSFORM) as job:
        job.transact(lambda transaction: transaction.append(table, fact))

    def delete_fact(transaction):
        if is_deleted_by_key:
            transaction.delete(table, fact.select(*table.key, table.time))
        else:
            transaction.replace_window(table, Window(T0, T0 + 1), table.create_empty())

    run_stage(delete_fact)
    pending = mart.lake.take_snapshot().get_pending_work("H_I_STATE_RSN")
    assert [entry.window for entry in pending] == [Window(T0, T0 + 5 * HOUR + 900)]
