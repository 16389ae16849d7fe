"""Applies measurements to the stored state of the rules, and enqueues a message for each change.

A change and its message are one transaction, so no restart or second process repeats either.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypedDict

from infomart_assets.mart import Mart, read_options
from infomart_assets.model.reports.alerts import EACH_QUEUE, RULES
from infomart_assets.model.reports.targets import Targets
from infomart_assets.serving.alerts.rules import Rule
from infomart_assets.serving.delivery.destinations import list_destinations
from infomart_assets.serving.delivery.history import enqueue_message
from infomart_assets.serving.delivery.message import Message, build_page_url
from infomart_assets.serving.reports.formatting import format_value
from resources.control import lock_counters, read_state, write_state
from resources.state import StateKey
from resources.windows import Window

FIRING, CLEARED = "firing", "cleared"


class Measurement(NamedTuple):
    scope: str
    """The label of a queue, or of the rule's total."""
    queue: str | None
    window: Window
    """The interval of a report metric. For a live value it is empty, at the current time."""
    value: float | None
    """None if the data is stale or incomplete, or the scope is closed."""
    volume: int | None
    targets: Targets


class ScopeState(TypedDict):
    is_firing: bool
    changing_since: int | None
    """The start of the consecutive measurements that contradict `is_firing`."""


class RuleState(TypedDict):
    identity: str
    """What the rule measures. If that changes, its state is discarded."""
    evaluated_until: int
    """For a report metric, the end of the last interval evaluated."""
    scopes: dict[str, ScopeState]
    """Only those that are firing or about to."""


_STATES = StateKey[dict[str, RuleState]]("alert-states", {})
_Transition = tuple[Rule, Measurement, bool, int]
"""Also holds whether the rule fires, and since when its condition has held."""


def _get_rule_state(states: Mapping[str, RuleState], rule: Rule) -> RuleState:
    report_name = rule.metric.report.name if rule.metric.report else "live"
    # A report rule labels a queue with its medium under EACH_QUEUE, and without it otherwise.
    is_by_medium = not rule.is_live and rule.queues == [EACH_QUEUE]
    identity = f"{report_name} {rule.metric.name} {rule.filters} {is_by_medium}"
    state = states.get(rule.name)
    if state and state["identity"] == identity:
        return state
    return RuleState(identity=identity, evaluated_until=0, scopes={})


def read_rule_states(mart: Mart, rules: Sequence[Rule]) -> dict[Rule, RuleState]:
    states = mart.control.get_state(_STATES)
    return {rule: _get_rule_state(states, rule) for rule in rules}


def list_firing_scopes(state: RuleState) -> list[str]:
    return [scope for scope, scope_state in state["scopes"].items() if scope_state["is_firing"]]


def _is_in_breach(rule: Rule, measurement: Measurement) -> bool | None:
    """Returns None if `measurement` can neither fire nor clear `rule`."""
    if measurement.value is None or not (limit := rule.get_limit(measurement.targets)):
        return None
    if (measurement.volume or 0) < rule.get_minimum_volume(measurement.targets):
        # Too few calls say nothing about an average, but a count within its limit is exact.
        is_within_limit = rule.metric.is_additive and not limit.is_breached(measurement.value)
        return False if is_within_limit else None
    return limit.is_breached(measurement.value)


def _advance_state(
    rule: Rule, state: RuleState, measurements: Sequence[Measurement]
) -> tuple[RuleState, list[_Transition]]:
    """`measurements` are in time order, and cover every scope that `rule` still has."""
    scopes = {scope: scope_state.copy() for scope, scope_state in state["scopes"].items()}
    evaluated_until, transitions = state["evaluated_until"], []
    if not rule.is_live:
        measurements = [item for item in measurements if item.window.end > evaluated_until]
        if measurements and measurements[0].window.start > evaluated_until:
            for scope_state in scopes.values():
                scope_state["changing_since"] = None
        evaluated_until = max([evaluated_until, *(item.window.end for item in measurements)])
    if not measurements:
        return state, []
    for measurement in measurements:
        if not rule.get_limit(measurement.targets):
            # The queue's target was removed, so no value could clear it.
            scopes.pop(measurement.scope, None)
            continue
        scope_state = scopes.setdefault(
            measurement.scope, ScopeState(is_firing=False, changing_since=None)
        )
        is_in_breach = _is_in_breach(rule, measurement)
        if is_in_breach is None or is_in_breach == scope_state["is_firing"]:
            scope_state["changing_since"] = None
            continue
        since = scope_state["changing_since"] or measurement.window.start
        scope_state["changing_since"] = since
        required_seconds = rule.fire_after_seconds if is_in_breach else rule.clear_after_seconds
        if measurement.window.end - since >= required_seconds:
            scopes[measurement.scope] = ScopeState(is_firing=is_in_breach, changing_since=None)
            transitions.append((rule, measurement, is_in_breach, since))
    measured_scopes = {measurement.scope for measurement in measurements}
    if all(measurement.value is None for measurement in measurements):
        # While a source is stale, its queues may be absent without having been removed.
        measured_scopes.update(scopes)
    active_scopes = {
        scope: scope_state
        for scope, scope_state in scopes.items()
        if scope in measured_scopes and (scope_state["is_firing"] or scope_state["changing_since"])
    }
    return RuleState(
        identity=state["identity"], evaluated_until=evaluated_until, scopes=active_scopes
    ), transitions


def apply_measurements(mart: Mart, measurements: Mapping[Rule, Sequence[Measurement]]) -> None:
    def advance_states(
        states: Mapping[str, RuleState],
    ) -> tuple[dict[str, RuleState], list[_Transition]]:
        new_states, transitions = dict(states), []
        for rule, rule_measurements in measurements.items():
            state = _get_rule_state(states, rule)
            new_states[rule.name], changes = _advance_state(rule, state, rule_measurements)
            transitions += changes
        return new_states, transitions

    # Most evaluations change nothing, and need no lock.
    stored_states = mart.control.get_state(_STATES)
    if advance_states(stored_states) == (stored_states, []):
        return
    with mart.control.begin() as connection:
        lock_counters(connection)
        new_states, transitions = advance_states(read_state(connection, _STATES))
        write_state(connection, _STATES, new_states, commit=0)
        for transition in transitions:
            destinations = list_destinations(mart.options, transition[0].channels)
            enqueue_message(connection, _build_message(mart, *transition), destinations)


def discard_removed_rules(mart: Mart) -> None:
    """Deletes the state of the rules that infomart.toml lacks."""
    stored_names = mart.control.get_state(_STATES).keys()
    if all(RULES.replace("*", name) in mart.options.configured for name in stored_names):
        return
    with mart.control.begin() as connection:
        lock_counters(connection)
        # The file may have gained a rule since `mart` read it.
        sections = read_options(mart.home).configured
        states = {
            name: state
            for name, state in read_state(connection, _STATES).items()
            if RULES.replace("*", name) in sections
        }
        write_state(connection, _STATES, states, commit=0)


def _build_message(
    mart: Mart, rule: Rule, measurement: Measurement, is_firing: bool, since: int
) -> Message:
    metric, limit = rule.metric, rule.get_limit(measurement.targets)
    assert limit
    start, end, since_time = (
        datetime.fromtimestamp(timestamp, mart.zone) for timestamp in (*measurement.window, since)
    )
    value = format_value(measurement.value, metric.unit)
    limit_text = f"{limit.direction} {format_value(limit.value, metric.unit)}"
    figures = {metric.title: value, "Fires": limit_text}
    if measurement.volume is not None:
        figures["Volume"] = f"{measurement.volume:,}"
    if metric.report:
        figures["Interval"] = f"{start:%Y-%m-%d %H:%M} to {end:%H:%M %Z}"
        pairs = [("from", str(start.date())), ("to", str(start.date())), ("level", rule.interval)]
        pairs += [(kind, name) for kind, names in rule.filters.items() for name in names]
        path, queue_parameter = f"/reports/{metric.report.name}", "queue"
    else:
        path, queue_parameter, pairs = "/wallboard", "skill_groups", []
    figures["Since"] = f"{since_time:%Y-%m-%d %H:%M:%S %Z}"
    pairs += [(queue_parameter, measurement.queue)] if measurement.queue else []
    summary = f"{rule.name}: {metric.title} in {measurement.scope} is {value}"
    kind = FIRING if is_firing else CLEARED
    return Message(
        kind=kind,
        topic=f"rule {rule.name} {measurement.scope}",
        title=f"Alert {summary}, {limit_text}" if is_firing else f"Cleared {summary}",
        figures=figures,
        link=build_page_url(mart.options, path, pairs),
        fields={
            "rule": rule.name,
            "state": kind,
            "scope": measurement.scope,
            "metric": metric.name,
            "value": measurement.value,
            limit.direction: limit.value,
            "volume": measurement.volume,
            "since": since_time.isoformat(),
        },
    )
