"""The read cursor of a source table, in terms of its increasing surrogate id.

Times make a poor watermark: rows arrive late, and clocks are wrong. Ids have only two problems. A
lower id can be committed after a higher one, and an open row changes when it ends. So besides the
highest id, a cursor lists the open rows and the id ranges that have gaps. A range is read again
when its row count or its sum of ids in the source has changed.

Some rows never end and some ids never appear. When there are many, the old ones are checked only by
an hourly sweep, so that a cycle's cost does not grow with them.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import sqlalchemy as sa
from numpy.typing import NDArray

from resources.source_db import SourceDatabase
from resources.state import StateKey

MAX_ID_RANGES = 200
CHECKSUM_MODULUS = 2**31 - 1
SWEEP_SECONDS = 3600
MAX_POLLED_OPEN_ROWS = 2000
_MAX_POLLED_RANGE_ROWS, _RECENT_IDS = 1000, 200_000
CURSOR_STATE = StateKey[Any]("extracted/{}/{}", None)
"""For a source key and an IDB table: the `ExtractCursor` fields, or a snapshot table's digest."""


class IdRange(NamedTuple):
    first: int
    last: int
    absent: int
    absent_checksum: int = 0
    """Twice the sum of the absent ids, modulo CHECKSUM_MODULUS."""

    @property
    def row_count(self) -> int:
        """The number of rows in the range when it was read."""
        return self.last - self.first + 1 - self.absent

    def has_totals(self, row_count: int, id_sum: int) -> bool:
        """Whether the range had `row_count` rows whose ids sum to `id_sum` when it was read."""
        full_checksum = (self.first + self.last) * (self.last - self.first + 1)
        difference = full_checksum - self.absent_checksum - 2 * id_sum
        return row_count == self.row_count and difference % CHECKSUM_MODULUS == 0


@dataclass
class ExtractCursor:
    highest: int = -1
    witness: list[Any] = field(default_factory=list)
    """The key of the row at `highest`. Another row there means that a backup was restored."""
    spans: list[IdRange] = field(default_factory=list)
    open: list[int] = field(default_factory=list)
    """The ids of the open rows, sorted."""
    strays: int = 0
    """Rows whose id is not a number, which SQLite allows."""
    recent_from: int = 0
    """The lowest id of an open row that was still recent at the last sweep."""
    swept_at: int = 0
    restored_highest: int = -1
    """The highest id when a restored backup was detected. ICON may end those rows too late."""
    recent_updates: list[list[int]] = field(default_factory=list)
    """The GSYS_USEQ and id of each row whose GSYS_USEQ is above `update_floor`."""
    update_floor: int | None = None
    updates_polled_at: int = 0

    @classmethod
    def from_state(cls, stored: dict[str, Any] | None) -> ExtractCursor:
        cursor = cls(**stored or {})
        return replace(cursor, spans=[IdRange(*values) for values in cursor.spans])

    def copy_update_cursor(self, other: ExtractCursor) -> ExtractCursor:
        """Returns this cursor with the GSYS_USEQ fields of `other`."""
        return replace(
            self,
            recent_updates=other.recent_updates,
            update_floor=other.update_floor,
            updates_polled_at=other.updates_polled_at,
        )

    def is_sweep_due(self, now: int) -> bool:
        has_many = len(self.open) > MAX_POLLED_OPEN_ROWS or any(map(self._is_old, self.spans))
        return has_many and abs(now - self.swept_at) >= SWEEP_SECONDS

    def drop_old_entries(self) -> ExtractCursor:
        """Returns a copy with only the id ranges and open rows that every cycle polls."""
        min_id = self.recent_from if len(self.open) > MAX_POLLED_OPEN_ROWS else 0
        return replace(
            self,
            spans=[id_range for id_range in self.spans if not self._is_old(id_range)],
            open=self.open[bisect_left(self.open, min_id) :],
        )

    def _is_old(self, id_range: IdRange) -> bool:
        return (
            id_range.row_count > _MAX_POLLED_RANGE_ROWS
            and id_range.last < self.highest - _RECENT_IDS
        )

    def add_entries(self, id_ranges: list[IdRange], opened: list[int]) -> ExtractCursor:
        joined = _merge_id_ranges(np.array(self.spans + id_ranges, np.int64))
        return replace(self, spans=joined, open=self._update_open_ids(opened, []))

    def remove_entries(self, id_ranges: list[IdRange], ended: list[int]) -> ExtractCursor:
        remaining = [id_range for id_range in self.spans if id_range not in id_ranges]
        return replace(self, spans=remaining, open=self._update_open_ids([], ended))

    def _update_open_ids(self, opened: list[int], ended: list[int]) -> list[int]:
        """Returns the new open ids. Only those from the lowest changed id on are sorted again."""
        index = bisect_left(self.open, min([*opened, *ended], default=self.highest + 1))
        return self.open[:index] + sorted({*self.open[index:], *opened}.difference(ended))


def find_id_gaps(first: int, last: int, ids: pl.Series) -> list[IdRange]:
    """Returns the ranges between `first` and `last` that have ids missing from `ids`."""
    edges = np.concatenate([[first - 1], np.sort(ids.drop_nulls().to_numpy()), [last + 1]])
    before = np.flatnonzero(np.diff(edges) > 1)
    low, high = edges[before] + 1, edges[before + 1] - 1
    counts = high - low + 1
    checksums = (low + high) % CHECKSUM_MODULUS * (counts % CHECKSUM_MODULUS) % CHECKSUM_MODULUS
    return _merge_id_ranges(np.column_stack([low, high, counts, checksums]))


def find_changed_ranges(
    database: SourceDatabase, id_column: sa.ColumnElement[Any], id_ranges: list[IdRange]
) -> list[IdRange]:
    """Returns the `id_ranges` whose row count or sum of ids differs in the source.

    The count alone misses a late insert when a purge has deleted another row of the range.
    """
    if not id_ranges:
        return []
    first_id, last_id = (sa.literal_column(field, sa.BigInteger) for field in ("{0}", "{1}"))
    row_id = sa.cast(id_column, sa.BigInteger)
    # SQL has no portable modulo operator.
    residue = row_id - row_id // CHECKSUM_MODULUS * CHECKSUM_MODULUS
    totals = sa.select(
        first_id.label("first_id"),
        sa.func.count().label("row_count"),
        sa.cast(sa.func.coalesce(sa.func.sum(residue), 0), sa.BigInteger).label("id_sum"),
    )
    # Compiling hundreds of these would take longer than the database does to answer them.
    template = database.compile_query(totals.where(id_column.between(first_id, last_id)))
    columns = [sa.column(column.name, sa.types.NullType()) for column in totals.selected_columns]
    source_totals: dict[int, tuple[int, int]] = {}
    # SQLite allows 500 terms in a compound SELECT.
    for batch in batched(id_ranges, MAX_ID_RANGES, strict=False):
        query = sa.text(" UNION ALL ".join(template.format(*id_range) for id_range in batch))
        result = database.read(query.columns(*columns)).cast(pl.Int64)
        source_totals |= dict(zip(result["first_id"], result.drop("first_id").rows(), strict=True))
    return [
        id_range
        for id_range in id_ranges
        if not id_range.has_totals(*source_totals[id_range.first])
    ]


def _merge_id_ranges(id_ranges: NDArray[np.int64]) -> list[IdRange]:
    """Merges adjacent ranges until at most MAX_ID_RANGES remain. No absent id is dropped.

    A merged range's length is bounded by its distance from the newest id, so a late row causes a
    re-read in proportion to its delay. Within that bound, the closest ranges are merged first.
    """
    if not len(id_ranges):
        return []
    first, last, absent, checksums = id_ranges[np.argsort(id_ranges[:, 0])].T
    distances = first[1:] - last[:-1] - 1
    age_buckets = np.floor(2 * np.log2(first[-1] - first + 1))
    priority_order = np.lexsort((-distances, np.diff(age_buckets) == 0))[: MAX_ID_RANGES - 1]
    starts = np.sort(np.append(priority_order[distances[priority_order] > 0] + 1, 0))
    columns = [
        first[starts],
        np.maximum.reduceat(last, starts),
        np.add.reduceat(absent, starts),
        np.add.reduceat(checksums, starts) % CHECKSUM_MODULUS,
    ]
    return [IdRange(*row) for row in np.column_stack(columns).tolist()]
