"""The cycle and the vendor's jobs. They do what is pending, and report only what they changed."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import dagster as dg
import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.orchestration.maintenance import SERVED_COPY
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.orchestration.materializations import get_run_materializations
from infomart_assets.orchestration.run_tags import tag_changed_days
from infomart_assets.orchestration.stage_failures import PUBLISH_STAGE, clear_failure, mark_failed
from infomart_assets.pipeline.jobs.etl_cycle import get_stages, run_job
from infomart_assets.runtime.failures import RECOVERABLE_ERRORS
from infomart_assets.runtime.job_run import AGGREGATE, EXTRACT, INITIALIZE, TRANSFORM
from infomart_assets.serving.status.ingest_totals import HISTORY, read_ingest_totals
from resources.control import SQL
from resources.control_tables import CTL_AUDIT_LOG

CYCLE = "Job_ETLCycle"
_STAGE_DESCRIPTIONS = {
    "extract": "Copies new and changed rows from the source databases and the watched files.",
    "transform": "Builds the facts and dimensions of the rows that changed, and reads Kafka.",
    "intervals": "Builds Cisco's interval tables for the intervals that closed or changed.",
    "tasks": "Builds the task tables from loaded task files.",
    "aggregate": "Sums the facts that changed into the AG2 tables, and records what is final.",
    PUBLISH_STAGE: "Copies the changed rows to the SQL databases that serve the mart.",
}
_JOB_STAGES = {EXTRACT: "extract", TRANSFORM: "transform", AGGREGATE: "aggregate"}
# An instance that logs at DEBUG would otherwise print every event. The UI still has them all.
_QUIET_CONFIG = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
_AUDIT = SQL[CTL_AUDIT_LOG].c

StepFunction = Callable[[dg.OpExecutionContext, Mart], object]


def build_stage_jobs(days: dg.TimeWindowPartitionsDefinition) -> dict[str, dg.JobDefinition]:
    """Returns the cycle, and the vendor's jobs that each run one of its stages."""
    steps = {
        # A dependency would skip the step after a failed one, so priorities set the order.
        stage: _build_step(
            f"cycle_{stage}",
            _STAGE_DESCRIPTIONS[stage],
            partial(_run_stage, stage, days),
            priority=-index,
        )
        for index, stage in enumerate(get_stages())
    }
    description = (
        "Brings every table up to date with the sources, in six steps: extract, transform,"
        " intervals, tasks, aggregate and publish. A failed step does not stop the others."
    )
    jobs = [
        _build_job(CYCLE, description, steps),
        build_single_step_job(
            INITIALIZE,
            "Inserts the dimensions' fixed rows. It runs automatically when needed.",
            partial(run_job, name=INITIALIZE),
        ),
        *(
            _build_job(name, _STAGE_DESCRIPTIONS[stage], {name.removeprefix("Job_"): steps[stage]})
            for name, stage in _JOB_STAGES.items()
        ),
    ]
    return {job.name: job for job in jobs}


def build_single_step_job(
    name: str, description: str | None, run: Callable[..., object]
) -> dg.JobDefinition:
    """`run` takes the mart and `dagster_run_id`."""
    step_name = name.removeprefix("Job_")
    step = _build_step(step_name, description, partial(_run_and_report, run))
    return _build_job(name, description, {step_name: step})


def _build_step(
    name: str, description: str | None, run: StepFunction, priority: int = 0
) -> dg.OpDefinition:
    @dg.op(
        name=name,
        description=description,
        out=dg.Out(dg.Nothing),
        tags={"dagster/priority": str(priority)},
    )
    def run_step(context: dg.OpExecutionContext, infomart: MartResource) -> None:
        with infomart.open_mart() as mart:
            run(context, mart)

    return run_step


def _build_job(
    name: str, description: str | None, steps: dict[str, dg.OpDefinition]
) -> dg.JobDefinition:
    @dg.job(
        name=name,
        description=description,
        executor_def=dg.in_process_executor,
        config=_QUIET_CONFIG,
    )
    def invoke_steps() -> None:
        for step_name, step in steps.items():
            step.alias(step_name)()

    return invoke_steps


def _run_stage(
    stage: str, days: dg.TimeWindowPartitionsDefinition, context: dg.OpExecutionContext, mart: Mart
) -> None:
    try:
        result = _run_and_report(get_stages()[stage], context, mart)
    except RECOVERABLE_ERRORS:
        mark_failed(context, mart, stage, str(days.get_last_partition_key()))
        raise
    clear_failure(context, mart, stage)
    if stage == PUBLISH_STAGE:
        metadata: dict[str, Any] = {"rows copied": result}
        context.add_output_metadata(metadata)
        if result:
            context.log_event(dg.AssetMaterialization(SERVED_COPY, metadata=metadata))


def _run_and_report(
    run: Callable[..., object], context: dg.OpExecutionContext, mart: Mart
) -> object:
    """Returns the result of `run`. Reports what it has committed, even if it fails."""
    run_id, previous_commit = context.run.run_id, mart.lake.take_snapshot().commit_number
    started_at = time.monotonic()
    try:
        return run(mart, dagster_run_id=run_id)
    finally:
        seconds, row_counts = round(time.monotonic() - started_at, 2), {"rows written": 0}
        if mart.lake.take_snapshot().commit_number > previous_commit:
            row_counts = _count_rows(mart, run_id, previous_commit)
            events = get_run_materializations(mart, run_id, previous_commit)
            tag_changed_days(context, mart, previous_commit, events)
            for event in events:
                context.log_event(event)
        context.add_output_metadata({"seconds": seconds} | row_counts)


def _count_rows(mart: Mart, run_id: str, previous_commit: int) -> dict[str, int]:
    """Returns the rows that the run has written, and read from sources, after `previous_commit`."""
    in_step = (_AUDIT["DAGSTER_RUN_ID"] == run_id) & (_AUDIT["COMMIT_NUMBER"] > previous_commit)
    query = sa.select(sa.func.sum(_AUDIT.ROW_COUNT)).where(in_step)
    row_counts = {"written": int(mart.control.fetch_rows(query)[0][0] or 0)}
    audit_keys = sa.select(_AUDIT.AUDIT_KEY).where(in_step)
    totals = read_ingest_totals(mart.control, HISTORY.CREATE_AUDIT_KEY.in_(audit_keys))
    if totals.row_counts["read"]:
        row_counts |= totals.row_counts
    return {f"rows {outcome}": row_count for outcome, row_count in row_counts.items()}
