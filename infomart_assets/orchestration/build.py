"""Assembles a mart's assets, checks, jobs, schedules and sensors."""

import warnings

import dagster as dg

from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.orchestration import (
    alerts,
    checks,
    dispatching,
    forecasts,
    maintenance,
    reports,
    source_sensors,
    tasks,
)
from infomart_assets.orchestration.commit_reporting import build_reporting_sensor
from infomart_assets.orchestration.jobs import CYCLE, build_stage_jobs
from infomart_assets.orchestration.mart_resource import RESOURCE_KEY, MartResource
from infomart_assets.orchestration.partitions import build_daily_partitions
from infomart_assets.orchestration.source_assets import list_source_assets
from infomart_assets.orchestration.tables import build_table_assets
from infomart_assets.orchestration.upkeep import with_upkeep
from resources.options import Options


def build_definitions(infomart: MartResource, *, require_mart: bool = True) -> dg.Definitions:
    """Raises MartError if the home has no mart, unless `require_mart` is False.

    The definitions then have the default options, so that the asset graph can be browsed.
    """
    # Dagster passes this parameter itself when it binds a sensor to an asset job, in every run.
    warnings.filterwarnings("ignore", "Parameter `owners` of", dg.BetaWarning)
    home = infomart.get_home()
    options = Mart(home).options if require_mart or has_mart(home) else Options(OPTIONS, {})
    days = build_daily_partitions(home)
    sources = list_source_assets(Mart(home)) if has_mart(home) else []
    jobs = build_stage_jobs(days)
    core = dg.Definitions(
        assets=build_table_assets(options, days),
        jobs=jobs.values(),
        sensors=[build_reporting_sensor(home, days)],
        resources={RESOURCE_KEY: infomart},
        executor=dg.in_process_executor,
    )
    definitions = dg.Definitions.merge(
        core,
        source_sensors.build_definitions(home, options, sources, jobs[CYCLE]),
        checks.build_definitions(home, options, jobs[CYCLE]),
        dispatching.build_definitions(home, options, days, jobs),
        tasks.build_definitions(home, options, days),
        forecasts.build_definitions(options, days),
        reports.build_definitions(options),
        alerts.build_definitions(home),
        maintenance.build_definitions(home, options),
    )
    return with_upkeep(definitions, options, sources)
