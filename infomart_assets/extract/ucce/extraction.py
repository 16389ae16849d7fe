"""Extracts what is new in each Cisco database, and rebuilds the GIDB rows that it affects.

Every side of an HA set is read in full, and a row that the other side has supplied is a repeat.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

import polars as pl

from infomart_assets.extract.files.gidb_rows.named_objects import get_written_codes
from infomart_assets.extract.idb.extract_cursor import CURSOR_STATE, ExtractCursor
from infomart_assets.extract.ucce import rebuild, staging
from infomart_assets.extract.ucce.hds_reader import Hds, HdsReader, open_hds
from infomart_assets.extract.ucce.objects import SiteObjects
from infomart_assets.mart import Mart
from infomart_assets.model.core import settings
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import WATERMARKS
from infomart_assets.model.ucce.site_tables import NAME_TABLES, SITE_TABLES
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.invalidation import request_transform
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import (
    CISCO_UCCE,
    Site,
    Source,
    get_site,
    list_sites,
    set_source_state,
)
from infomart_assets.runtime.watermarks import read_watermarks
from resources.errors import MartError, SourceError, run_all_steps
from resources.prefetch import prefetch_items
from resources.state import StateKey
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window

_CODES_STATE = StateKey[dict[str, int]]("ucce-codes/{}", {})
"""For a site's key, the idb-codes that its GIDB rows are written in."""
type _Page = tuple[HdsReader, pl.DataFrame, ExtractCursor | None]
"""Rows of a detail table, with the cursor to store with them."""
type _PageReader = Callable[[Source, HdsReader], Iterator[_Page]]


def get_row_owner(site: Site) -> Source:
    """Returns the source under whose key and name the rows of `site` are stored."""
    return replace(site.members[0], name=site.name)


def extract_hds_sites(job: JobRun) -> None:
    """A site that fails does not stop the others; its error is raised at the end."""
    chunk_rows = job.options.get(settings.EXTRACT_CHUNK_ROWS)

    def read_new_pages(member: Source, reader: HdsReader) -> Iterator[_Page]:
        cursor = _get_cursor(job.mart, member, reader)
        return ((reader, *page) for page in reader.read_new_rows(cursor, chunk_rows))

    sites = list_sites(job.mart, [CISCO_UCCE])
    run_all_steps(*(partial(_extract_site, job, site, read_new_pages) for site in sites))


def reextract_hds_window(job: JobRun, window: Window) -> None:
    """Reads `window` again for rows that the mart lacks, and rebuilds its GIDB rows."""
    chunk_rows = job.options.get(settings.EXTRACT_CHUNK_ROWS)

    def read_window_pages(member: Source, reader: HdsReader) -> Iterator[_Page]:
        highest = _get_cursor(job.mart, member, reader).highest
        return ((reader, rows, None) for rows in reader.read_window(window, chunk_rows, highest))

    for site in list_sites(job.mart, [CISCO_UCCE]):
        _run_transaction(job, site, _reset_name_digests)
        _extract_site(job, site, read_window_pages)
    rebuild_hds_window(job, window)


def _reset_name_digests(writer: IngestWriter) -> None:
    for table in NAME_TABLES:
        writer.transaction.set_state(_get_state_key(writer.source, table), None)


def rebuild_hds_window(job: JobRun, window: Window) -> bool:
    """Rebuilds the GIDB rows in `window` from staged rows. Returns False without a Cisco source."""
    sites = list_sites(job.mart, [CISCO_UCCE])
    for site in sites:
        _run_transaction(job, site, partial(_enqueue_rebuild, window))
        _rebuild_site(job, site)
    return bool(sites)


def _enqueue_rebuild(window: Window, writer: IngestWriter) -> None:
    _store_configuration(writer)
    rebuild.enqueue_window(writer, window)


def has_unread_rows(mart: Mart, source: Source) -> bool:
    """Polls an active Cisco database. Of the detail tables it queries only keys and counts."""
    site = get_site(mart, source)

    def has_changes(table: Table, reader: HdsReader) -> bool:
        if table.time:
            return reader.has_new_rows(_get_cursor(mart, source, reader))
        stored_digest = mart.control.get_state(_get_state_key(site.members[0], table))
        is_name_source = source.key == site.active[0].key
        return is_name_source and _compute_digest(reader.read_all_rows()) != stored_digest

    with open_hds(mart, source) as hds:
        return any(starmap(has_changes, hds.readers.items()))


def _compute_digest(rows: pl.DataFrame) -> list[object] | None:
    """Only an optimisation: if Polars changes its hashes, the rows are compared again."""
    return [rows.height, (rows.hash_rows() // 2**24).sum()] if len(rows) else None


def _get_state_key(source: Source, table: Table) -> StateKey[Any]:
    return CURSOR_STATE.format(source.key, SITE_TABLES[table].name)


def _get_cursor(mart: Mart, member: Source, reader: HdsReader) -> ExtractCursor:
    return ExtractCursor.from_state(
        mart.control.get_state(_get_state_key(member, reader.declared.gidb))
    )


def _run_transaction(job: JobRun, site: Site, work: Callable[[IngestWriter], object]) -> None:
    def run_work(transaction: Transaction) -> None:
        if get_site(job.mart, site.members[0]).key != site.key:
            raise MartError(f"Source {site.name} changed during extraction. Run again.")
        work(IngestWriter(job, transaction, get_row_owner(site)))

    job.transact(run_work, DATA_SOURCE_KEY=site.key)


def _extract_site(job: JobRun, site: Site, read_pages: _PageReader) -> None:
    """Raises SourceError if no active member can be read."""
    errors, named_tables = [], set[Table]()
    for member in site.active:
        error = None
        try:
            with open_hds(job.mart, member) as hds:
                _extract_member(job, site, member, hds, read_pages, named_tables)
        except SourceError as source_error:
            errors.append(error := str(source_error))
        job.transact(partial(set_source_state, member, "error", error))
    is_read = len(errors) < len(site.active)
    _run_transaction(job, site, _apply_codes)
    # The watermark follows the GIDB rows, so that no period is final while they are missing.
    _rebuild_site(job, site, watermark := _get_latest_timestamp(job.mart, site) if is_read else 0)
    _run_transaction(job, site, partial(_advance_watermark, watermark))
    if errors and not is_read:
        raise SourceError(" ".join(errors))


def _extract_member(
    job: JobRun,
    site: Site,
    member: Source,
    hds: Hds,
    read_pages: _PageReader,
    named_tables: set[Table],
) -> None:
    """Reads the name tables that are not yet in `named_tables`, and the detail tables."""
    job.transact(partial(set_source_state, member, "skipped", hds.skipped or None))
    name_readers = [
        reader for table, reader in hds.readers.items() if not (table.time or table in named_tables)
    ]
    frames = {reader: reader.read_all_rows() for reader in name_readers}
    _run_transaction(job, site, partial(_store_names, member, frames))
    named_tables.update(reader.declared.gidb for reader in name_readers)
    pages = (
        page
        for table, reader in hds.readers.items()
        if table.time
        for page in read_pages(member, reader)
    )
    # Closed before the database, since the prefetch thread may still be reading from it.
    with closing(prefetch_items(pages)) as read_ahead:
        for page in read_ahead:
            _run_transaction(job, site, partial(_store_page, member, page))


def _store_names(
    member: Source, frames: dict[HdsReader, pl.DataFrame], writer: IngestWriter
) -> None:
    has_changed = False
    for reader, rows in frames.items():
        state_key = _get_state_key(writer.source, reader.declared.gidb)
        if (digest := _compute_digest(rows)) != writer.transaction.get_state(state_key):
            staging.stage_names(writer, replace(writer, source=member), reader.declared, rows)
            writer.transaction.set_state(state_key, digest)
            has_changed = True
    if has_changed:
        _store_configuration(writer)


def _store_configuration(writer: IngestWriter) -> None:
    objects = SiteObjects(writer)
    watermark = read_watermarks(writer.transaction).get(writer.source.key)
    objects.store_memberships(watermark and watermark + 1)
    objects.store_configuration()


def _store_page(member: Source, page: _Page, writer: IngestWriter) -> None:
    reader, rows, cursor = page
    if cursor:
        writer.transaction.set_state(_get_state_key(member, reader.declared.gidb), vars(cursor))
    if not rows.is_empty():
        staging.stage_details(writer, replace(writer, source=member), reader.declared, rows)


def _apply_codes(writer: IngestWriter) -> None:
    state_key, codes = _CODES_STATE.format(writer.source.key), get_written_codes(writer.job.options)
    if writer.transaction.get_state(state_key) not in ({}, codes):
        _enqueue_rebuild(ALL_TIME, writer)
    writer.transaction.set_state(state_key, codes)


def _get_latest_timestamp(mart: Mart, site: Site) -> int:
    return max(member.latest_data_ts or 0 for member in get_site(mart, site.members[0]).members)


def _rebuild_site(job: JobRun, site: Site, new_watermark: int = 0) -> None:
    """No leg is awaited from a site that is disabled."""
    watermark = max(new_watermark, read_watermarks(job.mart.lake.take_snapshot()).get(site.key, 0))
    closed_until = watermark - job.options.get(settings.MAX_CALL_DURATION)
    rebuild.rebuild_pending_rows(
        job, get_row_owner(site), closed_until if site.active else ALL_TIME.end
    )


def _advance_watermark(watermark: int, writer: IngestWriter) -> None:
    transaction, key = writer.transaction, writer.source.key
    stored = transaction.scan(WATERMARKS).filter(pl.col(SOURCE) == key).collect()
    if watermark > max(stored["WATERMARK_TS"], default=0):
        row = pl.DataFrame({SOURCE: key, "WATERMARK_TS": watermark})
        request_transform(transaction, WATERMARKS, transaction.replace(WATERMARKS, stored, row))
