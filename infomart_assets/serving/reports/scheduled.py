"""Writes the report file of a [report-schedule-NAME] section, and enqueues its delivery."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from infomart_assets.mart import Mart
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.reports.options import (
    EVERY,
    FILTERS,
    FORMAT,
    NOTIFY,
    OUTPUT_DIRECTORY,
    REPORT,
    parse_schedule_name,
)
from infomart_assets.serving.delivery.destinations import list_destinations
from infomart_assets.serving.delivery.history import enqueue_message
from infomart_assets.serving.delivery.message import Message, build_page_url
from infomart_assets.serving.reports import export, registry
from infomart_assets.serving.reports.formatting import format_date_range, format_value
from infomart_assets.serving.reports.result import Report, Result
from resources.options import Options
from resources.windows import get_days_window


def list_period_days(options: Options, section: str, day: date) -> list[date]:
    """Returns the days of the period of `section` (week, month, ...) that contains `day`."""
    calendar = Calendar.from_options(options)
    window = get_days_window(day, day, calendar.zone)
    return calendar.align_to_periods(window, options.get(EVERY, section).upper()).list_local_days(
        calendar.zone
    )


def get_previous_period_end(options: Options, section: str, today: date) -> date:
    return list_period_days(options, section, today)[0] - timedelta(days=1)


def write_report(mart: Mart, section: str, day: date) -> Path:
    """Writes the report for the period that contains `day`, replacing any earlier file."""
    options, days = mart.options, list_period_days(mart.options, section, day)
    report, kind = registry.get_report(options.get(REPORT, section)), options.get(FORMAT, section)
    filters = replace(options.get(FILTERS, section), first=days[0], last=days[-1])
    result = registry.run_report(mart, report.name, filters)
    output_directory = mart.home / Path(options.get(OUTPUT_DIRECTORY, section)).expanduser()
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / export.build_file_name(parse_schedule_name(section), result, kind)
    export.save_report(mart, report, result, kind, path)
    if channel_names := options.get(NOTIFY, section):
        destinations = list_destinations(options, channel_names)
        period = format_date_range(days[0], days[-1])
        message = _build_message(options, section, report, result, period, path)
        with mart.control.begin() as connection:
            enqueue_message(connection, message, destinations)
    return path


def _build_message(
    options: Options, section: str, report: Report, result: Result, period: str, path: Path
) -> Message:
    total, name = result.build_overview().total or {}, parse_schedule_name(section)
    figures = {
        column.title: format_value(total[column.name], column.unit)
        for column in result.headlines
        if total.get(column.name) is not None
    }
    if scope := ", ".join(value for _, value in result.filters.named_pairs):
        figures["Limited to"] = scope
    notes = [*result.notes, *([] if total or not result.headlines else [result.empty_message])]
    figures |= {f"Note {number}": note for number, note in enumerate(notes, 1)}
    page_path, pairs = f"/reports/{report.name}", result.filters.pairs
    return Message(
        kind="report",
        topic=section,
        title=f"{report.title} ({name}), {period}",
        figures=figures,
        link=build_page_url(options, page_path, pairs),
        fields={"schedule": name, "report": report.name},
        attachment_path=str(path),
        download_link=build_page_url(options, page_path + path.suffix, pairs),
    )
