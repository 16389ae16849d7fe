"""Writes a query result in the requested output format."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

import polars as pl
from duckdb import DuckDBPyRelation

from infomart_assets.runtime.sql import cast_columns
from resources.errors import MartError
from resources.storage import write_atomically

MAX_TABLE_ROWS = 1_000
MAX_SHEET_ROWS = 1_048_575
BATCH_ROWS = 100_000
SHEET_DIGITS = 15
WORKBOOK_OPTIONS = {
    "strings_to_formulas": False,
    "strings_to_urls": False,
    "nan_inf_to_errors": True,
}
_FORMULA = r"(?s)^([=@\t\r]|[+-].*[^\d\s.,])"


def write_result(rows: DuckDBPyRelation, output_format: str, path: Path | None) -> None:
    """Writes `rows` to `path`, or to stdout if it is None."""
    with open_output(output_format, path) as file:
        _WRITERS[output_format](rows, file)


@contextmanager
def open_output(output_format: str, path: Path | None) -> Iterator[BinaryIO]:
    """Yields the file at `path`, or stdout if it is None."""
    if path is None:
        if output_format in ("parquet", "xlsx") and sys.stdout.isatty():
            raise MartError(f"Send {output_format} to a file, with --output FILE or > FILE.")
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if path.exists() and not path.is_file():
        # A pipe or a device is written to, and never replaced.
        with path.open("wb") as file:
            yield file
        return
    if not (path := path.resolve()).parent.is_dir():
        raise MartError(f"There is no directory {path.parent}.")
    # A query that fails midway must not destroy the existing file.
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        yield file


def print_table(rows: DuckDBPyRelation) -> None:
    write_result(rows, "table", None)


def iter_batches(rows: DuckDBPyRelation) -> Iterator[pl.DataFrame]:
    """Yields at least one frame, so that an empty result still has its columns."""
    reader = rows.to_arrow_reader(BATCH_ROWS)
    names = _deduplicate_names(rows.columns)
    is_empty = True
    for batch in reader:
        is_empty = False
        yield pl.DataFrame(batch.rename_columns(names))
    if is_empty:
        yield pl.DataFrame(reader.schema.empty_table().rename_columns(names))


def _deduplicate_names(names: list[str]) -> list[str]:
    """Adds suffixes to duplicate `names`. Worksheet column names are case-insensitive."""
    unique_names: dict[str, str] = {}
    for name in names:
        candidates = chain([name], (f"{name}_{n}" for n in count(1)))
        unique_name = next(
            name_candidate
            for name_candidate in candidates
            if name_candidate.lower() not in unique_names
        )
        unique_names[unique_name.lower()] = unique_name
    return list(unique_names.values())


def _cast_to_text(
    rows: DuckDBPyRelation, is_native_type: Callable[[str], bool]
) -> DuckDBPyRelation:
    """Casts to TEXT, in DuckDB, every column whose type id fails `is_native_type`."""
    return cast_columns(rows, lambda type_id: None if is_native_type(type_id) else "TEXT")


def _is_number(type_id: str) -> bool:
    return type_id.endswith(("int", "integer")) or type_id in ("float", "double", "decimal")


def _cast_decimals(rows: pl.DataFrame) -> pl.DataFrame:
    """Casts decimals to floats, or to integers where a float would round a connection id."""
    decimals = (
        (name, dtype) for name, dtype in rows.schema.items() if isinstance(dtype, pl.Decimal)
    )
    return rows.cast({name: pl.Float64 if dtype.scale else pl.Int128 for name, dtype in decimals})


def _write_table(rows: DuckDBPyRelation, file: BinaryIO) -> None:
    frame = pl.concat(iter_batches(_cast_to_text(rows.limit(MAX_TABLE_ROWS + 1), lambda _: False)))
    # Control characters in the data must not reach the terminal.
    cells = frame.head(MAX_TABLE_ROWS).select(
        pl.all().fill_null("").str.replace_all(r"\p{Cc}", " ")
    )
    columns = []
    for name, values, sql_type in zip(rows.columns, cells, rows.types, strict=True):
        width = max(map(len, [name, *values]))
        pad = str.rjust if _is_number(sql_type.id) else str.ljust
        columns.append([pad(cell, width) for cell in (name, "-" * width, *values)])
    lines = ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
    file.write("\n".join([*lines, ""]).encode())
    if frame.height > MAX_TABLE_ROWS:
        print(f"Only the first {MAX_TABLE_ROWS:,} rows: --format csv gives all.", file=sys.stderr)


def _write_csv(rows: DuckDBPyRelation, file: BinaryIO) -> None:
    text_indices = [index for index, sql_type in enumerate(rows.types) if sql_type.id == "varchar"]
    for index, batch in enumerate(iter_batches(_cast_to_text(rows, _is_number))):
        # A spreadsheet would run text that begins like a formula. Plain numbers stay as they are.
        escaped = (
            batch.with_columns(pl.nth(text_indices).str.replace(_FORMULA, "'$1"))
            if text_indices
            else batch
        )
        escaped.write_csv(file, include_header=index == 0)


def _write_json(rows: DuckDBPyRelation, file: BinaryIO) -> None:
    native = ("boolean", "list", "struct")
    file.write(b"[")
    for index, batch in enumerate(
        iter_batches(_cast_to_text(rows, lambda type_id: _is_number(type_id) or type_id in native))
    ):
        objects = _cast_decimals(batch).write_json()[1:-1]
        file.write(b"," * (index > 0) + objects.encode())
    file.write(b"]\n")


def _write_parquet(rows: DuckDBPyRelation, file: BinaryIO) -> None:
    import pyarrow.parquet

    tables = (batch.to_arrow() for batch in iter_batches(rows))
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _write_xlsx(rows: DuckDBPyRelation, file: BinaryIO) -> None:
    import xlsxwriter

    native = ("boolean", "date", "timestamp")
    sheet = _cast_to_text(
        rows.limit(MAX_SHEET_ROWS + 1), lambda type_id: _is_number(type_id) or type_id in native
    )
    frame = _cast_decimals(pl.concat(iter_batches(sheet)))
    if frame.height > MAX_SHEET_ROWS:
        raise MartError(f"A sheet holds {MAX_SHEET_ROWS:,} rows, and the result has more. Use csv.")
    # A spreadsheet rounds numbers of more than 15 digits, so such ids are written as text.
    is_too_long = frame.select(pl.selectors.integer().cast(pl.Float64).abs() >= 10**SHEET_DIGITS)
    frame = frame.cast({column.name: pl.String for column in is_too_long if column.any()})
    # A workbook is a zip file, which cannot be written to a pipe.
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, WORKBOOK_OPTIONS) as workbook:
        frame.write_excel(
            workbook, autofit=True, column_formats={pl.selectors.numeric(): "General"}
        )
    file.write(buffer.getvalue())


_WRITERS = {
    "table": _write_table,
    "csv": _write_csv,
    "json": _write_json,
    "parquet": _write_parquet,
    "xlsx": _write_xlsx,
}
