"""Dagster's Celery run launcher, extended to detect a dead worker."""

from dagster import DagsterRun
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG

_INSPECT_TIMEOUT_SECONDS = 15


class MonitoredCeleryRunLauncher(CeleryRunLauncher):
    """Queries the worker, since Celery reports a killed worker's task as STARTED indefinitely.

    A false positive for a slow worker is safe: its run and the retry cannot both commit a chunk.
    """

    def check_run_worker_health(self, run: DagsterRun) -> CheckRunHealthResult:
        task = run.tags[DAGSTER_CELERY_TASK_ID_TAG]
        task_metadata = self.celery.backend.get_task_meta(task)
        if task_metadata["status"] == "STARTED":
            worker = task_metadata["result"]["hostname"]
            inspector = self.celery.control.inspect([worker], timeout=_INSPECT_TIMEOUT_SECONDS)
            if task not in (inspector.query_task(task) or {}).get(worker, ()):
                return CheckRunHealthResult(WorkerStatus.NOT_FOUND, f"{worker} is gone.")
        return super().check_run_worker_health(run)
