"""Computes the rows of the iWD aggregates from task state intervals."""

import polars as pl

from infomart_assets.aggregate.roll_up import roll_up_by_keys
from infomart_assets.model.aggregates.declaration import PERIOD_KEY, Level
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.expressions import floor_to_quarter_hour
from infomart_assets.model.iwd.aggregates import BY_AGE, DUE, END, START, Aggregate
from infomart_assets.model.iwd.dimensions import AGE_BANDS
from resources.windows import ALL_TIME, DAY, Window, get_affected_windows, merge_windows

_START, _END, _DUE = pl.col("START_TS"), pl.col("END_TS"), pl.col("DUE_TS")
_IS_PENDING = pl.col("IS_PENDING") == 1


def compute_quarter_hours(
    aggregate: Aggregate, intervals: pl.DataFrame, window: Window
) -> pl.DataFrame:
    """Returns the changes per quarter-hour of `window`, from the `intervals` that overlap it."""
    rows = _split_by_age(intervals.lazy(), window) if aggregate is BY_AGE else intervals.lazy()
    measured = _build_edge_events(rows, window).select(
        floor_to_quarter_hour(pl.col("EDGE_TS")).alias(PERIOD_KEY),
        *aggregate.key_names,
        *(
            pl.sql_expr(measure.sql).cast(pl.Int64).alias(measure.name)
            for measure in aggregate.measures
        ),
    )
    # A lazy GROUP BY, since the roll-up kernel needs every measure of every event in memory.
    totals = measured.group_by(PERIOD_KEY, *aggregate.key_names).agg(
        measure.roll_up_expression for measure in aggregate.measures
    )
    return totals.filter(_has_changes(aggregate)).sort(PERIOD_KEY).collect()


def compute_opening_backlog(
    aggregate: Aggregate, intervals: pl.DataFrame, timestamp: int
) -> pl.DataFrame:
    """Returns the backlog just before `timestamp`, as the changes of one quarter-hour."""
    pending = intervals.filter(
        _IS_PENDING, _START < timestamp, _END.fill_null(timestamp) >= timestamp
    )
    entering = pending.with_columns(
        pl.lit(None, pl.Int64).alias("END_TS"),
        pl.lit(None, pl.String).alias("FLOW"),
        START_TS=pl.lit(timestamp - 1, pl.Int64),
        IS_ENTRY=0,
    )
    return compute_quarter_hours(aggregate, entering, Window(timestamp - 1, timestamp))


def roll_up_rows(
    aggregate: Aggregate, finer: pl.DataFrame, calendar: Calendar, level: Level
) -> pl.DataFrame:
    """Returns the rows of `level`, from the rows of a `finer` level."""
    if finer.is_empty():
        return finer
    # Only the quarter-hours that have rows are needed, however long the range is.
    windows = merge_windows(get_affected_windows(finer[PERIOD_KEY]), gap=366 * DAY)
    periods = pl.concat(map(calendar.get_periods, windows))
    starts = pl.col(PERIOD_KEY).replace_strict(periods[PERIOD_KEY], periods[level.period_column])
    keys = finer.select(starts, *aggregate.key_names)
    return roll_up_by_keys(keys, finer, aggregate.measures).filter(_has_changes(aggregate))


def _has_changes(aggregate: Aggregate) -> pl.Expr:
    sums = [measure.name for measure in aggregate.measures if measure.roll_up == "SUM"]
    return pl.any_horizontal(pl.col(sums) != 0)


def _build_edge_events(intervals: pl.LazyFrame, window: Window) -> pl.LazyFrame:
    falls_due = (_DUE > _START) & (_DUE < _END.fill_null(ALL_TIME.end))
    return pl.concat(
        intervals.filter(window.contains_time(time), applies).with_columns(EDGE=edge, EDGE_TS=time)
        for edge, time, applies in (
            (START, "START_TS", True),
            (DUE, "DUE_TS", _IS_PENDING & falls_due),
            (END, "END_TS", _IS_PENDING),
        )
    )


def _split_by_age(intervals: pl.LazyFrame, window: Window) -> pl.LazyFrame:
    """Splits pending `intervals` where their task enters the next age band, within `window`."""
    # A backlog is read at a period's end, one second after the period's last second.
    offsets = pl.lit(
        pl.Series([*(max(minutes * 60 - 1, 0) for minutes in AGE_BANDS), ALL_TIME.end])
    )
    created, band = pl.col("CREATED_TS"), pl.col("AGE_KEY")

    def find_band(timestamp: pl.Expr) -> pl.Expr:
        return offsets.search_sorted(timestamp - created, "right").cast(pl.Int32)

    first = find_band(_START.clip(lower_bound=window.start - 1))
    last = find_band(_END.fill_null(window.end).clip(upper_bound=window.end))
    return (
        intervals.filter(_IS_PENDING)
        .with_columns(AGE_KEY=pl.int_ranges(first, last + 1, dtype=pl.Int32))
        .explode("AGE_KEY")
        .with_columns(
            START_TS=pl.max_horizontal(_START, created + offsets.gather(band - 1)),
            END_TS=pl.min_horizontal(_END, created + offsets.gather(band)),
        )
    )
