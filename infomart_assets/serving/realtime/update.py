"""The messages that the engine process sends to the web server process."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Row = dict[str, Any]
BOARDS = ("centre", "call_types", "skill_groups", "agents", "streams")


class Status(NamedTuple):
    now: int
    zone: str
    problems: list[str]
    """Why the values are stale."""
    notes: list[str]
    frozen_at: int | None = None
    """While a source is stale: the time at which the timers that had begun by then stop."""


@dataclass
class Update:
    status: Status
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """By board: the new or changed rows, each complete and with its `id`."""
    removed_ids: dict[str, list[str]] = field(default_factory=dict)
