"""Finds the days that aggregation rewrote with identical rows.

One chunk spans the days between a late row and the current ones. Reporting them all would run a
user's asset for each, and log an event for each level.
"""

import time
from datetime import date

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core.settings import SUPERSEDED_FILE_GRACE
from resources.control import SQL
from resources.control_tables import CTL_AUDIT_LOG
from resources.history import ChangeCursor
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import Window, get_days_window

_MIN_DAY_COUNT = 3
"""A shorter range has no day between its ends."""
_MAX_ROW_COUNT = 2_000_000
"""Bounds the comparison. A larger change is a rebuild of history, and is reported whole."""
_AUDIT = SQL[CTL_AUDIT_LOG].c


def omit_unchanged_days(
    mart: Mart, cursor: ChangeCursor, table: Table, days: set[date]
) -> set[date]:
    """Returns those of `days` whose rows differ across `cursor`, or all if that is not known."""
    if len(days) < _MIN_DAY_COUNT or not _has_previous_files(mart, cursor):
        return days
    window, previous = (
        get_days_window(min(days), max(days), mart.zone),
        Snapshot(mart.lake, cursor.position),
    )
    row_count = sum(file.rows for file in previous.list_files(table, window))
    if not 0 < row_count <= _MAX_ROW_COUNT:
        return days
    before, after = (
        _hash_days(mart, snapshot, table, window) for snapshot in (previous, cursor.snapshot)
    )
    return {day for day in days if before.get(day) != after.get(day)}


def build_local_day(mart: Mart, table: Table) -> pl.Expr:
    """Returns the day of each row's time in the mart's zone."""
    assert table.time
    utc_time = pl.from_epoch(table.time).dt.replace_time_zone("UTC")
    return utc_time.dt.convert_time_zone(mart.zone.key).dt.date()


def _has_previous_files(mart: Mart, cursor: ChangeCursor) -> bool:
    """Returns whether the files that the cursor's commits superseded are far from expiring."""
    query = sa.select(_AUDIT.CREATED_TS).where(_AUDIT["COMMIT_NUMBER"] == cursor.position + 1)
    oldest_ts = time.time() - mart.options.get(SUPERSEDED_FILE_GRACE) / 2
    return any(commit_ts > oldest_ts for (commit_ts,) in mart.control.fetch_rows(query))


def _hash_days(mart: Mart, snapshot: Snapshot, table: Table, window: Window) -> dict[date, int]:
    rows = snapshot.scan(table, window).select(
        day=build_local_day(mart, table), row_hash=pl.struct(pl.all()).hash()
    )
    return dict(rows.group_by("day").agg(pl.sum("row_hash")).collect().rows())
