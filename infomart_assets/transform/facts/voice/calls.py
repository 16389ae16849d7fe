"""Groups calls into interactions.

In the result, `call` is the row index and `ixn` the index of the interaction's first call.
"""

import numpy as np
import polars as pl

from infomart_assets.model.core.dimensions import UNKNOWN
from infomart_assets.model.core.expressions import gather_at, left_join_ordered, select_first_match
from infomart_assets.model.core.fixed_rows import INBOUND, INTERNAL, OUTBOUND
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common.rules import Rules


def group_calls(rows: pl.DataFrame, pairs: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Adds grouping columns to GIDB_G_CALL `rows`. `ready` is false until the calls have ended.

    `pairs` are the calls joined by links; a `far` call never starts an interaction.
    """
    codes, kind = rules.codes, pl.col("CALLTYPE")
    has_other_type = kind.is_in((*codes.call_inbound, *codes.call_outbound)).fill_null(False)
    is_consult = kind.is_in(codes.call_consult).fill_null(False) | (
        pl.col("PARENTCALLID").is_not_null() & ~has_other_type
    )
    calls = (
        _deduplicate_calls(rows)
        .with_columns(
            is_consult=is_consult,
            is_far=pl.col("CALLID").is_in(pairs["far"].implode()),
            is_open=pl.col("TERMINATED_TS").is_null(),
            call_start="CREATED_TS",
            call_end=pl.max_horizontal("CREATED_TS", "TERMINATED_TS"),
        )
        .sort("is_consult", "is_far", "call_start", "CALLID")
        .with_row_index("call")
    )
    for name, column in (("parent_call", "PARENTCALLID"), ("merged_into", "MERGECALLID")):
        calls = left_join_ordered(
            calls, calls.select(pl.col("CALLID").alias(column), **{name: "call"}), column
        )
    same_record = pl.when(pl.col("ROOTIRID").is_not_null()).then(
        pl.min("call").over(SOURCE, "ROOTIRID")
    )
    references = calls.select("call", "parent_call", "merged_into", same_record=same_record)
    linked = pairs.join(calls.select("CALLID", "call"), "CALLID").join(
        calls.select(far="CALLID", value="call"), "far"
    )
    edges = pl.concat(
        frame.select("call", "value") for frame in (references.unpivot(index="call"), linked)
    )
    calls = calls.with_columns(
        ixn=_find_components(edges, calls.height),
        merges_nowhere=(pl.col("MERGECALLID") != "") & pl.col("merged_into").is_null(),
        MERGECALLID=pl.when(pl.col("merged_into").is_not_null()).then("MERGECALLID"),
    )
    is_survivor = pl.col("call").is_in(pl.col("merged_into").drop_nulls().implode())
    # An open consultation does not defer the interaction, so a stuck one cannot block it.
    incomplete_interactions = calls.filter("is_open", ~pl.col("is_consult") | is_survivor)["ixn"]
    direction = select_first_match(
        (kind.is_in(codes.call_inbound), INBOUND),
        (kind.is_in(codes.call_outbound), OUTBOUND),
        (kind.is_in(codes.call_internal) | pl.col("is_consult"), INTERNAL),
        otherwise=UNKNOWN,
    )
    return calls.with_columns(
        ready=~pl.col("is_open") & ~pl.col("ixn").is_in(incomplete_interactions.implode()),
        direction=direction,
        INTERACTION_TYPE_KEY=gather_at("ixn", direction),
        TENANT_KEY=gather_at("ixn", "TENANTID").fill_null(UNKNOWN),
    )


def _deduplicate_calls(rows: pl.DataFrame) -> pl.DataFrame:
    """IDBs that overlap outside an HA set hold the same call.

    The copy that has ended and began earliest is used.
    """
    if rows["CALLID"].is_unique().all():
        return rows
    best_first = rows.sort(pl.col("TERMINATED_TS").is_null(), "CREATED_TS", SOURCE)
    return best_first.unique("CALLID", keep="first")


def _find_components(edges: pl.DataFrame, call_count: int) -> pl.Series:
    """Returns, for each call, the lowest call index in its connected component."""
    edges = edges.filter(pl.col("call") != pl.col("value"))
    sources, targets = edges["call"].to_numpy(), edges["value"].to_numpy()
    lowest = np.arange(call_count, dtype=np.uint32)
    while (lowest[sources] != lowest[targets]).any():
        least = np.minimum(lowest[sources], lowest[targets])
        for side in (lowest[sources], lowest[targets], sources, targets):
            np.minimum.at(lowest, side, least)
        lowest = lowest[lowest]
    return pl.Series(lowest)
