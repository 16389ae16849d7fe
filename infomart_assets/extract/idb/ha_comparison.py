"""Finds the quarter-hours for which one member of an HA set has more events than the others.

Data sessions record when an ICON was connected, not that each of its rows reached its database. So
the members' rows are counted in SQL, once for each quarter-hour, without being fetched.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from infomart_assets.extract.idb.coverage import Session
from infomart_assets.extract.idb.idb_reader import Idb
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.source_registry import Site
from resources.lake import Snapshot
from resources.state import StateKey
from resources.transaction import Transaction
from resources.windows import DAY, QUARTER_HOUR_SECONDS, Window, merge_windows

_COUNTED_TABLES = (gidb.G_CALL, gidb.G_PARTY, gidb.G_PARTY_HISTORY, gidb.G_AGENT_STATE_HISTORY)
"""ICON's options decide what it stores in other tables, so members may validly differ there."""
_SLOT, _ROWS = pl.col("slot"), pl.col("rows")
_PROGRESS_STATE = StateKey[tuple[int, dict[str, int]]]("compared/{}", (0, {}))
"""The end of the compared window, and `HaComparison.floors`."""


@dataclass
class HaComparison:
    site: Site
    sessions: Mapping[int, Sequence[Session]]
    window: Window
    """The quarter-hours that all members have passed since they were last compared."""
    floors: dict[str, int]
    """For each member and table, an id below which all rows are of earlier times."""
    counts: list[pl.DataFrame] = field(default_factory=list)

    @classmethod
    def create_if_due(
        cls, snapshot: Snapshot, site: Site, sessions: Mapping[int, Sequence[Session]]
    ) -> HaComparison | None:
        if len(site.active) < 2 or len(sessions) < len(site.active):
            return None
        start, floors = snapshot.lake.control.get_state(_get_state_key(site))
        common_end = min(
            max((session.window.end for session in entries), default=0)
            for entries in sessions.values()
        )
        # Rows may be written a little later than the heartbeat that follows them.
        end = common_end // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS - QUARTER_HOUR_SECONDS
        return cls(site, sessions, Window(start, end), floors) if end > start else None

    def count_member_rows(self, member: int, idb: Idb) -> None:
        for table in (table for table in _COUNTED_TABLES if table in idb.readers):
            name = f"{member}/{table.name}"
            counts = idb.readers[table].count_by_quarter_hour(
                self.floors.get(name, 0), self.window.start
            )
            in_window = counts.filter(self.window.contains_time("slot"))
            # A row with a time far in the future must not keep the floor low indefinitely.
            later = counts.filter(
                Window(self.window.end, self.window.end + DAY).contains_time("slot")
            )
            last_first_id = max(in_window["first"], default=self.floors.get(name, 0))
            self.floors[name] = min(later["first"], default=last_first_id)
            self.counts.append(in_window.select(_SLOT, _ROWS, member=member))

    def find_preferred_windows(self, snapshot: Snapshot) -> dict[int, list[Window]]:
        """Returns, by member, the windows where it has more rows than another member and
        the mart.
        """
        if not self.counts:
            return {}
        totals = pl.concat(self.counts).group_by("slot", "member").agg(_ROWS.sum())
        agree = (pl.len() == len(self.sessions)) & (_ROWS.min() == _ROWS.max())
        best = totals.filter(~agree.over("slot")).sort("slot", -_ROWS, "member")
        # An ICON that has just connected adds extra rows for whatever was in progress.
        was_connected = pl.any_horizontal(
            False,
            *(
                (pl.col("member") == key)
                & (window.start < _SLOT)
                & (window.end >= _SLOT + QUARTER_HOUR_SECONDS)
                for key, entries in self.sessions.items()
                for window in _merge_sessions(entries)
            ),
        )
        could_compete = pl.sum_horizontal(
            pl.any_horizontal(
                False, *(window.contains_time("slot") for window in _merge_sessions(entries))
            )
            for entries in self.sessions.values()
        )
        best = best.unique("slot", keep="first").filter(was_connected, could_compete > 1)
        if best.is_empty():
            return {}
        # A purge of the member's IDB may have left it with fewer rows than the mart has extracted.
        best = best.join(self._count_stored_rows(snapshot, best["slot"]), "slot", "left")
        best = best.filter(pl.col("stored").fill_null(0) < _ROWS)
        return {
            member: merge_windows(
                Window(start, start + QUARTER_HOUR_SECONDS)
                for start in best.filter(member=member)["slot"]
            )
            for member in best["member"].unique()
        }

    def save_state(self, transaction: Transaction) -> None:
        transaction.set_state(_get_state_key(self.site), (self.window.end, self.floors))

    def _count_stored_rows(self, snapshot: Snapshot, slots: pl.Series) -> pl.DataFrame:
        window = Window(min(slots), max(slots) + QUARTER_HOUR_SECONDS)
        events = pl.concat(
            snapshot.scan(table, window)
            .filter(pl.col(SOURCE) == self.site.key)
            .select(slot=pl.col(table.time or "") // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS)
            for table in _COUNTED_TABLES
        )
        return events.group_by(_SLOT).len("stored").collect()


def _merge_sessions(sessions: Sequence[Session]) -> list[Window]:
    return merge_windows(session.window for session in sessions)


def _get_state_key(site: Site) -> StateKey[tuple[int, dict[str, int]]]:
    """The name lists the active members, so a changed set is compared from the beginning."""
    return _PROGRESS_STATE.format("+".join(str(member.key) for member in site.active))
