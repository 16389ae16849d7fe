"""Infers a mapping from a task table's headers and first rows."""

from collections.abc import Iterable
from pathlib import Path

from infomart_assets.extract.files.table_sample import (
    NONE,
    Sample,
    assign_headers,
    format_mapping,
    format_values,
    list_date_columns,
    list_values,
    match_normalized,
    match_values,
    read_sample,
)
from infomart_assets.extract.iwd.files import PRIORITY_RANKS
from infomart_assets.model.iwd.fields import FINAL

_SUBJECT = "(ticket|issue|case|task|incident|request)?"
_AT = "(date)?(at|on|date|time|timestamp)?"
_HEADERS = (
    ("id", f"{_SUBJECT}(key|number|no|ref|reference)"),
    ("id", f"{_SUBJECT}id|ticket|case"),
    ("state", f"{_SUBJECT}(status|state)"),
    ("state", "activity|event|stage|newstatus"),
    ("created", f"(sys|date)?(created?|creation|open(ed)?|requested|submitted|reported){_AT}"),
    ("finished", f"(date)?(resolved?|resolution|solved){_AT}"),
    ("finished", f"(date)?(closed?|completed|completion|finished|done){_AT}"),
    ("time", f"(sys|last|date)?(updated?|modified|changed){_AT}|(event)?(date|time|timestamp)"),
    ("due", f"due{_AT}|dueby(time)?"),
    ("agent", "assignee|assignedto|agent(name)?|owner|resource|technician"),
    ("queue", "queue|(assignment|support|agent)?group|team"),
    ("department", "department|project(name)?"),
    ("priority", f"{_SUBJECT}priority"),
    ("category", f"category|{_SUBJECT}type"),
    ("channel", f"{_SUBJECT}channel|via"),
)
_TIME_FIELDS = ("created", "finished", "time", "due")
_STATES = {
    "new": "new|created|submitted",
    "queued": "open(ed)?|reopened|todo|backlog|queued|unassigned",
    "assigned": "assigned|active|(work)?inprogress|(in|under)review|working",
    "held": "(on)?hold|held|blocked|pending.*|a?waiting.*",
    "completed": "done|(re)?solved|closed(complete)?|completed?|finished|fixed",
    "canceled": "cancell?ed|wont(do|fix)|withdrawn",
    "rejected": "rejected|declined",
}


def suggest_mapping(path: Path) -> str:
    sample = read_sample(path, infer_columns)
    columns = _refine_columns(sample)
    values = list_values(sample[columns["state"]]) if "state" in columns else []
    states = {status: match_normalized(pattern, values) for status, pattern in _STATES.items()}
    unused_headers = [name for name in sample if name not in columns.values()]
    settings = {
        "format": "tasks",
        "empty": match_values(NONE, (text for name in columns.values() for text in sample[name])),
        "columns": columns,
        "states": {status: names for status, names in states.items() if names},
    }
    questions = {}
    if unmapped := [value for value in values if not any(value in row for row in states.values())]:
        questions[columns["state"]] = f"Put {format_values(unmapped)} in the lists of [states]."
    if "id" not in columns:
        questions["id"] = "Which column identifies a ticket? Make it the `id`."
    if not {"state", "finished"} & columns.keys():
        questions["state"] = "Which column has a ticket's status? Make it the `state`."
    if not {"time", "created"} & columns.keys():
        questions["time"] = "Which column has the time of a row's change? Make it the `time`."
    lacks_finish = (
        _has_unique_ids(sample, columns)
        and "finished" not in columns
        and any(states[status] for status in FINAL)
    )
    for name in list_date_columns({name: sample[name] for name in unused_headers if lacks_finish}):
        questions[name] = "If this is when a ticket was resolved, make this column `finished`."
    priorities = list_values(sample[columns["priority"]]) if "priority" in columns else []
    if words := [
        word for word in match_values(r"\D+", priorities) if word.lower() not in PRIORITY_RANKS
    ]:
        questions[columns["priority"]] = (
            f"Give {format_values(words)} their ranks in [values.priority], 1 for the highest."
        )
    notes = {
        "Columns not used": unused_headers,
        "No finish time, so a ticket counts as pending until": (
            [columns["time"]] if lacks_finish and "time" in columns else []
        ),
    }
    return format_mapping(sample, settings, notes, questions)


def infer_columns(headers: Iterable[str]) -> dict[str, str]:
    return assign_headers(_HEADERS, headers)


def _refine_columns(sample: Sample) -> dict[str, str]:
    """Infers the columns from their headers, and corrects that by their values."""
    date_columns = list_date_columns(sample)
    # `Resolution` holds a word in one system, and a time in another.
    time_headers = [
        name
        for name, values in sample.items()
        if name in date_columns
        or len(match_values(r"\d{9,}|\d{5}\.\d+", values)) == len(list_values(values))
    ]
    columns = assign_headers((entry for entry in _HEADERS if entry[0] not in _TIME_FIELDS), sample)
    columns |= assign_headers(
        (entry for entry in _HEADERS if entry[0] in _TIME_FIELDS), time_headers
    )
    unused_dates = [name for name in date_columns if name not in columns.values()]
    if not {"time", "created"} & columns.keys() and len(unused_dates) == 1:
        columns["time"] = unused_dates[0]
    for name, values in sample.items():
        distinct_values = list_values(values)
        known_states = match_normalized("|".join(_STATES.values()), distinct_values)
        if name not in columns.values() and 2 * len(known_states) > len(distinct_values):
            columns.setdefault("state", name)
    if not _has_unique_ids(sample, columns) and {"time", "state"} <= columns.keys():
        # In a history, each row has its own time.
        columns.pop("finished", None)
    return columns


def _has_unique_ids(sample: Sample, columns: dict[str, str]) -> bool:
    row_count = len(set(zip(*sample.values(), strict=True)))
    return "id" in columns and len(set(sample[columns["id"]])) == row_count
