"""Orders groups of report rows by their subtotals."""

import polars as pl

from infomart_assets.serving.reports.result import PERIOD, SUBTOTAL, get_order_column


def rank_groups(
    rows: pl.DataFrame, subtotals: pl.DataFrame, group_columns: list[str], value_column: str
) -> pl.DataFrame:
    """Sorts each period's groups, and each group's rows, by descending `value_column`.

    `subtotals` has one row per group. It becomes the SUBTOTAL of the group's last row.
    """
    groups = subtotals.select(*group_columns, pl.struct(pl.all()).alias(SUBTOTAL))
    periods = [get_order_column(PERIOD)] if PERIOD in group_columns else []
    group_value = pl.col(SUBTOTAL).struct.field(value_column)
    is_last_in_group = pl.struct(group_columns).is_last_distinct()
    return (
        rows.join(groups, group_columns, "left", maintain_order="left")
        .sort(
            *periods,
            -group_value,
            *group_columns,
            -pl.col(value_column),
            nulls_last=True,
            maintain_order=True,
        )
        .with_columns(pl.when(is_last_in_group).then(SUBTOTAL).alias(SUBTOTAL))
    )
