"""A silent source is detected by wall-clock time, and a failed run is retried."""

from types import SimpleNamespace

import dagster as dg
import pytest

from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.status import health
from infomart_assets.serving.status.summary import get_status
from sensors.feeds import build_change_sensor, is_busy
from tests.support.answered_calls import add_answered_call
from tests.support.marts import build_mart, query_rows
from tests.support.scripted import T0, Idb
from tests.support.webhooks import run_webhook_server

pytestmark = pytest.mark.slow

DAY = 86_400


@pytest.fixture
def webhook():
    with run_webhook_server() as server:
        yield server


def test_a_sole_source_is_delayed_then_stuck_then_healthy(tmp_path, webhook, monkeypatch, caplog):
    mart = build_mart(
        tmp_path / "mart", add_answered_call(Idb(), "call", 0).write(tmp_path / "idb.db")
    )
    mart.set_option("alerts", "webhook-url", webhook.url)

    def get_state_after(silent_seconds):
        monkeypatch.setattr(health, "time", SimpleNamespace(time=lambda: T0 + 60 + silent_seconds))
        health.send_alerts(mart)
        return get_status(mart)["sources"][0]["state"]

    states = [get_state_after(seconds) for seconds in (899, 900, 28_859, 28_860)]
    assert states == ["healthy", "delayed", "delayed", "stuck"]
    assert [post["state"] for post in webhook.posts] == ["delayed", "stuck"]
    assert webhook.posts[1]["reported_until"] == "2026-03-02T09:01:00+00:00"

    webhook.code = 503
    get_state_after(0)
    assert "503" in caplog.text and "s3cret" not in caplog.text
    webhook.code = 200
    run_cycle(mart)
    get_state_after(0)
    assert [post["state"] for post in webhook.posts[2:]] == ["healthy", "healthy"]
    later = f"SELECT STATUS, REASON FROM INTERVAL_STATUS WHERE DATE_TIME_KEY = {T0 + DAY}"
    assert query_rows(mart, later) == [("provisional", "source site1 awaited")]


def test_an_open_call_keeps_its_interval_provisional_until_it_times_out(tmp_path):
    idb = add_answered_call(Idb(), "later", 3 * 3600)
    idb.add_call("open", 2, 0, None)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    first = "SELECT STATUS, REASON FROM INTERVAL_STATUS ORDER BY DATE_TIME_KEY LIMIT 2"
    assert query_rows(mart, first) == [("provisional", "open interactions"), ("final", None)]
    add_answered_call(idb, "next day", DAY).write(tmp_path / "idb.db")
    run_cycle(mart)
    assert query_rows(mart, first)[0] == ("final with gap", "a call never ended")
    commit = mart.lake.take_snapshot().commit_number
    run_cycle(mart)
    assert mart.lake.take_snapshot().commit_number == commit, "an idle cycle wrote something"


def test_a_failed_runs_work_is_requested_again_once():
    @dg.op
    def fail():
        raise dg.Failure("broken")

    @dg.job
    def cycle():
        fail()

    sensor = build_change_sensor(
        cycle, 15, list_changed_sources=list, has_pending_work=lambda: True
    )
    with dg.DagsterInstance.ephemeral() as instance:
        assert isinstance(sensor(dg.build_sensor_context(instance)), dg.SkipReason)
        cycle.execute_in_process(instance=instance, raise_on_error=False)
        assert not is_busy(instance, cycle, cooldown_seconds=60)
        request = sensor(dg.build_sensor_context(instance))
        cycle.execute_in_process(instance=instance, raise_on_error=False, tags=request.tags)
        assert isinstance(sensor(dg.build_sensor_context(instance)), dg.SkipReason)
        assert is_busy(instance, cycle, cooldown_seconds=60), "the schedule would run it twice"
