"""The report that compares the agents that the actual calls required with those staffed."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.aggregates.declaration import PERIOD_KEY
from infomart_assets.model.reports.filters import Filters, NameLookup
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.periods import START, STATUS_COLUMN, ReportRange
from infomart_assets.serving.reports.planning.forecast import (
    PERIOD_SECONDS,
    PERIOD_START,
    with_periods,
)
from infomart_assets.serving.reports.planning.history import History
from infomart_assets.serving.reports.planning.queues import (
    QUEUE_KEY,
    create_sum_reader,
    get_queue_filters,
    get_report_range,
    read_goals,
)
from infomart_assets.serving.reports.planning.staffing import Assumptions, compute_agents
from infomart_assets.serving.reports.result import PERIOD, Column, Overview, Plot, Result
from resources.lake import Snapshot
from resources.options import Options

_CALLS = Column("calls", "Calls", "count", "The visits that entered the queues.")
_REQUIRED = (
    Column("required", "Required", "count", "By Erlang C, if each queue has its own agents."),
    Column(
        "pooled", "If pooled", "count", "The same for one shared queue, at the centre's target."
    ),
)
_STAFFED = (
    Column("staffed", "Staffed", "number", "The average number of agents logged in."),
    Column("available", "Available", "number", "The same, without the time spent not ready."),
)
_SURPLUS = Column("surplus", "Surplus", "number", "Available minus required agents.")
_COLUMNS = (PERIOD_START, _CALLS, *_REQUIRED, *_STAFFED, _SURPLUS, STATUS_COLUMN)
_HEADLINES = (
    Column("required_hours", "Required hours", "number", "The required agents' time."),
    Column("available_hours", "Available hours", "number", "The available agents' time."),
    Column("short_pct", "Understaffed", "percent", "Of the periods that required agents."),
)


class StaffingCoverage:
    name, title = "staffing", "Required and staffed"
    summary = "The agents that each interval's calls required, beside those logged in."
    levels: Sequence[str] = tuple(PERIOD_SECONDS)
    hours: Sequence[str] = ()
    breakdowns: Mapping[str, object] = MappingProxyType({})

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return get_queue_filters(options)

    def run(self, mart: Mart, filters: Filters) -> Result:
        snapshot = mart.lake.take_snapshot()
        report_range = get_report_range(mart, snapshot, filters, days=1)
        filters, first, last = report_range.filters, report_range.first, report_range.last
        assert filters.level
        history = History(mart, snapshot, filters, first, last, last)
        staffed = _read_staffed(mart, snapshot, report_range, history.queues.filter("is_selected"))
        staffed_names = [column.name for column in _STAFFED]
        has_logins = pl.col("staffed").is_not_null().any().over(pl.col(PERIOD).str.head(10))
        rows = (
            report_range.build_periods(filters.level)
            .join(_compute_required(mart, snapshot, history, filters.level), START, "left")
            .join(staffed, START, "left")
            .sort(START)
            .filter(pl.col("calls").is_not_null() | (pl.col("staffed") > 0))
            .with_columns(
                pl.when(pl.col("calls").is_null()).then(0).otherwise(name).alias(name)
                for name in ("calls", "required", "pooled")
            )
            .with_columns(pl.when(has_logins).then(pl.col(staffed_names).fill_null(0)))
            .with_columns(surplus=pl.col("available") - pl.col("required"))
        )
        notes = report_range.finality_notes
        if rows["staffed"].has_nulls():
            notes.append("Staffed agents are blank on days for which the sources have no logins.")
        if snapshot.lake.is_filtered:
            notes.append("Staffed agents count only the agents in your scope.")
        if rows["required"].has_nulls():
            notes.append("Required agents are blank without a handle time or a possible target.")
        hours = PERIOD_SECONDS[filters.level] / 3600
        return Result(
            filters,
            _COLUMNS,
            lambda: iter([rows]),
            lambda: _build_overview(rows, hours),
            notes,
            headlines=_HEADLINES,
            empty_message=report_range.empty_message,
        )


def _compute_required(mart: Mart, snapshot: Snapshot, history: History, level: str) -> pl.DataFrame:
    """Returns `calls`, `required` and `pooled` by START. The handle time is that of the day."""
    queues = history.queues.filter("is_selected")
    slots = with_periods(history.slots.with_columns(slot_start=START), level)
    actuals = (
        history.actuals.rename({START: "slot_start"})
        .join(queues["index", QUEUE_KEY], "index")
        .join(slots["slot_start", START, "day"], "slot_start")
    )
    # A queue in which nothing was handled has no handle time, and is left out.
    handled_actuals = actuals.filter(pl.sum("seconds").over(QUEUE_KEY) > 0)
    pooled_actuals = handled_actuals.with_columns(pl.lit(None, pl.Int32).alias(QUEUE_KEY))
    seconds, handled = pl.sum("seconds"), pl.sum("handled")
    rows = (
        pl.concat([handled_actuals, pooled_actuals], how="vertical_relaxed")
        .group_by("day", START, QUEUE_KEY)
        .agg(pl.col("calls", "seconds", "handled").cast(pl.Float64).sum())
        .with_columns(
            aht_s=pl.when((seconds > 0).over("day", QUEUE_KEY))
            .then((seconds / handled).over("day", QUEUE_KEY))
            .otherwise((seconds / handled).over(QUEUE_KEY))
        )
    )
    parts, queues = (
        [rows.clear().with_columns(agents=pl.lit(0, pl.Int64))],
        pl.concat([queues, queues.clear(1)]),
    )
    for day_rows in rows.sort(START).partition_by("day"):
        goals = read_goals(mart, snapshot, queues, day_rows[START][0])
        agents = compute_agents(day_rows, goals, PERIOD_SECONDS[level], Assumptions())
        parts.append(day_rows.with_columns(agents=agents))
    is_pooled = pl.col(QUEUE_KEY).is_null()
    required = (
        pl.concat(parts)
        .group_by(START)
        .agg(
            pl.when(~agents.has_nulls()).then(agents.sum()).alias(name)
            for name, agents in (
                ("required", pl.col("agents").filter(~is_pooled)),
                ("pooled", pl.col("agents").filter(is_pooled)),
            )
        )
    )
    calls = actuals.group_by(START).agg(pl.col("calls").cast(pl.Int64).sum())
    return calls.join(required, START, "left")


def _read_staffed(
    mart: Mart, snapshot: Snapshot, report_range: ReportRange, queues: pl.DataFrame
) -> pl.DataFrame:
    """With a queue or group filter, counts the agents whom `queues` offered calls in the range."""
    level, names, window = (
        report_range.filters.level,
        report_range.filters.names,
        report_range.window,
    )
    assert level
    measures = ("ACTIVE_TIME", "NOT_READY_TIME")
    reader = create_sum_reader(
        mart, snapshot, report_range, "I_SESS_STATE", measures, ("tenant", "medium")
    )
    if names.get("queue") or names.get("group"):
        offers = snapshot.scan(get_hierarchy(mart.options, "AGENT_QUEUE").tables["DAY"], window)
        offers = offers.filter(pl.col("QUEUE_RESOURCE_KEY").is_in(queues[QUEUE_KEY].implode()))
        agent_keys = offers.select(pl.col("AGENT_RESOURCE_KEY").unique()).collect().to_series()
        reader.key_filters["RESOURCE_KEY"] = agent_keys.to_list()
    active, not_ready = map(pl.col, measures)
    # An agent who is logged in for several media counts once.
    return pl.concat(
        reader.read_sums([PERIOD_KEY, "RESOURCE_KEY", "MEDIA_TYPE_KEY"], level, chunk)
        .filter(active > 0)
        .group_by(pl.col(PERIOD_KEY).alias(START), "RESOURCE_KEY")
        .agg(staffed=active.max(), available=(active - not_ready).max())
        .group_by(START)
        .agg(pl.sum("staffed", "available") / PERIOD_SECONDS[level])
        for chunk in reader.iter_chunks(level, window)
    )


def _build_overview(rows: pl.DataFrame, period_hours: float) -> Overview:
    if rows.is_empty():
        return Overview(None, [])
    total = rows.select(
        pl.sum("calls"),
        *(
            pl.when(pl.count(name) > 0).then(pl.sum(name) * period_hours).alias(f"{name}_hours")
            for name in ("required", "available")
        ),
        short_pct=100 * (pl.col("surplus") < 0).filter(pl.col("required") > 0).mean(),
    )
    plots = [
        Plot("Required and staffed agents", "lines", rows, [PERIOD], (*_REQUIRED, *_STAFFED)),
        Plot("Surplus of agents", "stack", rows, [PERIOD], [_SURPLUS]),
    ]
    caption = "Where agents share queues, the real need lies between Required and If pooled."
    return Overview(total.row(0, named=True), plots, [caption])
