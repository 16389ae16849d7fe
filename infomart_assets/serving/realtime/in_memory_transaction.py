"""Lets the transforms write to small tables in memory, without modifying the mart."""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from resources.lake import Lake
from resources.table import Table
from resources.transaction import Change, Transaction
from resources.windows import ALL_TIME, Window

FIRST_PROVISIONAL_KEY = 2_000_000_000
"""Keys from this value up identify members that the mart has not stored yet."""


class InMemoryTransaction(Transaction):
    """Caches each table in memory on first use, and is never committed."""

    audit_key = 0

    def __init__(self, lake: Lake, first_number: int = FIRST_PROVISIONAL_KEY) -> None:
        super().__init__(lake)
        self._first_number = first_number
        self._reserved: Counter[str] = Counter()
        self._frames: dict[Table, pl.DataFrame] = {}

    def get_rows(self, table: Table) -> pl.DataFrame:
        if table not in self._frames:
            self._frames[table] = super().scan(table).collect()
        return self._frames[table]

    def scan(self, table: Table, window: Window = ALL_TIME, since: int = 0) -> pl.LazyFrame:
        assert window == ALL_TIME and not since
        return self.get_rows(table).lazy()

    def append(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        if len(rows := table.conform(rows)):
            self._frames[table] = pl.concat([self.get_rows(table), rows])
        return rows

    def delete(self, table: Table, rows: pl.DataFrame) -> None:
        self._frames[table] = self.get_rows(table).join(rows, table.key, "anti", nulls_equal=True)

    def upsert(self, table: Table, rows: pl.DataFrame, margin: int = 0) -> Change:
        rows = table.conform(rows)
        old = self.get_rows(table).join(rows, table.key, "semi", nulls_equal=True)
        return self.replace(table, old, rows)

    def reserve(self, sequence: str, count: int, first: int = 1) -> int:
        self._reserved[sequence] += count
        return self._first_number + self._reserved[sequence] - count

    def enqueue_work(self, stage: str, windows: Iterable[Window], since: int = 0) -> None:
        """Does nothing, since no downstream stage runs."""
