"""A report with a row for each fact, which is read in chunks of bounded size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.core.facts import START_KEY
from infomart_assets.model.core.retention import PURGED_STATE
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.serving.reports.filters import get_hierarchy_filters, resolve_key_filters
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.periods import ReportRange
from infomart_assets.serving.reports.result import Column, Overview, Result, Row
from resources.lake import Snapshot
from resources.options import Options
from resources.table import Table
from resources.windows import Window

CHUNK_ROWS = 100_000
_DEFAULT_DAYS = 7
TRACE_KEY = "_trace_key"
"""An extra column: the start key of the row's interaction, for the link to its trace."""
INTERACTION = Column("interaction_id", "Interaction", "text", "Its id, which opens its trace.")
CALLER = Column("caller", "Caller", "text", "The caller's number, or the sender.")
MEDIUM = Column("medium", "Medium", "text", "Such as Voice or Chat.")


@dataclass(frozen=True, eq=False)
class ListContext:
    mart: Mart
    snapshot: Snapshot
    report_range: ReportRange
    key_filters: Mapping[str, list[int]]
    """The allowed keys, by key column of the list's hierarchy."""

    def match_keys(self, prefix: str = "") -> pl.Expr:
        """Tests a fact against the filters without a prefix, and those of QUEUE_ or AGENT_."""
        tests = (
            pl.col(_get_fact_column(column.removeprefix(prefix))).is_in(keys)
            for column, keys in self.key_filters.items()
            if not column.removeprefix(prefix).startswith(("QUEUE_", "AGENT_"))
        )
        return pl.all_horizontal(True, *tests)

    def has_filter(self, prefix: str) -> bool:
        return any(column.startswith(prefix) for column in self.key_filters)

    def to_local_time(self, epoch_seconds: pl.Expr) -> pl.Expr:
        utc_time = pl.from_epoch(epoch_seconds).dt.replace_time_zone("UTC")
        return utc_time.dt.convert_time_zone(self.mart.zone.key).dt.replace_time_zone(None)


def _get_fact_column(key_column: str) -> str:
    return f"RESOURCE_{key_column}" if key_column == "GROUP_COMBINATION_KEY" else key_column


def build_trace_url(interaction_id: int, start_key: int) -> str:
    return f"/trace?{urlencode({'by': 'interaction', 'id': interaction_id, 'at': start_key})}"


def link_to_trace(_: ListContext, row: Row, name: str) -> str | None:
    is_linked = name in (INTERACTION.name, "started_at") and TRACE_KEY in row
    return build_trace_url(row[INTERACTION.name], row[TRACE_KEY]) if is_linked else None


@dataclass(frozen=True, eq=False)
class Layout:
    """The rows of one value of the filter `by`."""

    fact: Table
    columns: Sequence[Column]
    build_rows: Callable[[ListContext, pl.LazyFrame], pl.DataFrame]
    """Returns the sorted rows of one chunk of `fact`."""
    build_link: Callable[[ListContext, Row, str], str | None] = link_to_trace
    combine_parts: Callable[[Iterator[pl.DataFrame]], Iterator[pl.DataFrame]] = iter


@dataclass(frozen=True, eq=False)
class FactList:
    name: str
    title: str
    summary: str
    hierarchy: str
    """The hierarchy whose name filters the list has."""
    layouts: Mapping[str, Layout]
    levels: Sequence[str] = ()
    hours: Sequence[str] = ()

    @property
    def breakdowns(self) -> Mapping[str, Layout]:
        return self.layouts if len(self.layouts) > 1 else {}

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return get_hierarchy_filters(get_hierarchy(options, self.hierarchy))

    def run(self, mart: Mart, filters: Filters) -> Result:
        layout = self.layouts[filters.by or next(iter(self.layouts))]
        snapshot = mart.lake.take_snapshot()
        extent = get_past_extent(snapshot, layout.fact)
        report_range = ReportRange(mart, snapshot, filters, extent, _DEFAULT_DAYS)
        key_filters = resolve_key_filters(
            snapshot, get_hierarchy(mart.options, self.hierarchy), filters.names
        )
        context = ListContext(mart, snapshot, report_range, key_filters)
        notes = report_range.finality_notes if extent else []
        purged_until = mart.control.get_state(PURGED_STATE).get(layout.fact.name, 0)
        if purged_until > report_range.window.start:
            notes.append(f"Rows before {report_range.format_time(purged_until)} are purged.")
        return Result(
            report_range.filters,
            layout.columns,
            lambda: layout.combine_parts(
                layout.build_rows(context, chunk)
                for chunk in iter_chunks(snapshot, layout.fact, report_range.window)
            ),
            lambda: Overview(None, []),
            notes,
            lambda row, name: layout.build_link(context, row, name),
            empty_message=report_range.empty_message,
        )


def iter_chunks(snapshot: Snapshot, fact: Table, window: Window) -> Iterator[pl.LazyFrame]:
    """Yields the facts that start in `window`, after any intervals that continue into it."""
    if fact.end:
        first_second = Window(window.start, window.start + 1)
        yield snapshot.scan_overlapping(fact, first_second).filter(
            pl.col(START_KEY) < window.start, pl.col(fact.end) > window.start
        )
    while window.seconds > 0:
        chunk = snapshot.get_first_chunk(fact, window, CHUNK_ROWS)
        yield snapshot.scan(fact, chunk)
        window = Window(chunk.end, window.end)
