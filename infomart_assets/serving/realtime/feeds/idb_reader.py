"""The queries that live polling of an IDB table needs in addition to those of extraction."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb.extract_cursor import ExtractCursor, find_id_gaps
from infomart_assets.extract.idb.idb_reader import MAX_IN_LIST_LENGTH, IdbReader
from infomart_assets.runtime.validation import get_plausible_window, validate_rows
from resources.windows import Window, get_bounding_window

MINUTE = 60
_PAGE_ROWS = 250_000


class LiveReader(IdbReader):
    def read_end_position(self) -> ExtractCursor:
        """Returns a cursor at the highest id, with the recent id gaps, which may yet be
        committed.
        """
        highest, _ = self._query_max_id()
        if highest < 0:
            return ExtractCursor()
        first = max(highest - MAX_IN_LIST_LENGTH, 0) + 1
        ids = self.get_ids(
            self._read_page(first - 1, MAX_IN_LIST_LENGTH, self.id_column <= highest, ids_only=True)
        )
        return ExtractCursor(
            highest, self._query_row_key(highest), find_id_gaps(first, highest, ids)
        )

    def build_max_id_query(self) -> sa.ScalarSelect[int]:
        return sa.select(sa.func.max(self.id_column)).scalar_subquery()

    def read_minute_index(self, since: int, max_id: int) -> pl.DataFrame:
        """Returns the count (`rows`) and id range (`first`, `last`) of each `minute` from
        `since`.
        """
        name, after, pages = self.declared.gidb.time or "", -1, []
        time, required = self._find_column(name), (self.declared.sequence or "", name)
        assert time is not None
        query = sa.select(self.id_column.label(self.id_column.key), time.label(time.key))
        query = query.where(time >= self._to_column_time(time, since), self.id_column <= max_id)
        while after < max_id:
            page = query.where(self.id_column > after).order_by(self.id_column).limit(_PAGE_ROWS)
            if (raw := self.database.read(page, _PAGE_ROWS)).is_empty():
                break
            rows, _ = validate_rows(
                raw, replace(self.declared, required=required), get_plausible_window()
            )
            pages.append(
                rows.group_by(minute=pl.col(name) // MINUTE * MINUTE).agg(
                    first=pl.min(self.id_column.key), last=pl.max(self.id_column.key), rows=pl.len()
                )
            )
            after = self._get_max_id(raw, max_id)
        schema = {"minute": pl.Int64, "first": pl.Int64, "last": pl.Int64, "rows": pl.UInt32}
        return pl.concat([pl.DataFrame(schema=schema), *pages])

    def read_indexed_window(self, window: Window, minutes: pl.DataFrame) -> pl.DataFrame:
        inside = minutes.filter(window.contains_time("minute"))
        if inside.is_empty():
            return inside
        first, end = get_bounding_window(inside["first"], inside["last"])
        limit = min(end - first, 2 * int(inside["rows"].sum()) + MAX_IN_LIST_LENGTH)
        return self._read_page(first - 1, limit, self.id_column < end, self._is_in_window(window))

    def read_ended_rows(self, ids: pl.Series, end: str) -> Iterable[pl.DataFrame]:
        if (column := self._find_column(end)) is not None:
            yield from self.iter_pages_by_ids(ids.to_list(), column.is_not(None))

    def read_unended_rows(self, end: str) -> Iterable[pl.DataFrame]:
        if (column := self._find_column(end)) is not None:
            yield self._read_page(-1, _PAGE_ROWS, column.is_(None))
