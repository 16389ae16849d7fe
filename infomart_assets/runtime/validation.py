"""Splits source rows into valid rows and rejects, each with the rule that it violates."""

import time
from collections.abc import Mapping

import polars as pl

from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_tables import IdbTable
from resources.table import Table
from resources.windows import DAY, Window

RULE = "RULE"
_START_OF_1990 = 631_152_000
MAX_CLOCK_SKEW_SECONDS = 300
"""How far a source's clock may be ahead before its rows count as future rows."""


def get_plausible_window() -> Window:
    return Window(_START_OF_1990, min(int(time.time()) + 366 * DAY, OPEN_END_TS))


def get_watermark_bounds() -> Window:
    """Returns the times that may advance a watermark. Later rows are kept; see `future_rows`."""
    return Window(_START_OF_1990, int(time.time()) + MAX_CLOCK_SKEW_SECONDS)


def select_first_violation(rules: Mapping[str, pl.Expr]) -> pl.Expr:
    """Returns the name of the first of `rules` whose expression is true; null for a valid row."""
    return pl.coalesce(
        pl.when(is_violated).then(pl.lit(rule)) for rule, is_violated in rules.items()
    )


def with_datetime_columns(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Adds the date-time column that `table` declares for each `_TS` column of `rows`."""
    return rows.with_columns(
        pl.from_epoch(name).alias(name.removesuffix("_TS"))
        for name in rows.columns
        if name.endswith("_TS") and name.removesuffix("_TS") in table.schema
    )


def validate_rows(
    raw: pl.DataFrame, declared: IdbTable, plausible_window: Window
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the valid `raw` rows, typed, and the POSITION, RULE and CONTENT of the rejects."""
    table = declared.gidb
    rows = raw.select(
        _cast_column(name, raw[name].dtype, table.schema[name]) for name in raw.columns
    )
    rules = {
        f"{name} is not a valid {table.schema[name]}": rows[name].is_null()
        & _is_non_blank(raw[name])
        for name in raw.columns
        if rows[name].null_count() > raw[name].null_count()
    }
    rows = rows.with_columns(
        pl.col(name).dt.epoch("s").alias(f"{name}_TS")
        for name in rows.columns
        if f"{name}_TS" in table.schema
    )
    rules |= {f"{name} is empty": rows[name].is_null() for name in declared.required}
    for name in (table.time, table.end):
        if name in rows.columns:
            outside = ~rows[name].is_between(*plausible_window, closed="left")
            rules[f"{name} is not a plausible time"] = outside
    violations = {rule: pl.lit(mask) for rule, mask in rules.items() if mask.any()}
    if not violations:
        return with_datetime_columns(rows, table), pl.DataFrame()
    rule = pl.select(select_first_violation(violations)).to_series()
    position = [declared.sequence] if declared.sequence else declared.required
    rejects = raw.filter(rule.is_not_null()).select(
        POSITION=pl.concat_str(position, separator=",", ignore_nulls=True),
        RULE=rule.drop_nulls(),
        CONTENT=pl.struct(pl.all().cast(pl.String)).struct.json_encode(),
    )
    return with_datetime_columns(rows.filter(rule.is_null()), table), rejects


def _is_non_blank(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.strip_chars().ne("").fill_null(False)


def _cast_column(name: str, source_dtype: pl.DataType, target_dtype: pl.DataType) -> pl.Expr:
    column = pl.col(name)
    if target_dtype == pl.Datetime and source_dtype == pl.String:
        return column.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    if isinstance(source_dtype, pl.Datetime) and source_dtype.time_zone:
        return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if target_dtype == source_dtype == pl.String:
        # Exports write empty text for null, and an empty id would tie all its rows together.
        return pl.when(column != "").then(column)
    return column.cast(target_dtype, strict=False)
