"""Resolves the dimension keys of multimedia facts, and inserts missing dimension rows."""

import polars as pl

from infomart_assets.model.core import dimensions as model
from infomart_assets.model.core.dimensions import NO_VALUE
from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.idb_namespace import DBID_LIMIT
from infomart_assets.model.core.resource_names import SCRIPT_TYPE_ID
from infomart_assets.runtime.inferred_members import with_keys
from infomart_assets.transform.dimensions.media import with_media
from infomart_assets.transform.dimensions.resource import ResourceKeys
from infomart_assets.transform.facts.common.parties import EXTERNAL, IS_HANDLER
from infomart_assets.transform.facts.multimedia.rules import MediaRules
from resources.options import Options
from resources.transaction import Transaction


def with_kinds(transaction: Transaction, calls: pl.DataFrame, options: Options) -> pl.DataFrame:
    """Adds MEDIA_TYPE_KEY, INTERACTION_TYPE_KEY and whether the medium is `online`."""
    calls = with_media(transaction, calls, options)
    kind = ("INTERACTION_TYPE", "INTERACTION_SUBTYPE")
    return with_keys(transaction, model.INTERACTION_TYPE, calls, kind).with_columns(
        is_reply=pl.col("INTERACTION_SUBTYPE") == "OutboundReply"
    )


def with_resources(
    transaction: Transaction, parties: pl.DataFrame, rules: MediaRules
) -> tuple[pl.DataFrame, ResourceKeys]:
    """Adds `agent_key`, `device_key` and WORKBIN_KEY."""
    codes, tenant = rules.voice.codes, pl.col("TENANT_KEY")
    kinds = pl.DataFrame(
        [
            (code, kind, subtype)
            for numbers, kind, subtype in (
                (codes.party_queue, "Queue", "InteractionQueue"),
                (codes.party_workbin, "Queue", "InteractionWorkBin"),
                (codes.party_strategy, "RoutingPoint", "RoutingStrategy"),
            )
            for code in numbers
        ],
        {"TYPE": pl.Int32, "RESOURCE_TYPE": pl.String, "RESOURCE_SUBTYPE": pl.String},
        orient="row",
    )
    file_dbid = pl.when(pl.col("ENDPOINTID") >= DBID_LIMIT).then("ENDPOINTID")
    resource_rows = parties.select(
        "leg", "TYPE", tenant, "is_workbin", RESOURCE_NAME="ENDPOINTDN", RESOURCE_CFG_DBID=file_dbid
    )
    scripts = resource_rows.drop_nulls("RESOURCE_NAME").join(kinds, "TYPE")
    identity = ("RESOURCE_TYPE", "RESOURCE_SUBTYPE", "RESOURCE_NAME", "TENANT_KEY")
    scripts = with_keys(
        transaction,
        model.RESOURCE,
        scripts.with_columns(RESOURCE_CFG_TYPE_ID=SCRIPT_TYPE_ID),
        ("RESOURCE_CFG_TYPE_ID", *identity, "RESOURCE_CFG_DBID"),
    )
    workbins = scripts.filter("is_workbin").select("leg", WORKBIN_NAME="RESOURCE_NAME")
    workbins = with_keys(transaction, model.WORKBIN, workbins, ["WORKBIN_NAME"])
    parties = left_join_ordered(parties, scripts.select("leg", script_key="RESOURCE_KEY"), "leg")
    parties = left_join_ordered(parties, workbins.select("leg", "WORKBIN_KEY"), "leg")

    keys = ResourceKeys(transaction, codes)
    agent = pl.when(IS_HANDLER).then("AGENTID")
    parties = parties.with_columns(agent_key=keys.resolve_agent_keys(parties, agent, tenant))
    has_agent = pl.col("agent_key").is_not_null()
    is_device = ~has_agent & pl.col("script_key").is_null() & (pl.col("kind") != EXTERNAL)
    has_dbid = is_device & pl.col("TYPE").is_in(codes.party_internal)
    devices = keys.resolve_device_keys(
        parties,
        pl.when(has_dbid).then("ENDPOINTID"),
        pl.when(is_device).then("ENDPOINTDN"),
        pl.col("ENDPOINTTYPE"),
        tenant,
    )
    device_key = pl.coalesce("script_key", pl.when(has_agent).then(NO_VALUE), devices)
    return parties.with_columns(device_key=device_key), keys
