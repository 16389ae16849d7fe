"""Derives each IDB's coverage from its data sessions, and assigns time slices to members."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from resources.windows import ALL_TIME, Window, merge_windows

PROVIDERS = ("GCC", "GLS", "GUD")
_MAX_HEARTBEAT_SKEW = 900


class Session(NamedTuple):
    feed: str
    """A provider and a server."""
    switch: int | None
    window: Window
    """Ends at the last event or heartbeat, since that second's events may be incomplete."""
    is_live: bool
    backup: str | None = None
    """While a backup server replaces the primary: the feed name of that backup server."""


class Slice(NamedTuple):
    """The columns of CTL_EXTRACT_SLICE."""

    start: int
    end: int
    member: int
    feeds: int
    missing: int

    @property
    def window(self) -> Window:
        return Window(self.start, self.end)


def parse_sessions(rows: pl.DataFrame, valid_times: Window) -> list[Session]:
    """Parses `rows` of the data-session tables, each of which has a `provider` column."""

    def select_timestamp(name: str) -> pl.Expr:
        ts = pl.col(name).dt.epoch("s") if name.endswith("TIME") else pl.col(name)
        return pl.when(ts.is_between(*valid_times)).then(ts)

    last_activity, newest = pl.col("last_sign"), pl.max("last_sign").over("ICON_DBID")
    server = pl.coalesce(pl.when(pl.col("DS_DBID_PRIM") > 0).then("DS_DBID_PRIM"), "DS_DBID", 0)
    # One ICON's feeds send heartbeats at different times, which is not a gap.
    is_current = pl.col("NODATA_IUTC").is_null() | (newest - last_activity <= _MAX_HEARTBEAT_SKEW)
    session_rows = (
        rows.with_columns(
            feed=pl.format("{}/{}", "provider", server),
            backup=pl.when(pl.col("DS_DBID") != server).then(
                pl.format("{}/{}", "provider", "DS_DBID")
            ),
            start=pl.min_horizontal(map(select_timestamp, ("DSCONN_STIME", "FEVENT_DSTIME"))),
            lost=pl.min_horizontal(map(select_timestamp, ("DSCONN_ETIME", "ICON_ETIME"))),
        )
        .drop_nulls("start")
        .with_columns(
            last_sign=pl.coalesce(
                "lost",
                pl.max_horizontal(
                    "start", *map(select_timestamp, ("LEVENT_DSTIME", "NODATA_IUTC"))
                ),
            ),
            is_live=pl.col("lost").is_null() & (pl.col("start") == pl.max("start").over("feed")),
        )
        .with_columns(end=pl.when("is_live", is_current).then(newest).otherwise(last_activity))
        .select("feed", "DS2_DBID", "start", "end", "is_live", "backup")
    )
    return [
        Session(feed, switch, Window(start, max(start, end)), is_live, backup)
        for feed, switch, start, end, is_live, backup in session_rows.rows()
    ]


def find_primaries(member_sessions: Mapping[int, Sequence[Session]]) -> dict[str, str]:
    """Maps each feed that a session reports as a backup to its primary feed."""
    pairs = {
        session.backup: session.feed
        for sessions in member_sessions.values()
        for session in sessions
        if session.backup
    }
    # Two servers that have swapped roles are each other's backup, and count as one feed.
    return {
        backup: feed for backup, feed in pairs.items() if pairs.get(feed) != backup or feed < backup
    }


def plan_slices(
    stored_slices: Sequence[Slice],
    member_sessions: Mapping[int, Sequence[Session]],
    retired_switches: Collection[int],
    max_lag_seconds: int,
    overlap: int,
    preferred_windows: Mapping[int, Sequence[Window]],
) -> list[Slice]:
    """Returns the slices from the first session to the last, starting from `stored_slices`.

    A slice keeps its member unless another has more feeds, or as many and the slice is in that
    member's `preferred_windows`. A member that fills a gap continues for `overlap` seconds, because
    the reconnected member lacks the calls that were in progress.
    """
    covered = [entry for entry in stored_slices if entry.feeds]
    all_sessions = [session for sessions in member_sessions.values() for session in sessions]
    horizon = _get_planning_limit(covered, member_sessions, max_lag_seconds)
    windows = [*(session.window for session in all_sessions), *(entry.window for entry in covered)]
    windows += [window for preferred in preferred_windows.values() for window in preferred]
    edges = {min(edge, horizon) for window in windows for edge in window}
    edges |= {entry.start + overlap for entry in covered if entry.start + overlap < entry.end}
    expected: dict[str, Window] = {}
    for feed, switch, (start, end), *_ in all_sessions:
        previous = expected.get(feed, Window(start, end))
        last = max(previous.end, end) if switch in retired_switches else ALL_TIME.end
        expected[feed] = Window(min(previous.start, start), last)

    slices: list[Slice] = []
    is_filling = False
    for interval in (Window(*pair) for pair in pairwise(sorted(edges))):
        stored = next((entry for entry in covered if entry.window.covers(interval)), None)
        active = {
            key: [session for session in sessions if session.window.covers(interval)]
            for key, sessions in member_sessions.items()
        }
        feeds = {
            key: len({session.feed for session in sessions}) for key, sessions in active.items()
        }
        if stored:
            feeds[stored.member] = max(feeds.get(stored.member, 0), stored.feeds)
        best = [key for key, count in feeds.items() if count == max(feeds.values())]
        current = slices[-1].member if slices else None
        continues = stored is None or (is_filling and interval.start < stored.start + overlap)
        preferred_keys = [
            key
            for key in best
            if any(window.covers(interval) for window in preferred_windows.get(key, ()))
        ]
        if preferred_keys:
            member = preferred_keys[0]
        elif current is not None and (not any(feeds.values()) or (current in best and continues)):
            member = current
        elif stored and stored.member in best:
            member = stored.member
        else:
            # The longer a member has been connected, the fewer calls it recorded only in part.
            starts = ((session.window.start, key) for key in best for session in active[key])
            member = min(starts, default=(0, best[0]))[1]
        is_filling = stored is None or (stored.member != member and not preferred_keys)
        feed_count = feeds.get(member, 0)
        expected_count = sum(window.covers(interval) for window in expected.values())
        expected_count = max(
            expected_count,
            feed_count,
            stored.feeds + stored.missing if stored and not is_filling else 1,
        )
        chosen = Slice(*interval, member, feed_count, expected_count - feed_count)
        if slices and slices[-1][2:] == chosen[2:]:
            chosen = chosen._replace(start=slices.pop().start)
        slices.append(chosen)
    return slices


def _get_planning_limit(
    covered: Sequence[Slice], member_sessions: Mapping[int, Sequence[Session]], max_lag_seconds: int
) -> int:
    """Returns the current member's end while it lags the others by at most `max_lag_seconds`."""
    if covered:
        live_ends = [
            session.window.end
            for session in member_sessions.get(covered[-1].member, ())
            if session.is_live
        ]
        newest = max(
            (session.window.end for sessions in member_sessions.values() for session in sessions),
            default=0,
        )
        if live_ends and max(live_ends) >= newest - max_lag_seconds:
            return max(*live_ends, covered[-1].end)
    return ALL_TIME.end


def subtract_windows(windows: Sequence[Window], excluded: Sequence[Window]) -> list[Window]:
    for part in excluded:
        windows = [rest for window in windows for rest in window.subtract(part)]
    return list(windows)


def assign_windows(slices: Sequence[Slice], fallback: int) -> dict[int, list[Window]]:
    """Partitions all time by member. Time outside every session goes to the nearest member."""
    edges = [ALL_TIME.start, *(entry.start for entry in slices[1:]), ALL_TIME.end]
    assigned: dict[int, list[Window]] = {}
    for member, pair in zip(
        [entry.member for entry in slices] or [fallback], pairwise(edges), strict=True
    ):
        assigned[member] = merge_windows([*assigned.get(member, []), Window(*pair)])
    return assigned
