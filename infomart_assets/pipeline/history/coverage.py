"""Finds the days for which an Info Mart's facts are complete, so that they replace its AG2 rows."""

import polars as pl

from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.pipeline.history.aggregates import PERIOD_END, LegacyAggregates
from resources.windows import DAY, Window


def find_facts_start(aggregates: LegacyAggregates, window: Window) -> int:
    """Returns the midnight from which the facts cover every period of `aggregates` in `window`."""
    last_time = pl.col("last_end" if aggregates.hierarchy.source.until else "time").cum_max()
    slots = aggregates.fact_slots.select("time", last_time=last_time)
    days = aggregates.calendar.get_periods(window).select(
        PERIOD_KEY, day="DATE_TIME_DAY_KEY", day_end="DATE_TIME_NEXT_DAY_KEY"
    )
    periods = (
        aggregates.periods.filter(window.contains_time(PERIOD_KEY))
        .join(days, PERIOD_KEY, maintain_order="left")
        .join_asof(slots, left_on="day_end", right_on="time", allow_exact_matches=False)
    )

    def get_last_end(predicate: pl.Expr) -> int:
        ends = periods.filter(predicate).select(pl.max_horizontal("day_end", PERIOD_END).max())
        return int(ends.item() or 0)

    # A purge leaves older facts that are still open, so the first fact may precede the gap.
    gap_end = get_last_end((pl.col("last_time") < pl.col("day")).fill_null(True))
    if (later_slots := slots.filter(pl.col("time") >= gap_end)).is_empty():
        return gap_end
    first_time = later_slots["time"][0]
    # Facts are purged at any time of day, which a period of a day or more does not reveal.
    is_long = pl.col(PERIOD_END) >= pl.col(PERIOD_KEY) + DAY // 2
    may_be_purged = (pl.col(PERIOD_END) <= first_time) | (
        (is_long | pl.col("is_excess"))
        & pl.col(PERIOD_KEY).is_between(window.start, first_time, "right")
    )
    first_day = aggregates.calendar.align_to_periods(Window(first_time, first_time + 1), "DAY")
    start = max(gap_end, get_last_end(may_be_purged), first_day.start)
    for level in aggregates.totals:
        if period := aggregates.find_indivisible_period(level, start):
            start = period.end
    return start
