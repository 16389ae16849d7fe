"""Reads a directory file, and rejects one that has an invalid row."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.directory.conflicts import raise_problems
from infomart_assets.extract.files.readers import datetime_parsing
from infomart_assets.extract.files.readers.delimited import (
    DelimitedFile,
    normalize_header,
    split_fields,
)
from infomart_assets.extract.files.readers.text_files import LINE, PARSE_ERROR, read_first_lines
from infomart_assets.extract.files.readers.workbooks import convert_to_text
from infomart_assets.model.core.directory import STG_DIRECTORY
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.runtime.validation import get_plausible_window
from resources.errors import MartError
from resources.windows import DAY

_HEADERS = (("agent", "team"), ("queue", "group"), ("agent", "group"), ("queue", "team"))
_OPTIONAL_HEADERS = ("from", "to", "name")


class DirectoryFile(NamedTuple):
    rows: pl.DataFrame
    """In the schema of STG_DIRECTORY."""
    unused_headers: list[str]


def read_directory(
    path: Path, zone: ZoneInfo, encoding: str, date_format: str | None
) -> DirectoryFile:
    with TemporaryDirectory() as temporary_directory:
        text_path = convert_to_text(path, Path(temporary_directory))
        try:
            kind, rows, unused_headers = _read_cells(text_path, encoding)
        except MartError as error:
            raise MartError(str(error).replace(str(text_path), str(path))) from None
    try:
        start, end = _parse_bounds(rows["from"], rows["to"], zone, date_format)
    except MartError as error:
        cause = str(error).partition(". ")[0].replace("the mapping's ", "--")
        raise MartError(
            f'{path}: {cause}. Give the order, as in --date-format "%d/%m/%Y",'
            " or write the year first."
        ) from None
    group = pl.col("GROUP_NAME")
    rows = rows.with_columns(
        group.first().over(group.str.to_lowercase()),
        PATH=pl.lit(str(path.resolve())),
        KIND=pl.lit(kind.upper()),
        START_TS=start,
        END_TS=end,
    )
    _check_rows(rows, kind)
    # Systems write dates such as 1900-01-01 and 9999-12-31 for a range without that limit.
    rows = rows.with_columns(
        pl.when(pl.col("START_TS") > get_plausible_window().start).then("START_TS"),
        pl.when(pl.col("END_TS") < OPEN_END_TS).then("END_TS"),
    )
    rows = STG_DIRECTORY.conform(rows.drop_nulls("MEMBER"))
    distinct_rows = rows.filter(pl.struct(pl.exclude("LINE")).is_first_distinct())
    return DirectoryFile(distinct_rows, unused_headers)


def _find_header(path: Path, encoding: str) -> DelimitedFile:
    errors = []
    for headers in _HEADERS:
        try:
            return DelimitedFile.from_headers(path, list(headers), encoding)
        except MartError as error:
            errors += [] if "no header" in str(error) else [error]
    raise next(iter(errors), None) or MartError(
        f"{path} is not a directory file: it needs a header with the columns `agent` and `team`,"
        " or `queue` and `group`."
    )


def _read_cells(path: Path, encoding: str) -> tuple[str, pl.DataFrame, list[str]]:
    """Returns `agent` or `queue`, the rows as text, and the headers of the other columns."""
    file = _find_header(path, encoding)
    member, group = file.column_indices
    cells = split_fields(read_first_lines(path, file.header_line, encoding)[-1], file.separator)
    present = {normalize_header(cell): cell.strip() for cell in cells}
    headers = [member, group, *(name for name in _OPTIONAL_HEADERS if name in present)]
    schema = {LINE: pl.Int64} | dict.fromkeys(
        (PARSE_ERROR, member, group, *_OPTIONAL_HEADERS), pl.String
    )
    chunks = DelimitedFile.from_headers(path, headers, encoding).iter_chunks(False)
    rows = pl.concat([pl.DataFrame(schema=schema), *chunks], how="diagonal_relaxed").select(
        pl.col(PARSE_ERROR).str.replace("set `encoding` in the mapping", "give --encoding"),
        "from",
        "to",
        LINE=LINE,
        # Spreadsheets and data frames write whole numbers with a fraction.
        MEMBER=pl.col(member).str.replace(r"^(\d+)\.0$", "$1"),
        # Text that is copied from a page has no-break spaces and line breaks.
        GROUP_NAME=pl.col(group).str.replace_all(r"\s+", " "),
        NAME=pl.col("name").str.replace_all(r"\s+", " "),
    )
    return member, rows, [cell for name, cell in present.items() if name and name not in headers]


def _parse_bounds(
    first_texts: pl.Series, last_texts: pl.Series, zone: ZoneInfo, date_format: str | None
) -> tuple[pl.Series, pl.Series]:
    """Returns the starts and the exclusive ends. An end without a time includes its whole day."""

    def parse_times(texts: pl.Series, text_format: str | None = None) -> pl.Series:
        if not texts.count():
            return texts.cast(pl.Int64)
        # Five digits are a spreadsheet's serial number of a day.
        texts = texts.str.replace(r"^(\d{5})$", "$1.0")
        texts = texts.zip_with(texts.str.contains(r":|^\d{5}[.,]|^\d{9}"), texts + " 00:00")
        return datetime_parsing.parse_timestamps(texts, texts, text_format, zone)

    # One column can show the order of day and month in the other.
    times = parse_times(pl.concat([first_texts, last_texts]), date_format)
    starts, ends = times[: len(first_texts)], times[len(first_texts) :].clip(None, OPEN_END_TS)
    previous_days, days, next_days = (
        datetime_parsing.format_local_dates(ends + seconds, zone)
        for seconds in (-1, 0, DAY + DAY // 2)
    )
    return starts, parse_times(next_days).zip_with(previous_days != days, ends)


def _check_rows(rows: pl.DataFrame, kind: str) -> None:
    start, end = pl.col("START_TS"), pl.col("END_TS")
    has_values = pl.any_horizontal(pl.col("GROUP_NAME", "NAME").is_not_null())
    problem = pl.coalesce(
        PARSE_ERROR,
        pl.when(pl.col("MEMBER").is_null(), has_values).then(pl.lit(f"it names no {kind}")),
        *(
            pl.when(timestamp.is_null()).then(
                pl.format(f"`{name}` is {{}}, which is not a date", name)
            )
            for name, timestamp in (("from", start), ("to", end))
        ),
        pl.when(start >= end).then(
            pl.format("it ends on {}, before it begins on {}", "to", "from")
        ),
    )
    raise_problems(rows.with_columns(problem=problem))
