"""The commands `forecast` and `staffing`, the stored forecasts and the two planning reports."""

import io
import json
import re
import shutil
from datetime import date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import dagster as dg
import polars as pl
import pytest

from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.orchestration import partitions
from infomart_assets.pipeline.jobs.etl_cycle import run_cycle, start_job
from infomart_assets.pipeline.jobs.forecasts import JOB
from infomart_assets.serving.publish.layout import list_published_tables
from tests.support.cli import invoke_cli
from tests.support.definitions import build_mart_definitions
from tests.support.files import load_content
from tests.support.marts import create_mart, query_rows
from tests.support.reports import get_report_rows, run_report

pytestmark = pytest.mark.slow
AS_OF = date(2025, 10, 20)
"""A Monday. In London, the next Sunday has 25 hours."""
STAFFING = "--calls 100 --interval 30min --aht 180 --target 80/20"


def format_log(first_offset, end_offset, sales_calls=20):
    """Returns a queue log with `sales_calls` and 4 of Help in each half-hour from 09:00 to 11:00.

    Every fourth caller hangs up after 30 s. The others wait 10 s and talk for 180 s.
    """
    events = []
    for offset in range(first_offset, end_offset):
        opening = datetime(*AS_OF.timetuple()[:3], 9, tzinfo=ZoneInfo("Europe/London"))
        opening = int((opening + timedelta(offset)).timestamp())
        for agent in ("Ann", "Bob"):
            events += [
                (opening, f"NONE|Sales|{agent}|ADDMEMBER|"),
                (opening + 7200, f"NONE|Sales|{agent}|REMOVEMEMBER|"),
            ]
        for queue, agent, count in (("Sales", "Ann", sales_calls), ("Help", "Bob", 4)):
            for number in range(4 * count):
                start = opening + number * 1800 // count
                call = f"{start}.{len(queue)}|{queue}"
                events.append((start, f"{call}|NONE|ENTERQUEUE||555|1"))
                if number % 4 == 3:
                    events.append((start + 30, f"{call}|NONE|ABANDON|1|1|30"))
                else:
                    events.append((start + 10, f"{call}|{agent}|CONNECT|10|{start}.9|0"))
                    events.append((start + 190, f"{call}|{agent}|COMPLETECALLER|10|180|1"))
    return "".join(f"{timestamp}|{event}\n" for timestamp, event in sorted(events))


@pytest.fixture(scope="module")
def mart(tmp_path_factory):
    mart = create_mart(tmp_path_factory.mktemp("planning") / "mart", "Europe/London")
    load_content(mart, format_log(-15, 0), "asterisk")
    run_cycle(mart)
    return mart


@pytest.fixture
def copy_mart(mart, tmp_path):
    shutil.copytree(mart.home, tmp_path / "mart")
    invoke_cli(tmp_path / "mart", "relocate", input="y\n")
    return Mart(tmp_path / "mart")


def read_forecast(mart, *arguments):
    text = invoke_cli(mart.home, "forecast", "--format", "csv", *arguments, stdout_only=True)
    return pl.read_csv(io.StringIO(text), infer_schema_length=None)


def read_staffing(home, arguments):
    text = invoke_cli(home, "staffing", "--format", "json", *arguments.split(), stdout_only=True)
    return json.loads(text)[0]


def run_scheduled_forecast(definitions, day):
    context = dg.build_schedule_context(
        scheduled_execution_time=datetime(
            *day.timetuple()[:3], 5, tzinfo=ZoneInfo("Europe/London")
        ),
        repository_def=definitions.get_repository_def(),
    )
    schedule = definitions.resolve_schedule_def("daily_forecast")
    [request] = schedule.evaluate_tick(context).run_requests
    assert request.partition_key == str(day)
    job = definitions.resolve_job_def(schedule.job_name)
    assert job.execute_in_process(partition_key=request.partition_key).success


def test_staffing_needs_no_mart(tmp_path):
    row = read_staffing(tmp_path, STAFFING)
    assert list(row.values())[:4] == [14, 88.84, 7.84, 71.43]
    for arguments, agents in {
        "--shrinkage 30%": 20,
        "--shrinkage 30": 20,
        "--shrinkage 0.3": 20,
        "--max-occupancy 50": 20,
        "--patience 446": 13,
        "--calls 0": 0,
        "--calls 200 --interval hour --aht 3min": 14,
    }.items():
        assert read_staffing(tmp_path, f"{STAFFING} {arguments}")["agents"] == agents


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--agents 10", "overloaded: 10.0 erlangs for 10 agents"),
        ("--agents 8 --patience 446", "only abandons limit the wait"),
        ("--agents 13", "13 agents do not meet the target"),
    ],
)
def test_too_few_agents_are_named(tmp_path, arguments, message):
    assert message in invoke_cli(tmp_path, "staffing", *f"{STAFFING} {arguments}".split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--target 100/20", "impossible"), ("--calls 999999999", "The limit is 1,000,000")],
)
def test_staffing_refuses(tmp_path, arguments, message):
    arguments = f"{STAFFING} {arguments}".split()
    assert message in invoke_cli(tmp_path, "staffing", *arguments, fails=True)


def test_patience_is_total_wait_over_abandons(mart):
    assert "Patience is 60.0 s" in invoke_cli(
        mart.home, "staffing", *STAFFING.split(), "--patience=auto"
    )


def test_the_forecast_of_steady_calls(mart):
    rows = read_forecast(mart)
    assert rows.columns == [
        "period",
        "queue",
        "calls",
        "calls_low",
        "calls_high",
        "aht_s",
        "agents",
    ]
    assert len(rows) == 2 * (7 * 48 + 2) and rows["period"][0] == "2025-10-20 00:00"
    sales = rows.filter(pl.col("calls") > 0, queue="Sales")
    assert len(sales) == 7 * 4 and sales["period"][-1] == "2025-10-26 10:30"
    agents = read_staffing(mart.home, "--calls 20 --aht 180 --target 80/15")["agents"]
    assert sales["calls", "aht_s", "agents"].unique().rows() == [(20, 180, agents)]
    assert read_forecast(mart, "--queue", "sales").equals(rows.filter(queue="Sales"))
    for level, calls in {"15min": 10, "hour": 40, "day": 80}.items():
        periods = read_forecast(mart, "--level", level, "--queue", "Sales", "--days", 1)
        assert set(periods["calls"]) - {0} == {calls}
    assert periods["period", "agents"].rows() == [("2025-10-20", agents)]


def test_too_little_history_says_how_much_is_needed(mart):
    for as_of, message in {"2025-10-10": "the mart has 5", "2026-01-01": "no queue has"}.items():
        output = invoke_cli(mart.home, "forecast", "--as-of", as_of, fails=True)
        assert "needs 14 days of history" in output and message in output


def test_outdated_history_is_named(mart):
    output = invoke_cli(mart.home, "forecast", "--as-of", "2025-10-30", "--days", 1)
    assert "The newest calls are of 2025-10-19, 11 days before 2025-10-30" in output


def test_opening_hours_divide_a_period(copy_mart):
    copy_mart.set_option("opening-hours", "hours", "09:30-18:00")
    agents = read_staffing(copy_mart.home, "--calls 20 --aht 180 --target 80/15")["agents"]
    for arguments, expected in {
        "--level day --hours open": (60, agents),
        "--level day --hours closed": (20, 0),
        "--level hour --hours open": (20, agents),
    }.items():
        rows = read_forecast(copy_mart, "--queue", "Sales", "--days", 1, *arguments.split())
        assert rows["calls", "agents"].row(0) == expected


def test_a_new_queue_with_the_name_of_another_is_labelled(copy_mart):
    load_content(copy_mart, format_log(-1, 0).replace("Help", "New"), "asterisk", source="north")
    run_cycle(copy_mart)

    def rename_queue(transaction):
        rows = transaction.scan(RESOURCE).filter(RESOURCE_NAME="New").collect()
        renamed = rows.with_columns(RESOURCE_NAME=pl.lit("Help"), SWITCH_NAME=pl.lit("north"))
        transaction.replace(RESOURCE, rows, renamed)

    with start_job(copy_mart, JOB) as job:
        job.transact(rename_queue)
    output = invoke_cli(copy_mart.home, "forecast", "--days=1", "--level=day", "--format=csv")
    keys = query_rows(copy_mart, "SELECT RESOURCE_KEY FROM RESOURCE_ WHERE RESOURCE_NAME = 'Sales'")
    expected = ["Help", "Help (north)", *sorted(f"Sales (key {key})" for (key,) in keys)]
    assert re.findall("2025-10-20,(.+?),", output) == expected
    assert "Under 14 days of history for Help (north), Sales (key " in output


def test_each_queue_has_its_targets_and_a_holiday_has_no_calls(copy_mart):
    for section, name, value in (
        ("targets-Sales", "service-level", "99"),
        ("targets-Help", "service-level", "100"),
        ("agg-gim-thld-QUEUE-IXN", "queue:Sales", "5,120,15,5,15,15"),
        ("opening-hours", "holidays", "2025-10-21"),
    ):
        copy_mart.set_option(section, name, value)
    agents = read_staffing(copy_mart.home, "--calls 20 --aht 180 --target 99/120")["agents"]
    rows = read_forecast(copy_mart, "--level", "day", "--days", 2)
    assert rows["calls", "agents"].rows() == [(16, None), (80, agents), (0, 0), (0, 0)]
    assert "No agents for Help: a target of 100%" in invoke_cli(copy_mart.home, "forecast")


def test_later_data_changes_no_earlier_forecast(copy_mart, monkeypatch):
    mart, stored_sql = copy_mart, "SELECT * FROM QUEUE_FORECAST ORDER BY ALL"
    expected = read_forecast(mart, "--as-of", AS_OF, "--store")
    stored = query_rows(mart, stored_sql)
    assert sum(row[5] for row in stored) == expected["calls"].sum()
    assert "QUEUE_FORECAST" in [table.name for table in list_published_tables(mart.catalog)]
    load_content(mart, format_log(0, 2, sales_calls=40), "asterisk")
    run_cycle(mart)
    assert read_forecast(mart, "--as-of", AS_OF).equals(expected)

    # A stored forecast also outlasts a changed target, and a day without history stores none.
    mart.set_option("targets", "service-level", "99")
    # With recent data, the partitions continue until the day of each tick.
    now = datetime(2025, 10, 22, tzinfo=mart.zone).timestamp()
    monkeypatch.setattr(partitions, "time", SimpleNamespace(time=lambda: now))
    definitions = build_mart_definitions(mart)
    for day in (AS_OF, AS_OF - timedelta(10)):
        run_scheduled_forecast(definitions, day)
    assert query_rows(mart, stored_sql) == stored
    query = "from=2025-10-20&to=2025-10-21&queue=Sales"
    backtest = get_report_rows(mart, "forecast-accuracy", query)
    assert backtest["origin"].to_list() == 4 * ["stored"] + 4 * ["backtest"]
    run_scheduled_forecast(definitions, AS_OF + timedelta(1))
    rows = get_report_rows(mart, "forecast-accuracy", query)
    assert set(rows["origin"]) == {"stored"} and rows.drop("origin").equals(backtest.drop("origin"))
    assert rows["actual", "forecast", "last_week", "error"].row(0) == (40, 20, 20, -20)
    total = run_report(mart, "forecast-accuracy", query).build_overview().total
    assert (total["last_week_rmse"], total["last_week_error_pct"]) == (20, 50)


def test_required_against_staffed(mart):
    sales, help_, pooled = (
        read_staffing(mart.home, f"--calls {calls} --aht 180 --target 80/15")["agents"]
        for calls in (20, 4, 24)
    )
    names = ["calls", "required", "pooled", "staffed", "surplus"]
    for query, expected in {
        "": (24, sales + help_, pooled, 2, 2 - sales - help_),
        "queue=Sales": (20, sales, sales, 1, 1 - sales),
    }.items():
        assert get_report_rows(mart, "staffing", query)[names].rows()[:4] == 4 * [expected]
