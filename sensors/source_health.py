"""The sensor that reports each source's state to its asset."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.events import StepMaterializationData

from sensors.commits import reload_definitions


class SourceReport(NamedTuple):
    key: dg.AssetKey
    text: str
    metadata: Mapping[str, Any]
    updated_at: int | None
    """The time from which a freshness policy counts."""
    checks: list[dg.AssetCheckEvaluation]


def build_health_sensor(
    read_reports: Callable[[], list[SourceReport]], have_sources_changed: Callable[[], bool]
) -> dg.SensorDefinition:
    @dg.sensor(
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Shows on each source's asset its watermark and row counts, and whether it is"
        " delayed, unreachable or has a refused file. Also posts the alerts.",
    )
    def source_health(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        previous_states, reports = json.loads(context.cursor or "{}"), read_reports()
        states, messages = {}, [report.text for report in reports]
        events: list[dg.AssetObservation | dg.AssetCheckEvaluation] = []
        for report in reports:
            name = report.key.to_user_string()
            results = [[check.check_name, check.passed] for check in report.checks]
            states[name] = [report.updated_at, report.text, report.metadata, results]
            if states[name] != previous_states.get(name):
                target = _ensure_materialization(context.instance, report)
                events.append(
                    dg.AssetObservation(report.key, report.text, metadata=report.metadata)
                )
                events += [
                    dg.AssetCheckEvaluation(
                        *(check.asset_key, check.check_name, check.passed, check.metadata, target),
                        description=check.description,
                    )
                    for check in report.checks
                ]
        if have_sources_changed():
            messages.append(reload_definitions(context, "the mart's sources have changed"))
        return dg.SensorResult(
            skip_reason=" ".join(messages) or "The mart has no source.",
            asset_events=list(events),
            cursor=json.dumps(states),
        )

    return source_health


def _ensure_materialization(
    instance: dg.DagsterInstance, report: SourceReport
) -> AssetCheckEvaluationTargetMaterializationData | None:
    """Returns the source's latest materialization, which a check must name to be shown.

    A freshness policy reads only that event's time, so the event is dated `report.updated_at`.
    """
    records = instance.fetch_materializations(report.key, limit=1).records
    timestamp = report.updated_at and min(report.updated_at, time.time())
    if timestamp and not any(record.timestamp == timestamp for record in records):
        # The overview shows this metadata until the next data, and the state can change sooner.
        metadata = {name: value for name, value in report.metadata.items() if name != "state"}
        materialization = dg.AssetMaterialization(report.key, metadata=metadata)
        event = dg.DagsterEvent(
            dg.DagsterEventType.ASSET_MATERIALIZATION.value,
            job_name="",
            event_specific_data=StepMaterializationData(materialization),
        )
        instance.report_dagster_event(event, run_id="", timestamp=float(timestamp))
        records = instance.fetch_materializations(report.key, limit=1).records
    for record in records:
        return AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    return None
