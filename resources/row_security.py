"""Row-level security: a lake whose reads apply a rule to each table.

Rules are SQL that both Polars and DuckDB evaluate.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from resources.lake import Lake, LakeFile, Snapshot
from resources.table import Table
from resources.windows import ALL_TIME, DAY, Window

TRUE, FALSE = "TRUE", "FALSE"


class Link(NamedTuple):
    """Selects the rows whose `column` equals `parent_column` in a `parent` row with `predicate`."""

    column: str
    parent: Table
    parent_column: str
    predicate: str


@dataclass(frozen=True)
class TableRule:
    """A row is readable if it satisfies `predicate` or any of `links`."""

    predicate: str = FALSE
    links: tuple[Link, ...] = ()
    masks: Mapping[str, str] = field(default_factory=dict)
    """By column, the SQL whose value replaces the stored one."""

    @property
    def is_empty(self) -> bool:
        return self.predicate == FALSE and not self.links


def format_is_in(column: str, keys: Iterable[int]) -> str:
    key_list = ", ".join(map(str, sorted(keys)))
    return f"{column} IN ({key_list})" if key_list else FALSE


def format_any(*predicates: str) -> str:
    terms = [predicate for predicate in predicates if predicate != FALSE]
    return f"({' OR '.join(terms)})" if terms else FALSE


class FilteredLake(Lake):
    """A read-only view of one commit."""

    def __init__(
        self, snapshot: Snapshot, get_rule: Callable[[Table], TableRule], is_filtered: bool
    ) -> None:
        """`is_filtered` is false if the rules mask columns but exclude no rows."""
        super().__init__(snapshot.lake.root, snapshot.lake.control)
        self.source_snapshot, self.get_rule, self.is_filtered = snapshot, get_rule, is_filtered
        self._snapshot = _FilteredSnapshot(self, snapshot.commit_number)

    def take_snapshot(self) -> Snapshot:
        return self._snapshot

    def read(
        self, table: Table, files: Iterable[LakeFile], include_path: bool = False
    ) -> pl.LazyFrame:
        files = [] if self.get_rule(table).is_empty else list(files)
        rows = super().read(table, files, include_path)
        return self.filter_rows(table, rows) if files else rows

    def filter_rows(self, table: Table, rows: pl.LazyFrame) -> pl.LazyFrame:
        rule = self.get_rule(table)
        is_readable = pl.sql_expr(rule.predicate)
        window = _get_parent_window(table, rows) if rule.links else ALL_TIME
        for link in rule.links:
            parents = self.source_snapshot.scan(link.parent, window)
            keys = parents.filter(pl.sql_expr(link.predicate)).select(link.parent_column).collect()
            is_readable |= pl.col(link.column).is_in(
                keys.to_series().cast(table.schema[link.column]).implode()
            )
        if rule.predicate != TRUE:
            rows = rows.filter(is_readable)
        return rows.with_columns(
            pl.sql_expr(sql).cast(table.schema[name]).alias(name)
            for name, sql in rule.masks.items()
        )


class _FilteredSnapshot(Snapshot):
    lake: FilteredLake

    @property
    def unfiltered(self) -> Snapshot:
        return self.lake.source_snapshot

    def list_files(self, table: Table, window: Window = ALL_TIME) -> list[LakeFile]:
        is_empty = self.lake.get_rule(table).is_empty
        return [] if is_empty else self.unfiltered.list_files(table, window)

    def count_rows(self, table: Table) -> int:
        return int(self.scan(table).select(pl.len()).collect().item())

    def get_first_chunk(self, table: Table, window: Window, max_rows: int) -> Window:
        return self.unfiltered.get_first_chunk(table, window, max_rows)


def _get_parent_window(table: Table, rows: pl.LazyFrame) -> Window:
    """Returns the times at which the parents of `rows` can begin, so as to read no other files."""
    if not table.time:
        return ALL_TIME
    starts = [table.time, *(name for name in table.schema if name.endswith("_SDT_KEY"))]
    start, end = (
        rows.select(
            start=pl.min_horizontal(pl.col(name).filter(pl.col(name) > 0).min() for name in starts),
            end=pl.max("END_TS" if "END_TS" in table.schema else table.time),
        )
        .collect()
        .row(0)
    )
    return Window((start or 0) - DAY, (end or ALL_TIME.end) + DAY)
