"""Evaluates the rules on report metrics, once for each recent interval."""

from collections.abc import Iterator
from datetime import date, datetime
from functools import cached_property, partial
from itertools import takewhile

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import opening_hours
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.reports.alerts import EACH_QUEUE, RULES
from infomart_assets.model.reports.filters import NAME_LOOKUPS, Filters
from infomart_assets.model.reports.targets import Targets, get_targets
from infomart_assets.runtime.queue_hours import QueueHours
from infomart_assets.runtime.queue_targets import read_offline_media, read_queue_targets
from infomart_assets.serving.alerts import states
from infomart_assets.serving.alerts.interval_completeness import IntervalCompleteness
from infomart_assets.serving.alerts.metrics import TOTAL_BREAKDOWN
from infomart_assets.serving.alerts.rules import Rule, RuleReader
from infomart_assets.serving.alerts.states import Measurement, RuleState
from infomart_assets.serving.reports import registry
from infomart_assets.serving.reports.periods import END, START, ReportRange
from resources.errors import MartError, run_all_steps
from resources.windows import Window


def evaluate_report_rules(mart: Mart, now: int) -> None:
    """Enqueues the alerts that are due. Then raises MartError if any rule is invalid."""
    states.discard_removed_rules(mart)
    if not mart.options.list_sections(RULES):
        return
    evaluation = _Evaluation(mart, now)
    rules, errors = RuleReader(mart.options, evaluation.snapshot).read_rules()
    rule_states = states.read_rule_states(mart, [rule for rule in rules if not rule.is_live])
    run_all_steps(*(partial(evaluation.evaluate_rule, *item) for item in rule_states.items()))
    if errors:
        raise MartError(" ".join(errors.values()))


class _Evaluation:
    def __init__(self, mart: Mart, now: int) -> None:
        self._mart, self._now, self.snapshot = mart, now, mart.lake.take_snapshot()
        self._completeness: dict[str, IntervalCompleteness] = {}
        self._rows_by_request: dict[str, pl.DataFrame] = {}

    def evaluate_rule(self, rule: Rule, state: RuleState) -> None:
        since = max(state["evaluated_until"], self._now - rule.max_age_seconds)
        if not (intervals := self._list_ready_intervals(rule.interval, since)):
            return
        queues: list[str | None] = [*rule.queues] or [None]
        measurements = [
            measurement
            for queue in queues
            for measurement in self._measure_queue(rule, state, queue, intervals)
        ]
        measurements.sort(key=lambda measurement: measurement.window)
        # A cycle that committed meanwhile may have left the rows half rebuilt.
        completeness = IntervalCompleteness(
            self._mart, self._mart.lake.take_snapshot(), rule.interval, self._now
        )
        if all(map(completeness.is_ready, intervals)):
            states.apply_measurements(self._mart, {rule: measurements})

    def _get_day(self, timestamp: int) -> date:
        return datetime.fromtimestamp(timestamp, self._mart.zone).date()

    def _list_ready_intervals(self, level: str, since: int) -> list[Window]:
        """Returns the consecutive intervals that end after `since` and have their data."""
        days = Filters(self._get_day(min(since, self._now)), self._get_day(self._now), level)
        periods = ReportRange(self._mart, self.snapshot, days, None, 1).build_periods(level)
        intervals = map(Window._make, periods.filter(pl.col(END) > since)[START, END].rows())
        if level not in self._completeness:
            self._completeness[level] = IntervalCompleteness(
                self._mart, self.snapshot, level, self._now
            )
        return list(takewhile(self._completeness[level].is_ready, intervals))

    def _measure_queue(
        self, rule: Rule, state: RuleState, queue: str | None, intervals: list[Window]
    ) -> Iterator[Measurement]:
        """`queue` is a name, EACH_QUEUE, or None for the total."""
        metric, rows = rule.metric, self._read_rows(rule, queue, intervals)
        scope = pl.lit(queue or rule.total_label)
        scope_queues = {queue or rule.total_label: queue}
        if queue == EACH_QUEUE:
            scope = pl.format("{} ({})", "queue", "medium")
            # A renamed queue has no rows under its former label, which could never clear.
            scope_queues = {
                label: name
                for label in state["scopes"]
                if (name := label.rpartition(" (")[0]) in self._queue_keys
            }
            scope_queues |= dict(rows.select(scope.alias("scope"), "queue").rows())
        volume = pl.lit(None) if metric.volume is None else metric.volume
        figures = {
            (label, start): (value, volume)
            for label, start, value, volume in rows.with_columns(_scope=scope, _volume=volume)
            .select("_scope", START, metric.value, "_volume")
            .rows()
        }
        empty_figures = (0 if metric.is_additive else None, None if metric.volume is None else 0)
        for label, queue_name in scope_queues.items():
            keys = self._queue_keys.get(queue_name or "", [])
            is_offline = queue == EACH_QUEUE and label.endswith(self._offline_suffixes)
            targets = (
                self._targets[is_offline][keys[0]] if keys else get_targets(self._mart.options)
            )
            for interval in intervals:
                value, call_count = figures.get((label, interval.start), empty_figures)
                if not self._completeness[rule.interval].is_reliable(
                    interval, metric.is_additive
                ) or (metric.is_additive and not self._is_open(rule, keys, interval)):
                    value = None
                yield Measurement(label, queue_name, interval, value, call_count, targets)

    def _read_rows(self, rule: Rule, queue: str | None, intervals: list[Window]) -> pl.DataFrame:
        """Returns the report's rows for the days of `intervals`, without closed time."""
        report = rule.metric.report
        assert report
        has_hours = report.hours and opening_hours.has_opening_hours(self._mart.options)
        filters = Filters(
            first=self._get_day(intervals[0].start),
            last=self._get_day(intervals[-1].start),
            level=rule.interval,
            by="queue" if queue == EACH_QUEUE else TOTAL_BREAKDOWN,
            names=rule.filters | ({"queue": [queue]} if queue and queue != EACH_QUEUE else {}),
            hours="open" if has_hours else None,
        )
        if (request := f"{report.name} {filters}") not in self._rows_by_request:
            parts = registry.run_report(self._mart, report.name, filters).iter_parts()
            self._rows_by_request[request] = pl.concat(parts, how="diagonal_relaxed")
        return self._rows_by_request[request]

    def _is_open(self, rule: Rule, queue_keys: list[int], interval: Window) -> bool:
        """A day must have some open time, and a shorter interval must be entirely open."""
        options = self._mart.options
        if not opening_hours.has_opening_hours(options):
            return True
        if queue_keys:
            windows = self._hours.list_open_windows(pl.Series(queue_keys, dtype=pl.Int32), interval)
        else:
            groups = {name.lower() for name in rule.filters.get("group", ())}
            schedules = [
                opening_hours.OpeningHours.from_options(options, section)
                for name, section in opening_hours.list_group_sections(options).items()
                if name.lower() in groups
            ]
            windows = opening_hours.list_open_windows(schedules or [self._hours.centre], interval)
        return bool(windows) if rule.interval == "day" else windows == [interval]

    @cached_property
    def _hours(self) -> QueueHours:
        return QueueHours.from_snapshot(self.snapshot, self._mart.options)

    @cached_property
    def _targets(self) -> dict[bool, dict[int, Targets]]:
        """By whether the medium is offline, and by RESOURCE_KEY."""
        return {
            is_offline: read_queue_targets(self.snapshot, self._mart.options, is_offline=is_offline)
            for is_offline in (False, True)
        }

    @cached_property
    def _offline_suffixes(self) -> tuple[str, ...]:
        return tuple(f" ({medium})" for medium in read_offline_media(self.snapshot))

    @cached_property
    def _queue_keys(self) -> dict[str, list[int]]:
        """By name, and by the label that a report gives a name which is on several switches."""
        queues = self.snapshot.scan(RESOURCE).filter(NAME_LOOKUPS["queue"].row_filter)
        labels = (pl.format("{} ({})", "RESOURCE_NAME", "SWITCH_NAME"), pl.col("RESOURCE_NAME"))
        keys = pl.concat(queues.group_by(label=label).agg("RESOURCE_KEY") for label in labels)
        return dict(keys.collect().rows())
