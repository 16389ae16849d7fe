"""Merges the slices of an HA set's members into the rows of one logical IDB.

Events are taken from the member whose slice they fall in. A call, party or login that is in
progress at a failover is in both members under different ids. Its copies become one row, with the
start and ids of the first and the end of the last, and later rows' ids are mapped to match.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from infomart_assets.model.catalog.transform_stages import get_dependent_stages
from infomart_assets.model.core import facts, gidb, quality
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE
from infomart_assets.runtime.invalidation import request_transform
from infomart_assets.runtime.validation import with_datetime_columns
from resources.table import Table
from resources.transaction import Change, Transaction
from resources.windows import ALL_TIME, Window, get_affected_windows, get_bounding_window

MEMBER_STEP = 2**54
"""Greater than any surrogate id, so that each member's ids get a separate range."""
_ICON_ID_COLUMNS = (
    *("PARTYID", "PARTYGUID", "PARENTPARTYID", "LOGINSESSIONID", "SESSIONID"),
    *("IRID", "ROOTIRID", "PARENTIRID"),
)
_MATCH_COLUMNS = {
    gidb.G_IR: ("ROOTCALLID",),
    gidb.G_PARTY: ("CALLID", "ENDPOINTDN"),
    gidb.G_VIRTUAL_QUEUE: ("ORIGCALLID", "VQDNID", "VQDN"),
    gidb.G_LOGIN_SESSION: ("AGENTID", "PRIMARYDEVICEID"),
    gidb.GX_SESSION_ENDPOINT: ("LOGINSESSIONID", "ENDPOINTID", "QUEUEID", "MEDIATYPE"),
    gidb.G_AGENT_STATE_RC: ("SESSIONID", "ENDPOINTID", "KEYNAME", "VALUE"),
}
"""The columns that match two copies of a row, for tables whose key does not."""


def list_event_tables() -> list[Table]:
    return [table for table, declared in IDB_TABLES.items() if declared.sequence]


def select_row_number(table: Table) -> pl.Expr:
    return pl.col(IDB_TABLES[table].sequence or "")


def get_icon_id_columns(table: Table) -> list[str]:
    return [name for name in _ICON_ID_COLUMNS if name in table.schema]


def _select_end_ts(table: Table) -> pl.Expr:
    """Returns an expression for a row's last second."""
    assert table.time
    if not table.end:
        return pl.col(table.time)
    return pl.max_horizontal(table.time, pl.col(table.end).fill_null(ALL_TIME.end))


def _apply_aliases(rows: pl.DataFrame, table: Table, aliases: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.col(name).replace(aliases["ALIAS"], aliases["STORED_AS"])
        for name in get_icon_id_columns(table)
    )


@dataclass(frozen=True)
class HaMerge:
    transaction: Transaction
    members: Sequence[int]
    """The keys of the set's members. All rows are stored under the first."""
    assigned_windows: Mapping[int, Sequence[Window]]

    def select_assigned_rows(
        self, member: int, lost_connections: Sequence[Window], table: Table, rows: pl.DataFrame
    ) -> pl.DataFrame:
        """Returns the `rows` in the slices of `member`, with their ids converted to the set's."""
        assert table.time
        index = self.members.index(member)
        rows = self.transaction.redact_rows(table, table.conform(rows)).with_columns(
            select_row_number(table) + index * MEMBER_STEP,
            pl.lit(self.members[0], pl.Int32).alias(SOURCE),
            *(pl.col(name) + f"@{member}" for name in get_icon_id_columns(table) if index),
        )
        rows = _apply_aliases(rows, table, self._read_aliases())
        for connection in lost_connections if table.end else ():
            # At a restart ICON ends every row that it left open, so those end times are not real.
            rows = self._end_rows(rows, table, connection.contains_time(table.time), connection.end)
        inside = pl.any_horizontal(
            (pl.col(table.time) < window.end) & (_select_end_ts(table) >= window.start)
            for window in self.assigned_windows[member]
        )
        if table is gidb.G_PARTY:
            self._alias_earlier_parties(rows.filter(~inside))
        return rows.filter(inside)

    def merge_copies(self, table: Table, rows: pl.DataFrame) -> tuple[pl.DataFrame, Change]:
        """Stores the `rows` in progress at a failover. Returns the other rows and the change."""
        assert table.time
        start, edges = (
            table.time,
            {window.start for windows in self.assigned_windows.values() for window in windows},
        )

        def is_open_at(failover: int) -> pl.Expr:
            return (pl.col(start) < failover) & (_select_end_ts(table) >= failover)

        failovers = [
            edge
            for edge in sorted(edges)
            if table.end and rows.select(is_open_at(edge).any()).item()
        ]
        if not failovers:
            return rows, Change(table.create_empty(), table.create_empty())
        at_failover = pl.any_horizontal(map(is_open_at, failovers))
        overlapping = self.transaction.scan_overlapping(
            table, Window(failovers[0], failovers[-1] + 1)
        )
        stored = overlapping.filter(self._is_in_site(), at_failover).collect()
        copies, aliases = (
            pl.concat([stored, rows.filter(at_failover)]),
            quality.ALIASES.create_empty(),
        )
        for failover in failovers:
            joined, new_aliases = self._deduplicate(table, copies.filter(is_open_at(failover)))
            copies = _apply_aliases(
                pl.concat([joined, copies.filter(~is_open_at(failover))]), table, new_aliases
            )
            aliases = _merge_aliases(aliases, new_aliases)
        change = self.transaction.replace(table, stored, copies.drop("^.*_AUDIT_KEY$"))
        self._enqueue_change(table, change, has_deletes=not aliases.is_empty())
        self._store_aliases(aliases, Window(get_bounding_window(copies[start]).start, ALL_TIME.end))
        return _apply_aliases(rows.filter(~at_failover), table, aliases), change

    def reassign_window(self, member: int, window: Window, last_seen: int) -> None:
        """Deletes the other members' rows in `window`, which `member` will supply instead.

        Their open rows are ended at `last_seen`, until a copy from `member` provides the real end.
        """
        for table in list_event_tables():
            assert table.time
            is_from_other = select_row_number(table) // MEMBER_STEP != self.members.index(member)
            scan = self.transaction.scan_overlapping if table.end else self.transaction.scan
            old_rows = scan(table, window).filter(self._is_in_site(), is_from_other).collect()
            if old_rows.is_empty():
                continue
            lasts_beyond = (_select_end_ts(table) >= window.end) & pl.lit(window.end < ALL_TIME.end)
            kept_rows = old_rows.filter((pl.col(table.time) < window.start) | lasts_beyond)
            if table.end:
                was_open = pl.col(table.end).is_null() & (pl.col(table.time) < window.start)
                kept_rows = self._end_rows(kept_rows, table, was_open, last_seen)
            self._enqueue_change(
                table, self.transaction.replace(table, old_rows, kept_rows), has_deletes=True
            )

    def _deduplicate(self, table: Table, copies: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns the merged rows and their aliases.

        In `copies`, stored rows must precede new ones.
        """
        assert table.time and table.end
        number = select_row_number(table)
        match_key = _MATCH_COLUMNS.get(table) or [
            name for name in table.key if name != number.meta.output_name()
        ]
        last_slice = {
            self.members.index(key): windows[-1].end
            for key, windows in self.assigned_windows.items()
        }
        seen_until = pl.min_horizontal(
            _select_end_ts(table),
            (number // MEMBER_STEP).replace_strict(last_slice, default=0, return_dtype=pl.Int64),
        )
        copies = copies.with_columns(seen=seen_until.last().over(number))
        ids = get_icon_id_columns(table)
        first = copies.sort(table.time, maintain_order=True).with_columns(
            pl.col(ids).drop_nulls().first().over(match_key).name.prefix("first_"),
            pl.min(table.time).over(match_key),
        )
        last = (
            first.sort(
                "seen",
                pl.col(table.end).is_not_null(),
                number,
                pl.col("UPDATE_AUDIT_KEY").is_null(),
                maintain_order=True,
            )
            .with_columns(pl.col(f"first_{name}").alias(name) for name in ids)
            .with_columns(pl.col(_list_inherited_columns(table)).forward_fill().over(match_key))
            .unique(match_key, keep="last", maintain_order=True)
        )
        pairs = [first.select(ALIAS=name, STORED_AS=f"first_{name}") for name in ids]
        aliases = pl.concat([quality.ALIASES.create_empty(), *pairs], how="diagonal")
        return (
            table.conform(with_datetime_columns(last, table)),
            aliases.filter(pl.col("ALIAS") != pl.col("STORED_AS")).unique("ALIAS"),
        )

    def _alias_earlier_parties(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        started = get_bounding_window(rows["CREATED_TS"])
        stored = self.transaction.scan(gidb.G_PARTY, started).filter(self._is_in_site()).collect()
        matches = rows.join(stored, [*_MATCH_COLUMNS[gidb.G_PARTY], "CREATED_TS"])
        pairs = (
            matches.select(ALIAS=name, STORED_AS=f"{name}_right")
            for name in ("PARTYID", "PARTYGUID")
        )
        aliases = pl.concat(pairs).filter(pl.col("ALIAS") != pl.col("STORED_AS")).unique("ALIAS")
        self._store_aliases(quality.ALIASES.conform(aliases), Window(started.start, ALL_TIME.end))

    def _store_aliases(self, aliases: pl.DataFrame, window: Window) -> None:
        """Stores `aliases`, and applies them to the stored rows in `window`."""
        if aliases.is_empty():
            return
        stored = self._read_aliases()
        site_key = pl.lit(self.members[0], pl.Int32).alias(SOURCE)
        self.transaction.replace(
            quality.ALIASES, stored, _merge_aliases(stored, aliases).with_columns(site_key)
        )
        for table in filter(get_icon_id_columns, list_event_tables()):
            has_alias = pl.any_horizontal(
                pl.col(get_icon_id_columns(table)).is_in(aliases["ALIAS"].implode())
            )
            old_rows = (
                self.transaction.scan(table, window).filter(self._is_in_site(), has_alias).collect()
            )
            if not old_rows.is_empty():
                change = self.transaction.replace(
                    table, old_rows, _apply_aliases(old_rows, table, aliases)
                )
                self._enqueue_change(table, change, has_deletes=True)

    def _read_aliases(self) -> pl.DataFrame:
        return self.transaction.scan(quality.ALIASES).filter(self._is_in_site()).collect()

    def _is_in_site(self) -> pl.Expr:
        return pl.col(SOURCE) == self.members[0]

    def _end_rows(
        self, rows: pl.DataFrame, table: Table, predicate: pl.Expr, end_ts: int
    ) -> pl.DataFrame:
        assert table.time and table.end
        end = pl.max_horizontal(table.time, pl.min_horizontal(table.end, end_ts))
        ended = rows.with_columns(
            pl.when(predicate).then(end).otherwise(table.end).alias(table.end)
        )
        return table.conform(with_datetime_columns(ended, table))

    def _enqueue_change(self, table: Table, change: Change, has_deletes: bool) -> None:
        request_transform(self.transaction, table, change)
        if has_deletes and table.time and not change.removed.is_empty():
            # A deleted row has no audit key by which a transform could find it.
            for stage in get_dependent_stages(table) | {facts.INTERACTIONS}:
                self.transaction.enqueue_work(
                    stage, get_affected_windows(change.removed[table.time])
                )


def _list_inherited_columns(table: Table) -> list[str]:
    """Returns the columns that the last copy may lack because its ICON connected mid-call."""
    return [
        name
        for name in table.data_columns
        if name.removesuffix("_TS") != "TERMINATED" and name != table.end
    ]


def _merge_aliases(existing: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    current = pl.col("STORED_AS").replace(new["ALIAS"], new["STORED_AS"])
    return pl.concat([existing.with_columns(current), new]).unique("ALIAS", keep="last")
