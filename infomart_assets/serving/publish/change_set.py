"""Computes the changes that bring a replica of the published tables up to a commit."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, TypedDict

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.serving.publish.layout import list_published_tables
from resources.errors import DamagedFileError
from resources.history import ChangeCursor
from resources.lake import Lake, LakeFile, Snapshot, get_partition
from resources.table import UPDATE_AUDIT_KEY, Table
from resources.windows import ALL_TIME, Window

_BATCH_ROWS = 20_000
_MAX_COMPARED_VALUES = 40_000_000
"""Maximum number of values loaded into memory to find a table's changed rows."""
# Not every database can store the zero byte.
_STORABLE = pl.col(pl.String).str.replace_all("\0", "\ufffd", literal=True)


class ReplicaState(TypedDict):
    commit: int
    rows: dict[str, int]
    """The row count of each table, by name."""


class DeleteWindow(NamedTuple):
    window: Window


class DeleteKeys(NamedTuple):
    ts: int
    """A timestamp within the partition of the rows."""
    keys: pl.DataFrame


class InsertRows(NamedTuple):
    ts: int
    rows: pl.DataFrame


Operation = DeleteWindow | DeleteKeys | InsertRows


class TableChange(NamedTuple):
    table: Table
    windows: list[Window]
    files: list[LakeFile]
    """The current files that overlap `windows`."""
    previous_files: list[LakeFile] | None
    """The files that overlapped `windows` when last published; None if any is missing."""
    row_count: int

    def plan_operations(self, lake: Lake) -> Iterable[Operation]:
        """Returns a row-level diff if `previous_files` are readable, else replaces `windows`."""
        # Another process may delete a superseded file at any time after its grace period, and a
        # repair replaces unreadable files.
        with suppress(FileNotFoundError, DamagedFileError):
            if (differences := self._diff_files(lake)) is not None:
                return differences
        return chain(map(DeleteWindow, self.windows), self._iter_inserts(lake, self.files))

    def _iter_inserts(self, lake: Lake, files: list[LakeFile]) -> Iterator[InsertRows]:
        for file in files:
            yield from (
                InsertRows(file.min_ts, batch)
                for batch in _iter_batches(self._scan_files(lake, [file]))
            )

    def _scan_files(self, lake: Lake, files: list[LakeFile]) -> pl.LazyFrame:
        rows, time = lake.read(self.table, files), self.table.time
        return (
            rows.filter(pl.any_horizontal(window.contains_time(time) for window in self.windows))
            if time
            else rows
        )

    def _diff_files(self, lake: Lake) -> Iterable[Operation] | None:
        if self.previous_files is None:
            return None
        table, unchanged = self.table, set(self.previous_files).intersection(self.files)
        removed, added = (
            [file for file in files if file not in unchanged]
            for files in (self.previous_files, self.files)
        )
        if not removed:
            return self._iter_inserts(lake, added)
        key = list(dict.fromkeys(filter(None, (*table.key, table.time))))
        compared = [*key, UPDATE_AUDIT_KEY] if UPDATE_AUDIT_KEY in table.schema else [*table.schema]
        if (
            not table.key
            or len(compared) * sum(file.rows for file in removed + added) > _MAX_COMPARED_VALUES
        ):
            return None
        operations: list[Operation] = []
        for month, ts in {
            get_partition(table, file.min_ts): file.min_ts for file in removed + added
        }.items():
            before, after = (
                self._scan_files(
                    lake, [file for file in files if get_partition(table, file.min_ts) == month]
                )
                for files in (removed, added)
            )
            old, new = pl.collect_all([before.select(compared), after.select(compared)])
            # SQL would not find a row by a null.
            if any(rows[name].has_nulls() for rows in (old, new) for name in key):
                return None
            old, new = _diff_rows(old, new, key)
            if new.width < len(table.schema):
                new = after.join(new.lazy(), key, "semi").collect()
            operations += (DeleteKeys(ts, batch) for batch in _iter_batches(old.lazy().select(key)))
            operations += (InsertRows(ts, batch) for batch in _iter_batches(new.lazy()))
        return operations


def _diff_rows(
    old: pl.DataFrame, new: pl.DataFrame, key: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the rows only in `old` and only in `new`. An all-column join is much slower."""
    matches = (
        old.select(key).with_row_index().join(new.select(key), key, "right", maintain_order="right")
    )
    old_values = old.drop(key).rechunk()[matches["index"]]
    is_same = matches["index"].is_not_null()
    for column in old_values:
        is_same &= column.eq_missing(new[column.name])
    is_removed = pl.repeat(True, len(old), eager=True).scatter(
        matches["index"].filter(is_same), False
    )
    return old.filter(is_removed), new.filter(~is_same)


def _iter_batches(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    return rows.with_columns(_STORABLE).collect().iter_slices(_BATCH_ROWS)


def has_unpublished_changes(mart: Mart, published: ReplicaState) -> bool:
    tables = list_published_tables(mart.catalog)
    changed = ChangeCursor(mart.lake.take_snapshot(), published["commit"]).read_windows(tables)
    return any(table in changed or table.name not in published["rows"] for table in tables)


def iter_table_changes(
    mart: Mart, snapshot: Snapshot, published: ReplicaState
) -> Iterator[TableChange]:
    tables, cursor = (
        list_published_tables(mart.catalog),
        ChangeCursor(snapshot, published["commit"]),
    )
    changed = cursor.read_windows(tables) if published["rows"] else {}
    published_snapshot = Snapshot(mart.lake, published["commit"])
    for table in tables:
        row_count = published["rows"].get(table.name)
        if row_count is not None and table not in changed:
            continue
        windows = changed[table] if row_count is not None and table.time else [ALL_TIME]
        files, previous_files = (
            snapshot.list_files(table),
            [] if row_count is None else published_snapshot.list_files(table),
        )
        is_complete = sum(file.rows for file in previous_files) == row_count
        yield TableChange(
            table,
            windows,
            _filter_overlapping(files, windows),
            _filter_overlapping(previous_files, windows) if is_complete else None,
            sum(file.rows for file in files),
        )


def _filter_overlapping(files: list[LakeFile], windows: list[Window]) -> list[LakeFile]:
    return [file for file in files if any(map(file.start_window.overlaps, windows))]


def advance_state(
    published: ReplicaState, snapshot: Snapshot, changes: list[TableChange]
) -> ReplicaState:
    counts = {change.table.name: change.row_count for change in changes}
    return ReplicaState(commit=snapshot.commit_number, rows=published["rows"] | counts)
