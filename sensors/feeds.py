"""The sensor that starts a cycle when a source has new rows."""

import time
from collections.abc import Callable

import dagster as dg

REASON_TAG = "infomart/reason"


def is_busy(instance: dg.DagsterInstance, job: dg.JobDefinition, cooldown_seconds: int = 0) -> bool:
    """Returns whether `job` is running, or the sensor started it within `cooldown_seconds`."""
    records = instance.get_run_records(dg.RunsFilter(job_name=job.name), limit=1)
    return any(
        not record.dagster_run.is_finished
        or (
            REASON_TAG in record.dagster_run.tags
            and "dagster/schedule_name" not in record.dagster_run.tags
            and time.time() - record.create_timestamp.timestamp() < cooldown_seconds
        )
        for record in records
    )


def build_change_sensor(
    job: dg.JobDefinition,
    interval_seconds: int,
    list_changed_sources: Callable[[], list[str]],
    has_pending_work: Callable[[], bool],
) -> dg.SensorDefinition:
    @dg.sensor(
        job=job,
        minimum_interval_seconds=interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Starts Job_ETLCycle as soon as a source has new or late rows, and retries once"
        " the work of a run that failed.",
    )
    def source_news(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if is_busy(context.instance, job):
            return dg.SkipReason("A cycle is running.")
        if names := list_changed_sources():
            return dg.RunRequest(tags={REASON_TAG: f"rows in {', '.join(names)}"})
        latest = context.instance.get_runs(limit=1)
        # A retry that fails too is left to the schedule.
        has_failed = any(run.is_failure and run.tags.get(REASON_TAG) != "retry" for run in latest)
        if has_failed and has_pending_work():
            return dg.RunRequest(tags={REASON_TAG: "retry"})
        return dg.SkipReason("No source has new rows.")

    return source_news
