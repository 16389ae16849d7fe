"""The options of aggregation, under RAA's section and option names."""

import logging
import re
from datetime import date, datetime
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from infomart_assets.model.aggregates.dispatch_policy import Schedule, parse_seconds
from infomart_assets.model.core.custom_names import parse_name_list
from infomart_assets.model.core.settings import TIME_ZONE
from resources.errors import MartError
from resources.options import (
    Option,
    Options,
    make_choice_parser,
    make_integer_list_parser,
    make_integer_parser,
    parse_boolean,
)
from resources.state import StateKey

BUCKETS = 20
_BOUNDS = "5,15,30,45,60,90,120,180,240,3600,7200,14400,28800,43200,57600,72000,86400,172800,259200"
_NAMES = "Its name is `default`, a medium, or such as `tenant:101` or `tenant:101:chat`"
_DATES = "With `@2026-03-01` after the name, it holds from that day on."
_SCOPES = f"{_NAMES}. {_DATES}"
_QUEUE_SCOPES = f"{_NAMES}, `queue:Sales` or `switch:East`. {_DATES}"
_LOG_LEVELS = {
    "off": logging.CRITICAL + 1,
    "severe": logging.ERROR,
    "warning": logging.WARNING,
    **dict.fromkeys(("info", "config"), logging.INFO),
    **dict.fromkeys(("fine", "finer", "finest", "all"), logging.DEBUG),
}


class RetentionPeriod(NamedTuple):
    number: int
    period: str
    """Such as MONTH."""


def _parse_names(value: str) -> tuple[str, ...]:
    return tuple(parse_name_list(value.upper()))


def _parse_bounds(value: str) -> tuple[int, ...]:
    bounds = make_integer_list_parser()(value)
    if not 0 < len(bounds) < BUCKETS or any(low >= high for low, high in pairwise(bounds)):
        raise ValueError(f"expected 1 to {BUCKETS - 1} rising numbers with commas between them.")
    return bounds


def _parse_offsets(value: str) -> tuple[int, ...]:
    if value and not re.fullmatch(r"[-+]?[0-9]{1,5}, *[-+]?[0-9]{1,5}", value):
        raise ValueError("expected the winter and summer offsets in seconds, such as 23400,27000.")
    return tuple(int(offset) for offset in value.split(",") if offset)


def _parse_log_level(value: str) -> int:
    """Returns the most detailed level of any category, as all categories share one log."""
    return min(
        make_choice_parser(_LOG_LEVELS)(entry.rpartition(":")[2].strip())
        for entry in value.split(",")
    )


def _parse_retention(value: str) -> RetentionPeriod | date | None:
    if match := re.fullmatch(r"([1-9][0-9]{0,3}) *(day|week|month|quarter|year)s?", value.lower()):
        return RetentionPeriod(int(match[1]), match[2].upper())
    if re.fullmatch(r"(19[7-9]|20[0-9])[0-9]-[0-9]{2}-[0-9]{2}", value):
        return date.fromisoformat(value)
    if value.lower() != "forever":
        raise ValueError("expected such as `90 days`, `18 months`, `2025-01-01` or `forever`.")
    return None


SUB_HOUR_SECONDS = Option(
    "agg",
    "sub-hour-interval",
    "30min",
    make_choice_parser({"15min": 900, "30min": 1800}),
    "The length of a SUBHR period: 15min or 30min. A change rebuilds SUBHR in one commit.",
)
LENGTHS_STATE = StateKey[dict[str, int]]("sub-hour-lengths", {})
"""The stored SUBHR period length in seconds, by `Hierarchy.stage`."""
AGGREGATE_CHUNK_ROWS = Option(
    "agg",
    "chunk-rows",
    "400000",
    make_integer_parser(1),
    "About how many facts are aggregated at once.",
)
WRITER_SCHEDULE = Option(
    "agg",
    "writer-schedule",
    "default=flex(3:1)",
    Schedule.parse,
    "The writers of Zones 1 and 2 by hour of the day, and the hours in which to purge.",
)
REALTIME_OFFSET = Option(
    "agg",
    "realtime-offset",
    "0",
    make_integer_parser(0, 7200),
    "Seconds that the newest data waits.",
)
ZONE_OFFSET = Option(
    "agg",
    "zone-offset",
    "115200",
    make_integer_parser(1, 800_000_000),
    "The length of Zone 1, in seconds.",
)
DEADLOCK_THRESHOLD = Option(
    "agg",
    "deadlock-threshold",
    "1800",
    make_integer_parser(1),
    "Seconds after which a writer is stopped and its chunk is queued again.",
)
LEVEL_OF_LOG = Option(
    "agg",
    "level-of-log",
    ".:INFO",
    _parse_log_level,
    "How much `infomart agg` logs, SEVERE to FINEST.",
)
DEFAULT_TZ_OFFSETS = Option(
    "agg",
    "default-tz-offsets",
    "",
    _parse_offsets,
    "The calendar's winter and summer offsets in seconds. They are only checked against its zone.",
)
DELAYS = {
    level: Option(
        "agg",
        f"agg-level-{name}-delay",
        "0",
        parse_seconds,
        f"The least seconds between aggregations of the {name} level and those built from it.",
    )
    for level, name in zip(
        ("DAY", "WEEK", "MONTH", "QRTR", "YEAR"),
        ("day", "week", "month", "quarter", "year"),
        strict=True,
    )
}
AGG_JDBC_URL = Option(
    "gim-etl",
    "agg-jdbc-url",
    "",
    str,
    "Another address of the mart's database, which aggregation uses instead.",
)

SOCIAL_MEDIA, EXCLUDE_CONSULT, STORE_SUB_HOUR = FEATURES = tuple(
    Option("agg-feature", name, default, parse_boolean, description)
    for name, default, description in (
        ("eServicesSM", "false", "Fill the social-media measures, and map GEN_ES_KEY."),
        ("excludeConsult", "false", "Leave consultations out of QUEUE_ABN and QUEUE_ACC_AGENT."),
        ("materialize-subhour-in-db", "true", "Store SUBHR; else it is a view over the facts."),
    )
)

AGENT_THRESHOLDS = Option(
    "agg-gim-thld-AGENT-IXN",
    "*",
    "5",
    make_integer_list_parser(1),
    f"Talk of at most so many seconds is short; 0 turns that off. {_SCOPES}",
)
ID_THRESHOLDS = Option(
    "agg-gim-thld-ID-IXN",
    "*",
    "5,15,3600,7200",
    make_integer_list_parser(4),
    f"Seconds for short abandon, acceptance, response and finish. {_SCOPES}",
)
QUEUE_THRESHOLDS = Option(
    "agg-gim-thld-QUEUE-IXN",
    "*",
    "5,15,15,5,15,15",
    make_integer_list_parser(6),
    "Seconds for short abandon, acceptance and acceptance by an agent; then the same for consults."
    f" {_QUEUE_SCOPES}",
)
ABANDON_BOUNDS, ACCEPT_BOUNDS = (
    Option(
        f"agg-gim-thld-QUEUE-{kind}",
        "*",
        _BOUNDS,
        _parse_bounds,
        f"The last second of each bucket of {hierarchy}. {_QUEUE_SCOPES}",
    )
    for kind, hierarchy in (("ABN", "H_QUEUE_ABN"), ("ACC", "H_QUEUE_ACC_AGENT"))
)

DISABLED, DISABLED_FOR_TENANT = (
    Option(
        "agg-populate-disable", name, "", _parse_names, f"The hierarchies not to fill{scope_text}."
    )
    for name, scope_text in (("default", ""), ("tenant:*", " for the tenant with that key or name"))
)
USER_DATA_KEYS = tuple(
    Option(
        "agg-user-data",
        f"key{number}",
        "",
        _parse_names,
        f"The column of IRF_USER_DATA_KEYS for USER_DATA_KEY{number}, then any hierarchies that"
        " it is limited to.",
    )
    for number in (1, 2)
)
ZONE_HIERARCHIES = Option(
    "agg-time-zone-*",
    "hierarchies",
    "ALL",
    _parse_names,
    "The hierarchies that are also kept in the calendar [date-time-*] of that name, or NONE.",
)
RETENTION = Option(
    "agg-purge",
    "*",
    "forever",
    _parse_retention,
    "What to keep of a set such as H_AGENT-SUBHOUR or ALL-HOUR: `90 days`, or a first date.",
)

_ROLL_UPS: dict[str, Literal["SUM", "MAX", "MIN"]] = {"sum": "SUM", "max": "MAX", "min": "MIN"}
_MEASURE, _HIERARCHY = "agg-measure-*", "agg-hierarchy-*"
MEASURE_IN = Option(
    _MEASURE, "hierarchies", "", _parse_names, "The hierarchies that get the measure."
)
MEASURE_WHEN = Option(_MEASURE, "when", "", str, "SQL for the rows that it counts; empty for all.")
MEASURE_VALUE = Option(_MEASURE, "value", "1", str, "SQL for a row's whole number.")
MEASURE_ROLL_UP = Option(
    _MEASURE, "roll-up", "sum", make_choice_parser(_ROLL_UPS), "sum, max or min."
)
MEASURE_MEANING = Option(_MEASURE, "meaning", "The site's own measure.", str, "For the dictionary.")
HIERARCHY_BASE = Option(
    _HIERARCHY, "based-on", "", str.upper, "The hierarchy whose facts it reads."
)
HIERARCHY_KEYS, HIERARCHY_MEASURES = (
    Option(_HIERARCHY, kind, "ALL", _parse_names, f"The {kind} that it takes over from that one.")
    for kind in ("keys", "measures")
)
HIERARCHY_KEY = Option(_HIERARCHY, "key-*", "", str, "SQL for a further key of that name.")
HIERARCHY_WHERE = Option(_HIERARCHY, "where", "", str, "SQL for the rows that it is limited to.")
HIERARCHY_MEANING = Option(
    _HIERARCHY, "meaning", "One group of the site's own", str, "What one row stands for."
)

OPTIONS: tuple[Option[Any], ...] = (
    *(value for value in list(globals().values()) if isinstance(value, Option)),
    *DELAYS.values(),
    *USER_DATA_KEYS,
)


def check_offsets(options: Options) -> None:
    """Raises MartError if default-tz-offsets contradicts the calendar's zone, whose rules apply."""
    zone = options.get(TIME_ZONE)
    today = datetime.now(zone).replace(day=15)
    offsets = (today.replace(month=month).utcoffset() for month in (1, 7))
    winter, summer = sorted(int(offset.total_seconds()) if offset else 0 for offset in offsets)
    if (configured := options.get(DEFAULT_TZ_OFFSETS)) and configured != (winter, summer):
        raise MartError(
            f"The offsets {configured[0]},{configured[1]} are not those of"
            f" the calendar's zone {zone.key},"
            f" which are {winter},{summer}."
        )
