"""Adds to each table's asset the sources that feed it, and what keeps it current."""

import warnings

import dagster as dg

from infomart_assets.model.catalog.catalog import build_catalog
from infomart_assets.model.core.settings import ETL_FREQUENCY
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.orchestration.jobs import CYCLE
from infomart_assets.orchestration.maintenance import SERVED_COPY
from infomart_assets.orchestration.source_assets import SourceAsset
from infomart_assets.orchestration.stage_failures import PUBLISH_STAGE, get_stage_tables
from resources.options import Options

_OTHER_WRITERS = {
    "extract": " `infomart load` writes the rows of files that are not watched.",
    "tasks": " An Interaction Server's tasks are loaded by the Job_iWD jobs, on their schedules.",
    PUBLISH_STAGE: " The sensor unpublished starts Job_PublishGIM after any other change.",
}


def with_upkeep(
    definitions: dg.Definitions, options: Options, sources: list[SourceAsset]
) -> dg.Definitions:
    stage_tables = get_stage_tables(build_catalog(options))
    stages = {table.name: stage for stage, tables in stage_tables.items() for table in tables}
    stages[SERVED_COPY] = PUBLISH_STAGE
    texts = {
        name: f"Kept current by the step `{stage}` of {CYCLE}, which runs every"
        f" {options.get(ETL_FREQUENCY)} min if there is work, and when rows arrive."
        f"{_OTHER_WRITERS.get(stage, '')}"
        for name, stage in stages.items()
    }
    texts[QUEUE_FORECAST.name] = "Kept current by the schedule `daily_forecast`."

    def extend_spec(spec: dg.AssetSpec) -> dg.AssetSpec:
        if not (text := texts.get(name := spec.key.to_user_string())):
            return spec
        deps = [source.key for source in sources if name in source.table_names]
        description = f"{spec.description}\n\n{text}"
        return spec.merge_attributes(deps=deps).replace_attributes(description=description)

    # Every run would otherwise print that this method is in preview.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return definitions.map_asset_specs(func=extend_spec)
