"""Writes every source's rows to GIDB, records the row counts and queues the transforms."""

import time
from dataclasses import dataclass, fields
from datetime import UTC, datetime

import polars as pl

from infomart_assets.model.core.gidb import STG_REJECTS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.future_rows import record_future_timestamp
from infomart_assets.runtime.invalidation import request_transform
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, advance_latest_data_ts
from infomart_assets.runtime.validation import get_watermark_bounds
from resources.control import insert_rows
from resources.control_tables import CTL_EXTRACT_HISTORY
from resources.table import Table
from resources.transaction import Change, Transaction, get_utc_now
from resources.windows import get_bounding_window

_CALLS_AND_AGENTS, _CONFIGURATION = 1, 4


@dataclass(frozen=True)
class RowCounts:
    used: int = 0
    repeated: int = 0
    ignored: int = 0
    rejected: int = 0

    @property
    def read(self) -> int:
        return self.used + self.repeated + self.ignored + self.rejected

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            *(getattr(self, field.name) + getattr(other, field.name) for field in fields(self))
        )

    def __str__(self) -> str:
        parts = ", ".join(f"{rows:,} {outcome}" for outcome, rows in vars(self).items())
        return f"{self.read:,} rows read: {parts}"


@dataclass(frozen=True)
class IngestWriter:
    job: JobRun
    transaction: Transaction
    source: Source

    def with_source_key(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(pl.lit(self.source.key, pl.Int32).alias(SOURCE))

    def store(self, table: Table, rows: pl.DataFrame, margin: int = 0) -> Change:
        """Upserts `rows` by key. Of several rows with the same key, the last is kept."""
        rows = self.with_source_key(rows)
        # A key with a unique Int64 column needs no deduplication, which avoids hashing strings.
        if not any(
            rows[name].dtype == pl.Int64 and rows[name].is_unique().all() for name in table.key
        ):
            rows = rows.unique(table.key, keep="last", maintain_order=True)
        return self.enqueue_transforms(table, self.transaction.upsert(table, rows, margin))

    def enqueue_transforms(self, table: Table, change: Change) -> Change:
        request_transform(self.transaction, table, change)
        return change

    def reject(self, origin: str, origin_id: str, rejects: pl.DataFrame) -> None:
        """Stores `rejects`, which have POSITION, RULE and CONTENT, in STG_REJECTS."""
        if not rejects.is_empty():
            origins = rejects.with_columns(ORIGIN=pl.lit(origin), ORIGIN_ID=pl.lit(origin_id))
            self.store(STG_REJECTS, origins)

    def record_counts(
        self, origin: str, row_counts: RowCounts, table: Table, used_rows: pl.DataFrame
    ) -> None:
        """Adds a chunk's row to CTL_EXTRACT_HISTORY. `used_rows` were written to `table`."""
        edges = [used_rows[name] for name in (table.time, table.end) if name]
        horizon = get_watermark_bounds().end
        times = get_bounding_window(*(edge.filter(edge < horizon) for edge in edges))
        if (
            future := get_bounding_window(*(edge.filter(edge >= horizon) for edge in edges))
        ).seconds:
            record_future_timestamp(self.transaction, self.source, future.start)
        newest = times.end - 1 if times.end else None
        if newest:
            advance_latest_data_ts(self.transaction, self.source, newest)
        row = {
            "TABLE_NAME": origin,
            SOURCE: self.source.key,
            "DATA_SOURCE_TYPE": _CALLS_AND_AGENTS if table.time else _CONFIGURATION,
            "ROWS_READ": row_counts.read,
            "ROW_COUNT": row_counts.used,
            "ROWS_REPEATED": row_counts.repeated,
            "ROWS_IGNORED": row_counts.ignored,
            "ROWS_REJECTED": row_counts.rejected,
            "MAX_TS": newest,
            "MAX_TIME": newest and datetime.fromtimestamp(newest, UTC).replace(tzinfo=None),
            "ICON_DBID": 0,
            "EXTRACT_START_TIME": self.transaction.audit["CREATED"],
            "EXTRACT_END_TIME": get_utc_now(),
            **self.job.identity,
            "JOB_VERSION": self.job.version,
            "DAP_NAME": self.source.name,
            "CREATE_AUDIT_KEY": self.transaction.audit_key,
            "CREATED_TS": int(time.time()),
        }
        self.transaction.on_commit(
            lambda connection: insert_rows(connection, CTL_EXTRACT_HISTORY, [row])
        )
