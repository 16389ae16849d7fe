"""Determines which live sources are stale, why, and since when."""

from collections import defaultdict, deque
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from infomart_assets.model.core.quality import DELAYED_THRESHOLD
from infomart_assets.model.ucce.realtime_options import HEARTBEAT_TIMEOUT
from infomart_assets.serving.realtime.day import DayState
from infomart_assets.serving.realtime.feeds.feed import FeedWorker
from infomart_assets.transform.kafka.consumer import KAFKA
from resources.windows import DAY

_SAMPLE_COUNT = 5
"""The consecutive heartbeats of one data session from which its interval is measured."""
_MISSED_HEARTBEATS, _MIN_TIMEOUT_SECONDS = 3, 30
_IS_CONNECTED = pl.col("DSCONN_ETIME").is_null() & pl.col("ICON_ETIME").is_null()


class HeartbeatMonitor:
    """Tracks the events and heartbeats of one source. Times are epoch seconds."""

    def __init__(self) -> None:
        self.has_heartbeat = False
        self.is_disconnected = False
        """Whether every data session has ended."""
        self.last_activity_ts = 0
        """The newest event or heartbeat, and at most the time at which it was received."""
        self._received_ts = self._last_event_ts = 0
        self._data_sessions: pl.DataFrame | None = None
        self._heartbeats: dict[tuple[int, int], deque[int]] = defaultdict(
            lambda: deque(maxlen=_SAMPLE_COUNT)
        )

    def record_read(self, now: int, last_event_ts: int, data_sessions: pl.DataFrame | None) -> None:
        """`data_sessions` holds the rows of G_DSS_GCC_PROVIDER, if the source has that table."""
        if last_event_ts > self._last_event_ts:
            self._last_event_ts = last_event_ts
            self._record_activity(now, last_event_ts)
        if data_sessions is None or data_sessions is self._data_sessions:
            return
        self._data_sessions = data_sessions
        connected = data_sessions.filter(_IS_CONNECTED)
        self.is_disconnected = connected.is_empty()
        samples = connected.select("ICON_DBID", "DSS_ID", "NODATA_IUTC").drop_nulls("NODATA_IUTC")
        self.has_heartbeat = not samples.is_empty()
        for icon_id, session_id, heartbeat_ts in samples.rows():
            history = self._heartbeats[icon_id, session_id]
            if heartbeat_ts not in history:
                history.append(heartbeat_ts)
                self._record_activity(now, heartbeat_ts)

    def _record_activity(self, now: int, activity_ts: int) -> None:
        self.last_activity_ts = max(self.last_activity_ts, min(activity_ts, now))
        self._received_ts = now

    def is_overdue(self, now: int, timeout_seconds: int) -> bool:
        """Whether a heartbeat is overdue by `timeout_seconds`, or by its measured interval."""
        if not self.has_heartbeat:
            return False
        intervals = [
            later - earlier
            for history in self._heartbeats.values()
            if len(history) == _SAMPLE_COUNT
            for earlier, later in pairwise(history)
        ]
        measured_timeout = _MISSED_HEARTBEATS * max(intervals, default=timeout_seconds)
        # The short timeout uses only the local clock, so that clock skew cannot trigger it.
        is_late = now - self._received_ts > max(measured_timeout, _MIN_TIMEOUT_SECONDS)
        return is_late or now - self.last_activity_ts > timeout_seconds


class Freshness(NamedTuple):
    problems: list[str]
    notes: list[str]
    frozen_times: dict[int, int]
    """By the key of each stale source: the time at which its waits stop."""


class _Outage(NamedTuple):
    message: str
    since_ts: int


class FreshnessTracker:
    """Outlives each DayState, so that replaying the day does not make a stale source live."""

    def __init__(self) -> None:
        self._monitors: dict[tuple[str, str | None], HeartbeatMonitor] = defaultdict(
            HeartbeatMonitor
        )

    def check_feeds(self, day: DayState, now: int) -> Freshness:
        outages = {feed: self._find_outage(day, feed, now) for feed in day.feeds}
        live_ha_sets = {feed.source.ha_set for feed, outage in outages.items() if not outage}
        freshness = Freshness([], [], {})
        for feed, outage in outages.items():
            source = feed.source
            if outage and source.ha_set and source.ha_set in live_ha_sets:
                freshness.notes.append(outage.message)
            elif outage:
                freshness.problems.append(outage.message)
                # A call of an HA set may be stored under any member's key.
                freshness.frozen_times[source.key] = max(
                    other.since_ts
                    for member, other in outages.items()
                    if other and (member.source.ha_set or member) == (source.ha_set or feed)
                )
            elif feed.catch_up_ts is not None:
                freshness.problems.append(f"Source {source.name} is being caught up with.")
            elif feed.last_event_ts < now - day.mart.options.get(DELAYED_THRESHOLD):
                since = _describe_time(day, feed.last_event_ts, now)
                freshness.notes.append(f"Source {source.name} has had no events {since}.")
        return freshness

    def _find_outage(self, day: DayState, feed: FeedWorker, now: int) -> _Outage | None:
        source, options = feed.source, day.mart.options
        monitor = self._monitors[source.name, source.url]
        monitor.record_read(now, feed.last_event_ts, feed.data_sessions)
        last_activity_ts, silence_timeout = monitor.last_activity_ts, options.get(DELAYED_THRESHOLD)
        # A broker's answer is the heartbeat of Kafka, and a source that is catching up is behind.
        if source.kind == KAFKA or feed.catch_up_ts is not None:
            cause = None
        elif monitor.is_disconnected:
            cause = "has had no data session"
        elif monitor.is_overdue(now, min(options.get(HEARTBEAT_TIMEOUT), silence_timeout)):
            cause = "has sent no heartbeat"
        elif (
            not monitor.has_heartbeat
            and now - last_activity_ts > silence_timeout
            and day.has_waiting_calls(source, now)
        ):
            cause = "shows waiting calls, but has had no events"
        else:
            cause = None
        if cause:
            since = _describe_time(day, last_activity_ts, now)
            message = feed.problem or f"Source {source.name} {cause} {since}."
            return _Outage(message, last_activity_ts)
        if feed.problem:
            return _Outage(feed.problem, feed.last_read_ts or last_activity_ts)
        return None


def _describe_time(day: DayState, timestamp: int, now: int) -> str:
    if timestamp <= now - DAY:
        return "today"
    return f"since {datetime.fromtimestamp(timestamp, day.mart.zone):%H:%M}"
