"""Reads one table of an IDB, with any set of optional columns and any letter case."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from time import time as clock
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa
from sqlalchemy.sql.elements import KeyedColumnElement

from infomart_assets.extract.idb.extract_cursor import (
    ExtractCursor,
    IdRange,
    find_changed_ranges,
    find_id_gaps,
)
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE, IdbTable
from resources.errors import SourceError
from resources.source_db import SourceDatabase
from resources.table import Column, Table
from resources.windows import ALL_TIME, QUARTER_HOUR_SECONDS, Window

_MART_COLUMNS = (SOURCE, "RECORD_DIGEST")
_IDB_MARKER_TABLES = (gidb.G_CALL, gidb.GC_AGENT, gidb.GC_ENDPOINT, gidb.G_LOGIN_SESSION)
_REQUIRED_TABLES = (gidb.G_CALL, gidb.G_PARTY, gidb.G_PARTY_HISTORY)
MAX_ID = 2**62
MAX_IN_LIST_LENGTH = 1000
"""The longest IN list that Oracle accepts."""
_LOOKBACK_SECONDS = 300
"""Rows that ended this long before a slice are read too, since its rows may reference them."""


class _Page(NamedTuple):
    rows: pl.DataFrame
    id_gaps: list[IdRange]
    open_ids: list[int]
    last_id: int


class Idb:
    """The readable IDB tables of a database."""

    def __init__(self, database: SourceDatabase) -> None:
        readers = [
            IdbReader(database, declared, _join_call_start(database, declared, table))
            for declared in IDB_TABLES.values()
            if (table := database.reflect_table(declared.name)) is not None
        ]
        if not any(reader.declared.gidb in _IDB_MARKER_TABLES for reader in readers):
            names = ", ".join(IDB_TABLES[table].name for table in _IDB_MARKER_TABLES)
            hint = _describe_remedy(database)
            raise SourceError(
                f"Source {database.name} is not an IDB: it has none of {names}.{hint}"
            )
        self.readers: dict[Table, IdbReader] = {}
        self.skipped: list[str] = []
        """Optional tables with an unsupported layout, each with its missing columns."""
        for reader in readers:
            if not (missing := reader.list_missing_columns()):
                self.readers[reader.declared.gidb] = reader
                continue
            description = f"{reader.declared.name} lacks {', '.join(missing)}"
            if reader.declared.gidb in _REQUIRED_TABLES:
                raise SourceError(f"Source {database.name}: its table {description}.")
            self.skipped.append(description)

    def iter_readers(self, windows: list[Window] | None) -> Iterator[IdbReader]:
        """Yields readers that fetch only the events in `windows`, or all events if it is None."""
        for reader in self.readers.values():
            reader.assigned_windows = windows
            if windows != [] or not reader.declared.sequence:
                yield reader


def _describe_remedy(database: SourceDatabase) -> str:
    """Returns what to specify for a database that is not an IDB, with a leading space."""
    if {"TERMINATION_CALL_DETAIL", "T_TERMINATION_CALL_DETAIL"} & {*database.table_names}:
        return " For a Cisco database, add --kind cisco-ucce."
    schemas = " or ".join(database.find_schemas(IDB_TABLES[gidb.G_CALL].name))
    return f" Specify the schema that has them with --schema: {schemas}." if schemas else ""


def _join_call_start(
    database: SourceDatabase, declared: IdbTable, table: sa.Table
) -> sa.FromClause:
    """Adds the call's start to a detail table without a time.

    Its rows appear once the call does.
    """
    is_undated = declared.gidb.time == "ADDED_TS" and not {"ADDED", "ADDED_TS"} & {*table.c.keys()}
    calls = database.reflect_table("G_CALL") if is_undated and "CALLID" in table.c else None
    if calls is not None and "CALLID" in calls.c:
        for suffix in ("_TS", ""):
            if f"CREATED{suffix}" in calls.c:
                start = calls.c[f"CREATED{suffix}"].label(f"ADDED{suffix}")
                return sa.select(table, start).where(table.c.CALLID == calls.c.CALLID).subquery()
    return table


class IdbReader:
    def __init__(self, database: SourceDatabase, declared: IdbTable, table: sa.FromClause) -> None:
        self.database = database
        self.declared = declared
        self.table = table
        self.assigned_windows: list[Window] | None = None
        schema = declared.gidb.schema
        # Of a time stored in both forms only the epoch seconds are read, which is much faster.
        self._selected = [
            self._select_column(column)
            for column in declared.gidb.columns
            if column.name in table.c
            and column.name not in _MART_COLUMNS
            and not (f"{column.name}_TS" in schema and f"{column.name}_TS" in table.c)
        ]

    def _select_column(self, column: Column) -> sa.Label[Any]:
        expression: sa.ColumnElement[Any] = self.table.c[column.name]
        # Oracle's driver returns a whole NUMBER as an integer. Others return a slow decimal.
        if column.dtype.is_integer() and self.database.url.get_backend_name() in (
            "sqlite",
            "oracle",
        ):
            expression = sa.type_coerce(expression, sa.BigInteger)
        elif column.dtype.is_integer() and isinstance(expression.type, sa.Numeric):
            expression = sa.cast(expression, sa.BigInteger)
        return expression.label(column.name)

    def _find_column(self, name: str | None) -> KeyedColumnElement[Any] | None:
        """Returns the column `name`.

        For a missing `_TS` column, returns its date-time equivalent.
        """
        candidates = (name, name.removesuffix("_TS")) if name else ()
        return next(
            (self.table.c[candidate] for candidate in candidates if candidate in self.table.c), None
        )

    def list_missing_columns(self) -> list[str]:
        return [
            name
            for name in dict.fromkeys(self.declared.required)
            if self._find_column(name) is None
        ]

    @cached_property
    def all_rows(self) -> pl.DataFrame:
        return self.read_all_rows()

    def read_all_rows(self) -> pl.DataFrame:
        return self.database.read(self.build_query(), expected_rows=1_000_000)

    def build_query(self) -> sa.Select[*tuple[Any, ...]]:
        """Returns the query for all rows."""
        return sa.select(*self._selected)

    def read_window(
        self, window: Window, chunk_rows: int, max_id: int = MAX_ID
    ) -> Iterator[pl.DataFrame]:
        """Yields the rows in `window` with ids up to `max_id`, whether or not they were read
        before.
        """
        conditions = [self._is_in_window(window), self.id_column <= max_id]
        conditions += [self._is_assigned()] if self.assigned_windows else []
        after_id = -1
        while (
            after_id < max_id
            and not (rows := self._read_page(after_id, chunk_rows, *conditions)).is_empty()
        ):
            yield rows
            after_id = self._get_max_id(rows, after_id)
            if rows.height < chunk_rows:
                return

    def iter_pages_by_ids(
        self, ids: list[int], *conditions: sa.ColumnElement[bool], ids_only: bool = False
    ) -> Iterator[pl.DataFrame]:
        for start in range(0, len(ids), MAX_IN_LIST_LENGTH):
            # SQLAlchemy takes longer to compile an IN list than the database takes to execute it.
            id_list = ", ".join(f"{row_id:d}" for row_id in ids[start : start + MAX_IN_LIST_LENGTH])
            is_listed = self.id_column.bool_op("IN")(sa.literal_column(f"({id_list})"))
            yield self._read_page(-1, MAX_IN_LIST_LENGTH, is_listed, *conditions, ids_only=ids_only)

    def read_by_ids(self, ids: list[int]) -> pl.DataFrame:
        """Returns the rows with these `ids`; for an HA member, only those in its assigned
        windows.
        """
        return _concat_frames(
            list(
                self.iter_pages_by_ids(ids, *([self._is_assigned()] if self._is_restricted else []))
            )
        )

    def count_by_quarter_hour(self, first_id: int, since: int) -> pl.DataFrame:
        """Returns each quarter-hour `slot` with its `rows` and `first` id, from `first_id` and
        `since`.
        """
        result = pl.DataFrame(schema=["slot", "rows", "first"])
        # No portable SQL truncates a date-time to its quarter-hour.
        if (name := self.declared.gidb.time or "") in self.table.c:
            time = self.table.c[name]
            slot = sa.cast(time, sa.BigInteger) // QUARTER_HOUR_SECONDS
            counts = sa.select(
                slot.label("slot"),
                sa.func.count().label("rows"),
                sa.func.min(self.id_column).label("first"),
            )
            query = counts.where(self.id_column >= first_id, time >= since).group_by(slot)
            result = self.database.read(query)
        return (
            result.cast(pl.Int64, strict=False)
            .drop_nulls()
            .with_columns(pl.col("slot") * QUARTER_HOUR_SECONDS)
        )

    def _is_in_window(self, window: Window) -> sa.ColumnElement[bool]:
        """For a member of an HA set, also matches the rows in progress at the start of `window`."""
        time, end = (
            self._find_column(name) for name in (self.declared.gidb.time, self.declared.gidb.end)
        )
        assert time is not None
        has_begun = time >= self._to_column_time(time, window.start)
        if self.assigned_windows and end is not None:
            ends_later = end >= self._to_column_time(end, window.start - _LOOKBACK_SECONDS)
            has_begun = sa.or_(has_begun, end.is_(None), ends_later)
        if window.end == ALL_TIME.end:
            # Rows with a null time must match some window, so that they are rejected and counted.
            return sa.or_(has_begun, time.is_(None))
        return sa.and_(has_begun, time < self._to_column_time(time, window.end))

    def _is_assigned(self) -> sa.ColumnElement[bool]:
        return sa.or_(*map(self._is_in_window, self.assigned_windows or ()))

    def has_new_rows(self, cursor: ExtractCursor) -> bool:
        polled = cursor.drop_old_entries()
        return self._query_max_id()[0] != cursor.highest or bool(
            find_changed_ranges(self.database, self.id_column, polled.spans)
            or self._query_ended_ids(polled.open)
        )

    def _query_max_id(self) -> tuple[int, bool]:
        """Returns the highest id (-1 if none), and whether any id is text, which SQLite
        sorts last.
        """
        highest = (
            sa.select(self.id_column.label("id"))
            .where(self.id_column >= 0)
            .order_by(self.id_column.desc())
            .limit(1)
        )
        ids = self.database.read(highest)["id"]
        has_text_ids = ids.cast(pl.Float64, strict=False).null_count() > ids.null_count()
        if has_text_ids:
            ids = self.database.read(highest.where(self.id_column <= MAX_ID))["id"]
        return -1 if ids.is_empty() else int(Decimal(ids.item())), has_text_ids

    def read_new_rows(
        self, cursor: ExtractCursor, chunk_rows: int, recent_since: int = 0
    ) -> Iterator[tuple[pl.DataFrame, ExtractCursor]]:
        """Yields chunks of possibly new or changed rows, each with the cursor to store with it."""
        if cursor.highest >= 0 and self._query_row_key(cursor.highest) != cursor.witness:
            restored = ExtractCursor(restored_highest=self._query_max_id()[0])
            cursor = restored.copy_update_cursor(cursor)
        buffered: list[pl.DataFrame] = []
        final_cursor = cursor
        for rows, next_cursor in self._read_tracked_rows(cursor, chunk_rows, recent_since):
            buffered, final_cursor = [*buffered, rows], next_cursor
            if sum(map(len, buffered)) >= chunk_rows:
                yield _concat_frames(buffered), cursor
                buffered = []
        if buffered or final_cursor != cursor:
            yield _concat_frames(buffered), (cursor := final_cursor)
        # Bounded by the current highest id, so that a busy source cannot prolong a cycle forever.
        highest, has_text_ids = self._query_max_id()
        for page in self._iter_pages(cursor.highest + 1, highest, chunk_rows):
            key = (
                self._query_row_key(page.last_id)
                if self.assigned_windows
                else self._get_last_row_key(page.rows)
            )
            cursor = replace(cursor, highest=page.last_id, witness=key)
            yield page.rows, (cursor := cursor.add_entries(page.id_gaps, page.open_ids))
        if (
            has_text_ids
            and len(invalid_rows := self._read_page(MAX_ID, chunk_rows)) != cursor.strays
        ):
            yield invalid_rows, replace(cursor, strays=len(invalid_rows))

    def _read_tracked_rows(
        self, cursor: ExtractCursor, chunk_rows: int, recent_since: int
    ) -> Iterator[tuple[pl.DataFrame, ExtractCursor]]:
        """Yields the tracked rows that have appeared or ended. The last cursor covers them all."""
        polled = cursor.drop_old_entries()
        if cursor.is_sweep_due(now := int(clock())):
            polled, is_recent = cursor, self._is_in_window(Window(recent_since, ALL_TIME.end))
            recent = self._query_matching_ids(cursor.open, is_recent)
            cursor = replace(cursor, swept_at=now, recent_from=min([*recent, cursor.highest]))
            yield pl.DataFrame(), cursor
        changed = find_changed_ranges(self.database, self.id_column, polled.spans)
        ended = self._query_ended_ids(polled.open)
        cursor = cursor.remove_entries(changed, ended)
        for rows in self.iter_pages_by_ids(
            ended, *([self._is_assigned()] if self._is_restricted else [])
        ):
            yield rows, cursor
        for id_range in changed:
            for page in self._iter_pages(id_range.first, id_range.last, chunk_rows):
                yield page.rows, (cursor := cursor.add_entries(page.id_gaps, page.open_ids))

    def _query_ended_ids(self, ids: list[int]) -> list[int]:
        end = self._find_column(self.declared.gidb.end)
        return [] if end is None else self._query_matching_ids(ids, end.is_not(None))

    def _query_matching_ids(self, ids: list[int], condition: sa.ColumnElement[bool]) -> list[int]:
        return [
            row_id
            for rows in self.iter_pages_by_ids(ids, condition, ids_only=True)
            for row_id in self.get_ids(rows)
        ]

    @property
    def _is_restricted(self) -> bool:
        return self.assigned_windows not in (None, [ALL_TIME])

    @property
    def id_column(self) -> KeyedColumnElement[Any]:
        return self.table.c[self.declared.sequence or ""]

    def _read_page(
        self, after_id: int, size: int, *conditions: sa.ColumnElement[bool], ids_only: bool = False
    ) -> pl.DataFrame:
        """With `ids_only`, reads only the id and end columns."""
        minimal_names = [
            column.key
            for column in (self.id_column, self._find_column(self.declared.gidb.end))
            if column is not None
        ]
        selected = [
            column for column in self._selected if not ids_only or column.name in minimal_names
        ]
        query = sa.select(*selected).where(self.id_column > after_id, *conditions)
        return self.database.read(query.order_by(self.id_column).limit(size), expected_rows=size)

    def _iter_pages(self, first: int, last: int, size: int) -> Iterator[_Page]:
        end = self._find_column(self.declared.gidb.end)
        while first <= last:
            limit = min(size, last - first + 2)
            rows = self._read_page(
                first - 1, limit, self.id_column <= last, ids_only=self._is_restricted
            )
            last_id, ids = (
                self._get_max_id(rows, first) if rows.height == size else last,
                self.get_ids(rows),
            )
            open_ids = (
                [] if end is None else ids.filter(rows[end.key].is_null()).drop_nulls().to_list()
            )
            if self._is_restricted:
                rows = self._read_page(
                    first - 1, limit, self.id_column <= last_id, self._is_assigned()
                )
            yield _Page(rows, find_id_gaps(first, last_id, ids), open_ids, last_id)
            first = last_id + 1

    def get_ids(self, rows: pl.DataFrame) -> pl.Series:
        return rows[self.id_column.key].cast(pl.Int64, strict=False)

    def _get_max_id(self, rows: pl.DataFrame, default: int) -> int:
        highest = self.get_ids(rows).max()
        return highest if isinstance(highest, int) else default

    def _query_row_key(self, row_id: int) -> list[Any]:
        return self._get_last_row_key(self._read_page(row_id - 1, 1, self.id_column <= row_id))

    def _get_last_row_key(self, rows: pl.DataFrame) -> list[Any]:
        """Returns the values of the required columns in the last of `rows`, as strings."""
        columns = (self._find_column(name) for name in dict.fromkeys(self.declared.required))
        return [
            str(value)
            for column in columns
            if column is not None
            for value in rows[column.key].tail(1)
        ]

    def _to_column_time(self, column: KeyedColumnElement[Any], ts: int) -> object:
        if column.key.endswith("_TS"):
            return ts
        utc_time = datetime.fromtimestamp(ts, UTC).replace(tzinfo=None)
        is_text = self.database.url.get_backend_name() == "sqlite"
        return sa.literal(str(utc_time) if is_text else utc_time)


def _concat_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    non_empty = [frame for frame in frames if not frame.is_empty()]
    return pl.concat(non_empty, how="vertical_relaxed") if non_empty else pl.DataFrame()
