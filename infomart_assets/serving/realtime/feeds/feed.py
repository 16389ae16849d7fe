"""The interface of a live source. Each is read on a separate thread, and blocks no other."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.runtime.failures import RECOVERABLE_ERRORS, describe_error
from infomart_assets.runtime.source_registry import Source
from infomart_assets.runtime.validation import MAX_CLOCK_SKEW_SECONDS
from resources.errors import MartError
from resources.table import Table
from resources.windows import DAY, get_bounding_window

Rows = dict[Table, pl.DataFrame]
CONFIGURATION = (
    *(gidb.GC_AGENT, gidb.GC_ENDPOINT, gidb.GC_GROUP, gidb.GC_SKILL),
    *(gidb.GCX_GROUP_AGENT, gidb.GCX_SKILL_LEVEL),
)
_SLOW_READ_SECONDS, _RETRY_SECONDS = 10, 3


def is_open(end_column: str, now: int) -> pl.Expr:
    """Open intervals are built with an end two days after `now`; this predicate detects them."""
    return pl.col(end_column) > now + DAY


@dataclass
class ChangeBatch:
    rows: Rows = field(default_factory=dict)
    """New or changed rows, with their tables' columns. An open row has a null end."""
    catch_up_ts: int | None = None
    """While the feed is catching up: the time before which it has delivered all rows."""
    is_complete: bool = False
    """Whether each call comes with all its rows, which replace any delivered before."""
    is_rewound: bool = False
    """Whether the source has lost rows that were delivered, as after a restore."""
    data_sessions: pl.DataFrame | None = None
    """The rows of an IDB's G_DSS_GCC_PROVIDER, if they were read this time."""


class Feed(Protocol):
    def read(self, now: int) -> ChangeBatch:
        """Returns new rows. After a MartError, the next call resumes from the same position."""

    def close(self) -> None: ...


class FeedWorker:
    """Reads a feed on a dedicated thread."""

    def __init__(self, source: Source, feed: Feed, start: int) -> None:
        self.source, self._feed = source, feed
        self.catch_up_ts: int | None = start
        self.last_event_ts = 0
        """The time of its newest row."""
        self.data_sessions: pl.DataFrame | None = None
        self.last_read_ts = self._requested_ts = 0
        """When its last successful read began."""
        self.pending_read: Future[ChangeBatch] | None = None
        self._error: str | None = None
        self._submitted_at = 0.0
        self._thread = ThreadPoolExecutor(1)

    @property
    def is_slow(self) -> bool:
        """Whether the pending read has timed out. The timeout is 30 times longer in catch-up."""
        waited = time.monotonic() - self._submitted_at
        return self.pending_read is not None and waited > _SLOW_READ_SECONDS * (
            1 if self.catch_up_ts is None else 30
        )

    @property
    def is_responsive(self) -> bool:
        """Whether the caller should wait for the pending read."""
        return not self._error and time.monotonic() < self._submitted_at + 1

    @property
    def problem(self) -> str | None:
        return self._error or (
            f"Source {self.source.name} is not answering." if self.is_slow else None
        )

    def submit_read(self, now: int) -> None:
        is_backing_off = self._error and time.monotonic() < self._submitted_at + _RETRY_SECONDS
        if self.pending_read is None and not is_backing_off:
            self.pending_read = self._thread.submit(self._feed.read, now)
            self._submitted_at, self._requested_ts = time.monotonic(), now

    def poll_result(self) -> ChangeBatch | None:
        if self.pending_read is None or not self.pending_read.done():
            return None
        future, self.pending_read = self.pending_read, None
        try:
            batch = future.result()
        except RECOVERABLE_ERRORS as error:
            previous_error, self._error = self._error, describe_error(error)
            if isinstance(error, MartError | OSError):
                return None
            self._error = f"Source {self.source.name} cannot be read: {self._error}"
            if self._error != previous_error:
                logging.getLogger(__name__).error(self._error)
            # The feed may have advanced past rows that it did not deliver.
            return ChangeBatch(is_rewound=True)
        self.last_read_ts = self._requested_ts
        if batch.data_sessions is not None:
            self.data_sessions = batch.data_sessions
        self._error, self.catch_up_ts = None, batch.catch_up_ts
        times = (rows[table.time] for table, rows in batch.rows.items() if table.time)
        max_ts = self._requested_ts + MAX_CLOCK_SKEW_SECONDS
        past_times = (series.filter(series <= max_ts) for series in times)
        self.last_event_ts = max(self.last_event_ts, get_bounding_window(*past_times).end - 1)
        return batch

    def close(self) -> None:
        self._thread.submit(self._feed.close)
        self._thread.shutdown(wait=False)
