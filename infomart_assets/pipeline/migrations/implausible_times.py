"""Format 1 let rows up to a day ahead move watermarks, and ignored Asterisk's restarts.

Logins and calls with an implausible time need no step here: all facts are rebuilt after the
migration, by `options.invalidate_applied_options`.
"""

from functools import partial

import polars as pl

from infomart_assets.extract.files.gidb_rows.call_replacement import scan_source_rows
from infomart_assets.extract.files.loader import get_source_names, rebuild_dirty_states
from infomart_assets.extract.load.file_loading import LOADERS
from infomart_assets.model.core.quality import SLICES, WATERMARKS
from infomart_assets.model.formats.asterisk import STG_QUEUE_LOG_MEMBER
from infomart_assets.runtime.future_rows import record_future_timestamp, rescan_source
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from infomart_assets.runtime.stage_runner import process_window_chunks
from infomart_assets.runtime.validation import get_watermark_bounds
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window

_CHUNK_LINES = 10_000
"""Few, since one member line can rebuild the calls of a whole shift."""


def reset_future_watermarks(job: JobRun) -> None:
    """Withdraws watermarks that lie in the future, and schedules each source's future rows."""

    def delete_future_watermarks(transaction: Transaction) -> None:
        # The next extraction derives both tables again.
        for table, column in ((WATERMARKS, "WATERMARK_TS"), (SLICES, "END_TS")):
            is_future = pl.col(column) >= get_watermark_bounds().end
            transaction.delete(table, transaction.scan(table).filter(is_future).collect())

    def rescan_rows(source: Source, transaction: Transaction) -> None:
        record_future_timestamp(transaction, source, (source.latest_data_ts or 0) + 1)
        rescan_source(job.mart, transaction, source)

    job.transact(delete_future_watermarks)
    for source in list_sources(job.mart):
        job.transact(partial(rescan_rows, source))


def rebuild_queue_log_sessions(job: JobRun) -> None:
    """Derives each Asterisk source's agent states again, and its interfaces' calls."""
    table, loader = STG_QUEUE_LOG_MEMBER, LOADERS["asterisk"]

    def rebuild_chunk(source: Source, transaction: Transaction, window: Window) -> None:
        writer = IngestWriter(job, transaction, source)
        if len(member_lines := scan_source_rows(writer, table, window).collect()):
            loader.rebuild(writer, table, member_lines, get_source_names(writer))

    for source in list_sources(job.mart):
        if source.kind == "asterisk":
            process_window_chunks(
                job, table, ALL_TIME, _CHUNK_LINES, partial(rebuild_chunk, source)
            )
            rebuild_dirty_states(job, source, loader)
