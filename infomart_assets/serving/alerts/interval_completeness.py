"""Decides which report intervals have all their data, well before they are final."""

import polars as pl

from infomart_assets.aggregate.raa.pending_work import list_entries
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import LEVELS
from infomart_assets.model.core.quality import DELAYED_THRESHOLD, FINALITY, GAPS
from infomart_assets.runtime.applied_options import has_unapplied_options
from infomart_assets.runtime.provisional_periods import get_stale_windows
from infomart_assets.runtime.watermarks import read_watermarks
from infomart_assets.serving.status.health import DISABLED, get_source_health
from resources.control_tables import CTL_PENDING
from resources.lake import Snapshot
from resources.windows import ALL_TIME, Window

_OPEN_CALL_WAIT_SECONDS = 900
"""How long an interval waits for its calls to end. An e-mail can stay open for days."""


class IntervalCompleteness:
    def __init__(self, mart: Mart, snapshot: Snapshot, level: str, now: int) -> None:
        watermarks = read_watermarks(snapshot)
        self._data_end = min(max(watermarks.values(), default=0), now)
        self._delay_seconds = mart.options.get(DELAYED_THRESHOLD)
        polled_watermarks = (
            health.watermark or watermarks.get(health.source.key)
            for health in get_source_health(mart)
            if health.state not in (None, DISABLED)
        )
        self._unreported = [Window(ts, ALL_TIME.end) for ts in polled_watermarks if ts]
        self._gaps = _list_windows(snapshot.scan(GAPS))
        is_open = pl.col("REASON").str.contains("open interactions")
        self._open_calls = _list_windows(snapshot.scan(FINALITY).filter(is_open))
        pending = mart.control.read_frame(CTL_PENDING)["STAGE", "START_TS", "END_TS"].rows()
        # A coarser level can be delayed by an option, and so be pending at all times.
        unused_levels = set(LEVELS) - {"SUBHR", "HOUR", level.upper()}
        unused_stages = {
            entry.stage for entry in list_entries(mart) if entry.work.level in unused_levels
        }
        self._unbuilt = get_stale_windows(
            mart.options,
            [(stage, Window(*bounds)) for stage, *bounds in pending if stage not in unused_stages],
        )
        if has_unapplied_options(mart):
            self._unbuilt = [ALL_TIME]

    def is_ready(self, interval: Window) -> bool:
        """Returns False while data for `interval` is still expected."""
        elapsed_seconds = self._data_end - interval.end
        awaited = [
            *self._unbuilt,
            *(self._unreported if elapsed_seconds < self._delay_seconds else ()),
            *(self._open_calls if elapsed_seconds < _OPEN_CALL_WAIT_SECONDS else ()),
        ]
        return elapsed_seconds >= 0 and not any(map(interval.overlaps, awaited))

    def is_reliable(self, interval: Window, is_additive: bool) -> bool:
        """A source that is absent for all of `interval` distorts sums, but no other's average."""
        outages = filter(interval.overlaps, (*self._gaps, *self._unreported))
        return all(
            not is_additive and outage.start <= interval.start and outage.end >= interval.end
            for outage in outages
        )


def _list_windows(rows: pl.LazyFrame) -> list[Window]:
    return list(map(Window._make, rows.select("START_TS", "END_TS").collect().rows()))
