"""The forecast of each queue's calls, handle time and agents, by period."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from types import MappingProxyType

import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.forecasting import volume
from infomart_assets.model.reports.filters import HOURS, Filters, NameLookup
from infomart_assets.serving.reports.hierarchy_lookup import get_hierarchy
from infomart_assets.serving.reports.periods import START, SUB_HOUR, get_hierarchy_extent
from infomart_assets.serving.reports.planning.history import History
from infomart_assets.serving.reports.planning.queues import (
    QUEUE_KEY,
    get_queue_filters,
    read_goals,
)
from infomart_assets.serving.reports.planning.staffing import Assumptions, compute_agents
from infomart_assets.serving.reports.result import PERIOD, Column, Overview, Result
from infomart_assets.serving.reports.rounding import FILE_DECIMALS, round_columns
from resources.lake import Snapshot
from resources.options import Options

LEVELS = (*SUB_HOUR, "hour", "day")
PERIOD_SECONDS = SUB_HOUR | {"hour": 3600}
BOUNDS = (
    Column("calls_low", "Low", "number", "The lower bound of the forecast's 80% interval."),
    Column("calls_high", "High", "number", "The upper bound of the forecast's 80% interval."),
)
PERIOD_START = Column(PERIOD, "Period", "text", "Its local start.")
QUEUE = Column("queue", "Queue", "text", "Its name or number.")
_COLUMNS = (
    PERIOD_START,
    QUEUE,
    Column("calls", "Calls", "number", "The expected visits to the queue."),
    *BOUNDS,
    Column("aht_s", "Handle time", "seconds", "The expected average."),
    Column("agents", "Agents", "count", "Those that the targets need; for a day, at its peak."),
)
_CALLS, _AHT = pl.col("calls"), pl.col("aht_s")


def get_next_day(mart: Mart) -> date:
    """Returns the day after the last with calls, or today if that is earlier."""
    today = datetime.now(mart.zone).date()
    hierarchy = get_hierarchy(mart.options, "QUEUE")
    extent = get_hierarchy_extent(mart, mart.lake.take_snapshot(), hierarchy)
    return min(today, extent.list_local_days(mart.zone)[-1] + timedelta(1)) if extent else today


def read_history(
    mart: Mart, snapshot: Snapshot, filters: Filters, as_of: date, day_count: int
) -> History:
    first, last = as_of - timedelta(volume.HISTORY_DAYS), as_of - timedelta(1)
    return History(mart, snapshot, filters, first, last, last + timedelta(day_count))


def with_periods(slots: pl.DataFrame, level: str) -> pl.DataFrame:
    """Gives one day's `slots` the START and label of their period of `level`."""
    label = pl.col(PERIOD)
    labels = {"hour": label.str.replace(":30", ":00"), "day": label.str.head(10)}
    return slots.with_columns(labels.get(level, label)).with_columns(pl.min(START).over(PERIOD))


def sum_periods(slots: pl.DataFrame, level: str) -> pl.DataFrame:
    """Sums one day of `History.forecast_slots` to `level`, and adds the bounds."""
    rows = (
        with_periods(slots, level)
        .group_by(START, PERIOD, QUEUE_KEY, "queue", maintain_order=True)
        .agg(
            _CALLS.sum(),
            pl.first("variance"),
            open_calls=_CALLS.filter("is_open").sum(),
            open_slot_count=pl.sum("is_open"),
            aht_s=((_CALLS * _AHT).sum() / _CALLS.sum()).replace(0, None).fill_nan(_AHT.mean()),
        )
    )
    low, high = volume.compute_bounds(rows["calls"].to_numpy(), rows["variance"].to_numpy())
    rows = round_columns(rows.with_columns(calls_low=low, calls_high=high), FILE_DECIMALS)
    return rows.with_columns(calls_high=pl.when(_CALLS > 0).then("calls_high").otherwise(0.0))


def iter_forecast_days(
    mart: Mart,
    snapshot: Snapshot,
    history: History,
    days: Iterator[pl.DataFrame],
    level: str,
    assumptions: Assumptions,
) -> Iterator[pl.DataFrame]:
    """Yields the periods of each of the `days` of `History.forecast_slots`, with their agents."""
    staffed_level = level if level in PERIOD_SECONDS else history.level
    for slots in days:
        rows = sum_periods(slots, staffed_level)
        goals = read_goals(mart, snapshot, history.queues, slots[START][0] if len(slots) else 0)
        # An hour that is open for only one slot is staffed for the arrival rate of that slot.
        open_rows = rows.with_columns(
            calls=pl.col("open_calls") / pl.col("open_slot_count").clip(1)
        )
        agents = compute_agents(open_rows, goals, history.slot_seconds, assumptions)
        rows = rows.with_columns(agents=agents)
        if level != staffed_level:
            is_known = ~pl.col("agents").has_nulls()
            peaks = rows.group_by(QUEUE_KEY).agg(agents=pl.when(is_known).then(pl.max("agents")))
            rows = sum_periods(slots, level).join(peaks, QUEUE_KEY, maintain_order="left")
        yield rows


@dataclass(frozen=True)
class Forecast:
    """A `Report` with parameters of its own, so it is not in the registry."""

    as_of: date
    day_count: int
    assumptions: Assumptions
    name, title = "forecast", "Forecast"
    summary = "Each queue's expected calls, handle time and agents."
    levels, hours = LEVELS, HOURS
    breakdowns = MappingProxyType[str, object]({})

    def get_filter_kinds(self, options: Options) -> Mapping[str, NameLookup]:
        return get_queue_filters(options)

    def run(self, mart: Mart, filters: Filters) -> Result:
        """`filters` has a level. Raises InsufficientHistoryError."""
        assert filters.level
        level, snapshot = filters.level, mart.lake.take_snapshot()
        as_of, day_count, assumptions = self.as_of, self.day_count, self.assumptions
        history = read_history(mart, snapshot, filters, as_of, day_count)
        build_day = history.forecast_slots(as_of, day_count, level)
        first_day = build_day(0)
        goals = read_goals(mart, snapshot, history.queues, history.slots[START][-1])
        queues = first_day.unique(QUEUE_KEY, maintain_order=True).join(
            goals, QUEUE_KEY, maintain_order="left"
        )
        is_impossible = (pl.col("service_level") == 1) | (
            (pl.col("max_abandon_probability") == 0) & bool(assumptions.patience)
        )
        notes = [
            f"No agents for {', '.join(names)}: {reason}."
            for reason, test in (
                ("the history has no handle time", _AHT.is_null()),
                ("a target of 100% in time or 0% abandoned is impossible", is_impossible),
            )
            if len(names := queues.filter(test)["queue"])
        ]

        def iter_parts() -> Iterator[pl.DataFrame]:
            is_included = pl.col("is_open") == (filters.hours == "open") if filters.hours else True
            days = (build_day(day).filter(is_included) for day in range(day_count))
            return iter_forecast_days(mart, snapshot, history, days, level, assumptions)

        return Result(
            replace(filters, first=as_of, last=as_of + timedelta(day_count - 1)),
            _COLUMNS,
            iter_parts,
            lambda: Overview(None, []),
            [*history.list_history_notes(as_of), *notes],
            empty_message="No queue with recent calls matches these filters.",
        )
