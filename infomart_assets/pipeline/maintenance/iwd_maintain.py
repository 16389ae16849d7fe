"""The iWD Maintain job: expires task details and 15-minute aggregates, and extends the calendar."""

from datetime import date, datetime, timedelta
from functools import partial

import polars as pl

from infomart_assets.aggregate.iwd.aggregation import AggregationWatermarks, store_opening_backlog
from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.model.iwd.facts import FACTS, TASK_FACT
from infomart_assets.model.iwd.fields import EVENTS, EXPIRED, TASK
from infomart_assets.model.iwd.options import KEEP_15MIN, KEEP_DETAILS
from infomart_assets.model.iwd.stages import LOADING
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.stage_runner import repeat_transaction
from infomart_assets.runtime.task_life_cycles import LIFE_CYCLE_COLUMNS
from infomart_assets.transform.dimensions import date_time
from infomart_assets.transform.iwd.loading import read_task_rows
from resources.options import Option
from resources.transaction import Transaction
from resources.windows import Window, get_days_window


def maintain_tasks(job: JobRun, now: int) -> None:
    if cutoff := _get_cutoff(job.mart, KEEP_DETAILS, now):
        max_tasks = job.options.get(settings.TRANSFORM_CHUNK_CALLS)
        repeat_transaction(job, partial(_expire_tasks, cutoff, max_tasks))
    if cutoff := _get_cutoff(job.mart, KEEP_15MIN, now):
        job.transact(partial(_expire_quarter_hours, cutoff))
    zone = job.mart.zone
    next_year_day = date(datetime.fromtimestamp(now, zone).year + 1, 1, 2)
    into_next_year = Window(now, get_days_window(next_year_day, next_year_day, zone).start)
    job.transact(
        lambda transaction: date_time.extend_calendars(job.mart, transaction, into_next_year)
    )


def describe_expiries(mart: Mart, now: int) -> list[str]:
    """Returns one sentence for each kind of data that `maintain_tasks` would delete at `now`."""
    transaction, descriptions = Transaction(mart.lake), []
    if cutoff := _get_cutoff(mart, KEEP_DETAILS, now):
        task_count = _scan_expired_tasks(transaction, cutoff).select(pl.len()).collect().item()
        if task_count:
            descriptions.append(f"Maintain would delete the details of {task_count:,} tasks.")
    watermarks = AggregationWatermarks.from_snapshot(transaction)
    first = min(_get_cutoff(mart, KEEP_15MIN, now), watermarks.historical_until)
    if first > watermarks.first_15min:
        day = datetime.fromtimestamp(first, mart.zone).date()
        descriptions.append(f"Maintain would delete the 15-minute aggregates from before {day}.")
    return descriptions


def _get_cutoff(mart: Mart, retention_days: Option[int], now: int) -> int:
    """Returns the local midnight before which data expires, or 0 if the retention is unset."""
    if not (days := mart.options.get(retention_days)):
        return 0
    day = datetime.fromtimestamp(now, mart.zone).date() - timedelta(days)
    return get_days_window(day, day, mart.zone).start


def _scan_expired_tasks(transaction: Transaction, cutoff: int) -> pl.LazyFrame:
    earlier = transaction.scan(TASK_FACT.historical, Window(0, cutoff))
    tasks = earlier.filter(pl.col("LAST_EVENT_TS") < cutoff)
    # A task with an event that is not loaded yet may be about to be reopened.
    for window, since in transaction.get_pending_work(LOADING):
        tasks = tasks.join(transaction.scan(EVENTS, window, since), TASK, "anti")
    return tasks


def _expire_tasks(cutoff: int, max_tasks: int, transaction: Transaction) -> bool:
    """Deletes up to `max_tasks` expired tasks. Returns True if more may remain."""
    expired = (
        _scan_expired_tasks(transaction, cutoff)
        .head(max_tasks)
        .select(
            *LIFE_CYCLE_COLUMNS,
            EXPIRED_TS="LAST_EVENT_TS",
            EXPIRED_CREATED_TS="CREATED_TS",
            EXPIRED_STATUS_KEY="CURRENT_STATUS_KEY",
        )
        .collect()
    )
    for table in (EVENTS, *(fact.historical for fact in FACTS)) if len(expired) else ():
        transaction.delete(table, read_task_rows(transaction, table, expired))
    transaction.upsert(EXPIRED, expired)
    return len(expired) == max_tasks


def _expire_quarter_hours(cutoff: int, transaction: Transaction) -> None:
    watermarks = AggregationWatermarks.from_snapshot(transaction)
    # Days that are not stored yet are read from their quarter-hours.
    first = min(cutoff, watermarks.historical_until)
    if first > watermarks.first_15min:
        store_opening_backlog(transaction, first)
        watermarks._replace(first_15min=first).store(transaction)
