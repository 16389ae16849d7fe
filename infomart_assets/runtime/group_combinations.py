"""Looks up the set of groups that a resource is in at a time."""

import polars as pl

from infomart_assets.model.core.configured_dimensions import DEVICE, IDENTITY
from infomart_assets.model.core.dimensions import NO_VALUE, RESOURCE, STG_RESOURCE_GROUPS
from infomart_assets.model.core.resource_names import SCRIPT_TYPE_ID
from resources.lake import Snapshot

COMBINATION_KEY = "GROUP_COMBINATION_KEY"


def with_resource_keys(snapshot: Snapshot, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Adds RESOURCE_KEY to `rows`, which have the IDENTITY columns."""
    # A file's queue has another RESOURCE_ row for its chats and e-mails, with the same DBID.
    cfg_type = pl.col(IDENTITY[0]).replace(SCRIPT_TYPE_ID, DEVICE)
    return rows.join(
        snapshot.scan(RESOURCE).select(cfg_type, IDENTITY[1], "RESOURCE_KEY"), IDENTITY
    )


def read_combinations(snapshot: Snapshot) -> pl.DataFrame:
    """Returns the stored timeline, by RESOURCE_KEY."""
    keyed = with_resource_keys(snapshot, snapshot.scan(STG_RESOURCE_GROUPS))
    return keyed.select("RESOURCE_KEY", "START_TS", COMBINATION_KEY).sort("START_TS").collect()


def with_combination(facts: pl.DataFrame, by_resource: pl.DataFrame) -> pl.DataFrame:
    """Adds RESOURCE_GROUP_COMBINATION_KEY: the groups of each fact's resource at START_TS."""
    starts = facts.select(pl.row_index("row"), "RESOURCE_KEY", "START_TS").sort("START_TS")
    matches = starts.join_asof(
        by_resource, on="START_TS", by="RESOURCE_KEY", check_sortedness=False
    )
    keys = matches.sort("row")[COMBINATION_KEY].fill_null(NO_VALUE)
    return facts.with_columns(RESOURCE_GROUP_COMBINATION_KEY=keys)
