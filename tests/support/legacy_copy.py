"""Copies a mart's tables as an Info Mart would hold them, with every vendor column."""

import polars as pl

from infomart_assets.serving.publish.layout import list_published_tables

_PRODUCT_COLUMNS = "^(ORIGIN_.*|PHASE|ORDINAL_IN_SECOND|DATA_SOURCE_KEY|MEDIA_SERVER_.*_ID)$"
_KEY_SHIFT = 5000


def iter_legacy_copies(mart, facts_from=0):
    """Yields each table's name and rows, with other keys and no facts before `facts_from`."""
    snapshot = mart.lake.take_snapshot()
    for table in list_published_tables(mart.catalog):
        if not table.group.startswith(("facts", "dimensions", "aggregates")) or any(
            name in table.name for name in ("QUEUE_WAIT", "ID_FCR", "CUSTOMER_CONTACT")
        ):
            continue
        names = {
            column.name
            for column in table.columns
            if column.references and column.dtype == pl.Int32
        }
        if table.group == "dimensions" and "TIME_KEY" not in table.key[0]:
            names.add(table.key[0])
        keys = pl.col("^$", *names - {"ANCHOR_FLAGS_KEY"})
        rows = snapshot.scan(table).drop(_PRODUCT_COLUMNS)
        if table.group == "facts" and table.time:
            rows = rows.filter(pl.col(table.time) >= facts_from)
        rows = rows.with_columns(
            pl.when(keys > 0).then(keys.cast(pl.Int64) + _KEY_SHIFT).otherwise(keys)
        )
        if len(rows := rows.cast({pl.Date: pl.String, pl.Datetime: pl.String}).collect()):
            yield table.name, rows
