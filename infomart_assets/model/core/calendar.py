"""Local periods over UTC quarter-hours: the rows of DATE_TIME, and the keys that aggregates use."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.model.core.calendar_days import DayRules, build_numbered_days
from infomart_assets.model.core.date_time import (
    CALENDAR_OPTIONS,
    DEFAULT_SECTION,
    LABELS,
    PERIODS,
    get_calendar_tables,
)
from infomart_assets.model.core.settings import ISO_WEEKS
from resources.errors import MartError
from resources.options import Options
from resources.state import StateKey
from resources.table import Table
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window, get_days_window

KEY = "DATE_TIME_KEY"
CALENDAR_SETTINGS_STATE = StateKey[dict[str, dict[str, str]]]("calendars", {})
"""The state that holds the options which each calendar's table was built with."""
_LOCAL = pl.col("CAL_DATE")


@dataclass(frozen=True)
class Calendar:
    zone: ZoneInfo
    days: DayRules

    @classmethod
    def from_options(cls, options: Options, section: str = DEFAULT_SECTION) -> Calendar:
        zone, *rules = (options.get(option, section) for option in CALENDAR_OPTIONS)
        return cls(zone, DayRules(*rules))

    @property
    def margin_seconds(self) -> int:
        """How far a period can extend outside the Gregorian year of a timestamp in it."""
        return (373 if self.days.is_fiscal else 8) * DAY

    def list_years(self, window: Window) -> range:
        first, last = (
            datetime.fromtimestamp(ts, self.zone) for ts in (window.start, window.end - 1)
        )
        return range(first.year, last.year + 1)

    def get_year_window(self, year: int) -> Window:
        return get_days_window(date(year, 1, 1), date(year, 12, 31), self.zone)

    def get_periods(self, window: Window) -> pl.DataFrame:
        """Returns each quarter-hour of `window`, with the starts of its periods and the
        next ones.
        """
        slots = pl.concat(_compute_year_periods(self, year) for year in self.list_years(window))
        skipped = (window.start - slots[KEY][0]) // QUARTER_HOUR_SECONDS
        return slots.slice(
            skipped,
            (window.end - 1) // QUARTER_HOUR_SECONDS - window.start // QUARTER_HOUR_SECONDS + 1,
        )

    def align_to_periods(self, window: Window, period: str) -> Window:
        """Returns `window` expanded to whole periods of the kind `period`, such as WEEK."""
        first, last = (
            self.get_periods(Window(ts, ts + 1)) for ts in (window.start, window.end - 1)
        )
        start, end = (f"DATE_TIME_{name}_KEY" for name in (period, f"NEXT_{period}"))
        return Window(first[start][0], last[end][0])

    def build_rows(self, window: Window) -> pl.DataFrame:
        """Returns the DATE_TIME rows of `window`."""
        slots = self.get_periods(window)
        numbered = slots.join(build_numbered_days(self.days), "day", maintain_order="left")
        numbered = numbered.with_columns(**self._build_clock_columns())
        parts = numbered.with_columns(**_build_label_parts())
        return parts.with_columns(
            pl.format(re.sub(r"{\w+}", "{}", pattern), *re.findall(r"{(\w+)}", pattern)).alias(
                f"LABEL_{name}"
            )
            for name, pattern in LABELS.items()
        )

    def _build_clock_columns(self) -> dict[str, pl.Expr]:
        first_day = build_numbered_days(self.days).filter(RUNNING_DAY_NUM=1)["day"].item()
        origin = get_days_window(first_day, first_day, self.zone).start
        return {
            "CAL_DAY_NAME": _LOCAL.dt.strftime("%A"),
            "CAL_MONTH_NAME": _LOCAL.dt.strftime("%B"),
            "CAL_HOUR_NUM_IN_DAY": (_LOCAL.dt.hour() + 11) % 12 + 1,
            "CAL_HOUR_24_NUM_IN_DAY": _LOCAL.dt.hour(),
            "CAL_MINUTE_NUM_IN_HOUR": _LOCAL.dt.minute(),
            "CAL_30MINUTE_NUM_IN_HOUR": _LOCAL.dt.minute() // 30 * 30,
            "AMPM_INDICATOR": _LOCAL.dt.strftime("%p"),
            "RUNNING_HOUR_NUM": (pl.col("DATE_TIME_HOUR_KEY") - origin) // 3600 + 1,
            "RUNNING_30MIN_NUM": (pl.col("DATE_TIME_30MIN_KEY") - origin) // 1800 + 1,
        }


class SiteCalendar(NamedTuple):
    section: str
    table: Table
    calendar: Calendar


def list_calendars(options: Options) -> list[SiteCalendar]:
    """Returns every calendar in `options`, the default one first."""
    return [
        SiteCalendar(section, table, Calendar.from_options(options, section))
        for section, table in get_calendar_tables(options).items()
    ]


def get_calendar_settings(options: Options, section: str) -> dict[str, str]:
    """Returns the entry of CALENDAR_SETTINGS_STATE for a table that is built with `options`."""
    configured = options.configured.get(section, {})
    return {option.name: configured.get(option.name, option.default) for option in CALENDAR_OPTIONS}


def find_changed_calendars(
    options: Options, built_with: dict[str, dict[str, str]]
) -> dict[SiteCalendar, Calendar]:
    """Returns the calendars whose weeks differ from `built_with`, each with its stored definition.

    Raises MartError if any other key-defining option differs.
    """
    changed_calendars = {}
    for site in list_calendars(options):
        section, table, calendar = site
        stored = built_with.get(table.name) or get_calendar_settings(options, section)
        for option in (option for option in CALENDAR_OPTIONS if option not in ISO_WEEKS):
            if str(option.parse(stored[option.name])) != str(options.get(option, section)):
                is_default = section == DEFAULT_SECTION
                advice = "load the data into a new mart" if is_default else "name a new table"
                raise MartError(
                    f"{section}.{option.name} cannot change: {table.name} was built with"
                    f" {stored[option.name]}. Keep that value, or {advice}."
                )
        stored_calendar = Calendar.from_options(
            Options(CALENDAR_OPTIONS, {DEFAULT_SECTION: stored})
        )
        if stored_calendar.days != calendar.days:
            changed_calendars[site] = stored_calendar
    return changed_calendars


def _build_label_parts() -> dict[str, pl.Expr]:
    def format_two_digits(number: pl.Expr) -> pl.Expr:
        return number.cast(pl.String).str.zfill(2)

    def format_clock(local_time: pl.Expr, suffix: str) -> dict[str, pl.Expr]:
        return {
            f"HH{suffix}": format_two_digits((local_time.dt.hour() + 11) % 12 + 1),
            f"HH24{suffix}": format_two_digits(local_time.dt.hour()),
            f"MI{suffix}": format_two_digits(local_time.dt.minute()),
        }

    offset = pl.col("offset")
    minutes = offset.abs() // 60
    return {
        "YYYY_MM_DD": _LOCAL.dt.date().cast(pl.String),
        "YYYY": pl.col("CAL_YEAR_NUM"),
        "QQ": pl.format("{}Q", "CAL_QUARTER_NUM_IN_YEAR"),
        "MM": format_two_digits(pl.col("CAL_MONTH_NUM_IN_YEAR")),
        "WE": format_two_digits(pl.col("CAL_WEEK_NUM_IN_YEAR")),
        "D": pl.col("CAL_DAY_NUM_IN_WEEK"),
        "DD": format_two_digits(_LOCAL.dt.day()),
        "30MI": format_two_digits(pl.col("CAL_30MINUTE_NUM_IN_HOUR")),
        **format_clock(_LOCAL, ""),
        **format_clock(_LOCAL + timedelta(minutes=15), "_15"),
        **format_clock(_LOCAL.dt.truncate("30m") + timedelta(minutes=30), "_30"),
        "TZ": pl.concat_str(
            pl.when(offset < 0).then(pl.lit("-")).otherwise(pl.lit("+")),
            format_two_digits(minutes // 60),
            pl.when(minutes % 60 > 0).then(pl.format(":{}", minutes % 60)),
            ignore_nulls=True,
        ),
    }


@lru_cache(maxsize=16)
def _compute_year_periods(calendar: Calendar, year: int) -> pl.DataFrame:
    """Defines a period as a run of quarter-hours with one local label, which handles DST
    changes.
    """
    window = calendar.get_year_window(year)
    key = pl.col(KEY)
    local = pl.from_epoch(key).dt.replace_time_zone("UTC").dt.convert_time_zone(calendar.zone.key)
    padded_window = window.expand_by(calendar.margin_seconds + DAY)
    slots = pl.select(pl.int_range(*padded_window, QUARTER_HOUR_SECONDS, dtype=pl.Int64).alias(KEY))
    slots = slots.with_columns(CAL_DATE=local.dt.replace_time_zone(None)).with_columns(
        offset=_LOCAL.dt.epoch("s") - key,
        # A clock that is set back just after midnight does not reopen the day before.
        day=_LOCAL.dt.date().cum_max(),
    )
    days = build_numbered_days(calendar.days)
    day_index = (pl.col("day") - days["day"][0]).dt.total_days()
    names = {
        # The offset distinguishes the two occurrences of a repeated hour.
        "30MIN": _LOCAL.dt.epoch("s") // 1800 * 1800 - pl.col("offset"),
        "HOUR": _LOCAL.dt.epoch("s") // 3600 * 3600 - pl.col("offset"),
        **{
            period: pl.lit(days[f"RUNNING_{period}_NUM"]).gather(day_index)
            for period in PERIODS[2:]
        },
    }
    starts = {
        period: pl.when(names[period].ne_missing(names[period].shift(1))).then(key)
        for period in PERIODS
    }
    return slots.with_columns(
        *(
            start.forward_fill().alias(f"DATE_TIME_{period}_KEY")
            for period, start in starts.items()
        ),
        *(
            start.shift(-1).backward_fill().alias(f"DATE_TIME_NEXT_{period}_KEY")
            for period, start in starts.items()
        ),
        DATE_TIME_NEXT_KEY=key + QUARTER_HOUR_SECONDS,
    ).filter(window.contains_time(KEY))
