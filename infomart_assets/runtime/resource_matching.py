"""Pairs the configuration objects of an imported Info Mart with those of the IDBs."""

from collections.abc import Iterable, Sequence

import polars as pl

from infomart_assets.model.core.configured_dimensions import IDENTITY
from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.idb_namespace import DBID_LIMIT, get_namespace_index
from infomart_assets.model.core.imported_history import UNMATCHED_RESOURCES_STATE
from infomart_assets.runtime.imported_history import read_history
from resources.transaction import Transaction

_TYPE, _DBID = IDENTITY
_KEY, _NAME = "RESOURCE_KEY", "RESOURCE_NAME"
RESOURCE_IDENTITIES = (
    (_TYPE, _DBID, _NAME),
    (_TYPE, _NAME, "SWITCH_NAME"),
    (_TYPE, _NAME, "RESOURCE_SUBTYPE", "TENANT_KEY"),
    (_TYPE, _NAME),
    (_TYPE, _DBID),
)
"""In order of precedence. An object with the same DBID and another name has been renamed."""


def match_objects(
    left: pl.DataFrame, right: pl.DataFrame, identities: Iterable[Sequence[str]]
) -> pl.Series:
    """Returns, for each row of `left`, the index of its row in `right`, or null.

    Rows are paired one to one, by the first of `identities` that is unique in both remainders.
    """
    left, right = left.with_row_index("left_index"), right.with_row_index("right_index")
    indices = pl.repeat(None, left.height, dtype=pl.UInt32, eager=True)
    for names in identities:
        pairs = left.unique(names, keep="none").join(right.unique(names, keep="none"), names)
        indices = indices.scatter(pairs["left_index"], pairs["right_index"])
        left, right = (
            left.join(pairs, "left_index", "anti"),
            right.join(pairs, "right_index", "anti"),
        )
    return indices


def is_in_namespace(namespace_index: int) -> pl.Expr:
    """Matches the rows of RESOURCE_ that belong to the IDBs of one Configuration Server."""
    is_from_idb = pl.col(_DBID).fill_null(0) < DBID_LIMIT
    return is_from_idb & (get_namespace_index(pl.coalesce(_DBID, "TENANT_KEY")) == namespace_index)


def identify_imported_resources(
    transaction: Transaction, stored: pl.DataFrame, configured: pl.DataFrame
) -> pl.DataFrame:
    """Returns the `stored` resources, with the DBID of each imported one that `configured` has.

    The other imported resources lose their names, so that no further object takes their keys.
    """
    history = read_history(transaction)
    if not history or not (keys := transaction.get_state(UNMATCHED_RESOURCES_STATE)):
        return stored
    is_unmatched = pl.col(_KEY).is_in(keys)
    others, imported = stored.filter(~is_unmatched), stored.filter(is_unmatched)
    candidates = configured.filter(is_in_namespace(history["namespace_index"])).join(
        others, IDENTITY, "anti", maintain_order="left"
    )
    dbids = candidates[_DBID].gather(match_objects(imported, candidates, RESOURCE_IDENTITIES))
    unmatched = imported.filter(dbids.is_null())
    transaction.set_state(UNMATCHED_RESOURCES_STATE, sorted(unmatched[_KEY]))
    # A DBID that now denotes another object must not identify this one.
    displaced = unmatched.join(configured, IDENTITY, "semi")
    transaction.upsert(RESOURCE, displaced.with_columns(RESOURCE_CFG_DBID=None))
    return pl.concat([others, imported.with_columns(dbids, pl.lit(None, pl.String).alias(_NAME))])
