"""The configurable report formulas, and the options of scheduled reports."""

import re
from urllib.parse import parse_qsl

from infomart_assets.model.core.subject_area import SubjectArea
from infomart_assets.model.reports import formula
from infomart_assets.model.reports.alerts import split_names
from infomart_assets.model.reports.filters import Filters
from resources.errors import MartError
from resources.options import Option, Options, make_choice_parser

FORMATS = ("csv", "xlsx", "json")
_CONSULTS = " + ".join(
    f"CONSULT_{kind}_{phase}_TIME"
    for kind in ("RECEIVED", "RCV_WARM")
    for phase in ("ENGAGE", "HOLD", "WRAP")
)
FORMULAS = {
    name.upper().replace("-", "_"): Option(
        "reports", name, default, formula.validate_formula, description
    )
    for name, default, description in (
        ("offered", "ENTERED - CLEARED - ABANDONED_SHORT", "The visits that a queue answers for."),
        ("service-level", "ACCEPTED_THR / OFFERED", "A queue's service level, from 0 to 1."),
        (
            "abandon-rate",
            "ABANDONED / (ENTERED - CLEARED)",
            "A queue's abandon rate, from 0 to 1.",
        ),
        (
            "handle-time",
            f"ENGAGE_TIME + HOLD_TIME + WRAP_TIME + {_CONSULTS}",
            "The seconds of handling, for queues, agents and business results.",
        ),
        (
            "handled",
            "ACCEPTED + CONSULT_RECEIVED_ACCEPTED",
            "What handle-time is divided by for its average.",
        ),
    )
}


def get_formulas(options: Options) -> dict[str, str]:
    return {name: options.get(option) for name, option in FORMULAS.items()}


def _parse_filters(value: str) -> Filters:
    try:
        filters = Filters.parse(parse_qsl(value.removeprefix("?"), keep_blank_values=True))
    except MartError as error:
        raise ValueError(str(error)) from None
    if filters.first or filters.last:
        raise ValueError("expected no dates, since they follow from the schedule.")
    return filters


def _parse_time_of_day(value: str) -> tuple[int, int]:
    if not (parts := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", value)):
        raise ValueError("expected a time such as 06:30.")
    return int(parts[1]), int(parts[2])


SCHEDULES = "report-schedule-*"
REPORT = Option(SCHEDULES, "report", "queue-summary", str, "The report to write.")
EVERY = Option(
    SCHEDULES,
    "every",
    "day",
    make_choice_parser({period: period for period in ("day", "week", "month", "quarter", "year")}),
    "day, week, month, quarter or year. Each file covers the one that has just ended.",
)
AT = Option(SCHEDULES, "at", "06:00", _parse_time_of_day, "The local time at which it is written.")
FILTERS = Option(
    SCHEDULES, "filters", "", _parse_filters, "As in the page's address: `level=hour&queue=Sales`."
)
FORMAT = Option(
    SCHEDULES,
    "format",
    "xlsx",
    make_choice_parser({name: name for name in FORMATS}),
    "csv, xlsx or json.",
)
OUTPUT_DIRECTORY = Option(
    SCHEDULES, "folder", "reports", str, "Where the files go, from the mart's home."
)
NOTIFY = Option(SCHEDULES, "notify", "", split_names, "The channels to send each file to.")


def parse_schedule_name(section: str) -> str:
    """Returns the suffix of `section`, which is used in the schedule's file names."""
    name = section.removeprefix(SCHEDULES[:-1])
    if not re.fullmatch("[A-Za-z0-9-]{1,60}", name):
        raise MartError(f"[{section}]: name a schedule with up to 60 letters, digits and dashes.")
    return name


SUBJECT = SubjectArea(
    options=(*FORMULAS.values(), REPORT, EVERY, AT, FILTERS, FORMAT, OUTPUT_DIRECTORY, NOTIFY)
)
