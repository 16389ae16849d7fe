"""Accumulates the segments of recent calls, and the totals of the day's earlier calls."""

from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.aggregate.ucce.totals import compute_totals
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.ucce.columns import AGENT_ID, GROUP_ID, MEDIUM_ID
from infomart_assets.model.ucce.periods import HALF_HOUR
from infomart_assets.model.ucce.realtime_measures import CALL_TYPES, SKILL_GROUPS, RealTimeMeasures
from infomart_assets.model.ucce.realtime_periods import HALF, TO_5, TODAY, get_period_windows
from resources.windows import Window

Frames = dict[str, pl.DataFrame]
"""The call segment frames by name, and `phases`. Each row has its interaction's `owner`."""
MEMBER = [AGENT_ID, GROUP_ID, MEDIUM_ID]
_START = pl.col(PERIOD_KEY)


def _compute_totals(
    frames: Frames, counts: RealTimeMeasures, window: Window, step: int | None
) -> pl.DataFrame:
    parts = ((frames[name], measures) for name, measures in counts.measures.items())
    return compute_totals(parts, [counts.key], window, step)


class IntradayAccumulator:
    """Accumulates the calls of the sources in one time zone."""

    def __init__(self, zone: ZoneInfo) -> None:
        self._zone = zone
        self.frames: Frames = {}
        self._compacted: dict[str, pl.DataFrame] = {}
        self._members = pl.DataFrame(
            schema={**dict.fromkeys(MEMBER, pl.Int32), "offered_at": pl.Int64}
        )

    def replace_segments(self, owners: pl.Series, new: Frames) -> None:
        """Replaces the segments of `owners` with `new`."""
        is_kept = ~pl.col("owner").is_in(owners.implode())
        self.frames = {
            name: pl.concat([self.frames.get(name, rows).filter(is_kept), rows], rechunk=True)
            for name, rows in new.items()
        }
        self._members = self._members.vstack(
            new["agents"].select(self._members.columns).cast(self._members.schema)
        )

    def compact_totals(self, owners: pl.Series, now: int) -> None:
        """Reduces the segments of `owners` to totals: the current half-hour, and the rest
        of today.
        """
        windows = get_period_windows(now, self._zone)
        members = self._members.group_by(MEMBER).max()
        self._members = members.filter(pl.col("offered_at") >= windows[TODAY].start).rechunk()
        if not self.frames or owners.is_empty():
            return
        is_expired = pl.col("owner").is_in(owners.implode())
        expired = {name: rows.filter(is_expired) for name, rows in self.frames.items()}
        self.frames = {name: rows.filter(~is_expired) for name, rows in self.frames.items()}
        period = pl.when(_START >= windows[HALF].start).then(_START).otherwise(windows[TODAY].start)
        for counts in (CALL_TYPES, SKILL_GROUPS):
            new = _compute_totals(expired, counts, windows[TODAY], HALF_HOUR)
            combined = pl.concat([self._compacted.get(counts.key, new.clear()), new])
            today_rows = combined.filter(_START >= windows[TODAY].start)
            self._compacted[counts.key] = today_rows.group_by(
                period.alias(PERIOD_KEY), counts.key
            ).sum()

    def compute_sums(self, counts: RealTimeMeasures, now: int) -> list[pl.DataFrame]:
        """Returns partial sums, to be aggregated by `suffix` and key."""
        if not self.frames:
            return []
        windows = get_period_windows(now, self._zone)
        day = _compute_totals(self.frames, counts, windows[TODAY], HALF_HOUR)
        if counts.key in self._compacted:
            day = pl.concat([day, self._compacted[counts.key].select(day.columns)])
        parts = {suffix: day.filter(_START >= windows[suffix].start) for suffix in (HALF, TODAY)}
        if TO_5 in counts.suffixes:
            parts[TO_5] = _compute_totals(self.frames, counts, windows[TO_5], None)
        return [
            rows.drop(PERIOD_KEY).with_columns(suffix=pl.lit(suffix))
            for suffix, rows in parts.items()
        ]

    def get_members(self, configured: pl.DataFrame, now: int) -> pl.DataFrame:
        """Returns the agents who had a call from a skill group today, and have not left
        it since.
        """
        midnight, offered = get_period_windows(now, self._zone)[TODAY].start, pl.col("offered_at")
        calls = self._members.filter(offered >= midnight)
        left = configured.filter(pl.col("END_TS").is_between(midnight, now))
        if len(left):
            last = left.group_by(MEMBER).agg(pl.max("END_TS"))
            calls = calls.join(last, MEMBER, "left").filter(offered > pl.col("END_TS").fill_null(0))
        return calls.select(MEMBER)
