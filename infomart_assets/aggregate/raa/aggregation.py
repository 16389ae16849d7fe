"""Job_AggregateGIM: rebuilds the periods whose facts have changed, at every level at once."""

import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC
from functools import partial

from infomart_assets.aggregate.raa import maintenance, pending_work
from infomart_assets.aggregate.raa.chunks import COARSE_LEVELS, select_first_chunk
from infomart_assets.aggregate.raa.dispatcher import dispatch_writers
from infomart_assets.aggregate.raa.pending_work import Work
from infomart_assets.aggregate.raa.rebuild import Rebuild
from infomart_assets.model.aggregates.declaration import LEVELS, Hierarchy
from infomart_assets.model.aggregates.dispatch_policy import Policy
from infomart_assets.model.aggregates.options import AGGREGATE_CHUNK_ROWS
from infomart_assets.runtime.job_run import JobRun
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window


def aggregate_pending(job: JobRun) -> None:
    """Rebuilds the periods whose facts have changed."""
    policy = pending_work.build_policy(job.options, UTC)
    with _prepare_aggregation(job):
        if job.dagster_run_id:
            # The sensor launches separate runs for requests, so that they do not delay the cycle.
            dispatch_writers(job, policy, lambda work: not work.is_backfill)
        else:
            dispatch_writers(job, policy.without_delays())
        maintenance.purge_if_due(job, policy)


def aggregate_due(job: JobRun, yield_at: float, policy: Policy | None = None) -> None:
    """Runs one iteration of a long-running process. Delayed or old work may remain pending."""
    policy = policy or pending_work.build_policy(job.options, UTC)
    with _prepare_aggregation(job):
        dispatch_writers(job, policy, yield_at=yield_at)
        maintenance.purge_if_due(job, policy)


def aggregate_requested(job: JobRun, window: Window) -> None:
    """Processes the re-aggregation requests that overlap `window`."""
    with _prepare_aggregation(job):
        dispatch_writers(
            job, pending_work.build_policy(job.options, UTC), lambda work: work.is_backfill, window
        )


def backfill_aggregates(job: JobRun, window: Window, tables: Collection[Table]) -> None:
    """Rebuilds `window` in `tables` and in the levels that are built from them."""
    names = {table.name for table in tables}

    def backfill_fact_group(fact_group: list[Hierarchy]) -> None:
        for level in LEVELS:
            if selected := [
                member for member in fact_group if level in _get_start_levels(member, names)
            ]:
                remaining = window
                while remaining.seconds > 0:
                    remaining = job.transact(
                        partial(_backfill_chunk, job, selected, level, window, remaining)
                    )

    policy = pending_work.build_policy(job.options, UTC).without_delays()
    with (
        _prepare_aggregation(job),
        ThreadPoolExecutor(policy.get_writers(time.time()).total) as pool,
    ):
        list(pool.map(backfill_fact_group, pending_work.group_hierarchies(job.options).values()))
        dispatch_writers(
            job, policy, lambda work: work.level in COARSE_LEVELS and not work.is_backfill, window
        )


def _get_start_levels(hierarchy: Hierarchy, names: set[str]) -> list[str]:
    """Returns the levels whose tables are in `names` and are not built from another such level."""
    if hierarchy.finest.name in names:
        return ["SUBHR"]
    starts, rebuilt = [], set[str | None]()
    for level, table in hierarchy.tables.items():
        if LEVELS[level].built_from in rebuilt:
            rebuilt.add(level)
        elif table.name in names:
            rebuilt.add(level)
            starts.append(level)
    return starts


def _backfill_chunk(
    job: JobRun,
    selected: list[Hierarchy],
    level: str,
    full_window: Window,
    remaining: Window,
    transaction: Transaction,
) -> Window:
    """Rebuilds the first chunk of `remaining`, and returns the window that is left."""
    chunk_rows = job.options.get(AGGREGATE_CHUNK_ROWS)
    chunk = select_first_chunk(job.options, transaction, selected, level, [remaining], chunk_rows)
    deferred = [Work(coarse_level) for coarse_level in COARSE_LEVELS if chunk != full_window]
    Rebuild(job.options, transaction, Work(level, is_backfill=True), deferred).run(
        dict.fromkeys(selected, chunk)
    )
    for hierarchy in selected:
        for work in (Work(level), Work(level, is_backfill=True)):
            transaction.complete_work(work.format_stage(hierarchy), chunk)
    return Window(chunk.end, remaining.end)


@contextmanager
def _prepare_aggregation(job: JobRun) -> Iterator[None]:
    with job.mart.use_aggregation_url():
        job.transact(partial(maintenance.apply_option_changes, job.mart))
        yield
