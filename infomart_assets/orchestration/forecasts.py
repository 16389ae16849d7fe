"""The asset of stored forecasts, with its job and its daily schedule."""

import dagster as dg

from infomart_assets.model.core import settings
from infomart_assets.model.forecasting.tables import QUEUE_FORECAST
from infomart_assets.orchestration.tables import build_stage_assets
from infomart_assets.pipeline.jobs.forecasts import JOB, store_missing_forecasts
from resources.options import Options


def build_definitions(options: Options, days: dg.TimeWindowPartitionsDefinition) -> dg.Definitions:
    assets = build_stage_assets(
        options, days, "forecast", JOB, (QUEUE_FORECAST,), store_missing_forecasts
    )
    job = dg.define_asset_job(JOB, [assets], description="Stores the forecast of a day.")

    @dg.schedule(
        job=job,
        description="Stores today's forecast.",
        # Late enough for the previous day's data, and outside the hours that daylight saving skips.
        cron_schedule="0 5 * * *",
        execution_timezone=options.get(settings.TIME_ZONE).key,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def daily_forecast(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        day = str(context.scheduled_execution_time.date())
        if not days.has_partition_key(day):
            return dg.SkipReason("The mart has no recent data.")
        return dg.RunRequest(partition_key=day)

    return dg.Definitions(assets=[assets], jobs=[job], schedules=[daily_forecast])
