"""Jobs that start by cron or on another's success."""

import json
from collections.abc import Callable

import dagster as dg

from sensors.feeds import is_busy

Links = list[tuple[dg.JobDefinition, dg.JobDefinition]]
"""Pairs of a job and the job that starts when it succeeds."""


def build_chain_schedule(
    job: dg.JobDefinition, cron: str, zone: str, links: Links, is_enabled: Callable[[], bool]
) -> dg.ScheduleDefinition:
    chain = [job]
    for member in chain:
        chain += [later for earlier, later in links if earlier is member]

    def evaluate_tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if not is_enabled():
            return dg.SkipReason("The mart has nothing for this job.")
        if any(is_busy(context.instance, member) for member in chain):
            return dg.SkipReason("The chain that it started before is still running.")
        return dg.RunRequest()

    return dg.ScheduleDefinition(
        name=job.name.removeprefix("Job_").lower(),
        description=f"Starts the task jobs {', '.join(member.name for member in chain)}, each"
        " after the one before it, if the mart has tasks.",
        job=job,
        cron_schedule=cron,
        execution_timezone=zone,
        execution_fn=evaluate_tick,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def build_chain_sensor(name: str, links: Links) -> dg.SensorDefinition:
    """A run status sensor would ignore the runs that succeeded before its first tick."""

    @dg.sensor(
        name=name,
        jobs=[later for _, later in links],
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="When a task job succeeds, starts the jobs that [iwd-schedule] puts after it.",
    )
    def request_next_jobs(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        previous_run_ids = json.loads(context.cursor or "{}")
        run_ids = {
            earlier.name: run_id
            for earlier, _ in links
            for run_id in context.instance.get_run_ids(
                dg.RunsFilter(job_name=earlier.name, statuses=[dg.DagsterRunStatus.SUCCESS]),
                limit=1,
            )
        }
        requests = [
            dg.RunRequest(f"{run_id}/{later.name}", job_name=later.name)
            for earlier, later in links
            if (run_id := run_ids.get(earlier.name))
            not in (None, previous_run_ids.get(earlier.name))
        ]
        return dg.SensorResult(requests, cursor=json.dumps(run_ids))

    return request_next_jobs
