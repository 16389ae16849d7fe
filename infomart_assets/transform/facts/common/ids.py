"""Assigns ids to facts. A rebuilt fact reuses the id of the matching stored fact."""

from collections.abc import Callable

import polars as pl

from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.facts import ORIGIN
from resources.table import Table

_ORIGIN = [column.name for column in ORIGIN]
Reserve = Callable[[int], int]
"""Reserves a number of unused ids and returns the first."""


def _with_origin(rows: pl.DataFrame, device: str) -> pl.DataFrame:
    """Adds the ORIGIN columns, which are stable in the source. `rows` must be sorted by time."""
    rows = rows.with_columns(ORIGIN_CALLID="CALLID", ORIGIN_DEVICE=pl.col(device).fill_null(""))
    first_rows = (
        rows.select(_ORIGIN[:2])
        .with_row_index("row")
        .with_columns(first=pl.min("row").over(_ORIGIN[:2]))
    )
    # Nearly every row is the first for its call and device, so only the others are counted.
    repeated_rows = first_rows.filter(pl.col("row") != pl.col("first"))
    ordinals = repeated_rows.select(
        pl.int_range(2, pl.len() + 2, dtype=pl.Int32).over("first")
    ).to_series()
    ones = pl.ones(rows.height, pl.Int32, eager=True)
    return rows.with_columns(ORIGIN_ORDINAL=ones.scatter(repeated_rows["row"], ordinals))


def with_part_ids(
    stored: dict[Table, pl.DataFrame],
    reserve: Reserve,
    rows: pl.DataFrame,
    device: str,
    table: Table,
    resource_keys: pl.Series,
) -> pl.DataFrame:
    """Adds the origin and the id of resource or segment facts.

    `resource_keys` has each row's RESOURCE_KEY, which identifies a device that was renamed.
    """
    rows = _with_origin(rows, device)
    stored_parts = stored[table].select(*table.key, *_ORIGIN, "RESOURCE_KEY")
    if not stored_parts.is_empty():
        new_parts = rows.select(*_ORIGIN[:2], RESOURCE_KEY=resource_keys.cast(pl.Int32))
        stored_parts = _rename_devices(stored_parts, new_parts)
    return with_ids(rows, table.key[0], stored_parts.drop("RESOURCE_KEY"), reserve)


def _rename_devices(stored_parts: pl.DataFrame, new_parts: pl.DataFrame) -> pl.DataFrame:
    """Replaces each ORIGIN_DEVICE that its call no longer has with its resource's new name."""
    call_device, call_resource = _ORIGIN[:2], [_ORIGIN[0], "RESOURCE_KEY"]
    unmatched_parts = stored_parts.join(new_parts, call_device, "anti")
    if unmatched_parts.is_empty():
        return stored_parts
    new_devices = new_parts.join(stored_parts, call_device, "anti", maintain_order="left")
    renamed_parts = unmatched_parts.drop("ORIGIN_DEVICE").join(
        new_devices.unique(call_resource, keep="first"), call_resource
    )
    return pl.concat([stored_parts, renamed_parts], how="diagonal_relaxed")


def with_ids(
    rows: pl.DataFrame, name: str, existing_ids: pl.DataFrame, reserve: Reserve
) -> pl.DataFrame:
    """Adds the id column `name`: from `existing_ids`, matched on its other columns, or new."""
    on = [column for column in existing_ids.columns if column != name]
    if existing_ids.is_empty():
        rows = rows.with_columns(pl.lit(None, pl.Int64).alias(name))
    else:
        rows = left_join_ordered(rows, existing_ids.group_by(on).agg(pl.min(name)), on)
    first_id = reserve(rows[name].null_count())
    new_ids = pl.col(name).is_null().cum_sum().cast(pl.Int64) + (first_id - 1)
    return rows.with_columns(pl.col(name).fill_null(new_ids))
