"""The reports by name, and the validation of their filters and options."""

from dataclasses import replace

from infomart_assets.mart import Mart
from infomart_assets.model.core.opening_hours import has_opening_hours
from infomart_assets.model.reports import options as reporting
from infomart_assets.model.reports.filters import Filters
from infomart_assets.serving.reports import stock
from infomart_assets.serving.reports.backlog import TaskBacklog
from infomart_assets.serving.reports.filters import check_applies
from infomart_assets.serving.reports.health import DataHealth
from infomart_assets.serving.reports.lists.abandoned_calls import ABANDONED_CALLS
from infomart_assets.serving.reports.lists.agent_activity import LOGINS
from infomart_assets.serving.reports.lists.interactions import INTERACTIONS
from infomart_assets.serving.reports.lists.open_tasks import OpenTasks
from infomart_assets.serving.reports.lists.transfers import TRANSFERS
from infomart_assets.serving.reports.missed_intervals import MissedIntervals
from infomart_assets.serving.reports.planning.accuracy import ForecastAccuracy
from infomart_assets.serving.reports.planning.coverage import StaffingCoverage
from infomart_assets.serving.reports.queue_overview import QueueOverview
from infomart_assets.serving.reports.resolution import FIRST_CONTACT_RESOLUTION
from infomart_assets.serving.reports.result import Report, Result
from infomart_assets.serving.reports.row_selection import select_rows
from infomart_assets.serving.reports.scorecard import AgentScorecard
from resources.errors import MartError
from resources.options import Options, format_suggestion

SECTIONS: dict[str, tuple[Report, ...]] = {
    "Queues": (
        *(QueueOverview(), MissedIntervals(), stock.QUEUE_SUMMARY, stock.TRAFFIC),
        *(stock.SPEED_OF_ACCEPT, stock.ABANDON_DELAY),
    ),
    "Agents": (
        *(AgentScorecard(), stock.AGENT_UTILIZATION, stock.AGENT_STATES),
        *(stock.NOT_READY_REASONS, stock.AGENT_CONDUCT, LOGINS),
    ),
    "Contacts": (
        *(INTERACTIONS, ABANDONED_CALLS, TRANSFERS, FIRST_CONTACT_RESOLUTION),
        *(stock.BUSINESS_RESULTS, stock.CAMPAIGN_SUMMARY),
    ),
    "Planning": (ForecastAccuracy(), StaffingCoverage(), stock.WORKFORCE_EXPORT),
    "Tasks": (TaskBacklog(), OpenTasks()),
    "Data": (DataHealth(),),
}
"""The reports under the headings of the pages' navigation."""
REPORTS = {report.name: report for reports in SECTIONS.values() for report in reports}


def get_report(name: str) -> Report:
    if report := REPORTS.get(name.lower().replace("_", "-")):
        return report
    hint = format_suggestion(name, REPORTS) or f" There are {', '.join(REPORTS)}."
    raise MartError(f"There is no report {name!r}.{hint}")


def run_report(mart: Mart, name: str, filters: Filters) -> Result:
    report = get_report(name)
    _check_filters(report, mart.options, filters)
    return select_rows(report.run(mart, replace(filters, sort=None, search=None)), filters)


def _check_filters(report: Report, options: Options, filters: Filters) -> None:
    for kind in filters.names:
        check_applies(kind, report.get_filter_kinds(options), report.name)
    for label, value, allowed in (
        ("level", filters.level, report.levels),
        ("breakdown", filters.by, list(report.breakdowns)),
        ("hours", filters.hours, report.hours),
    ):
        if value and value not in allowed:
            others = f", only {', '.join(allowed)}" if allowed else ""
            raise MartError(f"{report.name} has no {label} {value!r}{others}.")
    if filters.hours and not has_opening_hours(options):
        raise MartError(
            "The mart has no opening hours. Set them, as in:"
            ' infomart option set opening-hours.hours "Mon-Fri 08:00-18:00"'
        )


def check_option(options: Options, section: str, name: str, value: str) -> None:
    """Rejects an option `value` that would make a report fail when it next runs."""
    if options.find(section, name) not in reporting.SUBJECT.options:
        return
    changed = Options(options.declared, options.configured)
    changed.set(section, name, value)
    if section in changed.list_sections(reporting.SCHEDULES):
        reporting.parse_schedule_name(section)
        report = get_report(changed.get(reporting.REPORT, section))
        _check_filters(report, changed, changed.get(reporting.FILTERS, section))
        return
    for summary in stock.SUMMARIES:
        summary.check_formulas(changed)
