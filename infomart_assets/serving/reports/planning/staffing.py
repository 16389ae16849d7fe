"""Staffing: the agents for a frame of intervals, and the result of `infomart staffing`."""

from typing import NamedTuple

import numpy as np
import polars as pl

from infomart_assets.mart import Mart
from infomart_assets.model.forecasting import erlang
from infomart_assets.model.reports.filters import Filters
from infomart_assets.serving.reports.planning.queues import (
    QUEUE_KEY,
    create_sum_reader,
    get_queue_filters,
    get_report_range,
)
from resources.errors import MartError

MAX_LOAD = 1_000_000
_PATIENCE_DAYS, _MIN_ABANDONS = 56, 30
_WAIT_MEASURES = ("ABANDONED_TIME", "CLEARED_TIME", "DISTRIBUTED_TIME")


class Assumptions(NamedTuple):
    patience: float | None = None
    """The callers' mean, in seconds, for Erlang A. None for Erlang C."""
    shrinkage: float = 0.0
    max_occupancy: float = 1.0


def compute_agents(
    rows: pl.DataFrame, goals: pl.DataFrame, interval_seconds: int, assumptions: Assumptions
) -> pl.Series:
    """Returns the agents for the `calls` and `aht_s` of `rows`; null if that is unknown."""
    rows = rows[QUEUE_KEY, "calls", "aht_s"].join(
        goals, QUEUE_KEY, "left", nulls_equal=True, maintain_order="left"
    )
    calls, aht = rows["calls"].to_numpy(), rows["aht_s"].to_numpy()
    goal = erlang.Goal(
        **{name: rows[name].to_numpy() for name in goals.columns if name != QUEUE_KEY},
        max_occupancy=assumptions.max_occupancy,
    )
    load = np.where(calls > 0, calls * aht / interval_seconds, 0)
    agents = erlang.find_agents(load, aht, goal, assumptions.patience)
    scheduled_agents = erlang.add_shrinkage(agents, assumptions.shrinkage)
    return pl.Series(scheduled_agents, nan_to_null=True).cast(pl.Int64)


def estimate_patience(mart: Mart, filters: Filters) -> tuple[float, str]:
    """Returns the total wait over the abandons of the last weeks of data, and a note on it."""
    snapshot = mart.lake.take_snapshot()
    weeks = get_report_range(mart, snapshot, filters, _PATIENCE_DAYS)
    measures, kinds = ["ABANDONED", *_WAIT_MEASURES], list(get_queue_filters(mart.options))
    reader = create_sum_reader(mart, snapshot, weeks, "QUEUE", measures, kinds)
    sums = reader.read_sums([QUEUE_KEY], "day", weeks.window)
    abandons, seconds = (
        sums.filter(*(~reader.is_unavailable(name) for name in measures))
        .select(pl.sum("ABANDONED"), seconds=pl.sum_horizontal(_WAIT_MEASURES).sum())
        .row(0)
    )
    basis = f"{abandons:,} abandons with known waits from {weeks.first} to {weeks.last}"
    if abandons < _MIN_ABANDONS or not seconds:
        raise MartError(
            f"An estimate of patience needs {_MIN_ABANDONS} abandons, and there are {basis}."
            " Give --patience in seconds."
        )
    return seconds / abandons, f"Patience is {seconds / abandons:,.1f} s, from {basis}."


def build_staffing_row(
    load: float, aht: float, goal: erlang.Goal, assumptions: Assumptions, agents: int | None
) -> tuple[pl.DataFrame, list[str]]:
    """Returns the performance of `agents`, or of the fewest that meet `goal`, and notes on it."""
    if load > MAX_LOAD:
        raise MartError(f"The load is {load:,.0f} erlangs. The limit is {MAX_LOAD:,}.")
    loads, ahts, notes = np.array([load]), np.array([aht]), []
    if agents is None:
        present = erlang.find_agents(loads, ahts, goal, assumptions.patience)
        if np.isnan(present[0]):
            raise MartError(
                "The target is impossible: with any number of agents, some calls may wait longer."
                " Choose a service level below 100%."
            )
        agents = int(erlang.add_shrinkage(present, assumptions.shrinkage)[0])
    else:
        present = np.floor(np.round([agents * (1 - assumptions.shrinkage)], 9))
        if load and not present[0]:
            raise MartError("The queue is overloaded: no agent remains after shrinkage.")
    performance = erlang.Performance._make(np.array([[0.0], [1], [0], [0], [0], [0]]))
    if load:
        performance = erlang.compute_performance(
            loads, ahts, present, goal.threshold, assumptions.patience
        )
    if load and load >= present[0]:
        outcome = (
            "only abandons limit the wait" if assumptions.patience else "the wait has no limit"
        )
        ratio = f"{load:,.1f} erlangs for {present[0]:,.0f} agents"
        notes.append(f"The queue is overloaded: {ratio}, so {outcome}.")
    if not erlang.meets_goal(performance, goal)[0]:
        notes.append(f"{agents:,} agents do not meet the target.")
    row = {
        "agents": agents,
        "service_level_pct": 100 * performance.service_level,
        "asa_s": pl.Series(performance.answer_wait).replace(np.inf, None),
        "occupancy_pct": 100 * performance.occupancy,
        "agents_present": int(present[0]),
        "waiting_pct": 100 * performance.wait_probability,
        "abandoned_pct": 100 * performance.abandon_probability,
        "wait_avg_s": pl.Series(performance.mean_wait).replace(np.inf, None),
    }
    return pl.DataFrame(row), notes
