"""Merges a multi-site call into the rows that a single switch would have produced.

Each site records the other as an external party: the near site's `trunk`, and the far site's first
party. Both are dropped, and the far site's parties move into the trunk's call. When a consultation
is merged, its trunk moves to the main call, and so do those parties.
"""

from typing import NamedTuple

import polars as pl

from infomart_assets.model.core.expressions import left_join_ordered
from infomart_assets.model.core.fixed_rows import INBOUND, INTERNAL
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.time_limits import TIMESTAMP_TOLERANCE
from infomart_assets.transform.facts.common.parties import CALL_COLUMNS, EXTERNAL, reindex_parties
from resources.windows import ALL_TIME

_LINK_TOLERANCE_SECONDS = 60
"""The maximum distance between a link's INITIATED_TS and its trunk's interval."""
_IDENTITY = ["ixn", SOURCE, "PARTYGUID"]
_IS_EXTERNAL = pl.col("kind") == EXTERNAL
_START, _END, _FROM, _UNTIL = map(pl.col, ("start", "end", "from", "until"))


class MergeResult(NamedTuple):
    calls: pl.DataFrame
    parties: pl.DataFrame
    state_intervals: pl.DataFrame
    reassignments: list[pl.DataFrame]
    """For each hop in turn: the `host` of a far `call` between the times `from` and `until`."""


def find_hops(pairs: pl.DataFrame, calls: pl.DataFrame, parties: pl.DataFrame) -> pl.DataFrame:
    """Returns each link's `far` call and the PARTYGUID of its trunk, null if none matches."""
    ready = calls.filter("ready")
    linked_calls = (
        pairs.filter("first")
        .join(ready.select("CALLID", "call", "ixn", SOURCE), "CALLID")
        .join(ready.select(far="CALLID", far_call="call"), "far")
    )
    is_caller = (
        (pl.col("direction") == INBOUND)
        & ~pl.col("is_consult")
        & pl.col("call").is_first_distinct()
    )
    trunks = (
        _fill_party_guid(
            parties.filter(_IS_EXTERNAL, pl.col("ixn").is_in(linked_calls["ixn"].implode()))
        )
        .with_columns(is_caller=is_caller, start=pl.min("start").over(_IDENTITY))
        .filter(~pl.col("is_caller").first().over(_IDENTITY))
        .select("call", "party", "PARTYGUID", "start", "end")
    )
    initiated = pl.col("INITIATED_TS")
    nearest = (
        linked_calls.join(trunks, "call")
        .filter(
            initiated.is_between(_START - _LINK_TOLERANCE_SECONDS, _END + _LINK_TOLERANCE_SECONDS)
        )
        .sort((_START - initiated).abs(), "party", "LINKID")
        .unique("LINKID", keep="first", maintain_order=True)
        .unique(_IDENTITY, keep="first")
    )
    linked_calls = linked_calls.join(nearest.select("LINKID", "PARTYGUID"), "LINKID", "left")
    return linked_calls.select(*_IDENTITY, "CALLID", "LINKID", "INITIATED_TS", far="far_call")


def merge_sites(
    hops: pl.DataFrame, calls: pl.DataFrame, parties: pl.DataFrame, state_intervals: pl.DataFrame
) -> MergeResult:
    hops = (
        hops.drop_nulls("PARTYGUID")
        .sort("INITIATED_TS", "LINKID")
        .unique("far", keep="first", maintain_order=True)
    )
    parties = parties.with_columns(parent_source=SOURCE)
    if hops.is_empty():
        return MergeResult(calls, parties, state_intervals, [])
    is_multi_site = pl.col("ixn").is_in(hops["ixn"].implode())
    parties = parties.with_columns(
        pl.lit(ALL_TIME.start, pl.Int64).alias("from"),
        pl.lit(ALL_TIME.end, pl.Int64).alias("until"),
        joined="start",
        depth=pl.lit(0, pl.Int64),
    )
    merged_parties = _fill_party_guid(parties.filter(is_multi_site))
    first_external = merged_parties.filter(_IS_EXTERNAL).unique("call", keep="first")
    hops = left_join_ordered(
        hops, first_external.select(far="call", far_source=SOURCE, far_end="PARTYGUID"), "far"
    )
    reassignments = []
    hop_index = pl.int_range(pl.len()).over("ixn")
    for current_hops in hops.with_columns(turn=hop_index).sort("turn").partition_by("turn"):
        merged_parties, hosts = _merge_hop(current_hops, merged_parties)
        reassignments.append(hosts)

    has_customer = pl.col("ixn").is_in(merged_parties.filter(_IS_EXTERNAL)["ixn"].implode())

    def mark_internal(column: str) -> pl.Expr:
        return pl.when(is_multi_site & ~has_customer).then(INTERNAL).otherwise(column).alias(column)

    parties = pl.concat(
        [parties.filter(~is_multi_site), merged_parties], how="diagonal_relaxed"
    ).sort("ixn", "joined", "call_end", -pl.col("call").cast(pl.Int64), "depth", "party")
    parents = reassign_to_call(
        calls.select("call_start", call="parent_call"), "call_start", reassignments
    )
    calls = calls.with_columns(mark_internal("INTERACTION_TYPE_KEY"), parent_call=parents["call"])
    return MergeResult(
        calls,
        *reindex_parties(parties.with_columns(mark_internal("direction")), state_intervals),
        reassignments,
    )


def reassign_to_call(
    rows: pl.DataFrame, time: str, reassignments: list[pl.DataFrame]
) -> pl.DataFrame:
    """Sets `call` in detail `rows` to the call that the parties at `time` were moved to."""
    for hosts in reassignments:
        matches = (
            rows.select("call", time)
            .with_row_index("place")
            .join(hosts, "call")
            .filter(pl.col(time).is_between(_FROM, _UNTIL, closed="left"))
        )
        rows = rows.with_columns(rows["call"].scatter(matches["place"], matches["host"]))
    return rows


def _fill_party_guid(parties: pl.DataFrame) -> pl.DataFrame:
    return parties.with_columns(PARTYGUID=pl.coalesce("PARTYGUID", "PARTYID"))


def _merge_hop(
    current_hops: pl.DataFrame, parties: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Merges one hop of each interaction."""
    trunks = (
        parties.join(current_hops.select(*_IDENTITY, "far"), _IDENTITY)
        .filter((pl.col("call") != pl.col("far")).all().over("far"))
        .sort("far", "start", "call_end", "party")
    )
    current_hops = current_hops.join(trunks, "far", "semi")
    far_ends = current_hops.select(
        "ixn", "far", pl.col("far_source").alias(SOURCE), PARTYGUID="far_end"
    )
    left_at = parties.join(far_ends, _IDENTITY).group_by("far").agg(left_at=pl.max("end"))
    for dropped in (current_hops, far_ends):
        parties = parties.join(dropped, _IDENTITY, "anti", maintain_order="left")

    # The near site may release a transferred call while the customer is still connected.
    last = trunks.unique("far", keep="last").join(left_at, "far")
    parties = left_join_ordered(parties, last.select("call", "left_at", let_go="end"), "call")
    ended_with_trunk = _IS_EXTERNAL & ((_END - pl.col("let_go")).abs() <= TIMESTAMP_TOLERANCE)
    parties = parties.with_columns(
        end=pl.max_horizontal("end", pl.when(ended_with_trunk).then("left_at"))
    ).drop("left_at", "let_go")

    host_columns = (*CALL_COLUMNS[1:], "depth", "joined", "PARENTPARTYID", "parent_source")
    hosts = trunks.select(
        pl.col(host_columns).name.prefix("host_"),
        call="far",
        host="call",
        since=pl.when(~pl.col("far").is_first_distinct()).then("start").otherwise(ALL_TIME.start),
        up_to=_START.shift(-1).over("far").fill_null(ALL_TIME.end),
    )
    since, up_to = pl.col("since"), pl.col("up_to")
    is_first_party = pl.col("party") == pl.min("party").over("call")
    moved = (
        parties.join(hosts, "call")
        .filter(up_to > _START, (since < _END) | (since <= _START))
        .with_columns(
            *(pl.col(f"host_{column}").alias(column) for column in CALL_COLUMNS[1:]),
            *(
                pl.when(is_first_party).then(f"host_{column}").otherwise(column).alias(column)
                for column in host_columns[-2:]
            ),
            pl.max_horizontal("from", "since").alias("from"),
            call="host",
            PARTYID=pl.when(since > _START).then(pl.col("PARTYID") + "+").otherwise("PARTYID"),
            start=pl.max_horizontal("start", "since"),
            end=pl.min_horizontal("end", "up_to"),
            until=pl.min_horizontal("until", "up_to"),
            # The far site's clock may be behind, and a party never comes before its sender.
            joined=pl.max_horizontal("joined", "host_joined"),
            depth=pl.col("depth") + pl.col("host_depth") + 1,
        )
    )
    return (
        pl.concat([parties.join(hosts, "call", "anti"), moved.select(parties.columns)]),
        hosts.select("call", "host", since.alias("from"), until="up_to"),
    )
