"""The dispatch policy: which pending aggregation is assigned a writer, and when.

It reads no clock and has no side effects. The dispatcher and the Dagster sensor both call it.
"""

import math
import os
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import NamedTuple

from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window

RECENT, OLDER = 1, 2
"""Zone 1 and Zone 2."""
MAX_WRITERS = 10
_RULE = re.compile(
    r"(?:default|hour\((?P<first>\d\d?)-(?P<end>\d\d?)\))"
    r"=(?:purge|(?P<kind>flex|strict)\((?P<recent>\d\d?):(?P<older>\d\d?)\))"
)
_FORMAT_ERROR = (
    "expected default=P(a:b), then any number of hour(H-H)=P(a:b) or hour(H-H)=purge, with commas"
    " between them. P is flex or strict, hours are 0 to 24, and a + b is at most 10."
)


class Writers(NamedTuple):
    flexible: bool
    """Whether a zone may use the other zone's idle writers."""
    recent: int
    older: int

    @property
    def total(self) -> int:
        return self.recent + self.older


@dataclass(frozen=True)
class Schedule:
    by_hour: tuple[Writers, ...]
    purge_hours: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> Schedule:
        first, *others = (_RULE.fullmatch(rule.strip()) for rule in text.lower().split(","))
        if not first or first["first"] or not first["kind"]:
            raise ValueError(_FORMAT_ERROR)
        by_hour, purge_hours = [_parse_writers(first)] * 24, set()
        # Where ranges overlap, the first one takes precedence.
        for rule in reversed(others):
            if not rule or not rule["first"]:
                raise ValueError(_FORMAT_ERROR)
            for hour in _list_hours(int(rule["first"]), int(rule["end"])):
                if rule["kind"]:
                    by_hour[hour] = _parse_writers(rule)
                else:
                    purge_hours.add(hour)
        return cls(tuple(by_hour), frozenset(purge_hours))


def _parse_writers(rule: re.Match[str]) -> Writers:
    writers = Writers(rule["kind"] == "flex", int(rule["recent"]), int(rule["older"]))
    if writers.total > MAX_WRITERS:
        raise ValueError(_FORMAT_ERROR)
    return writers


def _list_hours(first: int, end: int) -> list[int]:
    if max(first, end) > 24 or first == end:
        raise ValueError(_FORMAT_ERROR)
    return [(first + hour) % 24 for hour in range((end - first) % 24 or 24)]


def parse_seconds(text: str) -> int:
    """Parses an integer, or a product such as 60*60*12."""
    if not re.fullmatch(r"\s*[0-9]{1,10}\s*(\*\s*[0-9]{1,10}\s*){0,9}", text):
        raise ValueError("expected seconds, such as 43200 or 60*60*12.")
    return math.prod(int(factor) for factor in text.split("*"))


class Task(NamedTuple):
    fact_group: str
    """Tasks of one fact group write the same weeks, months and years, so they run serially."""
    work: Hashable
    window: Window
    not_before: float = 0
    zone: int = 0


@dataclass(frozen=True)
class Policy:
    schedule: Schedule
    realtime_offset: int
    zone_offset: int
    time_zone: tzinfo | None
    """The time zone of the schedule's hours; None for that of the process."""
    apply_delays: bool = True
    """False ignores the offset and the delays, and leaves no zone without a writer."""

    def without_delays(self) -> Policy:
        return replace(self, apply_delays=False)

    def get_writers(self, now: float) -> Writers:
        writers = self.schedule.by_hour[datetime.fromtimestamp(now, self.time_zone).hour]
        if self.apply_delays:
            return writers
        # More writers than cores would only slow the largest fact group, the critical path.
        return Writers(True, min(max(writers.recent, 1) + writers.older, os.cpu_count() or 1), 0)

    def is_purge_time(self, now: float) -> bool:
        return datetime.fromtimestamp(now, self.time_zone).hour in self.schedule.purge_hours

    def get_zone_windows(self, now: float) -> dict[int, Window]:
        newest = (int(now) - self.realtime_offset) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
        boundary = max(0, newest - self.zone_offset) // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
        has_offset = self.apply_delays and self.realtime_offset > 0
        return {
            RECENT: Window(boundary, newest if has_offset else ALL_TIME.end),
            OLDER: Window(0, boundary),
        }

    def list_due_tasks(self, now: float, pending: Iterable[Task]) -> list[Task]:
        """Returns the parts of `pending` that may run at `now`, split by zone, Zone 1 first."""
        writers = self.get_writers(now)
        writer_counts = {RECENT: writers.recent, OLDER: writers.older}
        ready = [task for task in pending if task.not_before <= now or not self.apply_delays]
        return [
            task._replace(window=task.window.intersect(window), zone=zone)
            for zone, window in self.get_zone_windows(now).items()
            if (writers.total if writers.flexible else writer_counts[zone])
            for task in ready
            if task.window.overlaps(window)
        ]

    def assign_tasks(
        self, now: float, pending: Iterable[Task], running: Sequence[Task]
    ) -> list[Task]:
        """Returns the tasks to start at `now`."""
        writers, due = self.get_writers(now), self.list_due_tasks(now, pending)
        zone_limits = {RECENT: writers.recent, OLDER: writers.older}
        shared_limits = dict.fromkeys(zone_limits, writers.total)
        # A fact group's Zone 2 task never starts while its Zone 1 task is due.
        urgent = {task.fact_group for task in due if task.zone == RECENT}
        due = [task for task in due if task.zone == RECENT or task.fact_group not in urgent]
        active = list(running)
        for limits in (zone_limits, shared_limits) if writers.flexible else (zone_limits,):
            for task in due:
                in_zone = sum(other.zone == task.zone for other in active)
                is_free = len(active) < writers.total and in_zone < limits[task.zone]
                if is_free and all(task.fact_group != other.fact_group for other in active):
                    active.append(task)
        return active[len(running) :]
