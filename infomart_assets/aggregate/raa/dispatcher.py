"""Runs writer threads concurrently, one chunk each, as the dispatch policy assigns them."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import cast

from infomart_assets.aggregate.raa import pending_work
from infomart_assets.aggregate.raa.chunks import rebuild_next_chunk
from infomart_assets.aggregate.raa.pending_work import Work
from infomart_assets.aggregate.raa.rebuild import log
from infomart_assets.model.aggregates.dispatch_policy import RECENT, Policy, Task
from infomart_assets.model.aggregates.options import AGGREGATE_CHUNK_ROWS, DEADLOCK_THRESHOLD
from infomart_assets.runtime.job_run import JobRun
from resources.errors import MartError
from resources.stoppable import StoppableThread
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window

_POLL_SECONDS = 1
_MAX_TIMEOUTS = 3


@dataclass(eq=False)
class _Writer(StoppableThread):
    """A thread that processes one chunk of a task."""

    job: JobRun
    task: Task
    bounds: Window
    chunk_rows: int
    delayed: dict[str, int]
    done: SimpleQueue[_Writer]
    started: float = field(default_factory=time.monotonic)
    error: BaseException | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def run(self) -> None:
        try:
            if report := self.job.transact(self._process_chunk):
                log.info("%s, in %.1f s.", report, time.monotonic() - self.started)
        except BaseException as error:  # A Polars panic is not an Exception.
            self.error = error
        self.done.put(self)

    def _process_chunk(self, transaction: Transaction) -> str | None:
        options, work = self.job.options, cast(Work, self.task.work)
        fact_group = pending_work.group_hierarchies(options)[self.task.fact_group]
        chunk = rebuild_next_chunk(
            options,
            transaction,
            fact_group,
            work,
            self.bounds,
            self.chunk_rows,
            self.delayed,
            self.raise_if_stopped,
        )
        if not chunk:
            return None
        if work.level in self.delayed and chunk.is_last and not work.is_backfill:
            last_run = pending_work.LAST_RUN.format(self.task.fact_group, work.level)
            transaction.set_state(last_run, int(time.time()))
        stages = ", ".join(map(work.format_stage, chunk.hierarchies))
        period = pending_work.format_window(chunk.window, self.job.mart.zone)
        return f"Zone {self.task.zone}: {stages}: {period}"


def dispatch_writers(
    job: JobRun,
    policy: Policy,
    is_selected: Callable[[Work], bool] = lambda _: True,
    within: Window = ALL_TIME,
    yield_at: float = float("inf"),
) -> None:
    """Runs writers until no work is due. After the time `yield_at`, only Zone 1 is processed.

    A failure stops only its own fact group, and is raised after the other groups have finished.
    """
    threshold = job.options.get(DEADLOCK_THRESHOLD)
    delayed = pending_work.get_level_delays(job.options) if policy.apply_delays else {}
    done: SimpleQueue[_Writer] = SimpleQueue()
    running: list[_Writer] = []
    timeouts: Counter[str] = Counter()
    failures: dict[str, BaseException] = {}
    try:
        while True:
            now = time.time()
            zones = policy.get_zone_windows(now)
            bounds = within if now < yield_at else within.intersect(zones[RECENT])
            pending = [
                task._replace(window=task.window.intersect(bounds))
                for task in pending_work.list_tasks(job.mart)
                if is_selected(cast(Work, task.work)) and task.fact_group not in failures
                if bounds.seconds > 0 and task.window.overlaps(bounds)
            ]
            for task in policy.assign_tasks(now, pending, [active.task for active in running]):
                # Work that timed out is retried in smaller chunks.
                rows = max(
                    1, job.options.get(AGGREGATE_CHUNK_ROWS) >> 2 * timeouts[task.fact_group]
                )
                part = bounds.intersect(zones[task.zone])
                running.append(_Writer(job, task, part, rows, delayed, done))
                running[-1].start()
            if not running:
                break
            with suppress(Empty):
                writer = done.get(timeout=_POLL_SECONDS)
                if writer in running:
                    running.remove(writer)
                    if writer.error:
                        failures[writer.task.fact_group] = writer.error
            for writer in [
                active for active in running if time.monotonic() - active.started > threshold
            ]:
                writer.stop()
                running.remove(writer)
                timeouts[fact_group := writer.task.fact_group] += 1
                message = (
                    f"The writer for {fact_group} passed agg.deadlock-threshold ({threshold} s)"
                )
                log.warning("%s and was stopped. Its work is queued again.", message)
                if timeouts[fact_group] == _MAX_TIMEOUTS:
                    failures[fact_group] = MartError(
                        f"{message} {_MAX_TIMEOUTS} times. Its work is kept."
                    )
    finally:
        for writer in running:
            writer.stop()
        for writer in running:
            writer.join(10 * _POLL_SECONDS)
    for error in failures.values():
        raise error
