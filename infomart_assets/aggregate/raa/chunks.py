"""Splits pending aggregation into chunks, aligned so that each row is written once."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from infomart_assets.aggregate.raa.pending_work import Work
from infomart_assets.aggregate.raa.rebuild import Rebuild
from infomart_assets.model.aggregates.declaration import LEVELS, Hierarchy
from infomart_assets.model.aggregates.imported import get_imported_table
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.runtime.imported_history import read_history
from infomart_assets.runtime.stage_runner import plan_first_chunk
from resources.lake import Snapshot
from resources.options import Options
from resources.transaction import Transaction
from resources.windows import DAY, Window, merge_windows

COARSE_LEVELS = [level for level in LEVELS if level not in ("SUBHR", "HOUR")]
"""A period of these levels that spans several chunks is built once, after the last chunk."""
MAX_CHUNK_SECONDS = 366 * DAY
_HALF_HOUR = 1800
_STATES_PER_FACT = 2
"""The number of state rows that use as much memory as one resource fact."""
_FACTS_PER_IMPORTED_ROW = 4
"""The number of facts that use as much memory as one imported aggregate row."""
_LEVELS_IN_MEMORY = 3
"""A chunk of facts keeps this many levels in memory; a coarse chunk's row limit scales by it."""
_FACTS_PER_COARSE_ROW = 16
"""Bounds a coarse chunk whose finer level is purged and must be derived from the facts."""


class Chunk(NamedTuple):
    window: Window
    hierarchies: list[Hierarchy]
    is_last: bool
    """Whether no work of this kind remains."""


def rebuild_next_chunk(
    options: Options,
    transaction: Transaction,
    fact_group: list[Hierarchy],
    work: Work,
    bounds: Window,
    chunk_rows: int,
    delayed: Collection[str],
    checkpoint: Callable[[], None],
) -> Chunk | None:
    """Rebuilds the first chunk of `work`, of about `chunk_rows` facts.

    Returns None if none is due.
    """

    def get_windows(kind: Work, hierarchy: Hierarchy) -> list[Window]:
        return merge_windows(
            entry.window for entry in transaction.get_pending_work(kind.format_stage(hierarchy))
        )

    pending_windows = {hierarchy: get_windows(work, hierarchy) for hierarchy in fact_group}
    all_windows = merge_windows(
        window for windows in pending_windows.values() for window in windows
    )
    if not (due := _clip_windows(all_windows, bounds)):
        return None
    # A request is rebuilt exactly; an incremental chunk may span the gaps between pending windows.
    candidates = _clip_windows(
        due[:1] if work.is_backfill else due, Window(0, due[0].start + MAX_CHUNK_SECONDS)
    )
    chunk = select_first_chunk(options, transaction, fact_group, work.level, candidates, chunk_rows)
    changed = {
        hierarchy: Window(parts[0].start, parts[-1].end)
        for hierarchy, windows in pending_windows.items()
        if (parts := _clip_windows(windows, chunk))
    }
    deferred = [] if work.is_backfill else [Work(level) for level in delayed]
    first, has_more = next(iter(changed)), chunk.end < candidates[-1].end
    for coarse in (work._replace(level=level) for level in COARSE_LEVELS):
        is_shared = has_more and _get_period_start(options, coarse.level, chunk.end) < chunk.end
        if is_shared or _clip_windows(get_windows(coarse, first), bounds):
            deferred.append(coarse)
    Rebuild(options, transaction, work, deferred, checkpoint).run(changed)
    for hierarchy in changed:
        transaction.complete_work(work.format_stage(hierarchy), chunk)
    return Chunk(chunk, list(changed), all(map(chunk.covers, all_windows)))


def select_first_chunk(
    options: Options,
    snapshot: Snapshot,
    fact_group: list[Hierarchy],
    level: str,
    windows: list[Window],
    chunk_rows: int,
) -> Window:
    """Returns the prefix of `windows` that needs the memory of `chunk_rows` facts of
    `fact_group`.
    """
    limits = {
        member.fact: chunk_rows * (_STATES_PER_FACT if member.source.until else 1)
        for member in fact_group
    }
    if read_history(snapshot):
        limits |= {
            get_imported_table(member): chunk_rows // _FACTS_PER_IMPORTED_ROW + 1
            for member in fact_group
        }
    if (finer := LEVELS[level].built_from) and finer in COARSE_LEVELS:
        limits = {fact: limit * _FACTS_PER_COARSE_ROW for fact, limit in limits.items()}
        limits |= {member.levels[finer]: chunk_rows * _LEVELS_IN_MEMORY for member in fact_group}
    chunk = min(
        plan_first_chunk(snapshot, table, limit, windows) for table, limit in limits.items()
    )
    # Align to whole days, which are rolled up while their hours are still in memory.
    if level == "SUBHR" and chunk.seconds >= 2 * DAY and chunk.end < windows[-1].end:
        return Window(chunk.start, _get_period_start(options, "DAY", chunk.end))
    # Two chunks that shared a period would both write it, and rewrite the file that holds it.
    period = "HOUR" if level == "SUBHR" and chunk.seconds >= _HALF_HOUR else LEVELS[level].period
    return Window(
        chunk.start,
        min(Calendar.from_options(options).align_to_periods(chunk, period).end, windows[-1].end),
    )


def _get_period_start(options: Options, level: str, timestamp: int) -> int:
    return (
        Calendar.from_options(options)
        .align_to_periods(Window(timestamp, timestamp + 1), LEVELS[level].period)
        .start
    )


def _clip_windows(windows: list[Window], bounds: Window) -> list[Window]:
    return [window.intersect(bounds) for window in windows if window.overlaps(bounds)]
