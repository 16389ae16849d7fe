"""A cell with its definition, its contributing rows, and the causes of any mismatch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import polars as pl
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.core.calendar import Calendar
from infomart_assets.model.core.quality import FINAL, PROVISIONAL
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.runtime.applied_options import scan_finality
from infomart_assets.serving.explain.cell import Cell
from infomart_assets.serving.explain.fact_rows import TIME, VALUE
from infomart_assets.serving.explain.interval_cell import IntervalCell
from infomart_assets.serving.explain.periods import format_local_time, format_window
from infomart_assets.serving.explain.plain_rows import read_details
from resources.errors import MartError
from resources.lake import Snapshot
from resources.table import Table

PAGE_ROWS = 100
ROLL_UP_NAMES = {"SUM": "the sum", "MAX": "the greatest", "MIN": "the least"}
_ORDER = {"SUM": "", "MAX": f"{VALUE} DESC, ", "MIN": f"{VALUE}, "}


class Explanation[C: Cell | IntervalCell](ABC):
    _time_header = "STARTED"

    def __init__(
        self,
        mart: Mart,
        snapshot: Snapshot,
        connection: DuckDBPyConnection,
        cell: C,
        calendar: Calendar,
    ) -> None:
        self._mart, self._snapshot, self._connection, self.cell = mart, snapshot, connection, cell
        self._calendar = calendar

    @property
    @abstractmethod
    def _value_query(self) -> str:
        """SQL for the VALUE of each row that contributes to the cell."""

    @property
    @abstractmethod
    def _display_query(self) -> str:
        """SQL for the same rows, with their time, names and the columns that the measure tests."""

    @property
    @abstractmethod
    def _tie_breakers(self) -> str:
        """SQL that orders the rows with equal times."""

    @property
    @abstractmethod
    def _rebuild_instruction(self) -> str: ...

    @property
    @abstractmethod
    def scope(self) -> list[tuple[str, str]]:
        """Each filtered key with its values, by name where they have one."""

    @property
    @abstractmethod
    def definition(self) -> list[tuple[str, str]]:
        """The clauses of the declaration, as (heading, text)."""

    @abstractmethod
    def _iter_mismatch_causes(self) -> Iterator[str]:
        """Yields the reasons why `total` may differ from `stored_value`."""

    @property
    def terms(self) -> list[tuple[str, str]]:
        """The named terms that the definition uses, as (name, SQL)."""
        return []

    @cached_property
    def is_stored(self) -> bool:
        """Whether the table is stored, with periods that align with the cell's windows."""
        return True

    @cached_property
    def _availability_notes(self) -> list[str]:
        return []

    @cached_property
    def _count_and_total(self) -> tuple[int, int | None]:
        measure = self.cell.measure
        totals = f"SELECT COUNT(*), {measure.roll_up}({VALUE}) FROM ({self._value_query})"
        ((count, total),) = self._connection.sql(totals).fetchall()
        return count, measure.if_none if total is None else total

    @property
    def count(self) -> int:
        return self._count_and_total[0]

    @property
    def total(self) -> int | None:
        """The measure rolled up over the fact rows."""
        return self._count_and_total[1]

    @cached_property
    def stored_value(self) -> int | None:
        """The value in the aggregate table."""
        if not self.is_stored:
            return self.total
        measure = self.cell.measure
        value: int | None = (
            self._scan_stored_rows().select(measure.roll_up_expression).collect().item()
        )
        return measure.if_none if value is None else value

    def _scan_stored_rows(self) -> pl.LazyFrame:
        cell = self.cell
        return self._snapshot.scan(cell.table, cell.window).filter(
            pl.any_horizontal(window.contains_time(PERIOD_KEY) for window in cell.windows),
            *(pl.col(name).cast(pl.Int64).is_in(values) for name, values in cell.keys.items()),
        )

    @property
    def display_value(self) -> str:
        return (
            "not available"
            if self._availability_notes and not self.stored_value
            else _format_value(self.stored_value)
        )

    @property
    def verdict(self) -> str:
        if not self.count and self.stored_value == self.total:
            return "No fact row counts towards this figure."
        rows = f"{self.count:,} fact row{'' if self.count == 1 else 's'}"
        summary = (
            f"{ROLL_UP_NAMES[self.cell.measure.roll_up].capitalize()}"
            f" of {rows} is {_format_value(self.total)}"
        )
        if self.stored_value == self.total:
            return f"{summary}."
        return f"{summary}, but the table has {_format_value(self.stored_value)}."

    def query_rows(self, page: int | None = None) -> DuckDBPyRelation:
        """Returns all fact rows, or the 1-based `page`, by time; for MAX and MIN, extreme first."""
        cell, zone = self.cell, self._calendar.zone.key
        if page and page > self.page_count:
            raise MartError(f"There is no page {page:,}: the last is {self.page_count:,}.")
        limit = f"LIMIT {PAGE_ROWS} OFFSET {(page - 1) * PAGE_ROWS}" if page else ""
        return self._connection.sql(
            f"""SELECT timezone('{zone}', to_timestamp({TIME})) AS {self._time_header},
                       * EXCLUDE ({TIME})
                FROM ({self._display_query}) f
                ORDER BY {_ORDER[cell.measure.roll_up]}f.{TIME}, {self._tie_breakers} {limit}"""
        )

    def read_details(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the caller, wait, agent and the like for each of `rows`, from `query_rows`."""
        return read_details(self._mart, self._snapshot, rows, self.cell.window)

    @property
    def page_count(self) -> int:
        return max(1, -(-self.count // PAGE_ROWS))

    @property
    def periods(self) -> str:
        windows, zone = self.cell.windows, self._calendar.zone
        more = f" and {len(windows) - 2:,} more" if len(windows) > 2 else ""
        return (
            f"{', '.join(format_window(window, zone) for window in windows[:2])}{more} ({zone.key})"
        )

    @property
    def notes(self) -> list[str]:
        causes = list(self._iter_mismatch_causes())
        if self.stored_value != self.total and not causes:
            causes.append(
                "The stored figure differs from its facts."
                f" To rebuild it: {self._rebuild_instruction}"
            )
        return [*causes, *self._availability_notes, *self._iter_finality_notes()]

    def _iter_purge_causes(self, inputs: Iterable[Table]) -> Iterator[str]:
        cell, zone = self.cell, self._calendar.zone
        purged = self._mart.control.get_state(PURGED_STATE)
        complete_from = max(purged.get(table.name, 0) for table in inputs)
        if complete_from > cell.window.start:
            yield (
                f"Facts before {format_local_time(complete_from, zone)} are purged,"
                " so their rows are missing."
            )
        if self.is_stored and (retained_from := purged.get(cell.table.name, 0)) > cell.window.start:
            yield f"{cell.table.name} is purged before {format_local_time(retained_from, zone)}."

    def _iter_finality_notes(self) -> Iterator[str]:
        runs = scan_finality(self._mart, self._snapshot).filter(pl.col("STATUS") != FINAL)
        overlaps = (
            (pl.col("START_TS") < end) & (pl.col("END_TS") > start)
            for start, end in self.cell.windows
        )
        overlapping = runs.filter(pl.any_horizontal(overlaps)).sort("START_TS").collect()
        for (status,), group in overlapping.group_by("STATUS", maintain_order=True):
            reasons = "; ".join(group["REASON"].str.split("; ").explode().unique().sort())
            description = "can still change" if status == PROVISIONAL else "has a gap"
            yield f"This period {description}: {reasons}."


def _format_value(value: int | None) -> str:
    return "null" if value is None else f"{value:,}"
