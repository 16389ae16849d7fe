"""Rounds a value once, on output. Reports compute at full precision."""

import polars as pl

FILE_DECIMALS, DISPLAY_DECIMALS = 2, 1
_SIGNIFICANT_DECIMALS = 6
"""Digits past these are floating-point error, which must not decide a tie such as 28.75."""


def round_half_up(values: pl.Expr, decimals: int) -> pl.Expr:
    """Rounds a tie away from zero, as spreadsheets do."""
    scale = 10.0**decimals
    scaled_values = (values * scale).round(_SIGNIFICANT_DECIMALS)
    return (scaled_values.round(mode="half_away_from_zero") / scale).round(decimals)


def round_columns(rows: pl.DataFrame, decimals: int) -> pl.DataFrame:
    return rows.with_columns(round_half_up(pl.col(pl.Float64), decimals))


def round_value(value: float, decimals: int) -> float:
    return float(pl.select(round_half_up(pl.lit(value, pl.Float64), decimals)).item())
