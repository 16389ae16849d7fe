"""Detects gaps from call counts, for sources that have no data sessions."""

import time
from collections.abc import Sequence
from datetime import timedelta
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.expressions import floor_to_quarter_hour
from infomart_assets.model.core.gidb import G_CALL, GC_ENDPOINT
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import CALL_COUNTS
from infomart_assets.runtime.extents import MAX_OUTLIER_RECORDS, OUTLIER_GAP_SECONDS
from infomart_assets.runtime.purge import get_purge_cutoffs
from infomart_assets.runtime.queue_hours import QueueHours
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import (
    ALL_TIME,
    QUARTER_HOUR_SECONDS,
    Window,
    get_bounding_window,
    merge_windows,
)

_COUNTED_STATE = StateKey[tuple[list[int], int]]("calls-counted", ([], 0))
"""The keys of the data sources in STG_CALL_COUNT, and the last commit that it includes."""
_WEEK = timedelta(days=7)
_MIN_EXPECTED_CALLS = 20
"""If at least this many calls are expected, a count of zero is a gap and not random variation."""
_SLOT, _CALLS, _RUN = pl.col("START_TS"), pl.col("CALLS"), pl.col("run")


def _count_calls_per_quarter_hour(
    snapshot: Snapshot, window: Window, keys: list[int]
) -> pl.DataFrame:
    calls = snapshot.scan(G_CALL, window).filter(pl.col(SOURCE).is_in(keys))
    return (
        calls.group_by(SOURCE, START_TS=floor_to_quarter_hour(pl.col("CREATED_TS")))
        .len("CALLS")
        .collect()
    )


def update_call_counts(transaction: Transaction, keys: list[int]) -> pl.DataFrame:
    """Updates STG_CALL_COUNT for the data sources in `keys`, and returns its rows."""
    counted_keys, commit = transaction.get_state(_COUNTED_STATE)
    if not keys and not counted_keys:
        return CALL_COUNTS.create_empty()
    stored = transaction.scan(CALL_COUNTS).collect()
    changed = _get_changed_windows(transaction, commit) if keys == counted_keys else [ALL_TIME]
    if not changed:
        return stored
    # Purged calls are not a gap, so their counts are retained.
    unpurged = Window(get_purge_cutoffs(transaction).get(G_CALL.name, 0), ALL_TIME.end)
    counts = stored.filter(pl.col(SOURCE).is_in(keys))
    for window in (part.intersect(unpurged) for part in changed if part.overlaps(unpurged)):
        new_counts = CALL_COUNTS.conform(_count_calls_per_quarter_hour(transaction, window, keys))
        counts = pl.concat([counts.filter(~window.contains_time("START_TS")), new_counts])
    transaction.replace(CALL_COUNTS, stored, counts)
    transaction.set_state(_COUNTED_STATE, (keys, transaction.commit_number))
    return counts


def _get_changed_windows(snapshot: Snapshot, commit: int) -> list[Window]:
    changes = ChangeCursor(snapshot, commit).read_windows([G_CALL])
    return merge_windows(
        Window(
            start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
            -(-end // QUARTER_HOUR_SECONDS) * QUARTER_HOUR_SECONDS,
        )
        for start, end in changes.get(G_CALL, [])
    )


def find_open_windows(hours: QueueHours, source_key: int, counts: pl.DataFrame) -> list[Window]:
    """Returns the times in the range of `counts` at which any queue of the source is open."""
    dbids = hours.snapshot.scan(GC_ENDPOINT).filter(pl.col(SOURCE) == source_key)
    queues = (
        hours.snapshot.scan(RESOURCE)
        .filter(RESOURCE_TYPE="Queue")
        .join(dbids, left_on="RESOURCE_CFG_DBID", right_on="ID", how="semi")
    )
    window = get_bounding_window(_drop_outliers(counts)["START_TS"])
    return hours.list_open_windows(queues.collect()["RESOURCE_KEY"], window)


def detect_gaps(
    counts: pl.DataFrame, zone: ZoneInfo, open_windows: Sequence[Window] = (ALL_TIME,)
) -> list[Window]:
    """Returns the gaps in `open_windows` between the first and last call of a source's `counts`."""
    counts = _drop_outliers(counts)
    if counts.is_empty():
        return []
    all_slots = counts.select(
        START_TS=pl.int_range(_SLOT.min(), _SLOT.max() + 1, QUARTER_HOUR_SECONDS)
    )
    local = pl.from_epoch(_SLOT).dt.replace_time_zone("UTC").dt.convert_time_zone(zone.key)
    slots = all_slots.join(counts, "START_TS", "left", maintain_order="left").select(
        _SLOT,
        _CALLS.fill_null(0),
        local=local.dt.replace_time_zone(None),
        is_open=_is_in_windows(open_windows),
    )
    empty_days = _to_windows(_find_empty_days(slots))
    empty_periods = _to_windows(_find_empty_busy_periods(slots))
    is_on_empty_day = _is_in_windows(empty_days) & ~_is_on_unlisted_closing_day(slots)
    gap_slots = slots.filter("is_open", is_on_empty_day | _is_in_windows(empty_periods))
    return _to_windows(
        gap_slots.group_by(run=_SLOT - pl.row_index().cast(pl.Int64) * QUARTER_HOUR_SECONDS).agg(
            start=_SLOT.min(), end=_SLOT.max() + QUARTER_HOUR_SECONDS
        )
    )


def _to_windows(runs: pl.DataFrame) -> list[Window]:
    return merge_windows(map(Window, runs["start"], runs["end"], strict=True))


def _is_in_windows(windows: Sequence[Window]) -> pl.Expr:
    """Tests each quarter-hour against `windows`, which must be sorted and disjoint."""
    edges = pl.Series([edge for window in windows for edge in window], dtype=pl.Int64)
    return pl.lit(edges).search_sorted(_SLOT, "right") % 2 == 1


def _is_on_unlisted_closing_day(slots: pl.DataFrame) -> pl.Expr:
    """Tests for a weekday that is usually empty, if `slots` have closed days.

    A holiday lengthens a weekend, so that neither it nor the adjacent weekends match another.
    """
    day = pl.col("local").dt.date()
    days = slots.group_by(day).agg(pl.any("is_open"), is_empty=_CALLS.sum() == 0)
    if days["is_open"].all():
        return pl.lit(False)
    empty_count = pl.sum("is_empty")
    weekdays = (
        days.filter("is_open")
        .group_by(weekday=day.dt.weekday())
        .agg(is_usual=(empty_count >= 2) & (2 * empty_count > pl.len()))
    )
    return day.dt.weekday().is_in(weekdays.filter("is_usual")["weekday"].implode())


def _drop_outliers(counts: pl.DataFrame) -> pl.DataFrame:
    """Drops future quarter-hours, and small clusters of calls far from all the others."""
    counts = counts.filter(time.time() >= _SLOT).sort(_SLOT)
    counts = counts.with_columns(
        cluster=(_SLOT.diff() > OUTLIER_GAP_SECONDS).fill_null(False).cum_sum()
    )
    cluster = pl.col("cluster")
    # If no cluster is large, the latest cluster is kept.
    is_large = _CALLS.sum().over(cluster) > MAX_OUTLIER_RECORDS
    large_cluster = pl.when(is_large).then(cluster)
    first, last = (
        edge.fill_null(cluster.max()) for edge in (large_cluster.min(), large_cluster.max())
    )
    return counts.filter(cluster.is_between(first, last)).drop("cluster")


def _find_empty_days(slots: pl.DataFrame) -> pl.DataFrame:
    """Returns runs of empty days, unless the same days are empty in the previous or next week."""
    runs = (
        slots.group_by(day=pl.col("local").dt.date(), maintain_order=True)
        .agg(_CALLS.sum(), start=_SLOT.min(), end=_SLOT.max() + QUARTER_HOUR_SECONDS)
        .with_columns(run=(_CALLS == 0).rle_id())
        .filter(_CALLS == 0)
        .group_by(_RUN)
        .agg(pl.min("day", "start"), pl.max("end"), days=pl.len())
    )
    weekly = pl.concat(runs.select(pl.col("day") + step, "days") for step in (_WEEK, -_WEEK))
    return runs.join(weekly, ["day", "days"], "anti")


def _find_empty_busy_periods(slots: pl.DataFrame) -> pl.DataFrame:
    """Returns runs of empty quarter-hours that had many calls a week earlier, in local time."""
    previous_week = (
        slots.filter(_CALLS > 0).group_by(pl.col("local") + _WEEK).agg(usual=_CALLS.max())
    )
    return (
        slots.with_columns(run=(_CALLS == 0).rle_id())
        .filter(_CALLS == 0, "is_open")
        .join(previous_week, "local")
        .group_by(_RUN)
        .agg(pl.sum("usual"), start=_SLOT.min(), end=_SLOT.max() + QUARTER_HOUR_SECONDS)
        .filter(pl.col("usual") >= _MIN_EXPECTED_CALLS)
    )
