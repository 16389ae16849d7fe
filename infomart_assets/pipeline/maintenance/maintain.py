"""Job_MaintainGIM: purges, extends the calendars, and reclaims disk space."""

import time
from functools import partial

from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.pipeline.maintenance.retention import PURGES, Purge, compact_old_changes
from infomart_assets.runtime.job_run import MAINTAIN, JobRun
from infomart_assets.serving.publish.publishing import publish_mart
from infomart_assets.transform.dimensions import date_time
from resources.compaction import list_lz4_files, plan_bin_packing
from resources.delta_log import expire_entries
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import DAY, Window

_LONGEST_TRANSACTION = DAY
_RECOMPRESSED_FILES_PER_COMMIT = 8
"""Bounds the work that a conflict with a concurrent cycle discards."""


def preview_purges(mart: Mart) -> list[Purge]:
    now, transaction = int(time.time()), Transaction(mart.lake)
    return [purge for step in PURGES for purge in step(mart, now, True, transaction)]


def maintain_mart(mart: Mart, dagster_run_id: str | None = None) -> list[Purge]:
    """Applies retentions, extends the calendars, compacts small files and removes unused ones."""
    now, tables = int(time.time()), mart.catalog.tables.values()
    grace = mart.options.get(settings.SUPERSEDED_FILE_GRACE)
    with JobRun(mart, MAINTAIN, dagster_run_id) as job:
        # First, since it needs no free space on a disk that may be full.
        mart.lake.vacuum_expired_files(grace)
        mart.lake.remove_orphan_files(tables, older_than=now - _LONGEST_TRANSACTION)
        compact_old_changes(mart, now - grace)
        purged = [
            purge for step in PURGES for purge in job.transact(partial(step, mart, now, False))
        ]
        job.transact(
            lambda transaction: date_time.extend_calendars(mart, transaction, Window(now, now + 1))
        )
        for table in tables:
            job.transact(partial(_compact_table, table))
            while job.transact(partial(_recompress_files, table)):
                pass
        job.sync_delta_logs()
        for table in tables:
            expire_entries(mart.lake, table, grace)
    publish_mart(mart, dagster_run_id)
    return purged


def _compact_table(table: Table, transaction: Transaction) -> None:
    for files in plan_bin_packing(transaction.list_files(table)):
        transaction.compact_files(table, files)


def _recompress_files(table: Table, transaction: Transaction) -> bool:
    """Rewrites some of the table's LZ4_RAW files with zstd. Returns whether any remain."""
    # Listed outside the transaction's read set, so that only changes to these files conflict.
    files = list_lz4_files(Snapshot(transaction.lake, transaction.commit_number).list_files(table))
    for file in files[:_RECOMPRESSED_FILES_PER_COMMIT]:
        transaction.compact_files(table, [file])
    return len(files) > _RECOMPRESSED_FILES_PER_COMMIT
