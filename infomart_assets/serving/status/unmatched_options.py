"""Finds the options that name a queue, switch, tenant, medium or the like which the mart lacks."""

from collections.abc import Iterator
from functools import cache

import polars as pl

from infomart_assets.aggregate.ucce.mapping import matches_any
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.thresholds import THRESHOLD_OPTIONS, list_scopes
from infomart_assets.model.core import thresholds
from infomart_assets.model.core.configured_dimensions import DEVICE_GROUP
from infomart_assets.model.core.dimensions import GROUP, MEDIA_TYPE, RESOURCE, SKILL, TENANT
from infomart_assets.model.core.multimedia import STOP_QUEUES
from infomart_assets.model.core.opening_hours import list_group_sections
from infomart_assets.model.reports.targets import list_queue_sections
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.realtime_options import SOURCE_ZONE
from infomart_assets.runtime.resource_names import read_former_names
from infomart_assets.runtime.source_registry import list_sources
from resources.lake import Snapshot
from resources.options import Options

_RESOURCE_TYPES = {
    "queue": ("Queue", "RoutingPoint", "IVRPort"),
    "device": ("Queue", "RoutingPoint", "IVRPort"),
    "agent": ("Agent",),
}
_NAME_COLUMNS = {
    "switch": (RESOURCE, ("SWITCH_NAME",)),
    "tenant": (TENANT, ("TENANT_NAME", "TENANT_KEY")),
    "medium": (MEDIA_TYPE, ("MEDIA_NAME", "MEDIA_NAME_CODE")),
    "skill": (SKILL, ("SKILL_NAME",)),
    "agent group": (GROUP, ("GROUP_NAME",)),
}
_PATTERN_OPTIONS = (
    (ucce.DEVICES[ucce.CALL_TYPE], "device"),
    (ucce.DEVICES[ucce.SKILL_GROUP], "queue"),
    (ucce.AGENTS, "agent"),
    (ucce.SKILLS, "skill"),
    (ucce.AGENT_GROUPS, "agent group"),
)


def list_unmatched_options(mart: Mart) -> list[str]:
    """Returns a sentence for each name in an option that matches nothing in the mart."""
    snapshot, options = mart.lake.take_snapshot(), mart.options

    @cache
    def read_names(kind: str, with_aliases: bool = False) -> set[str]:
        if kind == "source":
            return {
                name
                for source in list_sources(mart)
                for name in (source.name, source.ha_set)
                if name
            }
        return _read_names(snapshot, kind, with_aliases)

    def is_matched(kind: str, name: str) -> bool:
        if kind in ("medium", "queue group"):
            return name.upper() in map(str.upper, read_names(kind))
        return name in read_names(kind)

    unmatched = [
        (option_name, kind, name)
        for option_name, kind, name in _list_exact_names(options)
        if not is_matched(kind, name)
    ]
    unmatched += [
        (f"{section}.{option.name}", kind, pattern)
        for option, kind in _PATTERN_OPTIONS
        for section in options.list_sections(option.section)
        for pattern in options.get(option, section)
        if not matches_any(read_names(kind, True), [pattern])
    ]
    return [
        f"{option_name} matches no {kind} named {name!r}." for option_name, kind, name in unmatched
    ]


def _list_exact_names(options: Options) -> Iterator[tuple[str, str, str]]:
    """Yields the full name of an option, a kind of object, and the name that the option uses."""
    for option in THRESHOLD_OPTIONS:
        for scope in list_scopes(options, option):
            if scope.kind and scope.name:
                yield f"{option.section}.{scope.option_name}", scope.kind, scope.name
            if scope.medium:
                yield f"{option.section}.{scope.option_name}", "medium", scope.medium
    for pattern, kind in ((thresholds.QUEUE, "queue"), (thresholds.MEDIUM, "medium")):
        for section in options.list_sections(pattern):
            for name in options.configured[section]:
                yield f"{section}.{name}", kind, section.removeprefix(pattern[:-1])
    for name in options.configured.get(agg.DISABLED.section, {}):
        if name != agg.DISABLED.name:
            yield f"{agg.DISABLED.section}.{name}", "tenant", name.removeprefix("tenant:")
    for name, section in list_group_sections(options).items():
        yield section, "queue group", name
    for name, section in list_queue_sections(options).items():
        yield section, "queue", name
    for name in options.get(STOP_QUEUES):
        yield str(STOP_QUEUES), "queue", name
    for name in options.configured.get(SOURCE_ZONE.section, {}):
        yield f"{SOURCE_ZONE.section}.{name}", "source", name


def _read_names(snapshot: Snapshot, kind: str, with_aliases: bool) -> set[str]:
    if kind == "queue group":
        groups = snapshot.scan(GROUP).filter(GROUP_CFG_TYPE_ID=DEVICE_GROUP)
        return set(groups.collect()["GROUP_NAME"])
    if kind in _NAME_COLUMNS:
        table, columns = _NAME_COLUMNS[kind]
        rows = snapshot.scan(table).select(pl.col(columns).cast(pl.String)).collect()
        return {name for column in rows for name in column.drop_nulls().unique()}
    is_of_kind = pl.col("RESOURCE_TYPE").is_in(_RESOURCE_TYPES[kind])
    resources = snapshot.scan(RESOURCE).filter(is_of_kind).collect()
    former_names = read_former_names(snapshot)
    return {
        *resources["RESOURCE_NAME"].drop_nulls(),
        *(resources["RESOURCE_ALIAS"].drop_nulls() if with_aliases else ()),
        *(name for key in resources["RESOURCE_KEY"] for name in former_names.get(key, ())),
    }
