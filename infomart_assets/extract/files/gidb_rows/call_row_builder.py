"""Builds IDB rows for many calls at once from a description of their parties and times.

Each method call describes one call or party of every record, in expressions over the records.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from infomart_assets.model.core import gidb
from infomart_assets.model.core.idb_codes import Codes
from infomart_assets.model.core.idb_tables import IDB_TABLES
from infomart_assets.runtime.validation import with_datetime_columns
from resources.table import Table

Value = pl.Expr | str | int | None
EVERY_RECORD = pl.lit(True)
_TERMINATED = (0,)
_STATE_CHANGED = 3


@dataclass(frozen=True)
class Device:
    """A party's endpoint. A device without a `kind` is external."""

    name: Value
    kind: int | None = None
    dbid: Value = None
    agent: Value = None


@dataclass(frozen=True)
class Call:
    id: pl.Expr
    record: pl.Expr


@dataclass(frozen=True)
class Party:
    id: pl.Expr
    guid: pl.Expr


class CallRowBuilder:
    def __init__(self, records: pl.DataFrame, record_id: str, tenant: int, codes: Codes) -> None:
        self.codes = codes
        self._records = records.lazy()
        self._id = pl.col(record_id)
        self._tenant = tenant
        self._rows: dict[Table, list[pl.LazyFrame]] = defaultdict(list)

    def add_rows(self, table: Table, where: pl.Expr = EVERY_RECORD, /, **values: Value) -> None:
        """Adds one row per record. Its ID defaults to its ordinal among the record's rows."""
        sequence = IDB_TABLES[table].sequence or "ID"
        values = {sequence: len(self._rows[table]) + 1, **values}
        columns = (
            (value if isinstance(value, pl.Expr) else pl.lit(value))
            .cast(table.schema[name])
            .alias(name)
            for name, value in values.items()
        )
        rows = self._records.filter(where).with_columns(columns).select(list(values))
        self._rows[table].append(rows)

    def add_call(
        self,
        kind: tuple[int, ...] | pl.Expr,
        start: pl.Expr,
        end: pl.Expr,
        parent: Call | None = None,
        merged: bool = False,
        **extra_columns: Value,
    ) -> Call:
        call_count = len(self._rows[gidb.G_CALL])
        call_id = self._id + f"-{call_count}" if call_count else self._id
        call = Call(call_id, parent.record if parent else call_id)
        self.add_rows(
            gidb.G_CALL,
            CALLID=call.id,
            PARENTCALLID=parent.id if parent else None,
            MERGECALLID=parent.id if parent and merged else None,
            IRID=call.id,
            ROOTIRID=call.record,
            STATE=2,
            CALLTYPE=kind if isinstance(kind, pl.Expr) else kind[0],
            MEDIATYPE=self.codes.media_voice[0],
            TENANTID=self._tenant,
            CREATED_TS=start,
            TERMINATED_TS=end,
            **extra_columns,
        )
        return call

    def add_party(
        self,
        call: Call,
        device: Device,
        states: Sequence[tuple[tuple[int, ...], pl.Expr]],
        end: pl.Expr,
        parent: Party | None = None,
        continues: Party | None = None,
        where: pl.Expr = EVERY_RECORD,
    ) -> Party:
        """`states` pairs each state with its start time. A state with a null start is skipped."""
        party_id = self._id + f":{len(self._rows[gidb.G_PARTY]) + 1}"
        party = Party(party_id, continues.guid if continues else party_id)
        party_type = self.codes.party_external if device.kind is None else self.codes.party_internal
        previous_state: pl.Expr = pl.lit(None, pl.Int32)
        sequence = pl.lit(1)
        for state, since in [*states, (_TERMINATED, end)]:
            last_state = previous_state
            change = self.codes.party_change_ended[0] if state is _TERMINATED else _STATE_CHANGED
            self.add_rows(
                gidb.G_PARTY_HISTORY,
                where & since.is_not_null(),
                PARTYID=party.id,
                PSEQ=sequence,
                CHANGETYPE=pl.when(previous_state.is_null())
                .then(self.codes.party_change_created[0])
                .otherwise(change),
                STATE=state[0],
                PREVSTATE=previous_state.fill_null(0),
                ADDED_TS=since,
            )
            previous_state = pl.when(since.is_not_null()).then(state[0]).otherwise(previous_state)
            sequence = sequence + since.is_not_null()
        self.add_rows(
            gidb.G_PARTY,
            where,
            PARTYID=party.id,
            PARTYGUID=party.guid,
            CALLID=call.id,
            TYPE=party_type[0],
            PARENTPARTYID=parent.id if parent else None,
            STATE=0,
            PREVSTATE=last_state,
            ENDPOINTID=device.dbid,
            ENDPOINTDN=device.name,
            ENDPOINTTYPE=device.kind,
            AGENTID=device.agent,
            TENANTID=self._tenant,
            CREATED_TS=pl.coalesce(since for _, since in states),
            TERMINATED_TS=end,
        )
        return party

    def add_user_data(self, call: Call, key: str, value: pl.Expr, timestamp: pl.Expr) -> None:
        self.add_rows(
            gidb.G_USERDATA_HISTORY,
            value.is_not_null(),
            CALLID=call.id,
            CHANGETYPE=2,
            TYPE=1,
            KEYNAME=key,
            VALUE=value,
            TENANTID=self._tenant,
            ADDED_TS=timestamp,
        )

    def build_rows(self) -> dict[Table, pl.DataFrame]:
        queries = [pl.concat(parts, how="diagonal") for parts in self._rows.values()]
        frames = zip(self._rows, pl.collect_all(queries), strict=True)
        return {table: with_datetime_columns(rows, table) for table, rows in frames}
