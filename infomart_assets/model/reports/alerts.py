"""The options of an alert rule, [alert-NAME]."""

import re
from typing import NamedTuple

from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.reports.channels import DEFAULT_CHANNEL
from infomart_assets.model.reports.filters import NAME_LOOKUPS
from resources.options import Option, make_choice_parser, make_integer_parser

RULES = "alert-*"
EACH_QUEUE = "*"
SECONDS_BY_UNIT = {"s": 1, "min": 60, "h": 3600}
_QUANTITY = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(%|s|min|h|)")


class Quantity(NamedTuple):
    number: float
    suffix: str
    """`%`, a key of SECONDS_BY_UNIT, or empty."""


def _parse_limit(value: str) -> Quantity | None:
    if not value.strip():
        return None
    if not (match := _QUANTITY.fullmatch(value.strip())):
        raise ValueError("expected a number, a percentage or a duration, such as 5, 80% or 2min.")
    return Quantity(float(match[1]), match[2])


def _parse_duration(value: str) -> int:
    if not (match := _QUANTITY.fullmatch(value.strip())) or match[2] == "%":
        raise ValueError("expected a duration, such as 30 (seconds), 5min or 1h.")
    return round(float(match[1]) * SECONDS_BY_UNIT.get(match[2], 1))


def _parse_volume(value: str) -> int | None:
    return make_integer_parser()(value) if value else None


def split_names(value: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in value.split(",") if name.strip()))


METRIC = Option(RULES, "metric", "", str.strip, "A column of the report, or a live value.")
REPORT = Option(RULES, "report", "queue-summary", str.strip, "The report that has the metric.")
INTERVAL = Option(
    RULES,
    "interval",
    "30min",
    make_choice_parser({level: level for level in ("15min", "30min", "hour", "day")}),
    "15min, 30min, hour or day: the period over which a report metric is computed.",
)
SCOPES = {
    kind: Option(
        RULES,
        kind,
        "",
        str.strip,
        f"Queues to evaluate separately, or {EACH_QUEUE} for each. Empty for their total."
        if kind == "queue"
        else f"Limits a report metric to these names, as the filter {kind} does.",
    )
    for kind in NAME_LOOKUPS
}
ABOVE = Option(RULES, "above", "", _parse_limit, "Fires above this value.")
BELOW = Option(
    RULES, "below", "", _parse_limit, "Fires below this value. Without either, the target applies."
)
MINIMUM_VOLUME = Option(
    RULES, "minimum-volume", "", _parse_volume, "The calls that a value needs to be evaluated."
)
FIRE_AFTER = Option(RULES, "for", "0", _parse_duration, "How long a breach must last to fire.")
CLEAR_AFTER = Option(
    RULES, "clear-after", "0", _parse_duration, "How long the limit must hold to clear."
)
MAX_AGE = Option(
    RULES,
    "max-age",
    "",
    lambda value: _parse_duration(value) if value else None,
    "An interval that ended longer ago is not evaluated. By default 2h, or 24h for a day.",
)
NOTIFY = Option(RULES, "notify", DEFAULT_CHANNEL, split_names, "The channels to send to.")
SUBJECT = SubjectArea(
    options=(
        *(METRIC, REPORT, INTERVAL, *SCOPES.values(), ABOVE, BELOW),
        *(MINIMUM_VOLUME, FIRE_AFTER, CLEAR_AFTER, MAX_AGE, NOTIFY),
    )
)
