"""The result of a report, for a page, a terminal table or a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.reports.filters import Filters, NameLookup
from resources.options import Options

Unit = Literal["text", "count", "seconds", "percent", "number"]
PlotKind = Literal["stack", "lines", "ranking", "heatmap"]
Row = Mapping[str, Any]
PERIOD, STATUS, UTC_START = "period", "status", "utc"
PARTIAL = "_partial"
"""An extra column: the days that a row covers, such as `3 of 7 days`; null for a whole period."""
PERSON = "_person"
"""An extra column: the full name of the agent in column `agent`, which a search also matches."""
SUBTOTAL = "_subtotal"
"""An extra column: in the last row of a group, a struct with the group's subtotal row."""


def get_order_column(name: str) -> str:
    """Returns the name of the extra column by which the labels of column `name` sort."""
    return f"_order_{name}"


class Column(NamedTuple):
    name: str
    title: str
    unit: Unit
    definition: str
    is_optional: bool = False
    """Whether it is only on pages and in workbooks, and only if its total is not 0."""


class Plot(NamedTuple):
    title: str
    kind: PlotKind
    rows: pl.DataFrame
    axes: Sequence[str]
    """The columns that identify a point."""
    series: Sequence[Column]


class Overview(NamedTuple):
    """What a page shows beside the rows."""

    total: Row | None
    """The value of each column and headline over all rows; None if there are no rows."""
    plots: Sequence[Plot]
    captions: Sequence[str] = ()
    """Sentences about the totals."""

    def select_columns(self, columns: Sequence[Column]) -> list[Column]:
        """Returns `columns` without the optional ones whose total is 0 or null."""
        total = self.total or {}
        return [column for column in columns if not column.is_optional or total.get(column.name)]


@dataclass(frozen=True)
class Result:
    filters: Filters
    """The filters, with the dates that the result covers."""
    columns: Sequence[Column]
    iter_parts: Callable[[], Iterator[pl.DataFrame]]
    """Yields the rows in at least one part. They may have extra columns, for `build_link`.

    The order is the report's default, and must be the same in each call.
    """
    build_overview: Callable[[], Overview]
    notes: Sequence[str] = ()
    build_link: Callable[[Row, str], str | None] = lambda row, name: None
    """Returns the URL of a row's cell, if it has one."""
    build_term_links: Callable[[Row, str], Mapping[str, str]] = lambda row, name: {}
    """For a count computed by a formula, returns the URL of each measure in it."""
    headlines: Sequence[Column] = ()
    empty_message: str = "There is no data."
    """The message for a result without rows."""

    @property
    def total_label(self) -> str:
        return "Total without the search" if self.filters.search else "Total"


class Report(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def summary(self) -> str: ...
    @property
    def levels(self) -> Sequence[str]: ...
    @property
    def hours(self) -> Sequence[str]:
        """The values that the filter `hours` may have."""

    @property
    def breakdowns(self) -> Mapping[str, object]:
        """By the values of the filter `by`, the default first."""

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        """Returns the kinds of name that the report can be filtered by."""

    def run(self, mart: Mart, filters: Filters) -> Result: ...
