"""Opens the explanation of the cell that URL parameters or command arguments identify."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from infomart_assets.mart import Mart
from infomart_assets.runtime.sql import connect_duckdb
from infomart_assets.serving.explain.aggregate_explanation import AggregateExplanation
from infomart_assets.serving.explain.base_explanation import Explanation
from infomart_assets.serving.explain.cell import Cell, parse_cell
from infomart_assets.serving.explain.interval_explanation import IntervalExplanation
from resources.errors import ScopeError


@contextmanager
def open_explanation(mart: Mart, pairs: Iterable[tuple[str, str]]) -> Iterator[Explanation[Any]]:
    snapshot = mart.lake.take_snapshot()
    cell = parse_cell(mart, snapshot, pairs)
    with connect_duckdb(mart) as connection:
        if isinstance(cell, Cell):
            yield AggregateExplanation(mart, snapshot, connection, cell)
        elif mart.lake.is_filtered:
            raise ScopeError("An interval table")
        else:
            yield IntervalExplanation(mart, snapshot, connection, cell)
