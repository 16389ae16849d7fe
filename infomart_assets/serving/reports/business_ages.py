"""The ages of pending tasks in business time, which are computed when a report is read."""

from itertools import pairwise

import polars as pl

from infomart_assets.model.core.opening_hours import OpeningHours
from infomart_assets.serving.reports.result import Column
from resources.windows import ALL_TIME, get_bounding_window

_BOUND_HOURS = (0, 8, 40, 160)
BANDS = [
    Column(
        f"aged_{low}h",
        f"{low} to {high} open hours" if high else f"Over {low} open hours",
        "count",
        "Pending tasks of that age at the end, counting only the centre's opening hours.",
    )
    for low, high in pairwise((*_BOUND_HOURS, None))
]
AVERAGE_AGE = Column(
    "age_avg_s", "Average age", "seconds", "Of the pending tasks at the end, in opening hours."
)
CREATED_SUM = "_created_sum"
"""The sum of the pending tasks' creation times, in open seconds."""


class BusinessClock:
    """Measures the ages of pending state intervals at the ends of a report's periods."""

    def __init__(self, hours: OpeningHours, intervals: pl.LazyFrame, period_ends: pl.Series):
        self._intervals, self._period_ends = intervals.filter(IS_PENDING=1), period_ends
        first_created = self._intervals.select(pl.min("CREATED_TS")).collect().to_series()
        window = get_bounding_window(first_created, period_ends)
        self._created = hours.count_open_seconds(pl.col("CREATED_TS"), window)
        self._open_seconds = (
            period_ends.to_frame("end")
            .select(hours.count_open_seconds(pl.col("end"), window))
            .to_series()
        )

    def compute_average_age(self, index: pl.Expr, pending_count: pl.Expr) -> pl.Expr:
        """Returns AVERAGE_AGE at the end of each period `index`, from the running CREATED_SUM."""
        age = pl.lit(self._open_seconds).gather(index - 1) - pl.col(CREATED_SUM) / pending_count
        return pl.when(pending_count > 0).then(age).alias(AVERAGE_AGE.name)

    def build_deltas(self, index_column: str) -> pl.LazyFrame:
        """Returns the intervals with changes to BANDS and CREATED_SUM, by 1-based period index."""
        ends, created = pl.lit(self._period_ends), pl.col("_created")
        # An interval is pending at the period ends from `first` up to `last`, exclusive.
        first, last = pl.col("_first"), pl.col("_last")
        intervals = self._intervals.with_columns(
            _created=self._created,
            _first=ends.search_sorted(pl.col("START_TS"), "right"),
            _last=ends.search_sorted(pl.col("END_TS").fill_null(ALL_TIME.end), "right"),
        ).filter(first < last)
        band_starts = [
            pl.lit(self._open_seconds).search_sorted(created + 3600 * hours).clip(first, last)
            for hours in _BOUND_HOURS[1:]
        ]
        index_ranges = {
            band.name: (pl.lit(1, pl.Int64), indices)
            for band, indices in zip(BANDS, pairwise([first, *band_starts, last]), strict=True)
        } | {CREATED_SUM: (created, (first, last))}
        deltas = (
            intervals.with_columns((sign * value).alias(name), (index + 1).alias(index_column))
            for name, (value, indices) in index_ranges.items()
            for sign, index in zip((1, -1), indices, strict=True)
        )
        return pl.concat(deltas, how="diagonal")
