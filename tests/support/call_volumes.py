"""Synthetic call counts by (queue, day, half-hour), with a known weekly and daily shape."""

from datetime import date

import numpy as np

AS_OF = date(2026, 3, 2)
"""A Monday, as is the first day of every history."""
_WEEKDAY_FACTORS = np.array([1.2, 1.05, 1, 0.95, 0.9, 0.3, 0])


def build_rates(daily_calls, day_count):
    """Returns the expected calls of queues that are open from 08:00 to 20:00, except on Sunday."""
    hours = np.arange(48) / 2
    shape = np.exp(-(((hours - 11) / 2.5) ** 2)) + 0.7 * np.exp(-(((hours - 15) / 3) ** 2))
    shape *= (hours >= 8) & (hours < 20)
    days = np.multiply.outer(daily_calls, np.resize(_WEEKDAY_FACTORS, day_count))
    return days[..., None] * shape / shape.sum()


def simulate_counts(queue_count, day_count, seed=11):
    """Queues of 20 to 5,000 calls a day, each with its own peak hour and a drifting level."""
    random = np.random.default_rng(seed)
    rates = build_rates(20 * 250 ** random.random(queue_count), day_count)
    rates *= 1 + 0.3 * np.sin(np.arange(48) / 4 + random.uniform(0, 6.3, (queue_count, 1, 1)))
    size = (queue_count, day_count, 1)
    rates *= np.exp(random.normal(0, 0.015, size).cumsum(1) + random.normal(0, 0.06, size))
    return random.poisson(rates * random.gamma(200, 1 / 200, rates.shape)).astype(np.float32)
