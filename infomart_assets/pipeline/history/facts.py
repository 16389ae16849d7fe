"""Reads an Info Mart's facts, and converts them to this mart's ids, keys and conventions."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import polars as pl
import sqlalchemy as sa

from infomart_assets.model.core import user_data
from infomart_assets.model.core.agent_activity import (
    INTERACTION_RESOURCE_STATE,
    IXN_RESOURCE_STATE_FACT,
    SM_RES_SESSION_FACT,
    SM_RES_STATE_FACT,
    SM_RES_STATE_REASON_FACT,
)
from infomart_assets.model.core.expressions import build_time_columns
from infomart_assets.model.core.facts import (
    INTERACTION_FACT,
    INTERACTION_RESOURCE_FACT,
    MEDIATION_SEGMENT_FACT,
    OPEN_END_TS,
    ORIGIN,
    START_KEY,
)
from infomart_assets.model.core.idb_tables import SOURCE
from infomart_assets.model.core.imported_history import IMPORTED_ID_OFFSET, Cutover
from infomart_assets.model.core.outbound import CONTACT_ATTEMPT_FACT
from infomart_assets.model.core.unknown_phases import UNKNOWN_PHASES
from infomart_assets.model.core.user_data_mapping import list_mappings
from infomart_assets.pipeline.history.legacy_mart import (
    ROW_COUNT,
    LegacyMart,
    get_valid_times,
    iter_chunks,
    select_window,
)
from resources.errors import MartError
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.windows import Window

_IRF, _MSF = INTERACTION_RESOURCE_FACT, MEDIATION_SEGMENT_FACT
_PART_ID = "INTERACTION_RESOURCE_ID"
_LINKS = {
    "INTERACTION_ID": ("INTERACTION_SDT_KEY", INTERACTION_FACT),
    "ANCHOR_ID": ("ANCHOR_SDT_KEY", _IRF),
    _PART_ID: ("INTERACTION_RESOURCE_SDT_KEY", _IRF),
    "IXN_RESOURCE_ID": ("IXN_RESOURCE_SDT_KEY", _IRF),
    "TARGET_IXN_RESOURCE_ID": ("TARGET_IXN_RESOURCE_SDT_KEY", _IRF),
    "PREV_IRF_ID": ("PREV_IRF_SDT_KEY", _IRF),
    "RECEIVED_FROM_IXN_RESOURCE_ID": ("RECEIVED_FROM_IXN_RES_SDT_KEY", _IRF),
    "MEDIATION_SEGMENT_ID": ("MEDIATION_SEGMENT_SDT_KEY", _MSF),
    "LAST_MEDIATION_SEGMENT_ID": ("LAST_MEDIATION_SEGMENT_SDT_KEY", _MSF),
    "RES_PREVIOUS_SM_STATE_FACT_KEY": ("RES_PREV_SM_STATE_FACT_SDT_KEY", SM_RES_STATE_FACT),
    "SM_RES_SESSION_FACT_KEY": ("SM_RES_SESSION_FACT_SDT_KEY", SM_RES_SESSION_FACT),
    "SM_RES_STATE_FACT_KEY": ("SM_RES_STATE_FACT_SDT_KEY", SM_RES_STATE_FACT),
}
"""By column of fact ids: the column of that fact's START_DATE_TIME_KEY, and its table."""
_SOURCE_COLUMNS = (SOURCE, *(column.name for column in ORIGIN), "CHAIN_GUID", "CAMPAIGN_SESSION_ID")
"""They tie a fact to GIDB rows, so they are null in imported facts."""
DERIVED_COLUMNS = (START_KEY, UNKNOWN_PHASES.name, *(time_key for time_key, _ in _LINKS.values()))
"""They are exact even if the Info Mart lacks them."""
_MAX_ID = 2**63 - 1 - IMPORTED_ID_OFFSET
_START, _END = pl.col("START_TS"), pl.col("END_TS")


def list_fact_parents(options: Options) -> dict[Table, tuple[Table, ...]]:
    """Returns each importable fact with its parents. It is on their side of the cutover."""
    mappings = [entry for entry in list_mappings(options) if not entry.key_column]
    extensions = [user_data.get_keys_table(options), *map(user_data.get_mapped_table, mappings)]
    return {
        INTERACTION_FACT: (),
        _IRF: (INTERACTION_FACT,),
        _MSF: (INTERACTION_FACT,),
        **dict.fromkeys(extensions, (_IRF, _MSF)),
        IXN_RESOURCE_STATE_FACT: (_IRF,),
        CONTACT_ATTEMPT_FACT: (),
        SM_RES_SESSION_FACT: (),
        SM_RES_STATE_FACT: (),
        SM_RES_STATE_REASON_FACT: (SM_RES_STATE_FACT,),
    }


class LegacyFacts:
    """One fact table of the Info Mart."""

    def __init__(self, legacy: LegacyMart, table: Table, parents: list[LegacyFacts]) -> None:
        self._legacy, self.table, self._parents = legacy, table, parents
        old_table = legacy.get_table(table, *table.key)
        if not legacy.has_column(table, "START_TS"):
            legacy.get_table(table, START_KEY)
        self.old_table, self._columns = old_table, old_table.c
        self._time = self._columns[START_KEY if START_KEY in self._columns else "START_TS"]
        self.root: Table = parents[0].root if parents else table
        """The ancestor that has the cutover."""

    def _read_columns(
        self, query: sa.Select[*tuple[Any, ...]], **columns: sa.ColumnElement[Any]
    ) -> pl.DataFrame:
        return self._legacy.read_rows(self.table, query.select_from(self.old_table), columns)

    @cached_property
    def slots(self) -> pl.DataFrame:
        """For each `time` key: ROW_COUNT, the `last_start`, `last_end` and `max_id` of its rows."""
        columns = self._columns
        start = columns.get("START_TS", self._time)
        end: sa.ColumnElement[Any] = columns.get("END_TS", start)
        if "ACTIVE_FLAG" in columns:
            end = sa.case((columns["ACTIVE_FLAG"] == 1, start), else_=end)
        slots = self._read_columns(
            sa.select().group_by(self._time),
            time=self._time,
            ROW_COUNT=sa.func.count(),
            last_start=sa.func.max(start),
            last_end=sa.func.max(sa.case((end < OPEN_END_TS, end), else_=start)),
            min_id=sa.func.min(columns[self.table.key[0]]),
            max_id=sa.func.max(columns[self.table.key[0]]),
        )
        if not slots.select(((pl.col("min_id") >= 0) & (pl.col("max_id") <= _MAX_ID)).all()).item():
            raise MartError(f"{self.table.name} has ids outside the range 0 to {_MAX_ID}.")
        return slots.sort("time")

    @property
    def valid_slots(self) -> pl.DataFrame:
        return self.slots.filter(get_valid_times().contains_time("time"))

    @property
    def last_timestamp(self) -> int:
        """The latest start, or end of a closed row."""
        return int(self.valid_slots.select(pl.max_horizontal("time", "last_end").max()).item())

    def _select_late_children(self, end: int) -> sa.ColumnElement[bool]:
        """Matches the rows from `end` on whose ancestor began before it."""
        conditions = []
        for parent in self._parents:
            link = _PART_ID if parent.table is _MSF else parent.table.key[0]
            if link in self._columns:
                is_imported = sa.or_(parent._time < end, parent._select_late_children(end))
                ids = sa.select(parent._columns[parent.table.key[0]]).where(is_imported)
                conditions.append(self._columns[link].in_(ids.correlate(None)))
        return sa.and_(
            select_window(self._time, Window(end, OPEN_END_TS)), sa.or_(sa.false(), *conditions)
        )

    def count_rows(self, cutover: Cutover) -> pl.DataFrame:
        """Returns, for each `time` key, the ROW_COUNT of the rows to import."""
        counts = self.valid_slots.select("time", ROW_COUNT)
        early_counts = counts.filter(pl.col("time") < cutover.end)
        if not self._parents or early_counts.height == counts.height:
            return early_counts
        query = sa.select().where(self._select_late_children(cutover.end)).group_by(self._time)
        late_counts = self._read_columns(query, time=self._time, ROW_COUNT=sa.func.count())
        return pl.concat([early_counts, late_counts])

    def iter_rows(self, cutover: Cutover, start: int) -> Iterator[tuple[Window, pl.DataFrame]]:
        """Yields the rows to import from `start` on, in chunks, each with its window."""
        columns: dict[str, sa.ColumnElement[Any]] = {
            name: self._columns[name]
            for name in self.table.data_columns
            if name in self._columns and name not in _SOURCE_COLUMNS
        }
        source: sa.FromClause = self.old_table
        # Aggregation finds a linked fact by its time key, which older schemas lack.
        for index, (link, (time_key, target)) in enumerate(_LINKS.items()):
            is_missing = link in columns and time_key in self.table.schema.keys() - columns.keys()
            if is_missing and self._legacy.has_column(target, START_KEY):
                linked = self._legacy.get_table(target).alias(f"t{index}")
                source = source.outerjoin(linked, linked.c[target.key[0]] == columns[link])
                columns[time_key] = linked.c[START_KEY]
        counts = self.count_rows(cutover).filter(pl.col("time") >= start)
        is_late = pl.col("time") >= cutover.end
        for part, condition in (
            (counts.filter(~is_late), sa.true()),
            (counts.filter(is_late), self._select_late_children(cutover.end)),
        ):
            for window, row_count in iter_chunks(part, "time", len(columns)):
                query = sa.select().select_from(source)
                query = query.where(select_window(self._time, window), condition)
                yield window, self._legacy.read_rows(self.table, query, columns, row_count)


def convert_facts(snapshot: Snapshot, table: Table, rows: pl.DataFrame, end: int) -> pl.DataFrame:
    """Converts ids and times. `rows` has this mart's keys. Open agent facts are closed by `end`."""
    rows = rows.with_columns(
        (pl.when(pl.col(name) >= 0).then(name) + IMPORTED_ID_OFFSET).alias(name)
        for name in {*table.key, *_LINKS}.intersection(rows.columns)
    )
    rows = table.conform(rows)
    if "START_TS" in table.schema:
        rows = _with_times(table, rows, end)
    if table is IXN_RESOURCE_STATE_FACT:
        rows = rows.with_columns(pl.col("PHASE").fill_null(_derive_phases(snapshot)))
    return rows if rows[START_KEY].is_sorted() else rows.sort(START_KEY, maintain_order=True)


def _with_times(table: Table, rows: pl.DataFrame, recorded_until: int) -> pl.DataFrame:
    start = pl.coalesce(_START, START_KEY)
    is_open = (pl.col("ACTIVE_FLAG") == 1) | (_END >= OPEN_END_TS).fill_null(False)
    if not table.end:
        duration = pl.col("MEDIATION_DURATION") if table is _MSF else 0
        end = pl.when(is_open).then(OPEN_END_TS).otherwise(_END.fill_null(start + duration))
        return rows.with_columns(**build_time_columns(start, end))
    # No source will close an open state. Its duration may run to the placeholder of its end.
    counted_end = start + pl.col("TOTAL_DURATION")
    is_counted = (counted_end > start) & counted_end.ne_missing(_END)
    open_end = pl.when(is_counted).then(counted_end).otherwise(start.clip(recorded_until))
    end = pl.when(is_open).then(open_end).otherwise(_END.fill_null(counted_end))
    return rows.with_columns(
        **build_time_columns(start, end), TOTAL_DURATION=end - start, ACTIVE_FLAG=0
    )


def _derive_phases(snapshot: Snapshot) -> pl.Expr:
    """Returns the PHASE of an interaction state. Transfers and conferences count as plain calls."""
    name = pl.col("STATE_NAME_CODE")
    phases = {"INITIATE": "DIAL", "ALERT": "RING", "CONNECT": "TALK", "HOLD": "HOLD", "WRAP": "ACW"}
    prefix = (
        pl.when(pl.col("STATE_DESCRIPTOR_CODE").ne_missing("CONSULT"))
        .then(pl.lit(""))
        .when(STATE_ROLE_CODE="INITIATOR")
        .then(pl.lit("CONS_INIT_"))
        .otherwise(pl.lit("CONS_RCV_"))
    )
    phase = prefix + name.replace_strict(phases, default=None)
    key = INTERACTION_RESOURCE_STATE.key[0]
    states = snapshot.scan(INTERACTION_RESOURCE_STATE).select(
        key, phase=phase.replace(["ACW", "CONS_INIT_ACW"], "AFTER_CALL_WORK")
    )
    return pl.col(key).replace_strict(*states.collect(), default=None)
