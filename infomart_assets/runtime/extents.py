"""The time ranges that tables cover, without future rows and without isolated old rows."""

import time
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from resources.lake import Snapshot, format_utc_month
from resources.table import Table
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window, get_bounding_window, merge_windows

OUTLIER_GAP_SECONDS = 21 * DAY
"""The minimum distance between outlier rows and the data that follows them."""
MAX_OUTLIER_RECORDS = 5
"""The most calls, logins or tasks that an outlier range holds."""
MAX_OUTLIER_DETAIL_ROWS = 100
"""The same limit for tables that have many rows per call, login or task."""


def get_past_extent(snapshot: Snapshot, table: Table, before: int | None = None) -> Window | None:
    """Returns the extent of the rows of `table` dated before `before`, by default up to now."""
    assert table.time
    past = Window(0, int(time.time()) + 1 if before is None else before)
    files = snapshot.list_files(table, past)
    windows = [file.start_window for file in files if past.covers(file.start_window)]
    if partial_files := [file for file in files if not past.covers(file.start_window)]:
        rows = snapshot.lake.read(table, partial_files).filter(past.contains_time(table.time))
        windows.append(get_bounding_window(rows.select(table.time).collect().to_series()))
    extents = merge_windows((window for window in windows if window.seconds), gap=past.end)
    return extents[0] if extents else None


def get_outlier_gaps(
    snapshot: Snapshot, tables: Iterable[Table], max_row_count: int = MAX_OUTLIER_RECORDS
) -> list[Window]:
    """Returns the empty ranges between the oldest, isolated rows and the bulk of the data.

    The rows before the last range number at most `max_row_count` in each of `tables`. Only file
    metadata is read, by month, so the result does not depend on compaction.
    """
    now = time.time()
    files = [file for table in tables for file in snapshot.list_files(table) if file.min_ts <= now]
    months: dict[str, Window] = {}
    for file in files:
        start, end = months.get(month := format_utc_month(file.min_ts), file.start_window)
        months[month] = Window(min(start, file.min_ts), max(end, file.start_window.end))
    gaps = []
    for earlier, later in pairwise(merge_windows(months.values(), gap=OUTLIER_GAP_SECONDS)):
        row_counts = Counter[str]()
        for file in files:
            row_counts[file.table] += file.rows if file.min_ts < earlier.end else 0
        if max(row_counts.values()) > max_row_count:
            break
        gaps.append(Window(earlier.end, later.start))
    return gaps


def omit_outlier_gaps(
    snapshot: Snapshot, tables: Iterable[Table], runs: list[tuple[int, int, str, str | None]]
) -> list[tuple[int, int, str, str | None]]:
    """Returns `runs`, the rows of CTL_FINALITY, without the empty days that follow outliers."""
    for gap in get_outlier_gaps(snapshot, tables):
        # The margin of a day keeps the adjacent local days whole.
        omitted = Window(
            gap.start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
            gap.end // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
        ).expand_by(-DAY)
        runs = [
            (part.start, part.end, status, reason)
            for start, end, status, reason in runs
            for part in Window(start, end).subtract(omitted)
        ]
    return runs


def clip_to_stored_rows(
    snapshot: Snapshot, tables: Iterable[Table], windows: Iterable[Window], bounds: Window
) -> list[Window]:
    """Returns the parts of `windows` within `bounds` that a file of `tables` overlaps."""
    files = (file for table in tables for file in snapshot.list_files(table, bounds))
    stored_windows = merge_windows((file.covered_window for file in files), gap=OUTLIER_GAP_SECONDS)
    return [
        part
        for window in merge_windows(windows)
        for stored in stored_windows
        if (part := window.intersect(stored).intersect(bounds)).seconds > 0
    ]
