"""Service targets, for the centre and for each queue.

`runtime.queue_targets` finds the targets of a RESOURCE_KEY.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from infomart_assets.model.core.subject_area import SubjectArea
from resources.options import Option, Options, make_integer_parser

CENTRE_SECTION = "targets"
QUEUE_PREFIX = f"{CENTRE_SECTION}-"
_WAIT_OPTIONS = ("service-level", "speed-of-answer", "longest-wait")
_NO_TARGET = ("", "none")
_SECONDS_BY_UNIT = {"": 1, "s": 1, "min": 60, "h": 3600}


class Targets(NamedTuple):
    """None means no target. The fields are named as the reports' columns are."""

    service_level_pct: float | None
    """The minimum, from 0 to 100. The other targets are maximums."""
    abandoned_pct: float | None
    asa_s: float | None
    aht_s: float | None
    wait_max_s: float | None
    """For the longest current wait, on live displays."""
    minimum_volume: int
    """An interval with fewer offered visits is not compared with the targets."""


def _parse_percent(value: str) -> float | None:
    if value.strip().lower() in _NO_TARGET:
        return None
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?) ?(%?)", value.strip())
    if not match or float(match[1]) > 100:
        raise ValueError("expected a percentage from 0 to 100, such as 80, or none.")
    if 0 < float(match[1]) < 1 and not match[2]:
        raise ValueError(f"ambiguous. Write {float(match[1]) * 100:g}% or {match[1]}%.")
    return float(match[1])


def _parse_seconds(value: str) -> float | None:
    if value.strip().lower() in _NO_TARGET:
        return None
    match = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) ?(s|min|h|)", value.strip())
    if not match or not float(match[1]):
        raise ValueError("expected a duration above 0, such as 30 (seconds), 5min or 4h, or none.")
    return float(match[1]) * _SECONDS_BY_UNIT[match[2]]


_CENTRE_OPTIONS = tuple(
    Option(CENTRE_SECTION, name, default, parse, description)
    for name, default, parse, description in (
        ("service-level", "80", _parse_percent, "The lowest service level in percent, or none."),
        ("abandon-rate", "none", _parse_percent, "The highest abandon rate in percent, or none."),
        ("speed-of-answer", "none", _parse_seconds, "The longest average wait, or none."),
        ("handle-time", "none", _parse_seconds, "The longest average handle time, or none."),
        ("longest-wait", "120", _parse_seconds, "The longest current wait on the wallboard."),
        (
            "minimum-volume",
            "1",
            make_integer_parser(1),
            "The offered visits that an interval needs to be compared with the targets.",
        ),
    )
)
"""In the order of the fields of `Targets`."""
SUBJECT = SubjectArea(
    options=(
        *_CENTRE_OPTIONS,
        *(replace(option, section=f"{QUEUE_PREFIX}*") for option in _CENTRE_OPTIONS),
    )
)


def list_queue_sections(options: Options) -> dict[str, str]:
    """Returns the section of each queue that has one, by the queue's name."""
    sections = options.list_sections(f"{QUEUE_PREFIX}*")
    return {section.removeprefix(QUEUE_PREFIX): section for section in sections}


def get_targets(
    options: Options,
    queue_name: str | None = None,
    former_names: Sequence[str] = (),
    *,
    is_offline: bool = False,
) -> Targets:
    """Returns the targets of `queue_name`, or of the centre if it is None.

    Each option comes from the first section that sets it: that of `queue_name`, those of
    `former_names`, then the centre's. For an offline medium such as e-mail (`is_offline`), the
    centre's targets for waiting do not apply.
    """
    sections = [QUEUE_PREFIX + name for name in (queue_name, *former_names) if name]

    def find_section(option_name: str) -> str | None:
        matches = (name for name in sections if option_name in options.configured.get(name, {}))
        return next(matches, None)

    def get_target(option: Option[Any]) -> Any:
        section = find_section(option.name)
        is_exempt = is_offline and not section and option.name in _WAIT_OPTIONS
        return None if is_exempt else options.get(option, section)

    return Targets._make(map(get_target, _CENTRE_OPTIONS))
