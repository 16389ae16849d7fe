"""The dimension rows that task states and the configuration add, and the states' keys to them."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import NO_VALUE
from infomart_assets.model.iwd.configuration import Configuration
from infomart_assets.model.iwd.dimensions import (
    AGENT,
    CUSTOM_DIM,
    ETL_CUSTOM_MAP,
    EVENT_TYPES,
    INFERRED_DIMENSIONS,
    PARENTS,
    VERSIONED,
    InferredDimension,
)
from infomart_assets.model.iwd.fields import CUSTOM_DIMS, STATUSES
from infomart_assets.model.iwd.stages import LOADED_UNTIL
from infomart_assets.runtime.inferred_members import allocate_keys, with_keys
from infomart_assets.transform.iwd.static_rows import (
    build_date_time_keys,
    compute_band_key,
    lookup_name_key,
)
from resources.transaction import Transaction

_VERSION, _FROM, _TO = pl.col("VERSION"), pl.col("VALID_FROM"), pl.col("VALID_TO")
_EPOCH_START = pl.lit(0, pl.Int64).cast(pl.Datetime("us"))
"""The VALID_FROM of a first version."""


def with_dimension_keys(transaction: Transaction, states: pl.DataFrame) -> pl.DataFrame:
    roles = {
        **INFERRED_DIMENSIONS,
        "REQUESTED_SKILL_KEY": INFERRED_DIMENSIONS["SKILL_KEY"],
        "REQUESTED_AGENT_KEY": AGENT._replace(values={"AGENT_ID": "REQUESTED_AGENT"}),
        "LAST_ASSIGNED_AGENT_KEY": AGENT._replace(values={"AGENT_ID": "last_agent"}),
    }
    del roles["SKILL_KEY"]
    return states.with_columns(
        *(
            _resolve_loaded_keys(transaction, dimension, states).alias(name)
            for name, dimension in roles.items()
        ),
        *(_resolve_version_keys(transaction, kind, states) for kind in VERSIONED),
        STATUS_KEY=lookup_name_key(STATUSES, "STATUS"),
        TASK_EVENT_TYPE_KEY=lookup_name_key(EVENT_TYPES, "TASK_EVENT_TYPE"),
        **{
            f"{column}_KEY": compute_band_key(pl.col(column))
            for column in ("PRIORITY", "BUSINESS_VALUE")
        },
    )


def _resolve_loaded_keys(
    transaction: Transaction, dimension: InferredDimension, rows: pl.DataFrame
) -> pl.Series:
    (key,), names = dimension.table.key, list(dimension.values)
    values = rows.select(**dimension.values)
    # QUEUE_TYPE alone does not make a queue's target.
    identifying_columns = names[:1] if "QUEUE_TYPE" in dimension.values.values() else names
    distinct_values = values.unique().filter(
        pl.any_horizontal(pl.col(identifying_columns).is_not_null())
    )
    if distinct_values.is_empty():
        return pl.repeat(NO_VALUE, rows.height, dtype=pl.Int32, eager=True).alias(key)
    dimension_rows = with_keys(transaction, dimension.table, distinct_values, names)
    matches = values.join(dimension_rows, names, "left", nulls_equal=True, maintain_order="left")
    return matches[key].fill_null(NO_VALUE)


def _resolve_version_keys(transaction: Transaction, kind: str, states: pl.DataFrame) -> pl.Series:
    """Returns the key of the version valid at each event. An unconfigured object gets version 0."""
    table, key, runtime_id = VERSIONED[kind], f"{kind}_KEY", f"{kind}_RUNTIME_ID"
    stored = transaction.scan(table).filter(pl.col(key) > 0).collect()
    references = states.select(pl.col(kind).alias(runtime_id), at=pl.from_epoch("EVENT_TS"))
    new = references.select(runtime_id).drop_nulls().unique().join(stored, runtime_id, "anti")
    placeholders = new.sort(runtime_id).with_columns(
        allocate_keys(stored, key, new.height),
        pl.col(runtime_id).alias(f"{kind}_NAME"),
        VERSION=0,
        VALID_FROM=_EPOCH_START,
    )
    versions = pl.concat([stored, transaction.append(table, placeholders)]).sort("VALID_FROM")
    matches = (
        references.with_row_index()
        .sort("at")
        .join_asof(
            versions.select(runtime_id, key, at="VALID_FROM"),
            on="at",
            by=runtime_id,
            check_sortedness=False,
        )
        .sort("index")
    )
    return matches[key].fill_null(NO_VALUE)


def store_versions(
    mart: Mart, configuration: Configuration, now: int, transaction: Transaction
) -> None:
    """Load Configuration: a changed object gets a new version, and the old one an end."""
    mappings = [(*mapping_key, name) for mapping_key, name in configuration.mappings.items()]
    rows = pl.DataFrame(mappings, ETL_CUSTOM_MAP.schema, orient="row")
    transaction.replace(ETL_CUSTOM_MAP, transaction.scan(ETL_CUSTOM_MAP).collect(), rows)
    # Events that are loaded keep the version that they have.
    timestamp = max(now, transaction.get_state(LOADED_UNTIL))
    for kind, table in VERSIONED.items():
        stored = transaction.scan(table).filter(pl.col(table.key[0]) > 0).collect()
        if configuration.objects[kind] or stored["VERSION"].sum():
            configured_rows = _build_configured_rows(transaction, configuration, kind)
            rows = _build_version_rows(transaction, kind, stored, configured_rows, timestamp)
            for edge in ("VALID_FROM", "VALID_TO"):
                rows = rows.with_columns(
                    **build_date_time_keys(edge, pl.col(edge).dt.epoch("s"), mart.zone)
                )
            transaction.upsert(table, rows)


def _build_configured_rows(
    transaction: Transaction, configuration: Configuration, kind: str
) -> pl.DataFrame:
    """Returns each object's runtime id, and the columns whose change creates a version."""
    objects = configuration.objects[kind]
    names = [configuration.mappings.get((kind, dimension), "").lower() for dimension in CUSTOM_DIMS]
    custom = [
        [configured_object.attributes.get(name) for name in names]
        for configured_object in objects.values()
    ]
    attributes = pl.DataFrame(custom, dict.fromkeys(CUSTOM_DIMS, pl.String), orient="row")
    base_schema = {f"{kind}_RUNTIME_ID": pl.String, f"{kind}_NAME": pl.String, "parent": pl.String}
    rows = pl.DataFrame(
        [(runtime_id, *configured_object[:3]) for runtime_id, configured_object in objects.items()],
        {**base_schema, f"{kind}_CONFIG_ID": pl.Int64},
        orient="row",
    ).with_columns(_resolve_loaded_keys(transaction, CUSTOM_DIM, attributes))
    if parent_kinds := PARENTS[kind]:
        keys = [f"{parent_kind}_KEY" for parent_kind in parent_kinds]
        current = transaction.scan(VERSIONED[parent_kinds[-1]]).filter(_VERSION > 0, _TO.is_null())
        parents = current.select(*keys, parent=f"{parent_kinds[-1]}_RUNTIME_ID").collect()
        rows = rows.join(parents, "parent", "left").with_columns(pl.col(keys).fill_null(NO_VALUE))
    return rows.drop("parent")


def _build_version_rows(
    transaction: Transaction,
    kind: str,
    stored: pl.DataFrame,
    configured_rows: pl.DataFrame,
    timestamp: int,
) -> pl.DataFrame:
    """Returns the ended and the new versions. A first version reuses the row of version 0."""
    table, key, runtime_id = VERSIONED[kind], f"{kind}_KEY", f"{kind}_RUNTIME_ID"
    current = stored.filter(_VERSION > 0, _TO.is_null())
    ended, begun = (
        left.join(right, configured_rows.columns, "anti", nulls_equal=True)
        for left, right in ((current, configured_rows), (configured_rows, current))
    )
    if ended.is_empty() and begun.is_empty():
        return table.create_empty()
    # Two versions never begin in the same second.
    timestamp = max(timestamp, stored.select(_FROM.max().dt.epoch("s").fill_null(0)).item() + 1)
    valid_from = pl.from_epoch(pl.lit(timestamp, pl.Int64))
    latest = (
        stored.sort("VERSION").unique(runtime_id, keep="last").select(runtime_id, key, "VERSION")
    )
    is_later = (_VERSION > 0).fill_null(False)
    begun = begun.join(latest, runtime_id, "left").sort(runtime_id)
    begun = begun.with_columns(
        pl.when(_VERSION == 0).then(key).otherwise(allocate_keys(stored, key, begun.height)),
        pl.lit(transaction.audit_key).alias(f"{kind}_CONFIG_EVENT_ID"),
        VERSION=_VERSION.fill_null(0) + 1,
        VALID_FROM=pl.when(is_later).then(valid_from).otherwise(_EPOCH_START),
    )
    return pl.concat(map(table.conform, (ended.with_columns(VALID_TO=valid_from), begun)))
