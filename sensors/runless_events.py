"""Stores materializations that belong to no run, and finds what the event log lacks."""

import logging
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from itertools import groupby

import dagster as dg
import sqlalchemy as sa
from dagster._core.events import StepMaterializationData
from dagster._core.instance.utils import RUNLESS_JOB_NAME, RUNLESS_RUN_ID
from dagster._core.storage.event_log import SqlEventLogStorage, SqlEventLogStorageTable


def store_materializations(
    instance: dg.DagsterInstance, events: Iterable[dg.AssetMaterialization]
) -> None:
    """Stores `events`, in which those of one asset are consecutive.

    Dagster's API takes several transactions for each event, so only an asset's last event passes
    through it, which updates the asset's record. The earlier ones are inserted together.
    """
    storage = instance.event_log_storage
    assert isinstance(storage, SqlEventLogStorage)
    for _, asset_events in groupby(events, lambda event: event.asset_key):
        *earlier_events, last_event = asset_events
        if rows := [storage._event_to_row(_build_log_entry(event)) for event in earlier_events]:
            with storage.index_transaction() as connection:
                connection.execute(SqlEventLogStorageTable.insert(), rows)
        instance.report_runless_asset_event(last_event)


def _build_log_entry(event: dg.AssetMaterialization) -> dg.EventLogEntry:
    """Returns the entry that `DagsterInstance.report_runless_asset_event` would store."""
    return dg.EventLogEntry(  # type: ignore[no-untyped-call]
        error_info=None,
        level=logging.INFO,
        user_message="",
        run_id=RUNLESS_RUN_ID,
        timestamp=time.time(),
        job_name=RUNLESS_JOB_NAME,
        dagster_event=dg.DagsterEvent(
            dg.DagsterEventType.ASSET_MATERIALIZATION.value,
            RUNLESS_JOB_NAME,
            event_specific_data=StepMaterializationData(event),
        ),
    )


def list_dead_run_ids(instance: dg.DagsterInstance, after_ts: float, until_ts: float) -> list[str]:
    """Returns the runs that were canceled or killed in that time, and so may lack events."""
    runs_filter = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED],
        updated_after=datetime.fromtimestamp(after_ts, UTC),
        updated_before=datetime.fromtimestamp(until_ts, UTC),
    )
    runs = instance.get_runs(runs_filter)
    return [run.run_id for run in runs if run.tags.get("dagster/failure_reason") != "STEP_FAILURE"]


def get_partitions_with_events(
    instance: dg.DagsterInstance, asset_keys: Collection[dg.AssetKey], first_key: str
) -> dict[dg.AssetKey, set[str]]:
    """Returns each asset's partitions from `first_key` on that have any event, even a failure.

    Dagster's API would take several queries for each asset.
    """
    storage, event = instance.event_log_storage, SqlEventLogStorageTable.c
    assert isinstance(storage, SqlEventLogStorage)
    partitions: dict[str, set[str]] = {key.to_string(): set() for key in asset_keys}
    query = (
        sa.select(event.asset_key, event.partition)
        .where(event.asset_key.in_(partitions), event.partition >= first_key)
        .distinct()
    )
    with storage.index_connection() as connection:
        for asset_key, partition in connection.execute(query):
            partitions[asset_key].add(partition)
    return {key: partitions[key.to_string()] for key in asset_keys}
