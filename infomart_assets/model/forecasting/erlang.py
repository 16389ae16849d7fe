"""The Erlang C and Erlang A queueing formulas, over arrays of intervals.

`load` is the offered traffic in erlangs: calls per second times the handle time.
"""

from typing import NamedTuple

import numpy as np

from infomart_assets.model.forecasting.arrays import Array, divide_or_default

_BATCH_SIZE = 5_000
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(64)
_NEGLIGIBLE_LOG_DENSITY = -30


class Performance(NamedTuple):
    """Shares are from 0 to 1, of all calls."""

    wait_probability: Array
    service_level: Array
    mean_wait: Array
    """Of all calls, in seconds. Infinite for an overloaded queue without abandons."""
    answer_wait: Array
    """Of the answered calls."""
    abandon_probability: Array
    occupancy: Array


class Goal(NamedTuple):
    """Each field is a number, or an array with one for each interval."""

    service_level: Array | float
    threshold: Array | float
    max_answer_wait: Array | float = np.inf
    max_abandon_probability: Array | float = 1.0
    max_occupancy: Array | float = 1.0


def compute_performance(
    load: Array, aht: Array, agents: Array, threshold: Array | float, patience: float | None = None
) -> Performance:
    """Uses Erlang A if there is a mean `patience`. `load`, `aht` and `agents` must be above 0."""
    blocking = _compute_erlang_b(load, agents)
    if patience:
        return _compute_erlang_a(load, aht, agents, threshold, patience, blocking)
    spare = np.maximum(agents - load, 0)
    waits = np.where(spare > 0, agents * blocking / (spare + load * blocking), 1)
    mean_wait = divide_or_default(waits * aht, spare, np.inf)
    service_level = 1 - waits * np.exp(-spare * threshold / aht)
    occupancy = np.minimum(load / agents, 1)
    return Performance(waits, service_level, mean_wait, mean_wait, np.zeros_like(waits), occupancy)


def _compute_erlang_b(load: Array, agents: Array) -> Array:
    """Uses the recurrence, which cannot overflow, and forgets its start within the margin."""
    servers = np.maximum(np.floor(np.minimum(agents, load) - 8 * np.sqrt(load)), 0)
    last = np.minimum(agents, _get_ample_agents(load))
    blocking = 1 - servers / load
    while (is_active := servers < last).any():
        servers = servers + is_active
        blocking = np.where(is_active, load * blocking / (servers + load * blocking), blocking)
    return np.asarray(np.where(agents > last, 0, blocking))


def _get_ample_agents(load: Array) -> Array:
    """Returns a number of agents with which a wait is too rare to represent."""
    return np.asarray(np.ceil(load + 10 * np.sqrt(load) + 20))


def _compute_erlang_a(
    load: Array,
    aht: Array,
    agents: Array,
    threshold: Array | float,
    patience: float,
    blocking: Array,
) -> Performance:
    """Integrates the density of the wait that a caller of unlimited patience would have."""
    arrival_rate, service_rate = load / aht, agents / aht
    mode = patience * np.log(np.maximum(load / agents, 1))

    def compute_log_density(wait: Array) -> Array:
        """Relative to the density at `mode`."""
        offset = wait - mode
        arrivals = np.minimum(arrival_rate, service_rate) * patience
        return np.asarray(-arrivals * np.expm1(-offset / patience) - service_rate * offset)

    def find_edge(sign: int) -> Array:
        distance = np.minimum(1 / service_rate, patience)
        while True:
            edge = np.maximum(mode + sign * distance, 0)
            is_inside = (edge > 0) & (compute_log_density(edge) > _NEGLIGIBLE_LOG_DENSITY)
            if not is_inside.any():
                return np.asarray(edge)
            distance = distance * (1 + is_inside)

    def integrate_density(start: Array, end: Array, power: int = 0, decay: float = 0) -> Array:
        waits = start + (end - start) * (_NODES[:, None] + 1) / 2
        values = waits**power * np.exp(compute_log_density(waits) - decay * waits)
        return np.asarray(_NODE_WEIGHTS @ values * (end - start) / 2)

    start, end = find_edge(-1), find_edge(1)
    # The density is steepest, and the answered calls end, within some multiples of the patience.
    split = np.clip(mode + 30 * patience, start, end)
    immediate = (1 - blocking) * np.exp(compute_log_density(np.zeros_like(mode)))
    scale = blocking * service_rate
    delayed = scale * (integrate_density(start, split) + integrate_density(split, end))
    answered, in_time, waited = (
        scale * integrate_density(start, limit, power, 1 / patience)
        for limit, power in ((split, 0), (np.clip(threshold, start, split), 0), (split, 1))
    )
    total = immediate + delayed
    abandons = np.clip((delayed - answered) / total, 0, 1)
    return Performance(
        delayed / total,
        (immediate + in_time) / total,
        abandons * patience,
        divide_or_default(waited, immediate + answered),
        abandons,
        np.minimum(load * (1 - abandons) / agents, 1),
    )


def meets_goal(performance: Performance, goal: Goal) -> Array:
    return np.asarray(
        np.isfinite(performance.mean_wait)
        & (performance.service_level >= goal.service_level)
        & (performance.answer_wait <= goal.max_answer_wait)
        & (performance.abandon_probability <= goal.max_abandon_probability)
        & (performance.occupancy <= goal.max_occupancy + 1e-12)
    )


def find_agents(load: Array, aht: Array, goal: Goal, patience: float | None = None) -> Array:
    """Returns the fewest agents that meet `goal`: NaN if none do, or if `load` is NaN."""
    goal_fields = [np.broadcast_to(field, load.shape) for field in goal]
    is_possible = np.less(goal.service_level, 1) & (
        np.greater(goal.max_abandon_probability, 0) | (patience is None)
    )
    agents = np.where(load == 0, 0, np.nan)
    indexes = np.flatnonzero((load > 0) & is_possible)
    # Similar loads need a similar number of iterations.
    indexes = indexes[np.argsort(load[indexes])]
    for offset in range(0, len(indexes), _BATCH_SIZE):
        batch = indexes[offset : offset + _BATCH_SIZE]
        batch_goal = Goal._make(field[batch] for field in goal_fields)
        too_few = np.zeros(len(batch))
        enough = _get_ample_agents(load[batch] / batch_goal.max_occupancy)
        while (enough - too_few > 1).any():
            middle = np.ceil((too_few + enough) / 2)
            performance = compute_performance(
                load[batch], aht[batch], middle, batch_goal.threshold, patience
            )
            is_met = meets_goal(performance, batch_goal) | (middle == enough)
            too_few, enough = np.where(is_met, too_few, middle), np.where(is_met, middle, enough)
        agents[batch] = enough
    return agents


def add_shrinkage(agents: Array, shrinkage: float) -> Array:
    """Returns the agents to schedule, so that `agents` remain after the share `shrinkage`."""
    return np.asarray(np.ceil(np.round(agents / (1 - shrinkage), 9)))
