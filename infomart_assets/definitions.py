"""The Dagster definitions of the mart that INFOMART_HOME names."""

import os

from infomart_assets.model.core.home import DEFAULT_HOME, HOME_VARIABLE
from resources.allocator import configure_allocator

configure_allocator()

# This imports Polars, which reads the allocator's settings once.
from infomart_assets.orchestration.build import build_definitions  # noqa: E402
from infomart_assets.orchestration.mart_resource import MartResource  # noqa: E402

defs = build_definitions(
    MartResource(home=os.environ.get(HOME_VARIABLE) or DEFAULT_HOME),
    require_mart=bool(os.environ.get(HOME_VARIABLE)),
)
