"""Moves a call's implausible timestamps to the start or end of its real activity.

The timestamps of a call, its parties and their history form clusters, separated by gaps above a
limit. The real activity is the cluster that holds their median.
"""

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.runtime.time_corrections import format_timestamp, record_corrections
from infomart_assets.runtime.validation import get_watermark_bounds
from resources.transaction import Transaction
from resources.windows import DAY

MAX_VOICE_GAP_SECONDS = 14 * DAY
MAX_MULTIMEDIA_GAP_SECONDS = 300 * DAY
"""An e-mail can wait for months."""
_EDGES = ("CREATED_TS", "TERMINATED_TS")
_TS = pl.col("ts")


def is_longer_than(seconds: int) -> pl.Expr:
    return (pl.col("TERMINATED_TS") - pl.col("CREATED_TS")).abs() > seconds


def get_history_times(history: pl.LazyFrame, parties: pl.LazyFrame) -> pl.LazyFrame:
    """Returns the G_PARTY_HISTORY rows in the layout of a party, as details for a repair."""
    rows = history.join(parties.select(SOURCE, "PARTYID", "CALLID"), [SOURCE, "PARTYID"])
    return rows.select(SOURCE, "CALLID", CREATED_TS="ADDED_TS", TERMINATED_TS="ADDED_TS")


class CallTimeRepair:
    """The repairs that the G_CALL rows `calls` and their `details`, such as parties, need."""

    def __init__(
        self, calls: pl.LazyFrame, details: list[pl.LazyFrame], max_gap_seconds: int
    ) -> None:
        self._max_gap_seconds = max_gap_seconds
        details = [rows.join(calls, "CALLID", "semi") for rows in details]
        timestamps = (
            pl.concat(
                rows.select(SOURCE, "CALLID", ts=edge)
                for rows in (calls, *details)
                for edge in _EDGES
            )
            .drop_nulls("ts")
            .filter((_TS.max() - _TS.min()).over("CALLID") > max_gap_seconds)
            .sort("CALLID", _TS)
            .collect()
        )
        cluster = (_TS.diff() > max_gap_seconds).fill_null(False).cum_sum().over("CALLID")
        past_median = _TS.filter(get_watermark_bounds().end > _TS).quantile(0.5, "higher")
        median = past_median.fill_null(_TS.min()).over("CALLID")
        median_cluster = pl.col("cluster").filter(pl.col("median") == _TS).first()
        is_real = pl.col("is_real")
        self._bounds = (
            timestamps.with_columns(cluster=cluster, median=median)
            .with_columns(is_real=pl.col("cluster") == median_cluster.over("CALLID"))
            .group_by("CALLID")
            .agg(
                pl.min(SOURCE),
                real_start=_TS.filter(is_real).min(),
                real_end=_TS.filter(is_real).max(),
                outlier=_TS.filter(~is_real).min(),
            )
            .drop_nulls("outlier")
        )

    def repair_rows(self, rows: pl.LazyFrame, call_id: str = "CALLID") -> pl.LazyFrame:
        """Returns `rows`, which have CREATED_TS and TERMINATED_TS, with plausible values."""
        if self._bounds.is_empty():
            return rows
        bounds = self._bounds.select(pl.col("CALLID").alias(call_id), "real_start", "real_end")
        repaired = (
            pl.when(self._is_outlier(edge)).then(bound).otherwise(edge).alias(edge)
            for edge, bound in zip(_EDGES, ("real_start", "real_end"), strict=True)
        )
        return _apply_bounds(rows, bounds.lazy(), call_id, *repaired)

    def repair_history(self, rows: pl.LazyFrame, parties: pl.LazyFrame) -> pl.LazyFrame:
        """Returns the G_PARTY_HISTORY `rows` with a plausible ADDED_TS."""
        if self._bounds.is_empty():
            return rows
        bounds = parties.join(self._bounds.lazy(), "CALLID").unique("PARTYID")
        bounds = bounds.select("PARTYID", "real_start", "real_end")
        clipped = pl.col("ADDED_TS").clip("real_start", "real_end")
        repaired = pl.when(self._is_outlier("ADDED_TS")).then(clipped).otherwise("ADDED_TS")
        return _apply_bounds(rows, bounds, "PARTYID", repaired.alias("ADDED_TS"))

    def record_reasons(self, transaction: Transaction, rebuilt_call_ids: pl.Series) -> None:
        reason = pl.format(
            "The time {} is far from the call's activity, which is counted from {} to {} UTC.",
            *map(format_timestamp, ("outlier", "real_start", "real_end")),
        )
        reasons = self._bounds.select(SOURCE, GUID="CALLID", REASON=reason)
        record_corrections(transaction, gidb.G_PARTY, rebuilt_call_ids, reasons)

    def _is_outlier(self, column: str) -> pl.Expr:
        distance = (pl.col(column) - pl.col(column).clip("real_start", "real_end")).abs()
        return distance > self._max_gap_seconds


def _apply_bounds(
    rows: pl.LazyFrame, bounds: pl.LazyFrame, key: str, *repaired: pl.Expr
) -> pl.LazyFrame:
    joined = rows.join(bounds, key, "left", maintain_order="left")
    return joined.with_columns(repaired).drop("real_start", "real_end")
