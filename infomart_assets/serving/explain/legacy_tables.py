"""Reads a table of the legacy system as text, from an exported file or from its database."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.files.readers.delimited import (
    MAX_HEADER_LINE,
    SEPARATORS,
    DelimitedFile,
    normalize_header,
    split_fields,
)
from infomart_assets.extract.files.readers.text_files import (
    LINE,
    PARSE_ERROR,
    UTF_8,
    read_first_lines,
)
from infomart_assets.extract.files.readers.workbooks import convert_to_text
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from resources.errors import MartError
from resources.source_db import SourceDatabase
from resources.urls import parse_url, with_password
from resources.windows import Window

PASSWORD_NAME = "old"
_LOCAL_PERIOD = "DATETIME"


class LegacyTable(Protocol):
    name: str
    headers: list[str]

    def read(self, keys: list[str], roll_ups: dict[str, str], window: Window) -> pl.DataFrame:
        """Returns the columns, plus LINE for a file.

        Rows may be rolled up or limited to `window`.
        """


class LegacySystem(Protocol):
    def find_metrics_table(self, names: Sequence[str], expected: Collection[str]) -> LegacyTable:
        """Returns the table in `names`, or the export whose header line best matches `expected`."""

    def find_dimensions(self, names: Sequence[str], columns: list[str]) -> list[LegacyTable]:
        """Returns the first table in `names`, or all the exports, that have `columns`."""


@contextmanager
def open_legacy_system(
    address: str, dimensions: Sequence[Path], home: Path
) -> Iterator[LegacySystem]:
    if "://" in address or address.startswith(("jdbc:", "sqlite:")):
        url = with_password(parse_url(address), home, PASSWORD_NAME)
        with SourceDatabase(PASSWORD_NAME, url) as database:
            yield _LegacyDatabase(database)
    else:
        with TemporaryDirectory() as temporary_directory:
            yield _LegacyExports(Path(address).expanduser(), dimensions, Path(temporary_directory))


def _has_columns(table: LegacyTable, columns: list[str]) -> bool:
    return set(map(normalize_header, columns)) <= set(map(normalize_header, table.headers))


class _LegacyExports:
    def __init__(
        self, metrics_path: Path, dimensions: Sequence[Path], temporary_directory: Path
    ) -> None:
        self._metrics_export = _ExportFile(metrics_path, temporary_directory)
        self._dimensions = [_ExportFile(path, temporary_directory) for path in dimensions]

    def find_metrics_table(self, names: Sequence[str], expected: Collection[str]) -> LegacyTable:
        self._metrics_export.find_headers(expected)
        return self._metrics_export

    def find_dimensions(self, names: Sequence[str], columns: list[str]) -> list[LegacyTable]:
        for export in self._dimensions:
            export.find_headers(columns)
        return [export for export in self._dimensions if _has_columns(export, columns)]


class _ExportFile:
    def __init__(self, path: Path, temporary_directory: Path) -> None:
        self.name, self._path = str(path), convert_to_text(path, temporary_directory)
        self.headers: list[str] = []

    def find_headers(self, expected: Collection[str]) -> None:
        expected_names, lines = (
            set(map(normalize_header, expected)),
            read_first_lines(self._path, MAX_HEADER_LINE),
        )
        splits = (split_fields(line, separator) for line in lines for separator in SEPARATORS)
        best = max(
            splits,
            key=lambda row: len(expected_names.intersection(map(normalize_header, row))),
            default=[],
        )
        self.headers = [header.strip() for header in best]

    def read(self, keys: list[str], roll_ups: dict[str, str], window: Window) -> pl.DataFrame:
        headers = [*keys, *roll_ups]
        parts = list(DelimitedFile.from_headers(self._path, headers, UTF_8).iter_chunks(False))
        if not any(map(len, parts)):
            raise MartError(f"{self.name} has no rows.")
        rows = pl.concat(part.select(LINE, PARSE_ERROR, *headers) for part in parts)
        for line, parse_error in rows.select(LINE, PARSE_ERROR).drop_nulls().head(1).rows():
            cause = parse_error.replace("set `encoding` in the mapping", "save it as UTF-8")
            raise MartError(f"{self.name}, line {line}: {cause}.")
        return rows.drop(PARSE_ERROR)


class _LegacyDatabase:
    def __init__(self, database: SourceDatabase) -> None:
        self._database = database

    def find_metrics_table(self, names: Sequence[str], expected: Collection[str]) -> LegacyTable:
        for name in names:
            if (table := self._database.reflect_table(name.upper())) is not None:
                return _DatabaseTable(self._database, table)
        raise MartError(f"The old database has no table {' or '.join(names)}. See --old-table.")

    def find_dimensions(self, names: Sequence[str], columns: list[str]) -> list[LegacyTable]:
        for name in names:
            if (table := self._database.reflect_table(name.upper())) is not None:
                dimension = _DatabaseTable(self._database, table)
                return [dimension] if _has_columns(dimension, columns) else []
        return []


class _DatabaseTable:
    def __init__(self, database: SourceDatabase, table: sa.Table) -> None:
        self._database, self._table = database, table
        self.name, self.headers = f"The old table {table.name}", list(table.c.keys())

    def read(self, keys: list[str], roll_ups: dict[str, str], window: Window) -> pl.DataFrame:
        columns = self._table.c
        grouped = [columns[name.upper()] for name in keys]
        totals = (
            getattr(sa.func, roll_up.lower())(columns[name]) for name, roll_up in roll_ups.items()
        )
        query = sa.select(*grouped, *totals).group_by(*grouped)
        if PERIOD_KEY in keys:
            query = query.where(columns[PERIOD_KEY].between(window.start, window.end - 1))
        elif _LOCAL_PERIOD in keys:
            # The caller's margin of a day covers any offset from UTC.
            first, last = (datetime.fromtimestamp(ts, UTC).replace(tzinfo=None) for ts in window)
            query = query.where(columns[_LOCAL_PERIOD].between(sa.literal(first), sa.literal(last)))
        rows = self._database.read(query)
        rows.columns = [*keys, *roll_ups]
        return rows.cast(pl.String)
