"""Pending aggregation: the kinds of work, their stage names in CTL_PENDING, and the queue."""

import re
from collections import defaultdict
from datetime import datetime, tzinfo
from typing import NamedTuple

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import LEVELS, Hierarchy
from infomart_assets.model.aggregates.dispatch_policy import Policy, Task
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from resources.control_tables import CTL_PENDING
from resources.options import Options
from resources.state import StateKey
from resources.windows import Window, merge_windows

LAST_RUN = StateKey("aggregated-at {} {}", 0)
"""When a delayed level was last rebuilt, in epoch seconds, by fact group and level."""
_STAGE = re.compile(r"(H_\w+)(?:-(\w+))?( again)?(?: (Online|Offline))?(?: tenant (-?\d+))?")


class Work(NamedTuple):
    """A kind of work, which any hierarchy may have pending."""

    level: str = "SUBHR"
    """The level at which the rebuild starts."""
    is_backfill: bool = False
    """Whether the work was requested, as opposed to enqueued by a change of facts."""
    flavor: str | None = None
    tenant: int | None = None

    def format_stage(self, hierarchy: Hierarchy) -> str:
        """Returns a name such as `H_AGENT-MONTH` or `H_AGENT again Online tenant 101`."""
        name = hierarchy.stage if self.level == "SUBHR" else f"{hierarchy.stage}-{self.level}"
        tenant = self.tenant is not None and f"tenant {self.tenant}"
        return " ".join(
            part for part in (name, self.is_backfill and "again", self.flavor, tenant) if part
        )


class PendingEntry(NamedTuple):
    stage: str
    hierarchy: str
    work: Work
    window: Window


def list_entries(mart: Mart) -> list[PendingEntry]:
    pending, result = mart.control.read_frame(CTL_PENDING), []
    for stage, start, end in pending["STAGE", "START_TS", "END_TS"].rows():
        if parts := _STAGE.fullmatch(stage):
            name, level, backfill_suffix, flavor, tenant = parts.groups()
            work = Work(
                level or "SUBHR", bool(backfill_suffix), flavor, int(tenant) if tenant else None
            )
            result.append(PendingEntry(stage, name, work, Window(start, end)))
    return result


def group_hierarchies(options: Options) -> dict[str, list[Hierarchy]]:
    grouped = defaultdict(list)
    for hierarchy in list_enabled_hierarchies(options):
        grouped[hierarchy.fact_group].append(hierarchy)
    return grouped


def list_tasks(mart: Mart) -> list[Task]:
    """Returns tasks finest level first, so that a delayed level is built once from all changes."""
    fact_groups = {
        member.stage: member.fact_group for member in list_enabled_hierarchies(mart.options)
    }
    windows: dict[tuple[str, Work], list[Window]] = defaultdict(list)
    for _, hierarchy, work, window in list_entries(mart):
        if hierarchy in fact_groups:
            windows[fact_groups[hierarchy], work].append(window)
    order, seconds = [*dict.fromkeys(fact_groups.values())], get_level_delays(mart.options)
    result = []
    for fact_group, work in sorted(
        windows,
        key=lambda key: (key[1].is_backfill, list(LEVELS).index(key[1].level), order.index(key[0])),
    ):
        delay = 0 if work.is_backfill else seconds.get(work.level, 0)
        due = delay and mart.control.get_state(LAST_RUN.format(fact_group, work.level)) + delay
        result += [
            Task(fact_group, work, window, due)
            for window in merge_windows(windows[fact_group, work])
        ]
    return result


def get_level_delays(options: Options) -> dict[str, int]:
    """Returns the delay in seconds of each level that is delayed longer than its source level."""
    seconds: dict[str | None, int] = {None: 0}
    for name, _, finer in LEVELS.values():
        seconds[name] = max(
            seconds[finer], options.get(agg.DELAYS[name]) if name in agg.DELAYS else 0
        )
    return {
        level.name: seconds[level.name]
        for level in LEVELS.values()
        if seconds[level.name] > seconds[level.built_from]
    }


def build_policy(options: Options, clock: tzinfo | None) -> Policy:
    return Policy(
        options.get(agg.WRITER_SCHEDULE),
        options.get(agg.REALTIME_OFFSET),
        options.get(agg.ZONE_OFFSET),
        clock,
    )


def format_window(window: Window, zone: tzinfo) -> str:
    return " to ".join(f"{datetime.fromtimestamp(ts, zone):%Y-%m-%d %H:%M}" for ts in window)
