"""Pairs the two sides of inter-site links."""

from typing import NamedTuple

import polars as pl

from infomart_assets.model.core import quality
from infomart_assets.model.core.expressions import select_first_match
from infomart_assets.model.core.idb_tables import SOURCE

SENDING, RECEIVING = 2, 3
"""ISLINKTYPE. Of a link of any other type, the older call sends."""


class Links(NamedTuple):
    pairs: pl.DataFrame
    """LINKID, INITIATED_TS, the sending CALLID, a `far` call, and whether that is the `first`."""
    unpaired: pl.DataFrame
    """The rows of links that have only one ended call."""
    faults: pl.DataFrame
    """The CALLID and `fault` of links with too many calls."""


def pair_links(rows: pl.DataFrame, calls: pl.DataFrame) -> Links:
    """Pairs only the sides whose calls have ended, so a stuck call blocks no other site's."""
    ended_calls = calls.drop_nulls("TERMINATED_TS").select(SOURCE, "CALLID", "CREATED_TS")
    kind = pl.col("ISLINKTYPE")
    order = select_first_match((kind == SENDING, 0), (kind == RECEIVING, 2), otherwise=1)
    sides = (
        rows.join(ended_calls, [SOURCE, "CALLID"])
        .sort("LINKID", order, "CREATED_TS", "CALLID", "ID")
        .unique(["LINKID", "CALLID"], keep="last", maintain_order=True)
        .with_columns(sides=pl.len().over("LINKID"))
    )
    senders = sides.unique("LINKID", keep="first").select("LINKID", "CALLID", "INITIATED_TS")
    far_sides = (
        sides.filter(~pl.col("LINKID").is_first_distinct())
        .sort(kind.eq_missing(SENDING), maintain_order=True)
        .select("LINKID", far="CALLID", first=pl.col("LINKID").is_first_distinct())
    )
    fault = select_first_match(
        ((kind == SENDING).sum().over("LINKID") > 1, quality.SEVERAL_SOURCES.code),
        ((kind == RECEIVING).sum().over("LINKID") > 1, quality.SEVERAL_TARGETS.code),
        (pl.col("sides") > 2, quality.SEVERAL_VERTICES.code),
        otherwise=None,
    )
    return Links(
        senders.join(far_sides, "LINKID"),
        sides.filter(sides=1),
        sides.select("CALLID", fault=fault).drop_nulls(),
    )
