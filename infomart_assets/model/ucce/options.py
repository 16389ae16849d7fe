"""The options of the Cisco-style tables, and the call types and skill groups that they list."""

from typing import Any, NamedTuple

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
from resources.windows import get_days_window

SECTION = "ucce"
CALL_TYPE, SKILL_GROUP = f"{SECTION}-call-type-*", f"{SECTION}-skill-group-*"
UNLISTED_ID_OFFSET = 1_000_000
"""A device that no section lists has this plus its RESOURCE_KEY as its id."""
BUCKETS = 10


def _parse_bounds(value: str) -> tuple[int, ...]:
    bounds = make_integer_list_parser()(value)
    if not 0 < len(bounds) < BUCKETS or list(bounds) != sorted(set(bounds) - {0}):
        raise ValueError(f"expected 1 to {BUCKETS - 1} rising numbers of seconds, above 0.")
    return bounds


ENABLED = Option(
    SECTION, "interval-tables", "true", parse_boolean, "Keep the interval tables current."
)
INTERVAL = Option(
    SECTION,
    "reporting-interval",
    "30",
    make_choice_parser({"15": 900, "30": 1800}),
    "The minutes of an interval: 15 or 30. The outbound tables always have 30.",
)
BY_ROUTING_POINT = Option(
    SECTION,
    "call-types",
    "routing-points",
    make_choice_parser({"routing-points": True, "queues": False}),
    "An unlisted call's type: `routing-points` where it passed one, or always its `queues`.",
)
VIRTUAL_ARE_PRECISE = Option(
    SECTION,
    "precision-queues",
    "virtual-queues",
    make_choice_parser({"virtual-queues": True, "none": False}),
    "Which unlisted queues are precision queues: `virtual-queues` or `none`.",
)
THRESHOLD = Option(
    SECTION,
    "service-level-threshold",
    "20",
    make_integer_parser(),
    "Seconds within which a call type's answer meets the service level.",
    accepts_date=True,
)
GROUP_THRESHOLD = Option(
    SECTION,
    "skill-group-service-level-threshold",
    "30",
    make_integer_parser(),
    "The same for skill groups and precision queues.",
    accepts_date=True,
)
LEVEL_TYPE = Option(
    SECTION,
    "service-level-type",
    "1",
    make_integer_parser(1, 3),
    "Abandons within the threshold are 1 ignored, 2 counted against or 3 counted in favour.",
)
BOUNDS = Option(
    SECTION,
    "bucket-intervals",
    "8,30,60,90,120,180,300,600,1200",
    _parse_bounds,
    "The upper bounds of the answer and abandon buckets, in seconds.",
)
ABANDONED_SHORT = Option(
    SECTION,
    "abandon-call-wait-time",
    "5",
    make_integer_parser(),
    "A voice call given up in fewer seconds is a call type's short call, and no abandon.",
)
ANSWERED_SHORT = Option(
    SECTION,
    "answered-short-calls-threshold",
    "0",
    make_integer_parser(),
    "A handled call with at most so many seconds of talk is an agent's short call; 0 for none.",
)


def _declare_override(section: str, general: Option[Any]) -> Option[Any]:
    def parse_override(value: str) -> Any:
        return general.parse(value) if value else None

    name = general.name.removeprefix("skill-group-")
    return Option(
        section,
        name,
        "",
        parse_override,
        f"Its own value of {general}.",
        accepts_date=general.accepts_date,
    )


_TARGETS: dict[str, dict[Option[Any], Option[Any]]] = {
    section: {
        option: _declare_override(section, option) for option in (threshold, LEVEL_TYPE, BOUNDS)
    }
    for section, threshold in ((CALL_TYPE, THRESHOLD), (SKILL_GROUP, GROUP_THRESHOLD))
}
NAME: dict[str, Option[Any]] = {
    section: Option(section, "name", "", str, "Its EnterpriseName. The section's `*` is its id.")
    for section in _TARGETS
}
DEVICES: dict[str, Option[Any]] = {
    CALL_TYPE: Option(
        CALL_TYPE,
        "devices",
        "",
        parse_name_list,
        "Its routing points, queues and IVR ports, by name.",
    ),
    SKILL_GROUP: Option(SKILL_GROUP, "queues", "", parse_name_list, "Its queues, by name."),
}
IS_PRECISE = Option(
    SKILL_GROUP, "precision-queue", "false", parse_boolean, "It is a precision queue."
)
SKILLS = Option(
    SKILL_GROUP, "skills", "", parse_name_list, "Agents with any of these skills are in it."
)
AGENT_GROUPS = Option(
    SKILL_GROUP, "agent-groups", "", parse_name_list, "These groups' agents are in it."
)
AGENTS = Option(SKILL_GROUP, "agents", "", parse_name_list, "These agents are in it, by user name.")
MEDIUM = Option(
    SKILL_GROUP,
    "media-domain",
    "1",
    make_integer_parser(1),
    "The MEDIA_TYPE_KEY for which those agents are in it; 1 is voice.",
)

OPTIONS: tuple[Option[Any], ...] = (
    *(ENABLED, INTERVAL, BY_ROUTING_POINT, VIRTUAL_ARE_PRECISE),
    *(THRESHOLD, GROUP_THRESHOLD, LEVEL_TYPE, BOUNDS, ABANDONED_SHORT, ANSWERED_SHORT),
    *(
        option
        for kind in _TARGETS
        for option in (NAME[kind], DEVICES[kind], *_TARGETS[kind].values())
    ),
    *(IS_PRECISE, SKILLS, AGENT_GROUPS, AGENTS, MEDIUM),
)


class Target(NamedTuple):
    """What a call type's or skill group's waits are measured against."""

    threshold: int
    """The last of `thresholds`."""
    level_type: int
    bounds: tuple[int, ...]
    thresholds: tuple[tuple[int, int], ...]
    """Pairs of start time (epoch seconds) and threshold (seconds), in time order."""


def get_target(options: Options, kind: str, section: str | None = None) -> Target:
    """Returns the target of `section` of `kind` (CALL_TYPE or SKILL_GROUP), or the default."""
    values = (
        (options.get(override, section), general) for general, override in _TARGETS[kind].items()
    )
    _, level_type, bounds = (
        options.get(general) if override is None else override for override, general in values
    )
    thresholds = _list_thresholds(options, kind, section)
    return Target(thresholds[-1][1], level_type, bounds, thresholds)


def _list_thresholds(
    options: Options, kind: str, section: str | None
) -> tuple[tuple[int, int], ...]:
    """The section's overrides replace the general values from their earliest date on."""
    general_option, override_option = next(iter(_TARGETS[kind].items()))
    zone, thresholds = options.get(TIME_ZONE), [(0, general_option.parse(general_option.default))]
    for values in (
        options.get_dated_values(general_option),
        options.get_dated_values(override_option, section),
    ):
        for first_day, seconds in reversed(values):
            start = get_days_window(first_day, first_day, zone).start if first_day else 0
            if seconds is not None:
                thresholds = [*(pair for pair in thresholds if pair[0] < start), (start, seconds)]
    return tuple(thresholds)


def get_sections_by_id(options: Options, kind: str) -> dict[int, str]:
    """Returns the sections of `kind` (CALL_TYPE or SKILL_GROUP) by id, in ascending order."""
    sections = {}
    for section in options.list_sections(kind):
        id_text = section.removeprefix(kind[:-1])
        if not (
            id_text.isascii()
            and id_text.isdigit()
            and id_text[0] != "0"
            and int(id_text) < UNLISTED_ID_OFFSET
        ):
            raise MartError(
                f"The section [{section}] must end in an id from 1 to {UNLISTED_ID_OFFSET - 1},"
                f" as in [{kind[:-1]}5001]. Its name is an option within it."
            )
        sections[int(id_text)] = section
    return dict(sorted(sections.items()))
