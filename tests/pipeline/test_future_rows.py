"""Rows dated in the future move no default range or watermark, and count once they are due."""

import time
from datetime import UTC, datetime

import pytest

from infomart_assets.mart import Mart
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.pipeline.maintenance.migrate import migrate_mart
from infomart_assets.runtime import validation
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.serving.status.summary import get_status
from resources.windows import DAY
from tests.support.agents import AgentIdb, query_sessions, query_states
from tests.support.files import load_content
from tests.support.marts import build_mart, query_value
from tests.support.reports import get_report_rows, run_report
from tests.support.scripted import T0
from tests.support.tasks import load_tickets

pytestmark = pytest.mark.slow

NOW = int(time.time())
START = NOW // DAY * DAY - 40 * DAY + 9 * 3600
"""09:00 UTC, 40 days ago."""
FUTURE_TIMESTAMPS = (NOW + 3600, NOW + DAY - 60, NOW + 330 * DAY)


def get_day(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).date()


def format_call(timestamp):
    call = f"{timestamp}.1|sales|NONE"
    return f"{timestamp}|{call}|ENTERQUEUE||555|1\n{timestamp + 20}|{call}|ABANDON|1|1|20\n"


CALLS = "".join(map(format_call, (START, START + 60, *FUTURE_TIMESTAMPS)))


def assert_only_past_calls_count(mart):
    assert max(read_watermarks(mart.lake.take_snapshot()).values()) == START + 80
    for report in ("queue-summary", "data-health"):
        assert run_report(mart, report).filters.last == get_day(START)
    assert get_status(mart)["last_day"] == str(get_day(START))
    assert get_status(mart)["gaps"] == []
    final_until = query_value(
        mart, "SELECT MAX(END_TS) FROM CTL_FINALITY WHERE STATUS <> 'provisional'"
    )
    assert final_until == START + 900


def test_future_calls_of_a_file(mart, monkeypatch):
    load_content(mart, CALLS, "asterisk")
    run_cycle(mart)
    assert_only_past_calls_count(mart)
    assert query_value(mart, "SELECT SUM(ENTERED) FROM AG2_QUEUE_DAY") == 5

    monkeypatch.setattr(validation, "MAX_CLOCK_SKEW_SECONDS", 2 * DAY)
    run_cycle(mart)
    assert read_watermarks(mart.lake.take_snapshot()) == {1: FUTURE_TIMESTAMPS[1] + 20}


def test_future_rows_of_an_idb_time_nothing_out_until_they_are_due(tmp_path, monkeypatch):
    now, idb = NOW - T0, AgentIdb()
    idb.add_login("open", now - 1000, None, f"ready {now - 1000}")
    idb.add_login("future logout", now - 1000, now + 20_000, f"ready {now - 900}")
    idb.add_login("future login", now + 21_000, now + 22_000)
    idb.add_inbound("future end", now - 800, now + 23_000)
    mart = build_mart(tmp_path / "mart", idb.write(tmp_path / "idb.db"))
    open_interval = f"{now - 1000}-{now - 800}..."
    assert query_sessions(mart) == {
        "open Voice": open_interval,
        "future logout Voice": open_interval,
    }

    monkeypatch.setattr(validation, "MAX_CLOCK_SKEW_SECONDS", DAY)
    run_cycle(mart)
    assert query_sessions(mart) == {
        "open Voice": f"{now - 1000}-{now + 13_400}",
        "future logout Voice": f"{now - 1000}-{now + 20_000}",
        "future login Voice": f"{now + 21_000}-{now + 22_000}",
    }


def test_future_and_old_tickets(mart):
    def format_ticket(name, timestamp, state):
        return f"{name},{datetime.fromtimestamp(timestamp, UTC).isoformat()},{state}"

    load_tickets(
        mart,
        format_ticket("old", 1_000_000_000, "queued"),
        format_ticket("old", START, "completed"),
        format_ticket("recent", START, "queued"),
        *(format_ticket(timestamp, timestamp, "queued") for timestamp in FUTURE_TIMESTAMPS),
    )
    assert run_report(mart, "task-backlog").filters.last == get_day(START)
    assert get_report_rows(mart, "task-backlog")["new", "completed", "pending"].rows() == [
        (1, 1, 1)
    ]
    assert query_value(mart, "SELECT COUNT(*) FROM DATE_TIME WHERE CAL_YEAR_NUM = 2010") == 0


def test_a_format_1_mart_is_corrected_by_its_migration(format_1_release, tmp_path):
    home, log = tmp_path / "mart", tmp_path / "queue_log"
    member_lines = (
        (-35 * DAY, "sales|Bob|ADDMEMBER|"),
        (-900, "sales|Ann|ADDMEMBER|"),
        (-800, "sales|Ann|PAUSE|Lunch"),
        (-700, "NONE|NONE|QUEUESTART|"),
        (-600, "sales|Ann|ADDMEMBER|"),
        (-500, "sales|Bob|PAUSE|Lunch"),
        (-400, "sales|Bob|REMOVEMEMBER|"),
        (-400, "sales|Ann|REMOVEMEMBER|"),
    )
    log.write_text(
        "".join(f"{START + offset}|NONE|{text}\n" for offset, text in member_lines) + CALLS
    )
    format_1_release.run_command(home, "init", "--time-zone", "UTC")
    format_1_release.run_command(home, "load", log, "--format", "asterisk")
    migrate_mart(home)
    run_cycle(mart := Mart(home))
    assert_only_past_calls_count(mart)
    start = START - T0
    assert query_states(mart) == {
        "Ann Voice": f"Ready {start - 900}-{start - 800}, NotReady {start - 800}-{start - 700},"
        f" Ready {start - 600}-{start - 400}",
        "Bob Voice": f"NotReady {start - 500}-{start - 400}",
    }
    assert query_value(mart, "SELECT SUM(ACTIVE_TIME) FROM AG2_I_SESS_STATE_YEAR") == 500
    assert query_value(mart, "SELECT SUM(LoggedOnTime) FROM Agent_Interval") == 500
