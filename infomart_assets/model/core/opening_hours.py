"""Opening hours and holidays: their options, and the times at which they are open.

`runtime.queue_hours` finds the hours that apply to a queue.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import accumulate
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.model.core import settings
from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, Options, parse_time_zone
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window

CENTRE_SECTION = "opening-hours"
GROUP_PREFIX = f"{CENTRE_SECTION}-"
_TIME = r"([0-9]{1,2})(?::([0-9]{2}))?"
_TIME_RANGE = re.compile(rf"{_TIME}-{_TIME}")
_DATE = r"(?:[0-9]{4}-)?[0-9]{2}-[0-9]{2}"
_HOLIDAY = re.compile(rf"({_DATE})(?:\.\.({_DATE}))?(?: (\S+))?")
_LEAP_YEAR = 2000


class Holiday(NamedTuple):
    first_day: date
    last_day: date
    is_yearly: bool
    """If true, the years of `first_day` and `last_day` are ignored."""
    times: Window
    """The closed part of each day, in seconds from midnight."""

    def contains_time(self, local_time: pl.Expr) -> pl.Expr:
        day = local_time.dt.date()
        if self.is_yearly:
            day = pl.date(_LEAP_YEAR, day.dt.month(), day.dt.day())
        has_begun, has_not_ended = day >= self.first_day, day <= self.last_day
        spans_new_year = self.first_day > self.last_day
        is_in_days = (has_begun | has_not_ended) if spans_new_year else (has_begun & has_not_ended)
        return is_in_days & (local_time.dt.epoch("s") % DAY).is_between(*self.times, closed="left")


def _split_entries(value: str) -> list[str]:
    normalized = re.sub(r"\s*(\.\.|[-\u2013])\s*", r"\1", value).replace("\u2013", "-")
    return [" ".join(entry.split()) for entry in re.split("[,;\n]", normalized) if entry.strip()]


def _parse_time_range(text: str) -> Window:
    """Returns seconds from midnight. A range that passes midnight ends after DAY."""
    match = _TIME_RANGE.fullmatch(text)
    numbers = [int(number) for number in match.groups("0")] if match else [0] * 4
    start, end = (3600 * hour + 60 * minute for hour, minute in (numbers[:2], numbers[2:]))
    if start == end or start >= DAY or end > DAY or max(numbers[1::2]) > 59:
        raise ValueError(f"expected a range of times such as 08:00-18:00, not {text!r}.")
    # Without minutes, 9-5 would be read as 20 hours.
    if end < start and text.count(":") < 2:
        raise ValueError(f"{text} passes midnight. Write both times as HH:MM on a 24-hour clock.")
    if start % QUARTER_HOUR_SECONDS or end % QUARTER_HOUR_SECONDS:
        raise ValueError(f"the minutes in {text} must be 00, 15, 30 or 45.")
    return Window(start, end if start < end else end + DAY)


def _parse_weekdays(text: str) -> list[int]:
    first_name, _, last_name = text.partition("-")
    first, last = map(settings.find_weekday, (first_name, last_name or first_name))
    if first is None or last is None:
        raise ValueError(f"expected days such as Mon-Fri or Sat, not {text!r}.")
    return [(first + offset) % 7 for offset in range((last - first) % 7 + 1)]


def _parse_weekly_hours(value: str) -> frozenset[int]:
    """Returns the starts of the open quarter-hours, in seconds from the start of Monday."""
    times_by_weekday: dict[int, list[Window]] = defaultdict(list)
    weekdays, has_times = list(range(7)), True
    for word in " ".join(_split_entries(value)).split() or ["00:00-24:00"]:
        if word[0].isdigit():
            for weekday in weekdays:
                times_by_weekday[weekday].append(_parse_time_range(word))
        else:
            weekdays = ([] if has_times else weekdays) + _parse_weekdays(word)
        has_times = word[0].isdigit()
    if not has_times:
        raise ValueError("expected times after the days, as in Mon-Fri 08:00-18:00.")
    return frozenset(
        (weekday * DAY + second) % (7 * DAY)
        for weekday, time_ranges in times_by_weekday.items()
        for times in time_ranges
        for second in range(*times, QUARTER_HOUR_SECONDS)
    )


def _parse_holiday(entry: str) -> Holiday:
    match = _HOLIDAY.fullmatch(entry)
    if not match or len(match[1]) != len(match[2] or match[1]):
        raise ValueError(
            "expected dates such as 2026-04-03, 12-25, 2026-08-03..2026-08-14 or"
            f" 12-24 12:00-24:00, not {entry!r}."
        )
    is_yearly = match[1].count("-") == 1
    try:
        first_day, last_day = (
            date.fromisoformat(f"{_LEAP_YEAR}-{text}" if is_yearly else text)
            for text in (match[1], match[2] or match[1])
        )
    except ValueError:
        raise ValueError(f"{entry} is not a date in the order year, month, day.") from None
    times = _parse_time_range(match[3] or "00:00-24:00")
    if times.end > DAY or (last_day < first_day and not is_yearly):
        raise ValueError(f"{entry} ends before it begins.")
    return Holiday(first_day, last_day, is_yearly, times)


HOURS = Option(
    CENTRE_SECTION,
    "hours",
    "",
    _parse_weekly_hours,
    "When it is open, such as Mon-Fri 08:00-18:00, Sat 09:00-13:00. Empty for always.",
    accepts_date=True,
)
HOLIDAYS = Option(
    CENTRE_SECTION,
    "holidays",
    "",
    lambda value: tuple(map(_parse_holiday, _split_entries(value))),
    "When it is closed all the same, such as 2026-04-03, 12-25..12-26, 12-24 12:00-24:00.",
)
TIME_ZONE = Option(
    CENTRE_SECTION,
    "time-zone",
    "",
    lambda value: parse_time_zone(value) if value else None,
    "The IANA zone of the hours and holidays. Empty for the mart's.",
)
_CENTRE_OPTIONS = (HOURS, HOLIDAYS, TIME_ZONE)
SUBJECT = SubjectArea(
    options=(
        *_CENTRE_OPTIONS,
        *(replace(option, section=f"{GROUP_PREFIX}*") for option in _CENTRE_OPTIONS),
    )
)


@dataclass(frozen=True)
class OpeningHours:
    """The hours of the centre or of one queue group. Without options, it is always open."""

    zone: ZoneInfo
    weekly_hours: tuple[tuple[date | None, frozenset[int]], ...]
    """Each value of HOURS with its first day. The first entry that has begun applies."""
    holidays: tuple[Holiday, ...]

    @classmethod
    def from_options(cls, options: Options, section: str = CENTRE_SECTION) -> OpeningHours:
        """A group's `section` takes the options that it does not set from the centre."""
        sections = {
            option: section if option.name in options.configured.get(section, {}) else None
            for option in (HOLIDAYS, TIME_ZONE)
        }
        return cls(
            options.get(TIME_ZONE, sections[TIME_ZONE]) or options.get(settings.TIME_ZONE),
            (*options.get_dated_values(HOURS, section), *options.get_dated_values(HOURS)),
            options.get(HOLIDAYS, sections[HOLIDAYS]),
        )

    def is_open(self, timestamps: pl.Expr) -> pl.Expr:
        """Tests epoch seconds against the local clock, so a repeated hour can be open twice."""
        zoned = pl.from_epoch(timestamps).dt.replace_time_zone("UTC")
        local_time = zoned.dt.convert_time_zone(self.zone.key).dt.replace_time_zone(None)
        # The epoch is a Thursday.
        second_of_week = (local_time.dt.epoch("s") + 3 * DAY) % (7 * DAY)
        quarter_hour = second_of_week // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
        weekly_tests = (
            pl.when(local_time.dt.date() >= (first_day or date.min)).then(
                quarter_hour.is_in(list(quarter_hours))
            )
            for first_day, quarter_hours in self.weekly_hours
        )
        holiday_tests = (holiday.contains_time(local_time) for holiday in self.holidays)
        return pl.coalesce(*weekly_tests, timestamps.is_not_null()) & ~pl.any_horizontal(
            False, *holiday_tests
        )

    def count_open_seconds(self, timestamps: pl.Expr, window: Window) -> pl.Expr:
        """Returns the open seconds from the start of `window` to `timestamps`, which lie in it.

        The difference of two results is the business time between their timestamps.
        """
        open_windows = [Window(0, 0), *list_open_windows([self], window)]
        starts, lengths, totals = (
            pl.lit(pl.Series(values, dtype=pl.Int64))
            for values in (
                [part.start for part in open_windows],
                [part.seconds for part in open_windows],
                list(accumulate((part.seconds for part in open_windows), initial=0)),
            )
        )
        index = starts.search_sorted(timestamps, "right") - 1
        elapsed = pl.min_horizontal(timestamps - starts.gather(index), lengths.gather(index))
        return totals.gather(index) + elapsed


def list_open_windows(schedules: Sequence[OpeningHours], window: Window) -> list[Window]:
    """Returns the parts of `window` in which any of `schedules` is open, in order."""
    first = window.start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
    start = pl.col("start")
    runs = (
        pl.select(start=pl.int_range(first, window.end, QUARTER_HOUR_SECONDS, dtype=pl.Int64))
        .lazy()
        .with_columns(is_open=pl.any_horizontal(hours.is_open(start) for hours in schedules))
        .with_columns(run=pl.col("is_open").rle_id())
        .filter("is_open")
        .group_by("run", maintain_order=True)
        .agg(start.min(), end=start.max() + QUARTER_HOUR_SECONDS)
        .collect()
    )
    return [Window(*bounds).intersect(window) for bounds in runs["start", "end"].rows()]


def has_opening_hours(options: Options) -> bool:
    return bool(options.list_sections(f"{CENTRE_SECTION}*"))


def list_group_sections(options: Options) -> dict[str, str]:
    """Returns the section of each queue group that has one, by the group's name."""
    sections = options.list_sections(f"{GROUP_PREFIX}*")
    return {section.removeprefix(GROUP_PREFIX): section for section in sections}
