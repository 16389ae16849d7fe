"""Adds a Cisco source, changes its address, and removes one side of an HA set."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb.registration import check_unique, parse_idb_url
from infomart_assets.extract.idb.retraction import rewrite_rows
from infomart_assets.extract.ucce import rebuild
from infomart_assets.extract.ucce.extraction import get_row_owner
from infomart_assets.extract.ucce.hds_reader import Hds, HdsReader, open_hds
from infomart_assets.extract.ucce.staging import parse_details
from infomart_assets.mart import Mart
from infomart_assets.model.core.gidb import STG_REJECTS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce.site_tables import CALL_TYPE, ROW_DIGEST, TERMINATION_CALL_DETAIL
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.job_run import EXTRACT, JobRun
from infomart_assets.runtime.source_registry import (
    CISCO_UCCE,
    Site,
    Source,
    check_name,
    get_idb_by_name,
    insert_source,
    list_sites,
    list_sources,
    update_url,
)
from resources.errors import MartError, SourceError
from resources.source_db import SourceDatabase
from resources.transaction import Transaction
from resources.urls import split_schema, store_password, with_password, without_password
from resources.windows import ALL_TIME, get_bounding_window

UNAVAILABLE = (
    "abandons by skill group",
    "queue counts and service level by skill group",
    "earlier call types of a call",
    "live state",
    "AGENT_DISCONNECT_FIRST",
)
"""What the detail rows cannot supply. A measure's name blanks that measure in the reports."""
_SAMPLE_ROWS = 200


def add_hds(
    mart: Mart, name: str, address: str, ha_set: str | None = None, schema: str | None = None
) -> list[str]:
    """Registers a Cisco database. Returns a description of each expected table that is not read."""
    for checked_name in filter(None, (name, ha_set)):
        check_name(checked_name)
    url = parse_idb_url(address, schema, None)
    source = Source(0, name, CISCO_UCCE, without_password(url), ha_set, ",".join(UNAVAILABLE))
    skipped = _inspect_database(mart, source, url)

    def register_source(transaction: Transaction) -> None:
        check_unique(mart, source)
        insert_source(transaction, source)

    store_password(url, mart.home, source.password_name)
    with JobRun(mart, EXTRACT) as job:
        job.transact(register_source)
    return skipped


def set_hds_url(mart: Mart, name: str, address: str, schema: str | None = None) -> None:
    """Keeps the cursors. Extraction rereads a table whose last read row is not the same there."""
    source = get_idb_by_name(mart, name, [CISCO_UCCE])
    url = parse_idb_url(address, schema, split_schema(sa.make_url(source.url or ""))[1])
    source = replace(source, url=without_password(url))
    _inspect_database(mart, source, url)
    store_password(url, mart.home, source.password_name)
    with JobRun(mart, EXTRACT) as job:
        job.transact(partial(update_url, source))


def _inspect_database(mart: Mart, source: Source, url: sa.URL) -> list[str]:
    """Raises MartError unless the database at `url` can serve as `source`."""
    check_unique(mart, source)
    site_name = source.ha_set or source.name
    for other in list_sources(mart):
        # Call ids begin with the site's name.
        is_peer = other.key == source.key or (
            other.kind == CISCO_UCCE and source.ha_set and other.ha_set == source.ha_set
        )
        if (other.ha_set or other.name) == site_name and not is_peer:
            raise MartError(f"The name {site_name} is used by source {other.name} ({other.kind}).")
    with SourceDatabase(
        source.name, with_password(url, mart.home, source.password_name)
    ) as database:
        hds = Hds(database)
        for site in list_sites(mart, [CISCO_UCCE]):
            if site.name == site_name:
                _check_same_instance(mart, source, hds, site)
            elif _has_common_legs(mart, hds.readers[TERMINATION_CALL_DETAIL], site):
                raise MartError(
                    f"That database has the calls of {site.name}, which would count twice. Add both"
                    " sides of a Cisco system with the same --ha-set."
                )
        return hds.skipped


def _check_same_instance(mart: Mart, source: Source, hds: Hds, site: Site) -> None:
    """Two Cisco systems use the same ids for different call types."""
    if not (reader := hds.readers.get(CALL_TYPE)):
        return
    site_rows = (
        mart.lake.take_snapshot().scan(CALL_TYPE).filter(pl.col(SOURCE) == site.key).collect()
    )
    if site_rows.is_empty():
        with suppress(SourceError), open_hds(mart, site.members[0]) as other:
            if other_reader := other.readers.get(CALL_TYPE):
                site_rows = other_reader.read_all_rows()
    new_names, site_names = (
        dict(CALL_TYPE.conform(rows).select("CallTypeID", "EnterpriseName").rows())
        for rows in (reader.read_all_rows(), site_rows)
    )
    common_ids = new_names.keys() & site_names.keys()
    if 2 * sum(new_names[key] == site_names[key] for key in common_ids) < len(common_ids):
        raise MartError(
            f"Source {source.name} is not the Cisco system of {site.name}: most of their call types"
            " have other names. Add it as a separate source."
        )


def _has_common_legs(mart: Mart, reader: HdsReader, site: Site) -> bool:
    """Looks for the newest legs of each in the other, since either can be behind."""
    snapshot, sample = mart.lake.take_snapshot(), _read_sample(reader)
    staged = snapshot.scan(TERMINATION_CALL_DETAIL, get_bounding_window(sample["START_TS"]))
    is_sampled = pl.col(ROW_DIGEST).is_in(sample[ROW_DIGEST].implode())
    if len(staged.filter(pl.col(SOURCE) == site.key, is_sampled).collect()):
        return True
    # A site that is unreachable gives no further evidence.
    with suppress(SourceError), open_hds(mart, (site.active or site.members)[0]) as other:
        other_reader = other.readers[TERMINATION_CALL_DETAIL]
        return _has_any_leg(other_reader, sample) or _has_any_leg(
            reader, _read_sample(other_reader)
        )
    return False


def _read_sample(reader: HdsReader) -> pl.DataFrame:
    return parse_details(reader.read_last_rows(_SAMPLE_ROWS), reader.declared)[0]


def _has_any_leg(reader: HdsReader, legs: pl.DataFrame) -> bool:
    if legs.is_empty():
        return False
    rows = reader.read_near_time(max(legs["DateTime"].dt.epoch("s")))
    return (
        parse_details(rows, reader.declared)[0][ROW_DIGEST].is_in(legs[ROW_DIGEST].implode()).any()
    )


def remove_member(job: JobRun, transaction: Transaction, site: Site, source: Source) -> None:
    """Removes one side of an HA set. The site's rows stay, under the key of the first side left."""
    is_from_source = pl.col(SOURCE) == source.key
    rewrite_rows(transaction, STG_REJECTS, is_from_source)
    if source.key != site.key:
        return
    owner = get_row_owner(replace(site, members=site.members[1:]))
    writer = IngestWriter(job, transaction, owner)
    for table in (*job.mart.catalog.extracted, *job.mart.catalog.transformed):
        if SOURCE in table.schema:
            rewrite_rows(transaction, table, is_from_source, writer.with_source_key)
    # The work that was pending under the removed key is lost.
    rebuild.enqueue_window(writer, ALL_TIME)
