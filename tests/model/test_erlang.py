"""Erlang C and Erlang A against worked values, and against the queue's Markov chain."""

import numpy as np
import pytest

from infomart_assets.model.forecasting import erlang


def compute_performance(load, aht, agents, threshold=20, patience=None):
    arrays = (np.array([value], float) for value in (load, aht, agents))
    fields = erlang.compute_performance(*arrays, threshold, patience)
    return erlang.Performance._make(field.item() for field in fields)


@pytest.mark.parametrize(
    ("calls", "interval", "aht", "agents", "threshold", "waiting", "service_level", "asa"),
    [
        (100, 1800, 180, 13, 20, 0.285270, 0.795595, 17.116),
        (100, 1800, 180, 14, 20, 0.174132, 0.888350, 7.836),
        (360, 1800, 240, 55, 15, 0.238701, 0.845883, 8.184),
        (48, 60, 60, 50, 20, 0.694456, 0.643455, 20.834),
        (10_000, 1800, 300, 1700, 20, 0.309705, 0.966438, 2.787),
    ],
)
def test_erlang_c(calls, interval, aht, agents, threshold, waiting, service_level, asa):
    actual = compute_performance(calls * aht / interval, aht, agents, threshold)
    assert actual[:2] == pytest.approx((waiting, service_level), abs=1e-6)
    assert actual.answer_wait == pytest.approx(asa, abs=1e-3)


@pytest.mark.parametrize(
    ("load", "aht", "agents", "patience", "waiting", "abandoned", "mean_wait", "service_level"),
    [
        (48, 60, 50, 120, 0.467774, 0.030912, 3.709, 0.943019),
        (10, 120, 10, 120, 0.542070, 0.125110, 15.013, 0.642124),
        (10, 180, 14, 446, 0.151749, 0.010841, 4.835, 0.910661),
        (10, 180, 8, 446, 0.894131, 0.222131, 99.070, 0.158068),
    ],
)
def test_erlang_a(load, aht, agents, patience, waiting, abandoned, mean_wait, service_level):
    actual = compute_performance(load, aht, agents, patience=patience)
    shares = actual.wait_probability, actual.abandon_probability, actual.service_level
    assert shares == pytest.approx((waiting, abandoned, service_level), abs=1e-6)
    assert actual.mean_wait == pytest.approx(mean_wait, abs=1e-3)


@pytest.mark.parametrize("patience", [1, 60, 5000])
@pytest.mark.parametrize(("load", "agents"), [(0.01, 1), (3, 1), (5000, 4000), (5000, 5050)])
def test_erlang_a_matches_the_markov_chain(load, agents, patience):
    states, aht = np.arange(100_000), 300
    waiting = np.maximum(states - agents, 0)
    departure_rates = np.minimum(states, agents) / aht + waiting / patience
    log_weights = np.append(0, np.log(load / aht / departure_rates[1:]).cumsum())
    weights = np.exp(log_weights - log_weights.max())
    actual = compute_performance(load, aht, agents, patience=patience)
    assert (actual.wait_probability, actual.mean_wait) == pytest.approx(
        (
            np.average(states >= agents, weights=weights),
            np.average(waiting, weights=weights) * aht / load,
        ),
        rel=1e-5,
    )


@pytest.mark.parametrize("patience", [None, 90])
def test_the_agents_found_are_the_fewest_that_meet_the_goal(patience):
    load = np.geomspace(2, 20_000, 40)
    aht, goal = np.full(40, 240.0), erlang.Goal(0.9, 10, 8, 0.03, 0.97)
    agents = erlang.find_agents(load, aht, goal, patience)
    enough, too_few = (
        erlang.meets_goal(erlang.compute_performance(load, aht, count, 10, patience), goal)
        for count in (agents, agents - 1)
    )
    assert enough.all() and not too_few.any()
