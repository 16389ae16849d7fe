"""Evaluates the rules on live values, from the boards of the real-time engine."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl

from infomart_assets.aggregate.ucce.mapping import DEFAULT, Entities, compute_device_id
from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.opening_hours import has_opening_hours
from infomart_assets.model.reports.alerts import EACH_QUEUE, RULES
from infomart_assets.model.reports.filters import NAME_LOOKUPS
from infomart_assets.model.reports.targets import Targets, get_targets
from infomart_assets.runtime.queue_hours import QueueHours
from infomart_assets.serving.alerts.metrics import LIVE_METRICS, NOW
from infomart_assets.serving.alerts.rules import Rule, RuleReader
from infomart_assets.serving.alerts.states import Measurement, apply_measurements
from resources.windows import QUARTER_HOUR_SECONDS, Window

_MAX_SAMPLE_GAP_SECONDS = 30
"""After a longer time without an evaluation, a breach is not known to have been continuous."""
_ID, _NAME = "SkillTargetID", "EnterpriseName"
_Row = dict[str, Any]


class _Configuration(NamedTuple):
    """What holds for one quarter-hour, unless the options or the skill groups change."""

    rules: list[Rule]
    errors: dict[str, str]
    open_flags: dict[int | None, bool]
    """By skill group id, and None for the centre, which any other id follows."""
    minimum_volumes: dict[str | None, int]
    """Of the targets, by skill group name, and None for the centre."""


def _read_configuration(mart: Mart, skill_groups: Entities, now: int) -> _Configuration:
    options, snapshot = mart.options, mart.lake.take_snapshot()
    rules, errors = RuleReader(options, snapshot, skill_groups).read_rules()
    open_flags: dict[int | None, bool] = {None: True}
    if has_opening_hours(options):
        hours, key = QueueHours.from_snapshot(snapshot, options), pl.col("RESOURCE_KEY")
        queues = (
            snapshot.scan(RESOURCE)
            .filter(NAME_LOOKUPS["queue"].row_filter)
            .select(
                key,
                pl.coalesce(skill_groups.get_listed_id(key), compute_device_id(key)).alias(_ID),
                START_TS=pl.lit(now, pl.Int64),
            )
        )
        flags = hours.with_open_flag(queues.collect()).group_by(_ID).agg(pl.any("is_open"))
        is_centre_open = pl.select(hours.is_open(pl.lit(now, pl.Int64))).item()
        open_flags = dict(flags.rows()) | {None: is_centre_open}
    minimum_volumes = {
        name: get_targets(options, name).minimum_volume
        for name in (None, *skill_groups.names.values())
    }
    live_rules = [rule for rule in rules if rule.is_live]
    return _Configuration(live_rules, errors, open_flags, minimum_volumes)


class LiveRuleEvaluator:
    def __init__(self) -> None:
        self._cached: tuple[object, _Configuration] | None = None
        self._evaluated_at = 0
        self._logged_errors: dict[str, str] = {}

    def evaluate_rules(
        self,
        mart: Mart,
        skill_groups: Entities,
        boards: Mapping[str, pl.DataFrame],
        now: int,
        is_stale: bool,
    ) -> None:
        """Enqueues the alerts that are due. While `is_stale`, no rule fires or clears."""
        if not mart.options.list_sections(RULES):
            return
        cache_key = mart, skill_groups, now // QUARTER_HOUR_SECONDS
        if not self._cached or self._cached[0] != cache_key:
            self._cached = cache_key, _read_configuration(mart, skill_groups, now)
        configuration = self._cached[1]
        for _, error in configuration.errors.items() - self._logged_errors.items():
            logging.getLogger(__name__).error(error)
        self._logged_errors = configuration.errors
        if not configuration.rules:
            return
        is_stale |= abs(now - self._evaluated_at) > _MAX_SAMPLE_GAP_SECONDS
        self._evaluated_at = now
        (centre_row,) = _compute_values(boards["centre"], now)
        centre_row |= {_ID: None, _NAME: None}
        queues = boards["skill_groups"].filter(pl.col(_ID) != DEFAULT)
        rows_by_name: dict[str | None, list[_Row]] = {}
        for row in [centre_row, *_compute_values(queues, now)]:
            row["is_usable"] = not is_stale and configuration.open_flags.get(
                row[_ID], configuration.open_flags[None]
            )
            row["targets"] = Targets(
                service_level_pct=row["service_level_target"],
                abandoned_pct=None,
                asa_s=None,
                aht_s=None,
                wait_max_s=row["TargetWait"],
                minimum_volume=configuration.minimum_volumes.get(row[_NAME], 1),
            )
            rows_by_name.setdefault(row[_NAME], []).append(row)
        apply_measurements(
            mart,
            {
                rule: list(_iter_measurements(rule, rows_by_name, now))
                for rule in configuration.rules
            },
        )


def _compute_values(board: pl.DataFrame, now: int) -> list[_Row]:
    """Returns each row's live values with their volumes, and the wallboard's targets."""
    return (
        board.with_columns(pl.lit(now, pl.Int64).alias(NOW))
        .select(
            pl.col(f"^({_ID}|{_NAME}|TargetWait)$"),
            *(metric.value.alias(name) for name, metric in LIVE_METRICS.items()),
            **{f"{name} volume": metric.volume for name, metric in LIVE_METRICS.items()},
            service_level_target=(pl.col("TargetServiceLevel") * 100).round(9),
        )
        .to_dicts()
    )


def _iter_measurements(
    rule: Rule, rows_by_name: Mapping[str | None, list[_Row]], now: int
) -> Iterator[Measurement]:
    queues: list[str | None] = [*rule.queues] or [None]
    names = filter(None, rows_by_name) if queues == [EACH_QUEUE] else queues
    metric_name, window = rule.metric.name, Window(now, now)
    for name in names:
        for row in (rows := rows_by_name.get(name, [])):
            # Queues of two switches can have the same name.
            scope = f"{name} ({row[_ID]})" if len(rows) > 1 else name or rule.total_label
            value = row[metric_name] if row["is_usable"] else None
            yield Measurement(
                scope, name, window, value, row[f"{metric_name} volume"], row["targets"]
            )
