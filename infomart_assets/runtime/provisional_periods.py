"""Marks periods provisional in CTL_FINALITY before a commit makes their figures stale.

A process can be killed between any two commits, so this cannot wait for the next assessment.
"""

from collections.abc import Callable, Iterable
from functools import partial

import polars as pl
import sqlalchemy as sa

from infomart_assets.model.catalog.transform_stages import UNTIMED_WINDOW
from infomart_assets.model.core import settings
from infomart_assets.model.core.agent_activity import AGENT_ACTIVITY, MAX_SESSION_HOURS
from infomart_assets.model.core.facts import INTERACTIONS, OPEN_END_TS
from infomart_assets.model.core.quality import FINALITY, PROVISIONAL
from resources.control import read_state
from resources.errors import ConflictError
from resources.options import Options
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS, Window, merge_windows

WORK_PENDING = "work pending"
LAST_ASSESSMENT = StateKey[int | None]("finality-assessment", None)
"""The audit key of the last assessment that changed CTL_FINALITY."""
StageWindow = tuple[str, Window]


def get_stale_windows(options: Options, pending: Iterable[StageWindow]) -> list[Window]:
    """Returns the quarter-hours whose figures the `pending` work can change.

    A transform rebuilds whole calls and login sessions, which extend beyond its changed rows.
    """
    call_seconds = options.get(settings.MAX_CALL_DURATION)
    margins = {
        INTERACTIONS: (call_seconds, call_seconds),
        AGENT_ACTIVITY: (call_seconds, 3600 * options.get(MAX_SESSION_HOURS)),
    }
    windows = []
    for stage, (start, end) in pending:
        if end > UNTIMED_WINDOW.end:
            before, after = margins.get(stage, (0, 0))
            end = min(-(-(end + after) // QUARTER_HOUR_SECONDS) * QUARTER_HOUR_SECONDS, OPEN_END_TS)
            windows.append(
                Window((start - before) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS, end)
            )
    return merge_windows(window for window in windows if window.seconds > 0)


def get_start_times(pending: Iterable[StageWindow]) -> list[int]:
    """Returns the start of each window, except those that stand for all time or for no time."""
    return [
        window.start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
        for _, window in pending
        if window.start >= QUARTER_HOUR_SECONDS
    ]


def mark_provisional(
    options: Options,
    transaction: Transaction,
    transact: Callable[[Callable[[Transaction], None]], None],
) -> None:
    """Marks the periods for which the uncommitted `transaction` leaves work.

    The marks are committed separately, through `transact`. Otherwise concurrent writers, such as
    the runs of a backfill, would all conflict on CTL_FINALITY and repeat their whole chunks.
    """
    pending = transaction.requested_work
    if not (stale_windows := get_stale_windows(options, pending)):
        return
    last_assessment = transaction.lake.control.get_state(LAST_ASSESSMENT)
    transact(partial(_write_provisional_rows, stale_windows, get_start_times(pending)))

    def verify_marks(connection: sa.Connection) -> None:
        if read_state(connection, LAST_ASSESSMENT) != last_assessment:
            raise ConflictError(f"Commit conflict: a concurrent job changed {FINALITY.name}.")

    transaction.on_commit(verify_marks)


def _write_provisional_rows(
    stale_windows: list[Window], start_times: list[int], transaction: Transaction
) -> None:
    stored = transaction.scan(FINALITY).collect()
    first_ts = min([*stored["START_TS"], *start_times], default=OPEN_END_TS)
    all_periods = Window(first_ts, OPEN_END_TS)
    if stored.is_empty():
        stale_windows = [all_periods]
    unmarked = _subtract_windows(
        [window.intersect(all_periods) for window in stale_windows],
        map(Window._make, stored.filter(STATUS=PROVISIONAL)["START_TS", "END_TS"].rows()),
    )
    if not unmarked:
        return
    rows = [(*window, PROVISIONAL, WORK_PENDING) for window in unmarked]
    for start, end, status, reason in stored.rows():
        parts = _subtract_windows([Window(start, end)], unmarked)
        rows += [(*part, status, reason) for part in parts]
    transaction.replace(FINALITY, stored, pl.DataFrame(sorted(rows), FINALITY.schema, orient="row"))


def _subtract_windows(windows: list[Window], removed_windows: Iterable[Window]) -> list[Window]:
    for removed in merge_windows(removed_windows):
        windows = [part for window in windows for part in window.subtract(removed)]
    return [window for window in windows if window.seconds > 0]
