"""A mart's definitions without schedules and sensors, so that only a backfill does any work."""

import dagster as dg

from infomart_assets import definitions

defs = dg.Definitions(
    assets=definitions.defs.assets,
    resources=definitions.defs.resources,
    executor=definitions.defs.executor,
)
