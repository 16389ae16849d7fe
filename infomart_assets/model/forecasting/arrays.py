"""Array helpers of the forecasting model. NaN marks a missing value."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]


def divide_or_default(
    numerator: ArrayLike, denominator: ArrayLike, default: ArrayLike = 0.0
) -> Array:
    """Returns the quotient, or `default` where `denominator` is not above 0."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        divisor = np.asarray(denominator)
        return np.where(divisor > 0, np.asarray(numerator) / divisor, default)


def compute_quantile(values: Array, quantile: float = 0.5, axis: int = -1) -> Array:
    """Equals `np.nanquantile`, which loops over the other axes in Python."""
    ordered = np.sort(values, axis)
    position = np.maximum((~np.isnan(values)).sum(axis, keepdims=True) - 1, 0) * quantile
    lower, upper = (
        np.take_along_axis(ordered, round_index(position).astype(int), axis)
        for round_index in (np.floor, np.ceil)
    )
    return np.asarray(lower + (upper - lower) * (position % 1)).squeeze(axis)


def compute_agreement(first: Array, second: Array) -> Array:
    """Returns the share of the sum of two independent estimates that is not noise, from 0 to 1."""
    noise, power = (np.square(first + sign * second).sum(-1, keepdims=True) for sign in (-1, 1))
    return np.asarray(np.clip(1 - divide_or_default(noise, power), 0, 1))


def split_weeks(values: Array) -> Array:
    """Reshapes (queue, day, ...) to (queue, week, weekday, ...)."""
    return values.reshape(len(values), -1, 7, *values.shape[2:])


def compute_recency_weights(day_count: int, half_life_days: float) -> Array:
    return 0.5 ** (np.arange(day_count)[::-1] / half_life_days)
