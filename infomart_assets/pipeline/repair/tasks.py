"""Rebuilds the task tables from GIDB_TASK_EVENT."""

import polars as pl

from infomart_assets.aggregate.iwd import aggregation
from infomart_assets.model.iwd import options
from infomart_assets.model.iwd.facts import FACTS, STATE_INTERVALS
from infomart_assets.model.iwd.fields import EVENTS, EXPIRED, TASK
from infomart_assets.model.iwd.stages import LOADED_UNTIL
from infomart_assets.pipeline.jobs import iwd_chain
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.transform.iwd import loading
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window


def rebuild_task_facts(job: JobRun) -> None:
    """A task's rows are found through TASK_FACT, so all the fact tables are rebuilt together."""
    job.transact(_delete_task_facts)
    snapshot = job.mart.lake.take_snapshot()
    historical_until = aggregation.AggregationWatermarks.from_snapshot(snapshot).historical_until
    loading.load_tasks(job, historical_until, backfill_window=snapshot.get_extent(EVENTS))


def _delete_task_facts(transaction: Transaction) -> None:
    for table in (table for fact in FACTS for table in fact.tables):
        transaction.replace_window(table, ALL_TIME, table.create_empty())
    # The state intervals of expired tasks outlive their events.
    expired_intervals = (
        transaction.scan(STATE_INTERVALS)
        .join(transaction.scan(EXPIRED).select(*TASK, "EXPIRED_TS"), TASK)
        .filter(pl.col("START_TS") <= pl.col("EXPIRED_TS"))
    )
    transaction.replace_window(STATE_INTERVALS, ALL_TIME, expired_intervals.collect())


def rebuild_task_aggregates(job: JobRun, start_ts: int) -> None:
    """Rebuilds every level from the first state interval, or from `start_ts` if that is earlier."""
    if extent := job.mart.lake.take_snapshot().get_extent(STATE_INTERVALS):
        end_ts = job.mart.control.get_state(LOADED_UNTIL) or extent.end
        aggregation.aggregate_intraday(job, backfill=Window(min(start_ts, extent.start), end_ts))
    iwd_chain.JOBS[options.AGGREGATE_HISTORICAL](job)
    iwd_chain.JOBS[options.AGGREGATE_STATISTICS](job)
