"""Writes STG_TRANSFORM_DISCARDS, which also lists the logins and calls with a corrected time."""

import time

import polars as pl

from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.quality import DISCARDS
from resources.table import Table
from resources.transaction import Transaction
from resources.windows import QUARTER_HOUR_SECONDS

IMPLAUSIBLE_TIME_CODE = 14


def format_timestamp(column: str) -> pl.Expr:
    return pl.from_epoch(column).dt.strftime("%Y-%m-%d %H:%M:%S")


def record_corrections(
    transaction: Transaction, table: Table, rebuilt_ids: pl.Series, reasons: pl.DataFrame
) -> None:
    """Replaces the rows for `rebuilt_ids` of `table` by `reasons`: GUID, REASON and the source."""
    rows = reasons.group_by("GUID").agg(
        pl.min(SOURCE), pl.col("REASON").unique().sort().str.join(" ")
    )
    replace_discards(transaction, table, rebuilt_ids, rows.with_columns(CODE=IMPLAUSIBLE_TIME_CODE))


def replace_discards(
    transaction: Transaction, table: Table, rebuilt_ids: pl.Series, rows: pl.DataFrame
) -> None:
    """Replaces the rows for `rebuilt_ids` of `table` by `rows`. A stored GUID keeps its ETL_TS."""
    if rows.is_empty() and not transaction.list_files(DISCARDS):
        return
    is_rebuilt = pl.col("GUID").is_in(rebuilt_ids.implode())
    old = transaction.scan(DISCARDS).filter(is_rebuilt, TABLE_NAME=table.name).collect()
    new = (
        rows.join(old.select("GUID", "ETL_TS"), "GUID", "left")
        .with_columns(pl.col("ETL_TS").fill_null(int(time.time())))
        .with_columns(
            TABLE_NAME=pl.lit(table.name),
            ETL_DATE_TIME_KEY=pl.col("ETL_TS") // QUARTER_HOUR_SECONDS * QUARTER_HOUR_SECONDS,
        )
    )
    transaction.replace(DISCARDS, old, new)
