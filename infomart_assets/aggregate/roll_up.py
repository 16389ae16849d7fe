"""The roll-up kernel of AG2, UCCE and iWD: grouped aggregation of many sparse measures.

A general GROUP BY visits every row once per measure. Here each row gets a group id once, and each
measure then visits only the rows that it counts, which is several times faster.
"""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import polars as pl

from infomart_assets.model.aggregates.declaration import PERIOD_KEY, Measure
from resources.windows import QUARTER_HOUR_SECONDS

IntArray = npt.NDArray[np.int64]
_ROLL_UPS = {"SUM": np.add, "MAX": np.maximum, "MIN": np.minimum}
_IDENTITY_VALUES = {"MAX": -(2**63), "MIN": 2**63 - 1}
_MAX_PACKED_KEY = 2**62
_SLOT_BITS = QUARTER_HOUR_SECONDS.bit_length() - 1
_SPARSITY_RATIO = 8
"""A measure that is set in fewer than 1 in this many rows is summed over those rows only."""


class Groups:
    def __init__(self, keys: pl.DataFrame) -> None:
        """`keys` has integer columns and at least one row. Groups are numbered in key order."""
        packed, size = _pack_keys(keys)
        self.group_ids: IntArray
        # An agent's states are consecutive, so only the first row of each run needs sorting.
        if np.count_nonzero(is_start := _mark_run_starts(packed)) * 2 < len(packed):
            runs = np.flatnonzero(is_start)
            run_group_ids, first_runs = _assign_group_ids(packed.take(runs), size)
            self.group_ids = run_group_ids.repeat(np.diff(runs, append=len(packed)))
            first_rows = runs.take(first_runs)
        else:
            self.group_ids, first_rows = _assign_group_ids(packed, size)
        self.keys = pl.DataFrame(
            {column.name: column.to_numpy().take(first_rows) for column in keys}
        )
        self._count = len(self.keys)
        self._zeros = pl.Series(np.zeros(self._count, np.int64))

    def compute_total(
        self, measure: Measure, groups: IntArray, values: IntArray | None
    ) -> pl.Series:
        """Aggregates `values` by their ids in `groups`. Counts the rows if `values` is None."""
        if measure.if_none == 0 and not (len(groups) if values is None else values.any()):
            return self._zeros.alias(measure.name)
        if values is None:
            return pl.Series(measure.name, np.bincount(groups, minlength=self._count))
        identity = get_identity_value(measure)
        totals = np.full(self._count, identity) if identity else np.zeros(self._count, np.int64)
        _ROLL_UPS[measure.roll_up].at(totals, groups, values.astype(np.int64, copy=False))
        column = pl.Series(measure.name, totals)
        return column.replace(identity, None) if identity else column


def roll_up_by_keys(
    keys: pl.DataFrame, rows: pl.DataFrame, measures: Iterable[Measure]
) -> pl.DataFrame:
    """Returns the totals of `rows` in key order. `keys` has the integer keys of each row."""
    groups, columns = Groups(keys), []
    for measure in measures:
        values, identity = rows.get_column(measure.name), get_identity_value(measure)
        if values.null_count():
            values = values.fill_null(identity)
        group_ids, amounts = groups.group_ids, values.to_numpy()
        if np.count_nonzero(is_set := amounts != identity) * _SPARSITY_RATIO < len(amounts):
            row_indices = np.flatnonzero(is_set)
            group_ids, amounts = group_ids.take(row_indices), amounts.take(row_indices)
        columns.append(groups.compute_total(measure, group_ids, amounts))
    return groups.keys.hstack(columns)


def get_identity_value(measure: Measure) -> int:
    """Returns the value that replaces null, because it does not change the roll-up of `measure`."""
    return 0 if measure.if_none == 0 else _IDENTITY_VALUES[measure.roll_up]


def _pack_keys(keys: pl.DataFrame) -> tuple[IntArray, int]:
    """Packs each row's `keys` into one order-preserving integer. Also returns the range's size."""
    packed, size = np.zeros(len(keys), np.int64), 1
    for column in keys:
        key = column.to_numpy()
        minimum, maximum = int(key.min()), int(key.max())
        if minimum == maximum:
            continue
        if column.name == PERIOD_KEY:
            # A bit shift keeps the periods distinct, and is much faster than a division.
            key, minimum, maximum = key >> _SLOT_BITS, minimum >> _SLOT_BITS, maximum >> _SLOT_BITS
        elif maximum - minimum > 2**32:
            key, minimum, maximum = np.unique(key, return_inverse=True)[1], 0, len(key)
        if size * (maximum - minimum + 1) > _MAX_PACKED_KEY:
            packed, size = np.unique(packed, return_inverse=True)[1], len(key)
        size *= maximum - minimum + 1
        packed *= maximum - minimum + 1
        packed += key
        packed -= minimum
    return packed, size


def _mark_run_starts(numbers: IntArray) -> npt.NDArray[np.bool_]:
    return np.concatenate(([True], numbers[1:] != numbers[:-1]))


def _assign_group_ids(packed: IntArray, size: int) -> tuple[IntArray, IntArray]:
    """Returns the group id of each row, and the first row index of each group."""
    packed, rows = _sort_with_indices(packed, size)
    is_start = _mark_run_starts(packed)
    group_ids = np.empty(len(rows), np.int64)
    group_ids[rows] = np.cumsum(is_start) - 1
    return group_ids, rows.take(np.flatnonzero(is_start))


def _sort_with_indices(packed: IntArray, size: int) -> tuple[IntArray, IntArray]:
    """Returns `packed` in sorted order, and the original row indices."""
    bits = len(packed).bit_length()
    # The rows are mostly in sorted runs, which a stable sort only has to merge.
    if size << bits > _MAX_PACKED_KEY:
        rows = np.argsort(packed, kind="stable")
        return packed.take(rows), rows
    # Sorting integers with the row index in their low bits is faster than an argsort.
    tagged = np.sort((packed << bits) | np.arange(len(packed)), kind="stable")
    return tagged >> bits, tagged & ((1 << bits) - 1)
