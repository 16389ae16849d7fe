"""Rules on report metrics: their validation, evaluation and history, and scheduled reports."""

import csv
import io
import shutil
import time
from datetime import date
from types import SimpleNamespace

import dagster as dg
import pytest
from starlette.testclient import TestClient

from infomart_assets.extract.directory.loading import load_directory
from infomart_assets.extract.load.watched_paths import Watch, add_watch
from infomart_assets.mart import OPTIONS_FILE, Mart
from infomart_assets.orchestration import alerts as alert_sensor
from infomart_assets.pipeline.jobs import etl_cycle
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.serving.alerts.report_rules import evaluate_report_rules
from infomart_assets.serving.alerts.rules import read_rules
from infomart_assets.serving.alerts.states import list_firing_scopes, read_rule_states
from infomart_assets.serving.delivery.dispatch import deliver_pending
from infomart_assets.serving.delivery.history import OUTBOX, read_latest_events
from infomart_assets.serving.reports.scheduled import write_report
from infomart_assets.serving.web.app import create_app
from resources.errors import MartError
from tests.support.bad_service import format_calls, write_log
from tests.support.cli import invoke_cli
from tests.support.dagster import wait_until
from tests.support.marts import create_mart
from tests.support.scripted import T0
from tests.support.smtp import get_smtp_options, run_smtp_server
from tests.support.webhooks import run_webhook_server

pytestmark = pytest.mark.slow

HOUR = 3600
LINES = [
    *format_calls(T0, T0 + HOUR, 90),
    *format_calls(T0 + HOUR, T0 + 3 * HOUR, 5),
    *format_calls(T0, T0 + 3 * HOUR, 5, "Support"),
]
"""From 09:00 to 12:00. Sales answers every call of its first hour late."""


@pytest.fixture(scope="module")
def loaded_home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("alerts")
    mart = create_mart(directory / "mart")
    write_log(directory / "queue_log", LINES, T0 + 3 * HOUR)
    add_watch(mart, "pbx", Watch(str(directory / "queue_log"), "asterisk"))
    run_cycle(mart)
    shutil.copy(mart.home / OPTIONS_FILE, directory)
    return mart.home


@pytest.fixture
def open_mart(loaded_home):
    """Returns a function that opens the loaded mart with only these options, and no history."""

    def open_with_options(text):
        options = (loaded_home.parent / OPTIONS_FILE).read_text()
        (loaded_home / OPTIONS_FILE).write_text(f"{options}\n{text}\n")
        mart = Mart(loaded_home)
        with mart.control.begin() as connection:
            connection.exec_driver_sql(
                "DELETE FROM ctl_state WHERE name LIKE '%message%' OR name = 'alert-states'"
            )
        return mart

    return open_with_options


def list_changes(mart):
    messages = [event["message"] for event in reversed(read_latest_events(mart.control, 100))]
    return [
        (message["kind"], message["fields"]["scope"], message["figures"]["Interval"][11:16])
        for message in messages
    ]


def list_firing_queues(mart):
    (state,) = read_rule_states(mart, read_rules(mart)[0]).values()
    return list_firing_scopes(state)


LEVEL = 'metric = "service_level_pct"\n'
SALES_LEVEL = f'{LEVEL}queue = "sales"\n'


def expect_changes(scope, fired_at, cleared_at):
    return [("firing", scope, fired_at), ("cleared", scope, cleared_at)]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (SALES_LEVEL, expect_changes("Sales", "09:00", "10:00")),
        (f'{LEVEL}queue = "*"', expect_changes("Sales (Voice)", "09:00", "10:00")),
        (f"{LEVEL}below = 51", expect_changes("the centre", "09:00", "10:00")),
        (f"{LEVEL}below = 50", []),
        (
            f'{SALES_LEVEL}for = "1h"\nclear-after = "1h"',
            expect_changes("Sales", "09:30", "10:30"),
        ),
        (f'{SALES_LEVEL}for = "61min"', []),
        (f"{SALES_LEVEL}minimum-volume = 7", []),
        (
            f'{SALES_LEVEL}minimum-volume = 7\ninterval = "hour"',
            expect_changes("Sales", "09:00", "10:00"),
        ),
        (f'{SALES_LEVEL}[targets-Sales]\nservice-level = "none"', []),
        (f'{SALES_LEVEL}[opening-hours]\nhours = "Mon-Fri 10:00-18:00"', []),
        (
            'metric = "asa_s"\nqueue = ["Sales", "Support"]\nabove = "1min"',
            expect_changes("Sales", "09:00", "10:00"),
        ),
        # The log ends at 11:55, and the time after that is unknown, not empty.
        ('metric = "entered"\nbelow = 12\n[opening-hours]\nhours = "Mon-Fri 09:00-18:00"', []),
    ],
)
def test_a_rule_fires_and_clears_once(open_mart, rule, expected):
    mart = open_mart(f'[alert-rule]\nmax-age = "5h"\n{rule}')
    for now in (T0 + 4 * HOUR, T0 + 5 * HOUR):
        evaluate_report_rules(mart, now)
    assert list_changes(mart) == expected


def test_a_day_is_evaluated_when_the_next_morning_brings_its_first_call(tmp_path):
    rule = {"metric": "service_level_pct", "interval": "day"}
    mart = create_mart(
        tmp_path / "mart", options={f"alert-daily.{name}": value for name, value in rule.items()}
    )
    morning = T0 + 24 * HOUR
    lines = format_calls(T0, T0 + HOUR, 90) + format_calls(morning, morning + 300, 5)
    write_log(tmp_path / "queue_log", lines, morning + 300)
    add_watch(mart, "pbx", Watch(str(tmp_path / "queue_log"), "asterisk"))
    run_cycle(mart)
    evaluate_report_rules(mart, morning + 300)
    assert list_changes(mart) == [("firing", "the centre", "00:00")]


@pytest.mark.parametrize(
    ("changes", "expected_scopes"),
    [
        ({"alert-rule.queue": "*"}, ["Sales (Voice)"]),
        ({"targets-Sales.service-level": "none"}, []),
    ],
)
def test_a_changed_option_leaves_no_alert_that_cannot_clear(open_mart, changes, expected_scopes):
    mart = open_mart(f"[alert-rule]\n{SALES_LEVEL}")
    evaluate_report_rules(mart, T0 + 1800)
    for name, value in changes.items():
        mart.set_option(*name.split("."), value)
    evaluate_report_rules(mart, T0 + HOUR)
    assert list_firing_queues(mart) == expected_scopes


def test_a_renamed_queue_does_not_keep_firing_under_its_former_name(tmp_path):
    rule = {"metric": "service_level_pct", "queue": "*"}
    mart = create_mart(
        tmp_path / "mart", options={f"alert-level.{name}": value for name, value in rule.items()}
    )
    write_log(tmp_path / "queue_log", LINES, T0 + 3 * HOUR)
    add_watch(mart, "pbx", Watch(str(tmp_path / "queue_log"), "asterisk"))
    run_cycle(mart)
    evaluate_report_rules(mart, T0 + HOUR)
    assert list_firing_queues(mart) == ["Sales (Voice)"]
    (path := tmp_path / "queues.csv").write_text("queue,group,name\nSales,Retail,Shop\n")
    load_directory(mart, path, "utf-8", None)
    run_cycle(mart)
    evaluate_report_rules(mart, T0 + 2 * HOUR)
    assert list_firing_queues(mart) == []
    assert list_changes(mart) == [("firing", "Sales (Voice)", "09:00")]


def test_old_data_fires_nothing(open_mart):
    mart = open_mart(f"[alert-rule]\n{SALES_LEVEL}")
    evaluate_report_rules(mart, T0 + 3 * HOUR)
    assert "up to date" in invoke_cli(mart.home, "run")
    assert list_changes(mart) == []


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ('metric = "service_level"', "Did you mean service_level_pct?"),
        (f'{LEVEL}queue = "Sale"', "There is no queue 'Sale'. Did you mean Sales?"),
        ('metric = "waiting_now"\nqueue = "Sale"\nabove = 1', "There is no queue 'Sale'"),
        ('metric = "waiting_now"\nagent = "x"\nabove = 1', "cannot be filtered by agent"),
        ('metric = "waiting_now"', "has no target"),
        (f"{LEVEL}below = 0.8", "ambiguous"),
        (f'{LEVEL}below = "2min"', "not measured in min"),
        (f"{LEVEL}below = 1\nabove = 2", "not both"),
        (f'{LEVEL}notify = "ops"', "There is no channel 'ops'"),
    ],
)
def test_an_invalid_rule_is_refused(open_mart, rule, expected):
    home = open_mart(f"[alert-bad]\n{rule}").home
    output = invoke_cli(home, "alerts", "list", fails=True)
    assert "[alert-bad] is refused" in output and expected in output


def test_an_invalid_rule_is_not_stored_and_stops_no_other(open_mart):
    mart = open_mart(f'[alert-bad]\nmetric = "x"\n[alert-rule]\nmax-age = "3h"\n{SALES_LEVEL}')
    for name, value in (("metric", "nothing"), ("queue", "nowhere")):
        assert value in invoke_cli(
            mart.home, "option", "set", f"alert-new.{name}", value, fails=True
        )
    assert "alert-new" not in (mart.home / OPTIONS_FILE).read_text()
    with pytest.raises(MartError, match=r"\[alert-bad\] is refused"):
        evaluate_report_rules(mart, T0 + 3 * HOUR)
    assert list_changes(mart) == expect_changes("Sales", "09:00", "10:00")


def test_history_and_failures_show_on_the_page_and_in_dagster(open_mart):
    with run_webhook_server() as webhook:
        mart = open_mart(f'[alerts]\nwebhook-url = "{webhook.url}"\n[alert-rule]\n{SALES_LEVEL}')
        evaluate_report_rules(mart, T0 + 1800)
        (sensor,) = alert_sensor.build_definitions(mart.home).sensors
        webhook.code = 503
        first_tick = sensor(dg.build_sensor_context())
        page = TestClient(create_app(mart.home), base_url="http://localhost").get("/alerts").text
        webhook.code = 200
        second_tick = sensor(dg.build_sensor_context(cursor=first_tick.cursor))
    assert "Firing: Sales" in page and "Service level in Sales is 0.0%, below 80.0%" in page
    assert "HTTP 503" in page and "s3cret" not in page
    assert [
        event.metadata["delivery"].text
        for tick in (first_tick, second_tick)
        for event in tick.asset_events
    ] == [
        "default/webhook: pending, attempt 1. The webhook responded with HTTP 503.",
        "default/webhook: delivered",
    ]
    assert not sensor(dg.build_sensor_context(cursor=second_tick.cursor)).asset_events


def test_a_scheduled_report_is_mailed_with_its_figures_link_and_file(open_mart):
    mart = open_mart('[report-schedule-daily]\nformat = "csv"\nnotify = "default"')
    with run_smtp_server() as smtp:
        for name, value in (get_smtp_options(smtp) | {"alerts.email": "a@example.com"}).items():
            mart.set_option(*name.split("."), str(value))
        write_report(mart, "report-schedule-daily", date(2026, 3, 2))
        deliver_pending(mart)
    (mail,) = smtp.mails
    text, (attachment,) = mail.get_body().get_content(), mail.iter_attachments()
    assert mail["Subject"] == "Queue summary (daily), Mon 2026-03-02"
    assert "Entered: 72" in text and "Service level: 83.3%" in text
    assert "http://127.0.0.1:3001/reports/queue-summary?from=2026-03-02&to=2026-03-02" in text
    assert attachment.get_filename() == "daily_2026-03-02.csv"
    rows = csv.DictReader(io.StringIO(attachment.get_content()))
    assert [row["entered"] for row in rows] == ["36", "36"]


def test_cycles_over_a_bad_hour_send_one_alert_and_one_recovery(tmp_path, monkeypatch):
    with run_smtp_server() as smtp, run_webhook_server() as webhook:
        options = {"alerts.email": "ann@example.com", "alerts.webhook-url": webhook.url}
        options |= {"alert-level.metric": "service_level_pct", "alert-level.queue": "Sales"}
        options["agg.agg-level-week-delay"] = 9999
        home = create_mart(tmp_path / "mart", options=get_smtp_options(smtp) | options).home
        (log := tmp_path / "queue_log").touch()
        add_watch(Mart(home), "pbx", Watch(str(log), "asterisk"))
        message_counts = []
        for now in (T0 + 1500, T0 + 2000, T0 + HOUR + 200, T0 + HOUR + 2000):
            write_log(log, LINES, now)
            monkeypatch.setattr(etl_cycle, "time", SimpleNamespace(time=lambda now=now: now))
            run_cycle(Mart(home), next_cycle_at=time.time() + 600)
            wait_until(
                lambda: deliver_pending(Mart(home)) or not Mart(home).control.get_state(OUTBOX),
                "the deliveries",
            )
            message_counts.append(len(smtp.mails))
    assert message_counts == [0, 1, 1, 2]
    assert [(post["state"], post["value"]) for post in webhook.posts] == [
        ("firing", 0),
        ("cleared", 100),
    ]
