"""Loads Genesys Cloud's conversation details. A conversation's latest download replaces it."""

from collections.abc import Iterator
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files import record_versions
from infomart_assets.extract.files.formats.genesys_cloud import conversations, records
from infomart_assets.extract.files.gidb_rows import state_intervals
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    read_stored_calls,
    replace_calls,
)
from infomart_assets.extract.files.loader import INPUT, Loader, Names, StoreResult
from infomart_assets.extract.files.readers import json_fields, json_records
from infomart_assets.extract.files.readers.text_files import TEXT
from infomart_assets.model.core.gidb import G_CALL
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.resource_names import select_names
from infomart_assets.model.core.time_limits import MAX_CORRECTION_SHIFT
from infomart_assets.model.formats.genesys_cloud import GENESYS_CLOUD, STG_CONVERSATION
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.table import Table


class GenesysCloud(Loader):
    unavailable = ("AGENT_DISCONNECT_FIRST", "ACTIVE_TIME", "READY*", "NOT_READY*", "BUSY*")
    staging_tables = GENESYS_CLOUD.tables

    def read(self, path: Path, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        chunks = json_records.read_records(path, records.IDS, "conversations")
        downloaded = pl.lit(path.stat().st_mtime_ns // 1_000_000, pl.Int64)
        return (rows.with_columns(VERSION=downloaded) for rows in chunks)

    def validate_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return json_fields.attach_records(rows, records.parse_conversations(rows[TEXT]))

    def store(self, writer: IngestWriter, records: pl.DataFrame, names: Names) -> StoreResult:
        used, changed = record_versions.stage_records(
            writer, STG_CONVERSATION, records, MAX_CORRECTION_SHIFT
        )
        _rebuild_calls(writer, changed, names)
        return StoreResult(used.select(INPUT, END_TS="START_TS"))

    def rebuild(self, writer: IngestWriter, table: Table, rows: pl.DataFrame, names: Names) -> None:
        _rebuild_calls(
            writer,
            record_versions.read_current_records(writer, table, rows, MAX_CORRECTION_SHIFT),
            names,
        )


def _rebuild_calls(
    writer: IngestWriter, changed: record_versions.ChangedRecords, names: Names
) -> None:
    def build_staged_calls(staged: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        identified_rows = staged.with_columns(CALLID=record_versions.build_call_ids(writer, staged))
        return conversations.build_calls(identified_rows, Codes.from_options(writer.job.options))

    rows, stored = {}, G_CALL.create_empty()
    if not changed.earlier.is_empty():
        # Only a conversation's content shows how many calls it produced, and when they started.
        earlier, _, _ = build_staged_calls(changed.earlier)
        stored = read_stored_calls(writer, earlier["CALLID"], earlier["start"])
    if not changed.current.is_empty():
        calls, intervals, attached = build_staged_calls(changed.current)
        # The ids of agents and queues are GUIDs, so they cannot collide.
        all_names = select_names(names, "AGENT", "QUEUE")
        rows = state_intervals.build_gidb_rows(
            writer, calls, intervals.with_columns(pl.col("name").replace(all_names)), attached
        )
    replace_calls(writer, stored, rows)
