"""The DATE_TIME dimension, and the additional calendars with its schema that a site declares."""

import re
from calendar import monthrange
from dataclasses import replace
from functools import cache
from typing import Any

from infomart_assets.model.core import gidb, settings
from infomart_assets.model.core.custom_names import parse_optional_identifier, validate_identifier
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, Options, make_choice_parser
from resources.table import AUDIT, Table, bigint, date, integer, text, timestamp

DEFAULT_SECTION, EXTRA_SECTIONS = "date-time", "date-time-*"


def _parse_month_and_day(value: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]{1,2})-([0-9]{1,2})", value)
    month, day = map(int, parts.groups()) if parts else (0, 0)
    if not (1 <= month <= 12 and 1 <= day <= monthrange(2001, month)[1]):
        raise ValueError("expected a month and a day that every year has, such as 7-1 for 1 July.")
    return month, day


FISCAL_YEAR_START = Option(
    DEFAULT_SECTION,
    "fiscal-year-start",
    "1-1",
    _parse_month_and_day,
    "The month and day on which the year begins, such as 7-1.",
)
FISCAL_WEEK_PATTERN: Option[tuple[int, ...]] = Option(
    DEFAULT_SECTION,
    "fiscal-year-week-pattern",
    "none",
    make_choice_parser({"none": (), "544": (5, 4, 4), "454": (4, 5, 4), "445": (4, 4, 5)}),
    "The weeks in each month of a quarter: 544, 454 or 445. With none, months follow dates.",
)
TABLE_NAME = Option(
    EXTRA_SECTIONS,
    "date-time-table-name",
    "",
    parse_optional_identifier,
    "The calendar's table. Empty for the section's name, such as DATE_TIME_TOKYO.",
)
CALENDAR_OPTIONS: tuple[Option[Any], ...] = (
    settings.TIME_ZONE,
    settings.START_YEAR,
    settings.SIMPLE_WEEKS,
    settings.FIRST_DAY_OF_WEEK,
    settings.MIN_DAYS_IN_FIRST_WEEK,
    FISCAL_YEAR_START,
    FISCAL_WEEK_PATTERN,
)
"""Stored keys depend on these, so all but the week options are fixed once the calendar has rows."""

PERIODS = ("30MIN", "HOUR", "DAY", "WEEK", "MONTH", "QUARTER", "YEAR")

LABELS = {
    "YYYY": "{YYYY}",
    "YYYY_QQ": "{YYYY} {QQ}",
    "YYYY_MM": "{YYYY}-{MM}",
    "YYYY_WE": "{WEEK_YEAR}-{WE}",
    "YYYY_WE_D": "{WEEK_YEAR}-{WE}-{D}",
    "YYYY_MM_DD": "{YYYY_MM_DD}",
    **{
        f"YYYY_MM_DD_{hour}{suffix}": "{YYYY_MM_DD} " + pattern.replace("HH", hour)
        for hour in ("HH", "HH24")
        for suffix, pattern in {
            "": "{HH}",
            "_30MI": "{HH}:{30MI}",
            "_MI": "{HH}:{MI}",
            "_15INT": "{HH}:{MI}-{HH_15}:{MI_15}",
            "_30INT": "{HH}:{30MI}-{HH_30}:{MI_30}",
        }.items()
    },
    **{part: f"{{{part}}}" for part in ("QQ", "MM", "WE", "DD", "HH", "HH24", "30MI", "MI", "TZ")},
}
"""Each label's pattern. `_15` and `_30` mark the end of the quarter-hour and half-hour."""

DATE_TIME = Table(
    "DATE_TIME",
    "One quarter of an hour. Keys are UTC epoch seconds; the rest is in the calendar's zone.",
    "dimensions",
    ("DATE_TIME_KEY",),
    (
        bigint("DATE_TIME_KEY", "The start of the quarter-hour."),
        *(
            bigint(f"DATE_TIME_{period}_KEY", f"The start of its {period.lower()}.")
            for period in PERIODS
        ),
        bigint("DATE_TIME_NEXT_KEY", "The start of the next quarter-hour."),
        *(
            bigint(f"DATE_TIME_NEXT_{period}_KEY", f"The start of the next {period.lower()}.")
            for period in PERIODS
        ),
        timestamp("CAL_DATE", "The local start of the quarter-hour."),
        text("CAL_DAY_NAME", "Such as Friday."),
        text("CAL_MONTH_NAME", "Such as July."),
        integer("CAL_DAY_NUM_IN_WEEK", "1 to 7, from the calendar's first day of the week."),
        integer("CAL_DAY_NUM_IN_MONTH", "1 to 31; more in a fiscal month of whole weeks."),
        integer("CAL_DAY_NUM_IN_YEAR", "1 to 366; up to 371 in a fiscal year of whole weeks."),
        integer("CAL_LAST_DAY_IN_WEEK", "1 on the last day of a week."),
        integer("CAL_LAST_DAY_IN_MONTH", "1 on the last day of a month."),
        integer("CAL_WEEK_NUM_IN_YEAR", "1 to 54."),
        integer("WEEK_YEAR", "The year that the week is numbered in."),
        date("CAL_WEEK_START_DATE", "The week's first day."),
        date("CAL_WEEK_END_DATE", "The week's last day."),
        integer("CAL_MONTH_NUM_IN_YEAR", "1 to 12."),
        integer("CAL_QUARTER_NUM_IN_YEAR", "1 to 4."),
        integer("CAL_HALF_NUM_IN_YEAR", "1 or 2."),
        integer("CAL_YEAR_NUM", "The year; for a fiscal one, that of its nominal first day."),
        integer("CAL_HOUR_NUM_IN_DAY", "1 to 12."),
        integer("CAL_HOUR_24_NUM_IN_DAY", "0 to 23."),
        integer("CAL_MINUTE_NUM_IN_HOUR", "0, 15, 30 or 45."),
        integer("CAL_30MINUTE_NUM_IN_HOUR", "0 or 30."),
        text("AMPM_INDICATOR", "AM or PM."),
        *(
            integer(
                f"RUNNING_{period}_NUM", f"Its {period.lower()}, counted from date-time-start-year."
            )
            for period in PERIODS
        ),
        *(
            text(
                f"LABEL_{name}",
                f"`{re.sub('[{}]', '', pattern).replace('YYYY_MM_DD', 'YYYY-MM-DD')}`",
            )
            for name, pattern in LABELS.items()
        ),
        *AUDIT,
    ),
    upstream=(gidb.G_CALL.name,),
)


def get_calendar_tables(options: Options) -> dict[str, Table]:
    """Returns each calendar's table by section, the default calendar first."""
    extra_tables = {
        section: _declare_calendar_table(
            options.get(TABLE_NAME, section)
            or validate_identifier(section.replace("-", "_"), section)
        )
        for section in options.list_sections(EXTRA_SECTIONS)
    }
    return {DEFAULT_SECTION: DATE_TIME, **extra_tables}


@cache
def _declare_calendar_table(name: str) -> Table:
    return replace(DATE_TIME, name=name)


SUBJECT = SubjectArea(
    options=(
        FISCAL_YEAR_START,
        FISCAL_WEEK_PATTERN,
        TABLE_NAME,
        *(
            replace(option, section=EXTRA_SECTIONS)
            for option in (*CALENDAR_OPTIONS, settings.DAYS_AHEAD)
        ),
    ),
    tables=lambda options: get_calendar_tables(options).values(),
)
