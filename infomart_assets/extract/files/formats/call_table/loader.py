"""Loads call tables. A resent record is a duplicate or a correction, never a second call."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files import record_versions
from infomart_assets.extract.files.formats.call_table import (
    call_ids,
    duplicate_ids,
    fields,
    legs,
    parties,
    segment_intervals,
)
from infomart_assets.extract.files.formats.call_table.mapping import Mapping, read_mapping
from infomart_assets.extract.files.formats.call_table.records import (
    CONTENT,
    MASKED_ID,
    PHASES,
    TALK_IS_WAIT,
    parse_records,
)
from infomart_assets.extract.files.gidb_rows import named_objects
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    read_stored_calls,
    replace_calls,
)
from infomart_assets.extract.files.gidb_rows.state_intervals import MENU_NAME
from infomart_assets.extract.files.loader import INPUT, Loader, Names, StoreResult, map_names
from infomart_assets.extract.files.readers.delimited import DelimitedFile
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.extract.files.table_mapping import PRESETS, Layout
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.time_limits import MAX_CORRECTION_SHIFT
from infomart_assets.model.core.unknown_phases import UNKNOWN_WAIT
from infomart_assets.model.formats.call_table import CALLS, STG_CALL_RECORD
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.table import Table
from resources.windows import get_bounding_window

_PHONE_HEADER = re.compile(
    r"(?i).*(phone|mobile|msisdn|caller|dial).*|ani|cli|clid|dnis|src|dst|from"
)


class CallRecords(Loader):
    """Stores and rebuilds parsed call records, which requires no mapping."""

    staging_tables = CALLS.tables

    def configure(self, kind: str, mapping: Path | None, source: str | None) -> tuple[Loader, str]:
        call_mapping = read_mapping(mapping or PRESETS[kind])
        name = source or call_mapping.source
        return CallTable(replace(call_mapping, source=name)), name

    def store(self, writer: IngestWriter, records: pl.DataFrame, names: Names) -> StoreResult:
        used, changed = record_versions.stage_records(
            writer, STG_CALL_RECORD, records, MAX_CORRECTION_SHIFT
        )
        segments = _rebuild_calls(writer, changed, used["RECORD_ID"], names)
        phases = pl.sum_horizontal("START_TS", "MENU", "WAIT", "RING", "TALK", "HOLD")
        warnings = filter(None, (_describe_contradictions(records), self.describe_waits(segments)))
        return StoreResult(used.select(INPUT, END_TS=phases), "\n".join(warnings) or None)

    def describe_waits(self, segments: pl.DataFrame) -> str | None:
        """Returns a warning about the answered `segments` whose talk includes their wait."""
        call_count = segments.filter(ANSWERED=1, UNKNOWN_PHASES=UNKNOWN_WAIT).height
        if not call_count or "ACCEPTED_TIME" in self.unavailable:
            return None
        return (
            f"Answered calls whose talk time includes the wait in the queue: {call_count:,}."
            " They add no wait and meet no service-level threshold. The queue's own log has both."
        )

    def rebuild(self, writer: IngestWriter, table: Table, rows: pl.DataFrame, names: Names) -> None:
        changed = record_versions.read_current_records(writer, table, rows, MAX_CORRECTION_SHIFT)
        _rebuild_calls(writer, changed, rows["RECORD_ID"], names)


class CallTable(CallRecords):
    def __init__(self, mapping: Mapping) -> None:
        self.mapping = mapping
        self.unavailable, self._has_read = mapping.unavailable, False

    def recognize_file(self, path: Path) -> bool:
        file, _ = self._open_table(path)
        return self.mapping.matches_rows(file)

    def read(self, path: Path, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        file, mapping = self._open_table(path)
        # A selector's column may be missing, and a measure is available if any file supplies it.
        self.unavailable = [
            name for name in mapping.unavailable if name in self.unavailable or not self._has_read
        ]
        self._has_read = True

        def read_chunks() -> Iterator[pl.DataFrame]:
            return map(mapping.select_columns, file.iter_chunks(mapping.spaces_separate))

        file_values = fields.defer_file_values(read_chunks, mapping)
        chunks = (parse_records(chunk, mapping, zone, file_values) for chunk in read_chunks())
        if mapping.leg_gap is not None:
            return legs.cut_between_calls(duplicate_ids.number_duplicates(chunks, "RECORD_ID"))
        if "id" in mapping.columns:
            return duplicate_ids.reject_duplicates(chunks)
        return duplicate_ids.number_duplicates(
            duplicate_ids.number_duplicates(chunks, "RECORD_ID"), MASKED_ID
        )

    def _open_table(self, path: Path) -> tuple[DelimitedFile, Mapping]:
        file, mapping = self.mapping.open_table(path)
        for names in (["id"], ["outcome"], [self.mapping.anchor_field]):
            self.mapping.require_fields(path, mapping, *names)
        self.mapping.require_fields(path, mapping, "outcome", "answer", "talk", "agent")
        return file, mapping

    def get_parsed_values(self) -> list[pl.Expr]:
        return [pl.col(CONTENT), *([pl.col("RECORD_ID")] if "id" in self.mapping.columns else [])]

    def assign_ids(self, writer: IngestWriter, records: pl.DataFrame) -> pl.DataFrame:
        if records.is_empty():
            return records
        columns = self.mapping.columns
        if "id" not in columns:
            records = call_ids.hide_numbers(writer, records, "caller" in columns)
            return call_ids.match_corrected_calls(writer, records)
        list_columns = self.mapping.list_source_columns
        number_headers = (*list_columns("caller"), *list_columns("dialled"))
        is_built_from_number = any(
            header in number_headers or _PHONE_HEADER.fullmatch(header)
            for header in list_columns("id")
        )
        if self.mapping.leg_gap is not None:
            return call_ids.hide_leg_numbers(writer, records, is_built_from_number)
        records = call_ids.hide_numbers(writer, records, is_built_from_number)
        return call_ids.separate_reused_ids(writer, records)

    def get_value_hash(self, table: Table) -> pl.Expr:
        return pl.struct("START_TS", "QUEUE", "AGENT", "CALLER", "WAIT", "TALK").hash()

    def get_match_hashes(self) -> list[pl.Expr]:
        if "id" in self.mapping.columns:
            # Ids may be row numbers, which change when a row is removed.
            return [self.get_value_hash(STG_CALL_RECORD)]
        # Each hashes a call's start and most of its other values.
        caller = call_ids.CALLER_NUMBER
        return [
            pl.struct("START_TS", "QUEUE", "AGENT", *PHASES).hash(),
            pl.struct("START_TS", "QUEUE", caller, *PHASES).hash(),
            pl.struct("START_TS", "QUEUE", pl.coalesce(caller, "AGENT")).hash(),
            # Null, which matches nothing, for a call without a number.
            pl.when(caller.is_not_null()).then(
                pl.struct("START_TS", caller, "AGENT", *PHASES).hash()
            ),
        ]

    def describe_settings(self, zone: ZoneInfo) -> str:
        mapping = replace(self.mapping, zone=self.mapping.zone or zone)
        extensions = (mapping.layout, mapping.leg_gap)
        return repr(mapping) + repr(extensions) * (repr(extensions) != repr((Layout(), None)))


def _describe_contradictions(records: pl.DataFrame) -> str | None:
    """Returns a warning about the unanswered calls in `records` that have talk time."""
    if not (rows := records.drop_nulls(TALK_IS_WAIT)).height:
        return None
    wait_count = rows.filter(TALK_IS_WAIT).height
    return (
        f"Unanswered calls with talk time: {rows.height:,}, first at line {rows[LINE][0]}."
        f" It is part of the wait in {wait_count:,}, and left out of {rows.height - wait_count:,}."
        ' Check [outcomes], then set unanswered-talk = "wait" or "ignored" in the mapping.'
    )


def _rebuild_calls(
    writer: IngestWriter,
    changed: record_versions.ChangedRecords,
    record_ids: pl.Series,
    names: Names,
) -> pl.DataFrame:
    """Replaces the GIDB rows of the calls that have any of `record_ids`. Returns their segments."""
    source_name = writer.source.name
    current, earlier = legs.select_changed_calls(changed, record_ids, source_name)
    segments = legs.merge_legs(current, source_name).with_columns(
        map_names(names, "QUEUE", "AGENT"),
        DIVERTED=pl.when(pl.col("QUEUE").is_not_null()).then("DIVERTED"),
    )
    # Most calls have one fixed structure, whose rows are faster to build.
    is_simple = segments.select(
        pl.all_horizontal(pl.col("MEDIUM", "DIRECTION", "DIVERTED").is_null(), "is_only_segment")
    ).to_series()
    parts = (
        _build_simple_calls(writer, segments.filter(is_simple)),
        segment_intervals.build_gidb_rows(writer, segments.filter(~is_simple)),
    )
    rows = parts[0] or parts[1]
    if all(parts):
        rows = {
            table: pl.concat(table.conform(part[table]) for part in parts if table in part)
            for table in parts[0] | parts[1]
        }
    replace_calls(writer, read_stored_calls(writer, earlier["CALLID"], earlier["START_TS"]), rows)
    return segments


def _build_simple_calls(writer: IngestWriter, calls: pl.DataFrame) -> dict[Table, pl.DataFrame]:
    if calls.is_empty():
        return {}
    codes = Codes.from_options(writer.job.options)
    first_seen = get_bounding_window(calls["START_TS"]).start
    menus = pl.Series([MENU_NAME] if calls["MENU"].count() else [None], dtype=pl.String)
    menu = named_objects.ensure_device_dbids(writer, menus, codes.device_ivr_port[0], first_seen)
    calls = calls.with_columns(
        queue_dbid=named_objects.ensure_device_dbids(
            writer, calls["QUEUE"], codes.device_queue[0], first_seen
        ),
        agent_dbid=named_objects.ensure_agent_dbids(writer, calls["AGENT"], first_seen),
    )
    return parties.build_gidb_rows(calls, menu.item(), codes)
