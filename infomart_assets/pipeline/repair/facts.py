"""Prepares dimensions and facts for a rebuild after some of their rows were lost."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core import agent_activity, gidb, streams
from infomart_assets.model.core.configured_dimensions import DEVICE, IDENTITY, PERSON
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.imported_history import IMPORTED_ID_OFFSET, is_imported
from infomart_assets.model.core.resource_names import STG_RESOURCE_NAME_HISTORY
from infomart_assets.transform.dimensions import date_time
from resources.frozen_ranges import FROZEN_RANGES_STATE
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window, get_bounding_window

_KEY, _NAME, _DBID = "RESOURCE_KEY", "RESOURCE_NAME", "RESOURCE_CFG_DBID"
_FIRST_FILE_DBID = 1_000_000_000
_PARENTS_BY_ID_COLUMN = {
    "INTERACTION_ID": (INTERACTION_FACT,),
    "INTERACTION_RESOURCE_ID": (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT),
    "SM_RES_STATE_FACT_KEY": (agent_activity.SM_RES_STATE_FACT,),
}
PARENT_TABLES = [table for parents in _PARENTS_BY_ID_COLUMN.values() for table in parents]
_AGENT_TABLES = (
    agent_activity.STG_AGENT_LOGIN,
    agent_activity.SM_RES_SESSION_FACT,
    agent_activity.SM_RES_STATE_FACT,
    agent_activity.SM_RES_STATE_REASON_FACT,
)


def get_stream_table_names(mart: Mart) -> set[str]:
    return {table.name for table in streams.SUBJECT.tables(mart.options)}


def get_rebuildable_window(transaction: Transaction, table: Table) -> Window:
    return Window(
        transaction.get_state(FROZEN_RANGES_STATE).get(table.name, (0, 0))[1], ALL_TIME.end
    )


def delete_orphans(mart: Mart, start_ts: int, transaction: Transaction) -> Window:
    """Deletes the rows from `start_ts` on whose parent fact is lost. Returns their time range.

    A rebuild finds stored rows through their parent, and so would add these a second time.
    """
    stream_table_names, deleted_times = get_stream_table_names(mart), []
    for id_column, parents in _PARENTS_BY_ID_COLUMN.items():
        parent_ids = pl.concat(
            transaction.scan(parent).select(pl.col(parent.key[0]).alias(id_column))
            for parent in parents
        ).collect()
        for table in mart.catalog.transformed:
            is_child = table.group == "facts" and id_column in table.schema
            if not is_child or table in parents or table.name in stream_table_names:
                continue
            window = get_rebuildable_window(transaction, table).intersect(
                Window(start_ts, ALL_TIME.end)
            )
            orphans = (
                transaction.scan(table, window)
                .select({column for column in (*table.key, table.time, id_column) if column})
                .filter(pl.col(id_column).is_between(0, IMPORTED_ID_OFFSET, "none"))
                .join(parent_ids.lazy(), id_column, "anti")
                .collect()
            )
            transaction.delete(table, orphans)
            deleted_times += [orphans[table.time]] if table.time else []
    return get_bounding_window(*deleted_times)


def delete_agent_facts(transaction: Transaction) -> None:
    """They are matched by dimension keys, so a rebuild would keep those with outdated keys."""
    for table in _AGENT_TABLES:
        window = get_rebuildable_window(transaction, table)
        imported_rows = transaction.scan(table, window).filter(is_imported(table)).collect()
        transaction.replace_window(table, window, imported_rows)


def reserve_referenced_keys(mart: Mart, dimension: Table, transaction: Transaction) -> None:
    """Adds a blank row for each lost key in use, so that no other object is given that key."""
    key = dimension.key[0]
    references = [
        transaction.scan(table).select(pl.col(column.name).cast(pl.Int64).unique().alias(key))
        for table in mart.catalog.tables.values()
        for column in table.columns
        if column.references == dimension.name and table.name != dimension.name
    ]
    if references:
        stored_keys = transaction.scan(dimension).select(pl.col(key).cast(pl.Int64))
        lost_keys = pl.concat(references).filter(pl.col(key) > 0).join(stored_keys, key, "anti")
        transaction.append(dimension, lost_keys.unique().collect())


def rebuild_calendar(mart: Mart, table: Table, transaction: Transaction) -> None:
    date_time.clear_calendar(transaction, table)
    date_time.extend_calendars(mart, transaction)


def recover_resource_keys(transaction: Transaction) -> None:
    """Adds a row for each configured object whose key is certain; the transform completes it.

    The keys of RESOURCE_ also number call types and restatements.
    """
    objects = _scan_configured_objects(transaction)
    idb_matches = transaction.scan(STG_RESOURCE_NAME_HISTORY).join(objects, [_DBID, _NAME])
    names_in_facts = pl.concat(
        transaction.scan(table).select(_KEY, RESOURCE_NAME="ORIGIN_DEVICE").unique()
        for table in (INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
    )
    file_matches = names_in_facts.join(objects.filter(pl.col(_DBID) >= _FIRST_FILE_DBID), _NAME)
    resources = transaction.scan(RESOURCE)
    rows = (
        pl.concat(
            [
                idb_matches.select(_KEY, *IDENTITY),
                file_matches.join(idb_matches, _KEY, "anti").select(_KEY, *IDENTITY),
            ]
        )
        .unique()
        .filter(pl.col(_KEY) > 0, pl.col(_KEY).is_unique(), pl.struct(IDENTITY).is_unique())
        .join(resources, _KEY, "anti")
        .join(resources, IDENTITY, "anti")
    )
    transaction.append(RESOURCE, rows.collect())


def detach_resources(transaction: Transaction) -> None:
    """Clears the DBIDs that GIDB has lost, so that the new object of each name adopts its key."""
    resources = (
        transaction.scan(RESOURCE)
        .filter(pl.col(_DBID) >= _FIRST_FILE_DBID)
        .join(_scan_configured_objects(transaction), IDENTITY, "anti")
        .unique([IDENTITY[0], _NAME], keep="none")
        .collect()
    )
    transaction.replace(RESOURCE, resources, resources.with_columns(RESOURCE_CFG_DBID=None))


def _scan_configured_objects(transaction: Transaction) -> pl.LazyFrame:
    return pl.concat(
        transaction.scan(table).select(
            RESOURCE_CFG_TYPE_ID=pl.lit(type_id, pl.Int32),
            RESOURCE_CFG_DBID="ID",
            RESOURCE_NAME=name,
        )
        for table, type_id, name in (
            (gidb.GC_AGENT, PERSON, pl.col("USERNAME")),
            (gidb.GC_ENDPOINT, DEVICE, pl.coalesce("DN", "NAME")),
        )
    )
