"""Numbers each date within its week, month, quarter and year, Gregorian or fiscal."""

from calendar import monthrange
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import accumulate

import polars as pl

_YEARS = range(1966, 2110)
"""The years of all 32-bit timestamps, with a margin for the enclosing periods."""
_DAY = pl.col("day")


@dataclass(frozen=True)
class DayRules:
    start_year: int
    simple_weeks: bool
    first_day_of_week: int
    min_days_in_first_week: int
    fiscal_start: tuple[int, int]
    """The month and the day."""
    week_pattern: tuple[int, ...]
    """The weeks in each month of a quarter; empty where months follow dates."""

    @property
    def is_fiscal(self) -> bool:
        return self.fiscal_start != (1, 1) or bool(self.week_pattern)

    @property
    def week_boundaries(self) -> tuple[int, bool]:
        """The rules that decide on which dates weeks begin, as opposed to their numbers."""
        return self.first_day_of_week, self.simple_weeks

    def list_month_starts(self, year: int) -> list[date]:
        month, day = self.fiscal_start
        if not self.week_pattern:
            months = (divmod(year * 12 + month - 1 + offset, 12) for offset in range(12))
            return [date(y, m + 1, min(day, monthrange(y, m + 1)[1])) for y, m in months]
        nominal = date(year, month, day)
        week = nominal - timedelta((nominal.isoweekday() + 1 - self.first_day_of_week) % 7)
        later_starts = (
            week + timedelta(weeks=week_count)
            for week_count in accumulate((self.week_pattern * 4)[:-1])
        )
        return [nominal if self.simple_weeks else week, *later_starts]


@lru_cache(maxsize=8)
def build_numbered_days(rules: DayRules) -> pl.DataFrame:
    """Returns every `day` in order, with the DATE_TIME columns that depend only on the date."""
    starts = pl.Series([start for year in _YEARS for start in rules.list_month_starts(year)])
    days = pl.date_range(starts[0], starts[-1], closed="left", eager=True).alias("day")
    month = pl.col("month")
    return (
        pl.LazyFrame([days, (starts.search_sorted(days, "right") - 1).alias("month")])
        .with_columns(
            CAL_YEAR_NUM=month.cast(pl.Int32) // 12 + _YEARS.start,
            CAL_HALF_NUM_IN_YEAR=month % 12 // 6 + 1,
            CAL_QUARTER_NUM_IN_YEAR=month % 12 // 3 + 1,
            CAL_MONTH_NUM_IN_YEAR=month % 12 + 1,
            CAL_DAY_NUM_IN_YEAR=_count_within(month // 12),
            CAL_DAY_NUM_IN_MONTH=_count_within(month),
            CAL_DAY_NUM_IN_WEEK=(_DAY.dt.weekday() + 8 - rules.first_day_of_week) % 7 + 1,
            CAL_LAST_DAY_IN_MONTH=month != month.shift(-1),
        )
        .pipe(_with_weeks, rules)
        .with_columns(
            _count_from_start_year(month // 12, "CAL_YEAR_NUM", rules).alias("RUNNING_YEAR_NUM"),
            _count_from_start_year(month // 3, "CAL_YEAR_NUM", rules).alias("RUNNING_QUARTER_NUM"),
            _count_from_start_year(month, "CAL_YEAR_NUM", rules).alias("RUNNING_MONTH_NUM"),
            _count_from_start_year(pl.col("week"), "WEEK_YEAR", rules).alias("RUNNING_WEEK_NUM"),
            _count_from_start_year(pl.row_index(), "CAL_YEAR_NUM", rules).alias("RUNNING_DAY_NUM"),
        )
        .collect(engine="in-memory")
    )


def _with_weeks(days: pl.LazyFrame, rules: DayRules) -> pl.LazyFrame:
    is_week_start = pl.col("CAL_DAY_NUM_IN_WEEK") == 1
    if rules.simple_weeks:
        is_week_start |= pl.col("CAL_DAY_NUM_IN_YEAR") == 1
    # A whole week belongs to the year that contains at least `min_days_in_first_week` of its days.
    day_offset = 0 if rules.simple_weeks else 7 - rules.min_days_in_first_week
    week, year = pl.col("week"), pl.col("WEEK_YEAR")
    return days.with_columns(
        week=is_week_start.cum_sum(),
        WEEK_YEAR=pl.when(is_week_start)
        .then(pl.col("CAL_YEAR_NUM").shift(-day_offset))
        .forward_fill(),
        CAL_WEEK_START_DATE=pl.when(is_week_start).then(_DAY).forward_fill(),
        CAL_WEEK_END_DATE=pl.when(is_week_start.shift(-1)).then(_DAY).backward_fill(),
        CAL_LAST_DAY_IN_WEEK=is_week_start.shift(-1),
    ).with_columns(CAL_WEEK_NUM_IN_YEAR=_count_within(year, week))


def _count_within(period: pl.Expr, counter: pl.Expr | None = None) -> pl.Expr:
    """Returns 1 at the start of each `period`, increasing with `counter` (by default, each row)."""
    counter = pl.row_index() if counter is None else counter
    return counter + 1 - pl.when(period.ne_missing(period.shift(1))).then(counter).forward_fill()


def _count_from_start_year(counter: pl.Expr, year: str, rules: DayRules) -> pl.Expr:
    number = counter.cast(pl.Int32)
    return number + 1 - number.filter(pl.col(year) == rules.start_year).min()
