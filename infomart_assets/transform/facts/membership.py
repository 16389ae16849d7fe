"""Builds group and skill membership facts, and records links to missing objects."""

from functools import partial
from typing import NamedTuple

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.configured_dimensions import DEVICE, PERSON
from infomart_assets.model.core.dimensions import GROUP, SKILL
from infomart_assets.model.core.expressions import build_time_columns, floor_to_quarter_hour
from infomart_assets.model.core.facts import OPEN_END_TS
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.imported_history import is_imported
from infomart_assets.model.core.membership import (
    RESOURCE_GROUP_FACT,
    RESOURCE_SKILL_FACT,
    STG_IDB_FK_VIOLATION,
)
from infomart_assets.runtime.fact_periods import START, UNTIL, merge_runs, with_runs
from infomart_assets.runtime.imported_history import clip_memberships
from infomart_assets.runtime.inferred_members import add_placeholders
from infomart_assets.runtime.purge import get_purge_cutoffs
from infomart_assets.transform.dimensions.resource import ResourceKeys
from infomart_assets.transform.facts.common.ids import with_ids
from resources.table import Table
from resources.transaction import Transaction

_DEFAULT_START_TS = 946_684_800
"""2000-01-01 UTC, the start time of a link that has none."""
_OBJECTS = {
    "AGENTID": gidb.GC_AGENT,
    "ENDPOINTID": gidb.GC_ENDPOINT,
    "GROUPID": gidb.GC_GROUP,
    "SKILLID": gidb.GC_SKILL,
}


class Membership(NamedTuple):
    fact: Table
    dimension: Table
    links: tuple[Table, ...]
    column_map: dict[str, str]
    """Maps fact columns to link columns. The dimension key comes first."""


MEMBERSHIPS = (
    Membership(
        RESOURCE_GROUP_FACT,
        GROUP,
        (gidb.GCX_GROUP_AGENT, gidb.GCX_GROUP_ENDPOINT),
        {"GROUP_KEY": "GROUPID"},
    ),
    Membership(
        RESOURCE_SKILL_FACT,
        SKILL,
        (gidb.GCX_SKILL_LEVEL,),
        {"SKILL_KEY": "SKILLID", "SKILL_LEVEL": "SLEVEL"},
    ),
)


def store_memberships(
    transaction: Transaction, codes: Codes, membership: Membership
) -> pl.DataFrame:
    """Stores the facts of `membership` and returns those that are new or changed."""
    fact, dimension, link_tables, column_map = membership
    (key,), (target,) = fact.key, dimension.key
    links = pl.concat((transaction.scan(table).collect() for table in link_tables), how="diagonal")
    if links.is_empty() and not transaction.list_files(fact):
        return fact.create_empty()
    links = links.rename(
        {link_column: fact_column for fact_column, link_column in column_map.items()}
    ).drop_nulls(target)
    add_placeholders(transaction, dimension, links[target])
    links = links.join(transaction.scan(dimension).select(target, "TENANT_KEY").collect(), target)

    keys, tenant, none = ResourceKeys(transaction, codes), pl.col("TENANT_KEY"), pl.lit(None)
    device = pl.col("ENDPOINTID") if "ENDPOINTID" in links else none.cast(pl.Int32)
    agents = keys.resolve_agent_keys(links, pl.col("AGENTID"), tenant)
    devices = keys.resolve_device_keys(
        links, device, none.cast(pl.String), none.cast(pl.Int32), tenant
    )
    rows = links.with_columns(
        RESOURCE_KEY=agents.fill_null(devices),
        RESOURCE_CFG_TYPE_ID=pl.when(agents.is_null()).then(DEVICE).otherwise(PERSON),
        IDB_ID="ID",
        START_TS=pl.when(pl.col("CREATED_TS") > 0).then("CREATED_TS").otherwise(_DEFAULT_START_TS),
        UNTIL_TS=pl.min_horizontal("DELETED_TS", OPEN_END_TS),
    ).with_columns(ACTIVE_FLAG=UNTIL == OPEN_END_TS)
    # Two sources that hold the same link must not count the member twice.
    by = ["RESOURCE_KEY", *column_map]
    rows = merge_runs(with_runs(rows.filter(START < UNTIL, pl.col("RESOURCE_KEY") > 0), by, "ID"))
    rows = rows.filter(UNTIL >= get_purge_cutoffs(transaction).get(fact.name, 0))
    rows = clip_memberships(transaction, fact, rows)
    stored = transaction.scan(fact).filter(~is_imported(fact)).collect()
    existing_ids = stored.select("RESOURCE_KEY", target, "START_TS", "IDB_ID", key)
    rows = with_ids(rows, key, existing_ids, partial(transaction.reserve, "next-membership-id"))
    return transaction.replace(
        fact, stored, rows.with_columns(**build_time_columns(START, UNTIL))
    ).written


def store_violations(transaction: Transaction) -> None:
    violations = (
        transaction.scan(links)
        .filter(pl.col(column) > 0)
        .join(transaction.scan(objects), left_on=column, right_on="ID", how="anti")
        .select(
            FK_TABLE_NAME=pl.lit(links.name),
            FK_ID="ID",
            PK_TABLE_NAME=pl.lit(objects.name),
            PK_ID=pl.col(column).cast(pl.Int64),
            ETL_TS="CREATED_TS",
            ETL_DATE_TIME_KEY=floor_to_quarter_hour(pl.col("CREATED_TS")),
        )
        for membership in MEMBERSHIPS
        for links in membership.links
        for column, objects in _OBJECTS.items()
        if column in links.schema
    )
    identity = ["FK_TABLE_NAME", "FK_ID", "PK_TABLE_NAME", "PK_ID"]
    rows = pl.concat(violations).collect().sort(*identity, "ETL_TS").unique(identity, keep="first")
    stored = transaction.scan(STG_IDB_FK_VIOLATION).collect()
    reserve = partial(transaction.reserve, "next-violation-id")
    rows = with_ids(rows.sort(identity), "ID", stored.select(*identity, "ID"), reserve)
    transaction.replace(STG_IDB_FK_VIOLATION, stored, rows)
