"""Timeouts for the missing side of a link. Only source timestamps are compared."""

from dataclasses import dataclass

import polars as pl

from infomart_assets.model.core import gidb, quality, settings
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.source_registry import list_sites
from infomart_assets.runtime.watermarks import read_watermarks
from resources.lake import Snapshot
from resources.options import Options

_UNUSED, _FAILED = 2, 3
_REMOTE, _STATE = pl.col("REMOTELOCATION").fill_null(""), pl.col("STATE")


@dataclass(frozen=True)
class LinkTimeoutPolicy:
    """Builds predicates on GIDB_G_IS_LINK rows whose other side is missing."""

    options: Options
    unmonitored: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    switch_watermarks: tuple[tuple[str, int], ...] = ()
    """For each switch, the watermark of the site that monitors it."""
    default_watermark: int = 0
    """The watermark of any other switch, which a site with no listed switches may monitor."""
    max_watermark: int = 0

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, options: Options) -> LinkTimeoutPolicy:
        site_watermarks, all_sites = read_watermarks(snapshot), list_sites(snapshot.lake)
        names = snapshot.scan(gidb.GC_SWITCH).select("NAME", DS2_DBID="ID").drop_nulls()
        sessions = snapshot.scan(gidb.DATA_SESSIONS["GCC"]).join(names, "DS2_DBID")
        monitors = sessions.select(SOURCE, "NAME").unique().collect().rows()
        switch_watermarks: dict[str, int] = {}
        unmapped_watermarks, retired = [], set()
        for site in all_sites:
            keys, watermark = (
                {member.key for member in site.members},
                site_watermarks.get(site.key, 0),
            )
            switches = {name for key, name in monitors if key in keys}
            if not site.active:
                retired |= switches
            elif not switches:
                unmapped_watermarks.append(watermark)
            else:
                switch_watermarks |= {
                    switch: max(watermark, switch_watermarks.get(switch, 0)) for switch in switches
                }
        remote_locations = (
            snapshot.scan(quality.REMOTE_LOCATIONS).select("REMOTELOCATION").collect()
        )
        max_watermark = max((site_watermarks.get(site.key, 0) for site in all_sites), default=0)
        return cls(
            options,
            (*options.get(quality.UNMONITORED_SITES), *remote_locations.to_series()),
            tuple(retired - switch_watermarks.keys()),
            tuple(switch_watermarks.items()),
            min(unmapped_watermarks, default=max_watermark),
            max_watermark,
        )

    def is_dangling(self) -> pl.Expr:
        """Whether the other side is expected to exist."""
        is_void = _STATE.is_in((_UNUSED, _FAILED)).fill_null(False)
        return ~is_void & ~_REMOTE.is_in(self.unmonitored)

    def is_waiting(self) -> pl.Expr:
        max_call_seconds = self.options.get(settings.MAX_CALL_DURATION)
        failed_timeout = min(max_call_seconds, self.options.get(quality.FAILED_LINK_TIMEOUT))
        timeout = pl.when(_STATE == _FAILED).then(failed_timeout).otherwise(max_call_seconds)
        switch_watermarks = _REMOTE.replace_strict(
            dict(self.switch_watermarks), default=self.default_watermark, return_dtype=pl.Int64
        )
        initiated = pl.col("INITIATED_TS")
        return (
            (self.is_dangling() | (_STATE.eq_missing(_FAILED) & pl.lit(failed_timeout > 0)))
            & ~_REMOTE.is_in(self.unmonitored + self.retired)
            & (switch_watermarks < initiated + timeout)
            & (initiated + self.options.get(quality.STUCK_THRESHOLD) > self.max_watermark)
        )
