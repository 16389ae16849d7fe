"""What a comparison needs to know about an AG2 table or an interval table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import Measure
from infomart_assets.model.aggregates.retention import get_calendar
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.serving.explain.cell import (
    Keys,
    find_level,
    find_measure,
    get_interval_period,
    get_level_period,
)
from infomart_assets.serving.explain.interval_cell import (
    find_interval_measure,
    find_interval_table,
    get_measure_parts,
)
from infomart_assets.serving.explain.interval_names import (
    read_interval_names,
    resolve_interval_filters,
)
from infomart_assets.serving.explain.names import (
    NAME_COLUMNS,
    SUBJECTS,
    KeyNames,
    get_name_header,
    get_named_keys,
)
from infomart_assets.serving.reports.filters import get_key_columns, resolve_key_filters
from resources.lake import Snapshot
from resources.table import Table


class ComparedTable(NamedTuple):
    table: Table
    names: Sequence[str]
    """The names that the legacy system may have for it, the usual one first."""
    calendar: Calendar
    period: str
    measures: Sequence[Measure]
    key_names: Mapping[str, KeyNames]
    keys: Keys


def resolve_compared_table(
    mart: Mart,
    snapshot: Snapshot,
    name: str,
    measure_names: Sequence[str],
    filters: Mapping[str, Sequence[str]],
) -> ComparedTable:
    """Without `measure_names`, all of the table's measures are compared."""
    if table := find_interval_table(name):
        key_names = read_interval_names(mart, table)
        return ComparedTable(
            table,
            (table.name.removeprefix("t_"), table.name),
            Calendar.from_options(mart.options),
            get_interval_period(mart, table),
            [find_interval_measure(table, measure) for measure in measure_names]
            or list(get_measure_parts(table)),
            key_names,
            resolve_interval_filters(table, key_names, filters),
        )
    hierarchy, level = find_level(mart, name)
    table, filter_columns = hierarchy.levels[level], get_key_columns(hierarchy)
    return ComparedTable(
        table,
        (table.name, *table.aliases),
        get_calendar(mart.options, hierarchy),
        get_level_period(mart, level),
        [find_measure(hierarchy, measure) for measure in measure_names] or hierarchy.measures,
        {
            key: _read_dimension_names(snapshot, key, dimension, filter_columns)
            for key, dimension in get_named_keys(table.columns).items()
        },
        resolve_key_filters(snapshot, hierarchy, filters),
    )


def _read_dimension_names(
    snapshot: Snapshot, key: str, dimension: Table, filter_columns: Mapping[str, str]
) -> KeyNames:
    kinds = [kind for kind, column in filter_columns.items() if column == key]
    columns = (dimension.key[0], NAME_COLUMNS[dimension])
    alternate_names = ["AGENT_NAME"] if dimension is RESOURCE else []
    return KeyNames(
        header=get_name_header(key, dimension),
        aliases=[*kinds, *(f"{kind} name" for kind in kinds), key.removesuffix("_KEY")],
        legacy_tables=[dimension.name],
        legacy_columns=columns,
        members=snapshot.scan(dimension).select(*columns, *alternate_names).collect(),
        is_subject=dimension in SUBJECTS,
    )
