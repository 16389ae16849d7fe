"""The served copy as an asset, and the jobs of maintenance and export."""

import time
from collections.abc import Callable
from pathlib import Path

import dagster as dg

from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.catalog.catalog import build_catalog
from infomart_assets.model.core import operations, settings
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.pipeline.maintenance.export import export_changes
from infomart_assets.pipeline.maintenance.maintain import maintain_mart
from infomart_assets.runtime.job_run import EXPORT, MAINTAIN, PUBLISH
from infomart_assets.serving.publish.layout import list_published_tables
from infomart_assets.serving.publish.publishing import has_target, is_behind, publish_mart
from resources.options import Options
from resources.windows import DAY
from sensors.event_log import prune_events_without_runs, prune_runs
from sensors.publishing import build_publishing_sensor

SERVED_COPY = "SERVED_TABLES"


def build_definitions(home: Path, options: Options) -> dg.Definitions:
    def maintain_all(context: dg.OpExecutionContext, mart: Mart) -> None:
        for purge in maintain_mart(mart, context.run.run_id):
            context.log.info(f"Purged {purge.rows:,} rows of {purge.table}.")
        before = time.time() - mart.options.get(operations.KEEP_RUNS) * DAY
        prune_runs(context.instance, before)
        prune_events_without_runs(context.instance, before)

    def run_export(context: dg.OpExecutionContext, mart: Mart) -> None:
        context.log.info(str(export_changes(mart, context.run.run_id) or "Nothing is new."))

    maintenance_job = _build_job(
        MAINTAIN,
        "Deletes the rows that are past their retention, extends the calendars, compacts small"
        " files and prunes Dagster's old runs.",
        maintain_all,
    )
    export_job = _build_job(
        EXPORT,
        "Exports the facts and dimensions that were written since the last export.",
        run_export,
    )
    schedules = [
        dg.ScheduleDefinition(
            name=name,
            description=f"Starts {job.name} at the times of {cron}.",
            job=job,
            cron_schedule=options.get(cron),
            execution_timezone=options.get(settings.TIME_ZONE).key,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
        for name, job, is_on, cron in (
            ("maintenance", maintenance_job, operations.RUN_MAINTAIN, operations.MAINTAIN_CRON),
            ("export", export_job, operations.RUN_EXPORT, operations.EXPORT_CRON),
        )
        if options.get(is_on)
    ]
    definitions = dg.Definitions(jobs=[maintenance_job, export_job], schedules=schedules)
    if has_mart(home) and has_target(Mart(home)):
        return dg.Definitions.merge(definitions, _build_publishing_definitions(home, options))
    return definitions


def _build_job(
    name: str,
    description: str | None,
    run: Callable[[dg.OpExecutionContext, Mart], None],
) -> dg.JobDefinition:
    # One pool, so that maintenance and export never overlap.
    @dg.op(name=name.removeprefix("Job_"), pool="upkeep", out=dg.Out(dg.Nothing))
    def work(context: dg.OpExecutionContext, infomart: MartResource) -> None:
        with infomart.open_mart() as mart:
            run(context, mart)

    return dg.GraphDefinition(name, node_defs=[work]).to_job(
        description=description, executor_def=dg.in_process_executor
    )


def _build_publishing_definitions(home: Path, options: Options) -> dg.Definitions:
    @dg.asset(
        name=SERVED_COPY,
        deps=[table.name for table in list_published_tables(build_catalog(options))],
        group_name="serving",
        kinds={"sql"},
        pool="publishing",
    )
    def served_copy(
        context: dg.AssetExecutionContext, infomart: MartResource
    ) -> dg.MaterializeResult[None]:
        """The facts, dimensions and aggregates in SQL databases, as of one commit."""
        with infomart.open_mart() as mart:
            copied = publish_mart(mart, context.run.run_id)
        return dg.MaterializeResult(metadata={"rows copied": copied})

    job = dg.define_asset_job(
        PUBLISH,
        [served_copy],
        description="Copies the changed rows to the SQL databases that serve the mart.",
    )
    sensor = build_publishing_sensor(job.name, lambda: is_behind(Mart(home)))
    return dg.Definitions(assets=[served_copy], jobs=[job], sensors=[sensor])
