"""The sources' assets and checks, and the schedule and sensors that poll the sources."""

from pathlib import Path

import dagster as dg

from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.core import settings
from infomart_assets.orchestration import source_checks
from infomart_assets.orchestration.source_assets import (
    SourceAsset,
    build_source_spec,
    list_source_assets,
)
from infomart_assets.pipeline.jobs import cycle_triggers
from infomart_assets.serving.status.health import get_source_health, send_alerts
from infomart_assets.serving.status.source_probes import record_unreachable_sources
from resources.options import Options
from sensors.cycle import build_cycle_schedule
from sensors.feeds import build_change_sensor
from sensors.source_health import SourceReport, build_health_sensor

_POLLS_PER_CYCLE = 4


def build_definitions(
    home: Path, options: Options, sources: list[SourceAsset], cycle_job: dg.JobDefinition
) -> dg.Definitions:
    def find_cycle_reason(last_cycle_failed: bool) -> str | None:
        if not has_mart(home):
            return None
        return cycle_triggers.find_cycle_reason(Mart(home), last_cycle_failed)

    def poll_sources() -> list[str]:
        if not has_mart(home):
            return []
        return cycle_triggers.list_sources_with_new_rows(Mart(home))

    def has_pending_work() -> bool:
        return has_mart(home) and cycle_triggers.has_pending_work(Mart(home))

    def read_reports() -> list[SourceReport]:
        if not has_mart(home):
            return []
        mart = Mart(home)
        record_unreachable_sources(mart)
        send_alerts(mart)
        return source_checks.build_source_reports(
            mart, list_source_assets(mart), get_source_health(mart)
        )

    def have_sources_changed() -> bool:
        return has_mart(home) and list_source_assets(Mart(home)) != sources

    minutes = options.get(settings.ETL_FREQUENCY)
    poll_seconds = 60 * minutes // _POLLS_PER_CYCLE
    return dg.Definitions(
        assets=list(map(build_source_spec, sources)),
        asset_checks=[
            source_checks.build_source_checks(index, asset)
            for index, asset in enumerate(sources)
            if asset.is_polled
        ],
        schedules=[build_cycle_schedule(cycle_job, minutes, find_cycle_reason)],
        sensors=[
            build_change_sensor(cycle_job, poll_seconds, poll_sources, has_pending_work),
            build_health_sensor(read_reports, have_sources_changed),
        ],
    )
