"""Converts Excel and Parquet tables to CSV, so that one reader parses every table."""

import re
import zipfile
from collections import defaultdict
from pathlib import Path
from tempfile import mkdtemp

import fastexcel
import polars as pl
import polars.selectors as cs

from infomart_assets.extract.files.readers.text_files import open_text
from resources.errors import MartError, get_error_summary

_MAX_WORKBOOK_BYTES = 1 * 2**30
_ZIP, _OLD_EXCEL, _PARQUET = "PK\x03\x04", "\xd0\xcf\x11\xe0", "PAR1"
_OPEN_DOCUMENT_TIME = re.compile(r"DurationIso\(\W*(PT[\dHMS.]+)")


def convert_to_text(path: Path, temporary_directory: Path) -> Path:
    """Returns `path` if it is text, or a CSV copy with its name under `temporary_directory`.

    The copy has a byte-order mark, so that a mapping's `encoding` does not apply to it.
    """
    # The format is detected by content, because many systems name their text exports .xls.
    with open_text(path, "latin-1") as file:
        signature = file.read(4)
    converters = {_ZIP: _convert_excel, _OLD_EXCEL: _convert_excel, _PARQUET: _convert_parquet}
    if signature not in converters:
        return path
    output_path = Path(mkdtemp(dir=temporary_directory)) / path.name
    try:
        converters[signature](path, output_path)
    except (
        pl.exceptions.PolarsError,
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        ValueError,
    ) as error:
        raise MartError(f"{path} cannot be read: {get_error_summary(error)}") from None
    return output_path


def _convert_parquet(path: Path, output_path: Path) -> None:
    rows = pl.scan_parquet(path, glob=False).drop(cs.nested(), cs.binary())
    rows.with_columns(cs.duration().dt.total_seconds()).sink_csv(output_path, include_bom=True)


def _convert_excel(path: Path, output_path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
                raise ValueError("it expands to over 1 GB. Save it as CSV.")
    book = fastexcel.read_excel(path.read_bytes())
    sheet = book.load_sheet(0, header_row=None, skip_rows=0, dtypes="string")
    batch, errors = sheet.to_arrow_with_errors()
    cells = pl.DataFrame(batch)
    # fastexcel cannot convert an OpenDocument time to text, and reports it only as an error.
    times = defaultdict[int, dict[int, str]](dict)
    for error in errors.errors if errors else ():
        if match := _OPEN_DOCUMENT_TIME.search(error.detail):
            row, index = error.offset_position
            times[index][row] = match[1]
    cells = cells.with_columns(
        cells.to_series(index).scatter(list(values), list(values.values()))
        for index, values in times.items()
    )
    texts = cells.select(map(_format_cells, cells.columns))
    texts.write_csv(output_path, include_bom=True, include_header=False)


def _format_cells(column: str) -> pl.Expr:
    """Formats cells on one line, as a header must be, with times and durations as 0:01:35."""
    text = pl.col(column).str.replace_all(r"[\r\n]+", " ")
    # Excel stores those as timestamps just after its epoch, which is in 1899 or 1904.
    epoch_text = pl.when(text.str.contains("^(1899-12|190[04]-01)-")).then(text)
    cell_time = epoch_text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    excel_epoch = pl.when(cell_time.dt.year() == 1904).then(pl.datetime(1904, 1, 1))
    since_epoch = cell_time - excel_epoch.otherwise(pl.datetime(1899, 12, 31))
    parts = text.str.extract_groups(r"^PT(\d+)H(\d+)M(\d+(?:\.\d+)?)S$")
    hours, minutes, seconds = (parts.struct[index].cast(pl.Float64) for index in range(3))
    exact_seconds = pl.coalesce(
        since_epoch.dt.total_seconds(fractional=True), hours * 3600 + minutes * 60 + seconds
    )
    whole_seconds = exact_seconds.round().cast(pl.Int64, strict=False)
    within_hour = (whole_seconds % 3600 * 10**9).cast(pl.Time).dt.strftime("%M:%S")
    return pl.coalesce(pl.format("{}:{}", whole_seconds // 3600, within_hour), text).alias(column)
