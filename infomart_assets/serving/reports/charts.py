"""Converts a Plot to Plotly JSON. Plotly interprets markup in any text, so labels are escaped."""

from collections.abc import Sequence
from datetime import date
from html import escape
from itertools import groupby
from typing import Any

import polars as pl

from infomart_assets.model.core.quality import FINAL
from infomart_assets.serving.reports.result import PERIOD, STATUS, Column, Plot, get_order_column
from infomart_assets.serving.reports.rounding import DISPLAY_DECIMALS, FILE_DECIMALS, round_half_up

Json = dict[str, Any]
_COLOURS = ("#1d5fd1", "#e0793a", "#2a9d8f", "#8a63c9", "#8793a3", "#c9a227")
_WARNINGS = {"provisional": "#e8a838", "gap": "#c22f2f", "overdue": "#c22f2f"}
_SHADES = {False: "rgba(232,168,56,.14)", True: "rgba(194,47,47,.14)"}
_RANKING_SIZE = 10


def build_figures(plots: Sequence[Plot]) -> list[tuple[str, Json]]:
    """Returns the title and figure of each of `plots` that has a figure."""
    return [(plot.title, figure) for plot in plots if (figure := build_figure(plot))]


def build_figure(plot: Plot) -> Json | None:
    """Returns None if `plot` has no values, or is a ranking of fewer than two rows."""
    series = [column for column in plot.series if plot.rows[column.name].count()]
    if not series or (plot.kind == "ranking" and len(plot.rows) < 2):
        return None
    values = pl.concat(plot.rows[column.name].cast(pl.Float64) for column in series)
    size, suffix = _choose_scale(series[0], values.abs().sort().drop_nulls()[-1])
    decimals = DISPLAY_DECIMALS if series[0].unit == "percent" else FILE_DECIMALS
    rows = plot.rows.with_columns(
        round_half_up(pl.col(column.name) / size, decimals) for column in series
    )
    if plot.kind == "heatmap":
        return _build_heatmap(rows, plot.axes, series[0], suffix)
    if plot.kind == "ranking":
        total = pl.sum_horizontal(column.name for column in series)
        rows = rows.sort(total, descending=True, maintain_order=True).head(_RANKING_SIZE).reverse()
    label_axis, value_axis = ("y", "x") if plot.kind == "ranking" else ("x", "y")
    labels = _escape_labels(rows[plot.axes[0]])
    traces = [
        {
            "name": escape(column.title),
            label_axis: labels,
            value_axis: rows[column.name].to_list(),
            "marker": {"color": _get_colour(column, plot.series), "size": 4},
            **(
                {"type": "scatter", "mode": "lines+markers"}
                if plot.kind == "lines"
                else {"type": "bar", "orientation": "v" if label_axis == "x" else "h"}
            ),
        }
        for column in series
    ]
    axis: Json = {"type": "category", "showgrid": False}
    if plot.axes[0] == PERIOD:
        axis |= _build_ticks(labels)
    elif plot.kind == "ranking":
        axis["dtick"] = 1
    layout = {
        f"{label_axis}axis": axis,
        f"{value_axis}axis": {"ticksuffix": suffix, "rangemode": "tozero", "hoverformat": ",.2~f"},
        "barmode": "stack",
        "hovermode": f"{label_axis} unified",
        "showlegend": len(plot.series) > 1,
        "shapes": _build_status_shapes(rows[STATUS]) if STATUS in rows.columns else [],
    }
    return {"data": traces, "layout": layout}


def _get_colour(column: Column, series: Sequence[Column]) -> str:
    return _WARNINGS.get(column.name, _COLOURS[series.index(column) % len(_COLOURS)])


def _choose_scale(column: Column, largest: float) -> tuple[int, str]:
    if column.unit != "seconds":
        return 1, "%" if column.unit == "percent" else ""
    return (3600, " h") if largest > 7200 else (60, " min") if largest > 600 else (1, " s")


def _escape_labels(labels: pl.Series) -> list[str]:
    return [escape(label, quote=False) for label in labels]


def _build_ticks(periods: list[str]) -> Json:
    """Returns at most four ticks, so that their labels fit horizontally on a phone."""
    ticks = periods[:: -(-len(periods) // 4)]
    return {
        "tickvals": ticks,
        "ticktext": [_format_tick(period) for period in ticks],
        "tickangle": 0,
    }


def _format_tick(period: str) -> str:
    if period.count("-") < 2:
        return period
    day, *time = period.split()
    return "<br>".join([*time[:1], f"{date.fromisoformat(day):%d %b}".removeprefix("0")])


def _build_status_shapes(statuses: pl.Series) -> list[Json]:
    """Returns a shaded rectangle for each run of periods that are provisional or have a gap."""
    shapes, start = [], -0.5
    for status, run in groupby(statuses):
        end = start + len(list(run))
        if status != FINAL:
            box = {"x0": start, "x1": end, "y0": 0, "y1": 1, "yref": "paper", "line": {"width": 0}}
            shapes.append({**box, "fillcolor": _SHADES["gap" in status], "layer": "below"})
        start = end
    return shapes


def _build_heatmap(rows: pl.DataFrame, axes: Sequence[str], value: Column, suffix: str) -> Json:
    y_column, x_column = axes
    y, x = (
        rows.sort(get_order_column(name))[name].unique(maintain_order=True)
        for name in (y_column, x_column)
    )
    cells = {(row[0], row[1]): row[2] for row in rows.select(y_column, x_column, value.name).rows()}
    trace = {
        "type": "heatmap",
        "x": _escape_labels(x),
        "y": _escape_labels(y),
        "z": [[cells.get((row, column)) for column in x] for row in y],
        "colorscale": [[0, "#eef3fc"], [1, _COLOURS[0]]],
        "colorbar": {"thickness": 10, "outlinewidth": 0, "ticksuffix": suffix},
        "hovertemplate": "%{y} %{x}: %{z:,}" + f"{suffix}<extra></extra>",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
    }
    axis = {"type": "category", "showgrid": False}
    layout = {"xaxis": axis | {"dtick": 3}, "yaxis": axis | {"autorange": "reversed"}}
    return {"data": [trace], "layout": layout}
