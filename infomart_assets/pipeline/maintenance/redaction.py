"""Rewrites stored rows without some of their text, and deletes the files that held that text."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import polars as pl

from infomart_assets.runtime.job_run import JobRun
from resources import storage
from resources.delta_log import sync_delta_logs
from resources.table import Table
from resources.transaction import Transaction

type Redact = Callable[[Table, pl.DataFrame], pl.DataFrame]
"""Returns the rows in the same order, with some text replaced."""


def find_changed_rows(
    table: Table, rows: pl.DataFrame, redact: Redact
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the rows that `redact` changes, before and after the change."""
    redacted_rows = redact(table, rows)
    texts = (frame.select(pl.col(pl.String)).to_struct() for frame in (rows, redacted_rows))
    is_changed = pl.Series.ne_missing(*texts)
    return rows.filter(is_changed), redacted_rows.filter(is_changed)


def redact_tables(
    transaction: Transaction, tables: Iterable[Table], redact: Redact
) -> Counter[str]:
    """Rewrites `tables` one file at a time. Returns the count of changed rows by table name."""
    row_counts: Counter[str] = Counter()
    for table in tables:
        for file in transaction.list_files(table):
            rows = transaction.lake.read(table, [file]).collect()
            old_rows, new_rows = find_changed_rows(table, rows, redact)
            # Not `replace`, which skips frozen facts.
            transaction.delete(table, old_rows)
            row_counts[table.name] += transaction.append(table, new_rows).height
    return +row_counts


def commit_redaction[T](job: JobRun, tables: list[Table], work: Callable[[Transaction], T]) -> T:
    """Commits `work`, then deletes every file that holds earlier rows of `tables`."""
    lake = job.mart.lake
    earlier_files = storage.list_files(lake.root)
    result = job.transact(partial(_run_exclusively, work))
    # A superseded file is deleted only once the Delta log has dropped it.
    sync_delta_logs(lake, tables)
    lake.vacuum_expired_files(grace_seconds=0)
    # Orphan files of a killed writer may contain the text too.
    lake.remove_orphan_paths(tables, earlier_files)
    return result


def _run_exclusively[T](work: Callable[[Transaction], T], transaction: Transaction) -> T:
    transaction.stop_earlier_writers()
    return work(transaction)
