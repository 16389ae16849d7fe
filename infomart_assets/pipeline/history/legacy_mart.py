"""The tables of an Info Mart database or export, read in this mart's types."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.pipeline.history.export_files import ExportDatabase, open_export
from resources.errors import MartError
from resources.source_db import SourceDatabase
from resources.table import Table
from resources.urls import parse_url, with_password, with_schema, without_password
from resources.windows import DAY, Window

PASSWORD_NAME = "old"
ROW_COUNT = "ROW_COUNT"
type Columns = Mapping[str, sa.ColumnElement[Any]]
_CHUNK_VALUES = 8_000_000
"""The number of values in one chunk. A driver without Arrow needs about 50 bytes for each."""
_INT64 = pl.Int64()


@contextmanager
def open_legacy_mart(mart: Mart, address: str, schema: str | None) -> Iterator[LegacyMart]:
    if "://" in address or address.startswith(("jdbc:", "sqlite:")):
        url = with_schema(parse_url(address), schema)
        url_with_password = with_password(url, mart.home, PASSWORD_NAME)
        with SourceDatabase(PASSWORD_NAME, url_with_password) as database:
            yield LegacyMart(database, without_password(url._replace(username=None)))
        return
    path = Path(address).expanduser().resolve()
    tables = {name: table for table in mart.catalog.tables.values() for name in _list_names(table)}
    with open_export(path, tables, mart.home / "tmp") as export:
        yield LegacyMart(export, str(path))


def _list_names(table: Table) -> list[str]:
    """The vendor's views omit a trailing underscore."""
    return [table.name, *table.aliases, table.name.removesuffix("_")]


class LegacyMart:
    def __init__(self, database: SourceDatabase | ExportDatabase, address: str) -> None:
        self.database, self.address = database, address
        self._tables: dict[str, sa.Table | None] = {}

    def find_table(self, table: Table) -> sa.Table | None:
        """Returns the counterpart of `table`, if any. Raises MartError if it cannot be read."""
        if table.name not in self._tables:
            candidates = map(self.database.reflect_table, _list_names(table))
            old_table = next((entry for entry in candidates if entry is not None), None)
            if old_table is not None:
                columns = [old_table.c[name] for name in table.schema if name in old_table.c]
                self.database.read(sa.select(*columns or old_table.c).where(sa.false()))
            self._tables[table.name] = old_table
        return self._tables[table.name]

    def get_table(self, table: Table, *required_columns: str) -> sa.Table:
        if (old_table := self.find_table(table)) is None:
            raise MartError(
                f"{self.address} has no table {table.name}, so it is not an Info Mart, or the login"
                " lacks the SELECT right on it. For tables in another schema, use --schema."
            )
        if missing := [name for name in required_columns if name not in old_table.c]:
            raise MartError(
                f"{table.name} in {self.address} has no column {', '.join(missing)}, so it is not"
                " an Info Mart's."
            )
        return old_table

    def has_column(self, table: Table, name: str) -> bool:
        old_table = self.find_table(table)
        return old_table is not None and name in old_table.c

    def list_unread_tables(self) -> list[str]:
        """Returns the tables that `find_table` has not been asked for under any name."""
        names = {name.removesuffix("_") for name in self._tables}
        return [
            name
            for name in sorted(self.database.table_names)
            if name.removesuffix("_").replace("AGT_", "AG2_", 1) not in names
        ]

    def read_rows(
        self,
        table: Table,
        query: sa.Select[*tuple[Any, ...]],
        columns: Columns,
        row_count: int = 1024,
    ) -> pl.DataFrame:
        """Selects `columns` in `query`. Integers are Int64, and other types are as in `table`."""
        # Short labels, since Oracle limits their length.
        labels = (column.label(f"c{index}") for index, column in enumerate(columns.values()))
        rows = self.database.read(query.with_only_columns(*labels), max(row_count, 1))
        return pl.DataFrame(
            _cast_values(table, values.alias(name))
            for name, values in zip(columns, rows, strict=True)
        )

    def read_table(self, table: Table) -> pl.DataFrame:
        """Returns the columns of `table` that its counterpart has, which must include the key."""
        old_table = self.get_table(table, *table.key)
        columns = {name: old_table.c[name] for name in table.data_columns if name in old_table.c}
        return self.read_rows(table, sa.select().select_from(old_table), columns, 100_000)


def _cast_values(table: Table, values: pl.Series) -> pl.Series:
    dtype = table.schema.get(values.name, _INT64)
    dtype = _INT64 if dtype.is_integer() else dtype
    if values.dtype == dtype:
        return values
    if values.dtype == pl.String and dtype.is_temporal():
        return values.str.slice(0, 19).str.replace("T", " ").str.to_datetime("%F %T", strict=False)
    if values.dtype == pl.String:
        values = values.str.strip_chars().replace("", None)
        values = values.str.replace(r"\.0*$", "") if dtype == _INT64 else values
    converted = values.cast(dtype, strict=False)
    if converted.null_count() > values.null_count():
        example = values.filter(converted.is_null()).drop_nulls()[0]
        raise MartError(f"{table.name}.{values.name} holds {example!r}, which is not a number.")
    return converted


def iter_chunks(
    counts: pl.DataFrame, time_column: str, column_count: int
) -> Iterator[tuple[Window, int]]:
    """Yields windows of `time_column`, each with its sum of ROW_COUNT, that fit in memory."""
    row_count, times = pl.col(ROW_COUNT), pl.col(time_column)
    chunk = (row_count.cum_sum() - row_count) * column_count // _CHUNK_VALUES
    chunks = (
        counts.sort(times)
        .group_by(chunk.alias("chunk"), maintain_order=True)
        .agg(start=times.min(), end=times.max() + 1, rows=row_count.sum())
    )
    for _, start, end, rows in chunks.rows():
        yield Window(start, end), rows


def select_window(column: sa.ColumnElement[Any], window: Window) -> sa.ColumnElement[bool]:
    return sa.and_(column >= window.start, column < window.end)


def get_valid_times() -> Window:
    """A row dated before 1971 or in the future is a fault, which must not move the cutover."""
    return Window(365 * DAY, int(time.time()) + 1)
