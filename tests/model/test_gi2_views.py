"""The views that sites' published SQL uses, in DuckDB and in PostgreSQL."""

from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.relative_range import build_relative_range_view
from resources.options import Options
from resources.windows import DAY, Window
from tests.support.marts import query_rows
from tests.support.morning import build_morning_mart
from tests.support.postgres import execute_sql

CASES = [
    ("2026-03-30T10:00", {"date-time-tz": "CET"}),
    ("2027-01-01T03:00", {"date-time-tz": "America/New_York"}),
    ("2027-01-03T12:00", {"date-time-tz": "Asia/Kolkata"}),
    ("2027-01-01T12:00", {"simple-week-numbering": "false", "first-day-of-week": "2"}),
    # Midnight occurs twice in Havana, and not at all in Santiago.
    ("2025-11-02T18:00", {"date-time-tz": "America/Havana"}),
    ("2026-09-06T18:00", {"date-time-tz": "America/Santiago"}),
    ("2026-04-05T18:00", {"date-time-tz": "America/Santiago"}),
    ("2026-08-10T12:00", {"fiscal-year-start": "7-1", "fiscal-year-week-pattern": "445"}),
]


def compute_expected_ranges(calendar, now):
    """Reads the ranges from the periods that DATE_TIME is built from."""

    def get_period(timestamp, unit):
        return calendar.align_to_periods(Window(timestamp, timestamp + 1), unit.upper())

    today = get_period(now, "Day")
    ranges = {"Today": today, "Yesterday": get_period(today.start - 1, "Day")}
    for unit in ("Week", "Month", "Quarter", "Year"):
        current = get_period(now, unit)
        ranges[f"This {unit}"] = current
        ranges[f"Last {unit}"] = get_period(current.start - 1, unit)
        ranges[f"{unit} to Date"] = Window(current.start, today.end)
    return ranges


def assert_ranges_match_the_calendar(fetch_rows):
    for now_text, settings in CASES:
        calendar = Calendar.from_options(Options(OPTIONS, {"date-time": settings}))
        view = build_relative_range_view(calendar, f"TIMESTAMPTZ '{now_text}:00+00'")
        now = int(datetime.fromisoformat(now_text).replace(tzinfo=UTC).timestamp())
        rows = fetch_rows(view.sql)
        assert len(rows) == 14
        assert {name: Window(start, end) for name, start, end, *_ in rows} == (
            compute_expected_ranges(calendar, now)
        ), (now_text, settings)


@pytest.mark.slow
def test_relative_ranges_match_the_calendar_in_duckdb():
    assert_ranges_match_the_calendar(lambda sql: duckdb.sql(sql).fetchall())


def test_relative_ranges_match_the_calendar_in_postgresql(postgres):
    url = postgres.create_database()
    assert_ranges_match_the_calendar(lambda sql: execute_sql(url, sql))


def test_relative_ranges_follow_the_clock_in_a_mart_without_facts(mart):
    before = datetime.now(UTC)
    [(start, end)] = query_rows(
        mart,
        "SELECT RANGE_START_KEY, RANGE_END_KEY FROM RELATIVE_RANGE WHERE RANGE_NAME = 'Yesterday'",
    )
    assert end - start == DAY
    assert (before - timedelta(days=1)).timestamp() < end <= datetime.now(UTC).timestamp()


@pytest.mark.slow
def test_gi2_views_have_their_tables_rows(tmp_path):
    mart = build_morning_mart(tmp_path)
    joins = """SELECT r.RESOURCE_NAME, r.AGENT_NAME, d.SERVICE_TYPE, t.INTERACTION_TYPE
               FROM INTERACTION_RESOURCE_FACT{0} f
               JOIN INTERACTION_FACT{0} i USING (INTERACTION_ID)
               JOIN RESOURCE_{1} r USING (RESOURCE_KEY)
               JOIN INTERACTION_TYPE{0} t ON t.INTERACTION_TYPE_KEY = i.INTERACTION_TYPE_KEY
               JOIN IRF_USER_DATA_KEYS USING (INTERACTION_RESOURCE_ID)
               JOIN INTERACTION_DESCRIPTOR{0} d USING (INTERACTION_DESCRIPTOR_KEY) ORDER BY ALL"""
    assert query_rows(mart, joins.format("_GI2", "GI2")) == query_rows(mart, joins.format("", ""))
    assert query_rows(mart, joins.format("_GI2", "GI2"))
