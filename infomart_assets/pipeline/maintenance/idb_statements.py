"""Runs each kind of statement that extraction and live polling send to an IDB table."""

from collections.abc import Callable, Iterator

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb.extract_cursor import ExtractCursor, IdRange, find_changed_ranges
from infomart_assets.extract.idb.idb_reader import MAX_ID, IdbReader
from infomart_assets.extract.idb.updates import poll_updates
from infomart_assets.runtime.validation import get_plausible_window
from infomart_assets.serving.realtime.feeds.idb_reader import LiveReader
from resources.errors import SourceError


def run_statements(reader: IdbReader) -> None:
    """Raises a SourceError that names the table and the kind of statement that fails."""
    for kind, run_statement in _iter_statements(reader):
        try:
            run_statement()
        except SourceError as error:
            message = f"{str(error).rstrip('.')}. It failed on {kind} of {reader.declared.name}."
            raise SourceError(message) from None


def _iter_statements(source_reader: IdbReader) -> Iterator[tuple[str, Callable[[], object]]]:
    """The statements match few rows or none, so the size of the table hardly matters."""
    database, declared = source_reader.database, source_reader.declared
    reader = LiveReader(database, declared, source_reader.table)
    if not declared.sequence:
        yield "reading all rows", reader.read_all_rows
        return
    window, id_ranges = get_plausible_window(), [IdRange(0, 0, 1), IdRange(1, 1, 1)]
    end_column = declared.gidb.end or ""
    yield "reading the newest rows", reader.read_end_position
    yield "polling the highest id", lambda: database.read(sa.select(reader.build_max_id_query()))
    yield "counting id ranges", lambda: find_changed_ranges(database, reader.id_column, id_ranges)
    yield "polling open rows", lambda: list(reader.read_ended_rows(pl.Series([0]), end_column))
    yield "polling updates", lambda: poll_updates(reader, ExtractCursor())
    yield "counting quarter-hours", lambda: reader.count_by_quarter_hour(MAX_ID, window.start)
    yield "indexing minutes", lambda: reader.read_minute_index(window.start, max_id=0)
    # As for a member of an HA set, whose conditions include those of a standalone IDB.
    reader.assigned_windows = [window]
    yield "reading a time window", lambda: list(reader.read_window(window, 1, max_id=0))
    yield "reading rows by id", lambda: reader.read_by_ids([0, 1])
