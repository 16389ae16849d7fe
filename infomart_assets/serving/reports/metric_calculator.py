"""Computes metrics from sums: labels, ratios, shares and percentiles. Ratios are computed last."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from infomart_assets.model.aggregates import waits
from infomart_assets.model.reports.formula import Formula
from infomart_assets.serving.reports.breakdowns import Breakdown
from infomart_assets.serving.reports.metrics import Metric
from infomart_assets.serving.reports.result import get_order_column
from infomart_assets.serving.reports.sums import SumReader
from resources.windows import Window

_ALL = "_all"


@dataclass(frozen=True, eq=False)
class MetricCalculator:
    sums: SumReader
    waits: SumReader | None
    formulas: Mapping[Metric, Formula]

    def compute_rows(
        self,
        by: Sequence[Breakdown],
        metrics: Sequence[Metric],
        level: str,
        window: Window,
        zero_rows: pl.DataFrame | None = None,
    ) -> pl.DataFrame:
        """Returns sorted rows with each breakdown's label, sort order and keys columns."""
        keys, names = list_keys(by), [breakdown.name for breakdown in by]
        sums = self.sums.read_sums(keys, level, window)
        if zero_rows is not None:
            sums = pl.concat([sums, zero_rows], how="diagonal_relaxed")
        rows = (
            self._join_labels(sums, by)
            .group_by(_ALL, *names)
            .agg(
                *self.sums.roll_ups,
                *(pl.col(get_order_column(name)).min() for name in names),
                *(pl.col(key).unique().sort().alias(get_keys_column(key)) for key in keys),
            )
            .sort(_ALL, *(column for name in names for column in (get_order_column(name), name)))
            .with_columns(
                self._build_value(metric, names).alias(metric.name)
                for metric in metrics
                if metric in self.formulas
            )
        )
        if percentiles := [metric for metric in metrics if metric.method == "percentile"]:
            estimates = self._compute_percentiles(by, percentiles, level, window)
            rows = rows.join(estimates, [_ALL, *names], "left", maintain_order="left")
            # An estimate must not exceed the exact maximum wait in the same row.
            rows = rows.with_columns(
                pl.col(metric.name).clip(None, pl.col(longest))
                for metric in percentiles
                if (longest := f"{metric.formula}_TIME_MAX") in rows.columns
            )
        return rows

    def _join_labels(self, sums: pl.DataFrame, by: Sequence[Breakdown]) -> pl.DataFrame:
        for breakdown in by:
            labels = breakdown.read_labels(self.sums.snapshot, self.sums.report_range)
            names = {
                "key": breakdown.key,
                "label": breakdown.name,
                "order": get_order_column(breakdown.name),
            }
            sums = sums.join(labels.rename(names), breakdown.key, "left")
        label = "(hidden)" if self.sums.snapshot.lake.is_filtered else "(unknown)"
        return sums.with_columns(pl.col(breakdown.name).fill_null(label) for breakdown in by)

    def _build_value(self, metric: Metric, names: list[str]) -> pl.Expr:
        value = self.formulas[metric].build_expression(self.sums.is_unavailable)
        if metric.required_count:
            value = pl.when(pl.col(metric.required_count) > 0).then(value)
        if metric.method != "formula":
            part = value.cum_sum() if metric.method == "running share" else value
            value = (part / value.sum()).fill_nan(None).over(_ALL, *names[:-1])
        return value * 100 if metric.unit == "percent" else value

    def _compute_percentiles(
        self, by: Sequence[Breakdown], metrics: Sequence[Metric], level: str, window: Window
    ) -> pl.DataFrame:
        assert self.waits
        names, bucket = [_ALL, *(breakdown.name for breakdown in by)], pl.col(waits.BUCKET)
        sums = self._join_labels(
            self.waits.read_sums([*list_keys(by), waits.BUCKET], level, window), by
        )
        rows, values = sums.sort(bucket), []
        for metric in metrics:
            count = pl.col(metric.formula)
            reached = count.cum_sum().over(names) * 100 >= count.sum().over(names) * metric.percent
            rows = rows.with_columns(pl.when(reached & (count > 0)).then(bucket).alias(metric.name))
            wait = waits.estimate_wait(pl.col(metric.name).min()).round(1)
            is_known = ~self.waits.is_unavailable(metric.formula).any() & (count.sum() > 0)
            values.append(pl.when(is_known).then(wait).alias(metric.name))
        return rows.group_by(names).agg(values)


def list_keys(by: Sequence[Breakdown]) -> list[str]:
    return list(dict.fromkeys(breakdown.key for breakdown in by))


def get_keys_column(key: str) -> str:
    """Returns the name of the column that lists the `key` values aggregated into a row."""
    return f"_keys_{key}"
