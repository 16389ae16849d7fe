"""Removes a file's records and rejects, and rebuilds the source from its other files."""

from functools import partial

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.file_versions import get_versions
from infomart_assets.extract.files.gidb_rows.call_replacement import CHUNK_ROWS, scan_source_rows
from infomart_assets.extract.files.loader import Loader, get_source_names, rebuild_dirty_states
from infomart_assets.model.core import gidb
from infomart_assets.model.core.staging import FILE_KEY, STG_FILE, STG_FILE_VERSION
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, update_source
from infomart_assets.runtime.stage_runner import process_window_chunks
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import Window


def unload_file(job: JobRun, source: Source, loader: Loader, entry: pl.DataFrame) -> int:
    """Removes the file whose STG_FILE row is `entry`. Returns the number of deleted records."""
    key, first, last = entry.select(FILE_KEY, "FIRST_TS", "LAST_TS").row(0)
    window = Window(first, last + 1) if first else Window(0, 0)
    deleted_count = delete_records(job, source, loader, [key], window)
    rebuild_dirty_states(job, source, loader)
    # Done last, so that an interrupted removal can be retried.
    job.transact(partial(_delete_manifest_entry, job, source, entry))
    return deleted_count


def delete_records(
    job: JobRun,
    source: Source,
    loader: Loader,
    file_keys: list[int],
    window: Window,
    record_ids: pl.Series | None = None,
) -> int:
    """Deletes these files' records in `window`, or only those whose id hash is in `record_ids`.

    Rebuilds the data derived from them, and returns their count.
    """

    def delete_chunk(table: Table, transaction: Transaction, chunk: Window) -> int:
        writer = IngestWriter(job, transaction, source)
        rows = (
            scan_source_rows(writer, table, chunk)
            .filter(pl.col(FILE_KEY).is_in(file_keys))
            .collect()
        )
        if record_ids is not None:
            id_hashes = transaction.redact_rows(table, rows).select(loader.get_id_hash(table))
            rows = rows.filter(id_hashes.to_series().is_in(record_ids.implode()))
        if not rows.is_empty():
            transaction.delete(table, rows)
            loader.rebuild(writer, table, rows, get_source_names(writer))
        return rows.height

    deleted_count = 0
    for table in loader.get_record_tables():
        operation = partial(delete_chunk, table)
        deleted_count += sum(
            process_window_chunks(
                job, table, window, CHUNK_ROWS, operation, DATA_SOURCE_KEY=source.key
            )
        )
    return deleted_count


def _delete_manifest_entry(
    job: JobRun, source: Source, entry: pl.DataFrame, transaction: Transaction
) -> None:
    writer, is_file_row = (
        IngestWriter(job, transaction, source),
        pl.col(FILE_KEY) == entry[FILE_KEY].item(),
    )
    file_versions = get_versions(transaction, source.key).filter(is_file_row)
    transaction.delete(STG_FILE, entry)
    transaction.delete(STG_FILE_VERSION, file_versions)
    delete_unused_rejects(writer, pl.concat([entry["ORIGIN_ID"], file_versions["ORIGIN_ID"]]))
    lower_latest_time(writer, entry["LAST_TS"].item())


def delete_previous_rejects(writer: IngestWriter, line_ranges: list[tuple[str, int, int]]) -> None:
    """Deletes the rejects in each (file digest, first line, last line) range being revalidated."""
    if writer.transaction.count_rows(gidb.STG_REJECTS):
        schema = {"ORIGIN_ID": pl.String, "first": pl.Int64, "last": pl.Int64}
        source_rejects = scan_source_rows(writer, gidb.STG_REJECTS)
        line = pl.col("POSITION").str.extract(r"^(\d+)").cast(pl.Int64)
        previous_rejects = source_rejects.join(
            pl.LazyFrame(line_ranges, schema, orient="row"), "ORIGIN_ID"
        )
        writer.transaction.delete(
            gidb.STG_REJECTS, previous_rejects.filter(line.is_between("first", "last")).collect()
        )


def delete_unused_rejects(writer: IngestWriter, origin_ids: pl.Series) -> None:
    """Deletes the rejects with these ORIGIN_IDs, unless a file of the source still has one."""
    files = file_manifest.list_loaded_files(writer.transaction, writer.source.key)
    unused_ids = origin_ids.filter(~origin_ids.is_in(files["ORIGIN_ID"].implode()))
    rejects = scan_source_rows(writer, gidb.STG_REJECTS)
    is_unused = pl.col("ORIGIN_ID").is_in(unused_ids.implode())
    writer.transaction.delete(gidb.STG_REJECTS, rejects.filter(is_unused).collect())


def lower_latest_time(writer: IngestWriter, removed_ts: int | None) -> None:
    """Sets LATEST_DATA_TS from the files, if the latest record, at `removed_ts`, is gone."""
    last_times = file_manifest.list_loaded_files(writer.transaction, writer.source.key)["LAST_TS"]
    if last_times.max() is None or (removed_ts and last_times.lt(removed_ts).all()):
        update_source(writer.transaction, writer.source, LATEST_DATA_TS=last_times.max())
