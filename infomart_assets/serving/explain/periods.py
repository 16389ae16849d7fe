"""Parses and formats the times and periods that users enter and read."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.reports.filters import parse_date_range
from resources.errors import MartError
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_days_window

QUARTER_HOUR = "15MIN"
VALID_TIME_RANGE = Window(31_536_000, 4_102_444_800)
"""From 1971 to 2099, which the calendar covers with a margin."""


def parse_time_range(text: str, zone: ZoneInfo) -> Window:
    """Parses a local year, month or day; or one second, as a time or in epoch seconds."""
    try:
        window = _parse_window(text.strip(), zone)
    except MartError, ValueError, OverflowError:
        window = None
    if not window or not VALID_TIME_RANGE.covers(window):
        raise MartError(
            f"{text[:40]!r} is not a period. Write 2026-03-02, 2026-03-02T09:30, 2026-03, 2026"
            " or a DATE_TIME_KEY."
        )
    return window


def _parse_window(text: str, zone: ZoneInfo) -> Window:
    if re.fullmatch("[0-9]{9,10}", text):
        return Window(int(text), int(text) + 1)
    if ":" not in text:
        return get_days_window(*parse_date_range(text), zone)
    parsed = datetime.fromisoformat(text)
    second = int(parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp())
    return Window(second, second + 1)


def get_period_at(calendar: Calendar, period: str, timestamp: int) -> Window:
    if period == QUARTER_HOUR:
        return Window(
            timestamp // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
            timestamp // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS + QUARTER_HOUR_SECONDS,
        )
    return calendar.align_to_periods(Window(timestamp, timestamp + 1), period)


def parse_period_range(calendar: Calendar, period: str, at: str, to: str | None = None) -> Window:
    """Returns the periods from `at` to `to`.

    Each selects the periods that begin in it, or else the period that contains it.
    """

    def parse_periods(text: str) -> Window:
        span = parse_time_range(text, calendar.zone)
        first, last = (
            get_period_at(calendar, period, bound) for bound in (span.start, span.end - 1)
        )
        return Window(
            first.end if first.start < span.start and first != last else first.start, last.end
        )

    window = Window(parse_periods(at).start, parse_periods(to or at).end)
    if window.seconds <= 0:
        raise MartError(f"The range ends ({to}) before it begins ({at}).")
    return window


def format_local_time(timestamp: int, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(timestamp, zone):%Y-%m-%d %H:%M:%S}"


def format_window(window: Window, zone: ZoneInfo) -> str:
    start, end = (format_local_time(bound, zone)[:-3] for bound in window)
    if start.endswith("00:00") and end.endswith("00:00"):
        return " to ".join(
            dict.fromkeys((start[:10], format_local_time(window.end - 1, zone)[:10]))
        )
    return f"{start} to {end.removeprefix(start[:11])}"
