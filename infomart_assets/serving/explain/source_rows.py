"""The extracted source rows that an interaction was built from."""

from typing import NamedTuple

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.catalog.transform_stages import CALL_DETAILS
from infomart_assets.model.core import gidb, settings
from infomart_assets.model.core.idb_tables import IDB_TABLES, SOURCE
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.model.core.user_data import G_SECURE_USERDATA_HISTORY
from infomart_assets.model.ucce.site_tables import (
    CALL_ID_SUFFIX,
    ROUTE_CALL_DETAIL,
    TERMINATION_CALL_DETAIL,
)
from infomart_assets.runtime.source_registry import list_sources
from infomart_assets.serving.explain.periods import format_local_time
from infomart_assets.serving.explain.timeline import Timeline
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import Window

_PARTY_TABLES = (gidb.G_PARTY_HISTORY, gidb.G_AGENT_STATE_HISTORY)


class SourceRows(NamedTuple):
    tables: dict[Table, pl.DataFrame]
    """The tables that have rows, without their all-null columns."""
    note: str | None


def read_source_rows(mart: Mart, snapshot: Snapshot, timeline: Timeline) -> SourceRows:
    window = timeline.window.expand_by(mart.options.get(settings.MAX_CALL_DURATION) + 1)

    def read_matching(table: Table, predicate: pl.Expr) -> pl.DataFrame:
        order = (table.time, IDB_TABLES[table].sequence) if table in IDB_TABLES else (table.time,)
        return snapshot.scan(table, window).filter(predicate).sort(order).collect()

    # A consultation that reached no resource has no fact to name it.
    is_consultation = pl.col("PARENTCALLID").is_in(timeline.calls) & (
        pl.col("MEDIATYPE").fill_null(1) == 1
    )
    is_named = pl.any_horizontal(pl.col("CALLID", "MERGECALLID").is_in(timeline.calls))
    frames = {gidb.G_CALL: read_matching(gidb.G_CALL, is_named | is_consultation)}
    calls = [*timeline.calls, *frames[gidb.G_CALL]["CALLID"]]
    for table, column in CALL_DETAILS.items():
        # User data that ICON stores separately as sensitive is never displayed.
        if table not in (gidb.G_CALL, G_SECURE_USERDATA_HISTORY):
            frames[table] = read_matching(table, pl.col(column).is_in(calls))
    parties = pl.col("PARTYID").is_in(frames[gidb.G_PARTY]["PARTYID"].implode())
    frames |= {table: read_matching(table, parties) for table in _PARTY_TABLES}

    frames |= _read_cisco_rows(snapshot, frames[gidb.G_CALL], window)

    names = {source.key: source.name for source in list_sources(mart)}
    tables = {
        table: _select_display_columns(table, rows, names)
        for table, rows in frames.items()
        if not rows.is_empty()
    }
    purged = mart.control.get_state(PURGED_STATE)
    retained_from = max(purged.get(table.name, 0) for table in frames)
    note = f"Source rows before {format_local_time(retained_from, mart.zone)} are purged."
    return SourceRows(tables, note if retained_from > timeline.window.start else None)


def _read_cisco_rows(
    snapshot: Snapshot, calls: pl.DataFrame, window: Window
) -> dict[Table, pl.DataFrame]:
    """Returns the legs and route requests of those `calls` that came from a Cisco source."""
    frames = {}
    for table in (TERMINATION_CALL_DETAIL, ROUTE_CALL_DETAIL):
        rows = snapshot.scan(table, window).with_columns(call_id=CALL_ID_SUFFIX)
        call_ids = calls.lazy().select(SOURCE, call_id=pl.col("CALLID").str.split("/").list.last())
        matches = rows.join(call_ids, [SOURCE, "call_id"], "semi").drop("call_id")
        frames[table] = matches.sort("START_TS", "END_TS").collect()
    return frames


def _select_display_columns(
    table: Table, rows: pl.DataFrame, names: dict[int, str]
) -> pl.DataFrame:
    non_null = [name for name in table.data_columns if rows[name].null_count() < rows.height]
    # Each time is there twice: as a timestamp, and as epoch seconds.
    columns = [
        name
        for name in non_null
        if name != SOURCE and not (name.endswith("_TS") and name[:-3] in non_null)
    ]
    return rows.select(pl.col(SOURCE).replace_strict(names, default=None).alias("SOURCE"), *columns)
