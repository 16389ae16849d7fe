"""Finds the measures of the interval tables that a source cannot supply in full."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from infomart_assets.model.ucce import tables
from infomart_assets.runtime.source_registry import CISCO_UCCE, Source, list_sources
from resources.lake import Lake
from resources.table import Table

_BY_AG2_MEASURE = {
    "HOLD_TIME": ("*Hold*",),
    "WRAP_TIME": ("WorkReadyTime", "WorkNotReadyTime", "WrapupTime*"),
    "ACTIVE_TIME": ("LoggedOnTime",),
    "READY_TIME": ("AvailTime",),
    "NOT_READY_TIME": ("NotReadyTime",),
    "AGENT_DISCONNECT_FIRST": ("AgentTerminatedCalls",),
}
"""Patterns of the measures that need the same source data as each AG2 measure."""
_QUEUE_MEASURES = (
    *("*AbandQ", "*DelayQAbandTime", "*AbandDequeued", "*AbandInterval*"),
    *("*CallsOffered*", "*QueueCalls", "*MaxCallsQueued", "ServiceLevel*"),
)
_MISSING_FROM_CISCO_DETAILS = {
    tables.CALL_TYPE_INTERVAL: ("OverflowOut",),
    tables.CALL_TYPE_SG_INTERVAL: ("OverflowOut", *_QUEUE_MEASURES),
    tables.SKILL_GROUP_INTERVAL: _QUEUE_MEASURES,
    tables.ROUTER_QUEUE_INTERVAL: _QUEUE_MEASURES,
}
"""No detail row names a call's earlier call types, or the skill groups that it waited in."""


def _iter_patterns(source: Source, table: Table) -> Iterator[str]:
    if source.kind == CISCO_UCCE:
        yield from _MISSING_FROM_CISCO_DETAILS.get(table, ())
    for measure, patterns in _BY_AG2_MEASURE.items():
        if _matches_any(measure, (source.unavailable or "").split(",")):
            yield from patterns


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def describe_incomplete_measures(lake: Lake, table: Table, measure_names: list[str]) -> list[str]:
    """Returns a note for each source that cannot supply some of `measure_names`."""
    notes = []
    for source in list_sources(lake):
        patterns = list(_iter_patterns(source, table))
        if incomplete := [name for name in measure_names if _matches_any(name, patterns)]:
            notes.append(
                f"Source {source.name} cannot supply all that counts in {', '.join(incomplete)},"
                " so its figures may be too low."
            )
    return notes
