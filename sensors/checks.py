"""The sensor that runs the checks of the tables that have changed."""

import json
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import dagster as dg

from sensors.feeds import is_busy

COMMITS_TAG = "infomart/checked-commits"
"""`AFTER UNTIL`: the run checks what the commits in (AFTER, UNTIL] changed."""
_EVENT_TAG = "infomart/checked-event"
"""The storage id of the newest materialization that the run covers."""
MAX_INTERVAL_SECONDS = 55 * 60
"""Leaves a run five minutes to start within the hour."""
_FIRST_RUN_DELAY_SECONDS = 300
_NAME = "changed_data_checks"


class Changes(NamedTuple):
    last_commit: int
    table_names: set[str]
    has_restatements: bool


def build_check_sensor(
    job_name: str,
    check_keys: Collection[dg.AssetCheckKey],
    cycle_job: dg.JobDefinition,
    idle_seconds: int,
    read_changes: Callable[[int], Changes],
) -> dg.SensorDefinition:
    """`read_changes` describes the commits after a commit number."""

    @dg.sensor(
        name=_NAME,
        job_name=job_name,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Checks the tables and days that have changed: every hour, after a"
        " restatement, and once the mart is idle.",
    )
    def request_checks(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        now, instance = time.time(), context.instance
        initial_cursor: list[Any] = [0, 0, now + _FIRST_RUN_DELAY_SECONDS]
        commit, event_id, due_at = json.loads(context.cursor or "null") or initial_cursor
        runs_filter = dg.RunsFilter(job_name=job_name, tags={"dagster/sensor_name": _NAME})
        last_run_failed = False
        for run in instance.get_runs(runs_filter, limit=1):
            if not run.is_finished:
                return dg.SkipReason("The checks are running.")
            # The changes of a run that failed are checked again, in an hour.
            if not (last_run_failed := not run.is_success):
                commit, event_id = int(run.tags[COMMITS_TAG].split()[1]), int(run.tags[_EVENT_TAG])
        context.update_cursor(json.dumps([commit, event_id, due_at]))

        # Dagster shows a check as not run once its asset has a newer materialization.
        records = instance.get_asset_records(list({key.asset_key for key in check_keys}))
        latest_events = (record.asset_entry.last_materialization_record for record in records)
        new_events = [event for event in latest_events if event and event.storage_id > event_id]
        changes = read_changes(commit)
        assets = {
            *map(dg.AssetKey, changes.table_names),
            *(event.asset_key for event in new_events),
        }
        if not (selected_keys := [key for key in check_keys if key.asset_key in assets]):
            return dg.SkipReason("Nothing has changed since the last checks.")
        is_idle = now - max((event.timestamp for event in new_events), default=now) > idle_seconds
        is_due_early = (changes.has_restatements or is_idle) and not last_run_failed
        if now < due_at and (not is_due_early or is_busy(instance, cycle_job)):
            return dg.SkipReason("The changes will be checked within the hour.")
        context.update_cursor(json.dumps([commit, event_id, now + MAX_INTERVAL_SECONDS]))
        last_event_id = max((event.storage_id for event in new_events), default=event_id)
        return dg.RunRequest(
            asset_selection=[],
            asset_check_keys=selected_keys,
            tags={COMMITS_TAG: f"{commit} {changes.last_commit}", _EVENT_TAG: str(last_event_id)},
        )

    return request_checks
