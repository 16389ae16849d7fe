"""The values that a rule can test: live values, and the columns of the summary reports."""

from typing import NamedTuple

import polars as pl

from infomart_assets.model.reports.targets import Targets
from infomart_assets.serving.reports import registry
from infomart_assets.serving.reports.metrics import OFFERED
from infomart_assets.serving.reports.result import Unit
from infomart_assets.serving.reports.summary import Summary
from resources.errors import MartError
from resources.options import format_suggestion

TOTAL_BREAKDOWN = "all"
NOW = "_now"
"""A column that the live evaluation adds to a board."""


class AlertMetric(NamedTuple):
    name: str
    title: str
    unit: Unit
    is_additive: bool
    """Whether it is 0 without calls, as a count is. An average then has no value."""
    value: pl.Expr
    volume: pl.Expr | None
    target_field: str | None = None
    report: Summary | None = None
    """None for a live value."""


_WAITING = pl.col("RouterCallsQNow")
LIVE_METRICS = {
    metric.name: metric
    for metric in (
        *(
            AlertMetric(name, title, "count", True, pl.col(column), _WAITING)
            for name, title, column in (
                ("waiting_now", "Calls waiting", "RouterCallsQNow"),
                ("available_now", "Agents available", "Avail"),
                ("not_ready_now", "Agents not ready", "NotReady"),
                ("logged_in_now", "Agents logged in", "LoggedOn"),
            )
        ),
        *(
            AlertMetric(
                name,
                title,
                "seconds",
                True,
                (pl.col(NOW) - pl.col(column)).fill_null(0).clip(0),
                _WAITING,
                target_field,
            )
            for name, title, column, target_field in (
                ("longest_wait_now_s", "Longest current wait", "LongestOnlineQ", "wait_max_s"),
                ("longest_offline_wait_now_s", "Longest offline wait", "LongestOfflineQ", None),
            )
        ),
        *(
            AlertMetric(
                f"service_level_{suffix.lower()}_pct",
                title,
                "percent",
                False,
                pl.col(f"ServiceLevel{suffix}") * 100,
                pl.col(f"ServiceLevelCallsOffered{suffix}"),
                "service_level_pct",
            )
            for suffix, title in (
                ("Half", "Service level this half-hour"),
                ("Today", "Service level today"),
            )
        ),
    )
}


def _list_report_metrics(report: Summary) -> dict[str, AlertMetric]:
    counts = [metric.name for metric in report.metrics if metric.unit == "count"]
    volume_column = OFFERED.name if OFFERED in report.metrics else next(iter(counts), None)
    alert_metrics = {}
    for metric in report.metrics:
        is_sum = metric.method == "formula" and "/" not in metric.formula
        has_target = metric.name in Targets._fields and metric.name != "wait_max_s"
        alert_metrics[metric.name] = AlertMetric(
            *(metric.name, metric.title, metric.unit),
            is_additive=is_sum and metric.unit != "percent" and not metric.required_count,
            value=pl.col(metric.name),
            volume=pl.col(volume_column) if volume_column else None,
            # The target `wait_max_s` is for current waits, and the column for answered ones.
            target_field=metric.name if has_target else None,
            report=report,
        )
    return alert_metrics


def get_metric(name: str, report_name: str) -> AlertMetric:
    supported_reports = {
        report.name: report
        for report in registry.REPORTS.values()
        if isinstance(report, Summary) and TOTAL_BREAKDOWN in report.breakdowns and report.levels
    }
    if not (report := supported_reports.get(registry.get_report(report_name).name)):
        raise MartError(f"A rule can use {', '.join(supported_reports)}, not {report_name}.")
    metrics = _list_report_metrics(report) | LIVE_METRICS
    if metric := metrics.get(name.lower().replace("-", "_")):
        return metric
    raise MartError(
        f"There is no metric {name!r} in {report.name} or the live values."
        f"{format_suggestion(name, metrics)} The metrics are {', '.join(metrics)}."
    )
