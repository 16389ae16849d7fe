"""Rewrites or deletes an IDB's stored rows, and enqueues the rebuild of what depends on them."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import polars as pl

from infomart_assets.model.catalog.transform_stages import UNTIMED_WINDOW, get_dependent_stages
from infomart_assets.model.core import dimensions, facts, gidb, outbound, quality, streams
from infomart_assets.model.core.configured_dimensions import BY_DBID, DEVICE, PERSON
from infomart_assets.model.core.idb_namespace import DBID_COLUMNS, Namespace, get_namespace_index
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.runtime.imported_history import read_history
from infomart_assets.runtime.inferred_members import add_placeholders, reset_to_placeholders
from infomart_assets.runtime.invalidation import request_aggregation
from infomart_assets.runtime.job_run import JobRun
from infomart_assets.runtime.source_registry import Site
from infomart_assets.runtime.watermarks import read_watermarks
from resources.frozen_ranges import FROZEN_RANGES_STATE
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import (
    ALL_TIME,
    DAY,
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
    merge_windows,
)

_CHUNK_ROWS = 500_000
_INTERACTION_ID, _PART_ID = "INTERACTION_ID", "INTERACTION_RESOURCE_ID"
_RESOURCE_TYPES = {gidb.GC_AGENT: PERSON, gidb.GC_ENDPOINT: DEVICE}
Dbids = dict[Table, pl.Series]
"""Stored DBIDs, by the table of their configuration objects."""


def rewrite_rows(
    transaction: Transaction,
    table: Table,
    predicate: pl.Expr,
    convert: Callable[[pl.DataFrame], pl.DataFrame] = pl.DataFrame.clear,
    window: Window = ALL_TIME,
) -> list[Window]:
    """Replaces the rows that match `predicate` with `convert(rows)`, which by default is none.

    Returns the windows in which those rows started or lasted. Memory is bounded by _CHUNK_ROWS.
    """
    affected_windows: list[Window] = []
    remaining = [window] if transaction.list_files(table, window) else []
    while remaining:
        chunk = transaction.get_first_chunk(table, remaining[0], _CHUNK_ROWS)
        remaining = remaining[0].subtract(chunk)
        rows = transaction.scan(table, chunk).filter(predicate).collect()
        if rows.is_empty():
            continue
        transaction.delete(table, rows)
        transaction.append(table, convert(rows))
        if table.time:
            affected_windows += get_affected_windows(rows[table.time])
        if table.time and table.end:
            ends = rows[table.end].filter(rows[table.end] < facts.OPEN_END_TS)
            affected_windows.append(get_bounding_window(rows[table.time], ends))
    return merge_windows(affected_windows)


def select_site_rows(site: Site) -> pl.Expr:
    return pl.col(SOURCE).is_in([member.key for member in site.members])


def get_event_window(transaction: Transaction, predicate: pl.Expr) -> Window:
    """Returns the window from the first to the last GIDB event that matches `predicate`."""
    bounds = pl.concat(
        transaction.scan(table)
        .filter(predicate)
        .select(first=pl.min(column), last=pl.max(column))
        .collect()
        for table in IDB_TABLES
        for column in (table.time, table.end)
        if column
    )
    return get_bounding_window(bounds["first"], bounds["last"])


def request_rebuild(transaction: Transaction, window: Window) -> None:
    """Enqueues the dimensions, and every fact in `window`, whether or not its rows changed."""
    event_windows = [window.expand_by(QUARTER_HOUR_SECONDS)] if window.seconds else []
    for table in (*IDB_TABLES, quality.WATERMARKS):
        for stage in get_dependent_stages(table) | ({facts.INTERACTIONS} if table.time else set()):
            transaction.enqueue_work(stage, event_windows if table.time else [UNTIMED_WINDOW])


def get_rebuildable_window(transaction: Transaction) -> Window:
    """Returns the window in which facts can be rebuilt, since their GIDB rows are not purged."""
    _, frozen_until = transaction.get_state(FROZEN_RANGES_STATE).get(
        facts.INTERACTION_FACT.name, (0, 0)
    )
    return Window(frozen_until, ALL_TIME.end) if frozen_until else ALL_TIME


def read_values(
    snapshot: Snapshot,
    table: Table,
    column: str,
    predicate: pl.Expr,
    window: Window = ALL_TIME,
) -> pl.Series:
    values = snapshot.scan(table, window).filter(predicate).select(column).unique()
    return values.collect().to_series()


def delete_facts(
    job: JobRun,
    transaction: Transaction,
    interaction_predicate: pl.Expr,
    chain_predicate: pl.Expr,
    window: Window = ALL_TIME,
) -> int:
    """Deletes the matching rows of INTERACTION_FACT with their details, and the attempts of the
    matching rows of GIDB_GO_CHAIN. Returns the number of interactions."""
    read_ids = partial(read_values, transaction, window=window)
    interaction_ids = read_ids(facts.INTERACTION_FACT, _INTERACTION_ID, interaction_predicate)
    in_interaction = pl.col(_INTERACTION_ID).is_in(interaction_ids.implode())
    part_ids = pl.concat(
        read_ids(table, table.key[0], in_interaction)
        for table in (facts.INTERACTION_RESOURCE_FACT, facts.MEDIATION_SEGMENT_FACT)
    )
    chain_ids = read_values(transaction, outbound.GO_CHAIN, "CHAINGUID", chain_predicate).implode()
    predicates = {
        _INTERACTION_ID: in_interaction,
        _PART_ID: pl.col(_PART_ID).is_in(part_ids.implode()),
        "CHAIN_GUID": pl.col("CHAIN_GUID").is_in(chain_ids),
        "GUID": pl.col("GUID").is_in(chain_ids),
    }
    delete_derived_rows(job, transaction, job.mart.catalog.transformed, predicates, window)
    return len(interaction_ids)


def delete_derived_rows(
    job: JobRun,
    transaction: Transaction,
    tables: Iterable[Table],
    predicates: Mapping[str, pl.Expr],
    window: Window = ALL_TIME,
) -> None:
    """Deletes the rows that match the predicate of any column that their table has."""
    latest_ts = max(read_watermarks(job.mart.lake.take_snapshot()).values(), default=0)
    for table in tables:
        if applicable := [value for name, value in predicates.items() if name in table.schema]:
            scope = window if table.time else ALL_TIME
            predicate = pl.any_horizontal(applicable)
            if windows := rewrite_rows(transaction, table, predicate, window=scope):
                if table.end and latest_ts + DAY > windows[0].start:
                    # A fact that is still open is aggregated up to its source's watermark.
                    windows.append(Window(windows[0].start, latest_ts + DAY))
                request_aggregation(job.options, transaction, [table], windows)


def read_dbids(
    transaction: Transaction, predicate: pl.Expr, configured_only: bool = False
) -> Dbids:
    """Returns the DBIDs that the GIDB rows matching `predicate` define or reference."""
    return {
        object_table: pl.concat(
            read_values(transaction, table, column, predicate).alias("ID")
            for table in IDB_TABLES
            for column in table.schema
            if (table is object_table and column == "ID")
            or (not configured_only and column in columns and transaction.list_files(table))
        )
        .drop_nulls()
        .unique()
        for object_table, columns in DBID_COLUMNS.items()
    }


def delete_orphans(
    job: JobRun, transaction: Transaction, candidates: Dbids, with_aggregates: bool
) -> bool:
    """Deletes the dimension rows of the `candidates` that GIDB does not use, and their dependants.

    Returns True if a resource that is still referenced has lost its configuration. It is then a
    placeholder, which only a rebuild of its calls can name.
    """
    catalog, everything = job.mart.catalog, pl.col(SOURCE).is_not_null()
    if history := read_history(transaction):
        # Imported rows may reference any object of their namespace.
        is_deletable = get_namespace_index(pl.col("ID")) != history["namespace_index"]
        candidates = {
            table: dbids.to_frame().filter(is_deletable)["ID"]
            for table, dbids in candidates.items()
        }
    stream_tables = [*streams.SUBJECT.tables(job.options)]
    used = read_dbids(transaction, everything)
    configured = read_dbids(transaction, everything, configured_only=True)
    orphans = {table: _subtract_dbids(dbids, used[table]) for table, dbids in candidates.items()}
    for table in stream_tables:
        if "TENANT_KEY" in table.schema:
            tenants = read_values(transaction, table, "TENANT_KEY", pl.col("TENANT_KEY") > 0)
            orphans[gidb.GC_TENANT] = _subtract_dbids(orphans[gidb.GC_TENANT], tenants)

    orphan_keys = {dimension.key[0]: orphans[table] for dimension, table in BY_DBID.items()}
    in_orphan_tenant = pl.col(dimensions.TENANT.key[0]).is_in(orphans[gidb.GC_TENANT].implode())
    is_orphan = _select_resources(orphans) | in_orphan_tenant
    orphan_keys["RESOURCE_KEY"] = read_values(
        transaction, dimensions.RESOURCE, "RESOURCE_KEY", is_orphan
    )
    predicates = {name: pl.col(name).is_in(keys.implode()) for name, keys in orphan_keys.items()}
    combination = dimensions.RESOURCE_GROUP_COMBINATION.key[0]
    combination_keys = read_values(
        transaction, dimensions.RESOURCE_GROUP_COMBINATION, combination, predicates["GROUP_KEY"]
    )
    is_orphan_combination = pl.col(combination).is_in(combination_keys.implode())
    rewrite_rows(transaction, dimensions.RESOURCE_GROUP_COMBINATION, is_orphan_combination)
    # The rebuild corrects the remaining interactions' facts, which then keep their ids.
    tables = [
        table
        for table in catalog.transformed
        if not {_INTERACTION_ID, _PART_ID} & {*table.schema}
        and table.name not in {stream_table.name for stream_table in stream_tables}
    ]
    delete_derived_rows(job, transaction, tables, predicates)
    for table in (*catalog.aggregated, QUEUE_FORECAST) if with_aggregates else ():
        if applicable := [value for name, value in predicates.items() if name in table.schema]:
            rewrite_rows(transaction, table, pl.any_horizontal(applicable))

    unconfigured = {
        table: _subtract_dbids(_subtract_dbids(dbids, orphans[table]), configured[table])
        for table, dbids in candidates.items()
    }
    for dimension, table in BY_DBID.items():
        is_unconfigured = pl.col(dimension.key[0]).is_in(unconfigured[table].implode())
        keys = read_values(transaction, dimension, dimension.key[0], is_unconfigured)
        rewrite_rows(transaction, dimension, is_unconfigured)
        add_placeholders(transaction, dimension, keys)
    return reset_to_placeholders(transaction, _select_resources(unconfigured))


def _subtract_dbids(dbids: pl.Series, excluded: pl.Series) -> pl.Series:
    """DBIDs of 0 and below, which denote no object, are dropped too."""
    return dbids.filter((dbids > 0) & ~dbids.is_in(excluded.implode()))


def _select_resources(dbids: Dbids) -> pl.Expr:
    return pl.any_horizontal(
        (pl.col("RESOURCE_CFG_TYPE_ID") == type_id)
        & pl.col("RESOURCE_CFG_DBID").is_in(dbids[table].implode())
        for table, type_id in _RESOURCE_TYPES.items()
    )


def move_site(
    job: JobRun, transaction: Transaction, site: Site, old: Namespace, new: Namespace
) -> None:
    """Converts the site's GIDB rows from namespace `old` to `new`."""
    transaction.stop_earlier_writers()
    in_site, rebuildable_window = select_site_rows(site), get_rebuildable_window(transaction)
    window, old_dbids = get_event_window(transaction, in_site), read_dbids(transaction, in_site)

    def convert_rows(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        return new.encode_rows(table, old.decode_rows(table, rows))

    if old.id_prefix != new.id_prefix:
        # A rebuild finds the stored facts by call id, so it would not replace these.
        delete_facts(job, transaction, in_site, in_site, rebuildable_window)
        rewrite_rows(transaction, quality.WAITING, in_site)
        rewrite_rows(
            transaction,
            quality.ALIASES,
            in_site,
            lambda rows: rows.with_columns(
                (new.id_prefix + pl.col(name).str.strip_prefix(old.id_prefix)).alias(name)
                for name in ("ALIAS", "STORED_AS")
            ),
        )
    for table in IDB_TABLES:
        rewrite_rows(transaction, table, in_site, partial(convert_rows, table))
    # Frozen facts still reference the old dimension rows.
    if rebuildable_window == ALL_TIME and delete_orphans(job, transaction, old_dbids, False):
        window = get_event_window(transaction, pl.col(SOURCE).is_not_null())
    request_rebuild(transaction, window)
