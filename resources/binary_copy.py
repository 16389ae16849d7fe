"""Encodes rows in the binary format of PostgreSQL's COPY, with vectorized operations.

A row is its value count, then each value's size and bytes, all big-endian. A null is the size -1
alone. ADBC encodes value by value, which takes as long as the server takes to store the rows.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_DAYS_TO_2000 = 10_957
_NUMERIC_DIGITS = 6


class EncodedRows(NamedTuple):
    columns: list[str]
    """In the order of the values."""
    content: bytes


def _encode_numeric(value: pl.Expr) -> list[pl.Expr]:
    """Returns the digit count, the first digit's weight, sign, scale and base-10000 digits."""
    powers = range(_NUMERIC_DIGITS - 1, -1, -1)
    head = [pl.lit(_NUMERIC_DIGITS), pl.lit(powers[0]), (value < 0) * 0x4000, pl.lit(0)]
    digits = [value.abs() // pl.lit(10_000**power, pl.Int128) % 10_000 for power in powers]
    return [part.cast(pl.Int16) for part in (*head, *digits)]


# Per dtype: the conversion from its physical value to PostgreSQL's, and the NumPy dtype.
_NUMBER_ENCODINGS: dict[
    type[pl.DataType], tuple[Callable[[pl.Expr], list[pl.Expr]] | None, str]
] = {
    pl.Int32: (None, ">i4"),
    pl.Int64: (None, ">i8"),
    pl.Float64: (None, ">f8"),
    pl.Date: (lambda days: [days - _DAYS_TO_2000], ">i4"),
    pl.Datetime: (lambda micros: [micros - _DAYS_TO_2000 * 86_400 * 10**6], ">i8"),
    pl.Decimal: (_encode_numeric, ">i2"),
}


def encode_rows(rows: pl.DataFrame) -> EncodedRows:
    """`rows` must not be empty, and its strings must not contain a NUL byte."""
    columns_by_type: dict[tuple[type[pl.DataType], bool], list[pl.Series]] = defaultdict(list)
    for column in rows:
        columns_by_type[type(column.dtype), column.has_nulls()].append(column)
    pieces = [_split_bytes(np.full(rows.height, rows.width, ">i2"))]
    for (kind, has_nulls), columns in columns_by_type.items():
        if kind is pl.String:
            pieces += _encode_strings(pl.DataFrame(columns))
        else:
            pieces.append(_encode_numbers(pl.DataFrame(columns), kind, has_nulls))
    empty_separator = _split_bytes(np.empty(0, np.uint8), np.zeros(rows.height, np.int64))
    joined = pc.binary_join_element_wise(*pieces, empty_separator, null_handling="replace")
    _, ends, content = joined.buffers()
    body = content[: np.frombuffer(ends, np.int64)[rows.height]]
    names = [column.name for columns in columns_by_type.values() for column in columns]
    return EncodedRows(names, b"".join((_HEADER, body, _TRAILER)))


def _encode_numbers(values: pl.DataFrame, kind: type[pl.DataType], has_nulls: bool) -> pa.Array:
    convert, numpy_dtype = _NUMBER_ENCODINGS[kind]
    stored = values.fill_null(strategy="zero") if has_nulls and not convert else values
    if convert:
        parts = (part for name in values.columns for part in convert(pl.col(name).to_physical()))
        stored = values.select(
            part.fill_null(0).alias(str(index)) for index, part in enumerate(parts)
        )
    # Every size and value is a whole number of four-byte words.
    words = stored.to_numpy().astype(numpy_dtype, order="C").view(">i4").reshape(*values.shape, -1)
    cells = np.empty((*values.shape, 1 + words.shape[2]), ">i4")
    cells[..., 0], cells[..., 1:] = 4 * words.shape[2], words
    if not has_nulls:
        return _split_bytes(cells)
    is_null = values.select(pl.all().is_null()).to_numpy()
    cells[is_null, 0] = -1
    is_sent = np.ones(cells.shape, bool)
    is_sent[is_null, 1:] = False
    return _split_bytes(cells[is_sent], 4 * (cells[0].size - is_null.sum(axis=1) * words.shape[2]))


def _encode_strings(values: pl.DataFrame) -> list[pa.Array]:
    values = values.cast(pl.Binary)
    sizes = values.select(pl.all().bin.size().cast(pl.Int32).fill_null(-1))
    return [
        piece
        for size, text in zip(sizes, values.rechunk(), strict=True)
        for piece in (
            _split_bytes(size.to_numpy().astype(">i4")),
            text.to_arrow(compat_level=pl.CompatLevel.oldest()),
        )
    ]


def _split_bytes(content: NDArray[Any], sizes: NDArray[Any] | None = None) -> pa.Array:
    """Splits `content` into binary values of `sizes`, by default one per array row."""
    sizes = np.full(len(content), content.strides[0]) if sizes is None else sizes
    ends = np.concatenate([[0], sizes]).cumsum(dtype=np.int64)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(content.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)
