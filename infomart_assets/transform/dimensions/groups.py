"""The set of groups of each agent and device over time."""

import polars as pl

from infomart_assets.model.core.configured_dimensions import DEVICE, IDENTITY, PERSON
from infomart_assets.model.core.dimensions import (
    GROUP,
    RESOURCE_GROUP_COMBINATION,
    STG_RESOURCE_GROUPS,
)
from infomart_assets.runtime.group_combinations import COMBINATION_KEY
from infomart_assets.runtime.inferred_members import allocate_keys
from resources.transaction import Change, Transaction


def build_memberships(agent_links: pl.DataFrame, device_links: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(
        links.select(
            RESOURCE_CFG_TYPE_ID=pl.lit(cfg_type, pl.Int32),
            RESOURCE_CFG_DBID=member,
            GROUP_KEY="GROUPID",
            joined=pl.col("CREATED_TS").fill_null(0),
            left="DELETED_TS",
        ).drop_nulls(["RESOURCE_CFG_DBID", "GROUP_KEY"])
        for links, member, cfg_type in (
            (agent_links, "AGENTID", PERSON),
            (device_links, "ENDPOINTID", DEVICE),
        )
    )


def build_timeline(members: pl.DataFrame) -> pl.DataFrame:
    """Returns a member's `groups` from each time at which it joined or left a group."""
    change_times = pl.concat(
        members.select(*IDENTITY, START_TS=edge) for edge in ("joined", "left")
    )
    timestamp = pl.col("START_TS")
    is_member = (pl.col("joined") <= timestamp) & (pl.col("left") > timestamp).fill_null(True)
    return (
        change_times.drop_nulls()
        .unique()
        .join(members, IDENTITY)
        .group_by(*IDENTITY, timestamp)
        .agg(groups=pl.col("GROUP_KEY").filter(is_member).unique().sort())
    )


def store_timeline(transaction: Transaction, rows: pl.DataFrame) -> Change:
    stored = (
        transaction.scan(RESOURCE_GROUP_COMBINATION).filter(pl.col(COMBINATION_KEY) > 0).collect()
    )
    existing_sets = stored.group_by(COMBINATION_KEY).agg(groups=pl.col("GROUP_KEY").sort())
    required_sets = rows.select("groups").filter(pl.col("groups").list.len() > 0).unique()
    new = required_sets.join(existing_sets, "groups", "anti").sort("groups")
    new = new.insert_column(0, allocate_keys(stored, COMBINATION_KEY, new.height))
    sets = pl.concat([existing_sets, new])
    bridge = sets.explode("groups").rename({"groups": "GROUP_KEY"})
    tenants = transaction.scan(GROUP).select("GROUP_KEY", "TENANT_KEY").collect()
    transaction.upsert(RESOURCE_GROUP_COMBINATION, bridge.join(tenants, "GROUP_KEY", "left"))
    keyed = rows.join(sets, "groups", "left")
    return transaction.replace(
        STG_RESOURCE_GROUPS, transaction.scan(STG_RESOURCE_GROUPS).collect(), keyed
    )
