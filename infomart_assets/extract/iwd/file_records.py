"""Tracks which file holds which task event, so that a revision can delete those that it drops."""

import polars as pl

from infomart_assets.extract.files.digests import hash_rows
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    scan_nearby_rows,
    scan_source_rows,
)
from infomart_assets.extract.files.loader import LOAD_ORDER
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.model.formats.task_table import STG_TASK_RECORD
from infomart_assets.model.iwd.facts import FACTS, STATE_INTERVALS
from infomart_assets.model.iwd.fields import EVENTS
from infomart_assets.model.iwd.stages import AGGREGATING, LOADED_UNTIL, LOADING
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.windows import ALL_TIME, Window, get_affected_windows, get_bounding_window

EVENT_KEY = ["INTERACTION_ID", "EVENT_TS", "SEQUENCE", "STATE", "AGENT", "QUEUE"]
_RECORD_KEY = [FILE_KEY, *EVENT_KEY]


def add_digests(records: pl.DataFrame) -> pl.DataFrame:
    values = records.select(name for name in EVENTS.data_columns if name in records)
    return records.with_columns(VALUES_DIGEST=hash_rows(values))


def stage_records(writer: IngestWriter, records: pl.DataFrame) -> pl.DataFrame:
    """Stages `records` under their files, and returns those that may change an event.

    Those are the records that are new to their file, from the latest file that has each.
    """
    if records.is_empty():
        return records
    transaction = writer.transaction
    rows = STG_TASK_RECORD.conform(
        writer.with_source_key(add_digests(records)).with_columns(LINE=LINE)
    )
    rows = transaction.redact_rows(STG_TASK_RECORD, rows).with_row_index("row_index")
    # Rows of one file that differ only in their attributes are one event, with one digest.
    rows = rows.with_columns(pl.col("VALUES_DIGEST").bitwise_xor().over(_RECORD_KEY))
    stored_rows = scan_nearby_rows(writer, STG_TASK_RECORD, rows["EVENT_TS"]).collect()
    rows = rows.join(stored_rows, [*_RECORD_KEY, "VALUES_DIGEST"], "anti", nulls_equal=True)
    transaction.upsert(STG_TASK_RECORD, rows.unique(_RECORD_KEY).sort("EVENT_TS"))
    changed_records = records[rows["row_index"].sort()]
    key_columns = [name for name in EVENT_KEY if name in records]
    return changed_records.filter(pl.col(LOAD_ORDER) == pl.col(LOAD_ORDER).max().over(key_columns))


def delete_events(writer: IngestWriter, deleted_records: pl.DataFrame) -> None:
    """Deletes the events of `deleted_records` that no other file holds. Rebuilds their tasks."""
    transaction, times = writer.transaction, deleted_records["EVENT_TS"]
    events = (
        scan_nearby_rows(writer, EVENTS, times)
        .join(deleted_records.lazy(), EVENT_KEY, "semi", nulls_equal=True)
        .join(scan_nearby_rows(writer, STG_TASK_RECORD, times), EVENT_KEY, "anti", nulls_equal=True)
        .collect()
    )
    if events.is_empty():
        return
    transaction.delete(EVENTS, events)
    is_affected = pl.col("INTERACTION_ID").is_in(events["INTERACTION_ID"].implode())
    remaining_events = scan_source_rows(writer, EVENTS, ALL_TIME).filter(is_affected)
    remaining_tasks = remaining_events.group_by("INTERACTION_ID").agg(pl.min("EVENT_TS")).collect()
    transaction.enqueue_work(LOADING, get_affected_windows(remaining_tasks["EVENT_TS"]))

    # Loading only rebuilds the tasks that still have an event.
    is_deleted = is_affected & ~pl.col("INTERACTION_ID").is_in(
        remaining_tasks["INTERACTION_ID"].implode()
    )
    for table in (STATE_INTERVALS, *(table for fact in FACTS for table in fact.tables)):
        rows = scan_source_rows(writer, table, ALL_TIME).filter(is_deleted).collect()
        transaction.delete(table, rows)
        if table is STATE_INTERVALS and not rows.is_empty():
            window = Window(
                get_bounding_window(rows["START_TS"]).start, transaction.get_state(LOADED_UNTIL)
            )
            transaction.enqueue_work(AGGREGATING, [window] if window.seconds > 0 else [])
