"""Opening hours in gaps, in the reports of calls and in the ages of tasks."""

from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from infomart_assets.aggregate.finality.gap_detection import detect_gaps
from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.runtime.queue_hours import QueueHours
from resources.windows import ALL_TIME, DAY, Window
from tests.support.call_tables import generate_calls, load_calls
from tests.support.cli import invoke_cli
from tests.support.marts import create_mart, query_rows
from tests.support.reports import FRIDAY, get_report_rows
from tests.support.tasks import load_tickets

pytestmark = pytest.mark.slow
LONDON = ZoneInfo("Europe/London")
HOLIDAY = 29
CALLS = [
    call
    for call in generate_calls(600, (FRIDAY, FRIDAY + 6 * DAY), ("Sales", "Help"), ("Ann",))
    if datetime.fromtimestamp(call.start, LONDON).day != HOLIDAY
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A mart with a queue group, in which the clocks go back on the third day."""
    mart = create_mart(tmp_path_factory.mktemp("hours") / "mart", LONDON.key)
    load_calls(mart, CALLS, "desk")
    (path := mart.home.parent / "queues.csv").write_text("queue,group\nHelp,Nights\n")
    invoke_cli(mart.home, "directory", "load", path)
    assert "no opening hours" in invoke_cli(
        mart.home, "report", "traffic", "--hours=open", fails=True
    )
    assert len(query_rows(mart, "SELECT * FROM CTL_GAP")) == 1
    invoke_cli(mart.home, "option", "set", "opening-hours.holidays", f"2024-10-{HOLIDAY}")
    invoke_cli(mart.home, "option", "set", "opening-hours-Nights.hours", "22:00-06:00")
    return mart.home


def set_hours(home, text):
    Mart(home).set_option("opening-hours", "hours", text)
    return Mart(home)


def test_a_holiday_is_no_gap(home):
    assert query_rows(Mart(home), "SELECT * FROM CTL_GAP") == []
    assert not {"gap", "empty days"} & set(get_report_rows(Mart(home), "data-health")["topic"])


def test_a_holiday_beside_an_unlisted_weekend_is_no_gap_but_a_missing_day_is():
    monday = int(datetime(2026, 1, 5, tzinfo=LONDON).timestamp())
    days = [day for day in range(19) if day % 7 < 5 and day not in (7, 9)]
    counts = pl.DataFrame({"START_TS": [monday + day * DAY + 36_000 for day in days], "CALLS": 50})
    open_windows = ALL_TIME.subtract(Window(monday + 7 * DAY, monday + 8 * DAY))
    assert detect_gaps(counts, LONDON, open_windows) == [(monday + 9 * DAY, monday + 10 * DAY)]


@pytest.mark.parametrize("opening_time", ["09:00", "09:30", "09:15"])
def test_reports_select_calls_by_the_hours_of_their_queue(home, opening_time):
    mart = set_hours(home, f"Mon-Fri {opening_time}-17:00")
    expected = {"open": Counter(), "closed": Counter()}
    for call in CALLS:
        local_time = datetime.fromtimestamp(call.start, LONDON)
        is_open = (
            not 6 <= local_time.hour < 22
            if call.queue == "Help"
            else local_time.weekday() < 5 and opening_time <= f"{local_time:%H:%M}" < "17:00"
        )
        expected["open" if is_open else "closed"][str(local_time.date()), call.queue] += 1
    for hours, counts in expected.items():
        rows = get_report_rows(mart, "queue-summary", f"level=day&hours={hours}")
        assert {row[:2]: row[2] for row in rows["period", "queue", "entered"].rows()} == counts
    total = get_report_rows(mart, "queue-summary", "by=all&hours=open")["entered"].item()
    assert total == expected["open"].total()


def test_a_queue_follows_its_group_or_else_the_centre(home):
    mart = set_hours(home, "09:00-17:00")
    snapshot = mart.lake.take_snapshot()
    queues = snapshot.scan(RESOURCE).filter(RESOURCE_TYPE="Queue").collect()
    rows = queues.join(pl.DataFrame({"START_TS": [FRIDAY, FRIDAY + DAY // 2]}), how="cross")
    open_rows = (
        QueueHours.from_snapshot(snapshot, mart.options).with_open_flag(rows).filter("is_open")
    )
    assert dict(open_rows["RESOURCE_NAME", "START_TS"].rows()) == {
        "Help": FRIDAY,
        "Sales": FRIDAY + DAY // 2,
    }


def test_tasks_age_in_business_time(tmp_path):
    options = {"opening-hours.hours": "Mon-Fri 09:00-17:00, Sun 00:00-03:00"}
    mart = create_mart(tmp_path / "mart", LONDON.key, options)
    load_tickets(
        mart,
        *("a,2024-10-25 16:00,new", "a,2024-10-28 10:00,assigned,ann"),
        *("b,2024-10-26 12:00,new", "b,2024-10-28 12:00,completed", "c,2024-10-29 12:00,new"),
    )
    rows = get_report_rows(mart, "task-backlog", "level=day&by=queue&hours=open")
    # Sunday's hours last four, as the clocks go back. The data ends at 12:00:01 on Tuesday.
    assert rows["period", "aged_0h", "aged_8h", "age_avg_s"].rows() == [
        ("2024-10-25", 1, 0, 3600),
        ("2024-10-26", 2, 0, 1800),
        ("2024-10-27", 2, 0, 4.5 * 3600),
        ("2024-10-28", 0, 1, 13 * 3600),
        ("2024-10-29", 1, 1, 8 * 3600 + 1),
    ]
