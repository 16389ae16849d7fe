"""The iWD Data Mart's tables as assets, and its nine jobs with their triggers."""

from functools import partial
from pathlib import Path

import dagster as dg

from infomart_assets.mart import Mart, has_mart
from infomart_assets.model.core import settings
from infomart_assets.model.iwd.options import (
    AGGREGATE_INTRADAY,
    LOAD_INTRADAY,
    format_job_name,
    get_triggers,
)
from infomart_assets.model.iwd.subject_area import DETAILS, SUMMARIES
from infomart_assets.orchestration.jobs import build_single_step_job
from infomart_assets.orchestration.tables import build_stage_assets
from infomart_assets.pipeline.jobs import iwd_chain
from infomart_assets.runtime.source_registry import has_tasks
from resources.options import Options
from sensors.chain import build_chain_schedule, build_chain_sensor


def build_definitions(
    home: Path,
    options: Options,
    days: dg.TimeWindowPartitionsDefinition,
) -> dg.Definitions:
    def is_enabled() -> bool:
        return has_mart(home) and has_tasks(Mart(home))

    iwd_jobs = {
        name: build_single_step_job(
            format_job_name(name), work.__doc__, partial(iwd_chain.run_job, name=name)
        )
        for name, work in iwd_chain.JOBS.items()
    }
    trigger_by_job, zone = get_triggers(options), options.get(settings.TIME_ZONE).key
    links = [
        (iwd_jobs[trigger.after], iwd_jobs[name])
        for name, trigger in trigger_by_job.items()
        if trigger.after
    ]
    stages = (
        ("load_tasks", format_job_name(LOAD_INTRADAY), DETAILS, iwd_chain.reload_window),
        (
            "aggregate_tasks",
            format_job_name(AGGREGATE_INTRADAY),
            SUMMARIES,
            iwd_chain.reaggregate_window,
        ),
    )
    return dg.Definitions(
        assets=[build_stage_assets(options, days, *stage) for stage in stages],
        jobs=iwd_jobs.values(),
        schedules=[
            build_chain_schedule(iwd_jobs[name], trigger.cron, zone, links, is_enabled)
            for name, trigger in trigger_by_job.items()
            if trigger.cron
        ],
        sensors=[build_chain_sensor("iwd_chain", links)] if links else [],
    )
