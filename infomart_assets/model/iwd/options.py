"""The options of the iWD Data Mart, and its nine jobs with their triggers."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from infomart_assets.model.iwd.fields import ATTRIBUTES, FINAL
from resources.errors import MartError
from resources.options import Option, Options, format_suggestion, make_integer_parser, parse_boolean

INITIALIZE, LOAD_CONFIGURATION, LOAD_INTRADAY = "initialize", "load-configuration", "load-intraday"
AGGREGATE_INTRADAY, AGGREGATE_STATISTICS = "aggregate-intraday", "aggregate-statistics"
LOAD_HISTORICAL, AGGREGATE_HISTORICAL = "load-historical", "aggregate-historical"
MAINTAIN, PRUNE = "maintain", "prune"
_RECOMMENDED = {
    INITIALIZE: "manual",
    LOAD_CONFIGURATION: "*/15 * * * *",
    LOAD_INTRADAY: f"after {LOAD_CONFIGURATION}",
    AGGREGATE_INTRADAY: f"after {LOAD_INTRADAY}",
    AGGREGATE_STATISTICS: f"after {AGGREGATE_INTRADAY}",
    LOAD_HISTORICAL: "10 0 * * *",
    AGGREGATE_HISTORICAL: f"after {LOAD_HISTORICAL}",
    MAINTAIN: f"after {AGGREGATE_HISTORICAL}",
    PRUNE: f"after {MAINTAIN}",
}
_CRON_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))


def format_job_name(job: str) -> str:
    return "Job_iWD_" + job.title().replace("-", "_")


class Trigger(NamedTuple):
    """If both fields are None, the job only runs manually."""

    cron: str | None = None
    after: str | None = None


def _parse_trigger(value: str) -> Trigger:
    first, *rest = value.lower().split() or [""]
    if first == "manual" and not rest:
        return Trigger()
    if first == "after":
        if (job := "-".join(rest)) not in _RECOMMENDED:
            raise ValueError(f"there is no job {job}.{format_suggestion(job, _RECOMMENDED)}")
        return Trigger(after=job)
    if len(rest) != 4 or not all(map(_is_cron_field, (first, *rest), _CRON_RANGES, strict=True)):
        raise ValueError("expected manual, after JOB, or five cron fields, such as */15 * * * *.")
    return Trigger(cron=" ".join((first, *rest)))


def _is_cron_field(field: str, allowed: tuple[int, int]) -> bool:
    parts = [
        re.fullmatch(r"(?:\*|(\d+)(?:-(\d+))?)(?:/[1-9]\d?)?", part) for part in field.split(",")
    ]
    numbers = (int(number) for part in parts if part for number in part.groups() if number)
    return all(parts) and all(allowed[0] <= number <= allowed[1] for number in numbers)


TRIGGERS = {
    job: Option(
        "iwd-schedule",
        job,
        default,
        _parse_trigger,
        f"What starts {format_job_name(job)}: a cron line, `after JOB` or `manual`.",
    )
    for job, default in _RECOMMENDED.items()
}


def get_triggers(options: Options) -> dict[str, Trigger]:
    by_job = {job: options.get(option) for job, option in TRIGGERS.items()}
    for job in by_job:
        chain = [job]
        while (predecessor := by_job[chain[-1]].after) and predecessor not in chain:
            chain.append(predecessor)
        if predecessor == job:
            raise MartError(f"iwd-schedule has a cycle: {' after '.join([*chain, job])}.")
    return by_job


def _parse_names(value: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, value.split(","))))


def _declare_option(
    name: str, default: str, parse: Callable[[str], Any], description: str
) -> Option[Any]:
    return Option("iwd", name, default, parse, description)


KEEP_DETAILS: Option[int] = _declare_option(
    "detailsExpirationDays",
    "0",
    make_integer_parser(0, 36500),
    "Maintain removes a historical task so many days after its last event. 0 keeps it for ever.",
)
KEEP_15MIN: Option[int] = _declare_option(
    "aggregation15minExpirationDays",
    "0",
    make_integer_parser(0, 36500),
    "Maintain removes aggregates finer than a day after so many days. 0 keeps them for ever.",
)
PRUNE_ENABLED: Option[bool] = _declare_option(
    "prune-enabled", "false", parse_boolean, "Let Prune delete from the Event Log."
)
DISABLED_STATISTICS: Option[tuple[str, ...]] = _declare_option(
    "disabled-statistics", "", _parse_names, "The statistics plug-ins that are not to run."
)
CONFIGURATION_FILE: Option[str] = _declare_option(
    "configuration-file", "", str, "The file of departments and the like, from the home directory."
)
OBJECTS_TABLE, MAPPINGS_TABLE, INTERACTIONS_TABLE, LOG_TABLE = (
    _declare_option(f"{name}-table", default, str, description)
    for name, default, description in (
        ("objects", "iwd_object", "The table of departments and the like, if there is one."),
        ("mappings", "iwd_custom_mapping", "The table of custom mappings, if there is one."),
        ("interactions", "interactions", "Interaction Server's table of live tasks."),
        ("event-log", "rpt_interaction", "The Event Log's table."),
    )
)


def _declare_section(
    name: str, description: str, defaults: dict[str, str]
) -> dict[str, Option[Any]]:
    return {
        key: Option(name, key, default, _parse_names, description.format(key))
        for key, default in defaults.items()
    }


COLUMNS = _declare_section(
    "iwd-columns",
    "The column of `{}` at Interaction Server. Of several, the first that a table has.",
    {
        "id": "interaction_id, id",
        "event-id": "event_id, id",
        "event": "event_type",
        "time": "event_time",
        "party-type": "party_type",
        "agent": "party_id, assigned_to",
        "server-state": "state",
        "is-held": "is_held",
        "workbin": "workbin",
        **{
            f"workbin-{owner}": f"workbin_{owner.replace('-', '_')}_id"
            for owner in ("agent", "agent-group", "place", "place-group")
        },
        **{
            event: f"{event.replace('-', '_')}_at"
            for event in ("moved-to-queue", "assigned", "held")
        },
        "completed": "completed_at",
        **{field.name: field.server_column for field in ATTRIBUTES if field.server_column},
    },
)
ACTIONS = _declare_section(
    "iwd-events",
    "The Event Log's names or codes for `{}`.",
    {
        "submit": "InteractionSubmited, InteractionSubmitted",
        "place": "PlacedInQueue",
        "place-in-workbin": "PlacedInWorkbin",
        "add-party": "PartyAdded",
        "remove-party": "PartyRemoved",
        "hold": "Held",
        "resume": "Resumed",
        "stop": "ProcessingStopped",
        "update": "PropertiesChanged, TakenFromQueue, TakenFromWorkbin, AgentInvited, Rejected,"
        " Revoked",
    },
)
AGENT_PARTY: Option[tuple[str, ...]] = _declare_option(
    "agent-party-type", "2, agent", _parse_names, "The party types that are agents."
)
QUEUES = _declare_section(
    "iwd-queues",
    "The queues that make a task `{}`.",
    {status: f"iWD_{status.title()}" for status in ("new", "captured", *FINAL)}
    | {"errorheld": "iWD_ErrorHeld"},
)

OPTIONS: tuple[Option[Any], ...] = (
    *(value for value in list(globals().values()) if isinstance(value, Option)),
    *(option for section in (TRIGGERS, COLUMNS, ACTIONS, QUEUES) for option in section.values()),
)
