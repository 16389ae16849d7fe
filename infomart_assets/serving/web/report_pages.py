"""The reports as web pages and as downloads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import BaseRoute

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.model.reports.options import FORMATS
from infomart_assets.serving.reports import charts, export, registry
from infomart_assets.serving.reports.formatting import format_value
from infomart_assets.serving.reports.links import build_report_url
from infomart_assets.serving.reports.result import (
    PERIOD,
    STATUS,
    UTC_START,
    Column,
    Report,
    Result,
    Row,
)
from infomart_assets.serving.reports.row_selection import PAGE_ROWS, read_page
from infomart_assets.serving.web.overview_pages import select_page
from infomart_assets.serving.web.report_form import build_form_context
from infomart_assets.serving.web.routes import Rule, ScopedRoute, open_mart
from infomart_assets.serving.web.templating import render_template
from resources.errors import MartError, ScopeError
from resources.options import make_integer_parser

_PINNED_COLUMNS = ("agent", "queue", "team", "group", "campaign", "process")
"""The first of these that a table has stays in view while the table scrolls sideways."""


def build_routes() -> list[BaseRoute]:
    return [
        ScopedRoute("/reports", _render_index, Rule.SCOPED),
        ScopedRoute("/reports/plotly.min.js", _serve_plotly, Rule.SCOPED),
        ScopedRoute("/reports/{name}.{kind}", _download_report, Rule.SCOPED),
        ScopedRoute("/reports/{name}", _render_report, Rule.SCOPED),
    ]


def _render_index(request: Request) -> Response:
    return render_template(request, "reports/index.html", sections=registry.SECTIONS)


def _serve_plotly(_: Request) -> Response:
    script = files("plotly") / "package_data" / "plotly.min.js"
    return FileResponse(str(script), headers={"Cache-Control": "private, max-age=86400"})


def _get_report(request: Request) -> Report:
    if request.path_params["name"] not in registry.REPORTS:
        raise HTTPException(404)
    return registry.REPORTS[request.path_params["name"]]


def _parse_filters(request: Request) -> Filters:
    return Filters.parse(pair for pair in request.query_params.multi_items() if pair[0] != "page")


def _download_report(request: Request) -> Response:
    report, kind, mart = _get_report(request), request.path_params["kind"], open_mart(request)
    if kind not in FORMATS:
        raise HTTPException(404)
    result = registry.run_report(mart, report.name, _parse_filters(request))
    directory = TemporaryDirectory()
    path = Path(directory.name) / export.build_file_name(report.name, result, kind)
    export.save_report(mart, report, result, kind, path)
    return FileResponse(path, filename=path.name, background=BackgroundTask(directory.cleanup))


def _render_report(request: Request) -> Response:
    report, mart = _get_report(request), open_mart(request)
    try:
        return _render_result(request, mart, report)
    except MartError as error:
        pairs = [pair for pair in request.query_params.multi_items() if pair[1]]
        return render_template(
            request,
            "reports/invalid.html",
            status_code=403 if isinstance(error, ScopeError) else 400,
            message=str(error),
            tabs=_build_tabs(mart, report, Filters()),
            **build_form_context(mart, report, Filters(), pairs),
        )


def _render_result(request: Request, mart: Mart, report: Report) -> Response:
    filters = _parse_filters(request)
    if not all(value for _, value in request.query_params.multi_items()):
        # The form also sends the fields that were left empty.
        return RedirectResponse(build_report_url(report.name, filters), 303)
    try:
        page_number = make_integer_parser(1)(request.query_params.get("page", "1"))
    except ValueError as error:
        raise MartError(f"Wrong page: {error}") from None
    result = registry.run_report(mart, report.name, filters)
    overview = result.build_overview()
    columns = overview.select_columns(result.columns)
    context = dict(
        result=result,
        total=overview.total,
        captions=overview.captions,
        charts=charts.build_figures(overview.plots),
        defined_columns=[*columns, *result.headlines],
        downloads={
            kind: build_report_url(report.name, result.filters, f".{kind}") for kind in FORMATS
        },
        tabs=_build_tabs(mart, report, filters),
        retained_pairs=_list_retained_pairs(result),
        shown=format_value,
        **build_form_context(mart, report, result.filters),
        **_build_table_context(result, columns, overview.total or {}, page_number),
    )
    template, context = select_page(mart, context)
    return render_template(request, template, **context)


def _build_table_context(
    result: Result, all_columns: Sequence[Column], total: Row, page_number: int
) -> dict[str, Any]:
    """Returns the values for `reports/table.html`."""
    filters, page = result.filters, read_page(result.iter_parts(), page_number)
    columns = [column for column in all_columns if column.name not in (STATUS, UTC_START)]
    labels = {column.name: column for column in columns if column.unit == "text"}
    pinned_names = [name for name in _PINNED_COLUMNS if name in labels]
    # With one queue or agent, the period distinguishes the rows.
    if PERIOD in labels and len(page.rows):
        pinned_names = [name for name in pinned_names if page.rows[name].n_unique() > 1]
    is_summary = any(column.name in total for column in columns)
    last_page = max(1, -(-page.row_count // PAGE_ROWS))
    page_links = [
        (label, relation, _build_table_url(filters, number) if number != page_number else None)
        for label, relation, number in (
            ("First", "first", 1),
            ("Previous", "prev", max(1, min(page_number - 1, last_page))),
            ("Next", "next", max(page_number, min(page_number + 1, last_page))),
            ("Last", "last", last_page),
        )
    ]
    return {
        "columns": columns,
        "pinned_column": labels[pinned_names[0]]
        if pinned_names and is_summary
        else next(iter(labels.values()), None),
        "has_total_row": is_summary and columns[0].unit == "text",
        "rows": page.rows.to_dicts(),
        "row_count": page.row_count,
        "first_row": (page_number - 1) * PAGE_ROWS + 1,
        "page_links": page_links if max(page_number, last_page) > 1 else [],
        "sort_urls": {column.name: _build_sort_url(filters, column) for column in columns},
        "unsearched_url": _build_table_url(replace(filters, search=None)),
    }


def _build_table_url(filters: Filters, page_number: int = 1, fragment: str = "rows") -> str:
    page_pairs = [("page", page_number)] if page_number > 1 else []
    return f"?{urlencode([*filters.pairs, *page_pairs])}#{fragment}"


def _build_sort_url(filters: Filters, column: Column) -> str:
    """Sorts text ascending and numbers descending, or reverses the current order of `column`.

    The fragment returns the keyboard focus to the column's heading.
    """
    orders = [column.name, f"-{column.name}"][:: 1 if column.unit == "text" else -1]
    sort = orders[filters.sort == orders[0]]
    return _build_table_url(replace(filters, sort=sort), fragment=f"sort-{column.name}")


def _list_retained_pairs(result: Result) -> list[tuple[str, str]]:
    """Returns the parameters that the filter form resubmits.

    A sort by a label is omitted, since another level or breakdown may not have that column.
    """
    numbers = [column.name for column in result.columns if column.unit != "text"]
    return [
        (name, value)
        for name, value in result.filters.pairs
        if name == "search" or (name == "sort" and value.removeprefix("-") in numbers)
    ]


def _build_tabs(mart: Mart, report: Report, filters: Filters) -> dict[str, dict[str, str]]:
    """Returns the URL of each report with `filters`, by section and report name."""
    kinds = report.get_filter_kinds(mart.options)
    return {
        section: {
            other.name: build_report_url(
                other.name, _transfer_filters(filters, kinds, other.get_filter_kinds(mart.options))
            )
            for other in reports
        }
        for section, reports in registry.SECTIONS.items()
    }


def _transfer_filters(
    filters: Filters, source: Mapping[str, NameLookup], target: Mapping[str, NameLookup]
) -> Filters:
    """Returns the dates and names of `filters` that also apply to the `target` report."""
    names = {
        kind: values for kind, values in filters.names.items() if target.get(kind) is source[kind]
    }
    return Filters(filters.first, filters.last, names=names)
