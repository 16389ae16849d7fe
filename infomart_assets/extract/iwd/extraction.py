"""Reads new events from an Interaction Server's Event Log, and the tasks that it omits."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypedDict

import polars as pl

from infomart_assets.extract.idb.extract_cursor import (
    ExtractCursor,
    find_changed_ranges,
    find_id_gaps,
)
from infomart_assets.extract.idb.idb_reader import MAX_ID
from infomart_assets.extract.iwd import ingestion, server_rows
from infomart_assets.extract.iwd.servers import (
    EVENT_LOG,
    INTERACTIONS,
    MappedTable,
    Server,
    map_event_log,
    map_live_tasks,
)
from infomart_assets.model.core import settings
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.iwd.facts import TASK_FACT
from infomart_assets.model.iwd.fields import EVENTS
from infomart_assets.model.iwd.options import ACTIONS, AGENT_PARTY, QUEUES
from infomart_assets.runtime import clock
from infomart_assets.runtime.ingest_writer import IngestWriter, RowCounts
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Source, advance_latest_data_ts
from infomart_assets.runtime.task_life_cycles import read_life_cycles
from infomart_assets.runtime.validation import RULE
from resources.errors import SourceError
from resources.state import StateKey
from resources.transaction import Transaction


class _LogPosition(TypedDict):
    names: list[str]
    """The configured names that the log was read with."""
    position: dict[str, Any]
    """The fields of an `ExtractCursor`."""


LOG_POSITION_STATE = StateKey[_LogPosition | None]("iwd/position/{}", None)


class _Page(NamedTuple):
    rows: pl.DataFrame
    events: pl.DataFrame
    position: ExtractCursor
    """The read position after the page is stored."""


def read_log(job: JobRun, server: Server) -> None:
    """Reads the new events, and those that have filled id gaps: loggers commit out of order."""
    started, state_key = clock.get_current_timestamp(), LOG_POSITION_STATE.format(server.source.key)
    with server.open_database(EVENT_LOG) as database:
        log = map_event_log(job.mart, database)
        names = _get_configured_names(job, log)
        position = _resume_position(log, names, job.mart.control.get_state(state_key))

        def store_page(page: _Page, transaction: Transaction) -> None:
            if not page.rows.is_empty():
                _ingest_events(job, server.source, log, page.rows, page.events, transaction)
            transaction.set_state(
                state_key, _LogPosition(names=names, position=vars(page.position))
            )

        for page in _read_unread_pages(job, log, position):
            job.transact(partial(store_page, page), DATA_SOURCE_KEY=server.source.key)
    # A fully read log is complete up to the start of the read, even without recent events.
    job.transact(lambda transaction: advance_latest_data_ts(transaction, server.source, started))


def _get_configured_names(job: JobRun, log: MappedTable) -> list[str]:
    names = [*(column.name for column in log.columns.values()), *log.columns]
    names += [",".join(job.options.get(option)) for option in (*ACTIONS.values(), *QUEUES.values())]
    return [*names, *job.options.get(AGENT_PARTY)]


def _resume_position(
    log: MappedTable, names: list[str], state: _LogPosition | None
) -> ExtractCursor:
    """Returns the stored position, unless `names` or the last row read have changed.

    In those cases, the whole log is read again.
    """
    if state and state["names"] == names:
        position = ExtractCursor.from_state(state["position"])
        last_rows = log.read(log.select("id").where(log.columns["event-id"] == position.highest), 8)
        if position.witness[0] in last_rows["id"].to_list():
            return position
    return ExtractCursor(highest=-MAX_ID)


def _read_unread_pages(job: JobRun, log: MappedTable, position: ExtractCursor) -> Iterator[_Page]:
    watched_spans = position.drop_old_entries().spans
    if position.is_sweep_due(now := int(time.time())):
        watched_spans, position = position.spans, replace(position, swept_at=now)
        yield _Page(pl.DataFrame(), pl.DataFrame(), position)
    changed_spans = find_changed_ranges(log.database, log.columns["event-id"], watched_spans)
    # The stored position keeps these spans until all are read, so an interruption loses none.
    updated_position = position.remove_entries(changed_spans, [])
    for span in changed_spans:
        next_id = span.first
        for rows, events in _read_id_range(job, log, span.first, span.last):
            yield _Page(rows, events, position)
            ids = events["SOURCE_EVENT_ID"].sort()
            updated_position = updated_position.add_entries(find_id_gaps(next_id, ids[-1], ids), [])
            next_id = ids[-1] + 1
        trailing_gaps = find_id_gaps(next_id, span.last, pl.Series(dtype=pl.Int64))
        updated_position = updated_position.add_entries(trailing_gaps, [])
    if changed_spans:
        yield _Page(pl.DataFrame(), pl.DataFrame(), position := updated_position)
    for rows, events in _read_id_range(job, log, position.highest + 1, MAX_ID):
        ids = events["SOURCE_EVENT_ID"].sort()
        position = position.add_entries(find_id_gaps(position.highest + 1, ids[-1], ids), [])
        position = replace(position, highest=ids[-1], witness=[events["INTERACTION_ID"][-1]])
        yield _Page(rows, events, position)


def _read_id_range(
    job: JobRun, log: MappedTable, first_id: int, last_id: int
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yields non-empty pages of the log's rows, each with its events, in the order of their ids."""
    page_size, event_id = job.options.get(settings.EXTRACT_CHUNK_ROWS), log.columns["event-id"]
    while True:
        query = log.select().where(event_id.between(first_id, last_id)).order_by(event_id)
        if (rows := log.read(query.limit(page_size), page_size)).is_empty():
            return
        events = server_rows.parse_log_events(rows, job.options)
        if events["SOURCE_EVENT_ID"].has_nulls():
            name = log.database.name
            raise SourceError(f"Source {name}: {event_id.name} must hold whole numbers.")
        yield rows, events
        if rows.height < page_size:
            return
        first_id = events["SOURCE_EVENT_ID"].sort()[-1] + 1


def read_live_tasks(job: JobRun, server: Server) -> None:
    """Ingests each row of `interactions` that is newer than its task's latest event."""
    with server.open_database(INTERACTIONS) as database:
        live_table = map_live_tasks(job.mart, database)
        rows = live_table.read(live_table.select(), job.options.get(settings.EXTRACT_CHUNK_ROWS))
    events = server_rows.build_snapshot_events(rows, job.options)

    def store_new_events(transaction: Transaction) -> None:
        tasks = events.select("INTERACTION_ID", pl.lit(server.source.key, pl.Int32).alias(SOURCE))
        stored_tasks = pl.concat(
            read_life_cycles(transaction, table, tasks) for table in TASK_FACT.tables
        )
        last_event_times = events.join(
            stored_tasks, "INTERACTION_ID", "left", maintain_order="left"
        )["LAST_EVENT_TS"]
        is_new = last_event_times.is_null() | (events["EVENT_TS"] > last_event_times).fill_null(
            False
        )
        if is_new.any():
            _ingest_events(
                job,
                server.source,
                live_table,
                rows.filter(is_new),
                events.filter(is_new),
                transaction,
            )

    job.transact(store_new_events, DATA_SOURCE_KEY=server.source.key)


def _ingest_events(
    job: JobRun,
    source: Source,
    table: MappedTable,
    rows: pl.DataFrame,
    events: pl.DataFrame,
    transaction: Transaction,
) -> None:
    writer, origin, is_rejected = (
        IngestWriter(job, transaction, source),
        table.table.name,
        events[RULE].is_not_null(),
    )
    written = ingestion.store_events(writer, events.filter(~is_rejected))
    rejects = rows.filter(is_rejected).select(
        events[RULE].drop_nulls(),
        POSITION=pl.coalesce("event-id", "id", pl.lit("")),
        CONTENT=pl.struct(list(table.columns)).struct.json_encode(),
    )
    writer.reject(origin, origin, rejects)
    repeated_count = len(rows) - len(written) - len(rejects)
    writer.record_counts(
        origin, RowCounts(len(written), repeated_count, 0, len(rejects)), EVENTS, written
    )
