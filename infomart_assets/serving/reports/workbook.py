"""Writes a report as a workbook for people: titled columns, typed dates and a total row."""

import re
import shutil
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import polars as pl
import xlsxwriter

from infomart_assets.serving.output import MAX_SHEET_ROWS, SHEET_DIGITS, WORKBOOK_OPTIONS
from infomart_assets.serving.reports.result import (
    PARTIAL,
    PERIOD,
    STATUS,
    UTC_START,
    Column,
    Result,
)
from infomart_assets.serving.reports.rounding import FILE_DECIMALS, round_columns, round_value
from resources.errors import MartError

_TIME_LABEL_COLUMNS = (PERIOD, UTC_START, "from", "to")
_TIME_LABEL = re.compile(r"(\d{4}-\d\d)(-\d\d)?(?:[ T](\d\d:\d\d)(?::00Z)?)?( \(again\))?")
_HEADING_SUFFIXES = {"seconds": " (s)", "percent": " (%)"}
_NUMBER_FORMATS = {
    "text": "General",
    "count": "#,##0",
    "seconds": "#,##0.0",
    "percent": "0.0",
    "number": "#,##0.00",
}
_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH, _WIDTH_SAMPLE_ROWS = 12, 50, 1000


def write_workbook(
    file: BinaryIO, title: str, result: Result, about: Sequence[tuple[str, str]]
) -> int:
    """Writes the rows of `result`, and `about` on a second sheet. Returns the row count."""
    # Counting is much quicker than writing, so an oversized result is refused at once.
    row_count = 0
    for part in result.iter_parts():
        if (row_count := row_count + len(part)) >= MAX_SHEET_ROWS:
            raise MartError(
                f"A sheet holds {MAX_SHEET_ROWS - 1:,} rows, and the report has more. Use csv."
            )
    overview = result.build_overview()
    columns = overview.select_columns(result.columns)
    if not row_count:
        about = [*about, ("note", result.empty_message)]
    definitions = [
        (_get_heading(column), f"{column.definition} Column name: {column.name}.")
        for column in columns
    ]
    # A workbook is a zip file, which cannot be written to a pipe.
    with TemporaryDirectory() as directory:
        path = Path(directory, "report.xlsx")
        options = {**WORKBOOK_OPTIONS, "constant_memory": True, "tmpdir": directory}
        with xlsxwriter.Workbook(path, options) as workbook:
            sheet = _ReportSheet(workbook, title, columns)
            for part in result.iter_parts():
                sheet.append_part(part)
            sheet.add_filter_buttons()
            if row_count and overview.total:
                sheet.append_total(overview.total, result.total_label)
            about_sheet = workbook.add_worksheet("About")
            about_sheet.set_column(0, 0, 24, workbook.add_format({"bold": True, "valign": "top"}))
            about_sheet.set_column(1, 1, 110, workbook.add_format({"text_wrap": True}))
            for index, row in enumerate([("item", "meaning"), *about, *definitions]):
                for column_index, text in enumerate(row):
                    about_sheet.write_string(index, column_index, text)
        with path.open("rb") as saved_file:
            shutil.copyfileobj(saved_file, file)
    return row_count


def _get_heading(column: Column) -> str:
    return column.title + _HEADING_SUFFIXES.get(column.unit, "")


def _convert_cell(value: Any, column: Column) -> tuple[Any, str]:
    """Returns the cell value and number format for `value`."""
    if isinstance(value, date):
        return value, "yyyy-mm-dd hh:mm:ss" if isinstance(value, datetime) else "yyyy-mm-dd"
    if isinstance(value, str):
        if column.name in _TIME_LABEL_COLUMNS and (match := _TIME_LABEL.fullmatch(value)):
            month, day, clock, repeat = match.groups()
            number_format = "yyyy-mm" + "-dd" * bool(day) + " hh:mm" * bool(clock)
            start = datetime.fromisoformat(f"{month}{day or '-01'} {clock or '00:00'}")
            return start, number_format + (f'"{repeat}"' if repeat else "")
    elif type(value) is int and (column.unit == "text" or abs(value) >= 10**SHEET_DIGITS):
        # A spreadsheet would round an id of more digits.
        return str(value), "General"
    return value, _NUMBER_FORMATS[column.unit]


class _ReportSheet:
    """Appends rows in order, as XlsxWriter's `constant_memory` mode requires."""

    def __init__(self, workbook: xlsxwriter.Workbook, title: str, columns: list[Column]) -> None:
        self._sheet = workbook.add_worksheet(re.sub(r"[\[\]:*?/\\']", " ", title)[:31])
        self._columns, self._last_row_index = columns, 0
        self._get_format = cache(lambda **properties: workbook.add_format(properties))
        heading_format = self._get_format(bold=True, bottom=1, text_wrap=True, valign="top")
        self._sheet.set_row(0, 32)
        self._sheet.write_row(0, 0, list(map(_get_heading, columns)), heading_format)
        self._sheet.freeze_panes(1, 1)

    def append_part(self, part: pl.DataFrame) -> None:
        if {PARTIAL, STATUS} <= {*part.columns}:
            status = pl.col(STATUS).str.strip_suffix(", partial")
            coverage = pl.format("partial: {}", PARTIAL)
            part = part.with_columns(
                pl.concat_str(status, coverage, separator=", ", ignore_nulls=True)
            )
        rows = round_columns(part.select(column.name for column in self._columns), FILE_DECIMALS)
        if not self._last_row_index:
            self._set_column_widths(rows.head(_WIDTH_SAMPLE_ROWS))
        for values in rows.iter_rows():
            self._append_row(values)

    def add_filter_buttons(self) -> None:
        self._sheet.autofilter(0, 0, self._last_row_index, len(self._columns) - 1)

    def append_total(self, total: Mapping[str, Any], label: str) -> None:
        values = [
            None if column.unit == "text" else total.get(column.name) for column in self._columns
        ]
        if self._columns[0].unit == "text" and any(value is not None for value in values):
            rounded_values = (
                round_value(value, FILE_DECIMALS) if isinstance(value, float) else value
                for value in values[1:]
            )
            self._append_row([label, *rounded_values], bold=True, top=1)

    def _set_column_widths(self, rows: pl.DataFrame) -> None:
        lengths = rows.select(pl.all().cast(pl.String).str.len_chars().max().fill_null(0)).row(0)
        for index, (column, length) in enumerate(zip(self._columns, lengths, strict=True)):
            # A heading wraps to two lines, beside its filter button.
            width = max(length + 3, len(_get_heading(column)) // 2 + 6, _MIN_COLUMN_WIDTH)
            self._sheet.set_column(index, index, min(width, _MAX_COLUMN_WIDTH))

    def _append_row(self, values: Sequence[Any], **style: object) -> None:
        self._last_row_index += 1
        for index, (value, column) in enumerate(zip(values, self._columns, strict=True)):
            cell, number_format = _convert_cell(value, column)
            # `write` would store text such as `{=A1}` as an array formula.
            write = self._sheet.write_string if isinstance(cell, str) else self._sheet.write
            write(
                self._last_row_index,
                index,
                cell,
                self._get_format(num_format=number_format, **style),
            )
