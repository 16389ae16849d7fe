"""Rebuilds GIDB rows from staged records."""

from functools import partial

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_replacement import CHUNK_ROWS, scan_source_rows
from infomart_assets.extract.files.loader import get_source_names, rebuild_dirty_states
from infomart_assets.extract.load.file_loading import LOADERS
from infomart_assets.extract.ucce.extraction import rebuild_hds_window
from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.model.core.staging import RECORDS_LOST_STATE, STG_FILE_VERSION
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from infomart_assets.runtime.stage_runner import process_window_chunks
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, DAY, Window

_RECORD_MARGIN = 8 * DAY
"""How far a staged record's time can be from that of its GIDB rows."""


def rebuild_from_staged_records(job: JobRun, window: Window) -> bool:
    """Rebuilds the GIDB rows of file and Cisco sources in `window`. Returns False without any."""
    purged_before = job.mart.control.get_state(PURGED_STATE).get(gidb.G_CALL.name, 0)
    window = window.expand_by(_RECORD_MARGIN).intersect(Window(purged_before, ALL_TIME.end))
    file_sources = [
        source
        for source in list_sources(job.mart)
        if source.kind in LOADERS and LOADERS[source.kind].staging_tables
    ]
    for source in file_sources:
        for table in LOADERS[source.kind].staging_tables:
            rebuild_chunk = partial(_rebuild_records, job, source, table)
            process_window_chunks(job, table, window, CHUNK_ROWS, rebuild_chunk)
        rebuild_dirty_states(job, source, LOADERS[source.kind])
    has_sources = rebuild_hds_window(job, window) or bool(file_sources)
    # A loader finds a call's stored rows through G_CALL, so it repeats those of a lost call.
    for table in (table for table in IDB_TABLES if table.time and has_sources):
        remove_chunk = partial(_remove_duplicates, table)
        process_window_chunks(
            job, table, window.expand_by(_RECORD_MARGIN), CHUNK_ROWS, remove_chunk
        )
    return has_sources


def _rebuild_records(
    job: JobRun, source: Source, table: Table, transaction: Transaction, window: Window
) -> None:
    writer = IngestWriter(job, transaction, source)
    if not (rows := scan_source_rows(writer, table, window).collect()).is_empty():
        LOADERS[source.kind].rebuild(writer, table, rows, get_source_names(writer))


def _remove_duplicates(table: Table, transaction: Transaction, window: Window) -> None:
    is_duplicated = pl.len().over(table.key) > 1
    duplicates = transaction.scan(table, window).filter(is_duplicated).collect()
    transaction.delete(table, duplicates)
    transaction.append(table, duplicates.sort("UPDATE_AUDIT_KEY").unique(table.key, keep="last"))


def allow_reload(windows: list[Window], transaction: Transaction) -> None:
    """After staged records in `windows` are dropped, a load of their files restores them."""
    first_ts, end_ts = pl.col("FIRST_TS"), pl.col("END_TS")
    overlaps = ((first_ts < window.end) & (end_ts > window.start) for window in windows)
    versions = transaction.scan(STG_FILE_VERSION).filter(pl.any_horizontal(overlaps))
    transaction.delete(STG_FILE_VERSION, versions.collect())
    transaction.set_state(RECORDS_LOST_STATE, True)
