"""Maps an Info Mart's dimension keys to this mart's, and adds the members that it lacks."""

from collections.abc import Callable
from functools import partial

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates import options as agg
from infomart_assets.model.aggregates.lookups import TIME_RANGE
from infomart_assets.model.aggregates.thresholds import compute_range_key
from infomart_assets.model.catalog.masking import build_derived_masks
from infomart_assets.model.core import agent_activity, outbound, user_data
from infomart_assets.model.core import dimensions as model
from infomart_assets.model.core.configured_dimensions import BY_DBID, DEVICE, IDENTITY, PERSON
from infomart_assets.model.core.dimensions import NO_VALUE, RESOURCE, TENANT, UNKNOWN
from infomart_assets.model.core.idb_namespace import DBID_STEP, get_namespace_index
from infomart_assets.model.core.imported_history import (
    PROGRESS_STATE,
    STG_IMPORTED_KEY,
    UNMATCHED_RESOURCES_STATE,
)
from infomart_assets.model.core.operations import MASKED_DIGITS
from infomart_assets.model.core.resource_names import SCRIPT_TYPE_ID
from infomart_assets.model.core.routing import REQUESTED_SKILL_COMBINATION
from infomart_assets.model.core.user_data_mapping import list_mappings
from infomart_assets.pipeline.history.legacy_mart import LegacyMart
from infomart_assets.runtime.inferred_members import allocate_keys
from infomart_assets.runtime.resource_matching import (
    RESOURCE_IDENTITIES,
    is_in_namespace,
    match_objects,
)
from infomart_assets.transform.dimensions.media import update_online_flags
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME

_OLD_KEY, _NEW_KEY = "OLD_KEY", "NEW_KEY"
_TYPE, _DBID = IDENTITY
_COMBINATION = model.RESOURCE_GROUP_COMBINATION
NUMBERED_DIMENSIONS = (
    model.MEDIA_TYPE,
    model.INTERACTION_TYPE,
    model.ANCHOR_FLAGS,
    *outbound.ENUMERATIONS,
)
"""Their keys are the same in every Info Mart, so they need no table there."""
_FIXED = (
    model.INTERACTION_TYPE,
    model.TECHNICAL_DESCRIPTOR,
    model.RESOURCE_STATE,
    agent_activity.INTERACTION_RESOURCE_STATE,
    *outbound.ENUMERATIONS,
)
_FIRST_EXTRA_KEY = 10_000
"""Of the members added to a table in _FIXED, which leaves room for further fixed rows."""
_ATTRIBUTES = ("IS_ONLINE", "IGNORE", "PURGE_FLAG", "SKILL_COMBINATION_AUX_KEY")
"""They do not identify a member."""
_SCRIPT_SUBTYPES = ("InteractionQueue", "InteractionWorkBin", "RoutingStrategy")
_RESOURCE_TYPES = ("Agent", "Queue", "RoutingPoint", "IVRPort", "IVRApplication", "Other")


def list_dimensions(options: Options) -> list[Table]:
    """Returns the importable dimensions, each after those that it references."""
    return [
        *BY_DBID,
        RESOURCE,
        _COMBINATION,
        model.MEDIA_TYPE,
        *_FIXED,
        model.STRATEGY,
        model.ROUTING_TARGET,
        REQUESTED_SKILL_COMBINATION,
        model.REQUESTED_SKILL,
        model.WORKBIN,
        agent_activity.AGENT_LOCATION,
        agent_activity.RESOURCE_STATE_REASON,
        *(
            user_data.get_mapped_table(entry)
            for entry in list_mappings(options)
            if entry.key_column
        ),
        TIME_RANGE,
    ]


def read_dimensions(legacy: LegacyMart, options: Options) -> dict[Table, pl.DataFrame]:
    legacy.get_table(RESOURCE, "RESOURCE_KEY", "RESOURCE_NAME")
    return {
        table: legacy.read_table(table)
        for table in list_dimensions(options)
        if legacy.find_table(table) is not None
    }


class KeyMap:
    """Translates the Info Mart's dimension keys."""

    def __init__(self, snapshot: Snapshot, namespace_index: int) -> None:
        by_table = snapshot.scan(STG_IMPORTED_KEY).collect().partition_by("TABLE_NAME")
        self.pairs = {rows["TABLE_NAME"][0]: rows[_OLD_KEY, _NEW_KEY] for rows in by_table}
        self.dbid_offset = namespace_index * DBID_STEP

    def translate_keys(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns `rows` with this mart's keys in each column that references a dimension."""
        return rows.with_columns(
            self.translate_column(column.name, column.references)
            for column in table.columns
            if column.references and column.name in rows and column.sql_type == "integer"
        )

    def translate_column(self, name: str, dimension_name: str) -> pl.Expr:
        """A key without a member becomes UNKNOWN, unless its value alone identifies the member."""
        key = pl.col(name)
        if dimension_name == model.REQUESTED_SKILL.name:
            dimension_name = REQUESTED_SKILL_COMBINATION.name
        default = pl.when(key.is_null() | (key == NO_VALUE)).then(key).otherwise(UNKNOWN)
        if (pairs := self.pairs.get(dimension_name)) is not None:
            return key.replace_strict(*pairs, default=default, return_dtype=pl.Int64).alias(name)
        if any(table.name == dimension_name for table in NUMBERED_DIMENSIONS):
            return key
        if any(table.name == dimension_name for table in BY_DBID):
            return self.shift_dbids(key).fill_null(default).alias(name)
        return default.alias(name)

    def shift_dbids(self, dbid: pl.Expr) -> pl.Expr:
        return pl.when(dbid > 0).then(dbid + self.dbid_offset)


def choose_namespace_index(snapshot: Snapshot, old_resources: pl.DataFrame) -> int:
    """Returns the namespace of the IDBs that share most resources with the Info Mart, else 0."""
    namespace = get_namespace_index(pl.col(_DBID)).alias("namespace")
    old_rows = _normalize_resources(old_resources)
    stored = snapshot.scan(RESOURCE).filter(pl.col(_DBID) > 0).with_columns(namespace).collect()
    scores = {
        index: [
            rows.with_columns(pl.col(_DBID) - index * DBID_STEP)
            .join(old_rows, names, "semi")
            .height
            for names in ([*IDENTITY, "RESOURCE_NAME"], [_TYPE, "RESOURCE_NAME"])
        ]
        for index in sorted({0, *stored["namespace"]})
        for rows in [stored.filter(is_in_namespace(index))]
    }
    return max(scores, key=scores.__getitem__)


def import_dimensions(
    mart: Mart,
    old_tables: dict[Table, pl.DataFrame],
    namespace_index: int,
    transaction: Transaction,
) -> None:
    """Maps each key of `old_tables` that STG_IMPORTED_KEY lacks."""
    masks = build_derived_masks(mart.options, []) if mart.options.get(MASKED_DIGITS) else {}
    key_map = KeyMap(transaction, namespace_index)
    for table, old_rows in old_tables.items():
        if table is model.REQUESTED_SKILL:
            _add_requested_skills(transaction, key_map.translate_keys(table, old_rows), key_map)
            continue
        key = table.key[0]
        rows = old_rows.drop_nulls(table.key).unique(table.key).sort(table.key)
        mapped_keys = key_map.pairs.get(table.name, STG_IMPORTED_KEY.create_empty())[_OLD_KEY]
        rows = rows.filter(pl.col(key) >= 0, ~pl.col(key).is_in(mapped_keys.implode()))
        if rows.is_empty():
            continue
        rows = rows.rename({key: _OLD_KEY})
        rows = key_map.translate_keys(table, rows)
        map_members: Callable[[pl.DataFrame], pl.DataFrame] = {
            RESOURCE: partial(_map_resources, transaction, key_map, namespace_index),
            _COMBINATION: partial(_map_group_combinations, transaction),
            TIME_RANGE: partial(_map_time_ranges, transaction),
        }.get(table) or (
            partial(_map_configured_objects, transaction, table, key_map)
            if table in BY_DBID
            else partial(_map_by_values, transaction, table, masks.get(table.name, []))
        )
        pairs = map_members(rows).select(_OLD_KEY, NEW_KEY=key, TABLE_NAME=pl.lit(table.name))
        transaction.append(STG_IMPORTED_KEY, pairs)
        key_map = KeyMap(transaction, namespace_index)
    update_online_flags(transaction, mart.options)
    extended = {
        table.name: ALL_TIME for table in old_tables if table in transaction.changed_windows
    }
    transaction.set_state(PROGRESS_STATE, {**transaction.get_state(PROGRESS_STATE), **extended})


def _conform_members(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Keeps OLD_KEY, and derives a missing code from its display value, or the reverse."""
    members = table.conform(rows).with_columns(rows[_OLD_KEY])
    return members.with_columns(
        expression
        for name in table.schema
        if (code := f"{name}_CODE") in table.schema
        for expression in (
            pl.coalesce(name, code),
            pl.coalesce(code, pl.col(name).str.to_uppercase()),
        )
    )


def _normalize_code(name: str) -> pl.Expr:
    return pl.col(name).str.to_uppercase().str.replace_all("[ _]", "")


def _map_by_values(
    transaction: Transaction, table: Table, masks: list[pl.Expr], rows: pl.DataFrame
) -> pl.DataFrame:
    """Matches members by the columns that the Info Mart has. Display values may be localized."""
    key = table.key[0]
    names = [
        name
        for name in table.data_columns
        if name not in (key, *_ATTRIBUTES) and f"{name}_CODE" not in table.schema
        if name in rows or name.removesuffix("_CODE") in rows
    ]
    if not names:
        return rows.with_columns(pl.lit(UNKNOWN).alias(key))
    identity = pl.struct(
        _normalize_code(name) if name.endswith("_CODE") else name for name in names
    )
    members = transaction.redact_rows(table, _conform_members(table, rows)).with_columns(masks)
    members = members.drop(key).with_columns(identity=identity)
    stored = transaction.scan(table).collect()
    keys = stored.sort(pl.col(key) < 0, key).select(key, identity=identity)
    keys = keys.unique("identity", keep="first")
    new = members.join(keys, "identity", "anti", nulls_equal=True, maintain_order="left")
    new = new.unique("identity", keep="first", maintain_order=True)
    new_keys = allocate_keys(stored, key, new.height)
    if table in _FIXED and len(new):
        new_keys += max(0, _FIRST_EXTRA_KEY - new_keys[0])
    transaction.append(table, new := new.with_columns(new_keys))
    keys = pl.concat([keys, new[key, "identity"]])
    return members.join(keys, "identity", nulls_equal=True)


def _map_configured_objects(
    transaction: Transaction, table: Table, key_map: KeyMap, rows: pl.DataFrame
) -> pl.DataFrame:
    """An object that matches no stored one takes its DBID as key, as it would from an IDB."""
    key = table.key[0]
    dbid, name = (key.replace("_KEY", suffix) for suffix in ("_CFG_DBID", "_NAME"))
    members = _conform_members(table, rows).with_columns(
        pl.coalesce(map(key_map.shift_dbids, (pl.col(dbid), pl.col(_OLD_KEY))))
        .fill_null(UNKNOWN)
        .cast(pl.Int32)
        .alias(key)
    )
    in_namespace = get_namespace_index(pl.col(key)) == key_map.dbid_offset // DBID_STEP
    stored = transaction.scan(table).collect()
    candidates = stored.filter(in_namespace, pl.col(key) > 0)
    tenant = [] if table is TENANT else ["TENANT_KEY"]
    indices = match_objects(members, candidates, ([key, name], [name, *tenant], [key]))
    # A DBID that another object has taken moves to a range that no Configuration Server reaches.
    is_taken = pl.col(key).is_in(stored[key].implode()) & (pl.col(key) > 0)
    free_key = pl.when(is_taken).then(pl.col(key) + DBID_STEP // 2).otherwise(key)
    members = members.with_columns(
        pl.coalesce(candidates[key].gather(indices), free_key).alias(key)
    )
    new = members.join(stored, key, "anti").unique(key, keep="last")
    transaction.append(table, new.with_columns(pl.col(key).alias(dbid)).sort(key))
    return members


def _normalize_resources(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the Info Mart's RESOURCE_ rows with the transform's type ids and DBIDs."""
    rows = rows.rename({"RESOURCE_KEY": _OLD_KEY}, strict=False)
    is_script = pl.col("RESOURCE_SUBTYPE").is_in(_SCRIPT_SUBTYPES).fill_null(False)
    is_agent = pl.col("RESOURCE_TYPE_CODE") == "AGENT"
    return (
        _conform_members(RESOURCE, rows)
        .with_columns(
            _normalize_code("RESOURCE_TYPE_CODE"),
            pl.col("RESOURCE_TYPE").replace({name.upper(): name for name in _RESOURCE_TYPES}),
        )
        .with_columns(
            pl.when(is_script)
            .then(SCRIPT_TYPE_ID)
            .when(is_agent)
            .then(PERSON)
            .otherwise(pl.col(_TYPE).fill_null(DEVICE))
            .alias(_TYPE),
            pl.when(~is_script & (pl.col(_DBID) > 0)).then(_DBID).alias(_DBID),
        )
    )


def _map_resources(
    transaction: Transaction, key_map: KeyMap, namespace_index: int, rows: pl.DataFrame
) -> pl.DataFrame:
    key, dbid = RESOURCE.key[0], pl.col(_DBID)
    members = _normalize_resources(rows).with_columns(
        key_map.shift_dbids(pl.col(name)).alias(name) for name in (_DBID, "SWITCH_DBID")
    )
    stored = transaction.scan(RESOURCE).collect()
    candidates = stored.filter(is_in_namespace(namespace_index), pl.col(key) > 0)
    keys = candidates[key].gather(match_objects(members, candidates, RESOURCE_IDENTITIES))
    members = members.with_columns(keys)
    new = members.filter(keys.is_null())
    new = new.with_columns(allocate_keys(stored, key, new.height))
    # The transform requires that a DBID identifies one resource.
    is_taken = pl.struct(IDENTITY).is_in(stored.select(IDENTITY).to_struct().implode())
    is_unique = ~is_taken & pl.struct(IDENTITY).is_last_distinct()
    transaction.append(RESOURCE, new.with_columns(pl.when(is_unique).then(dbid).alias(_DBID)))
    unmatched_keys = [*transaction.get_state(UNMATCHED_RESOURCES_STATE), *new[key]]
    transaction.set_state(UNMATCHED_RESOURCES_STATE, unmatched_keys)
    return pl.concat([members.drop_nulls(key), new])


def _map_group_combinations(transaction: Transaction, rows: pl.DataFrame) -> pl.DataFrame:
    key, group = _COMBINATION.key
    groups = pl.col(group).filter(pl.col(group) != NO_VALUE).cast(pl.Int32).unique().sort()
    stored = transaction.scan(_COMBINATION).collect()
    stored_sets = stored.group_by(key).agg(groups).sort(key).unique(group, keep="first")
    old_sets = rows.group_by(_OLD_KEY).agg(groups)
    new_sets = old_sets.select(group).unique().join(stored_sets, group, "anti").sort(group)
    new_sets = new_sets.insert_column(0, allocate_keys(stored, key, new_sets.height))
    tenants = transaction.scan(model.GROUP).select(group, "TENANT_KEY").collect()
    transaction.append(_COMBINATION, new_sets.explode(group).join(tenants, group, "left"))
    return old_sets.join(pl.concat([stored_sets, new_sets]), group)


def _map_time_ranges(transaction: Transaction, rows: pl.DataFrame) -> pl.DataFrame:
    members = _conform_members(TIME_RANGE, rows)
    bound_lists = [
        tuple(bound for bound in bounds if bound and bound > 0)
        for bounds in members.select(TIME_RANGE.data_columns[1:]).rows()
    ]
    ranges = pl.DataFrame(
        [
            (compute_range_key(bounds), *bounds, *[None] * (agg.BUCKETS - 1 - len(bounds)))
            for bounds in bound_lists
        ],
        TIME_RANGE.schema,
        orient="row",
    )
    transaction.upsert(TIME_RANGE, ranges.unique())
    return ranges.with_columns(members[_OLD_KEY])


def _add_requested_skills(transaction: Transaction, rows: pl.DataFrame, key_map: KeyMap) -> None:
    table = model.REQUESTED_SKILL
    key = table.key[0]
    rows = table.conform(rows.with_columns(key_map.translate_column(key, table.name)))
    new = rows.join(transaction.scan(table).collect(), key, "anti")
    transaction.append(table, new.drop_nulls(table.key).unique(table.key))
