"""The sensor that turns re-aggregation requests into runs over their partitions."""

import time
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC
from pathlib import Path

import dagster as dg

from infomart_assets.aggregate.raa import maintenance, pending_work
from infomart_assets.aggregate.raa.aggregation import aggregate_requested, backfill_aggregates
from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.aggregates.dispatch_policy import Task
from infomart_assets.model.aggregates.hierarchies import list_hierarchies
from infomart_assets.runtime.job_run import AGGREGATE, JobRun
from resources.options import Options
from resources.table import Table
from resources.windows import DAY, Window, merge_windows

REAGGREGATE = "Job_ReaggregateGIM"
_DISPATCH_TAG, _WINDOW_TAG = "infomart/dispatched", "infomart/requested-range"
_MAX_DAYS_PER_RUN = 31
_RETRY_SECONDS = 300


def aggregate_selected(job: JobRun, window: Window, tables: Collection[Table]) -> None:
    """Rebuilds `window`. A sensor's run processes only the requests, such as for one tenant."""
    if requested := dg.AssetExecutionContext.get().run.tags.get(_WINDOW_TAG):
        aggregate_requested(job, Window(*map(int, requested.split())))
    else:
        backfill_aggregates(job, window, tables)


def build_definitions(
    home: Path,
    options: Options,
    days: dg.TimeWindowPartitionsDefinition,
    jobs: Mapping[str, dg.JobDefinition],
) -> dg.Definitions:
    assets = {
        hierarchy.stage: [dg.AssetKey(table.name) for table in hierarchy.tables.values()]
        for hierarchy in list_hierarchies(options)
    }
    reaggregate_job = dg.define_asset_job(
        REAGGREGATE,
        dg.AssetSelection.assets(
            *(key for keys in assets.values() for key in keys)
        ).without_checks(),
        description="Rebuilds the aggregates of the days that `infomart agg -insertPendingAgg` or a"
        " changed option has requested.",
    )

    def build_run_request(mart: Mart, task: Task) -> dg.RunRequest:
        first, last = str(days.get_first_partition_key()), str(days.get_last_partition_key())
        start = max(task.window.start, int(days.start.timestamp()))
        window = task.window.intersect(Window(0, start + _MAX_DAYS_PER_RUN * DAY))
        if str(window.list_local_days(mart.zone)[-1]) >= last:
            window = task.window
        # No data lies outside the partitions, so that part of a range costs nothing.
        edges = (str(window.list_local_days(mart.zone)[index]) for index in (0, -1))
        start_key, end_key = (min(max(day, first), last) for day in edges)
        requests = (
            entry
            for entry in pending_work.list_entries(mart)
            if entry.work.is_backfill and entry.window.overlaps(window)
        )
        selected = {key for entry in requests for key in assets.get(entry.hierarchy, ())}
        return dg.RunRequest(
            job_name=REAGGREGATE,
            asset_selection=sorted(selected) or None,
            tags={
                _DISPATCH_TAG: f"zone {task.zone}",
                _WINDOW_TAG: f"{window.start} {window.end}",
                "dagster/asset_partition_range_start": start_key,
                "dagster/asset_partition_range_end": end_key,
            },
        )

    @dg.sensor(
        jobs=[reaggregate_job, jobs[AGGREGATE]],
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Starts Job_ReaggregateGIM for re-aggregation requests, and Job_AggregateGIM"
        " when an aggregation option has changed or old aggregates are due to be purged.",
    )
    def aggregation_dispatcher(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        if not has_mart(home):
            return
        mart, now = Mart(home), time.time()
        policy = pending_work.build_policy(mart.options, UTC)
        requested_windows = merge_windows(
            entry.window for entry in pending_work.list_entries(mart) if entry.work.is_backfill
        )
        # A run distributes its zone's writers among the hierarchies.
        earliest = {
            task.zone: task
            for task in reversed(
                policy.list_due_tasks(now, (Task("", None, window) for window in requested_windows))
            )
        }
        for zone, task in sorted(earliest.items()):
            if _can_dispatch(context.instance, f"zone {zone}", now):
                yield build_run_request(mart, task)
        is_due = maintenance.get_due_purges(mart, policy, now) or not maintenance.is_current(mart)
        if is_due and _can_dispatch(context.instance, "upkeep", now):
            yield dg.RunRequest(job_name=AGGREGATE, tags={_DISPATCH_TAG: "upkeep"})

    return dg.Definitions(jobs=[reaggregate_job], sensors=[aggregation_dispatcher])


def _can_dispatch(instance: dg.DagsterInstance, tag_value: str, now: float) -> bool:
    """Returns whether the last run with `tag_value` succeeded, or ended over _RETRY_SECONDS ago."""
    latest = instance.get_run_records(dg.RunsFilter(tags={_DISPATCH_TAG: tag_value}), limit=1)
    return all(
        record.dagster_run.is_success
        or (
            record.dagster_run.is_finished
            and now - record.update_timestamp.timestamp() > _RETRY_SECONDS
        )
        for record in latest
    )
