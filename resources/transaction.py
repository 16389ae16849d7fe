"""Transactions on the lake. Writers stage files concurrently and commit serially.

A commit is a single transaction of the control database. It checks that nothing this writer read
has changed, then records the files, the audit row, the watermarks and the work queued for the next
stage. A writer that dies before that point has changed nothing that any reader can see.
"""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, cast

import polars as pl
import sqlalchemy as sa

from resources.compaction import plan_tiered_compaction
from resources.control import (
    LAST_AUDIT_KEY,
    LAST_COMMIT,
    SQL,
    allocate_numbers,
    increment_counter,
    insert_rows,
    upsert_row,
    write_state,
)
from resources.control_tables import (
    CTL_AUDIT_CHANGE,
    CTL_AUDIT_LOG,
    CTL_LAKE_FILE,
    CTL_LAKE_TABLE,
    CTL_PENDING,
    CTL_STATE,
)
from resources.erasure import ERASURE_STATE, ErasureList
from resources.errors import ConflictError
from resources.frozen_ranges import FROZEN_RANGES_STATE, exclude_frozen_rows
from resources.lake import FILE_COLUMN, Lake, LakeFile, Snapshot
from resources.state import StateKey
from resources.table import CREATE_AUDIT_KEY, UPDATE_AUDIT_KEY, Table
from resources.windows import (
    ALL_TIME,
    DAY,
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
    merge_windows,
)

_UNSET = ...
"""Marks a missing state. Unlike `object()`, it keeps its identity when a default is copied."""
_BARRIER = StateKey("barrier", 0)


def get_utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Change(NamedTuple):
    removed: pl.DataFrame
    """The previous versions of deleted and updated rows."""
    written: pl.DataFrame
    """The current versions of inserted and updated rows."""

    def concat_versions(self, *columns: str) -> pl.DataFrame:
        return pl.concat([self.removed.select(columns), self.written.select(columns)])


class Transaction(Snapshot):
    """A snapshot that also sees its own changes."""

    def __init__(
        self, lake: Lake, masks: Mapping[str, list[pl.Expr]] | None = None, **audit: Any
    ) -> None:
        super().__init__(lake)
        self._masks = masks or {}
        self.audit = {"CREATED": get_utc_now(), **audit}
        self._staged: dict[str, LakeFile] = {}
        self._removed: set[str] = set()
        self.changed_windows: dict[Table, list[Window]] = defaultdict(list)
        """By table, the windows in which the written and the deleted rows start."""
        self._tracked_changes: dict[str, list[Change]] = {}
        self.rows_written = 0
        self._newest_ts: int | None = None
        self._windows_read: dict[str, list[Window]] = defaultdict(list)
        self._states_read: dict[str, str | None] = {}
        self._states: dict[str, Any] = {}
        self._queued_work: list[tuple[str, Window, int]] = []
        self._statements: list[Callable[[sa.Connection], object]] = []

    @cached_property
    def audit_key(self) -> int:
        with self.lake.control.begin() as connection:
            return increment_counter(connection, LAST_AUDIT_KEY)

    @cached_property
    def _frozen_ranges(self) -> dict[str, Sequence[int]]:
        return dict(self.get_state(FROZEN_RANGES_STATE))

    @cached_property
    def _erasure_state(self) -> Sequence[Any]:
        return self.get_state(ERASURE_STATE)

    def list_files(self, table: Table, window: Window = ALL_TIME) -> list[LakeFile]:
        self._windows_read[table.name].append(window)
        return self._list_visible_files(table, window)

    def _list_visible_files(self, table: Table, window: Window) -> list[LakeFile]:
        # A copy, since one thread may read while another writes.
        staged = [file for file in list(self._staged.values()) if file.table == table.name]
        files = super().list_files(table, window) + [
            file for file in staged if file.covered_window.overlaps(window)
        ]
        return [file for file in files if file.path not in self._removed]

    def get_state[T](self, key: StateKey[T]) -> T:
        if key.name in self._states:
            return cast(T, self._states[key.name])
        value = self.lake.control.get_state(StateKey[Any](key.name, _UNSET))
        self._states_read[key.name] = None if value is _UNSET else json.dumps(value)
        return key.copy_default() if value is _UNSET else cast(T, value)

    def set_state[T](self, key: StateKey[T], value: T) -> None:
        # Writing an unchanged value would only cause conflicts for concurrent writers.
        if key.name in self._states or self._states_read.get(key.name) != json.dumps(value):
            self._states[key.name] = value

    def reserve(self, sequence: str, count: int, first: int = 1) -> int:
        """Reserves `count` consecutive numbers of `sequence` and returns the first.

        They are consumed even if this transaction never commits, so that writers are not
        serialized.
        """
        if not count:
            return first
        with self.lake.control.begin() as connection:
            return allocate_numbers(connection, StateKey(sequence, first), count)

    def stop_earlier_writers(self) -> None:
        """Once this commits, every transaction that began earlier fails with ConflictError."""
        self.set_state(_BARRIER, self.audit_key)

    def on_commit(self, statement: Callable[[sa.Connection], object]) -> None:
        """Changes the control database as part of the commit."""
        self._statements.append(statement)

    def enqueue_work(self, stage: str, windows: Iterable[Window], since: int = 0) -> None:
        """Queues `windows` for `stage`, limited to the rows changed from audit key `since` on."""
        self._queued_work += [(stage, window, since) for window in merge_windows(windows)]

    @property
    def requested_work(self) -> list[tuple[str, Window]]:
        """The stages and windows that this transaction leaves pending."""
        return [(stage, window) for stage, window, _ in self._queued_work]

    def complete_work(self, stage: str, window: Window) -> None:
        """Removes `window` from the work that was pending for `stage` when this began."""
        pending = SQL[CTL_PENDING]
        finished = pending.delete().where(
            pending.c.STAGE == stage,
            self.commit_number >= pending.c.COMMIT_NUMBER,
            window.end > pending.c.START_TS,
            window.start < pending.c.END_TS,
        )

        def subtract_window(connection: sa.Connection) -> None:
            rows = connection.execute(finished.returning(*pending.c)).all()
            remainders = [
                _build_pending_row(stage, part, since, commit)
                for _, start, end, since, commit in rows
                for part in Window(start, end).subtract(window)
            ]
            insert_rows(connection, CTL_PENDING, remainders)

        self.on_commit(subtract_window)

    def track_changes(self, table_names: Iterable[str]) -> Mapping[str, list[Change]]:
        """Returns, for each of `table_names`, a list to which later writes append their rows."""
        self._tracked_changes = {name: [] for name in table_names}
        return self._tracked_changes

    def append(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        rows = table.conform(rows)
        if not rows.is_empty():
            if UPDATE_AUDIT_KEY in table.schema:
                rows = table.with_audit_keys(rows, self.audit_key)
            files = self._stage(table, rows)
            self._record_change(table, rows)
            self.rows_written += rows.height
            if table.time:
                self._newest_ts = max(self._newest_ts or 0, *(file.max_ts for file in files))
        if table.name in self._tracked_changes:
            self._tracked_changes[table.name].append(Change(table.create_empty(), rows))
        return rows

    def delete(self, table: Table, rows: pl.DataFrame) -> None:
        """Deletes the stored `rows`, which need only their key and time columns."""
        if rows.is_empty():
            return
        if table.time and table.name in self._tracked_changes:
            if not set(table.data_columns) <= set(rows.columns):
                stored = self.scan(table, get_bounding_window(rows[table.time]))
                rows = stored.join(rows.lazy(), table.key, "semi", nulls_equal=True).collect()
            self._tracked_changes[table.name].append(Change(rows, table.create_empty()))
        candidates = {
            self.lake.get_address(file): file for file in self._list_candidate_files(table, rows)
        }
        keys = rows.lazy().select(table.key)
        matching_files = (
            self.lake.read(table, candidates.values(), include_path=True)
            .join(keys, on=table.key, how="semi", nulls_equal=True)
            .select(pl.col(FILE_COLUMN).unique())
            .collect()
        )
        for path in matching_files[FILE_COLUMN]:
            stored = self.lake.read(table, [candidates[path]])
            kept = stored.join(keys, table.key, "anti", nulls_equal=True, maintain_order="left")
            self._rewrite(table, [candidates[path]], kept.collect())
        self._record_change(table, rows)

    def replace_window(self, table: Table, window: Window, rows: pl.DataFrame) -> None:
        assert table.time
        if table.name in self._tracked_changes:
            removed = self.scan(table, window).collect()
            self._tracked_changes[table.name].append(Change(removed, table.create_empty()))
        for file in self.list_files(table, window):
            if not file.start_window.overlaps(window):
                continue
            if window.covers(file.start_window):
                self._rewrite(table, [file], table.create_empty())
            else:
                kept = (
                    self.lake.read(table, [file])
                    .filter(~window.contains_time(table.time))
                    .collect()
                )
                if kept.height == file.rows:
                    continue
                self._rewrite(table, [file], kept)
            self.changed_windows[table].append(file.start_window.intersect(window))
        self.append(table, rows)

    def replace(self, table: Table, old: pl.DataFrame, new: pl.DataFrame) -> Change:
        """Replaces the stored rows `old` with `new`. Identical rows are not rewritten.

        Keys are not checked: a stored row that `old` omits is kept beside a new row with its key.
        """
        new = table.conform(new)
        # Derived rows hold no value that was erased from their inputs.
        return self._replace(
            table, old, self.redact_rows(table, new) if table.is_raw_input else new
        )

    def redact_rows(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns conformed `rows` as they would be stored, with erasures and masks applied."""
        if erasure_state := len(rows) and self._erasure_state:
            rows = ErasureList(*erasure_state).erase_values(table, rows)
        return rows.with_columns(masks) if (masks := self._masks.get(table.name)) else rows

    def _replace(self, table: Table, old: pl.DataFrame, new: pl.DataFrame) -> Change:
        if not old.is_empty():
            data = table.data_columns
            old, new = (
                left.join(right, data, "anti", nulls_equal=True, maintain_order="left")
                for left, right in ((old, new), (new, old))
            )
        if (
            table.time
            and (len(old) or len(new))
            and (frozen_range := self._frozen_ranges.get(table.name))
        ):
            old, new = exclude_frozen_rows(table, Window(*frozen_range), old, new)
        if not old.is_empty():
            self.delete(table, old)
            if CREATE_AUDIT_KEY in table.schema:
                created = old.select(*table.key, CREATE_AUDIT_KEY)
                new = new.drop(CREATE_AUDIT_KEY).join(
                    created, table.key, "left", nulls_equal=True, maintain_order="left"
                )
        return Change(old, self.append(table, new))

    def upsert(self, table: Table, rows: pl.DataFrame, margin: int = 0) -> Change:
        """Upserts `rows` by key. Previous versions are searched within `margin` seconds."""
        rows = table.conform(rows)
        if rows.is_empty():
            return Change(rows, rows)
        if table.time or table.is_raw_input:
            rows = self.redact_rows(table, rows)
        stored = self.lake.read(table, self._list_candidate_files(table, rows, margin))
        if table.time:
            stored = stored.filter(
                get_bounding_window(rows[table.time]).expand_by(margin).contains_time(table.time)
            )
        old = stored.join(rows.lazy().select(table.key), table.key, "semi", nulls_equal=True)
        return self._replace(table, old.collect(), rows)

    def _list_candidate_files(
        self, table: Table, rows: pl.DataFrame, margin: int = 0
    ) -> list[LakeFile]:
        if not table.time:
            return self.list_files(table)
        windows = merge_windows(
            window.expand_by(margin) for window in get_affected_windows(rows[table.time])
        )
        files = self.list_files(table, Window(windows[0].start, windows[-1].end))
        return [file for file in files if any(map(file.start_window.overlaps, windows))]

    def _stage(self, table: Table, rows: pl.DataFrame) -> list[LakeFile]:
        files = self.lake.write(table, rows, self.audit_key)
        self._staged.update((file.path, file) for file in files)
        return files

    def _rewrite(self, table: Table, files: list[LakeFile], kept: pl.DataFrame) -> None:
        self._stage(table, kept)
        self._removed.update(file.path for file in files)

    def _record_change(self, table: Table, rows: pl.DataFrame) -> None:
        self.changed_windows[table] += (
            get_affected_windows(rows[table.time]) if table.time else [Window(0, 0)]
        )

    def compact_files(self, table: Table, files: list[LakeFile]) -> None:
        """Rewrites the rows of `files` into fewer files."""
        self._windows_read[table.name] += [file.start_window for file in files]
        self._rewrite(table, files, self.lake.read(table, files).collect())
        self.changed_windows.setdefault(table, [])

    def _merge_small_files(self, table: Table) -> None:
        if changed := self.changed_windows[table]:
            recent = Window(min(changed).start - 31 * DAY, max(changed).end)
            for files in plan_tiered_compaction(
                self._list_visible_files(table, recent if table.time else ALL_TIME)
            ):
                self.compact_files(table, files)

    def commit(self) -> None:
        """Makes every change visible at once, or raises ConflictError and changes nothing."""
        if not (self.changed_windows or self._states or self._queued_work or self._statements):
            return
        for table in self.changed_windows:
            self._merge_small_files(table)
        audit_key = self.audit_key
        with self.lake.control.begin() as connection:
            commit = increment_counter(connection, LAST_COMMIT)
            if commit != self.commit_number + 1:
                self._check_inputs(connection)
            self._record_files(connection, commit)
            for name, value in self._states.items():
                write_state(connection, StateKey(name, None), value, commit)
            for statement in self._statements:
                statement(connection)
            requests = [_build_pending_row(*request, commit) for request in self._queued_work]
            insert_rows(connection, CTL_PENDING, requests)
            self._record_audit(connection, commit, audit_key)
        self.lake.discard(self._removed & self._staged.keys())

    def abandon(self) -> None:
        """Deletes the staged files. Call it only if the transaction certainly did not commit."""
        self.lake.discard(self._staged)

    def _check_inputs(self, connection: sa.Connection) -> None:
        files, state, since = SQL[CTL_LAKE_FILE].c, SQL[CTL_STATE].c, self.commit_number
        newer_files = sa.select(files.TABLE_NAME, files.MIN_TS, files.MAX_END_TS).where(
            sa.or_(since < files.ADDED_COMMIT, since < files.REMOVED_COMMIT)
        )
        changed = {
            table
            for table, first, last in connection.execute(newer_files).all()
            if any(Window(first, last + 1).overlaps(read) for read in self._windows_read[table])
        }
        newer_states = sa.select(state.NAME).where(since < state.COMMIT_NUMBER)
        changed |= {*self._states_read, _BARRIER.name} & set(connection.scalars(newer_states))
        if changed:
            raise ConflictError(
                f"Commit conflict: a concurrent job changed {', '.join(sorted(changed))}."
            )

    def _record_files(self, connection: sa.Connection, commit: int) -> None:
        names = CTL_LAKE_FILE.schema.names()
        added = [
            dict(zip(names, (*file, commit), strict=False))
            for file in self._staged.values()
            if file.path not in self._removed
        ]
        insert_rows(connection, CTL_LAKE_FILE, added)
        if self._removed:
            files = SQL[CTL_LAKE_FILE]
            supersede = files.update().where(files.c.PATH == sa.bindparam("gone"))
            connection.execute(
                supersede.values(REMOVED_COMMIT=commit, REMOVED_TS=int(time.time())),
                [{"gone": path} for path in self._removed],
            )
        for table in self.changed_windows:
            upsert_row(connection, CTL_LAKE_TABLE, TABLE_NAME=table.name, CHANGED_COMMIT=commit)

    def _record_audit(self, connection: sa.Connection, commit: int, audit_key: int) -> None:
        changes = [
            {"COMMIT_NUMBER": commit, "TABLE_NAME": table.name, "START_TS": start, "END_TS": end}
            for table, windows in self.changed_windows.items()
            for start, end in merge_windows(windows)
        ]
        insert_rows(connection, CTL_AUDIT_CHANGE, changes)
        timed_windows = [
            window
            for table, windows in self.changed_windows.items()
            if table.time
            for window in windows
        ]
        bounds = get_bounding_window(
            pl.Series([edge for start, end in timed_windows for edge in (start, end - 1)])
        )
        row = {
            "AUDIT_KEY": audit_key,
            "COMMIT_NUMBER": commit,
            "INSERTED": get_utc_now(),
            "MIN_START_DATE_TIME_KEY": bounds.start // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS
            if timed_windows
            else None,
            "MAX_START_DATE_TIME_KEY": (bounds.end - 1)
            // QUARTER_HOUR_SECONDS
            * QUARTER_HOUR_SECONDS
            if timed_windows
            else None,
            "MAX_CHUNK_TS": self._newest_ts,
            "ROW_COUNT": self.rows_written,
            "CREATED_TS": int(time.time()),
        }
        insert_rows(connection, CTL_AUDIT_LOG, [row | self.audit])


def _build_pending_row(stage: str, window: Window, since: int, commit: int) -> dict[str, Any]:
    return dict(zip(CTL_PENDING.schema, (stage, *window, since, commit), strict=True))
