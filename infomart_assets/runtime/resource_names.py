"""Looks up the former names and merges of queues and agents."""

import json
from collections.abc import Collection

import polars as pl

from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.resource_names import RESOURCE_FORMER_NAMES
from resources.lake import Snapshot

_KEY = "RESOURCE_KEY"
_NAME = "RESOURCE_NAME"


def read_former_names(snapshot: Snapshot) -> dict[int, list[str]]:
    """Returns the former names of each renamed resource, by RESOURCE_KEY."""
    rows = snapshot.scan(RESOURCE_FORMER_NAMES).collect()
    pairs = rows.filter(pl.col(_KEY) > 0).select(_KEY, "FORMER_NAMES").drop_nulls().rows()
    return {key: json.loads(names) for key, names in pairs}


def read_merged_keys(snapshot: Snapshot) -> dict[int, int]:
    """Returns, for each resource that was given another's name, the RESOURCE_KEY of that other."""
    rows = snapshot.scan(RESOURCE_FORMER_NAMES).filter(pl.col(_KEY) > 0)
    return dict(rows.select(_KEY, "MERGED_INTO_KEY").drop_nulls().collect().rows())


def find_keys_by_name(
    snapshot: Snapshot, names: Collection[str]
) -> dict[str, tuple[list[int], list[int]]]:
    """Returns, for each of `names`, the keys of the devices that have it and of those that had."""
    if not names:
        return {}
    devices = snapshot.scan(RESOURCE).filter(pl.col("RESOURCE_TYPE") != "Agent")
    devices_frame = devices.select(_KEY, _NAME).sort(_KEY).collect()
    former_names = read_former_names(snapshot)
    renamed_keys = devices_frame.filter(pl.col(_KEY).is_in(list(former_names)))[_KEY]
    return {
        name: (
            devices_frame.filter(pl.col(_NAME) == name)[_KEY].to_list(),
            [key for key in renamed_keys if name in former_names[key]],
        )
        for name in names
    }
