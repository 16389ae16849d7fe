"""Half-open ranges of UTC epoch seconds."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

QUARTER_HOUR_SECONDS = 900
DAY = 86_400


class Window(NamedTuple):
    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start

    def overlaps(self, other: Window) -> bool:
        return self.start < other.end and other.start < self.end

    def covers(self, other: Window) -> bool:
        return self.start <= other.start and other.end <= self.end

    def expand_by(self, seconds: int) -> Window:
        return Window(self.start - seconds, self.end + seconds)

    def intersect(self, other: Window) -> Window:
        return Window(max(self.start, other.start), min(self.end, other.end))

    def subtract(self, other: Window) -> list[Window]:
        before = Window(self.start, min(self.end, other.start))
        after = Window(max(self.start, other.end), self.end)
        return [part for part in (before, after) if part.start < part.end]

    def contains_time(self, column: str) -> pl.Expr:
        return pl.col(column).is_between(self.start, self.end, closed="left")

    def list_local_days(self, zone: ZoneInfo) -> list[date]:
        first = datetime.fromtimestamp(self.start, zone).date()
        last = datetime.fromtimestamp(self.end - 1, zone).date()
        return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


ALL_TIME = Window(0, 2**32)


def get_days_window(first: date, last: date, zone: ZoneInfo) -> Window:
    """Returns the window of the local days `first` to `last`, inclusive, in `zone`."""
    edges = (datetime.combine(day, time(), zone) for day in (first, last + timedelta(days=1)))
    return Window(*(int(edge.timestamp()) for edge in edges))


def merge_windows(windows: Iterable[Window], gap: int = 0) -> list[Window]:
    """Returns `windows` sorted, merging those that are at most `gap` seconds apart."""
    result: list[Window] = []
    for window in sorted(windows):
        if result and window.start <= result[-1].end + gap:
            result[-1] = Window(result[-1].start, max(result[-1].end, window.end))
        else:
            result.append(window)
    return result


def get_bounding_window(*times: pl.Series) -> Window:
    """Returns the smallest window that contains all `times`, which is empty if there are none."""
    edges = [edge for series in times for edge in (series.min(), series.max())]
    non_null_edges = [edge for edge in edges if isinstance(edge, int)]
    return Window(min(non_null_edges), max(non_null_edges) + 1) if non_null_edges else Window(0, 0)


def get_affected_windows(times: pl.Series) -> list[Window]:
    """Returns the quarter-hours that contain `times`, merged across gaps of up to two hours."""
    buckets = times.drop_nulls().to_numpy() // QUARTER_HOUR_SECONDS
    # Adjacent rows mostly share a quarter-hour, so dropping repeats first shortens the sort.
    buckets = np.unique(buckets[np.diff(buckets, prepend=buckets[:1] - 1) != 0]).tolist()
    return merge_windows(
        (
            Window(bucket * QUARTER_HOUR_SECONDS, (bucket + 1) * QUARTER_HOUR_SECONDS)
            for bucket in buckets
        ),
        gap=8 * QUARTER_HOUR_SECONDS,
    )
