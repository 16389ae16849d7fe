"""Cycles start at even intervals, and no error ends `run --follow`."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import dagster as dg
import pytest
from click.testing import CliRunner
from polars.exceptions import PanicException

from infomart_assets.cli import operate
from infomart_assets.cli.main import infomart
from resources.errors import MartError
from sensors.cycle import build_cycle_schedule


@dg.job
def empty_job():
    pass


@pytest.fixture(scope="module")
def instance():
    with dg.instance_for_test() as instance:
        yield instance


@pytest.mark.parametrize("minutes", [7, 20, 45, 50, 59, 60])
def test_scheduled_cycles_are_evenly_spaced_across_midnight(minutes, instance):
    schedule = build_cycle_schedule(empty_job, minutes, lambda _: "pending work")
    tick_minutes = int(schedule.cron_schedule.split()[0].removeprefix("*/")) or 60
    start, run_times = datetime(2026, 3, 2, 23, tzinfo=UTC), []
    for tick in (start + timedelta(minutes=offset) for offset in range(max(4 * minutes, 70))):
        if tick.minute % tick_minutes == 0:
            context = dg.build_schedule_context(instance, scheduled_execution_time=tick)
            run_times += [tick] * isinstance(schedule(context), dg.RunRequest)
    intervals = {later - earlier for earlier, later in pairwise(run_times)}
    assert intervals == {timedelta(minutes=minutes)}


def test_follow_survives_any_error_and_logs_no_secret(mart, monkeypatch):
    url = "postgresql://etl:hunter2@db/icon"
    errors = [ValueError(url), OSError(url), PanicException(url), MartError("Source a is down.")]
    errors.append(KeyboardInterrupt())
    sleep_seconds = []

    def fail_cycle(*_, **__):
        mart.set_option("schedule", "etl-frequency", "45")
        raise errors.pop(0)

    monkeypatch.setattr("infomart_assets.pipeline.jobs.etl_cycle.run_cycle", fail_cycle)
    monkeypatch.setattr(operate.time, "sleep", sleep_seconds.append)
    result = CliRunner().invoke(infomart, ["--home", str(mart.home), "run", "--follow"])
    assert errors == []
    assert "Error: Unexpected ValueError in run_cycle_and_report (operate.py:" in result.stderr
    assert "Error: Source a is down." in result.stderr
    assert "hunter2" not in result.output
    assert [round(seconds / 60) for seconds in sleep_seconds] == [1, 45, 45, 45]
