"""Every table as an asset. Materializing a partition or a range rebuilds exactly that range."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

import dagster as dg

from infomart_assets.aggregate.finality import finality
from infomart_assets.aggregate.ucce import jobs as intervals
from infomart_assets.extract.idb.extraction import reextract_window
from infomart_assets.extract.ucce.extraction import reextract_hds_window
from infomart_assets.model.catalog.catalog import build_catalog
from infomart_assets.model.catalog.column_derivations import derive_columns
from infomart_assets.model.core import settings
from infomart_assets.orchestration.asset_specs import build_spec
from infomart_assets.orchestration.dispatching import aggregate_selected
from infomart_assets.orchestration.mart_resource import MartResource
from infomart_assets.orchestration.materializations import (
    build_materializations,
    get_run_materializations,
    sort_tables,
)
from infomart_assets.orchestration.partitions import convert_time_window
from infomart_assets.orchestration.run_tags import tag_changed_days
from infomart_assets.pipeline.jobs.etl_cycle import start_job
from infomart_assets.runtime.job_run import AGGREGATE, EXTRACT, TRANSFORM, JobRun
from infomart_assets.transform.job.transform import backfill_transform
from resources.call_site import CallSite
from resources.errors import run_all_steps
from resources.options import Options
from resources.table import Table
from resources.windows import Window

Rebuild = Callable[[JobRun, Window, list[Table]], object]
_DAYS_PER_WEEK = 7


def build_table_assets(
    options: Options, days: dg.TimeWindowPartitionsDefinition
) -> list[dg.AssetsDefinition]:
    tables = build_catalog(options)
    stages: list[tuple[str, str, tuple[Table, ...], Rebuild]] = [
        ("extract", EXTRACT, tables.extracted, _reextract_sources),
        ("transform", TRANSFORM, tables.transformed, backfill_transform),
        ("aggregate", AGGREGATE, tables.aggregated, aggregate_selected),
        (
            "intervals",
            intervals.JOB,
            tables.intervals,
            lambda job, window, _: intervals.restate_intervals(job, window),
        ),
    ]
    return [build_stage_assets(options, days, *stage) for stage in stages]


def _reextract_sources(job: JobRun, window: Window, tables: list[Table]) -> None:
    """Reads `window` again from every IDB and every Cisco source."""
    run_all_steps(
        partial(reextract_window, job, window, tables), partial(reextract_hds_window, job, window)
    )


def build_stage_assets(
    options: Options,
    days: dg.TimeWindowPartitionsDefinition,
    name: str,
    job_name: str,
    tables: tuple[Table, ...],
    rebuild: Rebuild,
) -> dg.AssetsDefinition:
    derivations = derive_columns(options, tables)
    rebuild_site = CallSite(rebuild.__code__.co_filename, rebuild.__code__.co_firstlineno)

    @dg.multi_asset(
        name=name,
        specs=[build_spec(table, derivations[table.name], days, rebuild_site) for table in tables],
        can_subset=True,
        backfill_policy=_get_backfill_policy(options),
    )
    def assets(
        context: dg.AssetExecutionContext, infomart: MartResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        with infomart.open_mart() as mart:
            selected = sort_tables(mart, {key.path[-1] for key in context.selected_asset_keys})
            window = Window(0, 0)
            if any(table.time for table in selected):
                window = convert_time_window(context.partition_time_window)
            previous_commit = mart.lake.take_snapshot().commit_number
            results: list[dg.AssetMaterialization] = []
            try:
                with start_job(mart, job_name, context.run.run_id) as job:
                    rebuild(job, window, selected)
                    finality.update_finality(job)
                results = build_materializations(mart, {table.name: [window] for table in selected})
                yield from _convert_to_results(context, results)
            finally:
                changes = get_run_materializations(mart, context.run.run_id, previous_commit)
                _report_other_changes(context, changes, results)
                tag_changed_days(context, mart, previous_commit, changes)

    return assets


def _convert_to_results(
    context: dg.AssetExecutionContext, events: list[dg.AssetMaterialization]
) -> Iterator[dg.MaterializeResult[None]]:
    """Yields one result for each asset, from which Dagster makes an event for each partition."""
    for asset_key, asset_events in groupby(events, lambda event: event.asset_key):
        for event in asset_events:
            context.add_asset_metadata(event.metadata, asset_key, event.partition)
        yield dg.MaterializeResult(asset_key=asset_key)


def _report_other_changes(
    context: dg.AssetExecutionContext,
    changes: list[dg.AssetMaterialization],
    results: list[dg.AssetMaterialization],
) -> None:
    """Reports the `changes` that are not in `results`, such as coarser levels."""
    reported = {(event.asset_key, event.partition) for event in results}
    backfill_id = context.run.tags.get("dagster/backfill")
    backfill = context.instance.get_backfill(backfill_id) if backfill_id else None
    backfill_keys = set((backfill and backfill.asset_selection) or ())
    for event in changes:
        if (event.asset_key, event.partition) in reported:
            continue
        # A backfill would skip a partition that one of its runs has reported.
        if event.asset_key in backfill_keys:
            context.instance.report_runless_asset_event(event)
        else:
            context.log_event(event)


def _get_backfill_policy(options: Options) -> dg.BackfillPolicy:
    """Returns the policy of all partitioned assets. Only assets with equal policies share a run."""
    days = options.get(settings.DAYS_PER_RUN) or (
        _DAYS_PER_WEEK if options.get(settings.BROKER) else 0
    )
    return dg.BackfillPolicy.multi_run(days) if days else dg.BackfillPolicy.single_run()
