"""Job_ExtractICON: copies what is new or changed in each IDB into GIDB."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from infomart_assets.extract.idb.coverage import PROVIDERS, find_primaries
from infomart_assets.extract.idb.extract_cursor import CURSOR_STATE, ExtractCursor
from infomart_assets.extract.idb.ha_comparison import HaComparison
from infomart_assets.extract.idb.idb_reader import Idb, IdbReader
from infomart_assets.extract.idb.namespaces import confirm_namespaces
from infomart_assets.extract.idb.registration import check_unique, inspect_new_idb, parse_idb_url
from infomart_assets.extract.idb.site_extraction import (
    SiteExtraction,
    check_backups,
    get_waiting_link_ids,
    get_windows_to_reread,
    parse_data_sessions,
)
from infomart_assets.extract.idb.updates import RowKind, poll_updates, read_changes
from infomart_assets.extract.idb.verification import Verification
from infomart_assets.mart import Mart
from infomart_assets.model.core import gidb, multimedia, settings
from infomart_assets.model.core.idb_tables import IdbTable
from infomart_assets.runtime.ingest_writer import RowCounts
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.source_registry import (
    IDB,
    Site,
    Source,
    check_name,
    insert_source,
    list_sites,
    set_namespace,
    set_source_state,
)
from infomart_assets.runtime.verified_ranges import ASSIGNED_WINDOWS_STATE
from resources.errors import MartError, SourceError, run_all_steps
from resources.prefetch import prefetch_items
from resources.table import Table
from resources.transaction import Transaction
from resources.urls import store_password, without_password
from resources.windows import DAY, Window


class Chunk(NamedTuple):
    declared: IdbTable
    rows: pl.DataFrame
    watermark: Any = None
    """The table's state to record when these rows are stored."""
    kind: RowKind = RowKind.NEW


ChunkReader = Callable[[Source, IdbReader], Iterator[Chunk]]
_EMPTY_DIGEST = [0, 0]


def add_idb(
    mart: Mart,
    name: str,
    address: str,
    ha_set: str | None = None,
    same_configuration_as: str | None = None,
    is_separate: bool = False,
    schema: str | None = None,
) -> Source:
    """Registers an IDB.

    Its configuration is detected, unless `same_configuration_as` or `is_separate` states it.
    """
    check_name(name)
    if ha_set is not None:
        check_name(ha_set)
    url = parse_idb_url(address, schema, mart.options.get(settings.DEFAULT_SCHEMA))
    source = Source(0, name, IDB, without_password(url), ha_set)
    assignment = inspect_new_idb(mart, source, url, same_configuration_as, is_separate)

    def register_source(transaction: Transaction) -> Source:
        check_unique(mart, source)
        registered_source = insert_source(transaction, source)
        set_namespace(transaction, registered_source.key, *assignment)
        return registered_source

    store_password(url, mart.home, source.password_name)
    with JobRun(mart, EXTRACT) as job:
        return job.transact(register_source)


def extract_idbs(job: JobRun) -> RowCounts:
    """Extracts every new or changed row of the active IDBs, then verifies stored rows."""
    chunk_rows = job.options.get(settings.EXTRACT_CHUNK_ROWS)

    def read_new_chunks(source: Source, reader: IdbReader) -> Iterator[Chunk]:
        watermark = job.mart.control.get_state(
            CURSOR_STATE.format(source.key, reader.declared.name)
        )
        if reader.declared.sequence:
            cursor = ExtractCursor.from_state(watermark)
            for window in get_windows_to_reread(job.mart.control, source) if source.ha_set else ():
                for rows in reader.read_window(window, chunk_rows, cursor.highest):
                    yield Chunk(reader.declared, rows)
            if reader.declared.gidb is gidb.G_IS_LINK:
                # A link has no end column to poll, but it may fail after it was read.
                for rows in reader.iter_pages_by_ids(
                    get_waiting_link_ids(job.mart, source).to_list()
                ):
                    yield Chunk(reader.declared, rows)
            recent_since = max(
                (source.latest_data_ts or 0) - job.options.get(multimedia.ACTIVE_DAYS) * DAY, 0
            )
            for rows, next_cursor, kind in read_changes(reader, cursor, chunk_rows, recent_since):
                yield Chunk(reader.declared, rows, vars(next_cursor), kind)
            return
        if (digest := _compute_digest(reader.all_rows)) != (watermark or _EMPTY_DIGEST):
            yield Chunk(reader.declared, reader.all_rows, digest)

    verification = Verification(job)
    counts: list[RowCounts] = []
    # A site that fails does not stop the verification of the others.
    run_all_steps(
        lambda: counts.append(_extract_sites(job, read_new_chunks, verification)),
        lambda: counts.append(verification.run()),
    )
    return sum(counts, RowCounts())


def reextract_window(job: JobRun, window: Window, tables: Collection[Table]) -> RowCounts:
    """Reads `tables` in `window` again, to ingest rows that were edited in the source."""
    chunk_rows = job.options.get(settings.EXTRACT_CHUNK_ROWS)

    def read_window_chunks(_: Source, reader: IdbReader) -> Iterator[Chunk]:
        if reader.declared.gidb in tables:
            parts = (
                reader.read_window(window, chunk_rows)
                if reader.declared.sequence
                else [reader.all_rows]
            )
            yield from (Chunk(reader.declared, rows) for rows in parts)

    return _extract_sites(job, read_window_chunks, verification=None)


def list_changed_sources(mart: Mart) -> list[str]:
    """Returns the names of active IDBs with unextracted events. Queries only ids and counts."""
    names = []
    for source in (member for site in list_sites(mart) for member in site.active):
        # The scheduled cycle reports a source that fails.
        with suppress(SourceError):
            if has_unread_rows(mart, source, events_only=True):
                names.append(source.name)
    return names


def has_unread_rows(mart: Mart, source: Source, events_only: bool = False) -> bool:
    """Polls an IDB. Unless `events_only`, also compares its heartbeats and its configuration."""
    supplies_events = not source.ha_set or bool(
        mart.control.get_state(ASSIGNED_WINDOWS_STATE.format(source.key))
    )

    def has_changes(reader: IdbReader) -> bool:
        state = mart.control.get_state(CURSOR_STATE.format(source.key, reader.declared.name))
        if not reader.declared.sequence:
            return not events_only and _compute_digest(reader.all_rows) != (state or _EMPTY_DIGEST)
        cursor = ExtractCursor.from_state(state)
        return supplies_events and (
            reader.has_new_rows(cursor) or bool(poll_updates(reader, cursor)[0])
        )

    with source.open_database(mart) as database:
        return any(map(has_changes, Idb(database).readers.values()))


def _compute_digest(rows: pl.DataFrame) -> list[object]:
    """Only an optimisation: if Polars changes its hashes, the rows are compared again."""
    return [rows.height, (rows.hash_rows() // 2**24).sum()]


def _extract_sites(job: JobRun, read: ChunkReader, verification: Verification | None) -> RowCounts:
    """Without `verification`, the rows are corrections, which advance no watermark.

    A site that fails does not stop the others; its error is raised at the end.
    """
    counts: list[RowCounts] = []
    failures: list[str] = []
    for site in list_sites(job.mart):
        errors: dict[Source, str] = {}
        # After a member fails, its slices are reassigned to the other members.
        while members := [member for member in site.active if member not in errors]:
            with suppress(SourceError):
                for batch_counts in _extract_site(job, site, members, read, errors, verification):
                    counts.append(batch_counts)
                break
        else:
            failures += errors.values()
        for member in site.active:
            job.transact(partial(set_source_state, member, "error", errors.get(member)))
    try:
        confirm_namespaces(job)
    except MartError as error:
        failures.append(str(error))
    if failures:
        raise SourceError(" ".join(failures))
    return sum(counts, RowCounts())


def _extract_site(
    job: JobRun,
    site: Site,
    members: list[Source],
    read: ChunkReader,
    errors: dict[Source, str],
    verification: Verification | None,
) -> Iterator[RowCounts]:
    @contextmanager
    def record_errors(member: Source) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            errors[member] = str(error)
            raise

    with ExitStack() as stack:
        idbs, sessions = {}, {}
        for member in members:
            with record_errors(member):
                idb = idbs[member] = Idb(stack.enter_context(member.open_database(job.mart)))
                tables = {
                    provider: idb.readers.get(gidb.DATA_SESSIONS[provider])
                    for provider in PROVIDERS
                }
                sessions[member.key] = parse_data_sessions(
                    {k: v.all_rows for k, v in tables.items() if v}
                )
            job.transact(partial(set_source_state, member, "skipped", idb.skipped or None))
        primary_feeds = find_primaries(sessions)
        for member in members:
            with record_errors(member):
                sessions[member.key] = check_backups(
                    job.options, member, sessions[member.key], primary_feeds
                )
        comparison = (
            HaComparison.create_if_due(job.mart.lake.take_snapshot(), site, sessions)
            if verification
            else None
        )
        if comparison:
            for member, idb in idbs.items():
                with record_errors(member):
                    comparison.count_member_rows(member.key, idb)
        extraction = SiteExtraction(job, site, sessions, comparison)
        job.transact(extraction.assign_slices, DATA_SOURCE_KEY=site.key)
        for member, idb in idbs.items():
            chunks = (
                chunk
                for reader in idb.iter_readers(extraction.get_assigned_windows(member))
                for chunk in read(member, reader)
            )
            batches = _batch_chunks(chunks, job.options.get(settings.EXTRACT_CHUNK_ROWS))
            # Closed before the database, since the prefetch thread may still be reading from it.
            with record_errors(member), closing(prefetch_items(batches)) as read_ahead:
                for batch in read_ahead:
                    store = partial(_store_batch, extraction, member, batch, verification is None)
                    yield job.transact(store, DATA_SOURCE_KEY=member.key)
    if verification:
        job.transact(extraction.commit_watermark, DATA_SOURCE_KEY=site.key)
        verification.extractions.append(extraction)


def _batch_chunks(chunks: Iterator[Chunk], min_rows: int) -> Iterator[list[Chunk]]:
    """Groups `chunks` into batches of `min_rows`, so that small chunks share a transaction."""
    batch: list[Chunk] = []
    for chunk in chunks:
        batch.append(chunk)
        if sum(batched_chunk.rows.height for batched_chunk in batch) >= min_rows:
            yield batch
            batch = []
    yield batch


def _store_batch(
    extraction: SiteExtraction,
    source: Source,
    batch: list[Chunk],
    is_correction: bool,
    transaction: Transaction,
) -> RowCounts:
    total = RowCounts()
    for declared, raw, watermark, kind in batch:
        if watermark is not None:
            transaction.set_state(CURSOR_STATE.format(source.key, declared.name), watermark)
        if not raw.is_empty():
            total += extraction.store_rows(transaction, source, declared, raw, is_correction, kind)
    return total
