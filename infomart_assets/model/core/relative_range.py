"""RELATIVE_RANGE: named date ranges, such as Yesterday, relative to the time of the query.

It does not read DATE_TIME, which lacks the years that have no facts.
"""

from functools import cache

from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.calendar_days import DayRules
from infomart_assets.model.core.sql_times import format_at_time_zone
from resources.table import View

_YEARS = range(2022, 2039)
_MONTH_COUNTS = {"Month": 1, "Quarter": 3, "Year": 12}


@cache
def build_relative_range_view(calendar: Calendar, now_sql: str = "CURRENT_TIMESTAMP") -> View:
    in_zone = format_at_time_zone(calendar.zone)

    def format_key(midnight: str) -> str:
        # If a clock change repeats midnight, the second before it identifies the first occurrence.
        return f"""CAST(LEAST(
            EXTRACT(EPOCH FROM {midnight} {in_zone}),
            EXTRACT(EPOCH FROM ({midnight} - INTERVAL '1 second') {in_zone}) + 1) AS BIGINT)"""

    return View(
        "RELATIVE_RANGE",
        "One named range of local days, such as Yesterday. RANGE_END_KEY is exclusive.",
        f"""WITH clock AS (SELECT CAST({now_sql} {in_zone} AS DATE) AS today),
            {_format_period_starts(calendar.days)},
            periods AS (
                SELECT unit, first_day,
                       LAG(first_day) OVER (PARTITION BY unit ORDER BY first_day) AS previous_start,
                       LEAD(first_day) OVER (PARTITION BY unit ORDER BY first_day) AS next_start
                FROM period_starts),
            current_periods AS (
                SELECT * FROM periods, clock WHERE first_day <= today AND today < next_start),
            named_days (range_name, first_day, end_day) AS (
                SELECT 'Today', today, today + 1 FROM clock
                UNION ALL SELECT 'Yesterday', today - 1, today FROM clock
                UNION ALL SELECT 'This ' || unit, first_day, next_start FROM current_periods
                UNION ALL SELECT 'Last ' || unit, previous_start, first_day FROM current_periods
                UNION ALL SELECT unit || ' to Date', first_day, today + 1 FROM current_periods)
            SELECT range_name AS RANGE_NAME, {format_key("RANGE_START")} AS RANGE_START_KEY,
                   {format_key("RANGE_END")} AS RANGE_END_KEY, RANGE_START, RANGE_END
            FROM (SELECT range_name, CAST(first_day AS TIMESTAMP) AS RANGE_START,
                         CAST(end_day AS TIMESTAMP) AS RANGE_END FROM named_days) midnights""",
    )


def _format_period_starts(rules: DayRules) -> str:
    """Returns common table expressions that end in period_starts (unit, first_day)."""
    month_starts = ", ".join(
        f"({month_index}, DATE '{first_day}')"
        for year in _YEARS
        for month_index, first_day in enumerate(rules.list_month_starts(year))
    )
    month_counts = _MONTH_COUNTS | ({"Week": 12} if rules.simple_weeks else {})
    unions = "".join(
        f" UNION SELECT '{unit}', first_day FROM month_starts WHERE month_index % {month_count} = 0"
        for unit, month_count in month_counts.items()
    )
    return f"""month_starts (month_index, first_day) AS (VALUES {month_starts}),
        nearby_days AS (
            SELECT today + CAST(day_offset AS INTEGER) AS first_day
            FROM clock, generate_series(-14, 7) offsets (day_offset)),
        period_starts (unit, first_day) AS (
            SELECT 'Week', first_day FROM nearby_days
            WHERE EXTRACT(DOW FROM first_day) + 1 = {rules.first_day_of_week}{unions})"""
