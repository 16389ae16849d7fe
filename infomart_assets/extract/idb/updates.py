"""Finds the rows of an IDB table that were updated in place, by ICON's GSYS_USEQ column.

GSYS_USEQ is not unique, and a lower value can be committed after a higher one, so a high watermark
would skip updates. The cursor instead lists the (GSYS_USEQ, id) pairs of the most recently updated
rows. A pair that is not in the list is an update, which also covers a counter that a restored
backup has set back. `verification.py` covers what GSYS_USEQ does not report.
"""

import time
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from itertools import batched

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb.extract_cursor import SWEEP_SECONDS, ExtractCursor
from infomart_assets.extract.idb.idb_reader import MAX_ID, IdbReader
from infomart_assets.model.core import settings
from infomart_assets.model.core.idb_tables import IdbTable
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.transaction import Change

UPDATE_SEQUENCE = "GSYS_USEQ"
TRACKED_ROW_COUNT = 1000
"""An update is found if no more than this many rows with a higher GSYS_USEQ were seen before it."""
UNINDEXED_ID_LIMIT = 200_000
"""Without an index on GSYS_USEQ, a table with more ids is polled once per SWEEP_SECONDS."""
_PAGE_ROW_COUNT = 100_000


class RowKind(Enum):
    NEW = auto()
    """Read for the first time, or at their end."""
    UPDATED = auto()
    """Read before. Their start may have moved, and a later end replaces the stored one."""
    RESTORED = auto()
    """As UPDATED, but from a restored backup, where a later end is ICON's clean-up at restart."""


def poll_updates(reader: IdbReader, cursor: ExtractCursor) -> tuple[list[int], ExtractCursor]:
    """Returns the ids up to `cursor.highest` that were updated, and the cursor after them."""
    sequence = reader.table.c.get(UPDATE_SEQUENCE)
    if sequence is None or isinstance(sequence.type, sa.String):
        # If the column is added later, each positive value in it is an update.
        return [], replace(cursor, update_floor=0)
    if _is_scan_expensive(reader, cursor):
        if abs((now := int(time.time())) - cursor.updates_polled_at) < SWEEP_SECONDS:
            return [], cursor
        cursor = replace(cursor, updates_polled_at=now)
    newest = _read_pairs(reader, TRACKED_ROW_COUNT + 1, sequence.desc())
    floor = newest["sequence"][-1] if newest.height > TRACKED_ROW_COUNT else -1
    newest = newest.filter(pl.col("sequence") > floor).sort("sequence", "id")
    pages = [newest]
    if cursor.update_floor is not None and floor > cursor.update_floor:
        pages += _read_pair_range(reader, cursor.update_floor, floor)
    previous = pl.DataFrame(cursor.recent_updates, newest.schema, orient="row")
    updated = pl.concat(pages).join(previous, newest.columns, "anti")
    updated_ids = updated.filter(pl.col("id") <= cursor.highest)["id"].unique().sort()
    recent_updates = [list(pair) for pair in newest.rows()]
    return updated_ids.to_list(), replace(cursor, update_floor=floor, recent_updates=recent_updates)


def read_changes(
    reader: IdbReader, cursor: ExtractCursor, chunk_rows: int, recent_since: int
) -> Iterator[tuple[pl.DataFrame, ExtractCursor, RowKind]]:
    """Yields the chunks of `reader.read_new_rows` and then the updated rows.

    Each comes with the cursor to store with it. GSYS_USEQ is polled before any row is read, so an
    update during the extraction is found by the next poll.
    """
    updated_ids, polled = poll_updates(reader, cursor)
    if not updated_ids and polled != cursor:
        yield pl.DataFrame(), (cursor := polled), RowKind.NEW
    next_cursor = cursor
    for rows, next_cursor in reader.read_new_rows(cursor, chunk_rows, recent_since):
        is_restored = (
            not rows.is_empty() and (reader.get_ids(rows) <= next_cursor.restored_highest).any()
        )
        yield rows, next_cursor, RowKind.RESTORED if is_restored else RowKind.NEW
    if not updated_ids:
        return
    just_ended_ids = set(cursor.open).difference(next_cursor.open)
    unread_ids = [row_id for row_id in updated_ids if row_id not in just_ended_ids]
    for rows, kind in reread_rows(reader, next_cursor, unread_ids, chunk_rows):
        yield rows, next_cursor, kind
    yield pl.DataFrame(), next_cursor.copy_update_cursor(polled), RowKind.NEW


def reread_rows(
    reader: IdbReader, cursor: ExtractCursor, ids: list[int], chunk_rows: int
) -> Iterator[tuple[pl.DataFrame, RowKind]]:
    """Yields the rows with the sorted `ids`, in chunks of at most `chunk_rows`."""
    split_index = bisect_right(ids, cursor.restored_highest)
    ids_by_kind = {RowKind.RESTORED: ids[:split_index], RowKind.UPDATED: ids[split_index:]}
    for kind, selected_ids in ids_by_kind.items():
        for batch in batched(selected_ids, chunk_rows, strict=False):
            yield reader.read_by_ids(list(batch)), kind


def reject_moved_rows(
    writer: IngestWriter, declared: IdbTable, change: Change
) -> tuple[Change, int]:
    """Undoes the updates in `change` that moved a row's time by more than MAX_CALL_DURATION.

    The transforms would not find the facts of the old version, so both versions would count.
    Returns the remaining change and the number of rejected rows.
    """
    table, row_id, transaction = declared.gidb, declared.sequence or "", writer.transaction
    assert table.time
    versions = change.removed
    if not (inserted := change.written.join(versions, table.key, "anti")).is_empty():
        stored = transaction.scan(table).filter(pl.col(row_id).is_in(inserted[row_id].implode()))
        versions = pl.concat([versions, stored.collect()])
    new_times = change.written.select(*table.key, new_time=table.time)
    distance = (pl.col(table.time) - pl.col("new_time")).abs()
    is_moved = distance > writer.job.options.get(settings.MAX_CALL_DURATION)
    old_versions = versions.join(new_times, table.key).filter(is_moved).drop("new_time")
    if old_versions.is_empty():
        return change, 0
    moved = change.written.join(old_versions, table.key, "semi")
    transaction.delete(table, pl.concat([old_versions, moved]))
    transaction.append(table, old_versions)
    rejects = moved.select(
        POSITION=pl.col(row_id).cast(pl.String),
        RULE=pl.lit(f"an update moved {table.time} by more than {settings.MAX_CALL_DURATION}"),
        CONTENT=pl.struct(pl.col(table.data_columns).cast(pl.String)).struct.json_encode(),
    )
    writer.reject(declared.name, declared.name, rejects)
    return Change(change.removed, change.written.join(moved, table.key, "anti")), moved.height


def _is_scan_expensive(reader: IdbReader, cursor: ExtractCursor) -> bool:
    extracted_row_count = cursor.highest + 1 - sum(id_range.absent for id_range in cursor.spans)
    database, table_name = reader.database, reader.declared.name
    if extracted_row_count <= UNINDEXED_ID_LIMIT or database.is_indexed(
        table_name, UPDATE_SEQUENCE
    ):
        return False
    is_old = reader.id_column < cursor.highest - UNINDEXED_ID_LIMIT
    query = sa.select(reader.id_column).where(is_old).order_by(reader.id_column).limit(1)
    return not database.read(query).is_empty()


def _read_pair_range(reader: IdbReader, floor: int, ceiling: int) -> Iterator[pl.DataFrame]:
    """Yields the pairs whose GSYS_USEQ is above `floor` and at most `ceiling`."""
    sequence, row_id = reader.table.c[UPDATE_SEQUENCE], reader.id_column
    is_unread: sa.ColumnElement[bool] = sequence > floor
    while True:
        condition = sa.and_(is_unread, sequence <= ceiling)
        page = _read_pairs(reader, _PAGE_ROW_COUNT, sequence, row_id, condition=condition)
        yield page
        if page.height < _PAGE_ROW_COUNT:
            return
        last_sequence, last_id = page.row(-1)
        is_later = sa.or_(sequence > last_sequence, row_id > last_id)
        is_unread = sa.and_(sequence >= last_sequence, is_later)


def _read_pairs(
    reader: IdbReader,
    row_count: int,
    *order: sa.ColumnElement[int],
    condition: sa.ColumnElement[bool] | None = None,
) -> pl.DataFrame:
    """Returns `sequence` and `id` of the first `row_count` rows that have a numeric GSYS_USEQ."""
    sequence = reader.table.c[UPDATE_SEQUENCE]
    query = sa.select(
        sa.cast(sequence, sa.BigInteger).label("sequence"),
        sa.cast(reader.id_column, sa.BigInteger).label("id"),
    ).where(sequence.between(0, MAX_ID) if condition is None else condition)
    return reader.database.read(query.order_by(*order).limit(row_count), row_count).cast(pl.Int64)
