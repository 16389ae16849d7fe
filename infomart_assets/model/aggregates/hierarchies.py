"""The hierarchies that a mart aggregates: the standard ones, customized by the options."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from infomart_assets.model.aggregates import (
    agent,
    business,
    campaign,
    custom,
    intervals,
    keys,
    queue,
    resolution,
    sources,
    waits,
)
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import Hierarchy, Key
from infomart_assets.model.aggregates.imported import get_imported_table
from infomart_assets.model.aggregates.lookups import AGR_SET, TIME_RANGE
from infomart_assets.model.aggregates.printed_sql import build_level_query
from infomart_assets.model.aggregates.retention import get_retention_rules
from infomart_assets.model.core.custom_names import validate_identifier
from infomart_assets.model.core.date_time import DEFAULT_SECTION, get_calendar_tables
from infomart_assets.model.core.dimensions import NO_VALUE
from infomart_assets.model.core.imported_history import STG_IMPORTED_KEY
from infomart_assets.model.core.user_data import get_keys_table
from resources.errors import MartError
from resources.options import Options
from resources.table import Table, View

_SOCIAL = ("H_ID", "H_AGENT", "H_AGENT_QUEUE")


@dataclass(frozen=True)
class _OptionsKey:
    """A cache key that compares options by their configured values."""

    configured_json: str
    options: Options = field(compare=False)


def list_hierarchies(options: Options) -> list[Hierarchy]:
    """Returns all hierarchies, including disabled ones, in dependency order."""
    return list(
        _build_hierarchies(_OptionsKey(json.dumps(options.configured, sort_keys=True), options))
    )


def list_enabled_hierarchies(options: Options) -> list[Hierarchy]:
    disabled = resolve_stages(options, options.get(agg.DISABLED), str(agg.DISABLED))
    return [hierarchy for hierarchy in list_hierarchies(options) if hierarchy.stage not in disabled]


def resolve_stages(options: Options, names: Iterable[str], error_prefix: str) -> set[str]:
    return _resolve_stages(
        names, {hierarchy.stage: hierarchy for hierarchy in list_hierarchies(options)}, error_prefix
    )


def list_aggregate_tables(options: Options) -> list[Table]:
    levels = (
        table for hierarchy in list_hierarchies(options) for table in hierarchy.tables.values()
    )
    imported = map(get_imported_table, list_hierarchies(options))
    return [AGR_SET, TIME_RANGE, STG_IMPORTED_KEY, *imported, *levels]


def list_aggregate_views(options: Options) -> list[View]:
    views = []
    for hierarchy in list_hierarchies(options):
        if not hierarchy.stores_sub_hour:
            level = hierarchy.levels["SUBHR"]
            sql = build_level_query(hierarchy, "SUBHR", options.get(agg.SUB_HOUR_SECONDS))
            views.append(View(level.name, level.description, sql))
            views += [
                View(alias, level.description, f"SELECT * FROM {level.name}")
                for alias in level.aliases
            ]
    return views


@lru_cache(maxsize=8)
def _build_hierarchies(options_key: _OptionsKey) -> tuple[Hierarchy, ...]:
    options = options_key.options
    resource_facts, segments = (
        resolution.extend_source(sources.build_resource_fact_source(options)),
        sources.build_segment_source(options),
    )
    standard = {
        hierarchy.stage: hierarchy
        for hierarchy in (
            *agent.declare_hierarchies(resource_facts),
            *campaign.declare_hierarchies(
                resource_facts, sources.build_contact_attempt_source(options)
            ),
            business.declare_hierarchy(resource_facts),
            resolution.declare_hierarchy(resource_facts),
            *queue.declare_hierarchies(options, segments),
            waits.declare_hierarchy(segments),
            *intervals.declare_hierarchies(resource_facts),
        )
    }
    custom_hierarchies = custom.build_custom_hierarchies(options, standard)
    by_stage = standard | {hierarchy.stage: hierarchy for hierarchy in custom_hierarchies}
    measures, mapped = (
        custom.build_custom_measures(options, by_stage),
        _map_user_data_keys(options, by_stage),
    )

    def apply_options(hierarchy: Hierarchy, stage: str) -> Hierarchy:
        return replace(
            hierarchy,
            keys=tuple(mapped[stage].get(key.column.name, key) for key in hierarchy.keys),
            measures=(*hierarchy.measures, *measures[stage]),
            stores_sub_hour=options.get(agg.STORE_SUB_HOUR) or bool(hierarchy.source.until),
        )

    result: list[Hierarchy] = []
    for hierarchy in (*standard.values(), *custom_hierarchies):
        members = next(
            (
                built
                for built in result
                if hierarchy.members and built.name == hierarchy.members.name
            ),
            None,
        )
        secondary = hierarchy.secondary and replace(
            apply_options(hierarchy.secondary, hierarchy.stage),
            measures=hierarchy.secondary.measures,
        )
        result.append(
            replace(
                apply_options(hierarchy, (members or hierarchy).stage),
                members=members,
                secondary=secondary,
            )
        )
    result += _build_time_zone_hierarchies(options, result)
    _validate_hierarchies(options, result)
    return tuple(result)


def _resolve_stages(
    names: Iterable[str], by_stage: dict[str, Hierarchy], error_prefix: str
) -> set[str]:
    return {custom.get_hierarchy(name, by_stage, error_prefix).stage for name in names}


def _map_user_data_keys(
    options: Options, by_stage: dict[str, Hierarchy]
) -> dict[str, dict[str, Key]]:
    """Returns, by stage, the user-data keys that reference a dimension."""
    choices = {
        column.name: column
        for column in get_keys_table(options).columns
        if column.default == NO_VALUE
    }
    mapped: dict[str, dict[str, Key]] = {stage: {} for stage in by_stage}

    def map_key(stages: Iterable[str], name: str, column: str) -> None:
        key = Key(replace(choices[column], name=name), f"COALESCE(ud.{column}, {NO_VALUE})")
        for stage in stages:
            mapped[(by_stage[stage].members or by_stage[stage]).stage][name] = key

    for name, option in zip(keys.USER_DATA_KEYS, agg.USER_DATA_KEYS, strict=True):
        if configured := options.get(option):
            if configured[0] not in choices:
                raise MartError(f"{option} must begin with one of {', '.join(choices)}.")
            map_key(
                _resolve_stages(configured[1:], by_stage, str(option)) or by_stage,
                name,
                configured[0],
            )
    if options.get(agg.SOCIAL_MEDIA):
        map_key(_SOCIAL, keys.USER_DATA_KEYS[0], "GEN_ES_KEY")
    return mapped


def _build_time_zone_hierarchies(options: Options, local: list[Hierarchy]) -> list[Hierarchy]:
    extra_calendars = {
        section.removeprefix(f"{DEFAULT_SECTION}-"): table
        for section, table in get_calendar_tables(options).items()
        if section != DEFAULT_SECTION
    }
    for section in options.list_sections(agg.ZONE_HIERARCHIES.section):
        if (code := section.removeprefix("agg-time-zone-")) not in extra_calendars:
            raise MartError(f"[{section}] needs a calendar [{DEFAULT_SECTION}-{code}].")
    by_stage = {hierarchy.stage: hierarchy for hierarchy in local}
    result: list[Hierarchy] = []
    for code, calendar in extra_calendars.items():
        section = f"agg-time-zone-{code}"
        names = [name for name in options.get(agg.ZONE_HIERARCHIES, section) if name != "NONE"]
        selected = (
            set(by_stage) if "ALL" in names else _resolve_stages(names, by_stage, f"[{section}]")
        )
        selected |= {
            hierarchy.members.stage
            for hierarchy in local
            if hierarchy.members and hierarchy.stage in selected
        }
        copies: dict[Hierarchy | None, Hierarchy] = {}
        for hierarchy in (candidate for candidate in local if candidate.stage in selected):
            name = validate_identifier(f"{code.replace('-', '_')}_{hierarchy.name}", section)
            copies[hierarchy] = replace(
                hierarchy,
                name=name,
                number=custom.compute_hierarchy_number(name),
                calendar=calendar,
                members=copies.get(hierarchy.members),
            )
        result += copies.values()
    return result


def _validate_hierarchies(options: Options, declared: list[Hierarchy]) -> None:
    for index, hierarchy in enumerate(declared):
        if any(
            other.name == hierarchy.name or other.number == hierarchy.number
            for other in declared[:index]
        ):
            raise MartError(f"{hierarchy.stage} is taken. Rename the custom hierarchy.")
        names = [column.name for column in hierarchy.finest.columns]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise MartError(f"{hierarchy.stage} already has a column {repeated}.")
    by_stage = {hierarchy.stage: hierarchy for hierarchy in declared}
    for name in options.configured.get(agg.DISABLED.section, {}):
        _resolve_stages(
            options.get(agg.DISABLED, name=name), by_stage, f"{agg.DISABLED.section}.{name}"
        )
    get_retention_rules(options, declared)
