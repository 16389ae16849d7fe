"""The propagation rules: which of a key's changes gives a fact its value.

A *span* is one fact: its `ixn`, `call` and `leg`, and a time for each of the EDGES. An edge also
has the `_call` (CALLID) that it is in and its `_event` (CSEQ) there, which orders the changes of
one second.
"""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from infomart_assets.model.core.user_data_mapping import Attribute

EDGES = ("first_offer", "offer", "entry", "delivery", "exit")
"""Mediation's start before any redirection, and for this attempt; the start of the resource's
own part; mediation's end, or null if there was none; and the end of its part before wrap-up."""
_NONE = -1
_TIME = pl.col("ADDED_TS")


def _is_in_edge_second(edge: str, is_in_sequence: pl.Expr) -> pl.Expr:
    """A change in the edge's own second counts, unless the order of events shows otherwise."""
    is_comparable = pl.col("ordered_in") == pl.col(f"{edge}_call")
    return (pl.col(edge) == _TIME) & (is_in_sequence | ~is_comparable).fill_null(True)


def _is_until(edge: str) -> pl.Expr:
    return (pl.col(edge) > _TIME) | _is_in_edge_second(
        edge, pl.col("CSEQ") <= pl.col(f"{edge}_event")
    )


def _is_since(edge: str) -> pl.Expr:
    return (pl.col(edge) < _TIME) | _is_in_edge_second(
        edge, pl.col("CSEQ") >= pl.col(f"{edge}_event")
    )


_ON_CALL = ~pl.col("after_leaving") & (
    ~pl.col("in_consultation") | (pl.col("changed_call") == pl.col("call"))
)
_IS_CHANGE = _ON_CALL & ~pl.col("is_final")
_RULE_PREDICATES = {
    "CALL": _ON_CALL & _is_until("exit"),
    "PARTY": pl.col("changer") == pl.col("leg"),
    "IRF": _IS_CHANGE & _is_since("offer") & _is_until("exit"),
    "IRF_FIRST_UPDATE": _IS_CHANGE & _is_since("first_offer") & _is_until("exit"),
    "IRF_INITIAL": _ON_CALL & _is_until("entry"),
    "IRF_ROUTE": _ON_CALL & _is_until("delivery"),
}


def list_edges(attributes: Collection[Attribute]) -> list[str]:
    """Returns the edges that the rules of `attributes` reference."""
    used = {
        name
        for attribute in attributes
        for rule in attribute.rules
        for name in _RULE_PREDICATES[rule].meta.root_names()
    }
    return [edge for edge in EDGES if edge in used]


def resolve_values(
    spans: pl.DataFrame, changes: pl.DataFrame, attributes: Mapping[str, Attribute]
) -> dict[str, pl.Series]:
    """Returns each attribute's value per span, without defaults. Absent keys are omitted.

    `changes` must be sorted, as `changes.read_changes` returns it.
    """
    present = set(changes["KEYNAME"].unique())
    attributes = {
        name: attribute for name, attribute in attributes.items() if attribute.key in present
    }
    if not attributes:
        return {}
    keys = sorted({attribute.key for attribute in attributes.values()})
    rules = sorted({rule for attribute in attributes.values() for rule in attribute.rules})
    numbered = changes.with_columns(
        change=pl.row_index(),
        key=pl.col("KEYNAME").cast(pl.Enum(keys), strict=False).cat.physical(),
    )
    pairs = (
        spans.lazy()
        .with_row_index("row")
        .join(numbered.lazy().drop_nulls("key"), "ixn")
        .select("row", "key", "change", *(_RULE_PREDICATES[rule].alias(rule) for rule in rules))
        .collect()
    )
    chosen = {rule: _select_changes(pairs, rule, (len(keys), spans.height)) for rule in rules}

    def resolve_value(name: str, attribute: Attribute) -> pl.Series:
        candidates = (
            pl.Series(rule, chosen[rule][keys.index(attribute.key)]) for rule in attribute.rules
        )
        change = pl.select(
            pl.coalesce(indices.replace(_NONE, None) for indices in candidates)
        ).to_series()
        return changes["VALUE"].gather(change).alias(name)

    return {name: resolve_value(name, attribute) for name, attribute in attributes.items()}


def _select_changes(pairs: pl.DataFrame, rule: str, shape: tuple[int, int]) -> np.ndarray:
    """Returns the index of the change that `rule` selects per key and span, or _NONE."""
    key, row, change = (column.to_numpy() for column in pairs.filter(rule)["key", "row", "change"])
    chosen = np.full(shape[0] * shape[1], _NONE, np.int32)
    cell_indices = key.astype(np.int64) * shape[1] + row
    if rule == "IRF_FIRST_UPDATE":
        chosen[cell_indices] = change
        np.minimum.at(chosen, cell_indices, change.astype(np.int32))
    else:
        np.maximum.at(chosen, cell_indices, change.astype(np.int32))
    return chosen.reshape(shape)
