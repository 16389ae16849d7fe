"""Updates the interval tables, in one transaction per chunk of time."""

from functools import partial

from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.aggregate.ucce.progress import (
    PROGRESS,
    exclude_purged_windows,
    is_behind,
    plan_rebuild,
)
from infomart_assets.aggregate.ucce.rebuild import rebuild_intervals
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.options import AGGREGATE_CHUNK_ROWS
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core.agent_activity import SM_RES_STATE_FACT
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.facts import INTERACTION_RESOURCE_FACT
from infomart_assets.model.ucce import name_tables
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.periods import HALF_HOUR, Intervals
from infomart_assets.runtime.applied_options import invalidate_if_superseded
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.stage_runner import plan_first_chunk
from resources.transaction import Transaction
from resources.windows import DAY, Window

JOB = "Job_AggregateIntervals"
_STATES_PER_FACT = 4
_MAX_CHUNK_ROWS = 130_000
"""Caps `agg.chunk-rows`, since interval rows are wide and all tables are built at once."""
_MAX_ENTITIES_PER_DAY_CHUNK = 2500
"""With more resources and memberships, a chunk can be shorter than a day."""


def has_work(mart: Mart) -> bool:
    return mart.options.get(ucce.ENABLED) and is_behind(mart)


def refresh_intervals(mart: Mart, dagster_run_id: str | None) -> None:
    """Writes the intervals that have closed, and restates those whose facts have changed."""
    if has_work(mart):
        with JobRun(mart, JOB, dagster_run_id) as job:
            _process_pending(job)


def restate_intervals(job: JobRun, window: Window) -> None:
    """Rebuilds `window`, whether or not its facts have changed."""
    if is_behind(job.mart):
        _process_pending(job)

    # The progress is only read, so that the runs of a backfill can be concurrent.
    def rebuild_next_chunk(transaction: Transaction) -> list[Window]:
        mapping = Mapping.read(job.options, transaction)
        closed_until = transaction.get_state(PROGRESS)["closed_until"]
        return _rebuild_first_chunk(job.mart, transaction, mapping, remaining, closed_until)

    remaining = [window] if window.seconds else []
    while remaining:
        remaining = job.transact(rebuild_next_chunk)


def _process_pending(job: JobRun) -> None:
    def rebuild_next_chunk(is_first: bool, transaction: Transaction) -> bool:
        mapping, progress = (
            Mapping.read(job.options, transaction),
            transaction.get_state(PROGRESS),
        )
        if is_first:
            progress = plan_rebuild(job.mart, transaction, mapping, progress)
        pending = _rebuild_first_chunk(
            job.mart,
            transaction,
            mapping,
            [Window(*bounds) for bounds in progress["pending"]],
            progress["closed_until"],
        )
        transaction.set_state(PROGRESS, progress | {"pending": pending})
        return bool(pending)

    has_more = job.transact(partial(rebuild_next_chunk, True))
    while has_more:
        has_more = job.transact(partial(rebuild_next_chunk, False))


def _rebuild_first_chunk(
    mart: Mart, transaction: Transaction, mapping: Mapping, windows: list[Window], closed_until: int
) -> list[Window]:
    """Rebuilds the first chunk of `windows`, and returns the windows that remain."""
    if pending := exclude_purged_windows(mart, transaction, windows):
        invalidate_if_superseded(transaction, mart.options, Effect.INTERVALS)
        rows = min(mart.options.get(AGGREGATE_CHUNK_ROWS), _MAX_CHUNK_ROWS)
        chunk = plan_first_chunk(transaction, INTERACTION_RESOURCE_FACT, rows, pending)
        chunk = transaction.get_first_chunk(SM_RES_STATE_FACT, chunk, _STATES_PER_FACT * rows)
        # At low volume, rows outnumber facts: each interval has one per resource and membership.
        memberships = transaction.scan(name_tables.SKILL_GROUP_MEMBER).select(
            name_tables.SKILL_GROUP_MEMBER.key[:3]
        )
        entity_count = transaction.count_rows(RESOURCE) + memberships.collect().n_unique() or 1
        min_seconds = min(DAY, DAY * _MAX_ENTITIES_PER_DAY_CHUNK // entity_count)
        max_seconds = max(min_seconds, rows // entity_count * mart.options.get(ucce.INTERVAL))
        chunk = chunk.intersect(Window(0, chunk.start + max_seconds))
        chunk = Intervals(HALF_HOUR, mart.zone).align_to_periods(chunk)
        rebuild_intervals(transaction, mapping, chunk, closed_until)
        pending = [part for window in pending for part in window.subtract(chunk)]
    return pending
