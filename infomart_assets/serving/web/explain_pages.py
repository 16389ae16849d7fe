"""The pages that explain an aggregate value and trace an interaction."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

import polars as pl
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute

from infomart_assets.serving.access.scope import FULL_ACCESS
from infomart_assets.serving.explain.base_explanation import PAGE_ROWS, Explanation
from infomart_assets.serving.explain.explanation import open_explanation
from infomart_assets.serving.explain.interaction_search import find_interactions
from infomart_assets.serving.explain.source_rows import SourceRows, read_source_rows
from infomart_assets.serving.explain.timeline import (
    build_timeline,
    describe_interactions,
    format_duration,
)
from infomart_assets.serving.output import write_result
from infomart_assets.serving.web.routes import Rule, ScopedRoute, get_scope, log_request, open_mart
from infomart_assets.serving.web.templating import render_template
from resources.errors import MartError
from resources.windows import DAY

_DOWNLOADS = {"csv": "CSV", "xlsx": "Excel"}
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200)
_MAX_TICKS = 5
_HIDDEN_SOURCE_ROWS = SourceRows({}, "Source rows are shown only to users with full access.")


def build_routes() -> list[BaseRoute]:
    return [
        ScopedRoute("/explain", _render_explanation, Rule.SCOPED),
        ScopedRoute("/trace", _render_trace, Rule.SCOPED),
    ]


def _render_explanation(request: Request) -> Response:
    parameters = request.query_params
    page, file_format = parameters.get("page", "1"), parameters.get("format")
    if not re.fullmatch("[1-9][0-9]{0,8}", page):
        raise MartError("A page is a whole number from 1.")
    if file_format and file_format not in _DOWNLOADS:
        raise MartError(f"The format must be {' or '.join(_DOWNLOADS)}.")
    pairs = [pair for pair in parameters.multi_items() if pair[0] not in ("page", "format")]
    with open_explanation(open_mart(request), pairs) as explanation:
        if file_format:
            return _download_rows(explanation, file_format)
        return render_template(
            request,
            "explain/explain.html",
            explanation=explanation,
            rows=pl.DataFrame(explanation.query_rows(int(page)).pl()),
            page=int(page),
            skipped=(int(page) - 1) * PAGE_ROWS,
            address=f"/explain?{urlencode(pairs)}",
            downloads=_DOWNLOADS,
        )


def _download_rows(explanation: Explanation[Any], file_format: str) -> Response:
    """Serves a temporary file, so that memory use does not grow with the row count."""
    cell, directory = explanation.cell, TemporaryDirectory()
    path = Path(directory.name, f"{cell.table.name}-{cell.measure.name}.{file_format}")
    write_result(explanation.query_rows(), file_format, path)
    return FileResponse(path, filename=path.name, background=BackgroundTask(directory.cleanup))


def _render_trace(request: Request) -> Response:
    text, by, at = (request.query_params.get(name, "").strip() for name in ("id", "by", "at"))
    if not text:
        return render_template(request, "explain/search.html", interactions=None, note=None)
    mart = open_mart(request)
    snapshot = mart.lake.take_snapshot()
    result = find_interactions(mart, snapshot, text, by, at)
    interactions = describe_interactions(mart, snapshot, result.interactions)
    log_request(request, "trace", [row["INTERACTION_ID"] for row in interactions])
    if len(interactions) != 1:
        return render_template(
            request, "explain/search.html", interactions=interactions, note=result.note
        )
    trace = build_timeline(snapshot, interactions[0])
    return render_template(
        request,
        "explain/trace.html",
        story=trace,
        note=result.note,
        zone=mart.zone,
        ticks=_compute_ticks(trace.window.seconds),
        duration=format_duration,
        sources=read_source_rows(mart, snapshot, trace)
        if get_scope(request) == FULL_ACCESS
        else _HIDDEN_SOURCE_ROWS,
    )


def _compute_ticks(seconds: int) -> range:
    """Returns axis ticks at round numbers of seconds, leaving space for the last label."""
    whole_days = (seconds // _MAX_TICKS // DAY + 1) * DAY
    step = next(
        (interval for interval in _TICK_SECONDS if interval * _MAX_TICKS > seconds), whole_days
    )
    return range(0, seconds * 9 // 10 + 1, step)
