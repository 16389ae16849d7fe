"""Runs work in chunks, one transaction per chunk.

A `Stage` has a work queue, and the facts that it changes are enqueued for aggregation. Other work
uses `process_window_chunks` or `repeat_transaction`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from infomart_assets.runtime.invalidation import aggregate_changes, request_dependent_stages
from infomart_assets.runtime.job_run import JobRun
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window, merge_windows

_MAX_GAP_ROWS = 10_000
"""Rebuilding this many unchanged rows costs less than an additional transaction."""


@dataclass(frozen=True)
class Stage:
    name: str
    build: Callable[[Transaction, Window, int], object]
    """Rebuilds what depends on the window's rows that changed since an audit key (0 for all)."""
    chunk_by_table: Table
    chunk_rows: int
    """The approximate row count of `chunk_by_table` in one chunk."""


def process_pending_windows(job: JobRun, stage: Stage) -> None:
    """Drains the work queue of `stage`."""

    def process_next_chunk(transaction: Transaction) -> bool:
        pending = transaction.get_pending_work(stage.name)
        if not pending:
            return False
        windows = merge_windows(entry.window for entry in pending)
        window = plan_first_chunk(transaction, stage.chunk_by_table, stage.chunk_rows, windows)
        since = min(entry.since_audit_key for entry in pending if entry.window.overlaps(window))
        _build_chunk(job, stage, transaction, window, since)
        return True

    repeat_transaction(job, process_next_chunk)


def rebuild_window(job: JobRun, stage: Stage, window: Window) -> None:
    """Rebuilds `window`, whether or not anything in it has changed."""
    build = partial(_build_chunk, job, stage)
    process_window_chunks(job, stage.chunk_by_table, window, stage.chunk_rows, build)


def _build_chunk(
    job: JobRun, stage: Stage, transaction: Transaction, window: Window, since: int = 0
) -> None:
    with aggregate_changes(job.options, transaction):
        stage.build(transaction, window, since)
    request_dependent_stages(transaction)
    transaction.complete_work(stage.name, window)


def repeat_transaction(job: JobRun, work: Callable[[Transaction], object], **audit: Any) -> None:
    """Commits `work` repeatedly, until it returns a false value."""
    while job.transact(work, **audit):
        pass


def process_window_chunks[T](
    job: JobRun,
    table: Table,
    window: Window,
    chunk_rows: int,
    process_chunk: Callable[[Transaction, Window], T],
    **audit: Any,
) -> list[T]:
    """Returns the results of `process_chunk` on parts of `window` with about `chunk_rows` rows."""

    def process_first_chunk(transaction: Transaction) -> tuple[T, Window]:
        chunk = transaction.get_first_chunk(table, window, chunk_rows)
        return process_chunk(transaction, chunk), Window(chunk.end, window.end)

    results = []
    while window.seconds > 0:
        result, window = job.transact(process_first_chunk, **audit)
        results.append(result)
    return results


def plan_first_chunk(
    snapshot: Snapshot, chunk_by_table: Table, max_rows: int, windows: list[Window]
) -> Window:
    """Returns the first chunk of `windows`, spanning gaps with few rows, such as a night."""
    files = snapshot.list_files(chunk_by_table, Window(windows[0].start, windows[-1].end))

    def estimate_row_count(gap: Window) -> float:
        overlapping_files = (file for file in files if file.start_window.overlaps(gap))
        return sum(
            file.rows * file.start_window.intersect(gap).seconds / file.start_window.seconds
            for file in overlapping_files
        )

    combined = windows[0]
    for window in windows[1:]:
        if estimate_row_count(Window(combined.end, window.start)) > min(_MAX_GAP_ROWS, max_rows):
            break
        combined = Window(combined.start, window.end)
    return snapshot.get_first_chunk(chunk_by_table, combined, max_rows)
