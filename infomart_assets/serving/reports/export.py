"""Streams a report to a file in parts, through the writers of `infomart sql`."""

from itertools import chain
from pathlib import Path

import duckdb
import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.serving.output import open_output, write_result
from infomart_assets.serving.reports.result import Report, Result
from infomart_assets.serving.reports.rounding import DISPLAY_DECIMALS, FILE_DECIMALS, round_columns


def build_file_name(stem: str, result: Result, file_format: str) -> str:
    days = dict.fromkeys(map(str, (result.filters.first, result.filters.last)))
    return f"{'_'.join([stem, *days])}.{file_format}"


def save_report(
    mart: Mart, report: Report, result: Result, file_format: str, path: Path | None
) -> bool:
    """Writes to `path`, or to stdout if it is None. Returns whether there were any rows."""
    if file_format == "xlsx":
        return _save_workbook(mart, report, result, path)
    import pyarrow

    names = [column.name for column in result.columns if not column.is_optional]
    parts = (part.select(names) for part in result.iter_parts())
    decimals = DISPLAY_DECIMALS if file_format == "table" else FILE_DECIMALS
    parts = (round_columns(part, decimals) for part in parts)
    if file_format == "table":
        parts = (part.cast({pl.Float64: pl.Decimal(20, 1)}) for part in parts)
    first = next(parts)
    while first.is_empty() and (following := next(parts, None)) is not None:
        first = following
    tables = (part.to_arrow() for part in chain([first], parts))
    batches = (batch for table in tables for batch in table.to_batches())
    reader = pyarrow.RecordBatchReader.from_batches(first.clear().to_arrow().schema, batches)
    with duckdb.connect() as connection:
        write_result(connection.from_arrow(reader), file_format, path)
    return not first.is_empty()


def _save_workbook(mart: Mart, report: Report, result: Result, path: Path | None) -> bool:
    from infomart_assets.serving.reports.workbook import write_workbook

    about = [
        ("report", report.title),
        *result.filters.pairs,
        ("time zone", mart.zone.key),
        *(("note", note) for note in result.notes),
    ]
    with open_output("xlsx", path) as file:
        return write_workbook(file, report.title, result, about) > 0
