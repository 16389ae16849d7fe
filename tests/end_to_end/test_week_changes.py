"""Setting the first day and the numbering of weeks, at `init` and later."""

from collections import Counter
from datetime import UTC, date, datetime

import pytest

from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import MEDIATION_SEGMENT_FACT
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle
from infomart_assets.runtime.job_run import MAINTAIN, JobRun
from infomart_assets.runtime.purge import purge_table
from resources.errors import MartError
from resources.windows import DAY
from tests.support.call_tables import generate_calls, load_calls
from tests.support.cli import invoke_cli
from tests.support.marts import create_mart, query_rows, query_value
from tests.support.reports import get_report_rows
from tests.support.tasks import load_tickets

pytestmark = pytest.mark.slow
START = int(datetime(2025, 12, 20, tzinfo=UTC).timestamp())
CALLS = generate_calls(200, (START, START + 24 * DAY), ("Sales",), ("Ann",))
ISO_WEEKS = {
    "first-day-of-week": "monday",
    "simple-week-numbering": "false",
    "min-days-in-first-week": "4",
}
WEEK_SQL = (
    "SELECT LABEL_YYYY_WE, SUM({})::INT FROM {} JOIN DATE_TIME USING (DATE_TIME_KEY) GROUP BY 1"
)


def purge_early_rows(mart, table):
    with JobRun(mart, MAINTAIN) as job:
        job.transact(lambda transaction: purge_table(transaction, table, START + 12 * DAY))


def test_init_takes_the_week_options(tmp_path):
    arguments = ("init", "--time-zone", "UTC", "--iso-weeks", "--first-day-of-week")
    assert "such as monday" in invoke_cli(tmp_path / "mart", *arguments, "moon", fails=True)
    invoke_cli(tmp_path / "mart", *arguments, "Sat")
    lines = invoke_cli(tmp_path / "mart", "option", "list").splitlines()
    assert {"date-time.first-day-of-week = Sat", "date-time.min-days-in-first-week = 4"} <= set(
        lines
    )


def test_stored_weeks_follow_a_change_unless_their_days_are_lost(tmp_path):
    mart = create_mart(tmp_path / "mart")
    load_calls(mart, CALLS, "desk")
    load_tickets(mart, "a,2025-12-28 10:00,new", "b,2025-12-30 10:00,new", "c,2026-01-04 10:00,new")
    run_cycle(mart)
    purge_early_rows(mart, MEDIATION_SEGMENT_FACT)
    for name, value in ISO_WEEKS.items():
        invoke_cli(mart.home, "option", "set", f"date-time.{name}", value)
    mart = Mart(mart.home)
    weeks = Counter(datetime.fromtimestamp(call.start, UTC).isocalendar()[:2] for call in CALLS)
    expected_rows = [(str(date.fromisocalendar(*week, 1)), weeks[week]) for week in sorted(weeks)]
    query = "level=week&from=2025-12&to=2026-01"
    assert (
        get_report_rows(mart, "queue-summary", query)["period", "entered"].rows() == expected_rows
    )

    run_cycle(mart)
    assert (
        get_report_rows(mart, "queue-summary", query)["period", "entered"].rows() == expected_rows
    )
    assert dict(query_rows(mart, WEEK_SQL.format("ENTERED", "AG2_QUEUE_WEEK"))) == {
        f"{year}-{week:02}": count for (year, week), count in weeks.items()
    }
    task_sql = WEEK_SQL.format("NEW_TASK_COUNT", "TASK_QUEUE_DELTA_WEEK")
    assert dict(query_rows(mart, task_sql)) == {"2025-52": 1, "2026-01": 2}
    date_sql = "SELECT WEEK_NUM_IN_YEAR FROM EVENT_DATE WHERE EVENT_DATE_KEY = 20251230"
    assert query_value(mart, date_sql) == 1

    for level in ("SUBHR", "HOUR", "DAY"):
        purge_early_rows(mart, mart.catalog.tables[f"AG2_QUEUE_{level}"])
    with pytest.raises(MartError, match="AG2_QUEUE_WEEK has rows whose days and facts are purged"):
        mart.set_option("date-time", "first-day-of-week", "sunday")
