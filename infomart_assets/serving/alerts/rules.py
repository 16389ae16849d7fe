"""Reads the [alert-NAME] sections, and validates them against the mart."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from infomart_assets.aggregate.ucce.mapping import DEFAULT, Entities, Mapping
from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.reports import alerts, channels
from infomart_assets.model.reports import options as reports
from infomart_assets.model.reports.filters import NAME_LOOKUPS
from infomart_assets.model.reports.targets import Targets, get_targets, list_queue_sections
from infomart_assets.model.ucce.options import UNLISTED_ID_OFFSET
from infomart_assets.runtime.resource_names import read_former_names
from infomart_assets.serving.alerts.metrics import AlertMetric, get_metric
from infomart_assets.serving.reports.filters import check_applies, list_choices
from infomart_assets.serving.reports.formatting import format_value
from resources.errors import MartError
from resources.lake import Snapshot
from resources.options import Options, format_suggestion
from resources.windows import DAY

_DEFAULT_MAX_AGE_SECONDS = 2 * 3600


class Limit(NamedTuple):
    direction: str
    """`above` or `below`: the side on which a value is in breach."""
    value: float

    def is_breached(self, value: float) -> bool:
        # Rounding removes the floating-point error of a ratio that equals the limit.
        value = round(value, 9)
        return value > self.value if self.direction == "above" else value < self.value


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    metric: AlertMetric
    interval: str
    queues: list[str]
    """Each is evaluated separately. Empty for the total, or [EACH_QUEUE]."""
    filters: dict[str, list[str]]
    """The names of each kind other than `queue`."""
    limit: Limit | None
    """None if the target applies."""
    minimum_volume: int | None
    fire_after_seconds: int
    clear_after_seconds: int
    max_age_seconds: int
    channels: list[str]

    @property
    def is_live(self) -> bool:
        return self.metric.report is None

    @property
    def total_label(self) -> str:
        return ", ".join(name for names in self.filters.values() for name in names) or "the centre"

    def get_limit(self, targets: Targets) -> Limit | None:
        if self.limit or not (field := self.metric.target_field):
            return self.limit
        direction = "below" if field == "service_level_pct" else "above"
        return None if (target := getattr(targets, field)) is None else Limit(direction, target)

    def get_minimum_volume(self, targets: Targets) -> int:
        if self.minimum_volume is not None:
            return self.minimum_volume
        return (
            0 if self.metric.is_additive or self.metric.volume is None else targets.minimum_volume
        )

    def describe_condition(self) -> str:
        limit = "misses the target"
        if self.limit:
            limit = f"{self.limit.direction} {format_value(self.limit.value, self.metric.unit)}"
        queues = "each queue" if self.queues == [alerts.EACH_QUEUE] else ", ".join(self.queues)
        period = "live" if self.is_live else f"per {self.interval}"
        duration = f", for {self.fire_after_seconds:,} s" if self.fire_after_seconds else ""
        return f"{self.metric.title} {limit} in {queues or self.total_label}, {period}{duration}"


class RuleReader:
    def __init__(
        self, options: Options, snapshot: Snapshot, skill_groups: Entities | None = None
    ) -> None:
        """`skill_groups` are those of the live service, which the mart may not have yet."""
        self._options, self._snapshot, self._live_skill_groups = options, snapshot, skill_groups
        self._names_by_kind: dict[str, list[str]] = {}

    def read_rules(self) -> tuple[list[Rule], dict[str, str]]:
        """Returns the valid rules, and the error of each other one by its section."""
        rules, errors = [], {}
        for section in self._options.list_sections(alerts.RULES):
            try:
                rules.append(self._read_rule(section))
            except MartError as error:
                errors[section] = f"[{section}] is refused: {error}"
        return rules, errors

    def check_partial_rule(self, section: str) -> None:
        """Validates the options that `section` has so far, which need not make a whole rule."""
        channels.parse_section_name(section, alerts.RULES)
        self._read_channels(section)
        if self._options.get(alerts.METRIC, section):
            metric = self._read_metric(section)
            self._read_scope(section, metric)
            self._read_limit(section, metric)
            return
        get_metric("waiting_now", self._options.get(alerts.REPORT, section))
        self._read_scope(section, None)

    def _read_rule(self, section: str) -> Rule:
        options, name = self._options, channels.parse_section_name(section, alerts.RULES)
        metric = self._read_metric(section)
        scope, limit = self._read_scope(section, metric), self._read_limit(section, metric)
        interval = options.get(alerts.INTERVAL, section)
        if (max_age_seconds := options.get(alerts.MAX_AGE, section)) is None:
            # A file source reports past midnight only with the next day's first call.
            max_age_seconds = DAY if interval == "day" else _DEFAULT_MAX_AGE_SECONDS
        rule = Rule(
            name=name,
            metric=metric,
            interval=interval,
            queues=scope.pop("queue", []),
            filters=scope,
            limit=limit,
            minimum_volume=options.get(alerts.MINIMUM_VOLUME, section),
            fire_after_seconds=options.get(alerts.FIRE_AFTER, section),
            clear_after_seconds=options.get(alerts.CLEAR_AFTER, section),
            max_age_seconds=max_age_seconds,
            channels=self._read_channels(section),
        )
        queues = [None, *(list_queue_sections(options) if rule.queues else ())]
        if not any(rule.get_limit(get_targets(options, queue)) for queue in queues):
            raise MartError(f"{metric.name} has no target. Set `above` or `below`.")
        if rule.minimum_volume and metric.volume is None:
            raise MartError(f"The report of {metric.name} has no count for `minimum-volume`.")
        return rule

    def _read_metric(self, section: str) -> AlertMetric:
        if not (name := self._options.get(alerts.METRIC, section)):
            raise MartError("It needs a `metric`, such as service_level_pct or waiting_now.")
        return get_metric(name, self._options.get(alerts.REPORT, section))

    def _read_channels(self, section: str) -> list[str]:
        channel_names = self._options.get(alerts.NOTIFY, section)
        for channel in channel_names:
            channels.get_channel_section(self._options, channel)
        return channel_names

    def _read_limit(self, section: str, metric: AlertMetric) -> Limit | None:
        quantities = {
            option.name: quantity
            for option in (alerts.ABOVE, alerts.BELOW)
            if (quantity := self._options.get(option, section))
        }
        if len(quantities) > 1:
            raise MartError("A rule has `above` or `below`, not both.")
        if not quantities:
            return None
        direction, (number, suffix) = quantities.popitem()
        suffixes = {"percent": ["%"], "seconds": list(alerts.SECONDS_BY_UNIT)}.get(metric.unit, [])
        if suffix and suffix not in suffixes:
            raise MartError(f"{metric.name} is not measured in {suffix}.")
        if metric.unit == "percent" and 0 < number < 1 and not suffix:
            raise MartError(f"{number:g} is ambiguous. Write {number * 100:g}% or {number:g}%.")
        return Limit(direction, number * alerts.SECONDS_BY_UNIT.get(suffix, 1))

    def _read_scope(self, section: str, metric: AlertMetric | None) -> dict[str, list[str]]:
        """Returns the names of each kind, as the mart spells them."""
        scope = {}
        for kind, option in alerts.SCOPES.items():
            if not (value := self._options.get(option, section)):
                continue
            if metric:
                report = metric.report
                kinds = report.get_filter_kinds(self._options) if report else ["queue"]
                check_applies(kind, kinds, metric.name)
            if kind == "queue" and value == alerts.EACH_QUEUE:
                if metric and metric.report and "queue" not in metric.report.breakdowns:
                    raise MartError(f"{metric.report.name} has no rows by queue. Name the queues.")
                scope[kind] = [value]
            else:
                scope[kind] = self._resolve_names(kind, value, metric)
        return scope

    def _resolve_names(self, kind: str, value: str, metric: AlertMetric | None) -> list[str]:
        choices = {name: name for name in self._list_names(kind)}
        if kind == "queue" and not (metric and metric.report):
            choices = self._skill_group_names | ({} if metric else choices)
        # A name may contain a comma.
        names = [value] if value in choices else alerts.split_names(value)
        # A mart without any queue has loaded nothing to compare the names with.
        if not self._list_names("queue") and self._live_skill_groups is None:
            return names
        by_folded_name = {name.casefold(): choice for name, choice in choices.items()}
        for name in names:
            if name.casefold() not in by_folded_name:
                raise MartError(f"There is no {kind} {name!r}.{format_suggestion(name, choices)}")
        return list(
            dict.fromkeys(choices.get(name, by_folded_name[name.casefold()]) for name in names)
        )

    def _list_names(self, kind: str) -> list[str]:
        if kind not in self._names_by_kind:
            self._names_by_kind[kind] = list(list_choices(self._snapshot, NAME_LOOKUPS[kind]))
        return self._names_by_kind[kind]

    @cached_property
    def _skill_group_names(self) -> dict[str, str]:
        """The name on the wallboard, by that name and by a queue's own if it shows an alias."""
        resources = self._snapshot.scan(RESOURCE).collect()
        skill_groups = (
            self._live_skill_groups
            or Mapping.from_resources(
                self._options, resources, read_former_names(self._snapshot)
            ).skill_groups
        )
        aliases = {
            name: alias
            for key, name in resources["RESOURCE_KEY", "RESOURCE_NAME"].rows()
            if key > 0 and name and (alias := skill_groups.names.get(key + UNLISTED_ID_OFFSET))
        }
        return aliases | {
            name: name for number, name in skill_groups.names.items() if number != DEFAULT
        }


def read_rules(mart: Mart) -> tuple[list[Rule], dict[str, str]]:
    return RuleReader(mart.options, mart.lake.take_snapshot()).read_rules()


def check_rule_option(mart: Mart, section: str, name: str, value: str) -> None:
    """Rejects an option `value` that would make a rule invalid. Clearing one is always allowed."""
    option = mart.options.find(section, name)
    if option.section == channels.CHANNELS:
        channels.parse_section_name(section, channels.CHANNELS)
    if option is reports.NOTIFY:
        for channel in option.parse(value):
            channels.get_channel_section(mart.options, channel)
    if option.section == alerts.RULES and value:
        changed_options = Options(mart.options.declared, mart.options.configured)
        changed_options.set(section, name, value)
        RuleReader(changed_options, mart.lake.take_snapshot()).check_partial_rule(section)
