"""The agent scorecard: handling, conduct and time in states, in one row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Literal

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.serving.reports.links import build_report_url
from infomart_assets.serving.reports.periods import STATUS_COLUMN
from infomart_assets.serving.reports.resolution import FIRST_CONTACT_RESOLUTION
from infomart_assets.serving.reports.result import STATUS, Overview, Result, Row
from infomart_assets.serving.reports.stock import AGENT_CONDUCT, AGENT_STATES, AGENT_UTILIZATION
from infomart_assets.serving.reports.summary import Summary
from resources.options import Options

_NAME = "agent-scorecard"
_TITLES = {"short_pct": "Short talks", "resolution_pending": "Resolution pending"}
"""For the metrics whose titles are unclear outside their own report."""


def _select_metrics(reports: Sequence[Summary], names: str) -> Summary:
    """Returns the first of `reports` with the metrics `names`, which any of them may declare."""
    metrics = {metric.name: metric for report in reports for metric in report.metrics}
    selected = [
        metrics[name]._replace(title=_TITLES.get(name, metrics[name].title))
        for name in names.split()
    ]
    return replace(
        reports[0],
        name=_NAME,
        metrics=selected,
        headlines=(),
        charts=(),
        levels=(),
        by_queue=None,
        days=FIRST_CONTACT_RESOLUTION.days,
    )


_HANDLING = _select_metrics(
    [AGENT_UTILIZATION, AGENT_CONDUCT],
    "accepted aht_s talk_avg_s hold_avg_s wrap_avg_s transferred_pct rejected short_pct",
)
_STATES = _select_metrics([AGENT_STATES], "logged_in_s occupancy_pct not_ready_pct")
_RESOLUTION = _select_metrics([FIRST_CONTACT_RESOLUTION], "resolved_pct resolution_pending")
_SECTIONS = (_HANDLING, _STATES, _RESOLUTION)
TOTAL_METRICS = ("accepted", "rejected", "logged_in_s", "resolution_pending")
"""The metrics that are sums, so that an agent's cannot be compared with a team's."""


class AgentScorecard:
    name, title = _NAME, "Agent scorecard"
    summary = "Each agent's handling, conduct, time and resolution in one place."
    levels: Sequence[str] = ()
    hours: Sequence[str] = ()
    breakdowns: Mapping[str, object] = MappingProxyType(dict.fromkeys(("agent", "team", "medium")))

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return _HANDLING.get_filter_kinds(options)

    def run(self, mart: Mart, filters: Filters) -> Result:
        handling = _HANDLING.run(mart, replace(filters, by=filters.by or "agent"))
        sections = [handling, *(section.run(mart, handling.filters) for section in _SECTIONS[1:])]
        label_columns = [
            column for column in handling.columns if column.unit == "text" and column.name != STATUS
        ]
        labels = [column.name for column in label_columns]

        def compute_rows() -> pl.DataFrame:
            rows = next(handling.iter_parts())
            for section, result in zip(_SECTIONS[1:], sections[1:], strict=True):
                section_rows = next(result.iter_parts()).select(
                    *labels, STATUS, *(metric.name for metric in section.metrics)
                )
                # Resolution also has rows for the contacts that no agent answered.
                how: Literal["left", "full"] = "left" if section is _RESOLUTION else "full"
                rows = rows.join(section_rows, labels, how, coalesce=True)
                rows = rows.with_columns(pl.coalesce(STATUS, f"{STATUS}_right")).drop(
                    f"{STATUS}_right"
                )
            return rows.sort(pl.col(labels).str.to_lowercase(), *labels)

        def build_overview() -> Overview:
            totals = [result.build_overview().total or {} for result in reversed(sections)]
            return Overview({key: row[key] for row in totals for key in row} or None, [])

        def build_link(row: Row, name: str) -> str | None:
            # An agent who only has states lacks the keys that the links of `handling` use.
            if name != "agent" or row["accepted"] is not None:
                return handling.build_link(row, name)
            names = {**handling.filters.names, "agent": [row["agent"]]}
            return build_report_url(self.name, replace(handling.filters, names=names, by=None))

        metric_columns = [
            column for result in sections for column in result.columns if column.unit != "text"
        ]
        return Result(
            replace(handling.filters, by=filters.by),
            [*label_columns, *metric_columns, STATUS_COLUMN],
            lambda: iter([compute_rows()]),
            build_overview,
            list(dict.fromkeys(note for result in sections for note in result.notes)),
            build_link,
            empty_message=handling.empty_message,
        )
