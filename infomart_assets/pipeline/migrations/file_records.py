"""Converts what format 1 stored of loaded files."""

from functools import partial

import polars as pl

from infomart_assets.extract.files import file_manifest
from infomart_assets.extract.files.file_versions import get_versions
from infomart_assets.extract.files.formats.call_table.call_ids import (
    MIN_NUMBER_LENGTH,
    hash_ids,
    is_in_id,
)
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    CHUNK_ROWS,
    iter_chunk_windows,
    scan_source_rows,
)
from infomart_assets.model.core.facts import INTERACTION_FACT
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.model.formats.call_table import STG_CALL_RECORD
from infomart_assets.model.formats.task_table import STG_TASK_RECORD
from infomart_assets.model.iwd.fields import EVENTS, FILES
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, list_sources
from infomart_assets.runtime.stage_runner import process_window_chunks
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, DAY, Window, get_bounding_window

_CALL_TABLE_KINDS = ("calls", "anonymous-bank")
_CALL_MARGIN = 16 * DAY
"""How far from a call's start its rows can lie: six phases of two days, and a correction."""
_ID = pl.col("RECORD_ID")
_HASHED_ID = r"^[^/]*/[0-9a-f]{24}$"


def record_task_files(job: JobRun) -> None:
    """Format 1 did not record a task event's file. Each file gets the events in its time range."""

    def record_events(source: Source, transaction: Transaction) -> None:
        writer = IngestWriter(job, transaction, source)
        files = file_manifest.list_loaded_files(transaction, source.key).drop_nulls("FIRST_TS")
        files = files.join(get_versions(transaction, source.key), FILE_KEY, "anti")
        for file_key, first, last in files.select(FILE_KEY, "FIRST_TS", "LAST_TS").rows():
            for window in iter_chunk_windows(writer, EVENTS, Window(first, last + 1)):
                events = scan_source_rows(writer, EVENTS, window).with_columns(
                    FILE_KEY=pl.lit(file_key)
                )
                transaction.upsert(STG_TASK_RECORD, events.collect())

    for source in list_sources(job.mart):
        if source.kind == FILES:
            job.transact(partial(record_events, source))


def hash_call_ids(job: JobRun) -> None:
    """Replaces each id that holds a caller's digits by its keyed hash, in every table."""
    for source in list_sources(job.mart):
        # The facts of calls whose staged records were purged have ids too.
        for table in (
            (STG_CALL_RECORD, INTERACTION_FACT) if source.kind in _CALL_TABLE_KINDS else ()
        ):
            hash_chunk = partial(_hash_chunk, job, source, table)
            process_window_chunks(job, table, ALL_TIME, CHUNK_ROWS, hash_chunk)


def _hash_chunk(
    job: JobRun, source: Source, table: Table, transaction: Transaction, chunk: Window
) -> None:
    writer, prefix = IngestWriter(job, transaction, source), f"{source.name}/"
    calls = scan_source_rows(writer, table, chunk)
    if table is INTERACTION_FACT:
        calls = calls.with_columns(
            RECORD_ID=pl.col("MEDIA_SERVER_IXN_GUID").str.strip_prefix(prefix),
            CALLER="SOURCE_ADDRESS",
            DIALLED="TARGET_ADDRESS",
        )
    calls = calls.select("RECORD_ID", "START_TS", "CALLER", "DIALLED")
    numbered_calls = _select_numbered_calls(calls.collect())
    if not numbered_calls.is_empty():
        old_ids = numbered_calls["RECORD_ID"].unique()
        new_ids = hash_ids(transaction, source.key, old_ids)
        window = get_bounding_window(numbered_calls["START_TS"]).expand_by(_CALL_MARGIN)
        for staged_window in iter_chunk_windows(writer, STG_CALL_RECORD, window):
            staged_rows = scan_source_rows(writer, STG_CALL_RECORD, staged_window)
            rows = staged_rows.filter(_ID.is_in(old_ids.implode())).collect()
            transaction.delete(STG_CALL_RECORD, rows)
            transaction.append(STG_CALL_RECORD, rows.with_columns(_ID.replace(old_ids, new_ids)))
        for call_table in (*job.mart.catalog.extracted, *job.mart.catalog.transformed):
            _replace_call_ids(writer, call_table, window, prefix + old_ids, prefix + new_ids)


def _select_numbered_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Returns the calls whose id holds their caller's digits or their dialled number."""
    calls = calls.filter(~_ID.str.contains(_HASHED_ID))
    caller = pl.col("CALLER")
    is_generated = (
        _ID.str.contains(pl.format("/{}/", "START_TS"), literal=True) & caller.is_not_null()
    )
    # A masked or erased caller differs from the text in the id.
    is_redacted = caller.str.contains(r"\dx+|^forgotten-")
    digits = _ID.str.splitn("/", 2).struct[1].str.replace_all(r"[ ().-]", "")
    has_long_number = digits.str.contains(rf"\d{{{MIN_NUMBER_LENGTH + 2}}}")
    return calls.filter(
        is_in_id("CALLER")
        | is_in_id("DIALLED")
        | (is_generated & ~_ID.str.contains(r"/masked(#\d+)?$"))
        | (is_redacted & has_long_number & ~is_generated)
    )


def _replace_call_ids(
    writer: IngestWriter, table: Table, window: Window, old_ids: pl.Series, new_ids: pl.Series
) -> None:
    """Also replaces the ids of the calls' parties, which end in a colon and a number."""
    columns = [name for name, data_type in table.schema.items() if data_type == pl.String]
    if not (table.time and columns):
        return

    def split_id(name: str) -> tuple[pl.Expr, pl.Expr]:
        is_call_id = pl.col(name).is_in(old_ids.implode())
        suffix = pl.when(~is_call_id).then(pl.col(name).str.extract(r"(:\d+)$")).fill_null("")
        return pl.col(name).str.strip_suffix(suffix), suffix

    has_old_id = pl.any_horizontal(split_id(name)[0].is_in(old_ids.implode()) for name in columns)
    for chunk in iter_chunk_windows(writer, table, window):
        rows = writer.transaction.scan(table, chunk).filter(has_old_id).collect()
        # Not `replace`, which skips frozen facts.
        writer.transaction.delete(table, rows)
        writer.transaction.append(
            table,
            rows.with_columns(
                split_id(name)[0].replace(old_ids, new_ids) + split_id(name)[1] for name in columns
            ),
        )
