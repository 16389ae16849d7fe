"""The schedule that runs the ETL cycle."""

import math
from collections.abc import Callable

import dagster as dg

from sensors.feeds import REASON_TAG, is_busy


def build_cycle_schedule(
    job: dg.JobDefinition, minutes: int, find_reason: Callable[[bool], str | None]
) -> dg.ScheduleDefinition:
    """`find_reason` takes whether the last cycle failed, and returns why another is needed."""
    # A cron step restarts every hour, so a frequency that does not divide 60 skips some ticks.
    tick_minutes = math.gcd(minutes, 60)

    @dg.schedule(
        job=job,
        cron_schedule=f"*/{tick_minutes} * * * *" if tick_minutes < 60 else "0 * * * *",
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description=f"Every {minutes} min (schedule.etl-frequency), polls the sources and starts"
        " Job_ETLCycle if it has any work.",
    )
    def etl_cycle(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if tick_minutes < minutes and context.scheduled_execution_time.timestamp() // 60 % minutes:
            return dg.SkipReason(f"No cycle is due: one starts every {minutes} minutes.")
        if is_busy(context.instance, job, cooldown_seconds=60 * minutes):
            return dg.SkipReason("A cycle is running, or new data has just started one.")
        last_runs = context.instance.get_runs(dg.RunsFilter(job_name=job.name), limit=1)
        if not (reason := find_reason(any(run.is_failure for run in last_runs))):
            return dg.SkipReason("No source has anything new, and no work is pending.")
        return dg.RunRequest(tags={REASON_TAG: reason})

    return etl_cycle
