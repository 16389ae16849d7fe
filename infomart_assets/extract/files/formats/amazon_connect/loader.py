"""Loads Amazon Connect's contact records and agent events, which one file may mix."""

from collections.abc import Iterator
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from infomart_assets.extract.files import record_versions
from infomart_assets.extract.files.formats.amazon_connect import (
    agent_events,
    contact_records,
    contacts,
    hierarchy,
    record_normalization,
)
from infomart_assets.extract.files.gidb_rows import agent_states, state_intervals
from infomart_assets.extract.files.gidb_rows.call_replacement import scan_source_rows
from infomart_assets.extract.files.loader import INPUT, Loader, Names, StoreResult, map_names
from infomart_assets.extract.files.readers import json_fields
from infomart_assets.extract.files.readers.text_files import TEXT
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.formats.amazon_connect import (
    AMAZON_CONNECT,
    STG_AGENT_EVENT,
    STG_CONTACT,
)
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.state import StateKey
from resources.table import Table
from resources.windows import ALL_TIME, DAY

_LOOKAROUND_SECONDS = 8 * DAY
"""The maximum time between the starts of one interaction's separately loaded legs."""
_USERNAMES_STATE = StateKey[Names]("connect-usernames-{}", {})


class AmazonConnect(Loader):
    unavailable = (
        "INVITE_TIME",
        "ABANDONED_INVITE",
        "REDIRECTED",
        "REJECTED",
        "CONFERENCE_*",
        "AGENT_DISCONNECT_FIRST",
    )
    staging_tables = AMAZON_CONNECT.tables

    def read(self, path: Path, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        return record_normalization.read_records(path)

    def validate_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows, fields = record_normalization.decode_records(rows)
        is_event = fields["ContactId"].is_null()
        rows = rows.with_columns(is_event=is_event)
        legs = contact_records.parse_contacts(fields.filter(~is_event))
        record_frames = [json_fields.attach_records(rows.filter(~is_event), legs)]
        if is_event.any():
            rows = rows.filter(is_event)
            fields = json_fields.decode_json(rows[TEXT], agent_events.SHAPE).struct.unnest()
            record_frames.append(
                json_fields.attach_records(rows, agent_events.parse_events(fields))
            )
        # A record without the field does not show that its agent has left a group.
        has_hierarchy = pl.col(TEXT).str.contains("HierarchyGroups", literal=True)
        records = pl.concat(record_frames, how="diagonal")
        return records.with_columns(pl.when(has_hierarchy).then("HIERARCHY"))

    def split_records(self, records: pl.DataFrame) -> dict[Table, pl.DataFrame]:
        is_event = records["is_event"]
        return {STG_CONTACT: records.filter(~is_event), STG_AGENT_EVENT: records.filter(is_event)}

    def store(self, writer: IngestWriter, records: pl.DataFrame, names: Names) -> StoreResult:
        is_event = records["is_event"]
        legs, changed = record_versions.stage_records(
            writer, STG_CONTACT, records.filter(~is_event), _LOOKAROUND_SECONDS
        )
        _rebuild_calls(writer, changed, names)
        events, changed = record_versions.stage_records(
            writer, STG_AGENT_EVENT, records.filter(is_event), DAY
        )
        agent_states.mark_dirty(writer, events["START_TS"], changed.earlier["START_TS"])
        if is_event.any():
            _record_usernames(writer, records.filter(is_event))
        return StoreResult(
            pl.concat(frame.select(INPUT, END_TS="START_TS") for frame in (legs, events))
        )

    def rebuild(self, writer: IngestWriter, table: Table, rows: pl.DataFrame, names: Names) -> None:
        if table is STG_CONTACT:
            _rebuild_calls(
                writer,
                record_versions.read_current_records(writer, table, rows, _LOOKAROUND_SECONDS),
                names,
            )
        else:
            agent_states.mark_dirty(writer, rows["START_TS"])

    def rebuild_agent_states(self, writer: IngestWriter, names: Names) -> int | None:
        if not (chunk := agent_states.pop_dirty_window(writer, *self.staging_tables)):
            return None
        events = record_versions.select_latest(
            scan_source_rows(writer, STG_AGENT_EVENT, chunk).collect()
        )
        hierarchy.store_changes(writer, events, chunk, _LOOKAROUND_SECONDS)
        usernames = writer.transaction.get_state(_USERNAMES_STATE.format(writer.source.key))
        for name_map in (usernames, names):
            events = events.with_columns(map_names(name_map, "AGENT"))
        agent_states.store_timeline(
            writer,
            agent_events.build_timeline(events, Codes.from_options(writer.job.options)),
            chunk,
        )
        return 0


def _record_usernames(writer: IngestWriter, events: pl.DataFrame) -> None:
    """Stores usernames by ARN, the only agent identifier in an event without a snapshot."""
    state_key = _USERNAMES_STATE.format(writer.source.key)
    usernames = writer.transaction.get_state(state_key)
    named_agents = (
        events.filter(pl.col("arn") != pl.col("AGENT")).select("arn", "AGENT").unique("arn")
    )
    if new_usernames := {arn: name for arn, name in named_agents.rows() if arn not in usernames}:
        writer.transaction.set_state(state_key, usernames | new_usernames)
        unnamed_events = scan_source_rows(writer, STG_AGENT_EVENT, ALL_TIME).filter(
            pl.col("AGENT").is_in(list(new_usernames))
        )
        agent_states.mark_dirty(writer, unnamed_events.select("START_TS").collect().to_series())


def _rebuild_calls(
    writer: IngestWriter, changed: record_versions.ChangedRecords, names: Names
) -> None:
    observations = map(hierarchy.select_observations, changed)
    agent_states.mark_dirty(writer, *(frame["START_TS"] for frame in observations))
    rows = {}
    if not changed.current.is_empty():
        legs = changed.current.with_columns(
            *map_names(names, "QUEUE", "AGENT"),
            CALLID=record_versions.build_call_ids(writer, changed.current),
        )
        rows = state_intervals.build_gidb_rows(
            writer, *contacts.build_calls(legs, Codes.from_options(writer.job.options))
        )
    changed.replace_calls(writer, rows)
