"""Finds the targets of each queue, by its current and former names."""

import polars as pl

from infomart_assets.model.core.dimensions import MEDIA_TYPE, RESOURCE
from infomart_assets.model.reports.filters import NAME_LOOKUPS
from infomart_assets.model.reports.targets import Targets, get_targets
from infomart_assets.runtime.resource_names import read_former_names
from resources.lake import Snapshot
from resources.options import Options


def read_queue_targets(
    snapshot: Snapshot, options: Options, *, is_offline: bool = False
) -> dict[int, Targets]:
    """Returns the targets of every queue and routing point, by RESOURCE_KEY."""
    # A scope hides names, which select the sections.
    snapshot = snapshot.unfiltered
    queues = snapshot.scan(RESOURCE).filter(NAME_LOOKUPS["queue"].row_filter)
    former_names = read_former_names(snapshot)
    return {
        key: get_targets(options, name, former_names.get(key, ()), is_offline=is_offline)
        for key, name in queues.select(pl.col("RESOURCE_KEY", "RESOURCE_NAME")).collect().rows()
    }


def read_offline_media(snapshot: Snapshot) -> list[str]:
    """Returns the names of the media in which the customer does not wait on the line."""
    media = snapshot.scan(MEDIA_TYPE).filter(pl.col("MEDIA_TYPE_KEY") > 0, IS_ONLINE=0)
    return media.select("MEDIA_NAME").collect().to_series().to_list()
