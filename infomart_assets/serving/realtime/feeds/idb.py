"""The live feed of an IDB: replays the day in time order, then polls for new rows."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace

import polars as pl
import sqlalchemy as sa

from infomart_assets.extract.idb.extract_cursor import ExtractCursor, IdRange
from infomart_assets.extract.idb.idb_reader import Idb
from infomart_assets.mart import Mart
from infomart_assets.model.core import agent_activity, gidb
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE
from infomart_assets.runtime.source_registry import Source, get_namespace
from infomart_assets.runtime.validation import get_plausible_window, validate_rows
from infomart_assets.serving.realtime.feeds.feed import CONFIGURATION, ChangeBatch, Rows
from infomart_assets.serving.realtime.feeds.idb_reader import MINUTE, LiveReader
from resources.errors import SourceError
from resources.table import Table
from resources.windows import ALL_TIME, Window, get_bounding_window

_CALL_TABLES = (
    *(gidb.G_CALL, gidb.G_PARTY, gidb.G_PARTY_HISTORY),
    *(gidb.G_VIRTUAL_QUEUE, gidb.G_IS_LINK, gidb.G_USERDATA_HISTORY),
)
_LOGINS = (gidb.G_LOGIN_SESSION, gidb.GX_SESSION_ENDPOINT)
_STATES = (gidb.G_AGENT_STATE_HISTORY, gidb.G_AGENT_STATE_RC, agent_activity.G_DND_HISTORY)
_HISTORIES = (gidb.G_PARTY_HISTORY, gidb.G_AGENT_STATE_HISTORY)
_END_SIGNALS = {
    # By table with open rows: its join column, and the table and column that signal a row's end.
    gidb.G_PARTY: ("PARTYID", gidb.G_PARTY_HISTORY, "PARTYID"),
    gidb.G_CALL: ("CALLID", gidb.G_PARTY, "CALLID"),
    gidb.G_VIRTUAL_QUEUE: ("ORIGCALLID", gidb.G_PARTY, "CALLID"),
    gidb.G_LOGIN_SESSION: ("LOGINSESSIONID", gidb.G_AGENT_STATE_HISTORY, "LOGINSESSIONID"),
    gidb.GX_SESSION_ENDPOINT: ("LOGINSESSIONID", gidb.G_LOGIN_SESSION, "LOGINSESSIONID"),
    gidb.G_AGENT_STATE_RC: ("SESSIONID", gidb.G_AGENT_STATE_HISTORY, "LOGINSESSIONID"),
}
SLICE_ROWS = 250_000
_SWEEP_ROWS, _MAX_SWEEP_TICKS = 300, 64
_RECHECK_DELAYS = (0, 3, 15)
"""Seconds. A row's end can be committed later than the row that signals it."""
_GAP_POLL_COUNT = 600
"""Missing ids are polled once a second, this many times."""
_OLD_GAP_POLL_SECONDS = 60
"""After that, they are polled at this interval."""
_COPIED_STRINGS = pl.col(pl.String) + ""
"""Strings as read reference the driver's batch, so one long call would retain all of it."""


class IdbFeed:
    def __init__(self, mart: Mart, source: Source, start: int) -> None:
        self._mart, self._source, self._start = mart, source, start
        self._namespace = get_namespace(mart.control, source.key)
        self._connection = ExitStack()
        self._readers: dict[Table, LiveReader] = {}
        self._positions: dict[Table, ExtractCursor] = {}
        self._minutes: dict[Table, pl.DataFrame] = {}
        self._replayed_until: int | None = None
        self._started_at: int | None = None
        """When reading began; None once all rows written since have been read too."""
        self._open_rows = {
            table: table.create_empty().select("ID", column, told_at=pl.lit(None, pl.Int64))
            for table, (column, *_) in _END_SIGNALS.items()
        }
        self._tick = self._checked_at = 0
        self._max_id_history: deque[dict[Table, int]] = deque(maxlen=_GAP_POLL_COUNT)

    def close(self) -> None:
        self._readers = {}
        self._connection.close()

    def read(self, now: int) -> ChangeBatch:
        try:
            if not self._readers:
                self._connect()
            # Read before the events, so that a heartbeat never covers unread rows.
            data_sessions = self._read_data_sessions() if now != self._checked_at else None
            if not self._positions:
                batch = self._read_initial(now)
            else:
                batch = (
                    self._read_changes(now)
                    if self._replayed_until is None
                    else self._read_history(self._replayed_until)
                )
        except SourceError:
            self.close()
            raise
        self._track_open_rows(batch.rows)
        return replace(batch, data_sessions=data_sessions)

    def _read_data_sessions(self) -> pl.DataFrame | None:
        table = gidb.DATA_SESSIONS["GCC"]
        reader = self._readers.get(table)
        return self._conform_rows({table: [reader.read_all_rows()]}).get(table) if reader else None

    def _connect(self) -> None:
        database = self._connection.enter_context(self._source.open_database(self._mart))
        for table, reader in Idb(database).readers.items():
            # With an end column, a reader would fetch every open row again whenever one ends.
            declaration = replace(reader.declared, gidb=replace(table, end=None))
            self._readers[table] = LiveReader(database, declaration, reader.table)
        for table in self._positions.keys() - self._readers.keys():
            name = IDB_TABLES[table].name
            raise SourceError(f"Source {self._source.name} has lost its table {name}.")

    def _read_initial(self, now: int) -> ChangeBatch:
        """Returns the configuration and the open logins, and indexes the day's rows by minute."""
        raw_rows = {
            table: [self._readers[table].all_rows] for table in self._filter_existing(CONFIGURATION)
        }
        rows = self._conform_rows(raw_rows)
        rows |= self._conform_rows(
            {
                table: self._readers[table].read_unended_rows(table.end or "")
                for table in self._filter_existing(_LOGINS)
            }
        )
        oldest = now - 3600 * self._mart.options.get(agent_activity.MAX_SESSION_HOURS)
        first_login = (
            get_bounding_window(
                *(rows[table]["CREATED_TS"] for table in _LOGINS if table in rows)
            ).start
            or now
        )
        agents_start = min(self._start, max(first_login, oldest)) - MINUTE
        positions = {}
        for table in self._filter_existing((*_CALL_TABLES, *_LOGINS, *_STATES)):
            reader, since = (
                self._readers[table],
                self._start if table in _CALL_TABLES else agents_start,
            )
            positions[table] = reader.read_end_position()
            self._minutes[table] = reader.read_minute_index(since, positions[table].highest)
        self._positions, self._replayed_until = positions, agents_start // MINUTE * MINUTE
        self._started_at = now
        self._max_id_history.append(dict.fromkeys(positions, 0))
        return ChangeBatch(rows, self._replayed_until)

    def _read_history(self, start: int) -> ChangeBatch:
        later = pl.concat(self._minutes.values()).filter(pl.col("minute") >= start).sort("minute")
        beyond = later.filter(
            pl.col("rows").cum_sum() > SLICE_ROWS, pl.col("minute") > pl.min("minute")
        )
        window = Window(start, get_bounding_window(beyond["minute"]).start or ALL_TIME.end)
        rows = self._conform_rows(
            {
                table: [self._readers[table].read_indexed_window(window, minutes)]
                for table, minutes in self._minutes.items()
            }
        )
        self._replayed_until = window.end if len(beyond) else None
        return ChangeBatch(rows, self._replayed_until or self._started_at)

    def _read_changes(self, now: int) -> ChangeBatch:
        """Reads end signals first, then the ended rows, then the rows that follow them."""
        positions, is_full_poll = dict(self._positions), now != self._checked_at
        changes: Rows = {}
        rewound, unfinished = [], []

        def read_new(table: Table) -> None:
            before = positions[table]
            cursor = replace(
                before, spans=self._get_due_spans(table, before) if is_full_poll else []
            )
            deferred_spans = [*{*before.spans}.difference(cursor.spans)]
            for raw, after in self._readers[table].read_new_rows(cursor, SLICE_ROWS):
                rewound.append(after.highest < before.highest)
                positions[table] = (
                    after.add_entries(deferred_spans, []) if deferred_spans else after
                )
                add_rows(table, [raw])
                if len(raw) >= SLICE_ROWS:
                    unfinished.append(table)
                    return

        def add_rows(table: Table, raw: Iterable[pl.DataFrame]) -> None:
            for rows in self._conform_rows({table: raw}).values():
                changes[table] = pl.concat([changes[table], rows]) if table in changes else rows

        def read_grown(tables: Iterable[Table]) -> None:
            for table, highest in self._read_max_ids(self._filter_existing(tables)).items():
                has_due_spans = is_full_poll and self._get_due_spans(table, positions[table])
                if highest != positions[table].highest or has_due_spans:
                    read_new(table)

        def read_ended(with_sweep: bool) -> None:
            for table in self._filter_existing(_END_SIGNALS):
                candidate_ids = self._select_end_candidates(table, changes, with_sweep)
                add_rows(
                    table, self._readers[table].read_ended_rows(candidate_ids, table.end or "")
                )

        read_grown(_HISTORIES)
        read_ended(is_full_poll)
        history_max_ids = {
            table: positions[table].highest for table in self._filter_existing(_HISTORIES)
        }
        read_grown(positions)
        # The source has committed meanwhile, and those row ends would otherwise wait a second.
        if any(positions[table].highest > highest for table, highest in history_max_ids.items()):
            read_ended(with_sweep=False)

        self._positions = positions
        if is_full_poll:
            self._advance_tick(now)
        if not unfinished:
            self._started_at = None
        return (
            ChangeBatch(is_rewound=True) if any(rewound) else ChangeBatch(changes, self._started_at)
        )

    def _read_max_ids(self, tables: list[Table]) -> dict[Table, int]:
        """Uses one query for all `tables`, which is the only cost of polling an idle source."""
        readers = [self._readers[table] for table in tables]
        query = sa.select(
            *(
                reader.build_max_id_query().label(f"t{index}")
                for index, reader in enumerate(readers)
            )
        )
        max_ids = (
            readers[0].database.read(query).cast(pl.Int64, strict=False).row(0) if tables else ()
        )
        return {
            table: -1 if max_id is None else max_id
            for table, max_id in zip(tables, max_ids, strict=True)
        }

    def _select_end_candidates(self, table: Table, changes: Rows, with_sweep: bool) -> pl.Series:
        """Returns the ids of open rows with a recent end signal, and a round-robin share
        of others.
        """
        column, signal_table, signal_column = _END_SIGNALS[table]
        rows = self._open_rows[table]
        if rows.is_empty() or not (with_sweep or signal_table in changes):
            return rows["ID"].clear()
        # A power of two, so that no row is skipped when the number of open rows changes.
        sweep_ticks = min(2 ** (len(rows) // _SWEEP_ROWS).bit_length(), _MAX_SWEEP_TICKS)
        is_due = (self._tick - pl.col("told_at")).is_in(_RECHECK_DELAYS)
        is_candidate = (
            is_due | (pl.col("ID") % sweep_ticks == self._tick % sweep_ticks)
        ) & with_sweep
        if signal_table in changes:
            is_candidate |= pl.col(column).is_in(changes[signal_table][signal_column].implode())
        return rows.filter(is_candidate)["ID"]

    def _track_open_rows(self, changes: Rows) -> None:
        for table, (column, signal_table, signal_column) in _END_SIGNALS.items():
            open_rows = self._open_rows[table]
            if table in changes:
                rows, is_open = changes[table], pl.col(table.end or "").is_null()
                others = open_rows.filter(~pl.col("ID").is_in(rows["ID"].implode()))
                fresh = rows.unique("ID", keep="last").filter(is_open).select("ID", column)
                open_rows = pl.concat([others, fresh], how="diagonal", rechunk=True)
            if signal_table in changes:
                is_signalled = pl.col(column).is_in(changes[signal_table][signal_column].implode())
                open_rows = open_rows.with_columns(
                    told_at=pl.when(is_signalled).then(self._tick).otherwise("told_at")
                )
            self._open_rows[table] = open_rows

    def _get_due_spans(self, table: Table, position: ExtractCursor) -> list[IdRange]:
        """Few writers take minutes to commit a row, so old id gaps are polled less often."""
        if self._tick % _OLD_GAP_POLL_SECONDS == 0:
            return position.spans
        return [span for span in position.spans if span.last > self._max_id_history[0][table]]

    def _advance_tick(self, now: int) -> None:
        self._checked_at, self._tick = now, self._tick + 1
        self._max_id_history.append(
            {table: position.highest for table, position in self._positions.items()}
        )

    def _filter_existing(self, tables: Iterable[Table]) -> list[Table]:
        return [table for table in tables if table in self._readers]

    def _conform_rows(self, raw: Mapping[Table, Iterable[pl.DataFrame]]) -> Rows:
        """Validates and conforms `raw`. Invalid rows are dropped; extraction accounts for them."""
        source_key, rows = pl.lit(self._source.key, pl.Int32).alias(SOURCE), {}
        for table, parts in raw.items():
            valid = (
                validate_rows(part, IDB_TABLES[table], get_plausible_window())[0]
                for part in parts
                if len(part)
            )
            if conformed := [
                table.conform(part.with_columns(source_key)) for part in valid if len(part)
            ]:
                encoded_rows = self._namespace.encode_rows(table, pl.concat(conformed))
                rows[table] = encoded_rows.with_columns(_COPIED_STRINGS)
        return rows
