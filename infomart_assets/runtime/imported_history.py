"""Separates imported facts from those that IDBs supply, so that none counts twice."""

import polars as pl

from infomart_assets.model.core.dimensions import RESOURCE
from infomart_assets.model.core.facts import INTERACTION_FACT, START_KEY
from infomart_assets.model.core.idb_namespace import DBID_LIMIT, get_namespace_index
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.imported_history import (
    HISTORY_STATE,
    Cutover,
    ImportedHistory,
    is_imported,
)
from infomart_assets.runtime.fact_periods import START, UNTIL
from infomart_assets.runtime.source_registry import IDB, list_sources
from resources.lake import Snapshot
from resources.table import Table
from resources.windows import QUARTER_HOUR_SECONDS, Window, get_bounding_window

_GUID = "MEDIA_SERVER_IXN_GUID"


def read_history(snapshot: Snapshot) -> ImportedHistory | None:
    """Not a tracked read: an import stops all earlier writers when it changes its windows."""
    return snapshot.lake.control.get_state(HISTORY_STATE)


def is_import_unfinished(snapshot: Snapshot) -> bool:
    history = read_history(snapshot)
    return history is not None and not history["is_complete"]


def _read_other_resource_keys(snapshot: Snapshot, history: ImportedHistory) -> pl.Series:
    """Returns the resources of file sources and of other Configuration Servers."""
    is_other = (pl.col("RESOURCE_CFG_DBID") >= DBID_LIMIT) | _is_other_tenant(history)
    resources = snapshot.scan(RESOURCE).filter(is_other, pl.col("RESOURCE_KEY") > 0)
    return resources.select("RESOURCE_KEY").collect().to_series()


def _is_other_tenant(history: ImportedHistory) -> pl.Expr:
    tenant = pl.col("TENANT_KEY")
    return (tenant > 0) & (get_namespace_index(tenant) != history["namespace_index"])


def select_other_sources(snapshot: Snapshot, history: ImportedHistory, table: Table) -> pl.Expr:
    """Matches the facts of `table` that come from a source which the Info Mart did not read."""
    if table is INTERACTION_FACT:
        file_keys = [source.key for source in list_sources(snapshot.lake) if source.kind != IDB]
        is_other = pl.col(SOURCE).is_in(file_keys)
    else:
        keys = _read_other_resource_keys(snapshot, history)
        is_other = pl.col("RESOURCE_KEY").is_in(keys.implode())
    return (is_other | _is_other_tenant(history)).fill_null(False)


def exclude_superseded(snapshot: Snapshot, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Returns `rows` without the IDBs' facts of `table` that imported ones replace."""
    history = read_history(snapshot)
    if not history or table.name not in history["cutovers"] or rows.is_empty():
        return rows
    cutover = Cutover(*history["cutovers"][table.name])
    is_covered = Window(cutover.start, cutover.end).contains_time("START_TS")
    if (covered := rows.filter(is_covered)).is_empty():
        return rows
    is_recorded = pl.col("END_TS") <= cutover.recorded_until
    # An interaction that was open in the Info Mart, or whose wrap-up came late, ends later here.
    if table is INTERACTION_FACT and len(unrecorded := covered.filter(~is_recorded)):
        window = get_bounding_window(unrecorded[START_KEY]).expand_by(QUARTER_HOUR_SECONDS)
        imported = snapshot.scan(table, window).filter(is_imported(table)).select(_GUID)
        is_recorded |= pl.col(_GUID).is_in(imported.collect().to_series().implode())
    is_superseded = is_covered & is_recorded & ~select_other_sources(snapshot, history, table)
    return rows.filter(~is_superseded.fill_null(False))


def clip_memberships(snapshot: Snapshot, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Starts each membership of `rows`, from START_TS to UNTIL_TS, after the imported ones."""
    history = read_history(snapshot)
    if not history or table.name not in history["memberships"]:
        return rows
    is_other = select_other_sources(snapshot, history, table)
    start = pl.when(is_other).then(START).otherwise(START.clip(history["memberships"][table.name]))
    return rows.with_columns(start).filter(START < UNTIL)
