"""The options of maintenance and export."""

import re

from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, make_choice_parser, make_integer_parser, parse_boolean


def _parse_daily_cron(value: str) -> str:
    if not (time := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", value)):
        raise ValueError("expected a time of day, such as 03:00.")
    return f"{int(time[2])} {int(time[1])} * * *"


def _parse_minute_hour_cron(value: str) -> str:
    minute, hour = (
        rf"(?:\*|{pattern}(?:,{pattern})*)(?:/[1-9]\d?)?"
        for pattern in (r"[0-5]?\d", r"(?:[01]?\d|2[0-3])")
    )
    if not re.fullmatch(f"{minute} {hour}", value):
        raise ValueError("expected the minute and hour fields of a cron line, such as 20 0/8.")
    return f"{value} * * *"


def _declare_retention(name: str, purged_data: str) -> Option[int]:
    description = f"Job_MaintainGIM purges {purged_data} after so many days. 0 keeps them for ever."
    return Option(
        "gim-etl", f"days-to-keep-{name}", "0", make_integer_parser(0, 36500), description
    )


KEEP_FACTS = _declare_retention("gim-facts", "facts")
KEEP_CONFIGURATION = _declare_retention(
    "cfg-facts", "memberships of groups and skills that ended before every fact that is kept,"
)
KEEP_GIDB = _declare_retention("gidb-facts", "GIDB's events")
KEEP_HISTORY = _declare_retention(
    "discards-and-job-history", "rejects, discards and the history of jobs"
)
MASKED_DIGITS = Option(
    "infomart",
    "masked-caller-digits",
    "0",
    make_integer_parser(0, 7),
    "So many last digits of each caller's number become x. `option set` masks stored rows too.",
)
KEEP_RUNS = Option(
    "infomart",
    "days-to-keep-dagster-runs",
    "2",
    make_integer_parser(0, 36500),
    "After so many days, runs of jobs leave Dagster's log, unless a partition's status needs them.",
)
UI_IS_GUARDED = Option(
    "infomart",
    "ui-is-guarded",
    "false",
    parse_boolean,
    "A proxy with a login guards Dagster's UI, so that `up --host` may leave loopback.",
)
RUN_MAINTAIN = Option(
    "schedule", "run-maintain", "true", parse_boolean, "Run Job_MaintainGIM daily."
)
MAINTAIN_CRON = Option(
    "schedule",
    "maintain-start-time",
    "03:00",
    _parse_daily_cron,
    "When it starts, in the mart's zone.",
)
RUN_EXPORT = Option(
    "schedule", "run-export", "false", parse_boolean, "Run Job_ExportGIM on schedule."
)
EXPORT_CRON = Option(
    "schedule",
    "export-schedule",
    "20 0/8",
    _parse_minute_hour_cron,
    "Its minute and hour, as in cron.",
)
EXPORT_DIRECTORY = Option(
    "gim-export", "output-directory", "export", str, "Where exports go, from the home directory."
)
EXPORT_FORMAT = Option(
    "gim-export",
    "output-format",
    "csv",
    make_choice_parser({"csv": "csv", "parquet": "parquet"}),
    "`csv` for one zip of CSV files, or `parquet`.",
)

SUBJECT = SubjectArea(
    options=tuple(value for value in list(globals().values()) if isinstance(value, Option))
)
