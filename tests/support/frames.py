"""Literal GIDB frames and in-memory key allocation, to run the fact builders without a mart."""

import polars as pl

from infomart_assets.model.catalog.catalog import OPTIONS
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
)
from infomart_assets.model.core.gidb import G_AGENT_STATE_HISTORY, G_PARTY_HISTORY
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.transform.facts.common import wrap_ups
from infomart_assets.transform.facts.common.rules import Rules
from resources.options import Options

DEFAULT_OPTIONS = Options(OPTIONS, {})
NO_STORED_FACTS = {
    table: table.create_empty()
    for table in (INTERACTION_FACT, INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT)
}
RINGING, CONNECTED, HELD, QUEUED = 2, 3, 4, 5
"""Values of G_PARTY_HISTORY.STATE."""


def build_frame(table, column_names, *rows, **constants):
    """Returns `rows` in the schema of `table`, from source 1 and with IDs in the order given."""
    frame = pl.DataFrame(rows, column_names.split(), orient="row").with_columns(
        pl.lit(value).alias(name) for name, value in {SOURCE: 1, **constants}.items()
    )
    return table.conform(frame.with_row_index("ID", offset=1))


def build_party_history(*rows):
    """Takes (PARTYID, STATE, ADDED_TS) rows, in the order of time."""
    history = build_frame(G_PARTY_HISTORY, "PARTYID STATE ADDED_TS", *rows)
    return G_PARTY_HISTORY.conform(history.with_columns(PHID=pl.row_index(), PSEQ=pl.row_index()))


def build_no_wrap_ups():
    states = G_AGENT_STATE_HISTORY.create_empty().lazy()
    marked_rows = wrap_ups.mark_wrap_up_rows(states, Rules.from_options(DEFAULT_OPTIONS))
    return wrap_ups.build_wrap_up_intervals(marked_rows)


def select_rows(frame, column_names):
    return frame.select(column_names.split()).rows()


class IdSequence:
    """Reserves consecutive ids, as a transaction does."""

    def __init__(self, next_id=1):
        self.next_id = next_id

    def reserve(self, count):
        self.next_id += count
        return self.next_id - count


class DbidKeys:
    """A KeyResolver whose RESOURCE_KEY is the DBID."""

    def resolve_agent_keys(self, rows, dbid, tenant):
        return rows.with_columns(key=dbid.cast(pl.Int32))["key"]

    def resolve_device_keys(self, rows, dbid, name, kind, tenant):
        return self.resolve_agent_keys(rows, dbid, tenant).fill_null(-1)
