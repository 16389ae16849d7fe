"""Deletes the stored rows of an IDB: a whole site, or one member of an HA set."""

from functools import partial

import polars as pl

from infomart_assets.extract.idb.ha_merge import (
    MEMBER_STEP,
    get_icon_id_columns,
    list_event_tables,
    select_row_number,
)
from infomart_assets.extract.idb.retraction import (
    delete_facts,
    delete_orphans,
    get_event_window,
    get_rebuildable_window,
    read_dbids,
    read_values,
    request_rebuild,
    rewrite_rows,
    select_site_rows,
)
from infomart_assets.model.core import agent_activity, gidb, outbound, quality
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import (
    Site,
    Source,
    delete_states,
    get_namespace,
    get_site,
    list_sites,
)
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME


def delete_idb_rows(job: JobRun, transaction: Transaction, source: Source) -> int:
    """Enqueues the rebuild of the remaining facts. Returns the number of interactions deleted."""
    site = get_site(job.mart, source)
    window = get_event_window(transaction, select_site_rows(site))
    dbids = read_dbids(transaction, select_site_rows(site))
    if len(site.members) > 1:
        interaction_count = _delete_member_events(job, transaction, site, source)
    else:
        in_source = pl.col(SOURCE) == source.key
        interaction_count = delete_facts(job, transaction, in_source, in_source)
    for table in (*job.mart.catalog.extracted, *job.mart.catalog.transformed):
        # The agent stage deletes an agent's facts when it finds a stored login gone from GIDB.
        if SOURCE in table.schema and not (
            table is agent_activity.STG_AGENT_LOGIN or "INTERACTION_ID" in table.schema
        ):
            rewrite_rows(transaction, table, pl.col(SOURCE) == source.key)

    namespace = get_namespace(transaction, source.key)
    is_namespace_shared = any(
        other.key != source.key and get_namespace(transaction, other.key) == namespace
        for other_site in list_sites(job.mart)
        for other in other_site.members
    )
    # Another IDB's frozen facts may reference objects that only its purged GIDB rows used.
    if not is_namespace_shared or get_rebuildable_window(transaction) == ALL_TIME:
        has_new_placeholders = delete_orphans(
            job, transaction, dbids, with_aggregates=len(site.members) == 1
        )
        if has_new_placeholders:
            remaining = get_event_window(transaction, pl.col(SOURCE).is_not_null())
            request_rebuild(transaction, remaining)
    request_rebuild(transaction, window)
    return interaction_count


def select_interactions(snapshot: Snapshot, site: Site, source: Source) -> pl.Expr:
    """Matches the rows of INTERACTION_FACT whose first call was read from `source`."""
    in_site = pl.col(SOURCE) == site.key
    if len(site.members) == 1:
        return in_site
    in_member = _select_member_rows(site, source, gidb.G_CALL)
    call_ids = read_values(snapshot, gidb.G_CALL, "CALLID", in_member)
    return in_site & pl.col("MEDIA_SERVER_IXN_GUID").is_in(call_ids.implode())


def _select_member_rows(site: Site, source: Source, table: Table) -> pl.Expr:
    """Matches the rows of the event table `table` that were read from the member `source`."""
    member_index = [member.key for member in site.members].index(source.key)
    return (pl.col(SOURCE) == site.key) & (select_row_number(table) // MEMBER_STEP == member_index)


def _delete_member_events(job: JobRun, transaction: Transaction, site: Site, source: Source) -> int:
    """Deletes the events read from `source`, and has the other members read from their start.

    Their stored events stay, since their databases may have been purged since.
    """
    in_site = pl.col(SOURCE) == site.key
    remaining = [member for member in site.members if member.key != source.key]
    new_site_key = pl.lit(remaining[0].key, pl.Int32).alias(SOURCE)
    interaction_count = delete_facts(
        job,
        transaction,
        select_interactions(transaction, site, source),
        _select_member_rows(site, source, outbound.GO_CHAIN),
        get_rebuildable_window(transaction),
    )
    merged_ids = read_values(transaction, quality.ALIASES, "STORED_AS", in_site).implode()
    rewrite_rows(transaction, quality.ALIASES, in_site)

    def renumber_rows(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        row_number, id_columns = select_row_number(table), get_icon_id_columns(table)
        # A row that was merged across a failover holds another member's ids. It is read again.
        is_merged = pl.any_horizontal(
            False, *(pl.col(name).is_in(merged_ids) for name in id_columns)
        )
        follows_source = row_number // MEMBER_STEP > site.members.index(source)
        return rows.filter(
            ~_select_member_rows(site, source, table), ~is_merged.fill_null(False)
        ).with_columns(
            row_number - follows_source.cast(pl.Int64) * MEMBER_STEP,
            new_site_key,
            *(pl.col(name).str.strip_suffix(f"@{remaining[0].key}") for name in id_columns),
        )

    for table in list_event_tables():
        rewrite_rows(transaction, table, in_site, partial(renumber_rows, table))
    rewrite_rows(
        transaction,
        quality.SLICES,
        in_site,
        lambda rows: rows.filter(pl.col("MEMBER_KEY") != source.key).with_columns(new_site_key),
    )
    for table in (quality.WATERMARKS, quality.WAITING):
        rewrite_rows(transaction, table, in_site)
    for member in remaining:
        delete_states(transaction, f"extracted/{member.key}/")
    delete_states(transaction, f"compared/([0-9]+[+])*{remaining[0].key}([+]|$)")
    return interaction_count
