"""A metric's formula under the site's options, and its column's definition and thresholds."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates import waits
from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.aggregates.thresholds import Numbers, list_scopes
from infomart_assets.model.core.settings import TIME_ZONE
from infomart_assets.model.reports.formula import Formula
from infomart_assets.model.reports.options import FORMULAS, get_formulas
from infomart_assets.serving.reports.metrics import Metric
from infomart_assets.serving.reports.result import Column
from resources.errors import MartError
from resources.options import Option, Options
from resources.windows import Window, get_days_window

ThresholdPeriods = Sequence[tuple[Window, Options | None]]
"""Consecutive windows, each with the threshold options of its rows, or None if not recorded."""
_THRESHOLDS = {
    ("QUEUE", "ABANDONED_SHORT"): (agg.QUEUE_THRESHOLDS, 0),
    ("QUEUE", "ACCEPTED_THR"): (agg.QUEUE_THRESHOLDS, 1),
    ("QUEUE", "ACCEPTED_AGENT_THR"): (agg.QUEUE_THRESHOLDS, 2),
    ("AGENT", "SHORT"): (agg.AGENT_THRESHOLDS, 0),
    ("AGENT_QUEUE", "SHORT"): (agg.AGENT_THRESHOLDS, 0),
    ("ID", "ACCEPTED_THR"): (agg.ID_THRESHOLDS, 1),
}


def resolve_formula(metric: Metric, hierarchy: Hierarchy, options: Options) -> Formula:
    try:
        return Formula.from_text(
            metric.formula, [measure.name for measure in hierarchy.measures], get_formulas(options)
        )
    except MartError as error:
        names = ", ".join(option.name for option in FORMULAS.values())
        raise MartError(
            f"{metric.title} cannot be computed from the formulas in [reports] ({names}):"
            f" in {hierarchy.stage}, {error}"
        ) from None


def build_column(
    metric: Metric, hierarchy: Hierarchy, options: Options, thresholds: ThresholdPeriods
) -> Column:
    if metric.method == "percentile":
        definition = (
            f"{metric.percent}% of {metric.description} waited at most this long."
            f" From H_QUEUE_WAIT, within {waits.ERROR} of the exact value."
        )
        return Column(metric.name, metric.title, metric.unit, definition)
    formula = resolve_formula(metric, hierarchy, options)
    descriptions = {measure.name: measure.description for measure in hierarchy.measures}
    sentences = [metric.description or descriptions[formula.measures[0]]]
    if metric.method == "formula":
        sentences.append(f"{'Measure' if formula.is_measure else 'Formula'}: {formula}.")
    for name in formula.measures:
        if sentence := describe_threshold(hierarchy, name, thresholds, options.get(TIME_ZONE)):
            sentences.append(sentence)
    return Column(metric.name, metric.title, metric.unit, " ".join(sentences))


def describe_threshold(
    hierarchy: Hierarchy, measure: str, periods: ThresholdPeriods, zone: ZoneInfo
) -> str | None:
    """Returns a sentence with the threshold of `measure` over `periods`, if it has one."""
    if (hierarchy.name, measure) not in _THRESHOLDS or not periods:
        return None
    option, index = _THRESHOLDS[hierarchy.name, measure]
    changes: list[tuple[int, str]] = []
    for window, options in periods:
        for start, description in _list_values(options, option, index, window, zone):
            if not changes or changes[-1][1] != description:
                changes.append((start, description))
    later_values = (
        f"from {_format_time(start, zone)} it is {description}"
        for start, description in changes[1:]
    )
    return "; ".join([f"The threshold of {measure} is {changes[0][1]}", *later_values]) + "."


def _list_values(
    options: Options | None, option: Option[Numbers], index: int, window: Window, zone: ZoneInfo
) -> Iterator[tuple[int, str]]:
    """Yields each time in `window` at which the threshold can change, and its value from then."""
    if options is None:
        yield window.start, "not recorded, and the facts are purged"
        return
    dated_values = sorted(
        (
            get_days_window(scope.first_day, scope.first_day, zone).start if scope.first_day else 0,
            ":".join(part for part in (scope.kind, scope.name, scope.medium) if part),
            options.get(option, name=scope.option_name)[index],
        )
        for scope in list_scopes(options, option)
    )
    starts = (start for start, _, _ in dated_values if window.start < start < window.end)
    for time in (window.start, *starts):
        seconds_by_scope = {"": options.get(option, name="default")[index]}
        seconds_by_scope |= {
            name: seconds for start, name, seconds in dated_values if start <= time
        }
        default_seconds = seconds_by_scope.pop("")
        exceptions = ", ".join(
            f"{seconds} s for {name}" for name, seconds in seconds_by_scope.items()
        )
        yield time, f"{default_seconds} s" + (f" ({exceptions})" if exceptions else "")


def _format_time(timestamp: int, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(timestamp, zone):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
