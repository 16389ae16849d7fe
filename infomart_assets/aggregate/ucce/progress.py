"""Tracks the progress of the interval tables, and plans the windows to rebuild."""

import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TypedDict

import polars as pl

from infomart_assets.aggregate.ucce import dependency_index
from infomart_assets.aggregate.ucce.mapping import Fingerprint, Mapping
from infomart_assets.aggregate.ucce.name_rows import (
    add_site_attributes,
    build_device_rows,
    build_name_rows,
)
from infomart_assets.mart import Mart
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.ucce import name_tables, tables
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.call_details import DEVICE_IDS
from infomart_assets.model.ucce.dependencies import INPUTS, STG_INTERVAL_REACH
from infomart_assets.model.ucce.periods import HALF_HOUR, Intervals
from infomart_assets.runtime.applied_options import has_changed_options, record_options
from infomart_assets.runtime.extents import clip_to_stored_rows
from infomart_assets.runtime.purge import get_purge_cutoffs
from infomart_assets.runtime.source_registry import list_sites
from infomart_assets.runtime.watermarks import read_watermarks
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, DAY, Window, merge_windows

_MAX_OPEN_CALL_SECONDS = 14 * DAY


class Progress(TypedDict):
    commit: int
    """The last commit whose changes are either processed or included in `pending`."""
    closed_until: int
    devices: Fingerprint
    """The mapping that the stored rows were built with."""
    pending: Sequence[Sequence[int]]
    """The windows that are planned and not yet rebuilt."""


PROGRESS = StateKey("intervals", Progress(commit=0, closed_until=0, devices={}, pending=[]))


def is_behind(mart: Mart) -> bool:
    reader = Transaction(mart.lake)
    progress, until = reader.get_state(PROGRESS), _get_closed_until(mart, reader)
    if not (until or progress["commit"]):
        return False
    has_moved = progress["closed_until"] != until or has_changed_options(mart, Effect.INTERVALS)
    return has_moved or bool(progress["pending"] or _read_changes(reader, progress["commit"]))


def plan_rebuild(
    mart: Mart, transaction: Transaction, mapping: Mapping, progress: Progress
) -> Progress:
    """Updates the name tables and the dependency index, and returns `progress` with new windows."""
    changes, until = (
        _read_changes(transaction, progress["commit"]),
        _get_closed_until(mart, transaction),
    )
    half_hours = Intervals(HALF_HOUR, mart.zone)
    has_new_options = (
        record_options(transaction, mart.options, Effect.INTERVALS) or not progress["commit"]
    )
    retained = Window(_get_purged_until(transaction), ALL_TIME.end)
    changed = {
        table: [
            window.intersect(retained)
            for window in changes.get(table, [])
            if window.overlaps(retained)
        ]
        for table in INPUTS
    }
    calls, windows = dependency_index.update_index(transaction, changed)
    # A call makes its agent a member of its skill group for the rest of the day.
    windows += [Window(start, half_hours.get_day_end(end - 1)) for start, end in calls]
    # Removing a source can reopen intervals.
    last = max(until, progress["closed_until"])
    windows.append(Window(min(until, progress["closed_until"]), last))
    if has_new_options or not changes.keys().isdisjoint(name_tables.INPUTS):
        moved = _store_names(transaction, mapping)
        windows += [Window(start, half_hours.get_day_end(end)) for start, end in moved]
    if has_new_options or mapping.has_changed_since(progress["devices"]):
        windows.append(ALL_TIME)
    stored_tables = (STG_INTERVAL_REACH, *tables.INBOUND, *tables.OUTBOUND)
    windows = clip_to_stored_rows(transaction, stored_tables, windows, Window(0, last))
    windows = [half_hours.align_to_periods(window) for window in windows]
    pending = merge_windows([*map(Window._make, progress["pending"]), *windows])
    return Progress(
        commit=transaction.commit_number,
        closed_until=until,
        devices=mapping.compute_fingerprint(),
        pending=pending,
    )


def exclude_purged_windows(
    mart: Mart, transaction: Transaction, windows: list[Window]
) -> list[Window]:
    """Returns `windows` without the time for which facts, or any facts of that day, are purged."""
    if not windows or not (purged := _get_purged_until(transaction)):
        return windows
    half_hours = Intervals(HALF_HOUR, mart.zone)
    complete_from = max(
        half_hours.get_day_end(purged - 1), dependency_index.get_last_call_end(transaction, purged)
    )
    frozen = half_hours.align_to_periods(Window(0, complete_from))
    if windows[0].overlaps(frozen):
        logging.getLogger(__name__).warning(
            "Intervals before %s UTC were not rebuilt, since their facts have been purged.",
            f"{datetime.fromtimestamp(frozen.end, UTC):%Y-%m-%d %H:%M}",
        )
    return [part for window in windows for part in window.subtract(frozen)]


def _get_closed_until(mart: Mart, snapshot: Snapshot) -> int:
    """Returns the end of the last interval that any source's watermark has passed.

    For a file or an inactive site, the system clock closes the intervals of its last calls.
    """
    active_keys, now = {site.key for site in list_sites(mart) if site.active}, int(time.time())
    timestamps = (
        watermark
        if source in active_keys
        else max(watermark, min(watermark + _MAX_OPEN_CALL_SECONDS, now))
        for source, watermark in read_watermarks(snapshot).items()
    )
    intervals = Intervals(mart.options.get(ucce.INTERVAL), mart.zone)
    return max(map(intervals.get_start, timestamps), default=0)


def _read_changes(snapshot: Snapshot, after: int) -> dict[Table, list[Window]]:
    return ChangeCursor(snapshot, after).read_windows((*INPUTS, *name_tables.INPUTS))


def _get_purged_until(transaction: Transaction) -> int:
    purged = get_purge_cutoffs(transaction)
    return max(purged.get(table.name, 0) for table in (*INPUTS, *tables.INBOUND, *tables.OUTBOUND))


def _store_names(transaction: Transaction, mapping: Mapping) -> list[Window]:
    """Stores the name tables, and returns the windows in which skill-group membership changed."""
    members = name_tables.SKILL_GROUP_MEMBER
    rows_by_table = build_name_rows(mapping) | {
        members: mapping.read_members(transaction),
        DEVICE_IDS: build_device_rows(mapping, transaction.scan(RESOURCE)),
    }
    changes = {
        table: transaction.replace(
            table, transaction.scan(table).collect(), add_site_attributes(transaction, table, rows)
        )
        for table, rows in rows_by_table.items()
    }
    old, new = changes[members]
    rows = pl.concat([old.with_columns(is_old=True), new.with_columns(is_old=False)])
    end, only_end_moved = pl.col("END_TS"), pl.col("is_old").n_unique() == 2
    periods = rows.group_by(members.key[:-1]).agg(
        low=pl.when(only_end_moved).then(end.min()).otherwise(pl.first("START_TS")), high=end.max()
    )
    return [Window(*bounds) for bounds in periods.select("low", "high").unique().rows()]
