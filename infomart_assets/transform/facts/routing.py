"""Adds the routing strategy, target and requested skills to resource facts."""

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.dimensions import ROUTING_TARGET, STRATEGY
from infomart_assets.model.core.expressions import left_join_ordered, select_first_match
from infomart_assets.model.core.gidb import G_ROUTE_RESULT
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.model.core.user_data_mapping import Attribute
from infomart_assets.runtime.inferred_members import with_keys
from infomart_assets.transform.dimensions import requested_skills
from infomart_assets.transform.facts.attached import changes, fact_times, propagation
from infomart_assets.transform.facts.common.interaction_facts import InteractionFacts
from resources.table import Table
from resources.transaction import Transaction

_ROUTER_KEYS = {
    key.upper(): Attribute(key, ("IRF_ROUTE",))
    for key in (
        "RStrategyName",
        "RTargetTypeSelected",
        "RTargetObjectSelected",
        "RRequestedSkillCombination",
    )
}
"""By the column of G_ROUTE_RESULT that copies each."""


def extend_facts(mart: Mart, transaction: Transaction, facts: InteractionFacts) -> None:
    codes = Codes.from_options(mart.options)
    results = changes.read_call_rows(transaction, G_ROUTE_RESULT, facts, mart.options)
    attached = _read_router_keys(facts, codes)
    if results.is_empty() and not attached:
        return
    routed = _match_route_results(facts, results).with_columns(
        pl.col(name).fill_null(values) for name, values in attached.items()
    )
    # There are few distinct decisions, so each is described once.
    decisions = routed.unique()
    described = _describe_decisions(decisions, codes)
    keyed = decisions.with_columns(
        _resolve_keys(transaction, STRATEGY, described),
        _resolve_keys(transaction, ROUTING_TARGET, described),
        requested_skills.resolve_skill_keys(
            transaction, described["TENANT_KEY"], described["skills"]
        ),
    )
    keys = routed.join(keyed, routed.columns, "left", nulls_equal=True, maintain_order="left")
    facts.resources = facts.resources.with_columns(keys.drop(routed.columns))


def _match_route_results(facts: InteractionFacts, results: pl.DataFrame) -> pl.DataFrame:
    """Returns, for each resource fact in order, the last decision made in its mediation."""
    results = changes.with_party(results, facts, router_start="start").sort(
        "CREATED_TS", "ID", "call"
    )
    attempts = facts.resources.select(
        "ixn", "offer_start", row=pl.row_index(), mediation_end=fact_times.MEDIATION_END
    )
    # A decision's timestamp is anywhere in its routing point's interval, so that start is used.
    decision_times = results.select(
        "ixn", result=pl.row_index(), ts=pl.coalesce("router_start", "CREATED_TS")
    )
    last = (
        attempts.join(decision_times, "ixn")
        .filter(
            pl.col("ts").is_between("offer_start", pl.col("mediation_end") + TIMESTAMP_TOLERANCE)
        )
        # A decision that matches two attempts belongs to the one that started last.
        .sort("offer_start", "row")
        .unique("result", keep="last")
        .group_by("row")
        .agg(pl.max("result"))
    )
    chosen = left_join_ordered(attempts, last, "row")["result"]
    decided = results.select(pl.col(*_ROUTER_KEYS).cast(pl.String).replace("", None))
    return facts.resources.select("TENANT_KEY").with_columns(
        column.gather(chosen) for column in decided
    )


def _read_router_keys(facts: InteractionFacts, codes: Codes) -> dict[str, pl.Expr]:
    """The router's keys stay on the call, so they count only for attempts that passed a router."""
    keys = [attribute.key for attribute in _ROUTER_KEYS.values()]
    rows = facts.user_data.filter(pl.col("KEYNAME").is_in(keys))
    if rows.is_empty():
        return {}
    history = changes.sort_changes(facts, [rows], rows.clear(), codes, keys)
    key_values = propagation.resolve_values(
        fact_times.build_resource_spans(facts, ["delivery"]), history, _ROUTER_KEYS
    )
    passed_router = facts.resources["LAST_RP_RESOURCE_KEY"] > 0
    return {name: pl.when(passed_router).then(values) for name, values in key_values.items()}


def _describe_decisions(decisions: pl.DataFrame, codes: Codes) -> pl.DataFrame:
    number = pl.col("RTARGETTYPESELECTED").str.strip_chars().cast(pl.Int64, strict=False)
    target, kind = pl.col("RTARGETOBJECTSELECTED"), pl.col("ROUTING_TARGET_TYPE")
    # The router writes a skill expression as `?group:expression`, where the group may be empty.
    parts = target.str.extract_groups(r"(?s)^\?(?:([^:]*):)?(.*)$").struct
    target_type = select_first_match(
        (target.str.starts_with("?"), pl.lit("Skill Expression")),
        (number.is_in(codes.target_agent), pl.lit("Agent")),
        (number.is_in(codes.target_place), pl.lit("Place")),
        (number.is_in(codes.target_agent_group), pl.lit("Agent Group")),
        (number.is_in(codes.target_place_group), pl.lit("Place Group")),
        otherwise=pl.lit("Unspecified"),
    )
    return decisions.with_columns(
        ROUTING_TARGET_TYPE=pl.when(target.is_not_null()).then(target_type)
    ).select(
        "TENANT_KEY",
        kind,
        STRATEGY_NAME="RSTRATEGYNAME",
        STRATEGY_TYPE=pl.when(pl.col("RSTRATEGYNAME").is_not_null()).then(
            pl.lit("RoutingStrategy")
        ),
        TARGET_OBJECT_SELECTED=target,
        AGENT_GROUP_NAME=pl.when(kind == "Agent Group")
        .then(target)
        .otherwise(parts[0].replace("", None)),
        PLACE_GROUP_NAME=pl.when(kind == "Place Group").then(target),
        SKILL_EXPRESSION=parts[1].str.strip_chars(),
        skills="RREQUESTEDSKILLCOMBINATION",
    )


def _resolve_keys(transaction: Transaction, table: Table, described: pl.DataFrame) -> pl.Series:
    """Returns the key in `table` for each row; null where the row's _TYPE column is null."""
    on = [name for name in described.columns if name in table.schema]
    rows = described.with_row_index("row")
    keyed = with_keys(transaction, table, rows.drop_nulls(f"{table.name}_TYPE"), on)
    return left_join_ordered(rows, keyed.select("row", *table.key), "row")[table.key[0]]
