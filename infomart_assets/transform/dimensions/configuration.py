"""Builds the dimensions that mirror the configuration."""

import polars as pl

from infomart_assets.model.core import dimensions as model
from infomart_assets.model.core import gidb
from infomart_assets.model.core.configured_dimensions import BY_DBID, DEVICE_GROUP, IDENTITY
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.ucce.detail_codes import ObjectKind
from infomart_assets.model.ucce.site_tables import OBJECTS
from infomart_assets.runtime.group_combinations import with_resource_keys
from infomart_assets.runtime.inferred_members import add_placeholders
from infomart_assets.transform.dimensions import groups, resource
from resources.lake import Snapshot
from resources.table import Table
from resources.transaction import Transaction

_GROUP_TYPES = {1: "Agent", 2: "Place"}
_DEVICE_GROUP_TYPES = {
    1: "Single Port",
    2: "Queue",
    3: "RoutingPoint",
    4: "Network Port",
    5: "Service Number",
}


def read_objects(snapshot: Snapshot, table: Table) -> pl.DataFrame:
    """Returns one row per stored DBID: the newest copy among the IDBs of its configuration."""
    rows = snapshot.scan(table).collect()
    newest_first = rows.sort(
        "LASTCHANGE_TS", "DELETED_TS", SOURCE, descending=[True, True, False], nulls_last=True
    )
    return newest_first.unique("ID", keep="first").sort("ID")


def _with_object_columns(rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    return rows.with_columns(
        pl.col("ID").alias(f"{kind}_KEY"),
        pl.col("ID").alias(f"{kind}_CFG_DBID"),
        pl.col("NAME").alias(f"{kind}_NAME"),
        *([] if kind == "TENANT" else [pl.col("TENANTID").alias("TENANT_KEY")]),
        START_TS="CREATED_TS",
        END_TS="DELETED_TS",
    )


def _build_group_rows(rows: pl.DataFrame) -> pl.DataFrame:
    kind = (
        pl.when(TYPE=DEVICE_GROUP)
        .then(pl.col("DNGROUPTYPE").replace_strict(_DEVICE_GROUP_TYPES, default="Unknown"))
        .otherwise(pl.col("TYPE").replace_strict(_GROUP_TYPES, default="Unknown"))
    )
    return _with_object_columns(rows, "GROUP").with_columns(
        GROUP_TYPE=kind,
        GROUP_TYPE_CODE=kind.str.replace_all(" ", "").str.to_uppercase(),
        GROUP_CFG_TYPE_ID="TYPE",
    )


def store_objects(transaction: Transaction, dimension: Table) -> None:
    """Fills a dimension whose key is the DBID, so a placeholder's row becomes the object's."""
    rows = read_objects(transaction, BY_DBID[dimension])
    rows = (
        _build_group_rows(rows)
        if dimension is model.GROUP
        else _with_object_columns(rows, dimension.name)
    )
    transaction.upsert(dimension, rows)
    add_placeholders(transaction, model.TENANT, rows["TENANT_KEY"])


def store_resources(transaction: Transaction, codes: Codes) -> pl.Series:
    """Stores RESOURCE_ and returns the keys of the resources whose type has changed."""
    tables = (gidb.GC_AGENT, gidb.GC_ENDPOINT, gidb.GC_SWITCH)
    agents, devices, switches = (read_objects(transaction, table) for table in tables)
    rows = resource.build_configured_rows(agents, devices, switches, codes)
    site_ids = transaction.scan(OBJECTS).filter(KIND=ObjectKind.AGENT.value).drop_nulls("KEPT_ID")
    preferred_keys = dict(site_ids.select("DBID", "KEPT_ID").collect().rows())
    before, after = resource.store_configured(transaction, rows, preferred_keys)
    add_placeholders(transaction, model.TENANT, rows["TENANT_KEY"])
    kind = ["RESOURCE_KEY", "RESOURCE_TYPE", "RESOURCE_SUBTYPE"]
    return before.join(after, kind, "anti")["RESOURCE_KEY"]


def store_groups(transaction: Transaction, resource_keys: pl.DataFrame) -> int | None:
    """Stores group memberships. Returns the time of the earliest change to `resource_keys`."""
    members = groups.build_memberships(
        transaction.scan(gidb.GCX_GROUP_AGENT).collect(),
        transaction.scan(gidb.GCX_GROUP_ENDPOINT).collect(),
    )
    add_placeholders(transaction, model.GROUP, members["GROUP_KEY"])
    change = groups.store_timeline(transaction, groups.build_timeline(members))
    changes = with_resource_keys(transaction, change.concat_versions(*IDENTITY, "START_TS").lazy())
    starts = changes.collect().join(resource_keys, "RESOURCE_KEY", "semi")
    earliest: int | None = starts.select(pl.min("START_TS")).item()
    return earliest
