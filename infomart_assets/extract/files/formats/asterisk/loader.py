"""Stages a queue log's new lines, and rebuilds the calls and agent states that they affect."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.files.formats.asterisk import (
    interfaces,
    lines,
    members,
    misdated_lines,
    queue_entries,
    restarts,
    skills,
    table_columns,
)
from infomart_assets.extract.files.formats.asterisk.events import (
    CONNECTS,
    EVENT,
    LOGINS,
    MEMBER_EVENTS,
    RESTARTS,
)
from infomart_assets.extract.files.formats.asterisk.links import find_call_links
from infomart_assets.extract.files.gidb_rows import agent_states
from infomart_assets.extract.files.gidb_rows.call_replacement import (
    iter_chunk_windows,
    read_stored_calls,
    replace_calls,
    scan_nearby_rows,
    scan_source_rows,
)
from infomart_assets.extract.files.gidb_rows.state_intervals import (
    MAX_PHASE_SECONDS,
    build_gidb_rows,
)
from infomart_assets.extract.files.loader import INPUT, Loader, Names, StoreResult, map_names
from infomart_assets.extract.files.readers.text_files import LINE
from infomart_assets.extract.files.table_mapping import TableMapping
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.staging import FILE_KEY
from infomart_assets.model.formats.asterisk import (
    ASTERISK,
    STG_QUEUE_LOG_CALL,
    STG_QUEUE_LOG_MEMBER,
)
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.validation import get_watermark_bounds
from resources.state import StateKey
from resources.table import Table
from resources.windows import DAY, Window, get_bounding_window

OPEN_CALL_TIMEOUT = 12 * 3600
"""A call with no logged end after this many seconds is closed at its last event."""
_TS, _CALLID = pl.col("EVENT_TS"), pl.col("CALLID")
_LINE_HASH = pl.struct("EVENT_TS", "CALLID", "QUEUE", "AGENT", "EVENT", "OCCURRENCE").hash()
_LENGTH = pl.col("DATA").str.len_bytes()
_OPEN_CALLS_STATE = StateKey[dict[str, int]]("open-calls-{}", {})
"""For a source key, the time at which each open call entered its first queue."""
_MEMBERS_STATE = StateKey[tuple[int, list[Any]]]("queue-members-{}", (0, []))
"""For a source key, the time of the checkpoint and its rows in `members.SCHEMA`."""


class Asterisk(Loader):
    unavailable = (
        "HOLD",
        "HOLD_TIME",
        "WRAP",
        "WRAP_TIME",
        "CONFERENCE_*",
        "AGENT_DISCONNECT_FIRST",
    )
    staging_tables = ASTERISK.tables

    def __init__(self, mapping: TableMapping | None = None) -> None:
        self.mapping = mapping

    def configure(self, kind: str, mapping: Path | None, source: str | None) -> tuple[Loader, str]:
        if not mapping:
            return self, source or kind
        table_mapping = table_columns.read_mapping(mapping)
        return Asterisk(table_mapping), source or table_mapping.source

    def recognize_file(self, path: Path) -> bool:
        return lines.has_queue_events(path) and super().recognize_file(path)

    def read(self, path: Path, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        return lines.read_file(path, zone, self.mapping)

    def read_database(self, name: str, url: sa.URL, zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        return lines.read_database(name, url, zone, self.mapping)

    def is_log(self, path: Path) -> bool:
        return lines.is_native_log(path)

    def parse_log(self, chunks: Iterator[pl.DataFrame], zone: ZoneInfo) -> Iterator[pl.DataFrame]:
        return lines.parse_text(chunks, zone)

    def describe_settings(self, zone: ZoneInfo) -> str:
        return zone.key + (f"{self.mapping}{self.mapping.layout}" if self.mapping else "")

    def validate_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(START_TS=_TS)

    def split_records(self, records: pl.DataFrame) -> dict[Table, pl.DataFrame]:
        is_member_event = records["EVENT"].is_in(MEMBER_EVENTS)
        return {
            STG_QUEUE_LOG_CALL: records.filter(~is_member_event),
            STG_QUEUE_LOG_MEMBER: records.filter(is_member_event),
        }

    def get_match_hashes(self) -> list[pl.Expr]:
        return [pl.struct("EVENT_TS", "CALLID", "QUEUE", "EVENT").hash()]

    def store(self, writer: IngestWriter, records: pl.DataFrame, names: Names) -> StoreResult:
        records = writer.with_source_key(records).with_columns(LINE=LINE)
        misdated_lines.record_reasons(writer, records)
        call_lines, member_lines = (
            _stage_lines(writer, table, rows) for table, rows in self.split_records(records).items()
        )
        used = pl.concat(frame.select(INPUT, END_TS=_TS) for frame in (call_lines, member_lines))
        if not used.is_empty():
            plausible_ends = used["END_TS"].filter(used["END_TS"] < get_watermark_bounds().end)
            changed_lines = pl.concat(
                [call_lines, _read_lines_after_logins(writer, member_lines)], how="diagonal"
            )
            _rebuild_calls(
                writer, changed_lines, get_bounding_window(plausible_ends).end - 1, names
            )
            new_restarts = call_lines.filter(EVENT == RESTARTS)["EVENT_TS"]
            _mark_dirty(
                writer, member_lines["EVENT_TS"], _get_talk_starts(call_lines), new_restarts
            )
            if (changed := get_bounding_window(used["END_TS"])).seconds:
                evidence = _read_restart_evidence(writer, _get_restart_window(changed), names)
                agent_states.mark_dirty(writer, evidence.filter(changed.start <= _TS)["RESTART_TS"])
        return StoreResult(used)

    def rebuild(self, writer: IngestWriter, table: Table, rows: pl.DataFrame, names: Names) -> None:
        if table is STG_QUEUE_LOG_CALL:
            _rebuild_calls(writer, rows, 0, names)
            _mark_dirty(writer, _get_talk_starts(rows), rows.filter(EVENT == RESTARTS)["EVENT_TS"])
        else:
            if len(call_lines := _read_lines_after_logins(writer, rows)):
                _rebuild_calls(writer, call_lines, 0, names)
            _mark_dirty(writer, rows["EVENT_TS"])
        agent_states.mark_dirty(
            writer,
            _read_restarts(writer, _get_restart_window(get_bounding_window(rows["EVENT_TS"]))),
        )

    def rebuild_agent_states(self, writer: IngestWriter, names: Names) -> int | None:
        if not (chunk := agent_states.pop_dirty_window(writer, *self.staging_tables)):
            return None
        endings = scan_source_rows(
            writer, STG_QUEUE_LOG_CALL, Window(chunk.start, chunk.end + MAX_PHASE_SECONDS)
        )
        endings = endings.filter(_TS - pl.col("TALK") < chunk.end, pl.col("AGENT").is_not_null())
        talks = _deduplicate_lines(endings.drop("LINE", "WAIT", "RING").collect(), names)
        logins = _load_member_history(writer, chunk, names)
        agent_states.store_timeline(
            writer,
            members.build_timeline(logins, talks, Codes.from_options(writer.job.options)),
            chunk,
        )
        skills.store_skill_levels(writer, logins, chunk.start)
        return (
            members.find_overlapping_talks(talks).filter(_TS - pl.col("TALK") >= chunk.start).height
        )


def _mark_dirty(writer: IngestWriter, *timestamps: pl.Series) -> None:
    """A member line can also name the agent of an interface that logged in just before it."""
    agent_states.mark_dirty(writer, *(series - interfaces.PAIRING_SECONDS for series in timestamps))


def _get_restart_window(window: Window) -> Window:
    """Returns the range of the restarts that lines in `window` can be evidence for."""
    return Window(window.start - restarts.EVIDENCE_SECONDS, window.end)


def _read_restarts(writer: IngestWriter, window: Window) -> pl.Series:
    rows = scan_source_rows(writer, STG_QUEUE_LOG_CALL, window).filter(EVENT == RESTARTS)
    return rows.select(_TS).unique().collect().to_series()


def _read_restart_evidence(writer: IngestWriter, window: Window, names: Names) -> pl.DataFrame:
    """Returns `restarts.find_evidence` for the restarts in `window`."""
    restart_timestamps = _read_restarts(writer, window)
    if restart_timestamps.is_empty():
        return restarts.EVIDENCE_SCHEMA.to_frame()
    first, end = get_bounding_window(restart_timestamps)
    following = Window(first, end + restarts.EVIDENCE_SECONDS)
    connects = scan_source_rows(writer, STG_QUEUE_LOG_CALL, following).filter(EVENT == CONNECTS)
    answers = connects.select(_TS, "AGENT").with_columns(map_names(names, "AGENT")).collect()
    member_lines = _read_member_lines(writer, following, names)
    return restarts.find_evidence(restart_timestamps, member_lines, answers)


def _read_member_lines(writer: IngestWriter, window: Window, names: Names) -> pl.DataFrame:
    rows = scan_source_rows(
        writer, STG_QUEUE_LOG_MEMBER, window.expand_by(interfaces.PAIRING_SECONDS)
    )
    paired = interfaces.pair_logins(_deduplicate_lines(rows.collect(), names))
    return paired.filter(window.contains_time("EVENT_TS")).select(list(members.SCHEMA))


def _read_lines_after_logins(writer: IngestWriter, changed_lines: pl.DataFrame) -> pl.DataFrame:
    """Returns the call lines whose agent can depend on the logins among `changed_lines`."""
    changed_logins = changed_lines.filter(EVENT.is_in(LOGINS))
    times = changed_logins["EVENT_TS"]
    nearby_logins = scan_nearby_rows(
        writer, STG_QUEUE_LOG_MEMBER, times, interfaces.LOGIN_SECONDS, interfaces.PAIRING_SECONDS
    ).filter(EVENT.is_in(LOGINS))
    logins = pl.concat([changed_logins, nearby_logins.collect()], how="diagonal")
    logged_interfaces = interfaces.pair_logins(logins)["INTERFACE"].drop_nulls().unique()
    if logged_interfaces.is_empty():
        return STG_QUEUE_LOG_CALL.create_empty()
    call_lines = scan_nearby_rows(
        writer, STG_QUEUE_LOG_CALL, times, interfaces.PAIRING_SECONDS, interfaces.LOGIN_SECONDS
    )
    return call_lines.filter(pl.col("AGENT").is_in(logged_interfaces.implode())).collect()


def _resolve_agents(writer: IngestWriter, call_lines: pl.DataFrame, names: Names) -> pl.DataFrame:
    logins = scan_nearby_rows(
        writer,
        STG_QUEUE_LOG_MEMBER,
        call_lines["EVENT_TS"],
        interfaces.LOGIN_SECONDS + MAX_PHASE_SECONDS,
        interfaces.PAIRING_SECONDS,
    ).filter(EVENT.is_in(LOGINS))
    paired_logins = interfaces.pair_logins(_deduplicate_lines(logins.collect(), names))
    return interfaces.resolve_call_lines(call_lines, paired_logins)


def _get_talk_starts(rows: pl.DataFrame) -> pl.Series:
    return rows["EVENT_TS"] - rows["TALK"]


def _stage_lines(writer: IngestWriter, table: Table, records: pl.DataFrame) -> pl.DataFrame:
    """Stages `records`, and returns the lines that no file had. Completes partially read lines."""
    new = table.conform(records).with_columns(records[INPUT]).with_columns(line=_LINE_HASH)
    stored = (
        scan_nearby_rows(writer, table, new["EVENT_TS"]).collect().with_columns(line=_LINE_HASH)
    )
    stored = stored.filter(pl.col("line").is_in(new["line"].implode()))
    copy_key = ["line", FILE_KEY]
    written = _select_longer_lines(stored, new, copy_key)
    if not stored.is_empty():
        # A revision renumbers the lines that it keeps, and LINE orders the events of one second.
        unchanged = new.join(stored, [*copy_key, "DATA"], "semi", maintain_order="left")
        unchanged = unchanged.unique(copy_key, keep="first", maintain_order=True)
        renumbered = unchanged.join(stored, [*copy_key, "LINE"], "anti").join(
            written, copy_key, "anti"
        )
        written = pl.concat([written, renumbered])
    old = table.conform(stored.join(written, copy_key, "semi"))
    writer.transaction.replace(table, old, written)
    return _select_longer_lines(stored, written, ["line"])


def _select_longer_lines(stored: pl.DataFrame, new: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    if new["line"].n_unique() < new.height:
        new = new.filter(_LENGTH.max().over(key) == _LENGTH)
        new = new.unique(key, keep="first", maintain_order=True)
    if stored.is_empty():
        return new
    stored_lengths = stored.group_by(key).agg(known=_LENGTH.max())
    pairs = new.join(stored_lengths, key, "left", maintain_order="left")
    return pairs.filter((pl.col("known") < _LENGTH).fill_null(True)).drop("known")


def _deduplicate_lines(rows: pl.DataFrame, names: Names) -> pl.DataFrame:
    """Keeps the most complete copy of each line that several files hold, and applies `names`."""
    if FILE_KEY in rows.columns and rows[FILE_KEY].n_unique() > 1:
        rows = _select_longer_lines(
            rows.clear(), rows.with_columns(line=_LINE_HASH), ["line"]
        ).drop("line")
    return rows.with_columns(map_names(names, "AGENT", "QUEUE"))


def _rebuild_calls(
    writer: IngestWriter, changed_lines: pl.DataFrame, latest_ts: int, names: Names
) -> None:
    """Rebuilds the calls in `changed_lines`, and the calls that were still open."""
    state_key, prefix = _OPEN_CALLS_STATE.format(writer.source.key), f"{writer.source.name}/"
    was_open = writer.transaction.get_state(state_key)
    entered = changed_lines.select(_TS - pl.sum_horizontal("WAIT", "TALK")).to_series()
    open_since = pl.Series(list(was_open.values()), dtype=pl.Int64)
    times = pl.concat([changed_lines["EVENT_TS"], entered, open_since])
    nearby_lines = scan_nearby_rows(
        writer, STG_QUEUE_LOG_CALL, times, DAY, 2 * MAX_PHASE_SECONDS
    ).collect()
    ids = pl.concat(
        [changed_lines["CALLID"].drop_nulls(), pl.Series(list(was_open), dtype=pl.String)]
    )
    nearby_lines = _resolve_agents(writer, _deduplicate_lines(nearby_lines, names), names)
    ids = ids.unique()
    # Calls that are stored as one interaction are rebuilt together, even if their links changed.
    stored = read_stored_calls(writer, prefix + ids, times, DAY)
    ids = pl.concat([ids, stored["CALLID"].str.strip_prefix(prefix)])
    latest_ts = max(latest_ts, writer.source.latest_data_ts or 0)
    events, entries, rings = find_queue_entries(nearby_lines.lazy(), ids, latest_ts)
    joined = events.filter(~pl.col("logged_as").is_in(ids.implode()))
    linked_calls = read_stored_calls(writer, prefix + joined["logged_as"], joined["EVENT_TS"], DAY)
    still_open = dict(entries.filter("awaited").group_by("CALLID").agg(pl.min("entered")).rows())
    writer.transaction.set_state(state_key, dict(sorted(still_open.items())))
    calls, intervals = build_calls(writer, events, entries.filter(~pl.col("awaited")), rings)
    rows = build_gidb_rows(writer, calls, intervals)
    replace_calls(writer, pl.concat([stored, linked_calls]).unique("CALLID"), rows)


def find_queue_entries(
    nearby_lines: pl.LazyFrame, ids: pl.Series, latest_ts: int
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Returns the lines, queue entries and missed rings of the calls with `ids`.

    The column `awaited` marks the entries that are still open.
    """
    events = nearby_lines.with_columns(logged_as=_CALLID).collect()
    restart = (
        get_bounding_window(events.filter(EVENT == RESTARTS, latest_ts >= _TS)["EVENT_TS"]).end - 1
    )
    if not (call_links := find_call_links(events)).is_empty():
        events = events.with_columns(_CALLID.replace(call_links["CALLID"], call_links["root"]))
        ids = ids.replace(call_links["CALLID"], call_links["root"])
    events = events.filter(_CALLID.is_in(ids.implode()))
    entries, rings = queue_entries.build_entries(events)
    last_line = pl.coalesce("left_at", "entered")
    is_open = ~pl.col("is_over") & (last_line >= max(restart, latest_ts - OPEN_CALL_TIMEOUT))
    # Only a call's last queue entry, or one that an agent has answered, can still be open.
    is_open &= pl.col("call").is_last_distinct() | pl.col("outcome").is_not_null()
    return events, entries.with_columns(awaited=is_open), rings


def build_calls(
    writer: IngestWriter, events: pl.DataFrame, entries: pl.DataFrame, rings: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the calls and state intervals of the queue `entries`."""
    calls = entries.filter(pl.col("call").is_first_distinct()).select(
        "call", "CALLID", logged_as=_CALLID, start="entered", CALLANI="caller"
    )
    consulted = (
        events.filter(pl.col("logged_as") != _CALLID)
        .join(calls.select("CALLID", first="start"), "CALLID")
        .group_by("logged_as", "CALLID")
        .agg(start=pl.max_horizontal(_TS.min(), pl.first("first") + 1))
        .with_row_index("call", events.height)
    )
    codes, prefix = Codes.from_options(writer.job.options), f"{writer.source.name}/"
    calls = pl.concat([calls, consulted], how="diagonal").with_columns(
        CALLID=prefix + pl.col("logged_as"),
        ROOTIRID=prefix + _CALLID,
        CALLTYPE=codes.call_inbound[0],
        MEDIATYPE=codes.media_voice[0],
        CALLDNIS=pl.lit(None, pl.String),
        end=pl.lit(None, pl.Int64),
    )
    return calls, queue_entries.build_intervals(entries, rings)


def _load_member_history(writer: IngestWriter, chunk: Window, names: Names) -> pl.DataFrame:
    """Returns the member lines up to the end of `chunk`. Earlier lines are kept as a checkpoint."""
    state_key = _MEMBERS_STATE.format(writer.source.key)
    since, carried = writer.transaction.get_state(state_key)
    if since > chunk.start:
        since, carried = 0, []
    checkpoint_lines = pl.DataFrame(carried, members.SCHEMA, orient="row")

    def read_after_checkpoint(window: Window) -> pl.DataFrame:
        rows = pl.concat([checkpoint_lines, _read_member_lines(writer, window, names)])
        evidence = _read_restart_evidence(writer, window, names)
        return restarts.add_implied_lines(interfaces.resolve_members(rows), evidence)

    # Later lines can end talks that started shortly before this chunk.
    if chunk.start - since > 2 * MAX_PHASE_SECONDS:
        for window in iter_chunk_windows(
            writer, STG_QUEUE_LOG_MEMBER, Window(since, chunk.start - MAX_PHASE_SECONDS)
        ):
            checkpoint_lines, since = (
                members.build_checkpoint(read_after_checkpoint(window)),
                window.end,
            )
    writer.transaction.set_state(state_key, (since, checkpoint_lines.rows()))
    return read_after_checkpoint(Window(since, chunk.end))
