"""The ETL cycle, which the command line and Dagster both run."""

import time
from collections.abc import Callable
from functools import partial
from threading import Thread

from infomart_assets.aggregate.finality import finality
from infomart_assets.aggregate.raa.aggregation import aggregate_due, aggregate_pending
from infomart_assets.aggregate.ucce import jobs as intervals
from infomart_assets.extract.idb.extraction import extract_idbs
from infomart_assets.extract.load import code_changes, watched_paths
from infomart_assets.extract.ucce.extraction import extract_hds_sites
from infomart_assets.mart import Mart
from infomart_assets.model.iwd.stages import AGGREGATING, LOADING, SERVERS
from infomart_assets.runtime import future_rows
from infomart_assets.runtime.job_run import AGGREGATE, EXTRACT, INITIALIZE, TRANSFORM, JobRun
from infomart_assets.runtime.source_registry import has_tasks
from infomart_assets.serving.publish.publishing import publish_mart
from infomart_assets.serving.status import health
from infomart_assets.transform.dimensions import seeding
from infomart_assets.transform.facts import retries
from infomart_assets.transform.job.transform import run_transform
from resources.errors import run_all_steps


def _run_extraction(job: JobRun) -> None:
    """Extracts new and changed rows from the databases and the watched files."""
    job.transact(partial(future_rows.apply_due_rows, job.mart))
    run_all_steps(
        partial(extract_idbs, job),
        partial(extract_hds_sites, job),
        partial(watched_paths.ingest_watched_files, job),
    )


def _run_transform(job: JobRun) -> None:
    """Rebuilds the dimensions and facts whose GIDB rows have changed or whose retry is due."""
    code_changes.apply_codes(job)
    job.transact(partial(retries.enqueue_retries, job.options))
    run_transform(job)


def _run_aggregation(job: JobRun, yield_at: float | None = None) -> None:
    """Rebuilds the periods whose facts have changed, and records which are final."""
    rebuild = aggregate_pending if yield_at is None else partial(aggregate_due, yield_at=yield_at)
    run_all_steps(partial(rebuild, job), partial(finality.update_finality, job))


JOBS: dict[str, Callable[..., object]] = {
    INITIALIZE: seeding.seed_dimensions,
    EXTRACT: _run_extraction,
    TRANSFORM: _run_transform,
    AGGREGATE: _run_aggregation,
}


def start_job(mart: Mart, name: str, dagster_run_id: str | None = None) -> JobRun:
    """Returns the job's context manager, after seeding the mart's static rows if needed."""
    if name != INITIALIZE and not seeding.is_seeded(mart):
        run_job(mart, INITIALIZE, dagster_run_id)
    return JobRun(mart, name, dagster_run_id)


def run_job(mart: Mart, name: str, dagster_run_id: str | None = None, **arguments: object) -> None:
    with start_job(mart, name, dagster_run_id) as job:
        JOBS[name](job, **arguments)


def refresh_tasks(mart: Mart, dagster_run_id: str | None) -> None:
    """Runs the iWD jobs. Under Dagster, which schedules them separately, only for loaded files."""
    if dagster_run_id:
        snapshot = mart.lake.take_snapshot()
        has_work = any(map(snapshot.get_pending_work, (LOADING, AGGREGATING)))
        is_due = has_work and not mart.control.get_state(SERVERS)
    else:
        is_due = has_tasks(mart)
    if is_due:
        # Imported lazily, so that a mart without tasks avoids the import time.
        from infomart_assets.pipeline.jobs.iwd_chain import run_all_jobs

        run_all_jobs(mart, dagster_run_id)


def get_stages(next_cycle_at: float | None = None) -> dict[str, Callable[..., object]]:
    """Returns the stages of a cycle, in order. Each takes the mart and `dagster_run_id`."""
    return {
        "extract": partial(run_job, name=EXTRACT),
        "transform": partial(run_job, name=TRANSFORM),
        "intervals": intervals.refresh_intervals,
        "tasks": refresh_tasks,
        # After those, since it ends by marking as provisional whatever any stage still has pending.
        # If another cycle follows, aggregation that is not urgent is deferred to it.
        "aggregate": partial(run_job, name=AGGREGATE, yield_at=next_cycle_at),
        "publish": publish_mart,
    }


def run_cycle(
    mart: Mart, dagster_run_id: str | None = None, next_cycle_at: float | None = None
) -> None:
    """Runs one ETL cycle. A stage's error is raised after the other stages have run."""
    stages = get_stages(next_cycle_at).values()
    run_all_steps(
        *(partial(run_stage, mart, dagster_run_id=dagster_run_id) for run_stage in stages),
        # Under Dagster, sensors do this.
        *([] if dagster_run_id else [partial(_run_alerts, mart, next_cycle_at is not None)]),
    )


def _run_alerts(mart: Mart, has_next_cycle: bool) -> None:
    """Evaluates the report rules and delivers. A slow receiver does not delay the next cycle."""
    send = partial(health.send_alerts, mart)
    run_all_steps(
        partial(_evaluate_rules, mart), Thread(target=send).start if has_next_cycle else send
    )


def _evaluate_rules(mart: Mart) -> None:
    # Imported lazily, since loading the reports would slow every command that starts a job.
    from infomart_assets.serving.alerts.report_rules import evaluate_report_rules

    evaluate_report_rules(mart, int(time.time()))
