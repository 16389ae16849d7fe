"""Explains a cell of an interval table by the call segments, states or attempts that it counts."""

import re
from collections.abc import Iterator
from functools import cached_property

import polars as pl
from duckdb import DuckDBPyConnection

from infomart_assets.aggregate.ucce.mapping import Mapping
from infomart_assets.aggregate.ucce.progress import PROGRESS, is_behind
from infomart_assets.mart import Mart
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.ucce import options as ucce
from infomart_assets.model.ucce.dependencies import INPUTS
from infomart_assets.model.ucce.periods import Intervals
from infomart_assets.serving.explain.base_explanation import ROLL_UP_NAMES, Explanation
from infomart_assets.serving.explain.fact_rows import TIME, VALUE
from infomart_assets.serving.explain.interval_availability import describe_incomplete_measures
from infomart_assets.serving.explain.interval_cell import IntervalCell, get_interval_seconds
from infomart_assets.serving.explain.interval_rows import (
    INTERACTION_ID,
    ChunkRows,
    get_row_column,
    iter_chunks,
)
from infomart_assets.serving.explain.periods import format_local_time
from resources.lake import Snapshot

_EVENTS = {
    "offered_at": "the arrival",
    "left_at": "the end of the wait in the queue",
    "answered_at": "the answer",
    "settled_at": "the answer, or else the end",
    "level_at": "the answer, the end or the threshold, whichever is first",
    "released_at": "the release, before wrap-up",
    "requeried_at": "the requery",
    "ended_at": "the end, after any wrap-up",
    "start": "the time of each of its seconds",
    "edge": "the boundary, as the start of an interval",
    "before_edge": "the boundary, as the end of an interval",
    "ts": "that time",
}
"""The description of each event time column."""
_CONTEXT_COLUMNS = ("outcome", "state", "CALLID", "CALL_ATTEMPT_ID")


class IntervalExplanation(Explanation[IntervalCell]):
    _time_header = "EVENT_TIME"

    def __init__(
        self, mart: Mart, snapshot: Snapshot, connection: DuckDBPyConnection, cell: IntervalCell
    ) -> None:
        super().__init__(mart, snapshot, connection, cell, Calendar.from_options(mart.options))
        self._intervals = Intervals(get_interval_seconds(mart, cell.table), mart.zone)
        # Read first: work that completes while the facts are read still explains a mismatch.
        self._is_behind = is_behind(mart)
        self._closed_until = self._intervals.get_start(
            mart.control.get_state(PROGRESS)["closed_until"]
        )

    @cached_property
    def _value_query(self) -> str:
        """Fills a temporary table, so that memory holds one chunk of facts at a time."""
        cell, mapping = self.cell, Mapping.read(self._mart.options, self._snapshot)
        measure, statement = cell.measure, "CREATE TEMPORARY TABLE contributions AS"
        contributes = "<> 0" if measure.roll_up == "SUM" else "IS NOT NULL"
        for window in iter_chunks(self._snapshot, mapping, self._intervals, cell.windows):
            chunk = ChunkRows(self._snapshot, mapping, self._intervals, cell.table, window)
            self._connection.register("candidates", self._select_candidates(chunk).to_arrow())
            self._connection.execute(
                f"""{statement} SELECT CAST({measure.value} AS BIGINT) AS {VALUE}, * FROM candidates
                    WHERE ({measure.when or "true"}) AND ({measure.value}) {contributes}"""
            )
            statement = "INSERT INTO contributions"
        return "SELECT * FROM contributions"

    def _select_candidates(self, chunk: ChunkRows) -> pl.DataFrame:
        """Returns the rows in the cell's time and keys, with names and the columns to test."""
        cell, measure = self.cell, self.cell.measure
        columns = {key: get_row_column(cell.table, key) for key in cell.key_names}
        rows = cell.part.get_rows(chunk).filter(
            chunk.window.contains_time(measure.at),
            pl.any_horizontal(window.contains_time(measure.at) for window in cell.windows),
            *(pl.col(columns[key]).cast(pl.Int64).is_in(ids) for key, ids in cell.keys.items()),
        )
        if INTERACTION_ID in rows.columns:
            rows = chunk.add_call_ids(rows)
        tested = re.findall(r"\w+", re.sub("'[^']*'", "", measure.sql))
        shown = (*tested, *_CONTEXT_COLUMNS, INTERACTION_ID, "INTERACTION_SDT_KEY")
        return rows.select(
            pl.col(measure.at).cast(pl.Int64).alias(TIME),
            *(
                names.get_names(rows[columns[key]]).alias(names.header)
                for key, names in cell.key_names.items()
            ),
            *(name for name in dict.fromkeys(shown) if name in rows.columns),
        ).cast({pl.selectors.enum(): pl.String})

    @property
    def _display_query(self) -> str:
        return self._value_query

    @property
    def _tie_breakers(self) -> str:
        return "COLUMNS(*)"

    @property
    def scope(self) -> list[tuple[str, str]]:
        scope = []
        for key, ids in self.cell.keys.items():
            key_names, id_series = self.cell.key_names[key], pl.Series(ids, dtype=pl.Int64)
            names = key_names.get_names(id_series).fill_null(id_series.cast(pl.String))
            subject = key_names.header.removesuffix("_NAME").replace("_", " ").capitalize()
            scope.append((subject, ", ".join(dict.fromkeys(names)) or "none"))
        return scope

    @property
    def definition(self) -> list[tuple[str, str]]:
        measure = self.cell.measure
        rule = f"{ROLL_UP_NAMES[measure.roll_up]} of {measure.value}"
        return [
            ("Rows", self.cell.part.description),
            *([("Where", measure.when)] if measure.when else []),
            ("Figure", "the number of rows" if measure.value == "1" else rule),
            ("Placed by", _EVENTS.get(measure.at, measure.at)),
        ]

    @property
    def _rebuild_instruction(self) -> str:
        return f"backfill those days of the asset {self.cell.table.name} in Dagster."

    @cached_property
    def _availability_notes(self) -> list[str]:
        cell = self.cell
        return describe_incomplete_measures(self._mart.lake, cell.table, [cell.measure.name])

    def _iter_mismatch_causes(self) -> Iterator[str]:
        yield from self._iter_purge_causes(INPUTS)
        if not self._mart.options.get(ucce.ENABLED):
            yield f"{ucce.ENABLED} is false, so the figures no longer follow the facts."
        elif self._is_behind:
            yield "An update of the interval tables is pending, so the figure may lag behind."
        elif self._closed_until < self.cell.window.end:
            first_open = format_local_time(
                max(self._closed_until, self.cell.window.start), self._mart.zone
            )
            yield f"Intervals from {first_open} have not closed, so the table has no rows for them."
