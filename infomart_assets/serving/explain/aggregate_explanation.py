"""Explains a cell of an AG2 table by the fact rows that it counts."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import polars as pl
from duckdb import DuckDBPyConnection

from infomart_assets.aggregate.raa import pending_work
from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import LEVELS
from infomart_assets.model.aggregates.hierarchies import list_enabled_hierarchies
from infomart_assets.model.aggregates.retention import get_calendar
from infomart_assets.model.catalog.option_effects import Effect
from infomart_assets.model.core.imported_history import get_retained_window
from infomart_assets.runtime.applied_options import has_changed_options
from infomart_assets.runtime.imported_history import read_history
from infomart_assets.serving.explain.base_explanation import ROLL_UP_NAMES, Explanation
from infomart_assets.serving.explain.cell import Cell, get_level_period
from infomart_assets.serving.explain.fact_rows import FactRows
from infomart_assets.serving.explain.names import NAME_COLUMNS, get_named_keys
from infomart_assets.serving.explain.periods import format_local_time, get_period_at
from infomart_assets.serving.reports.measure_availability import find_unavailable_measures
from resources.lake import Snapshot


class AggregateExplanation(Explanation[Cell]):
    def __init__(
        self, mart: Mart, snapshot: Snapshot, connection: DuckDBPyConnection, cell: Cell
    ) -> None:
        super().__init__(
            mart, snapshot, connection, cell, get_calendar(mart.options, cell.hierarchy)
        )
        # Read first: work that completes while the facts are read still explains a mismatch.
        self._pending = pending_work.list_entries(mart)
        self._facts = FactRows(connection, snapshot, cell.part, cell.window)

    @property
    def _value_query(self) -> str:
        return self._facts.build_value_query(self.cell)

    @property
    def _display_query(self) -> str:
        return self._facts.build_display_query(self.cell)

    @property
    def _tie_breakers(self) -> str:
        return f"{self.cell.part.fact.key[0]}, COLUMNS('_NAME$')"

    @cached_property
    def is_stored(self) -> bool:
        cell, period = self.cell, get_level_period(self._mart, self.cell.level)
        edges = (edge for window in cell.windows for edge in window)
        return cell.level in cell.hierarchy.tables and all(
            get_period_at(self._calendar, period, edge).start == edge for edge in edges
        )

    @property
    def scope(self) -> list[tuple[str, str]]:
        dimensions, scope = get_named_keys(self.cell.table.columns), []
        for column, keys in self.cell.keys.items():
            names: Iterable[object] = keys
            if dimension := dimensions.get(column):
                number = pl.col(dimension.key[0]).cast(pl.Int64)
                rows = self._snapshot.scan(dimension).filter(number.is_in(keys))
                names_by_key = dict(
                    rows.select(number, NAME_COLUMNS[dimension]).collect().iter_rows()
                )
                names = dict.fromkeys(names_by_key.get(key) or key for key in keys)
            subject = column.removesuffix("_KEY").replace("_", " ").capitalize()
            scope.append((subject, ", ".join(map(str, names)) or "none"))
        return scope

    @property
    def definition(self) -> list[tuple[str, str]]:
        part, measure = self.cell.part, self.cell.measure
        conditions = [sql for sql in (part.where, measure.when) if sql]
        rule = f"{ROLL_UP_NAMES[measure.roll_up]} of {measure.value}"
        return [
            ("Rows", f"{part.fact.name} {part.source.alias}"),
            *(
                (heading, _join_lines(sql))
                for heading, sql in zip(("Where", "And"), conditions, strict=False)
            ),
            ("Figure", "the number of rows" if rule == "the sum of 1" else _join_lines(rule)),
            ("Placed by", "the time of each of its seconds" if part.source.until else part.slot),
        ]

    @property
    def terms(self) -> list[tuple[str, str]]:
        if self._snapshot.lake.is_filtered:
            return []  # The terms of thresholds name every queue and tenant that has one.
        part = self.cell.part
        terms = part.source.find_dependencies(
            [part.where or "", self.cell.measure.sql, part.slot]
        ).terms
        return [(name, _join_lines(sql)) for name, sql in terms.items()]

    @property
    def _rebuild_instruction(self) -> str:
        days = self.cell.window.list_local_days(self._calendar.zone)
        return (
            f"infomart agg -insertPendingAgg {self.cell.hierarchy.stage}-DAY:{days[0]}:{days[-1]}"
        )

    def _iter_mismatch_causes(self) -> Iterator[str]:
        cell, hierarchy = self.cell, self.cell.hierarchy
        yield from self._iter_purge_causes(hierarchy.inputs)
        retained = get_retained_window(read_history(self._snapshot), hierarchy.stage)
        if retained.overlaps(cell.window):
            yield (
                f"Figures before {format_local_time(retained.end, self._calendar.zone)} are"
                " imported aggregates, which are not built from facts."
            )
        if hierarchy not in list_enabled_hierarchies(self._mart.options):
            yield f"{hierarchy.stage} is disabled, so its figures no longer follow the facts."
        elif self.is_stored and has_changed_options(self._mart, Effect.AGGREGATES):
            yield "Options have changed, and the next run applies them to the stored figure."
        elif self.is_stored and any(
            entry.hierarchy == hierarchy.stage
            and _is_built_from(cell.level, entry.work.level)
            and any(map(entry.window.overlaps, cell.windows))
            for entry in self._pending
        ):
            yield "Aggregation is pending for this period, so the figure may lag behind the rows."

    @cached_property
    def _availability_notes(self) -> list[str]:
        cell = self.cell
        return [
            f"Source {unavailable.source.name} cannot supply {cell.measure.name},"
            " so its zeros are not true."
            for unavailable in find_unavailable_measures(
                self._snapshot, cell.hierarchy, [cell.measure.name], cell.window
            )
            if not self.is_stored
            or self._scan_stored_rows().filter(unavailable.row_filter).head(1).collect().height
        ]


def _is_built_from(level: str | None, finer: str) -> bool:
    return level is not None and (level == finer or _is_built_from(LEVELS[level].built_from, finer))


def _join_lines(sql: str) -> str:
    return " ".join(line.strip() for line in sql.splitlines())
