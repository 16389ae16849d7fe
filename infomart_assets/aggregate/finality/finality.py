"""Computes the gaps in the source feeds and the finality status of each quarter-hour."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from infomart_assets.aggregate.finality.gap_detection import (
    detect_gaps,
    find_open_windows,
    update_call_counts,
)
from infomart_assets.aggregate.ucce.jobs import has_work
from infomart_assets.aggregate.ucce.progress import PROGRESS
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb, quality, settings
from infomart_assets.model.core.expressions import floor_to_quarter_hour
from infomart_assets.model.core.facts import INTERACTION_FACT, OPEN_END_TS, START_KEY
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.imported_history import get_history_window
from infomart_assets.model.core.multimedia import STG_OPEN_DURATIONS
from infomart_assets.model.core.opening_hours import has_opening_hours
from infomart_assets.model.core.quality import FINAL, FINAL_WITH_GAP, FINALITY, GAPS, PROVISIONAL
from infomart_assets.model.core.user_data import USER_EVENT_TIMEOUT
from infomart_assets.model.ucce.dependencies import INPUTS
from infomart_assets.model.ucce.periods import HALF_HOUR, Intervals
from infomart_assets.runtime.applied_options import UNAPPLIED_REASON, has_unapplied_options
from infomart_assets.runtime.extents import omit_outlier_gaps
from infomart_assets.runtime.imported_history import read_history
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.provisional_periods import (
    LAST_ASSESSMENT,
    WORK_PENDING,
    StageWindow,
    get_stale_windows,
    get_start_times,
)
from infomart_assets.runtime.queue_hours import QueueHours
from infomart_assets.runtime.source_registry import IDB, SITE_KINDS, Site, list_sites, list_sources
from infomart_assets.runtime.verified_ranges import find_unverified_windows
from infomart_assets.runtime.watermarks import read_watermarks
from resources.control import SQL
from resources.control_tables import CTL_PENDING
from resources.errors import ConflictError
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window, merge_windows

ONCE_FINAL = StateKey[Sequence[Sequence[int]]]("once-final", [])
"""The windows that have ever been final."""
LAST_AT_REST = StateKey("last-commit-at-rest", 0)
"""The last commit with no pending work."""
Gap = tuple[int, str, int, int, str]
"""A row of CTL_GAP."""
FinalityRow = tuple[int, int, str, str | None]


class FinalityBlocker(NamedTuple):
    window: Window
    status: str
    reason: str


_PENDING = SQL[CTL_PENDING].c
_PENDING_QUERY = sa.select(_PENDING.STAGE, _PENDING.START_TS, _PENDING.END_TS)


def update_finality(job: JobRun) -> None:
    """Syncs the Delta log, so that readers see the rows first, and then assesses finality."""
    job.sync_delta_logs()
    job.transact(partial(assess_finality, job.mart))


def has_pending_periods(mart: Mart) -> bool:
    """Returns whether CTL_FINALITY lists pending work, which only an assessment can clear."""
    reasons = mart.lake.take_snapshot().scan(FINALITY).select("REASON").collect().to_series()
    return reasons.str.contains_any([WORK_PENDING, UNAPPLIED_REASON]).any()


def assess_finality(mart: Mart, transaction: Transaction) -> None:
    """Updates CTL_GAP and CTL_FINALITY."""
    all_sites, source_watermarks = list_sites(mart, SITE_KINDS), read_watermarks(transaction)
    slices = transaction.scan(quality.SLICES).collect()
    dated_tables = (gidb.G_CALL, gidb.G_LOGIN_SESSION, INTERACTION_FACT)
    extents = map(transaction.get_extent, dated_tables)
    starts = [*slices["START_TS"], *(extent.start for extent in extents if extent)]
    history = read_history(transaction)
    starts += [get_history_window(history).start] if history else []
    # Read before the pending work, which a verification commits before its progress.
    unverified_windows = list(
        find_unverified_windows(mart.control, mart.options, list_sites(mart), source_watermarks)
    )
    pending = _parse_pending_rows(mart.control.fetch_rows(_PENDING_QUERY))
    # The aggregates of removed rows remain until their pending work is done.
    if not (starts := starts + get_start_times(pending)):
        _store_assessment(mart, transaction, [], [])
        return
    first_ts = min(starts)
    # The watermark of a file source does not indicate how far the live sites should have advanced.
    site_watermarks = [
        source_watermarks[site.key] for site in all_sites if site.key in source_watermarks
    ]
    newest_ts = max(site_watermarks or source_watermarks.values(), default=first_ts)
    threshold = mart.options.get(quality.STUCK_THRESHOLD)
    post_call_seconds = max(map(mart.options.get, (settings.MAX_CALL_DURATION, USER_EVENT_TIMEOUT)))

    gaps, blockers = (
        [
            *_find_session_gaps(all_sites, slices),
            *_find_call_gaps(mart, transaction, all_sites, slices),
        ],
        [],
    )
    for site in (site for site in all_sites if site.active):
        watermark = source_watermarks.get(site.key, first_ts)
        if newest_ts - watermark >= threshold:
            gaps.append((site.key, site.name, watermark, newest_ts, "silent"))
            continue
        blockers += [
            FinalityBlocker(
                Window(watermark, OPEN_END_TS), PROVISIONAL, f"source {site.name} awaited"
            ),
            FinalityBlocker(
                Window(watermark - post_call_seconds, watermark),
                PROVISIONAL,
                "wrap-up or user events still possible",
            ),
        ]
    if history and not history["is_complete"]:
        blockers.append(
            FinalityBlocker(get_history_window(history), PROVISIONAL, "import unfinished")
        )
    if not any(blocker.window.end == OPEN_END_TS for blocker in blockers):
        last_ts = (
            max([*source_watermarks.values(), get_history_window(history).end if history else 0])
            or first_ts
        )
        data_end = -(-last_ts // QUARTER_HOUR_SECONDS) * QUARTER_HOUR_SECONDS
        blockers.append(FinalityBlocker(Window(data_end, OPEN_END_TS), PROVISIONAL, "no data yet"))
    blockers += [
        FinalityBlocker(Window(start, end), FINAL_WITH_GAP, f"source {name}: {reason}")
        for _, name, start, end, reason in gaps
    ]
    stale_windows = get_stale_windows(mart.options, pending)
    if has_work(mart):
        unwritten = Window(transaction.get_state(PROGRESS)["closed_until"], OPEN_END_TS)
        stale_windows += [*get_stale_interval_windows(mart, transaction), unwritten]
    blockers += [
        FinalityBlocker(window, PROVISIONAL, WORK_PENDING)
        for window in merge_windows(stale_windows)
    ]
    if has_unapplied_options(mart):
        blockers.append(
            FinalityBlocker(Window(first_ts, OPEN_END_TS), PROVISIONAL, UNAPPLIED_REASON)
        )
    blockers += map(FinalityBlocker._make, unverified_windows)
    waiting = transaction.scan(quality.WAITING).collect()
    blockers += [
        FinalityBlocker(window, PROVISIONAL, "another site's leg awaited")
        for window in merge_windows(
            map(Window, waiting["START_TS"], waiting["END_TS"], strict=True)
        )
    ]
    blockers += _find_open_interactions(
        transaction, Codes.from_options(mart.options), newest_ts - threshold
    )

    runs = omit_outlier_gaps(transaction, dated_tables, _build_finality_rows(blockers, first_ts))
    _store_assessment(mart, transaction, gaps, runs)
    previous_final = read_once_final_windows(transaction)
    current_final = merge_windows(
        [*previous_final, *(Window(*run[:2]) for run in runs if run[2] != PROVISIONAL)]
    )
    if current_final != previous_final:
        transaction.set_state(ONCE_FINAL, current_final)
    # The `+ 1` skips this state's commit, so that the next idle cycle does not write it again.
    if not pending and transaction.commit_number > transaction.get_state(LAST_AT_REST) + 1:
        transaction.set_state(LAST_AT_REST, transaction.commit_number)


def _parse_pending_rows(rows: Iterable[Sequence[Any]]) -> list[StageWindow]:
    return [(stage, Window(start, end)) for stage, start, end in rows]


def get_stale_interval_windows(mart: Mart, transaction: Transaction) -> list[Window]:
    """Returns stale interval windows, which come from CTL_AUDIT_CHANGE and not from CTL_PENDING."""
    progress, half_hours = transaction.get_state(PROGRESS), Intervals(HALF_HOUR, mart.zone)
    changes = ChangeCursor(transaction, progress["commit"]).read_windows(INPUTS)
    windows = [Window(*bounds) for bounds in progress["pending"]]
    for changed_windows in changes.values():
        # A call makes its agent a member of its skill group until the end of the day.
        windows += [
            Window(start, half_hours.get_day_end(end - 1))
            for start, end in changed_windows
            if end > start
        ]
    return windows


def _store_assessment(
    mart: Mart, transaction: Transaction, gaps: list[Gap], runs: list[FinalityRow]
) -> None:
    for table, rows in ((GAPS, gaps), (FINALITY, runs)):
        new_rows = pl.DataFrame(rows, table.schema, orient="row")
        change = transaction.replace(table, transaction.scan(table).collect(), new_rows)
    if change.written.is_empty() and change.removed.is_empty():
        return
    final_windows = [Window(start, end) for start, end, status, _ in runs if status != PROVISIONAL]

    def verify_no_new_work(connection: sa.Connection) -> None:
        query = _PENDING_QUERY.where(transaction.commit_number < _PENDING.COMMIT_NUMBER)
        pending = _parse_pending_rows(connection.execute(query))
        for window in get_stale_windows(mart.options, pending):
            if any(map(window.overlaps, final_windows)):
                raise ConflictError(f"Commit conflict: another job wrote {CTL_PENDING.name}.")

    transaction.set_state(LAST_ASSESSMENT, transaction.audit_key)
    transaction.on_commit(verify_no_new_work)


def read_once_final_windows(snapshot: Snapshot) -> list[Window]:
    return [Window(*bounds) for bounds in snapshot.lake.control.get_state(ONCE_FINAL)]


def _find_call_gaps(
    mart: Mart, transaction: Transaction, all_sites: list[Site], slices: pl.DataFrame
) -> Iterator[Gap]:
    names = {source.key: source.name for source in list_sources(mart) if source.kind != IDB}
    names |= {site.key: site.name for site in all_sites if site.key not in slices[SOURCE]}
    for counts in update_call_counts(transaction, sorted(names)).partition_by(SOURCE):
        key, open_windows = counts[SOURCE][0], [ALL_TIME]
        if has_opening_hours(mart.options):
            hours = QueueHours.from_snapshot(transaction, mart.options)
            open_windows = find_open_windows(hours, key, counts)
        for window in detect_gaps(counts, mart.zone, open_windows):
            yield key, names[key], *window, "no calls"


def _find_session_gaps(all_sites: list[Site], slices: pl.DataFrame) -> Iterator[Gap]:
    for site in all_sites:
        incomplete = slices.filter(pl.col(SOURCE) == site.key, pl.col("FEEDS_MISSING") > 0)
        for window in merge_windows(
            map(Window, incomplete["START_TS"], incomplete["END_TS"], strict=True)
        ):
            yield site.key, site.name, window.start, window.end, "no data session"


def _find_open_interactions(
    snapshot: Snapshot, codes: Codes, timeout_ts: int
) -> list[FinalityBlocker]:
    """Returns blockers for open interactions.

    A voice call created by `timeout_ts` counts as a gap.
    """
    calls = (
        snapshot.scan_overlapping(gidb.G_CALL, Window(ALL_TIME.end - 1, ALL_TIME.end))
        .filter(pl.col("MEDIATYPE").is_in(codes.media_voice).fill_null(True))
        .select(
            slot=floor_to_quarter_hour(pl.col("CREATED_TS")),
            is_lost=pl.col("CREATED_TS") <= timeout_ts,
        )
    )
    # Other media can end without an end event from the source, so their state comes from the facts.
    messages = snapshot.scan(STG_OPEN_DURATIONS).select(slot=START_KEY, is_lost=False)
    slots = pl.concat([calls, messages]).unique().collect()
    statuses = {
        True: (FINAL_WITH_GAP, "a call never ended"),
        False: (PROVISIONAL, "open interactions"),
    }
    return [
        FinalityBlocker(Window(slot, slot + QUARTER_HOUR_SECONDS), *statuses[is_lost])
        for slot, is_lost in slots.rows()
    ]


def _build_finality_rows(blockers: Iterable[FinalityBlocker], first_ts: int) -> list[FinalityRow]:
    """Returns CTL_FINALITY rows from `first_ts`.

    A blocker applies to each quarter-hour it overlaps.
    """
    start = first_ts // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
    changes: dict[int, Counter[tuple[str, str]]] = defaultdict(Counter)
    for window, status, reason in blockers:
        if window.start < window.end:
            changes[max(start, window.start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS)][
                status, reason
            ] += 1
            changes[
                max(
                    start,
                    min(-(-window.end // QUARTER_HOUR_SECONDS) * QUARTER_HOUR_SECONDS, OPEN_END_TS),
                )
            ][status, reason] -= 1
    runs: list[FinalityRow] = []
    active_blockers: Counter[tuple[str, str]] = Counter()
    for run_start, run_end in pairwise(sorted({start, OPEN_END_TS, *changes})):
        active_blockers += changes[run_start]
        statuses = {status for status, _ in active_blockers}
        status = next((name for name in (PROVISIONAL, FINAL_WITH_GAP) if name in statuses), FINAL)
        reasons = "; ".join(sorted(reason for _, reason in active_blockers)) or None
        is_same = bool(runs) and runs[-1][2:] == (status, reasons)
        runs.append((runs.pop()[0] if is_same else run_start, run_end, status, reasons))
    return runs
