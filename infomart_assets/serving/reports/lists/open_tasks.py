"""The tasks that the backlog report counts as pending at the end of a range."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

import polars as pl

from infomart_assets.aggregate.iwd.aggregation import AggregationWatermarks
from infomart_assets.mart import Mart
from infomart_assets.model.iwd.dimensions import INFERRED_DIMENSIONS, VERSIONED
from infomart_assets.model.iwd.facts import STATE_INTERVALS
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.runtime.extents import get_past_extent
from infomart_assets.serving.reports.filters import find_members
from infomart_assets.serving.reports.links import build_report_url
from infomart_assets.serving.reports.lists.fact_list import CHUNK_ROWS, ListContext
from infomart_assets.serving.reports.periods import END, START, ReportRange
from infomart_assets.serving.reports.result import Column, Overview, Result, Row
from resources.options import Options
from resources.windows import DAY, Window

NO_NAME = "(none)"
TASK_NAME_FILTERS = {
    "queue": NameLookup(INFERRED_DIMENSIONS["QUEUE_KEY"].table, "QUEUE_NAME"),
    **{kind.lower(): NameLookup(table, f"{kind}_NAME") for kind, table in VERSIONED.items()},
}
_LOOKUPS = {kind: TASK_NAME_FILTERS[kind] for kind in ("tenant", "department", "process", "queue")}
_AGENT_LOOKUP = NameLookup(INFERRED_DIMENSIONS["AGENT_KEY"].table, "AGENT_ID")
_COLUMNS = (
    Column("task_id", "Task", "text", "Its id in its source."),
    *(
        Column(kind, kind.title(), "text", "At the end of the range.")
        for kind in ("department", "process", "queue", "agent")
    ),
    Column("created_at", "Created", "text", "In local time."),
    Column("age_days", "Age in days", "number", "At the end of the range."),
    Column("due_at", "Due", "text", "In local time."),
    Column("is_overdue", "Overdue", "text", "Whether it was past due. Blank without a due time."),
)
_AGE_DAYS = pl.col("age_days")
_SUBSETS = {
    "pending": pl.lit(True),
    "overdue": pl.col("is_overdue"),
    "under-1-day": _AGE_DAYS < 1,
    "1-to-7-days": _AGE_DAYS.is_between(1, 7, closed="left"),
    "1-to-4-weeks": _AGE_DAYS.is_between(7, 28, closed="left"),
    "over-4-weeks": _AGE_DAYS >= 28,
}
_SUBSETS_BY_BACKLOG_COLUMN = dict(
    zip(("pending", "overdue", "aged_0d", "aged_1d", "aged_7d", "aged_28d"), _SUBSETS, strict=True)
)


class OpenTasks:
    name, title = "open-tasks", "Open tasks"
    summary = "The tasks that were pending at the end of the last day, the oldest first."
    levels: Sequence[str] = ()
    hours: Sequence[str] = ()
    breakdowns: Mapping[str, pl.Expr] = MappingProxyType(_SUBSETS)

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return _LOOKUPS

    def run(self, mart: Mart, filters: Filters) -> Result:
        snapshot = mart.lake.take_snapshot()
        extent = get_past_extent(snapshot, STATE_INTERVALS)
        report_range = ReportRange(mart, snapshot, filters, extent, days=1)
        end = min(report_range.window.end, AggregationWatermarks.from_snapshot(snapshot).until)
        key_filters = {}
        for kind, names in filters.names.items():
            key, named = _LOOKUPS[kind].table.key[0], [name for name in names if name != NO_NAME]
            keys = find_members(snapshot, kind, named, _LOOKUPS)[key].to_list() if named else []
            key_filters[key] = [*keys, *([-1, -2] if NO_NAME in names else [])]
        context = ListContext(mart, snapshot, report_range, key_filters)
        end_text = report_range.format_time(end)
        return Result(
            report_range.filters,
            _COLUMNS,
            lambda: _iter_parts(context, end, _SUBSETS[filters.by or "pending"]),
            lambda: Overview(None, []),
            [f"As of {end_text}."] if extent else [],
            empty_message=f"No such task was pending at {end_text}."
            if extent
            else report_range.empty_message,
        )


def _iter_parts(context: ListContext, end: int, subset: pl.Expr) -> Iterator[pl.DataFrame]:
    lookups = {**_LOOKUPS, "agent": _AGENT_LOOKUP}
    tasks = (
        context.snapshot.scan_overlapping(STATE_INTERVALS, Window(end - 1, end))
        .filter(
            pl.col("END_TS").fill_null(end) >= end,
            *(pl.col(key).is_in(keys) for key, keys in context.key_filters.items()),
            IS_PENDING=1,
        )
        .select(
            *("CREATED_TS", "DUE_TS", "ID", *(lookup.table.key[0] for lookup in lookups.values())),
            task_id="INTERACTION_ID",
            age_days=(end - pl.col("CREATED_TS")) / DAY,
            is_overdue=pl.col("DUE_TS") < end,
        )
        .filter(subset)
        .sort("CREATED_TS", "task_id", "ID")
        .collect()
    )
    for offset in range(0, max(len(tasks), 1), CHUNK_ROWS):
        rows = tasks.slice(offset, CHUNK_ROWS).lazy()
        for kind, (table, column, _) in lookups.items():
            labels = context.snapshot.scan(table).filter(pl.col(table.key[0]) > 0)
            rows = rows.join(
                labels.select(table.key[0], pl.col(column).alias(kind)),
                table.key[0],
                "left",
                maintain_order="left",
            )
        yield (
            rows.with_columns(
                created_at=context.to_local_time(pl.col("CREATED_TS")),
                due_at=context.to_local_time(pl.col("DUE_TS")),
            )
            .select(column.name for column in _COLUMNS)
            .collect()
        )


def link_to_open_tasks(report_range: ReportRange, row: Row, name: str) -> str | None:
    """Returns the URL of the tasks behind column `name` of a row of the backlog report."""
    filters = report_range.filters
    # With `hours`, the age bands are in business time.
    subset = _SUBSETS_BY_BACKLOG_COLUMN.get(name)
    if not subset or not row[name] or (filters.hours and name.startswith("aged")):
        return None
    _, last = report_range.get_first_and_last_day(Window(row[START], row[END]))
    names = {**filters.names, **{kind: [row[kind]] for kind in _LOOKUPS if kind in row}}
    return build_report_url(OpenTasks.name, Filters(last, last, by=subset, names=names))
