"""Records the thresholds that stored aggregates were built with.

A change of threshold rebuilds all history except where the facts are purged. Those periods keep
the thresholds that they had, which reports state.
"""

from typing import TypedDict

from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.aggregates.retention import compute_retention_bounds, get_calendar
from infomart_assets.model.aggregates.thresholds import THRESHOLD_OPTIONS
from infomart_assets.model.core.imported_history import HISTORY_STATE, get_retained_window
from infomart_assets.runtime.purge import get_purge_cutoffs
from resources.control import Control
from resources.options import Options
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window


class _HistoryEntry(TypedDict):
    starts: dict[str, int]
    """By level, the time from which `thresholds` apply."""
    thresholds: dict[str, dict[str, str]]
    """The configured options, by section."""


_HISTORY_STATE = StateKey[list[_HistoryEntry]]("thresholds-used/{}", [])


def record_thresholds(transaction: Transaction, options: Options, hierarchy: Hierarchy) -> None:
    """Records the thresholds in `options` for every period that can still be rebuilt."""
    thresholds = {
        option.section: dict(options.configured.get(option.section, {}))
        for option in THRESHOLD_OPTIONS
    }
    history = transaction.get_state(_HISTORY_STATE.format(hierarchy.stage))
    if history and history[-1]["thresholds"] == thresholds:
        return
    calendar = get_calendar(options, hierarchy)
    bounds_by_level = compute_retention_bounds(hierarchy, calendar, get_purge_cutoffs(transaction))
    # A coarser level can be summed again before this, but from rows that keep their thresholds.
    facts_start = bounds_by_level["SUBHR"].derivable_from
    starts = {
        level: max(bounds.derivable_from, facts_start) for level, bounds in bounds_by_level.items()
    }
    retained_entries = [entry for entry in history if entry["starts"] != starts]
    new_entry = _HistoryEntry(starts=starts, thresholds=thresholds)
    transaction.set_state(_HISTORY_STATE.format(hierarchy.stage), [*retained_entries, new_entry])


def read_thresholds(
    control: Control, options: Options, hierarchy: Hierarchy, level: str
) -> list[tuple[Window, Options | None]]:
    """Returns consecutive windows that cover all time, each with the thresholds of its rows.

    None stands for thresholds that were not recorded.
    """
    history = control.get_state(_HISTORY_STATE.format(hierarchy.stage))
    if not history:
        return [(ALL_TIME, options)]
    periods: list[tuple[Window, Options | None]] = []
    end = ALL_TIME.end
    imported_until = get_retained_window(control.get_state(HISTORY_STATE), hierarchy.stage).end
    for entry in reversed(history):
        if (start := max(entry["starts"][level], imported_until)) < end:
            periods.append((Window(start, end), Options(THRESHOLD_OPTIONS, entry["thresholds"])))
            end = start
    if end > 0:
        periods.append((Window(0, end), None))
    return periods[::-1]
