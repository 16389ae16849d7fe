"""Inferred dimension members: rows that are added when a fact references a new value."""

from collections.abc import Sequence

import polars as pl

from infomart_assets.model.core.configured_dimensions import IDENTITY, PERSON
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.fixed_rows import with_codes
from resources.table import Table
from resources.transaction import Transaction


def allocate_keys(stored: pl.DataFrame, key: str, count: int) -> pl.Series:
    first = max(stored.select(pl.max(key)).item() or 0, 0) + 1
    return pl.int_range(first, first + count, dtype=pl.Int32, eager=True).alias(key)


def with_keys(
    transaction: Transaction, table: Table, rows: pl.DataFrame, on: Sequence[str]
) -> pl.DataFrame:
    """Returns `rows` with the key of `table` for their `on` values. Inserts new combinations."""
    (key,) = table.key
    rows = rows.cast({name: table.schema[name] for name in on})
    all_members = transaction.scan(table).filter(pl.col(key) > 0).select(key, *on).collect()
    # Members become duplicates when a site removes a column from its dimension.
    stored = all_members.sort(key).unique(on, keep="first")
    new = rows.select(on).unique().join(stored, on, "anti", nulls_equal=True).sort(on)
    if not new.is_empty():
        new = new.insert_column(0, allocate_keys(all_members, key, new.height))
        transaction.append(table, with_codes(table, new))
        stored = pl.concat([stored, new])
    return rows.join(stored, on, "left", nulls_equal=True, maintain_order="left")


def add_placeholders(transaction: Transaction, table: Table, dbids: pl.Series) -> None:
    """Adds a placeholder row to `table` for each of `dbids` that has no configuration yet."""
    (key,) = table.key
    kind = key.removesuffix("_KEY")
    stored = transaction.scan(table).select(key).collect()
    missing = dbids.drop_nulls().unique().to_frame(key).join(stored, key, "anti").sort(key)
    placeholders = missing.with_columns(
        pl.format(f"{kind.title()} {{}}", key).alias(f"{kind}_NAME"),
        pl.col(key).alias(f"{kind}_CFG_DBID"),
    )
    transaction.append(table, placeholders)


_KEY = "RESOURCE_KEY"
_DBID = "RESOURCE_CFG_DBID"


def reset_to_placeholders(transaction: Transaction, predicate: pl.Expr) -> bool:
    """Clears the configured attributes of the matching resources. Returns True if any changed."""
    rows = transaction.scan(RESOURCE).filter(predicate).collect()
    is_agent = pl.col(IDENTITY[0]) == PERSON
    placeholders = rows.select(
        _KEY,
        "TENANT_KEY",
        *IDENTITY,
        RESOURCE_NAME=pl.when(is_agent)
        .then(pl.format("Agent {}", _DBID))
        .otherwise(pl.format("Device {}", _DBID)),
        RESOURCE_TYPE=pl.when(is_agent).then("RESOURCE_TYPE").otherwise(pl.lit("Other")),
        RESOURCE_SUBTYPE=pl.when(is_agent)
        .then("RESOURCE_SUBTYPE")
        .otherwise(pl.lit("Unspecified")),
    )
    change = transaction.replace(RESOURCE, rows, with_codes(RESOURCE, placeholders))
    return not change.written.is_empty()
