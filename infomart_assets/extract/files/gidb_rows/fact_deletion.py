"""Deletes facts whose GIDB rows were deleted. A transform only rebuilds from existing rows."""

from collections.abc import Iterable, Mapping

import polars as pl

from infomart_assets.model.core import facts
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.ingest_writer import IngestWriter
from infomart_assets.runtime.invalidation import request_aggregation
from resources.table import Table
from resources.windows import ALL_TIME, DAY, Window, get_affected_windows, get_bounding_window

_MARGIN = 8 * DAY
"""The maximum time between calls and their facts, allowing for wrap-ups and corrections."""


def read_column(
    writer: IngestWriter, table: Table, column: str, where: pl.Expr, window: Window
) -> pl.Series:
    return writer.transaction.scan(table, window).filter(where).select(column).collect().to_series()


def build_interaction_filters(
    writer: IngestWriter, where: pl.Expr, window: Window
) -> dict[str, pl.Expr]:
    """Returns, by column name, filters for the source's interactions that satisfy `where`."""
    source_condition = where & (pl.col(SOURCE) == writer.source.key)
    ids = read_column(writer, facts.INTERACTION_FACT, "INTERACTION_ID", source_condition, window)
    is_selected = pl.col("INTERACTION_ID").is_in(ids.implode())
    detail_tables = (facts.INTERACTION_RESOURCE_FACT, facts.MEDIATION_SEGMENT_FACT)
    detail_ids = pl.concat(
        read_column(writer, table, table.key[0], is_selected, window) for table in detail_tables
    )
    return {
        "INTERACTION_ID": is_selected,
        "INTERACTION_RESOURCE_ID": pl.col("INTERACTION_RESOURCE_ID").is_in(detail_ids.implode()),
    }


def retract_interactions(writer: IngestWriter, calls: pl.DataFrame) -> None:
    """Deletes the facts of the interactions whose root call is in `calls`."""
    if not calls.is_empty():
        window = get_bounding_window(calls["CREATED_TS"], calls["TERMINATED_TS"]).expand_by(_MARGIN)
        is_root_call = pl.col("MEDIA_SERVER_IXN_GUID").is_in(calls["CALLID"].implode())
        tables = writer.job.mart.catalog.transformed
        delete_matching_facts(
            writer, tables, build_interaction_filters(writer, is_root_call, window), window
        )


def delete_matching_facts(
    writer: IngestWriter,
    tables: Iterable[Table],
    filters: Mapping[str, pl.Expr],
    window: Window = ALL_TIME,
) -> None:
    """Deletes by the first of `filters` whose column a table has, and enqueues re-aggregation."""
    transaction, max_end_ts = writer.transaction, (writer.source.latest_data_ts or 0) + _MARGIN
    for table in tables:
        for row_filter in [
            condition for column, condition in filters.items() if column in table.schema
        ][:1]:
            columns = {name for name in (*table.key, table.time, table.end) if name}
            rows = transaction.scan(table, window).filter(row_filter).select(columns).collect()
            transaction.delete(table, rows)
            if table.time and not rows.is_empty():
                windows = get_affected_windows(rows[table.time])
                if table.end:
                    windows.append(
                        get_bounding_window(
                            rows[table.time], rows[table.end].clip(upper_bound=max_end_ts)
                        )
                    )
                request_aggregation(writer.job.options, transaction, [table], windows)
