"""The iWD jobs Aggregate Intraday and Aggregate Historical.

Aggregate Historical stores the days that have ended. Aggregate Intraday also restates those days
when late events affect them, so that the levels stay consistent.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import polars as pl

from infomart_assets.aggregate.iwd import totals
from infomart_assets.model.core import settings
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.iwd.aggregates import (
    AGGREGATES,
    AGGREGATION_WATERMARKS,
    FINEST,
    STORED_LEVELS,
)
from infomart_assets.model.iwd.facts import STATE_INTERVALS
from infomart_assets.model.iwd.stages import AGGREGATING, LOADED_UNTIL
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.stage_runner import (
    Stage,
    process_pending_windows,
    rebuild_window,
    repeat_transaction,
)
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window


class AggregationWatermarks(NamedTuple):
    """The row of IWD_AGGREGATED."""

    first_15min: int = 0
    historical_until: int = 0
    until: int = 0

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> AggregationWatermarks:
        return next(
            (cls(*row) for row in snapshot.scan(AGGREGATION_WATERMARKS).collect().rows()), cls()
        )

    def store(self, transaction: Transaction) -> None:
        row = pl.DataFrame([self], AGGREGATION_WATERMARKS.schema, orient="row")
        transaction.replace(
            AGGREGATION_WATERMARKS, transaction.scan(AGGREGATION_WATERMARKS).collect(), row
        )


def aggregate_intraday(job: JobRun, backfill: Window | None = None) -> None:
    stage = Stage(
        AGGREGATING,
        partial(_restate_window, Calendar.from_options(job.options)),
        STATE_INTERVALS,
        job.options.get(settings.EXTRACT_CHUNK_ROWS),
    )
    if backfill:
        rebuild_window(job, stage, backfill)
    process_pending_windows(job, stage)

    def advance_watermark(transaction: Transaction) -> None:
        until = transaction.get_state(LOADED_UNTIL)
        if not transaction.get_pending_work(AGGREGATING):
            AggregationWatermarks.from_snapshot(transaction)._replace(until=until).store(
                transaction
            )

    job.transact(advance_watermark)


def aggregate_historical(job: JobRun, today: int) -> None:
    """Stores the days, and the longer periods, up to the midnight `today`."""
    calendar, rows = (
        Calendar.from_options(job.options),
        job.options.get(settings.EXTRACT_CHUNK_ROWS),
    )

    def store_next_chunk(transaction: Transaction) -> bool:
        watermarks, extent = (
            AggregationWatermarks.from_snapshot(transaction),
            transaction.get_extent(STATE_INTERVALS),
        )
        due = Window(watermarks.historical_until or (extent.start if extent else today), today)
        if due.seconds <= 0:
            return False
        stored_until = today
        if (loaded := due.intersect(Window(0, transaction.get_state(LOADED_UNTIL)))).seconds > 0:
            days = calendar.align_to_periods(
                transaction.get_first_chunk(STATE_INTERVALS, loaded, rows), "DAY"
            )
            _store_days(calendar, transaction, days)
            stored_until = days.end
        watermarks._replace(historical_until=stored_until).store(transaction)
        return True

    repeat_transaction(job, store_next_chunk)


def store_opening_backlog(transaction: Transaction, first: int) -> None:
    """Replaces all quarter-hours before `first` with one that holds their closing backlog."""
    intervals = transaction.scan_overlapping(STATE_INTERVALS, Window(first, first + 1)).collect()
    for aggregate in AGGREGATES:
        rows = totals.compute_opening_backlog(aggregate, intervals, first)
        transaction.replace_window(aggregate.tables[FINEST], Window(0, first), rows)


def restate_long_periods(calendar: Calendar, transaction: Transaction) -> None:
    """Rolls all stored days up again into the weeks and longer periods of `calendar`."""
    for aggregate, level in product(AGGREGATES, STORED_LEVELS.values()):
        if level.built_from:
            finer = transaction.scan(aggregate.tables[level.built_from]).collect()
            rows = totals.roll_up_rows(aggregate, finer, calendar, level)
            _replace_rows(transaction, aggregate.tables[level.name], ALL_TIME, rows)


def _restate_window(calendar: Calendar, transaction: Transaction, window: Window, _: int) -> None:
    watermarks = AggregationWatermarks.from_snapshot(transaction)
    slots = Window(
        window.start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
        -(-window.end // QUARTER_HOUR_SECONDS) * QUARTER_HOUR_SECONDS,
    )
    if slots.start < watermarks.first_15min:
        store_opening_backlog(transaction, watermarks.first_15min)
    if (retained := slots.intersect(Window(watermarks.first_15min, slots.end))).seconds > 0:
        for aggregate, rows in zip(
            AGGREGATES, _compute_quarter_hours(transaction, retained), strict=True
        ):
            _replace_rows(transaction, aggregate.tables[FINEST], retained, rows)
    if (past := slots.intersect(Window(0, watermarks.historical_until))).seconds > 0:
        _store_days(calendar, transaction, calendar.align_to_periods(past, "DAY"))


def _compute_quarter_hours(transaction: Transaction, window: Window) -> list[pl.DataFrame]:
    loaded = window.intersect(Window(0, transaction.get_state(LOADED_UNTIL)))
    intervals = transaction.scan_overlapping(STATE_INTERVALS, loaded).collect()
    return [totals.compute_quarter_hours(aggregate, intervals, loaded) for aggregate in AGGREGATES]


def _store_days(calendar: Calendar, transaction: Transaction, days: Window) -> None:
    """Computes `days` from the state intervals, since their quarter-hours may have expired."""
    for aggregate, finest in zip(
        AGGREGATES, _compute_quarter_hours(transaction, days), strict=True
    ):
        for name, level in list(STORED_LEVELS.items())[1:]:
            aligned, finer = calendar.align_to_periods(days, level.period), finest
            if level.built_from:
                finer = transaction.scan(aggregate.tables[level.built_from], aligned).collect()
            rows = totals.roll_up_rows(aggregate, finer, calendar, level)
            _replace_rows(transaction, aggregate.tables[name], aligned, rows)


def _replace_rows(
    transaction: Transaction, table: Table, window: Window, rows: pl.DataFrame
) -> None:
    """Replaces `window` of `table` with `rows`, and writes nothing if they are unchanged."""
    transaction.replace(table, transaction.scan(table, window).collect(), rows)
