"""Derives the relations among a call's parties, and to its customer.

A participant that moves to another call gets a new party, and `leg` is the same for both.
"""

import polars as pl

from infomart_assets.model.core.expressions import gather_at, left_join_ordered
from infomart_assets.model.core.fixed_rows import INTERNAL, OUTBOUND
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.transform.facts.common.parties import (
    DIALLING,
    EXTERNAL,
    IS_HANDLER,
    QUEUED,
    RINGING,
)


def with_relations(parties: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Adds each party's leg and parent, and the times between which its call had a customer."""
    with_several_calls = calls.filter(pl.col("call") != pl.col("ixn"))["ixn"]
    moved = parties.filter(pl.col("ixn").is_in(with_several_calls.implode()))
    first_rows = moved.drop_nulls("PARTYGUID").select(
        "party", first_row=pl.min("party").over("ixn", SOURCE, "PARTYGUID")
    )
    parent_candidates = parties.filter(pl.col("kind") != EXTERNAL).select(
        "ixn", parent_source=SOURCE, PARENTPARTYID="PARTYID", named_parent="party"
    )
    parent = ["ixn", "parent_source", "PARENTPARTYID"]
    parties = left_join_ordered(
        left_join_ordered(parties, first_rows, "party"), parent_candidates, parent
    )
    parties = parties.with_columns(
        pl.col("first_row").fill_null(pl.col("party")),
        # Only an earlier party can be a parent, which also prevents cycles.
        named_parent=pl.when(pl.col("named_parent") < pl.col("party")).then("named_parent"),
    ).with_columns(begins_leg=pl.col("first_row") == pl.col("party"))
    parties = _with_parents(_with_customer(parties, calls))
    return parties.with_columns(leg=gather_at("first_row", pl.col("begins_leg").cum_sum() - 1))


def _with_customer(parties: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """A call's first external party is its customer. On an internal call, each side is."""
    # On some switches the customer's call is merged into the consultation, not the other way.
    arrivals = (
        calls.filter(~pl.col("is_consult"), pl.col("merged_into").is_not_null())
        .group_by(call="merged_into")
        .agg(customer_from=pl.min("call_end"))
    )
    parties = left_join_ordered(parties, arrivals, "call").with_columns(
        customer_from=pl.when("is_consult").then("customer_from")
    )
    parties = parties.with_columns(
        in_consult=pl.col("is_consult")
        & (pl.col("start") < pl.col("customer_from")).fill_null(True)
    )
    customers = (
        parties.filter(pl.col("kind") == EXTERNAL, ~pl.col("in_consult"))
        .filter(pl.col("direction").ne(INTERNAL) | pl.col("is_consult"))
        .unique("call", keep="first")
        .select("call", customer="party", customer_end="end", customer_last_event="last_event")
    )
    return left_join_ordered(parties, customers, "call").with_columns(
        customer_until=pl.coalesce("customer_end", "call_end")
    )


def _with_parents(parties: pl.DataFrame) -> pl.DataFrame:
    """Adds `originates`, and infers `parent` where ICON left it empty."""
    is_internal = pl.col("kind") != EXTERNAL
    only_rang = IS_HANDLER & ~pl.col("connected") & pl.col("first_state").eq_missing(RINGING)

    def find_previous_party(predicate: pl.Expr) -> pl.Expr:
        party, call = (
            pl.when(predicate).then(column).shift(1).forward_fill() for column in ("party", "call")
        )
        return pl.when(call == pl.col("call")).then(party)

    before = (
        parties.select("party", "call", "kind", "connected", "first_state")
        .sort("call", maintain_order=True)
        .select(
            "party",
            before=find_previous_party(is_internal),
            active=find_previous_party(is_internal & ~only_rang),
        )
        .sort("party")
    )
    parties = parties.hstack(before.drop("party"))
    still_ringing = gather_at("before", only_rang) & (
        gather_at("before", "end") > pl.col("start") + TIMESTAMP_TOLERANCE
    )
    parent = pl.coalesce("named_parent", pl.when(still_ringing).then("active").otherwise("before"))
    dials = pl.col("first_state").eq_missing(DIALLING) | (
        pl.col("direction").is_in((INTERNAL, OUTBOUND))
        & ~pl.col("first_state").is_in((RINGING, QUEUED))
    )
    return parties.with_columns(
        parent=pl.when(pl.col("party").ne_missing(pl.col("customer"))).then(parent),
        originates=IS_HANDLER & pl.col("before").is_null() & dials.fill_null(False),
    )
