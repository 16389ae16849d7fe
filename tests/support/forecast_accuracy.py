"""Backtests `infomart forecast` on a mart of the Anonymous Bank's first quarter."""

import io
from datetime import date, timedelta

import polars as pl

from tests.support.cli import invoke_cli

_SUNDAYS = [date(1999, 2, 28) + timedelta(weeks=week) for week in range(4)]


def _read_rows(home, *arguments):
    text = invoke_cli(home, *arguments, "--level", "30min", "--format", "csv", stdout_only=True)
    rows = pl.read_csv(io.StringIO(text), infer_schema_length=None)
    return rows.with_columns(pl.col("period").str.to_datetime("%Y-%m-%d %H:%M"))


def measure_bank_accuracy(home):
    """Returns the centre's mean daily RMSE by method, and the coverage of the queues' intervals.

    It scores Sunday to Thursday from 07:00, each from the data before its Sunday.
    """
    actuals = _read_rows(home, "report", "queue-summary", "--from", "1999-01", "--to", "1999-03")
    period, keys = pl.col("period"), ["period", "queue"]
    rows = pl.concat(_read_rows(home, "forecast", "--as-of", day, "--days", 5) for day in _SUNDAYS)
    rows = rows.filter(period.dt.hour() >= 7)
    for weeks in range(9):
        shifted = actuals.select(
            period + timedelta(weeks=weeks), "queue", pl.col("entered").alias(f"lag_{weeks}")
        )
        rows = rows.join(shifted, keys, "left")
    rows = rows.with_columns(pl.col("^lag_.$").fill_null(0)).rename({"lag_0": "actual"})
    methods = {
        "forecast": pl.col("calls"),
        "last_week": pl.col("lag_1"),
        "weekday_mean": pl.mean_horizontal("^lag_.$"),
    }
    errors = rows.group_by(period).agg(
        (calls - pl.col("actual")).sum().alias(name) for name, calls in methods.items()
    )
    rmse = errors.group_by(period.dt.date()).agg(pl.col(*methods).pow(2).mean().sqrt())
    is_covered = pl.col("actual").is_between("calls_low", "calls_high")
    coverage = rows.select(
        coverage=is_covered.mean(), busy_coverage=is_covered.filter(pl.col("calls") >= 1).mean()
    )
    return rmse.select(*methods).mean().hstack(coverage).row(0, named=True)
