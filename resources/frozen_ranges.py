"""Frozen ranges: time ranges of a table that no rebuild changes, as their inputs are purged."""

import logging
from collections.abc import Sequence

import polars as pl

from resources.state import StateKey
from resources.table import Table
from resources.windows import Window

FROZEN_RANGES_STATE = StateKey[dict[str, Sequence[int]]]("seals", {})
"""The state that maps a table name to its frozen range."""


def exclude_frozen_rows(
    table: Table, frozen_range: Window, old: pl.DataFrame, new: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns `old` and `new` without the keys that either has inside `frozen_range`."""
    assert table.time
    frozen_keys = pl.concat(
        table.conform(rows).filter(frozen_range.contains_time(table.time)).select(table.key)
        for rows in (old, new)
    ).unique()
    if frozen_keys.is_empty():
        return old, new
    logging.getLogger(__name__).warning(
        "%s: %d rows were not rebuilt, since data of their time has been purged.",
        table.name,
        frozen_keys.height,
    )
    old, new = (
        table.conform(rows).join(
            frozen_keys, table.key, "anti", nulls_equal=True, maintain_order="left"
        )
        for rows in (old, new)
    )
    return old, new
