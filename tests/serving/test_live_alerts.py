"""Live rules, from a queue log to an SMTP server and a webhook."""

import time

import pytest

from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.model.ucce.realtime_tables import CONTROLLER_TIME
from infomart_assets.runtime.realtime_files import get_realtime_path
from infomart_assets.serving.delivery.history import OUTBOX, read_latest_events
from tests.support.bad_service import format_calls, write_log
from tests.support.dagster import wait_until
from tests.support.live import ClockedEngine, run_infomart_live
from tests.support.marts import create_mart
from tests.support.scripted import T0
from tests.support.smtp import get_smtp_options, run_smtp_server
from tests.support.webhooks import run_webhook_server

pytestmark = pytest.mark.slow

HOUR = 3600


@pytest.fixture
def smtp():
    with run_smtp_server() as server:
        yield server


@pytest.fixture
def webhook():
    with run_webhook_server() as server:
        yield server


def create_watching_mart(directory, options):
    (log := directory / "queue_log").touch()
    mart = create_mart(directory / "mart", options=options)
    add_watch(mart, "pbx", Watch(str(log), "asterisk"))
    return mart, log


def run_engine(mart, log, lines, timestamps):
    """Runs one life of the service, and evaluates the rules twice at each of `timestamps`."""
    with ClockedEngine(mart) as clocked:
        engine = clocked.engine
        for now in timestamps:
            write_log(log, lines, now)
            clocked.advance_to(now - 2)
            for second in (now - 1, now):
                engine.compute_update(second)
                engine._alert_when_due(second)
                engine._alert_future.result()
            assert not engine._task_errors


def list_titles(mart):
    return [event["message"]["title"] for event in read_latest_events(mart.control, 100)][::-1]


def test_a_replayed_bad_hour_gives_one_alert_and_one_recovery(tmp_path, smtp, webhook):
    mart, log = create_watching_mart(
        tmp_path,
        get_smtp_options(smtp)
        | {"alerts.email": "ann@example.com", "alerts.webhook-url": webhook.url}
        | {"alert-level.metric": "service_level_half_pct", "alert-level.queue": "*"}
        | {"alert-level.minimum-volume": 3},
    )
    lines = format_calls(T0, T0 + HOUR, 90) + format_calls(T0 + HOUR, T0 + 2 * HOUR, 5)
    lines += format_calls(T0, T0 + 2 * HOUR, 5, "Support")
    run_engine(mart, log, lines, [T0 + 500, T0 + 800, T0 + 1400])
    run_engine(mart, log, lines, [T0 + 1700, T0 + 2000, T0 + 3500])
    run_engine(mart, log, lines, [T0 + HOUR + 200, T0 + HOUR + 800, T0 + HOUR + 1100])
    wait_until(lambda: not mart.control.get_state(OUTBOX), "the deliveries")
    assert [mail["Subject"] for mail in smtp.mails] == [
        "Alert level: Service level this half-hour in Sales is 0.0%, below 80.0%",
        "Cleared level: Service level this half-hour in Sales is 100.0%",
    ]
    assert [(post["state"], post["volume"], post["since"]) for post in webhook.posts] == [
        ("firing", 3, "2026-03-02T09:13:20+00:00"),
        ("cleared", 3, "2026-03-02T10:13:20+00:00"),
    ]


def test_duration_closed_hours_and_a_stale_feed(tmp_path):
    rule = {"metric": "longest_wait_now_s", "above": "1min", "for": "15s"}
    mart, log = create_watching_mart(
        tmp_path,
        {f"alert-wait.{name}": value for name, value in rule.items()}
        | {"opening-hours.hours": "Mon-Fri 09:15-18:00"},
    )
    lines = [(T0, f"{T0}|1|Sales|NONE|ENTERQUEUE||555|1\n")]
    closed_times, stale_times = [T0 + 100, T0 + 120], [T0 + 1000, T0 + 1020]
    lines.append((T0 + 1030, f"{T0 + 1030}|2|Sales|NONE|ENTERQUEUE||556|2\n"))
    run_engine(mart, log, lines, [*closed_times, *stale_times, T0 + 1040, T0 + 1050])
    assert list_titles(mart) == []
    run_engine(mart, log, lines, [T0 + 1060, T0 + 1080])
    assert list_titles(mart) == [
        "Alert wait: Longest current wait in the centre is 17:59, above 1:00"
    ]


def test_the_service_alerts_once_across_a_restart(tmp_path, smtp, webhook):
    mart, log = create_watching_mart(
        tmp_path,
        get_smtp_options(smtp)
        | {"channel-ops.email": "ann@example.com", "channel-ops.webhook-url": webhook.url}
        | {"alert-queue.metric": "waiting_now", "alert-queue.queue": "sales"}
        | {"alert-queue.above": 0, "alert-queue.notify": "ops"}
        | {"real-time.refresh-interval": 1},
    )
    clock_path = get_realtime_path(mart.home, CONTROLLER_TIME)

    def wait_for_deliveries(count):
        wait_until(lambda: len(smtp.mails) >= count <= len(webhook.posts), "the messages")
        wait_until(lambda: not mart.control.get_state(OUTBOX), "an empty outbox")

    log.write_text(f"{int(time.time())}|1|Sales|NONE|ENTERQUEUE||555|1\n")
    with run_infomart_live(mart.home):
        wait_for_deliveries(1)
    with run_infomart_live(mart.home):
        # The tables are written once a second, as often as the rules are evaluated.
        for _ in range(4):
            clock_path.unlink(missing_ok=True)
            wait_until(clock_path.exists, "the restarted service")
        with log.open("a") as file:
            file.write(f"{int(time.time())}|1|Sales|NONE|ABANDON|1|1|5\n")
        wait_for_deliveries(2)
    assert [post["state"] for post in webhook.posts] == ["firing", "cleared"]
    assert [mail["Subject"] for mail in smtp.mails] == [
        "Alert queue: Calls waiting in Sales is 1, above 0",
        "Cleared queue: Calls waiting in Sales is 0",
    ]
