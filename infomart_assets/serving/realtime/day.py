"""The state of the current day, updated incrementally from the live feeds."""

from concurrent.futures import wait
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.gidb import G_AGENT_STATE_HISTORY, G_CALL
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.settings import MAX_CALL_DURATION
from infomart_assets.model.ucce import realtime_measures, realtime_tables
from infomart_assets.model.ucce.realtime_periods import RETENTION_SECONDS, TODAY, get_period_windows
from infomart_assets.runtime.source_registry import Source
from infomart_assets.serving.realtime import call_segments, calls
from infomart_assets.serving.realtime import realtime_rows as boards
from infomart_assets.serving.realtime.dimension_cache import DimensionCache
from infomart_assets.serving.realtime.feed_selection import FeedPlan
from infomart_assets.serving.realtime.feeds.feed import ChangeBatch, FeedWorker, is_open
from infomart_assets.serving.realtime.intraday_accumulator import IntradayAccumulator
from infomart_assets.serving.realtime.presence import PresenceTracker
from resources.windows import DAY, get_bounding_window

_READ_TIMEOUT_SECONDS, _COMPACT_INTERVAL_SECONDS = 0.5, 30


class DayState:
    def __init__(self, mart: Mart, plan: FeedPlan, now: int) -> None:
        self.mart, self.plan = mart, plan
        self.dimensions = DimensionCache(mart)
        self.needs_replay = False
        """Whether rows have arrived that can only be applied by replaying the day."""
        self.has_stale_keys = False
        self.watermark = self._compacted_until = self._get_start_ts(now)
        """The time before which every responsive source has been read."""
        self.feeds: list[FeedWorker] = plan.open_feeds(mart, self.watermark)
        self._records = plan.load_stream_records(mart, self.watermark)
        self._calls, self._presence = calls.RecentCalls(mart.options), PresenceTracker(mart.options)
        self._accumulators = {zone: IntradayAccumulator(zone) for zone in plan.zones.values()}
        self.stored_accumulators: list[IntradayAccumulator] = []
        """Accumulators of the calls that only the mart's batch cycle reads."""
        self.frozen_times: dict[int, int] = {}
        """By the key of each stale source: the time at which its waits stop."""

    def close(self) -> None:
        for feed in self.feeds:
            feed.close()

    def _get_start_ts(self, now: int) -> int:
        """Returns a time early enough to include the calls that were active at midnight."""
        zones: set[ZoneInfo] = {self.mart.zone, *self.plan.zones.values()}
        midnight = min(get_period_windows(now, zone)[TODAY].start for zone in zones)
        return midnight - max(self.mart.options.get(MAX_CALL_DURATION), RETENTION_SECONDS)

    @property
    def is_caught_up(self) -> bool:
        return all(feed.catch_up_ts is None or feed.problem for feed in self.feeds)

    @property
    def accumulators(self) -> list[IntradayAccumulator]:
        return [*self._accumulators.values(), *self.stored_accumulators]

    @property
    def has_recent_calls(self) -> bool:
        """Whether a value can change with elapsed time alone."""
        return any(
            len(rows) for accumulator in self.accumulators for rows in accumulator.frames.values()
        )

    def has_waiting_calls(self, source: Source, now: int) -> bool:
        is_waiting = (pl.col(SOURCE) == source.key) & is_open("left_at", now)
        frames = (
            accumulator.frames.get("call_types") for accumulator in self._accumulators.values()
        )
        return any(rows.select(is_waiting.any()).item() for rows in frames if rows is not None)

    def update_dimensions(self, new_cache: DimensionCache) -> None:
        """Switches to `new_cache`, or sets `has_stale_keys` if counted rows would need
        other keys.
        """
        before, after = self.dimensions.names.mapping, new_cache.names.mapping
        if (
            self.dimensions.is_provisional
            or self.plan.logs
            or before.call_types.ids_by_device != after.call_types.ids_by_device
            or before.skill_groups.ids_by_device != after.skill_groups.ids_by_device
        ):
            self.has_stale_keys, self.dimensions.version = True, new_cache.version
        else:
            self.dimensions = new_cache

    def poll_feeds(self, now: int) -> bool:
        """Applies the feeds' new rows, and returns whether there were any."""
        for feed in self.feeds:
            # Sources catch up in lockstep, so that the rows of a multi-source call arrive together.
            if feed.catch_up_ts is None or feed.catch_up_ts <= self.watermark:
                feed.submit_read(now)
        wait(
            [feed.pending_read for feed in self.feeds if feed.pending_read and feed.is_responsive],
            _READ_TIMEOUT_SECONDS,
        )
        batches = [batch for feed in self.feeds if (batch := feed.poll_result())]
        feed_watermarks = (
            feed.catch_up_ts
            for feed in self.feeds
            if feed.catch_up_ts is not None and not feed.problem
        )
        self.watermark = min(feed_watermarks, default=now)
        for batch in batches:
            self._apply_batch(batch, now)
        if facts := self._calls.rebuild(self.dimensions.keys, self.watermark, now):
            frames = call_segments.build_from_calls(facts, self.dimensions.names.mapping, now)
            for zone, accumulator in self._accumulators.items():
                keys = [key for key, source_zone in self.plan.zones.items() if source_zone is zone]
                zone_frames = {
                    name: rows.filter(pl.col(SOURCE).is_in(keys)) for name, rows in frames.items()
                }
                accumulator.replace_segments(facts.calls["CALLID"], zone_frames)
        return any(batch.rows for batch in batches)

    def _apply_batch(self, batch: ChangeBatch, now: int) -> None:
        self.needs_replay |= batch.is_rewound
        if not (rows := batch.rows):
            return
        if (states := rows.get(G_AGENT_STATE_HISTORY)) is not None:
            # A state with a far-future timestamp would mask all the agent's later states.
            rows = rows | {G_AGENT_STATE_HISTORY: states.filter(pl.col("ADDED_TS") < now + DAY)}
        start = self._get_start_ts(now)
        for table in rows.keys() & calls.TABLES if not batch.is_complete else ():
            times = pl.max_horizontal(column for column in (table.time, table.end) if column)
            is_late = times.is_between(start, self._compacted_until, closed="left")
            self.needs_replay |= rows[table].select(is_late.any()).item()
        if G_CALL in rows:
            # Such a call may be among the totals already, as when a redundant IDB delivers it.
            old = self._calls.filter_untracked(rows[G_CALL]).filter(
                pl.col("CREATED_TS") < self._compacted_until
            )
            self.needs_replay |= get_bounding_window(old["CREATED_TS"]).end > start
            ended = old.drop_nulls("TERMINATED_TS")
            rows = rows | {
                G_CALL: rows[G_CALL].join(ended, "CALLID", "anti", maintain_order="left")
            }
        self.dimensions.apply_configuration(rows)
        self._calls.add_rows(rows, self.watermark, batch.is_complete)
        self._presence.apply_rows(rows, self.dimensions, batch.is_complete)
        for table, new in rows.items():
            if table.name in self._records:
                self._records[table.name].upsert_rows(new, start)

    @property
    def is_compaction_due(self) -> bool:
        return (
            self.watermark - RETENTION_SECONDS >= self._compacted_until + _COMPACT_INTERVAL_SECONDS
        )

    def compact_totals(self, now: int) -> None:
        """Reduces the expired calls to totals."""
        expired_ids = self._calls.evict_expired(self.watermark)
        for accumulator in self._accumulators.values():
            accumulator.compact_totals(expired_ids, now)
        self._presence.evict_ended_sessions(self.watermark)
        self._compacted_until = max(self._compacted_until, self.watermark - RETENTION_SECONDS)

    def build_boards(self, now: int, all_measures: bool) -> dict[str, pl.DataFrame]:
        """Returns rows by board name.

        `all_measures` adds the measures that only the tables store.
        """
        names, accumulators = self.dimensions.names, self.accumulators
        type_measures = (
            realtime_measures.CALL_TYPES if all_measures else realtime_measures.PUSHED_CALL_TYPES
        )
        group_measures = (
            realtime_measures.SKILL_GROUPS
            if all_measures
            else realtime_measures.PUSHED_SKILL_GROUPS
        )
        agents = boards.build_agent_rows(names, accumulators, self._presence.get_agent_states(now))
        call_types = boards.build_call_type_rows(
            names, accumulators, type_measures, now, self.frozen_times
        )
        streams = (records.build_board(now, self.mart.zone) for records in self._records.values())
        return {
            "agents": agents,
            "call_types": call_types,
            "skill_groups": boards.build_skill_group_rows(
                names, accumulators, group_measures, agents, now
            ),
            "centre": boards.build_centre_row(names, call_types, agents, type_measures),
            "streams": pl.concat(
                [realtime_tables.STREAM_REAL_TIME.create_empty().drop("DateTime"), *streams]
            ),
        }
