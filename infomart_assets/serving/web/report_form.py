"""The values of the filter form and of the heading that report pages share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from infomart_assets.mart import Mart
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.opening_hours import has_opening_hours
from infomart_assets.model.reports.filters import Filters
from infomart_assets.serving.reports.date_presets import build_date_presets
from infomart_assets.serving.reports.filters import list_choices
from infomart_assets.serving.reports.formatting import format_date_range
from infomart_assets.serving.reports.links import build_report_url
from infomart_assets.serving.reports.result import Report


def build_form_context(
    mart: Mart,
    report: Report,
    filters: Filters,
    pairs: Iterable[tuple[str, str]] | None = None,
) -> dict[str, Any]:
    """Returns the values for `reports/filters.html` and `reports/heading.html`.

    The form shows `filters`, or `pairs` if the request's parameters are invalid.
    """
    form_values: dict[str, list[str]] = {}
    for name, value in filters.pairs if pairs is None else pairs:
        form_values.setdefault(name, []).append(value)
    snapshot = mart.lake.take_snapshot()
    choices = {
        kind: list_choices(snapshot, lookup)
        for kind, lookup in report.get_filter_kinds(mart.options).items()
    }
    presets = {
        "Latest data": (None, None),
        **build_date_presets(Calendar.from_options(mart.options), datetime.now(mart.zone).date()),
    }
    return {
        "report": report,
        "filters": filters,
        "zone": mart.zone.key,
        "has_opening_hours": has_opening_hours(mart.options),
        "form_values": form_values,
        "choices": choices,
        "presets": {
            label: build_report_url(report.name, replace(filters, first=first, last=last))
            for label, (first, last) in presets.items()
        },
        "date_range": filters.first
        and filters.last
        and format_date_range(filters.first, filters.last),
        "filter_descriptions": _describe_filters(filters, choices),
    }


def _describe_filters(filters: Filters, choices: Mapping[str, Mapping[str, str]]) -> list[str]:
    values = {
        "Level": filters.level,
        "Rows by": filters.by and filters.by.replace("-", " "),
        "Hours": filters.hours,
        **{
            kind.capitalize(): ", ".join(choices.get(kind, {}).get(name, name) for name in names)
            for kind, names in filters.names.items()
        },
    }
    return [f"{label}: {value}" for label, value in values.items() if value]
