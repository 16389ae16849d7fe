"""The lake's Parquet files, and consistent reading of them."""

import time
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from io import BytesIO
from typing import NamedTuple

import numpy as np
import polars as pl
import sqlalchemy as sa

from resources import integrity, storage
from resources.control import LAST_COMMIT, SQL, Control
from resources.control_tables import CTL_LAKE_FILE, CTL_LAKE_TABLE, CTL_PENDING
from resources.errors import DamagedFileError, MartError
from resources.table import UPDATE_AUDIT_KEY, Table
from resources.windows import ALL_TIME, Window, get_bounding_window, merge_windows

PARTITION_COLUMN = "UTC_MONTH"
FILE_ROWS = 250_000
"""The maximum row count of a file, which bounds the rewrite caused by changing one row."""
FILE_COLUMN = "_file"
MIN_OPEN_END_TS = 2_114_380_800
"""A row that ends at this time or later, or has no end, is still open."""
_VERIFIED_BYTES_PER_READ, _VERIFIED_S3_BYTES_PER_READ = 512_000_000, 64_000_000
"""Bounds the checksum work of a query that names a large table and reads little of it."""
_VERIFICATION_THREAD_COUNT = 4


class LakeFile(NamedTuple):
    """The leading columns of CTL_LAKE_FILE."""

    path: str
    table: str
    rows: int
    bytes: int
    min_ts: int
    max_ts: int
    max_end_ts: int
    audit_key: int

    @property
    def start_window(self) -> Window:
        return Window(self.min_ts, self.max_ts + 1)

    @property
    def covered_window(self) -> Window:
        return Window(self.min_ts, self.max_end_ts + 1)

    @property
    def compaction_group(self) -> tuple[str, bool]:
        """Only files of one group are compacted together: one month's open or closed rows."""
        return format_utc_month(self.min_ts), self.max_end_ts >= MIN_OPEN_END_TS


class PendingWork(NamedTuple):
    window: Window
    since_audit_key: int


def format_utc_month(ts: int) -> str:
    return f"{datetime.fromtimestamp(ts, UTC):%Y-%m}"


def get_partition(table: Table, ts: int) -> str:
    return (
        f"{format_utc_month(ts)[:4]}-01" if table.is_partitioned_by_year else format_utc_month(ts)
    )


class Lake:
    is_filtered = False
    """Whether a user's scope excludes rows."""

    def __init__(self, root: storage.StoragePath, control: Control) -> None:
        self.root = root
        self.control = control
        self._prefix = str(root).rstrip("/")

    def get_address(self, file: LakeFile) -> str:
        return f"{self._prefix}/{file.path}"

    def filter_rows(self, table: Table, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Applies a scope, if there is one, to `rows` of `table`, which may be computed."""
        return rows

    def take_snapshot(self) -> Snapshot:
        return Snapshot(self)

    def read(
        self, table: Table, files: Iterable[LakeFile], include_path: bool = False
    ) -> pl.LazyFrame:
        """Scans `files`. With `include_path`, FILE_COLUMN holds each row's file address."""
        paths = [self.get_address(file) for file in self.verify_files(files)]
        if not paths:
            return table.create_empty().lazy()
        return pl.scan_parquet(
            paths,
            schema=table.schema,
            missing_columns="insert",
            extra_columns="ignore",
            hive_partitioning=False,
            glob=False,
            include_file_paths=FILE_COLUMN if include_path else None,
        )

    @cached_property
    def recorded_checksums(self) -> dict[str, str]:
        return self.control.get_state(integrity.CHECKSUMS_STATE)

    def get_expected_content(self, file: LakeFile) -> integrity.ExpectedContent:
        checksum = integrity.parse_checksum(file.path) or self.recorded_checksums.get(file.path)
        return integrity.ExpectedContent(file.bytes, checksum)

    def verify_files(self, files: Iterable[LakeFile]) -> list[LakeFile]:
        """Returns the files, which are about to be read, or raises DamagedFileError."""
        files = list(files)
        is_on_s3 = storage.is_on_s3(self.root)
        remaining_bytes = _VERIFIED_S3_BYTES_PER_READ if is_on_s3 else _VERIFIED_BYTES_PER_READ
        locations = [self.root / file.path for file in files]
        with (
            storage.translate_storage_errors(self.root, "read the lake in"),
            ThreadPoolExecutor() as pool,
        ):
            versions = list((pool.map if is_on_s3 else map)(integrity.get_version, locations))
            # Missing files come first, then the most recently changed ones.
            for version, file in sorted(zip(versions, files, strict=True), reverse=True):
                expected = self.get_expected_content(file)
                defect = integrity.find_defect_cached(self.root / file.path, expected, version)
                # A superseded file may have expired, which is not damage.
                if defect and (defect != integrity.MISSING or file in self.list_current_files()):
                    raise DamagedFileError(self.get_address(file), defect)
                if (remaining_bytes := remaining_bytes - file.bytes) < 0:
                    break
        return files

    def find_defects(self, files: list[LakeFile]) -> dict[LakeFile, str]:
        """Reads every byte of the files. Returns the damaged ones, each with its defect."""
        locations = [self.root / file.path for file in files]
        expected = [self.get_expected_content(file) for file in files]
        with (
            storage.translate_storage_errors(self.root, "read the lake in"),
            ThreadPoolExecutor(_VERIFICATION_THREAD_COUNT) as pool,
        ):
            defects = list(pool.map(integrity.find_defect, locations, expected))
        return {file: defect for file, defect in zip(files, defects, strict=True) if defect}

    def find_damaged_files(self) -> dict[LakeFile, str]:
        """Verifies the whole lake."""
        defects = self.find_defects(self.list_current_files())
        # A concurrent cycle may have replaced some in the meantime.
        return {file: defects[file] for file in self.list_current_files() if file in defects}

    def list_current_files(self) -> list[LakeFile]:
        query = sa.select(*_FILE_COLUMNS).where(_FILES.REMOVED_COMMIT.is_(None))
        return sorted(LakeFile(*row) for row in self.control.fetch_rows(query))

    def list_missing_paths(self) -> list[str]:
        missing_files = set(self.list_current_files())
        stored_paths = storage.list_files(self.root)
        # A concurrent cycle may have replaced some in the meantime.
        missing_files &= set(self.list_current_files())
        return sorted(file.path for file in missing_files if file.path not in stored_paths)

    def write(self, table: Table, rows: pl.DataFrame, audit_key: int) -> list[LakeFile]:
        """Stores `rows` as new files, which are invisible until a commit lists them."""
        return [
            self._write_file(table, part, audit_key)
            for group in _split_open_rows(table, rows)
            for month in _split_by_month(table, group)
            for part in month.iter_slices(FILE_ROWS)
        ]

    def _write_file(self, table: Table, rows: pl.DataFrame, audit_key: int) -> LakeFile:
        directory, first, last, last_end = table.name, 0, 0, 0
        if table.time:
            first, end = get_bounding_window(rows[table.time])
            last = last_end = end - 1
            directory += f"/{PARTITION_COLUMN}={get_partition(table, first)}"
        if table.end:
            last_end = max(
                last, get_bounding_window(rows[table.end].fill_null(ALL_TIME.end)).end - 1
            )
        # Plain encoding writes twice as fast as the default dictionary encoding, but its files are
        # 2.6x as large and twice as slow to read.
        # Polars' lz4 is LZ4_RAW, which Trino cannot read.
        rows.write_parquet(buffer := BytesIO(), compression="zstd", compression_level=1)
        content = buffer.getvalue()
        path = f"{directory}/{uuid.uuid4().hex}-{integrity.compute_checksum(content)}.parquet"
        try:
            storage.write_file(self.root / path, content)
        except MartError:
            self.discard([path])
            raise
        return LakeFile(
            path, table.name, rows.height, len(content), first, last, last_end, audit_key
        )

    def discard(self, paths: Iterable[str]) -> None:
        """Deletes files that no commit lists. Maintenance removes any that this cannot."""
        with suppress(MartError):
            storage.remove_files(self.root, list(paths))

    def remove_orphan_files(self, tables: Iterable[Table], older_than: float) -> None:
        """Deletes the files that were staged before `older_than` and never committed."""
        stored = storage.list_files(self.root)
        self.remove_orphan_paths(
            tables, [path for path in stored if stored[path].modified < older_than]
        )

    def remove_orphan_paths(self, tables: Iterable[Table], paths: Iterable[str]) -> None:
        """Deletes the uncommitted `paths`. No writer may still be able to commit any of them."""
        names = {table.name for table in tables}
        listed = {path for (path,) in self.control.fetch_rows(sa.select(_FILES.PATH))}
        orphan_paths = [
            path
            for path in paths
            if path not in listed and path.partition("/")[0] in names
            if path.endswith(".parquet") and "/_delta_log/" not in path
        ]
        storage.remove_files(self.root, orphan_paths)

    def vacuum_expired_files(self, grace_seconds: int) -> None:
        """Deletes the files that were superseded at least `grace_seconds` ago."""
        files, tables = SQL[CTL_LAKE_FILE], SQL[CTL_LAKE_TABLE].c
        logged = sa.select(tables.LOGGED_COMMIT).where(tables.TABLE_NAME == files.c.TABLE_NAME)
        expired = sa.and_(
            time.time() - grace_seconds >= files.c.REMOVED_TS,
            logged.scalar_subquery() >= files.c.REMOVED_COMMIT,
        )
        paths = [
            path for (path,) in self.control.fetch_rows(sa.select(files.c.PATH).where(expired))
        ]
        if paths:
            storage.remove_files(self.root, paths)
            with self.control.begin() as connection:
                delete = files.delete().where(files.c.PATH == sa.bindparam("gone"))
                connection.execute(delete, [{"gone": path} for path in paths])


def _split_open_rows(table: Table, rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Separates open rows, since every cycle reads their file and rewrites it when one closes."""
    if not table.end:
        return [rows]
    is_open = rows[table.end].fill_null(MIN_OPEN_END_TS) >= MIN_OPEN_END_TS
    return [rows.filter(~is_open), rows.filter(is_open)] if is_open.any() else [rows]


def _split_by_month(table: Table, rows: pl.DataFrame) -> list[pl.DataFrame]:
    if not table.time or rows.is_empty():
        return [rows]
    first, end = get_bounding_window(rows[table.time])
    if get_partition(table, first) == get_partition(table, end - 1):
        return [rows]
    period = "1y" if table.is_partitioned_by_year else "1mo"
    month = pl.from_epoch(table.time).dt.date().dt.truncate(period).alias(PARTITION_COLUMN)
    return rows.with_columns(month).partition_by(PARTITION_COLUMN, include_key=False)


_FILES = SQL[CTL_LAKE_FILE].c
_FILE_COLUMNS = list(_FILES)[: len(LakeFile._fields)]
# Built once: a cycle runs it hundreds of times.
_FILES_AT_COMMIT = (
    sa.select(*_FILE_COLUMNS)
    .where(
        sa.bindparam("table") == _FILES.TABLE_NAME,
        sa.bindparam("start") <= _FILES.MAX_END_TS,
        sa.bindparam("end") > _FILES.MIN_TS,
        sa.bindparam("commit") >= _FILES.ADDED_COMMIT,
        sa.or_(_FILES.REMOVED_COMMIT.is_(None), sa.bindparam("commit") < _FILES.REMOVED_COMMIT),
    )
    .order_by(_FILES.MIN_TS, _FILES.PATH)
)


class Snapshot:
    """A consistent view of all tables at `commit`, by default the latest, if still stored."""

    def __init__(self, lake: Lake, commit: int | None = None) -> None:
        self.lake = lake
        self.commit_number: int = lake.control.get_state(LAST_COMMIT) if commit is None else commit
        self._listings: dict[tuple[str, Window], list[LakeFile]] = {}

    @property
    def unfiltered(self) -> Snapshot:
        """This commit without a user's scope, for lookups whose rows are not displayed."""
        return self

    def list_files(self, table: Table, window: Window = ALL_TIME) -> list[LakeFile]:
        """Returns the files that may hold rows whose interval overlaps `window`."""
        bounds = {"table": table.name, "commit": self.commit_number, **window._asdict()}
        if (table.name, window) not in self._listings:
            with self.lake.control.begin() as connection:
                self._listings[table.name, window] = [
                    LakeFile(*row) for row in connection.execute(_FILES_AT_COMMIT, bounds)
                ]
        return list(self._listings[table.name, window])

    def scan(self, table: Table, window: Window = ALL_TIME, since: int = 0) -> pl.LazyFrame:
        """Returns the rows whose time is in `window` and whose audit key is at least `since`."""
        window = window if table.time else ALL_TIME
        files = [
            file
            for file in self.list_files(table, window)
            if file.start_window.overlaps(window) and file.audit_key >= since
        ]
        rows = self.lake.read(table, files)
        if table.time and not all(window.covers(file.start_window) for file in files):
            rows = rows.filter(window.contains_time(table.time))
        return rows.filter(pl.col(UPDATE_AUDIT_KEY) >= since) if since else rows

    def scan_overlapping(self, table: Table, window: Window) -> pl.LazyFrame:
        """Returns the rows whose interval overlaps `window`, regardless of their start time."""
        assert table.time and table.end
        end = pl.max_horizontal(table.time, pl.col(table.end).fill_null(ALL_TIME.end))
        rows = self.lake.read(table, self.list_files(table, window))
        return rows.filter(pl.col(table.time) < window.end, end >= window.start)

    def count_rows(self, table: Table) -> int:
        return sum(file.rows for file in self.list_files(table))

    def get_extent(self, table: Table) -> Window | None:
        """Returns the window from the earliest to the latest time of `table`, if it has rows."""
        extents = merge_windows(
            (file.start_window for file in self.list_files(table)), gap=ALL_TIME.end
        )
        return extents[0] if extents else None

    def get_first_chunk(self, table: Table, window: Window, max_rows: int) -> Window:
        """Returns the prefix of `window` with about `max_rows` rows, at least one second long."""
        files = [
            file for file in self.list_files(table, window) if file.start_window.overlaps(window)
        ]
        if not table.time or sum(file.rows for file in files) <= max_rows:
            return window
        # Reads only as many files as are certain to contain the chunk's end.
        row_count, horizon = 0, window.end
        for file in sorted(files, key=lambda file: file.max_ts):
            row_count += file.rows if file.min_ts >= window.start else 0
            if row_count > max_rows:
                horizon = min(horizon, file.max_ts + 1)
                break
        times = self.scan(table, Window(window.start, horizon)).select(table.time).collect()
        if times.height <= max_rows:
            return window
        chunk_end = int(np.partition(times.to_series().to_numpy(), max_rows)[max_rows])
        return Window(window.start, max(chunk_end, window.start + 1))

    def get_pending_work(self, stage: str) -> list[PendingWork]:
        pending = SQL[CTL_PENDING].c
        query = sa.select(pending.START_TS, pending.END_TS, pending.SINCE_AUDIT_KEY).where(
            pending.STAGE == stage, self.commit_number >= pending.COMMIT_NUMBER
        )
        rows = self.lake.control.fetch_rows(query)
        return sorted(PendingWork(Window(start, end), since) for start, end, since in rows)
