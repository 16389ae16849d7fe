"""The metrics of the stock reports."""

from typing import Literal, NamedTuple

from infomart_assets.serving.reports.result import Unit


class Metric(NamedTuple):
    name: str
    title: str
    unit: Unit
    formula: str
    description: str = ""
    """If empty, the description of the formula's only measure is used."""
    method: Literal["formula", "share", "running share", "percentile"] = "formula"
    """A share is of the rows that differ only in the last breakdown."""
    percent: int = 0
    """For a percentile, of the waits of the formula's measure in H_QUEUE_WAIT."""
    required_count: str | None = None
    """A count measure that must be above 0; otherwise the value is null."""
    is_optional: bool = False
    """As `Column.is_optional`."""


def define_count(measure: str, title: str) -> Metric:
    return Metric(measure.lower(), title, "count", measure)


def define_duration(name: str, title: str, formula: str, description: str = "") -> Metric:
    return Metric(f"{name}_s", title, "seconds", formula, description)


def define_percent(name: str, title: str, formula: str, description: str) -> Metric:
    return Metric(f"{name}_pct", title, "percent", formula, description)


def define_share(measure: str, description: str) -> Metric:
    return Metric("share_pct", "Share", "percent", measure, description, "share")


def define_running_share(measure: str) -> Metric:
    description = "The share that waited this long or less."
    return Metric("cumulative_pct", "Cumulative", "percent", measure, description, "running share")


def _define_percentiles(prefix: str, measure: str, population: str) -> tuple[Metric, ...]:
    return tuple(
        Metric(
            f"{prefix}_p{n}_s",
            f"{prefix.title()} p{n}",
            "seconds",
            measure,
            population,
            "percentile",
            n,
        )
        for n in (50, 90, 95)
    )


ENTERED = define_count("ENTERED", "Entered")
ACCEPTED = define_count("ACCEPTED", "Accepted")
ABANDONED = define_count("ABANDONED", "Abandoned")
ABANDONED_RINGING = define_count("ABANDONED_INVITE", "Abandoned ringing")._replace(
    name="left_ringing"
)
_RARE_OUTCOMES = (
    define_count("CLEARED", "Cleared"),
    define_count("REDIRECTED", "Taken back"),
    define_count("ROUTED_OTHER", "Routed elsewhere"),
    define_count("STOPPED", "Stopped"),
    define_count("WAITING", "Still waiting"),
)
_NAMED_OUTCOMES = (ACCEPTED, ABANDONED, ABANDONED_RINGING, *_RARE_OUTCOMES)
_REMAINING_OUTCOME = Metric(
    "other_outcome",
    "Other outcome",
    "count",
    " - ".join(metric.formula for metric in (ENTERED, *_NAMED_OUTCOMES)),
    "Sent onward, with no record yet of what followed.",
)
OPTIONAL_OUTCOMES = tuple(
    metric._replace(is_optional=True) for metric in (*_RARE_OUTCOMES, _REMAINING_OUTCOME)
)
OUTCOMES = (ACCEPTED, ABANDONED, ABANDONED_RINGING, *OPTIONAL_OUTCOMES)
"""A queue's outcomes, whose sum is ENTERED."""
OFFERED = Metric("offered", "Offered", "count", "OFFERED", "The visits that the queue answers for.")
ABANDON_RATE = define_percent(
    "abandoned", "Abandon rate", "ABANDON_RATE", "The share that gave up while waiting."
)
INTERACTION_ABANDON_RATE = ABANDON_RATE._replace(formula="ABANDONED / ENTERED")
"""For whole interactions, which are never cleared from a parallel queue."""
SERVICE_LEVEL = define_percent(
    "service_level", "Service level", "SERVICE_LEVEL", "The share that was answered in time."
)
ANSWER_SPEED = define_duration(
    "asa", "Speed of answer", "ACCEPTED_TIME / ACCEPTED", "The average wait of those answered."
)
LONGEST_WAIT = Metric(
    "wait_max_s",
    "Longest wait",
    "seconds",
    "ACCEPTED_TIME_MAX",
    "Of those answered.",
    required_count="ACCEPTED",
)
WAITS = _define_percentiles("wait", "ACCEPTED", "the customers who were answered")
DELAYS = _define_percentiles("delay", "ABANDONED", "the customers who gave up")

HANDLED = Metric("handled", "Handled", "count", "HANDLED", "What handle time is spread over.")
HANDLE_TIME = define_duration(
    "handle", "Total handle time", "HANDLE_TIME", "All the seconds of handling."
)
AVERAGE_HANDLING = define_duration(
    "aht", "Handle time", "HANDLE_TIME / HANDLED", "The average time of handling."
)
TALK = define_duration(
    "talk_avg", "Talk", "ENGAGE_TIME / ACCEPTED", "The average talk with a customer."
)
HOLD = define_duration(
    "hold_avg", "Hold", "HOLD_TIME / HOLD", "The average hold, of those put on hold."
)
WRAP = define_duration(
    "wrap_avg", "Wrap-up", "WRAP_TIME / WRAP", "The average wrap-up, where one was made."
)
TRANSFERRED = define_count("TRANSFER_INIT_AGENT", "Transferred")._replace(name="transferred")
TRANSFER_RATE = define_percent(
    "transferred",
    "Transfer rate",
    "TRANSFER_INIT_AGENT / ACCEPTED",
    "The share of those accepted that were transferred.",
)
TIME_SPENT = (
    define_duration("talk", "Total talk", "ENGAGE_TIME"),
    define_duration("hold", "Total hold", "HOLD_TIME"),
    define_duration("wrap", "Total wrap-up", "WRAP_TIME"),
)
