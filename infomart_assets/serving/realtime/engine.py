"""Maintains a mart's real-time state, and replays the day alongside it when necessary."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import polars as pl

from infomart_assets.aggregate.ucce.mapping import Entities
from infomart_assets.mart import OPTIONS_FILE, Mart
from infomart_assets.model.ucce.realtime_options import REFRESH
from infomart_assets.model.ucce.realtime_periods import SLIDE_SECONDS
from infomart_assets.runtime.failures import RECOVERABLE_ERRORS, describe_error
from infomart_assets.serving.alerts.live_rules import LiveRuleEvaluator
from infomart_assets.serving.delivery.dispatch import start_deliveries
from infomart_assets.serving.realtime import dimension_cache, stored_calls, table_writer
from infomart_assets.serving.realtime.day import DayState
from infomart_assets.serving.realtime.dimension_cache import DimensionCache
from infomart_assets.serving.realtime.feed_selection import FeedPlan
from infomart_assets.serving.realtime.freshness import FreshnessTracker
from infomart_assets.serving.realtime.intraday_accumulator import IntradayAccumulator
from infomart_assets.serving.realtime.update import Row, Status, Update

_MART_POLL_SECONDS, _PUSH_SECONDS = 5, 2
_REPLAY_BACKOFF_FACTOR = 10
"""Replaying the day takes at most 1 / _REPLAY_BACKOFF_FACTOR of the elapsed time."""
_KEYS = {
    "agents": ("SkillTargetID", "MRDomainID"),
    "call_types": ("CallTypeID",),
    "skill_groups": ("SkillTargetID",),
    "centre": ("EnterpriseName",),
    "streams": ("EnterpriseName", "Measure"),
}
_TABLE_ONLY_COLUMNS = ("RouterCallsQNowTime", "AvgRouterDelayQNow")
"""These change every second while a call waits, so they are not pushed to clients."""


class Engine:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._cached_mart: tuple[bytes, Mart] | None = None
        self.day: DayState | None = None
        self._next_day: DayState | None = None
        self._replay_start = self._next_replay_at = 0.0
        self._polled_at = self._compacted_at = self._written_at = self._pushed_at = 0
        self._sent_digests: dict[str, pl.DataFrame] = {}
        self._stored: tuple[object, list[IntradayAccumulator]] = None, []
        self._executor = ThreadPoolExecutor(3)
        self._write_future: Future[None] | None = None
        self._load_future: Future[None] | None = None
        self._alert_future: Future[None] | None = None
        self._alerted_at, self._rule_evaluator = 0, LiveRuleEvaluator()
        self._boards: dict[str, pl.DataFrame] = {}
        self._is_stale = True
        self._task_errors: dict[str, str] = {}
        self._freshness = FreshnessTracker()

    def close(self) -> None:
        self._executor.shutdown()
        for day in filter(None, (self.day, self._next_day)):
            day.close()

    @property
    def is_catching_up(self) -> bool:
        return self._next_day is not None

    def compute_update(self, now: int) -> Update:
        if abs(now - self._polled_at) >= _MART_POLL_SECONDS:
            self._polled_at = now
            self._run_task("look", self._poll_mart, now)
        has_changed = bool(self.day and self.day.poll_feeds(now))
        if self._next_day:
            self._next_day.poll_feeds(now)
            if self._next_day.is_compaction_due:
                self._next_day.compact_totals(now)
            if self._next_day.is_caught_up and (self.day or not self._is_loading):
                self._activate_day(self._next_day)
                has_changed = True
        if not self.day:
            return Update(self._build_status(now))
        self.day.stored_accumulators = self._stored[1]
        is_due = abs(now - self._pushed_at) >= (
            _PUSH_SECONDS if self.day.has_recent_calls else SLIDE_SECONDS
        )
        update = Update(self._build_status(now))
        self._is_stale = bool(update.status.problems) or not (
            self.day.feeds and self.day.is_caught_up
        )
        if has_changed or is_due:
            self._pushed_at, self._boards = now, self.day.build_boards(now, all_measures=False)
            for name, rows in self._boards.items():
                update.rows[name], update.removed_ids[name] = self._diff_board(name, rows)
        return update

    def run_deferred_tasks(self, now: int) -> None:
        """Compacts or writes tables after an update is sent, so a slow database delays no
        client.
        """
        self._alert_when_due(now)
        if self.day and self.day.is_compaction_due:
            self.day.compact_totals(now)
            self._compacted_at = now
        # Compacting and writing within the same second would add noticeable latency.
        elif abs(now - self._compacted_at) > 1:
            self._write_when_due(now)

    def _alert_when_due(self, now: int) -> None:
        """Evaluates the live rules once a second, in a thread, since that may await a lock."""
        is_running = self._alert_future and not self._alert_future.done()
        if not (self.day and self._cached_mart) or is_running or now == self._alerted_at:
            return
        self._alerted_at, skill_groups = now, self.day.dimensions.names.mapping.skill_groups
        arguments = (self._cached_mart[1], skill_groups, self._boards, now, self._is_stale)
        self._alert_future = self._executor.submit(
            self._run_task, "alerts", self._send_alerts, *arguments
        )

    def _send_alerts(
        self,
        mart: Mart,
        skill_groups: Entities,
        boards: dict[str, pl.DataFrame],
        now: int,
        is_stale: bool,
    ) -> None:
        try:
            self._rule_evaluator.evaluate_rules(mart, skill_groups, boards, now, is_stale)
        finally:
            start_deliveries(mart)

    def _write_when_due(self, now: int) -> None:
        if self._write_future:
            if not self._write_future.done():
                return
            self._write_future.result()
        if self.day and abs(now - self._written_at) >= self.day.mart.options.get(REFRESH):
            self._written_at, boards = now, self.day.build_boards(now, all_measures=True)
            arguments = (self.day.mart, boards, self._build_status(now))
            self._write_future = self._executor.submit(
                self._run_task, "write", table_writer.write_realtime_tables, *arguments
            )

    def _run_task(self, task_name: str, task: Callable[..., None], *arguments: object) -> None:
        try:
            task(*arguments)
        except RECOVERABLE_ERRORS as error:
            if (description := describe_error(error)) != self._task_errors.get(task_name):
                logging.getLogger(__name__).error(description)
            self._task_errors[task_name] = description
        else:
            self._task_errors.pop(task_name, None)

    def _poll_mart(self, now: int) -> None:
        """Checks the mart for changes made by its batch cycle or its operator."""
        mart = self._get_mart()
        plan, snapshot = FeedPlan.from_mart(mart), mart.lake.take_snapshot()
        if self.day and self.day.dimensions.version != dimension_cache.get_dimension_version(
            snapshot
        ):
            self.day.update_dimensions(DimensionCache(mart))
        if not self._next_day and self._needs_replay(plan):
            self._next_day, self._replay_start = DayState(mart, plan, now), time.monotonic()
        cache_key = plan, stored_calls.get_facts_version(snapshot)
        if cache_key != self._stored[0] and not self._is_loading:
            if self._load_future:
                self._load_future.result()
            self._load_future = self._executor.submit(
                self._run_task, "load", self._load_stored_calls, mart, cache_key, now
            )

    def _needs_replay(self, plan: FeedPlan) -> bool:
        if not self.day or self.day.plan != plan:
            return True
        is_backoff_over = time.monotonic() >= self._next_replay_at
        return is_backoff_over and (self.day.needs_replay or self.day.has_stale_keys)

    def _get_mart(self) -> Mart:
        text = (self._home / OPTIONS_FILE).read_bytes()
        if not self._cached_mart or text != self._cached_mart[0]:
            self._cached_mart = text, Mart(self._home)
        return self._cached_mart[1]

    @property
    def _is_loading(self) -> bool:
        return bool(self._load_future and not self._load_future.done())

    def _load_stored_calls(
        self, mart: Mart, cache_key: tuple[FeedPlan, list[str]], now: int
    ) -> None:
        self._stored = cache_key, stored_calls.load_accumulators(mart, cache_key[0], now)

    def _activate_day(self, day: DayState) -> None:
        if self.day:
            self.day.close()
        self.day, self._next_day = day, None
        self._next_replay_at = self._replay_start + _REPLAY_BACKOFF_FACTOR * (
            time.monotonic() - self._replay_start
        )

    def _diff_board(self, name: str, rows: pl.DataFrame) -> tuple[list[Row], list[str]]:
        rows = rows.drop(_TABLE_ONLY_COLUMNS, strict=False)
        digests = rows.select(_KEYS[name]).with_columns(digest=rows.hash_rows())
        sent, self._sent_digests[name] = self._sent_digests.get(name, digests.clear()), digests
        changed = rows.filter(~digests["digest"].is_in(sent["digest"].implode()))
        removed = sent.join(digests, _KEYS[name], "anti")
        key = pl.concat_str(_KEYS[name], separator="/")
        return changed.with_columns(id=key).to_dicts(), removed.select(key).to_series().to_list()

    def _build_status(self, now: int) -> Status:
        errors = list(dict(self._task_errors).values())
        if not self.day:
            return Status(now, "UTC", errors or ["Reading today's calls."], [])
        problems, notes, frozen_times = self._freshness.check_feeds(self.day, now)
        self.day.frozen_times = frozen_times
        frozen_at = max(frozen_times.values(), default=0) or None
        status = Status(now, self.day.mart.zone.key, problems, errors + notes, frozen_at)
        if self.day.needs_replay:
            status.notes.append("Rows have come late, and today's totals are being counted again.")
        if not self.day.feeds:
            status.notes.append("No source is followed live. Figures are those of the last cycle.")
        return status
