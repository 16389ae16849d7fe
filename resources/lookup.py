"""Filters rows by id, skipping the files that hold none of the ids."""

import numpy as np
import polars as pl

_MAX_RANGES = 48
_MIN_SKIPPED_GAP = 10_000


def is_in_pruned(column: pl.Expr, values: pl.Series) -> pl.Expr:
    """Like `is_in`, which Polars checks against file statistics only for short lists.

    Ids are allocated in blocks, so a few range predicates prune nearly every other file.
    """
    is_listed = column.is_in(values.implode())
    if not values.dtype.is_integer() or not values.count():
        return is_listed
    ids = values.drop_nulls().sort().to_numpy()
    gaps = np.diff(ids)
    wide_gap_indices = np.flatnonzero(gaps > _MIN_SKIPPED_GAP)
    split_indices = np.sort(wide_gap_indices[np.argsort(gaps[wide_gap_indices])[1 - _MAX_RANGES :]])
    runs = np.split(ids, split_indices + 1)
    return (
        pl.any_horizontal(column.is_between(int(run[0]), int(run[-1])) for run in runs) & is_listed
    )
