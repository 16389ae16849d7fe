"""The iWD jobs under Dagster, with Interaction Server in PostgreSQL."""

from datetime import UTC, datetime

import dagster as dg
import pytest

from infomart_assets.extract.iwd.servers import INTERACTIONS, add_server
from infomart_assets.model.iwd.options import format_job_name
from infomart_assets.pipeline.jobs import iwd_chain
from infomart_assets.runtime import clock
from resources.errors import MartError
from resources.windows import DAY
from tests.support.definitions import build_mart_definitions
from tests.support.interaction_server import InteractionServer, Task
from tests.support.marts import create_mart, query_rows
from tests.support.tasks import get_violations

pytestmark = pytest.mark.slow

MIDNIGHT = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
INTRADAY = ["load-configuration", "load-intraday", "aggregate-intraday", "aggregate-statistics"]
NIGHTLY = ["load-historical", "aggregate-historical", "maintain", "prune"]


def run_chain(definitions, sensor_context, first_job):
    """Runs `first_job`, then each job that the sensor iwd_chain requests. Returns their names.

    The sensor's first tick comes after the first run.
    """
    sensor, names = definitions.resolve_sensor_def("iwd_chain"), [format_job_name(first_job)]
    for name in names:
        definitions.resolve_job_def(name).execute_in_process(instance=sensor_context.instance)
        result = sensor(sensor_context)
        sensor_context.update_cursor(result.cursor)
        names += [request.job_name for request in result.run_requests]
    return names


def test_the_chain_runs_across_a_midnight(tmp_path, postgres, monkeypatch):
    evening = MIDNIGHT - 3600
    tasks = [
        Task("done", evening).move("queued", 5).handle("ann", 10, 60, "completed"),
        Task("open", evening, due=evening + 60).move("queued", 5),
        Task("today", MIDNIGHT + 60).move("canceled", 5),
    ]
    tasks[0].log("ProcessingStopped")
    server = InteractionServer(postgres.create_database(), tasks)
    options = {"iwd.prune-enabled": "true"}
    mart = create_mart(tmp_path / "mart", options=options)
    add_server(mart, "ixn", {INTERACTIONS: server.url})
    definitions, instance = build_mart_definitions(mart), dg.DagsterInstance.ephemeral()
    context = dg.build_sensor_context(instance)

    def advance_clock(timestamp):
        server.advance_to(timestamp)
        monkeypatch.setattr(clock, "get_current_timestamp", lambda: timestamp)

    def list_task_ids(table):
        return [
            task_id
            for (task_id,) in query_rows(mart, f"SELECT INTERACTION_ID FROM {table} ORDER BY 1")
        ]

    advance_clock(MIDNIGHT - 300)
    assert run_chain(definitions, context, INTRADAY[0]) == list(map(format_job_name, INTRADAY))
    assert (list_task_ids("I_TASK_FACT"), list_task_ids("H_TASK_FACT")) == (["done", "open"], [])
    active_counts = query_rows(mart, "SELECT MEASUREVALUE FROM GTL_STAT WHERE MEASUREID = 'ACTIVE'")
    assert active_counts == [(1,)] * 2
    advance_clock(MIDNIGHT + 600)
    for job in INTRADAY[1:3]:
        iwd_chain.run_job(mart, job)
    assert run_chain(definitions, context, NIGHTLY[0]) == list(map(format_job_name, NIGHTLY))
    assert "2026-03-01" in instance.get_materialized_partitions(
        dg.AssetKey("TASK_CLASSIF_DELTA_DAY")
    )

    assert (list_task_ids("I_TASK_FACT"), list_task_ids("H_TASK_FACT")) == (
        ["open", "today"],
        ["done"],
    )
    figures = """SELECT DATE_TIME_KEY, SUM(NEW_TASK_COUNT), SUM(CMPL_TASK_COUNT),
        SUM(TOTAL_PENDING_TASK_COUNT), SUM(TOTAL_OVERDUE_TASK_COUNT)
        FROM {} GROUP BY 1 ORDER BY 1"""
    days = [(MIDNIGHT - DAY, 2, 1, 1, 1), (MIDNIGHT, 1, 0, 1, 1)]
    assert query_rows(mart, figures.format("IWD_AGG_TASK_CLASSIF_FACT_DAY")) == days
    assert query_rows(mart, figures.format("H_TASK_CLASSIF_FACT_DAY")) == days[:1]
    remaining_ids = server.execute("SELECT DISTINCT interaction_id FROM rpt_interaction ORDER BY 1")
    assert remaining_ids == [("open",), ("today",)]
    assert not get_violations(mart)


def test_the_default_chain_is_the_vendors_and_a_wrong_one_is_refused(mart):
    definitions = build_mart_definitions(mart)
    crons = {
        schedule.job_name: schedule.cron_schedule
        for schedule in definitions.schedules
        if "iWD" in schedule.job_name
    }
    assert crons == {
        format_job_name(INTRADAY[0]): "*/15 * * * *",
        format_job_name(NIGHTLY[0]): "10 0 * * *",
    }
    assert {format_job_name(job) for job in iwd_chain.JOBS} <= {
        job.name for job in definitions.jobs
    }
    for value, message in {
        "61 * * * *": "five cron fields",
        "after load-intrady": "Did you mean load-intraday",
        "after Aggregate Intraday": "has a cycle",
    }.items():
        with pytest.raises(MartError, match=message):
            mart.set_option("iwd-schedule", "load-configuration", value)
