"""Shows a failed stage on its assets, until the stage next succeeds.

Dagster shows an asset or a partition as failed when a failed run had planned to materialize it.
Only a failing stage reports such plans, since they would triple the events of a routine cycle.
"""

import json
from datetime import date

import dagster as dg
from dagster._core.events import AssetMaterializationPlannedData

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.catalog import Catalog
from infomart_assets.orchestration.maintenance import SERVED_COPY
from infomart_assets.orchestration.materializations import build_materializations
from resources.table import Table
from resources.windows import get_days_window

PUBLISH_STAGE = "publish"


def get_stage_tables(catalog: Catalog) -> dict[str, tuple[Table, ...]]:
    """Returns the tables that each stage of the cycle writes."""
    return {
        "extract": catalog.extracted,
        "transform": catalog.transformed,
        "intervals": catalog.intervals,
        "tasks": catalog.tasks,
        "aggregate": catalog.aggregated,
        PUBLISH_STAGE: (),
    }


def mark_failed(context: dg.OpExecutionContext, mart: Mart, stage: str, day: str) -> None:
    """Marks the assets of `stage` as failed, each partitioned one in its partition `day`."""
    _write_failed_days(context.instance, stage, {*_read_failed_days(context.instance, stage), day})
    tables = get_stage_tables(mart.catalog)[stage]
    partitions = {table.name: day if table.time else None for table in tables}
    for name, partition in (partitions or {SERVED_COPY: None}).items():
        plan = AssetMaterializationPlannedData(dg.AssetKey(name), partition)
        event = dg.DagsterEvent.build_asset_materialization_planned_event(
            context.job_name, context.op_handle.name, plan
        )
        context.instance.report_dagster_event(event, context.run.run_id)


def clear_failure(context: dg.OpExecutionContext, mart: Mart, stage: str) -> None:
    """Reports as materialized what `mark_failed` has marked, whether or not it has changed."""
    if not (failed_days := _read_failed_days(context.instance, stage)):
        return
    days = map(date.fromisoformat, failed_days)
    windows = [get_days_window(day, day, mart.zone) for day in days]
    tables = get_stage_tables(mart.catalog)[stage]
    events = build_materializations(mart, {table.name: windows for table in tables})
    for event in events if tables else [dg.AssetMaterialization(SERVED_COPY)]:
        context.log_event(event)
    _write_failed_days(context.instance, stage, set())


def _read_failed_days(instance: dg.DagsterInstance, stage: str) -> list[str]:
    key = f"infomart/failed-days/{stage}"
    return list(json.loads(instance.daemon_cursor_storage.get_cursor_values({key}).get(key, "[]")))


def _write_failed_days(instance: dg.DagsterInstance, stage: str, days: set[str]) -> None:
    values = {f"infomart/failed-days/{stage}": json.dumps(sorted(days))}
    instance.daemon_cursor_storage.set_cursor_values(values)
