"""The options of opening hours, compared with times that `zoneinfo` converts."""

from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.core.opening_hours import OpeningHours, list_open_windows
from resources.errors import MartError
from resources.options import Options
from resources.windows import Window

LONDON = ZoneInfo("Europe/London")


def to_timestamp(text):
    return int(datetime.fromisoformat(f"2026-{text}").replace(tzinfo=LONDON).timestamp())


def build_hours(centre, group=None):
    sections = {"date-time": {"date-time-tz": LONDON.key}, "opening-hours": centre}
    options = Options(OPTIONS, sections | {"opening-hours-Sales": group or {}})
    return OpeningHours.from_options(options, "opening-hours-Sales")


def format_open_times(hours, first, end):
    windows = list_open_windows([hours], Window(to_timestamp(first), to_timestamp(end)))
    return [
        "{:%a %H:%M}-{:%H:%M}".format(*(datetime.fromtimestamp(edge, LONDON) for edge in window))
        for window in windows
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mon-Tue 8-18; sat 09:15 - 13:00", "Mon 08:00-18:00 Tue 08:00-18:00 Sat 09:15-13:00"),
        ("Monday, Wed 9:00-12:00", "Mon 09:00-12:00 Wed 09:00-12:00"),
        (["Fri 08:00-12:00", "13:00-17:00"], "Fri 08:00-12:00 Fri 13:00-17:00"),
        ("Sun 22:00-06:00", "Mon 00:00-06:00 Sun 22:00-00:00"),
        ("Sun-Mon 10:00-24:00", "Mon 10:00-00:00 Sun 10:00-00:00"),
        ("", "Mon 00:00-00:00"),
    ],
)
def test_weekly_hours(text, expected):
    assert " ".join(format_open_times(build_hours({"hours": text}), "03-02", "03-09")) == expected


def test_holidays_and_dated_hours():
    centre = {
        "hours": "09:00-17:00",
        "hours@2026-12-30": "10:00-16:00",
        "holidays": "12-24 12:00-24:00, 2026-12-25..2026-12-28, 2025-12-29, 12-31..01-01, 02-29",
    }
    assert format_open_times(build_hours(centre), "12-23", "12-31 23:00") == [
        "Wed 09:00-17:00",
        "Thu 09:00-12:00",
        "Tue 09:00-17:00",
        "Wed 10:00-16:00",
    ]


def test_a_group_inherits_the_options_that_it_does_not_set():
    centre = {"hours": "09:00-17:00", "holidays": "03-03"}
    hours = build_hours(centre, {"time-zone": "America/New_York"})
    assert format_open_times(hours, "03-02", "03-04") == ["Mon 14:00-22:00"]
    hours = build_hours(centre, {"hours": "Tue 06:00-07:00", "holidays": ""})
    assert format_open_times(hours, "03-02", "03-04") == ["Tue 06:00-07:00"]


@pytest.mark.parametrize(
    ("text", "first", "last", "expected_hours"),
    [
        ("Mon-Fri 09:00-17:00", "03-27 16:30", "03-30 10:00", 1.5),
        ("00:00-06:00", "03-29 00:00", "03-29 12:00", 5),
        ("00:00-06:00", "10-25 00:00", "10-25 12:00", 7),
        ("Mon 09:00-17:00", "03-03 10:00", "03-05 10:00", 0),
    ],
)
def test_business_time_across_clock_changes(text, first, last, expected_hours):
    times = pl.DataFrame({"time": [to_timestamp(first), to_timestamp(last)]})
    clock = build_hours({"hours": text}).count_open_seconds(pl.col("time"), Window(*times["time"]))
    start, end = times.select(clock).to_series()
    assert end - start == 3600 * expected_hours


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("hours", "Mon-Fri 9-5", "passes midnight"),
        ("hours", "Mon-Fri 08:50-17:00", "00, 15, 30 or 45"),
        ("hours", "Mon-Fri", "times after the days"),
        ("hours", "Weekdays 09:00-17:00", "days such as Mon-Fri"),
        ("hours", "09:00-25:00", "a range of times"),
        ("holidays", "25/12/2026", "dates such as"),
        ("holidays", "25-12", "not a date"),
        ("holidays", "2026-08-14..2026-08-03", "ends before it begins"),
    ],
)
def test_invalid_values_are_refused(name, value, message):
    with pytest.raises(MartError, match=message):
        build_hours({name: value})
