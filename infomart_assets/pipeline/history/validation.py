"""Checks that an Info Mart's periods are this mart's, so that their rows can share a table."""

from collections.abc import Iterable
from datetime import UTC, datetime

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import LEVELS, PERIOD_KEY
from infomart_assets.model.aggregates.options import SUB_HOUR_SECONDS
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.date_time import DATE_TIME
from infomart_assets.pipeline.history.aggregates import LegacyAggregates
from infomart_assets.pipeline.history.facts import LegacyFacts
from infomart_assets.pipeline.history.legacy_mart import LegacyMart, select_window
from resources.errors import MartError
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window

_HALF_HOUR = 2 * QUARTER_HOUR_SECONDS
_MIN_HALF_HOUR_PERIODS = 12
"""This many periods that all start on a half-hour are not 15-minute periods by chance."""
_CHECKED_LEVELS = ("DAY", "HOUR", "WEEK", "MONTH", "QRTR", "YEAR")
"""DAY is first, since another time zone moves the periods of every later level."""


def check_calendar(mart: Mart, legacy: LegacyMart, window: Window) -> None:
    """Compares the Info Mart's DATE_TIME in `window` with this mart's calendar."""
    if not legacy.has_column(DATE_TIME, PERIOD_KEY):
        return
    old_table, calendar = legacy.get_table(DATE_TIME), Calendar.from_options(mart.options)
    levels = {"CAL_DATE": "DAY"} | {LEVELS[level].period_column: level for level in _CHECKED_LEVELS}
    columns = {name: old_table.c[name] for name in (PERIOD_KEY, *levels) if name in old_table.c}
    query = sa.select().where(select_window(old_table.c[PERIOD_KEY], window))
    rows = legacy.read_rows(DATE_TIME, query, columns, window.seconds // QUARTER_HOUR_SECONDS)
    rows = rows.join(calendar.get_periods(window), PERIOD_KEY, suffix="_here").sort(PERIOD_KEY)
    for name in (name for name in levels if name in columns):
        old, here = pl.col(name), pl.col(f"{name}_here")
        # Some copies of the table keep only the date of CAL_DATE.
        is_different = old.dt.date() != here.dt.date() if name == "CAL_DATE" else old != here
        for row in rows.filter(is_different).head(1).iter_rows(named=True):
            evidence = (
                f"DATE_TIME.{name} is {row[name]} at {_format_utc(row[PERIOD_KEY])},"
                f" where this mart has {row[f'{name}_here']}"
            )
            raise _build_calendar_error(calendar, levels[name], evidence)


def check_period_keys(aggregates: LegacyAggregates) -> None:
    for level in (level for level in _CHECKED_LEVELS if level in aggregates.totals):
        keys = aggregates.totals[level][PERIOD_KEY]
        starts = aggregates.calendar.get_periods(get_bounding_window(keys))[
            LEVELS[level].period_column
        ]
        for key in keys.filter(~keys.is_in(starts.unique().implode())).head(1):
            name = aggregates.hierarchy.levels[level].name
            evidence = f"{name} has a period that starts at {_format_utc(key)}"
            raise _build_calendar_error(aggregates.calendar, level, evidence)


def check_divisible(aggregates: LegacyAggregates, retained: Window, limit: int) -> None:
    """Refuses a cutover at `limit` inside a period that the Info Mart has only as a whole."""
    if not retained.start < retained.end == limit < aggregates.extent.end:
        return
    for level in aggregates.totals:
        if period := aggregates.find_indivisible_period(level, limit):
            start, end = (datetime.fromtimestamp(edge, aggregates.calendar.zone) for edge in period)
            raise MartError(
                f"The cutover is inside the period of {aggregates.hierarchy.levels[level].name}"
                f" from {start:%F} to {end:%F}, and the Info Mart has no finer rows of it."
                " Set --until to one of those days."
            )


def _format_utc(timestamp: int) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def _build_calendar_error(calendar: Calendar, level: str, evidence: str) -> MartError:
    if level in ("DAY", "HOUR"):
        return MartError(
            f"The Info Mart has another time zone than this mart's {calendar.zone.key}: {evidence}."
            " Import it into a mart made with its zone in `infomart init --time-zone`."
        )
    options = (
        "date-time.first-day-of-week and date-time.simple-week-numbering"
        if level == "WEEK"
        else "date-time.fiscal-year-start and date-time.fiscal-year-week-pattern"
    )
    return MartError(
        f"The Info Mart has another {LEVELS[level].period.lower()} than this mart's calendar:"
        f" {evidence}. Set {options} as it has them, in a mart that has no data yet."
    )


def check_sub_hour_length(
    mart: Mart, hierarchies: Iterable[LegacyAggregates], facts: dict[str, LegacyFacts]
) -> None:
    """No table records the length, so it is inferred from the keys of the periods."""
    has_quarter_hours = has_half_hours = False
    for aggregates in (entry for entry in hierarchies if "SUBHR" in entry.totals):
        keys = aggregates.totals["SUBHR"][PERIOD_KEY]
        slots = aggregates.calendar.get_periods(get_bounding_window(keys).expand_by(_HALF_HOUR))
        second_halves = slots.filter(pl.col(PERIOD_KEY) != pl.col("DATE_TIME_30MIN_KEY"))[
            PERIOD_KEY
        ]
        has_quarter_hours |= keys.is_in(second_halves.implode()).any()
        has_half_hours |= len(keys) >= _MIN_HALF_HOUR_PERIODS
        if aggregates.hierarchy.name == "QUEUE" and (
            old := facts.get(aggregates.hierarchy.fact.name)
        ):
            times = old.valid_slots["time"].filter(
                old.valid_slots["time"].is_in(second_halves.implode())
            )
            has_half_hours |= (times - QUARTER_HOUR_SECONDS).is_in(keys.implode()).any()
    old_seconds = QUARTER_HOUR_SECONDS if has_quarter_hours else _HALF_HOUR
    seconds = mart.options.get(SUB_HOUR_SECONDS)
    if (has_quarter_hours or has_half_hours) and old_seconds != seconds:
        raise MartError(
            f"The Info Mart's sub-hour length is {old_seconds // 60} minutes, and this mart's is"
            f" {seconds // 60}."
            f" Run `infomart option set {SUB_HOUR_SECONDS} {old_seconds // 60}min`."
        )
