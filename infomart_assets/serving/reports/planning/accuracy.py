"""The report that compares forecasts, and the calls of a week earlier, with the actual calls."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from types import MappingProxyType

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.quality import PROVISIONAL
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.model.forecasting.volume import HISTORY_DAYS
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.serving.reports.periods import END, START
from infomart_assets.serving.reports.planning.forecast import (
    BOUNDS,
    LEVELS,
    PERIOD_START,
    QUEUE,
    sum_periods,
    with_periods,
)
from infomart_assets.serving.reports.planning.history import (
    MIN_HISTORY_DAYS,
    History,
    InsufficientHistoryError,
)
from infomart_assets.serving.reports.planning.queues import (
    QUEUE_KEY,
    get_queue_filters,
    get_report_range,
)
from infomart_assets.serving.reports.result import PERIOD, STATUS, Column, Overview, Plot, Result
from resources.lake import Snapshot
from resources.options import Options
from resources.windows import get_days_window

_SERIES = (
    Column("actual", "Actual", "count", "The visits that entered the queue."),
    Column("forecast", "Forecast", "number", "As of the start of the period's day."),
    Column("last_week", "Last week", "count", "The actual visits of one week earlier."),
)
_ERRORS = (
    Column("error", "Error", "number", "The forecast minus the actual visits."),
    Column("last_week_error", "Last week's error", "count", "Last week's minus the actual visits."),
)
_RMSE = (
    Column("rmse", "Forecast RMSE", "number", "The root of the rows' mean squared error."),
    Column("last_week_rmse", "Last week's RMSE", "number", "The same, for last week's visits."),
)
_HEADLINES = (
    *_RMSE,
    Column("error_pct", "Forecast error", "percent", "The absolute errors over the actual visits."),
    Column("last_week_error_pct", "Last week's error", "percent", "The same, for last week's."),
    Column("covered_pct", "Within interval", "percent", "Of the rows that expect a call or more."),
)
_ORIGIN = Column("origin", "Origin", "text", "stored, if from QUEUE_FORECAST; otherwise backtest.")
_COLUMNS = (PERIOD_START, QUEUE, *_SERIES[:2], *BOUNDS, _SERIES[2], *_ERRORS, _ORIGIN)
_SCHEMA = pl.Schema(
    {
        column.name: {"text": pl.String, "count": pl.Int64, "number": pl.Float64}[column.unit]
        for column in _COLUMNS
    }
)
_ACTUAL, _FORECAST = pl.col("actual"), pl.col("forecast")


class ForecastAccuracy:
    name, title = "forecast-accuracy", "Forecast against actual"
    summary = "Each day's forecast beside the actual calls and those of a week earlier."
    levels: Sequence[str] = LEVELS
    hours: Sequence[str] = ()
    breakdowns: Mapping[str, object] = MappingProxyType({})

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return get_queue_filters(options)

    def run(self, mart: Mart, filters: Filters) -> Result:
        snapshot = mart.lake.take_snapshot()
        report_range = get_report_range(mart, snapshot, filters, days=7)
        filters, first, last = report_range.filters, report_range.first, report_range.last
        history = History(mart, snapshot, filters, first - timedelta(HISTORY_DAYS), last, last)
        days = report_range.window.list_local_days(mart.zone)
        rows = pl.concat(
            [_SCHEMA.to_frame(), *_iter_comparisons(mart, snapshot, history, filters, days)]
        )
        message = (
            f"There is nothing to compare from {first} to {last}. A day needs calls"
            f" in the selected queues, and {MIN_HISTORY_DAYS} days of history before it."
        )
        return Result(
            filters,
            _COLUMNS,
            lambda: iter([rows]),
            lambda: _build_overview(rows),
            report_range.finality_notes,
            headlines=_HEADLINES,
            empty_message=message if report_range.extent else report_range.empty_message,
        )


def _iter_comparisons(
    mart: Mart, snapshot: Snapshot, history: History, filters: Filters, days: list[date]
) -> Iterator[pl.DataFrame]:
    """Skips the days without calls, the unfinished periods, and those with only zeros."""
    assert filters.level
    is_unfinished = pl.col(END) > time.time()
    if filters.level != "day":
        is_after_data = pl.col(START) > pl.lit(history.actuals[START].max())
        is_unfinished |= is_after_data & pl.col(STATUS).str.starts_with(PROVISIONAL)
    for day in days:
        slots = history.get_day_actuals(day)
        if not slots["actual"].sum():
            continue
        with suppress(InsufficientHistoryError):
            forecast, origin = _get_forecast(mart, snapshot, history, filters, day)
            has_bounds = origin != "stored" or filters.level == history.level
            yield (
                with_periods(slots, filters.level)
                .filter(~is_unfinished.any().over(START))
                .group_by(START, PERIOD, QUEUE_KEY, "queue", maintain_order=True)
                .agg(pl.sum("actual", "last_week"))
                .join(forecast, [START, QUEUE_KEY], "left", maintain_order="left")
                .with_columns(
                    pl.col("forecast", "calls_low", "calls_high").fill_null(0),
                    origin=pl.lit(origin),
                )
                # The bounds of stored half-hours do not add up to those of a longer period.
                .with_columns(pl.when(has_bounds).then(pl.col("calls_low", "calls_high")))
                .filter(pl.sum_horizontal(column.name for column in _SERIES) > 0)
                .with_columns(
                    error=_FORECAST - _ACTUAL, last_week_error=pl.col("last_week") - _ACTUAL
                )
                .select(_SCHEMA.names())
                .cast(_SCHEMA)
            )


def _get_forecast(
    mart: Mart, snapshot: Snapshot, history: History, filters: Filters, day: date
) -> tuple[pl.DataFrame, str]:
    """Returns the stored forecast of `day` if it can serve `filters`, and otherwise a backtest."""
    assert filters.level
    window = get_days_window(day, day, mart.zone)
    rows = snapshot.scan(QUEUE_FORECAST, window).filter(window.contains_time(PERIOD_KEY)).collect()
    if len(rows) and history.level == "30min" and not filters.names.get("medium"):
        slots = history.slots.filter(window.contains_time(START))
        period_starts = with_periods(slots, filters.level)[START]
        sums = rows.group_by(
            pl.col(PERIOD_KEY).replace_strict(slots[START], period_starts).alias(START), QUEUE_KEY
        ).agg(
            forecast=pl.sum("CALLS"), calls_low=pl.sum("CALLS_LOW"), calls_high=pl.sum("CALLS_HIGH")
        )
        return sums, "stored"
    slots = history.forecast_slots(day, 1, filters.level)(0)
    rows = sum_periods(slots, filters.level)
    return rows.select(START, QUEUE_KEY, "calls_low", "calls_high", forecast="calls"), "backtest"


def _build_overview(rows: pl.DataFrame) -> Overview:
    if rows.is_empty():
        return Overview(None, [])
    errors = [pl.col(column.name) for column in _ERRORS]
    rmse = [
        error.pow(2).mean().sqrt().alias(column.name)
        for error, column in zip(errors, _RMSE, strict=True)
    ]
    sums = pl.sum(*(column.name for column in _SERIES))
    is_covered = _ACTUAL.is_between(pl.col("calls_low"), pl.col("calls_high"))
    total = rows.select(
        sums,
        *(error.sum() for error in errors),
        *rmse,
        *((error.abs().sum() * 100 / _ACTUAL.sum()).name.suffix("_pct") for error in errors),
        covered_pct=100 * is_covered.filter(_FORECAST >= 1).mean(),
    )
    by_period = rows.group_by(PERIOD, maintain_order=True).agg(sums)
    by_day = rows.group_by(pl.col(PERIOD).str.head(10), maintain_order=True).agg(rmse)
    # In this order, each method has the same colour in both plots.
    series = (*_SERIES[1:], _SERIES[0])
    plots = [
        Plot("Forecast and actual calls", "lines", by_period, [PERIOD], series),
        Plot("Error by day", "lines", by_day, [PERIOD], _RMSE),
    ]
    return Overview(total.row(0, named=True), plots)
