"""Converts the rows of a DB-API cursor to typed Polars columns."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from operator import iadd
from types import NoneType
from typing import Any

import polars as pl
import sqlalchemy as sa
from sqlalchemy.engine.interfaces import DBAPICursor

SqlTypes = dict[str, sa.types.TypeEngine[Any]]
BATCH_ROWS = 10_000
"""Rows are converted in batches, so that only this many exist as Python objects."""
_COMMON_DTYPES: dict[type, pl.DataType] = {int: pl.Int64(), bool: pl.Int64(), str: pl.String()}


def fetch_frame(cursor: DBAPICursor, sql_types: SqlTypes) -> pl.DataFrame:
    """Returns the result of `cursor`, whose columns' names and declared types are `sql_types`.

    No value is rounded or dropped: a column that fits no single type is returned as text.
    """
    batches: dict[str, list[pl.Series]] = {name: [] for name in sql_types}
    while records := cursor.fetchmany(BATCH_ROWS):
        # Slicing one flat list transposes the rows faster than `zip` does.
        cells: list[Any] = reduce(iadd, records, [])
        for index, (name, sql_type) in enumerate(sql_types.items()):
            batches[name].append(_convert_values(cells[index :: len(sql_types)], sql_type))
    return pl.DataFrame(
        {name: _concat_batches(batches[name], sql_type) for name, sql_type in sql_types.items()}
    )


def _convert_values(values: list[Any], sql_type: sa.types.TypeEngine[Any]) -> pl.Series:
    if dtype := _COMMON_DTYPES.get(type(next(filter(None, values), 0))):
        # Polars refuses a value of another type, and an integer of over 64 bits.
        with suppress(TypeError, OverflowError):
            return pl.Series(values, dtype=dtype)
    value_types = set(map(type, values)) - {NoneType}
    if value_types in ({date}, {datetime}):
        return pl.Series(values)
    if value_types in ({float}, {int, float}) and not isinstance(sql_type, sa.Integer):
        return pl.Series(values, dtype=pl.Float64)
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    if value_types <= {int, Decimal}:
        with suppress(pl.exceptions.InvalidOperationError):
            return text.str.replace(r"\.0*$", "").cast(pl.Int64)
    return text


def _concat_batches(batches: Sequence[pl.Series], sql_type: sa.types.TypeEngine[Any]) -> pl.Series:
    dtypes = {batch.dtype for batch in batches if batch.null_count() < len(batch)}
    dtype: pl.DataType = pl.String()
    if len(dtypes) == 1:
        dtype = dtypes.pop()
    elif not dtypes and isinstance(sql_type, sa.Integer):
        dtype = pl.Int64()
    column = pl.Series(dtype=dtype)
    for batch in batches:
        column.append(batch if batch.dtype == dtype else batch.cast(dtype))
    return column.rechunk()
