"""The job that writes a report to a directory, and a schedule for each configured report."""

import re
from datetime import date, datetime, timedelta

import dagster as dg

from infomart_assets.model.core import settings
from infomart_assets.model.reports.filters import parse_date_range
from infomart_assets.model.reports.options import AT, EVERY, REPORT, SCHEDULES
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.serving.reports import scheduled
from resources.errors import MartError
from resources.options import Options

_OP = "WriteReport"


class ReportConfig(dg.Config):
    section: str
    """Such as report-schedule-daily."""
    day: str = ""
    """Any day of the period to write. Empty for the last period that has ended."""


def build_definitions(options: Options) -> dg.Definitions:
    @dg.op(name=_OP, out=dg.Out(dg.Nothing))
    def write(context: dg.OpExecutionContext, config: ReportConfig, infomart: MartResource) -> None:
        with infomart.open_mart() as mart:
            if config.section not in mart.options.list_sections(SCHEDULES):
                raise MartError(f"The options have no schedule [{config.section}].")
            today = datetime.now(mart.zone).date()
            last = scheduled.get_previous_period_end(mart.options, config.section, today)
            day: date = parse_date_range(config.day)[0] if config.day else last
            path = scheduled.write_report(mart, config.section, day)
        context.add_output_metadata({"path": dg.MetadataValue.path(path)})

    @dg.job(name=f"Job_{_OP}", description="Writes a scheduled report to its directory.")
    def job() -> None:
        write()

    schedules = [
        _build_schedule(job, options, section) for section in options.list_sections(SCHEDULES)
    ]
    return dg.Definitions(jobs=[job], schedules=schedules)


def _build_schedule(job: dg.JobDefinition, options: Options, section: str) -> dg.ScheduleDefinition:
    (hour, minute), every = options.get(AT, section), options.get(EVERY, section)

    # It ticks daily, since cron knows nothing of the calendar's weeks and fiscal months.
    def evaluate_tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        today = context.scheduled_execution_time.date()
        last = scheduled.get_previous_period_end(options, section, today)
        if last != today - timedelta(days=1):
            return dg.SkipReason(f"The {every} has not ended.")
        config = ReportConfig(section=section, day=str(last))
        return dg.RunRequest(run_config=dg.RunConfig({_OP: config}))

    return dg.ScheduleDefinition(
        name=re.sub("[^A-Za-z0-9]", "_", section),
        description=f"Writes {options.get(REPORT, section)} after each {every}.",
        job=job,
        cron_schedule=f"{minute} {hour} * * *",
        execution_timezone=options.get(settings.TIME_ZONE).key,
        execution_fn=evaluate_tick,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
