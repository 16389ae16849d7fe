"""The sensor that publishes rows committed outside a cycle, such as by a backfill."""

from collections.abc import Callable

import dagster as dg

from sensors.event_log import FINISHED

_UNFINISHED = [status for status in dg.DagsterRunStatus if status not in FINISHED]


def build_publishing_sensor(job_name: str, is_behind: Callable[[], bool]) -> dg.SensorDefinition:
    @dg.sensor(
        job_name=job_name,
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Starts Job_PublishGIM when the served database lacks changes, such as those of"
        " a backfill, and no other run is active.",
    )
    def unpublished(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if context.instance.get_run_ids(dg.RunsFilter(statuses=_UNFINISHED), limit=1):
            return dg.SkipReason("Other runs have still to finish.")
        return dg.RunRequest() if is_behind() else dg.SkipReason("PostgreSQL is up to date.")

    return unpublished
