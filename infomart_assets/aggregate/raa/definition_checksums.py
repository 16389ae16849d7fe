"""Checksums of hierarchy definitions, to detect which hierarchies an option change affects."""

import zlib
from functools import lru_cache

from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.declaration import Hierarchy
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies, resolve_stages
from infomart_assets.model.aggregates.retention import get_calendar
from resources.options import Options
from resources.state import StateKey

CHECKSUMS_STATE = StateKey[dict[str, int | None] | None]("aggregate-shapes", None)
"""The definition checksum of each enabled hierarchy's stored and pending rows.

The state is None before the first aggregation, and an invalidated checksum is None.
"""


def compute_checksums(options: Options) -> dict[str, int | None]:
    return {
        hierarchy.stage: _compute_checksum(options, hierarchy)
        for hierarchy in list_enabled_hierarchies(options)
    }


def _compute_checksum(options: Options, hierarchy: Hierarchy) -> int:
    disabled_tenants = [
        name
        for name in options.configured.get(agg.DISABLED.section, {})
        if name != "default"
        and hierarchy.stage in resolve_stages(options, options.get(agg.DISABLED, name=name), name)
    ]
    week_boundaries = get_calendar(options, hierarchy).days.week_boundaries
    definition = (_describe_hierarchy(hierarchy), sorted(disabled_tenants), week_boundaries)
    return zlib.crc32(repr(definition).encode())


@lru_cache(maxsize=64)
def _describe_hierarchy(hierarchy: Hierarchy) -> str:
    """Returns all of the SQL that computes the rows, which includes every threshold."""
    definition: list[object] = [
        hierarchy.calendar.name,
        hierarchy.key_names,
        [(measure.name, measure.roll_up) for measure in hierarchy.measures],
        hierarchy.stores_sub_hour,
    ]
    for part in hierarchy.parts:
        joins, terms = part.source.find_dependencies(part.expressions)
        definition += [
            part.expressions,
            terms,
            [(join.table.name, join.condition_sql) for join in joins],
        ]
    return repr(definition)
