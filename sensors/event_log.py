"""Keeps Dagster's event log from growing with the number of cycles."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log import (
    SqlEventLogStorage,
    SqlEventLogStorageTable,
    SqliteEventLogStorage,
)
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable

FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_MATERIALIZED = dg.DagsterEventType.ASSET_MATERIALIZATION
_PRUNED_TYPES = (
    _MATERIALIZED,
    dg.DagsterEventType.ASSET_OBSERVATION,
    dg.DagsterEventType.ASSET_CHECK_EVALUATION,
)
_NO_RUN = ""
_PARTITION_TAGS = {"dagster/partition", "dagster/asset_partition_range_start", "dagster/backfill"}


def prune_runs(instance: dg.DagsterInstance, before: float) -> None:
    """Deletes runs older than `before`, except each job's last and those that set a status."""

    @cache
    def get_latest_run_id(asset: dg.AssetKey, partition: str | None) -> str | None:
        selection = dg.AssetRecordsFilter(
            asset, asset_partitions=[partition] if partition else None
        )
        records = instance.fetch_materializations(selection, limit=1).records
        return records[0].run_id if records else None

    def has_partition_status(run: dg.DagsterRun) -> bool:
        if not run.is_success and _PARTITION_TAGS & run.tags.keys():
            return True
        records = instance.get_records_for_run(run.run_id, of_type=_MATERIALIZED).records
        return any(
            get_latest_run_id(record.asset_key, record.partition_key) == run.run_id
            for record in records
        )

    old_runs_filter = dg.RunsFilter(
        statuses=FINISHED, updated_before=datetime.fromtimestamp(before, UTC)
    )
    seen_job_names: set[str] = set()
    for run in instance.get_runs(old_runs_filter):
        if run.job_name in seen_job_names and not has_partition_status(run):
            _delete_run(instance, run.run_id)
        seen_job_names.add(run.job_name)


def _delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Also deletes the run's files, which `delete_run` does not."""
    instance.delete_run(run_id)
    instance.compute_log_manager.delete_logs(prefix=[run_id])
    if isinstance(storage := instance.event_log_storage, SqliteEventLogStorage):
        for suffix in ("", "-wal", "-shm"):
            Path(storage.path_for_shard(run_id) + suffix).unlink(missing_ok=True)


def prune_events_without_runs(instance: dg.DagsterInstance, before: float) -> None:
    """Deletes runless events older than `before`, except the latest of each partition and check.

    Dagster has no API for this, so they are deleted from its tables directly.
    """
    storage, event = instance.event_log_storage, SqlEventLogStorageTable.c
    assert isinstance(storage, SqlEventLogStorage)
    cutoff = datetime.fromtimestamp(before, UTC).replace(tzinfo=None)
    delete_events = _build_superseded_delete(
        SqlEventLogStorageTable,
        (event.dagster_event_type, event.asset_key, event.partition),
        event.dagster_event_type.in_([event_type.value for event_type in _PRUNED_TYPES]),
    )
    # SQLite has each event twice.
    for connection_context in (storage.index_connection(), storage.run_connection(_NO_RUN)):
        with connection_context as connection:
            connection.execute(delete_events.where(event.timestamp < cutoff))
    result = AssetCheckExecutionsTable.c
    delete_results = _build_superseded_delete(
        AssetCheckExecutionsTable, (result.asset_key, result.check_name)
    )
    with storage.index_connection() as connection:
        connection.execute(delete_results.where(result.evaluation_event_timestamp < cutoff))


def _build_superseded_delete(
    table: sa.Table, group: tuple[sa.Column[Any], ...], *conditions: sa.ColumnElement[bool]
) -> sa.Delete:
    """Deletes the runless rows that meet `conditions` and are not the latest of their `group`."""
    rank = sa.func.row_number().over(partition_by=group, order_by=table.c.id.desc())
    ranked = sa.select(table.c.id, rank.label("row_rank")).where(*conditions).subquery()
    superseded_ids = sa.select(ranked.c.id).where(ranked.c.row_rank > 1)
    return table.delete().where(table.c.run_id == _NO_RUN, table.c.id.in_(superseded_ids))
