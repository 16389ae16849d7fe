"""Freshness and job metrics, in Prometheus's text format."""

from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from infomart_assets.mart import Mart
from infomart_assets.model.core.gidb import STG_REJECTS
from infomart_assets.serving.publish.publishing import is_behind
from infomart_assets.serving.status.health import DISABLED, HEALTHY, UNREACHABLE, get_source_health
from resources.control import SQL
from resources.control_tables import CTL_DS, CTL_ETL_HISTORY, CTL_LAKE_FILE, CTL_PENDING


def render_metrics(mart: Mart) -> str:
    source, run, pending, file = (
        SQL[table].c for table in (CTL_DS, CTL_ETL_HISTORY, CTL_PENDING, CTL_LAKE_FILE)
    )
    newest = sa.select(run.JOB_NAME, sa.func.max(run.GMT_END_TIME)).group_by(run.JOB_NAME)
    is_last = sa.tuple_(run.JOB_NAME, run.GMT_END_TIME).in_(newest)
    failed = sa.case((run.STATUS == "FAILED", 1), else_=0)
    by_label: dict[tuple[str, str, str], sa.Select[Any, Any]] = {
        ("latest_data_timestamp_seconds", "source", "The newest event taken in."): sa.select(
            source.NAME, source.LATEST_DATA_TS
        ),
        ("job_success_timestamp_seconds", "gim_job", "When the job last completed."): sa.select(
            run.JOB_NAME, sa.func.max(run.CREATED_TS)
        )
        .where(run.STATUS == "COMPLETE")
        .group_by(run.JOB_NAME),
        ("job_duration_seconds", "gim_job", "How long its last run took."): sa.select(
            run.JOB_NAME, run.DURATION
        ).where(is_last),
        ("job_failed", "gim_job", "1 if its last run failed."): sa.select(
            run.JOB_NAME, failed
        ).where(is_last),
        ("pending_ranges", "stage", "Ranges of time that wait for the stage."): sa.select(
            pending.STAGE, sa.func.count()
        ).group_by(pending.STAGE),
    }
    lines: list[str] = []
    for (name, label, description), query in by_label.items():
        samples = (
            (_format_label(label, key), value) for key, value in mart.control.fetch_rows(query)
        )
        lines += _format_gauge(name, description, samples)
    states = [
        (_format_label("source", health.source.name), health.state)
        for health in get_source_health(mart)
        if health.state not in (None, DISABLED)
    ]
    healthy = ((labels, state == HEALTHY) for labels, state in states)
    lines += _format_gauge("source_healthy", "1 if its state is healthy.", healthy)
    reachable = ((labels, state != UNREACHABLE) for labels, state in states)
    lines += _format_gauge("source_reachable", "0 if its last read failed.", reachable)
    size = mart.control.fetch_rows(sa.select(sa.func.sum(file.BYTES)))[0][0]
    for name, description, value in (
        ("lake_bytes", "The size of the lake's Parquet files.", size),
        (
            "rejected_rows",
            "Rows in STG_REJECTS.",
            mart.lake.take_snapshot().count_rows(STG_REJECTS),
        ),
        ("publishing_behind", "1 if a served copy lacks some commit.", is_behind(mart)),
    ):
        lines += _format_gauge(name, description, [("", value)])
    return "\n".join(lines) + "\n"


def _format_label(label: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{{{label}="{escaped}"}}'


def _format_gauge(name: str, description: str, samples: Iterable[tuple[str, Any]]) -> Iterator[str]:
    yield f"# HELP infomart_{name} {description}"
    yield f"# TYPE infomart_{name} gauge"
    for labels, value in samples:
        if value is not None:
            yield f"infomart_{name}{labels} {int(value)}"
