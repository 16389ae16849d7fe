"""Imports the periods in which resources were in groups or held skills."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.expressions import build_time_columns
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.imported_history import (
    IMPORTED_ID_OFFSET,
    PROGRESS_STATE,
    ImportedHistory,
    is_imported,
)
from infomart_assets.pipeline.history.dimensions import KeyMap
from infomart_assets.pipeline.history.legacy_mart import LegacyMart
from infomart_assets.transform.dimensions.date_time import extend_calendars
from infomart_assets.transform.facts.membership import MEMBERSHIPS, store_memberships
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, get_affected_windows


def read_memberships(legacy: LegacyMart) -> dict[Table, pl.DataFrame]:
    """Returns the membership tables that have rows, with the columns that they require."""
    tables = {
        fact: legacy.read_table(fact)
        for fact, dimension, *_ in MEMBERSHIPS
        if all(
            legacy.has_column(fact, name)
            for name in (*fact.key, *dimension.key, "RESOURCE_KEY", "START_TS")
        )
    }
    return {table: rows for table, rows in tables.items() if len(rows)}


def import_memberships(
    mart: Mart,
    old_tables: dict[Table, pl.DataFrame],
    history: ImportedHistory,
    transaction: Transaction,
) -> None:
    """Replaces the imported memberships. They end at the cutover, where the IDBs' ones begin."""
    key_map = KeyMap(transaction, history["namespace_index"])
    for membership in MEMBERSHIPS:
        table, cutover = membership.fact, history["memberships"].get(membership.fact.name, 0)
        rows = key_map.translate_keys(table, old_tables.get(table, table.create_empty()))
        end = pl.when(ACTIVE_FLAG=1).then(cutover).otherwise(pl.min_horizontal("END_TS", cutover))
        rows = table.conform(rows).with_columns(
            pl.col(table.key[0]) + IMPORTED_ID_OFFSET,
            **build_time_columns(pl.col("START_TS"), end),
            ACTIVE_FLAG=0,
        )
        rows = rows.filter(is_imported(table), pl.col("START_TS").is_between(1, "END_TS", "left"))
        stored = transaction.scan(table).filter(is_imported(table)).collect()
        if stored.is_empty() and rows.is_empty():
            continue
        transaction.replace(table, stored, rows)
        store_memberships(transaction, Codes.from_options(mart.options), membership)
        times = pl.concat([rows["START_TS"], rows["END_TS"]])
        extend_calendars(mart, transaction, *get_affected_windows(times))
        progress = transaction.get_state(PROGRESS_STATE)
        transaction.set_state(PROGRESS_STATE, {**progress, table.name: ALL_TIME})
