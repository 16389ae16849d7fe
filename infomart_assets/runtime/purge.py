"""Purges tables, and records the purge cutoff of each.

A rebuild reads the cutoffs, and preserves the rows that it cannot derive.
"""

import polars as pl

from infomart_assets.model.core.retention import PURGED_STATE
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import ALL_TIME, Window


def get_purge_cutoffs(transaction: Transaction) -> dict[str, int]:
    """Returns, by table name, the time from which each purged table is complete."""
    return dict(transaction.get_state(PURGED_STATE))


def purge_table(transaction: Transaction, table: Table, before: int) -> None:
    """Deletes the rows of a fact or aggregate `table` that end before `before`."""
    assert table.time
    cutoffs = get_purge_cutoffs(transaction)
    if before <= cutoffs.get(table.name, 0):
        return
    overlapping_rows = table.create_empty()
    if table.end:
        rows = transaction.scan_overlapping(table, Window(before, before + 1))
        overlapping_rows = rows.filter(pl.col(table.time) < before).collect()
    transaction.replace_window(table, Window(ALL_TIME.start, before), overlapping_rows)
    transaction.set_state(PURGED_STATE, cutoffs | {table.name: before})
