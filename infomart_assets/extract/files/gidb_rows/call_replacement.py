"""Replaces the stored versions of calls in GIDB."""

from collections.abc import Iterator

import polars as pl

from infomart_assets.extract.files.gidb_rows.fact_deletion import retract_interactions
from infomart_assets.model.catalog.transform_stages import get_dependent_stages
from infomart_assets.model.core import gidb
from infomart_assets.model.core.facts import INTERACTIONS
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.time_limits import MAX_WRAP_UP_SECONDS
from infomart_assets.runtime.ingest_writer import IngestWriter
from resources.table import Table
from resources.windows import (
    ALL_TIME,
    Window,
    get_affected_windows,
    get_bounding_window,
    merge_windows,
)

CHUNK_ROWS = 200_000
_CALL_ID_BY_TABLE = {
    gidb.G_CALL: pl.col("CALLID"),
    gidb.G_PARTY: pl.col("CALLID"),
    gidb.G_PARTY_HISTORY: pl.col("PARTYID").str.replace(r":\d+$", ""),
    gidb.G_AGENT_STATE_HISTORY: pl.col("LOGINSESSIONID").str.replace(r":\d+$", ""),
    gidb.G_USERDATA_HISTORY: pl.col("CALLID"),
}


def scan_source_rows(writer: IngestWriter, table: Table, window: Window = ALL_TIME) -> pl.LazyFrame:
    return writer.transaction.scan(table, window).filter(pl.col(SOURCE) == writer.source.key)


def scan_nearby_rows(
    writer: IngestWriter, table: Table, times: pl.Series, before: int = 0, after: int = 0
) -> pl.LazyFrame:
    """Scans the source's rows near `times`, and skips the long gaps between them."""
    windows = (
        Window(window.start - before, window.end + after) for window in get_affected_windows(times)
    )
    nearby_rows = [
        scan_source_rows(writer, table, window) for window in merge_windows(windows, gap=12 * 3600)
    ]
    return pl.concat(nearby_rows) if nearby_rows else table.create_empty().lazy()


def read_stored_calls(
    writer: IngestWriter, ids: pl.Series, times: pl.Series, lookaround_seconds: int = 0
) -> pl.DataFrame:
    """Returns the calls with `ids` within `lookaround_seconds` of `times`, and related calls."""
    nearby_rows = scan_nearby_rows(
        writer, gidb.G_CALL, times, lookaround_seconds, lookaround_seconds
    )
    matching_calls = nearby_rows.filter(pl.col("CALLID").is_in(ids.implode())).collect()
    if matching_calls.is_empty():
        return matching_calls
    call_window = get_bounding_window(
        matching_calls["CREATED_TS"], matching_calls["TERMINATED_TS"]
    ).expand_by(lookaround_seconds)
    is_related = pl.col("ROOTIRID").is_in(matching_calls["ROOTIRID"].implode())
    return scan_source_rows(writer, gidb.G_CALL, call_window).filter(is_related).collect()


def replace_calls(
    writer: IngestWriter, stored: pl.DataFrame, rows: dict[Table, pl.DataFrame]
) -> None:
    """Replaces the `stored` calls and all their detail rows with `rows`."""
    window = get_bounding_window(stored["CREATED_TS"], stored["TERMINATED_TS"])
    window = Window(window.start - 3600, window.end + MAX_WRAP_UP_SECONDS)
    has_lost_rows = False
    for table, call_id in _CALL_ID_BY_TABLE.items():
        old = table.create_empty()
        if not stored.is_empty():
            is_stored_call = call_id.is_in(stored["CALLID"].implode())
            old = scan_source_rows(writer, table, window).filter(is_stored_call).collect()
        new = writer.with_source_key(rows.get(table, table.create_empty()))
        change = writer.enqueue_transforms(table, writer.transaction.replace(table, old, new))
        if not change.removed.is_empty():
            has_lost_rows |= len(change.removed.join(change.written, table.key, "anti")) > 0
    if has_lost_rows:
        # A deletion leaves no changed row that would trigger the transform.
        writer.transaction.enqueue_work(INTERACTIONS, get_affected_windows(stored["CREATED_TS"]))
        deleted_calls = stored.join(rows.get(gidb.G_CALL, stored.clear()), "CALLID", "anti")
        retract_interactions(writer, deleted_calls)


def enqueue_deleted_range(writer: IngestWriter, table: Table, deleted_rows: pl.DataFrame) -> None:
    """Enqueues the whole time range of `deleted_rows` for each stage that reads `table`."""
    if not deleted_rows.is_empty():
        window = get_bounding_window(
            *(deleted_rows[column] for column in (table.time, table.end) if column)
        )
        for stage in get_dependent_stages(table):
            writer.transaction.enqueue_work(stage, [window])


def iter_chunk_windows(
    writer: IngestWriter, table: Table, window: Window = ALL_TIME
) -> Iterator[Window]:
    """Splits `window` into ranges of about CHUNK_ROWS rows of `table`, to bound memory."""
    remaining_windows = [window] if window.seconds > 0 else []
    while remaining_windows:
        yield (chunk := writer.transaction.get_first_chunk(table, remaining_windows[0], CHUNK_ROWS))
        remaining_windows = remaining_windows[0].subtract(chunk)
