"""Stores daily forecasts in QUEUE_FORECAST."""

from contextlib import suppress
from datetime import date

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.forecasting.tables import AS_OF_KEY, QUEUE_FORECAST, STORED_DAYS
from infomart_assets.model.reports.filters import Filters
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.serving.reports.periods import START
from infomart_assets.serving.reports.planning import forecast
from infomart_assets.serving.reports.planning.history import InsufficientHistoryError
from infomart_assets.serving.reports.planning.queues import QUEUE_KEY
from infomart_assets.serving.reports.planning.staffing import Assumptions
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window, get_days_window

JOB = "Job_Forecast"


def store_missing_forecasts(job: JobRun, window: Window, _: list[Table]) -> None:
    """Stores the forecast of each day of `window` that has none, and has enough history."""
    for as_of in window.list_local_days(job.mart.zone):
        day_window = get_days_window(as_of, as_of, job.mart.zone)
        stored = job.mart.lake.take_snapshot().scan(QUEUE_FORECAST, day_window)
        if stored.head(1).collect().is_empty():
            with suppress(InsufficientHistoryError):
                store_forecast(job, as_of)


def store_forecast(job: JobRun, as_of: date) -> None:
    """Replaces the stored forecast of `as_of`."""
    window, rows = get_days_window(as_of, as_of, job.mart.zone), _build_rows(job.mart, as_of)
    rows = rows.with_columns(pl.lit(window.start).alias(AS_OF_KEY))

    def replace_rows(transaction: Transaction) -> None:
        transaction.replace(
            QUEUE_FORECAST, transaction.scan(QUEUE_FORECAST, window).collect(), rows
        )

    job.transact(replace_rows)


def _build_rows(mart: Mart, as_of: date) -> pl.DataFrame:
    snapshot = mart.lake.take_snapshot()
    history = forecast.read_history(mart, snapshot, Filters(), as_of, STORED_DAYS)
    days = map(history.forecast_slots(as_of, STORED_DAYS, history.level), range(STORED_DAYS))
    parts = forecast.iter_forecast_days(mart, snapshot, history, days, history.level, Assumptions())
    rows = pl.concat(parts).filter(pl.col("calls") > 0).join(history.queues, QUEUE_KEY)
    return rows.rename({START: PERIOD_KEY, "aht_s": "AHT"}).rename(str.upper)
