"""Reads a source's facts for a window, with the joins and terms that expressions require."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from infomart_assets.model.aggregates.declaration import (
    SLICE_KEY,
    Join,
    Source,
    compile_expression,
    list_columns,
)
from infomart_assets.model.core.facts import INTERACTION_FACT
from resources.lake import Lake, LakeFile, Snapshot
from resources.lookup import is_in_pruned
from resources.windows import (
    DAY,
    QUARTER_HOUR_SECONDS,
    Window,
    get_affected_windows,
    get_bounding_window,
    merge_windows,
)

_INTERACTION_START_KEY = "INTERACTION_SDT_KEY"


@dataclass(frozen=True, eq=False)
class _Plan:
    joins: list[Join]
    columns: dict[str, list[str]]
    """By alias."""
    pre_join_terms: dict[str, dict[str, pl.Expr]]
    """By alias, terms that use only that table; they are evaluated before the join."""
    post_join_terms: dict[str, pl.Expr]


def read_joined_facts(
    snapshot: Snapshot,
    source: Source,
    expressions: tuple[str, ...],
    window: Window,
    include_later: bool,
    row_filter: pl.Expr | None,
) -> pl.DataFrame:
    """With `include_later`, adds the facts after `window` whose interactions began inside it."""
    plan = _build_plan(source, expressions)
    scan_facts = snapshot.scan_overlapping if source.until else snapshot.scan
    parts = [scan_facts(source.fact, window)]
    if include_later:
        ends = snapshot.scan(INTERACTION_FACT, window).select(pl.max("END_TS")).collect()
        if (end := ends.item() or 0) >= window.end:
            after = snapshot.scan(source.fact, Window(window.end, end + 1))
            parts.append(after.filter(window.contains_time(_INTERACTION_START_KEY)))
    parts = [part if row_filter is None else part.filter(row_filter) for part in parts]
    rows = pl.concat(parts).select(_select_aliased(plan.columns[source.alias])).collect()
    if rows.is_empty():
        return rows
    for join in plan.joins:
        rows = rows.hstack(_lookup_join(snapshot, plan, join, rows, window))
    lazy = rows.lazy()
    if source.until:
        first = pl.col(source.start)
        end = pl.max_horizontal(compile_expression(source.until), first + 1).clip(None, window.end)
        pieces = pl.int_ranges(first.clip(window.start), end, QUARTER_HOUR_SECONDS)
        lazy = lazy.with_columns(pieces.alias(SLICE_KEY)).explode(SLICE_KEY)
    for name, term in plan.post_join_terms.items():
        lazy = lazy.with_columns(term.alias(name))
    return lazy.collect(engine="in-memory")


@lru_cache(maxsize=64)
def _build_plan(source: Source, expressions: tuple[str, ...]) -> _Plan:
    joins, terms = source.find_dependencies(expressions)
    pre_join: dict[str, dict[str, pl.Expr]] = {join.alias: {} for join in joins}
    post_join = {}
    for name, sql in terms.items():
        expanded = source.expand_terms(sql)
        aliases = {column.partition(".")[0] for column in list_columns(expanded)}
        if len(aliases) == 1 and (alias := aliases.pop()) in pre_join:
            pre_join[alias][name] = compile_expression(expanded)
        else:
            post_join[name] = sql
    links = (join.condition_sql for join in joins)
    used = list_columns(
        " ".join([source.start, f"{source.until}", *expressions, *post_join.values(), *links])
    )
    columns = {
        alias: [name for name in used if name.startswith(f"{alias}.")]
        for alias in (source.alias, *pre_join)
    }
    return _Plan(
        joins, columns, pre_join, {name: compile_expression(sql) for name, sql in post_join.items()}
    )


def _select_aliased(columns: Iterable[str]) -> list[pl.Expr]:
    return [pl.col(column.partition(".")[2]).alias(column) for column in columns]


def _lookup_join(
    snapshot: Snapshot, plan: _Plan, join: Join, rows: pl.DataFrame, window: Window
) -> pl.DataFrame:
    """Returns the columns and terms of the matching row of `join.table` for each of `rows`."""
    link_sql = {"on": join.on, "start_key": join.start_key, "earliest": join.earliest}
    links = rows.select(
        compile_expression(sql).alias(name) for name, sql in link_sql.items() if sql
    )
    lookup_keys = links["on"]
    if join.start_key:
        keys, other = _build_lookup_table(
            plan, join, pl.concat(_scan_linked_facts(snapshot, join, links, window))
        )
    else:
        keys, other = _load_dimension(
            plan, join, snapshot.lake, tuple(snapshot.list_files(join.table))
        )
    # Tables that extend a fact table are usually stored in the same row order.
    if keys.equals(lookup_keys):
        return other.head(-1)
    indices = _find_indices(keys, lookup_keys)
    # Omitting the null row halves the data to gather.
    return (other if indices.max() == len(keys) else other.head(-1)).rechunk()[indices]


def _build_lookup_table(
    plan: _Plan, join: Join, rows: pl.LazyFrame
) -> tuple[pl.Series, pl.DataFrame]:
    """Returns the keys of `rows`, and their columns and terms plus a null row for
    unmatched keys.
    """
    pre_join = plan.pre_join_terms[join.alias]
    term_columns = [name for term in pre_join.values() for name in term.meta.root_names()]
    columns = _select_aliased(
        dict.fromkeys([join.join_column, *plan.columns[join.alias], *term_columns])
    )
    other = rows.select(columns).collect()
    padded = pl.concat([other, other.clear(1)])
    return other[join.join_column], padded.select(*plan.columns[join.alias], **pre_join)


@lru_cache(maxsize=64)
def _load_dimension(
    plan: _Plan, join: Join, lake: Lake, files: tuple[LakeFile, ...]
) -> tuple[pl.Series, pl.DataFrame]:
    """Returns a lookup table that is cached across chunks, since `files` are immutable."""
    return _build_lookup_table(plan, join, lake.read(join.table, files))


def _scan_linked_facts(
    snapshot: Snapshot, join: Join, links: pl.DataFrame, window: Window
) -> list[pl.LazyFrame]:
    """Scans the facts that `links` may reference. Outside `window`, keeps only referenced rows."""
    links = links.drop_nulls("on")
    key = pl.col(join.join_column.partition(".")[2])
    if join.earliest:
        # A filter would hash the links again for every file.
        candidates = snapshot.scan(join.table, get_bounding_window(*links.drop("on")))
        return [candidates.join(links.lazy(), how="semi", left_on=key, right_on="on")]
    outside = links.filter(~window.contains_time("start_key"))
    is_referenced = is_in_pruned(key, outside["on"])
    outer_windows = (
        part
        for outer in merge_windows(get_affected_windows(outside["start_key"]), DAY // 2)
        for part in outer.subtract(window)
    )
    return [
        snapshot.scan(join.table, window),
        *(snapshot.scan(join.table, outer).filter(is_referenced) for outer in outer_windows),
    ]


def _find_indices(keys: pl.Series, lookup_keys: pl.Series) -> pl.Series:
    """Returns the index in `keys` of each of `lookup_keys`, or `len(keys)` if it is absent."""
    minimum, end = get_bounding_window(keys)
    if not keys.dtype.is_integer() or end - minimum > 8 * (len(keys) + len(lookup_keys)):
        indexed = keys.to_frame("key").with_row_index().unique("key")
        matches = lookup_keys.to_frame("key").join(indexed, "key", "left", maintain_order="left")
        return matches["index"].fill_null(len(keys))
    # Ids are assigned sequentially, so a dense array serves as the index.
    indices = np.full(end - minimum + 2, len(keys), np.uint32)
    indices[(keys - minimum + 1).to_numpy()] = np.arange(len(keys), dtype=np.uint32)
    return pl.Series(indices.take((lookup_keys - minimum + 1).fill_null(0).to_numpy(), mode="clip"))
