"""The reports that have a page of their own: the overview, and one agent's scorecard."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters
from infomart_assets.runtime.queue_targets import read_offline_media
from infomart_assets.serving.reports import charts, registry
from infomart_assets.serving.reports.formatting import format_date_range, format_value
from infomart_assets.serving.reports.links import build_report_url
from infomart_assets.serving.reports.metrics import OFFERED
from infomart_assets.serving.reports.missed_intervals import LATE, MissedIntervals
from infomart_assets.serving.reports.previous_period import (
    get_previous_column,
    shift_to_previous_period,
)
from infomart_assets.serving.reports.queue_overview import QueueOverview
from infomart_assets.serving.reports.result import Report, Result, Row, Unit
from infomart_assets.serving.reports.rounding import DISPLAY_DECIMALS, round_value
from infomart_assets.serving.reports.row_selection import read_page
from infomart_assets.serving.reports.scorecard import TOTAL_METRICS, AgentScorecard
from infomart_assets.serving.reports.target_checks import get_target_column

_WORST_INTERVAL_COUNT = 10
_AGENT_REPORTS = ("interactions", "transfers", "logins", "not-ready-reasons")
_QUEUE_REPORTS = ("abandoned-calls", "queue-summary", "interactions")


def select_page(mart: Mart, context: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the template of a report page's `context`, and the values to render it with."""
    report, result = context["report"], context["result"]
    if report.name == QueueOverview.name:
        template, values = "overview/overview.html", _build_overview_values(mart, result)
        values |= {"headline": context["total"], "headline_result": result, "headline_media": None}
        values |= _build_online_headline(mart, result)
        comparisons = (get_previous_column(""), get_target_column(""))
        for name in ("columns", "defined_columns"):
            values[name] = [
                column for column in context[name] if not column.name.startswith(comparisons)
            ]
    elif report.name == AgentScorecard.name and _is_for_one_agent(result.filters):
        template, values = "overview/scorecard.html", _build_scorecard_values(mart, result)
    else:
        return "reports/report.html", dict(context)
    previous = shift_to_previous_period(result.filters)
    assert previous.first and previous.last
    return template, {
        **context,
        **values,
        "previous_range": format_date_range(previous.first, previous.last),
        "format_change": format_change,
    }


def format_change(current: float | None, previous: float | None, unit: Unit) -> str:
    """Returns the difference with an arrow. That of two percentages is in points."""
    if current is None or previous is None:
        return ""
    # The difference is that of the displayed values, so that the three agree.
    decimals = DISPLAY_DECIMALS if unit == "percent" else 0
    change = round_value(current, decimals) - round_value(previous, decimals)
    amount = format_value(abs(change), unit).replace("%", " pts")
    return f"{'▲' if change > 0 else '▼'} {amount}" if change else "no change"


def _is_for_one_agent(filters: Filters) -> bool:
    return len(filters.names.get("agent", ())) == 1 and filters.by in (None, "agent")


def _list_links(names: tuple[str, ...], filters: Filters) -> list[tuple[Report, str]]:
    return [(registry.get_report(name), build_report_url(name, filters)) for name in names]


def _build_overview_values(mart: Mart, result: Result) -> dict[str, Any]:
    filters = replace(result.filters, sort=None, search=None)
    worst_first = replace(filters, sort=f"-{LATE.name}")
    intervals = registry.run_report(mart, MissedIntervals.name, worst_first)
    page = read_page(intervals.iter_parts(), 1)

    def build_interval_link(row: Row, name: str) -> str | None:
        """Of several `back` parameters, the last applies."""
        link = intervals.build_link(row, name)
        return (
            link and f"{link}&{urlencode({'back': build_report_url(QueueOverview.name, filters)})}"
        )

    return {
        "intervals": replace(intervals, build_link=build_interval_link),
        "interval_rows": page.rows.head(_WORST_INTERVAL_COUNT).to_dicts(),
        "interval_count": page.row_count,
        "intervals_url": build_report_url(MissedIntervals.name, worst_first),
        "related_links": [
            *_list_links(_QUEUE_REPORTS, filters),
            *_list_links((AgentScorecard.name,), Filters(filters.first, filters.last)),
        ],
    }


def _build_online_headline(mart: Mart, result: Result) -> dict[str, Any]:
    """Returns the headline and charts without offline media, if the rows have both kinds.

    An e-mail's wait of hours would otherwise dominate the speed of answer and the service level.
    """
    media = set(pl.concat(result.iter_parts()).drop_nulls(OFFERED.name)["medium"])
    online_media = sorted(media - {*read_offline_media(mart.lake.take_snapshot())})
    if result.filters.search or len(online_media) in (0, len(media)):
        return {}
    filters = replace(result.filters, names={**result.filters.names, "medium": online_media})
    online_result = registry.run_report(mart, QueueOverview.name, filters)
    overview = online_result.build_overview()
    return {
        "headline": overview.total,
        "headline_result": online_result,
        "headline_media": online_media,
        "charts": charts.build_figures(overview.plots),
    }


def _build_scorecard_values(mart: Mart, result: Result) -> dict[str, Any]:
    filters = replace(result.filters, sort=None, search=None, by=None)
    other_names = {kind: names for kind, names in filters.names.items() if kind != "agent"}

    def read_rows(filters: Filters) -> pl.DataFrame:
        return pl.concat(registry.run_report(mart, AgentScorecard.name, filters).iter_parts())

    def index_by_medium(filters: Filters) -> dict[str, Any]:
        rows = read_rows(replace(filters, by="medium"))
        return rows.rows_by_key("medium", named=True, unique=True)

    teams = read_rows(replace(filters, by="team"))["team"].unique().sort()
    team_names = teams.filter(~teams.is_in(["(none)", "(unknown)"])).to_list()
    benchmarks = {}
    if team_names:
        team_filters = replace(filters, names={**other_names, "group": team_names})
        benchmarks[", ".join(team_names)] = index_by_medium(team_filters)
    benchmarks["All agents"] = index_by_medium(replace(filters, names=other_names))
    return {
        "agent_rows": read_rows(filters).to_dicts(),
        "previous_rows": index_by_medium(shift_to_previous_period(filters)),
        "benchmarks": benchmarks,
        "total_metrics": TOTAL_METRICS,
        "all_agents_url": build_report_url(
            AgentScorecard.name, replace(filters, names=other_names)
        ),
        "related_links": _list_links(_AGENT_REPORTS, filters),
    }
