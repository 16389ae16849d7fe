"""Forecasts the calls and handle time of all queues at once, as docs/forecasting.md says.

Arrays have the axes (queue, day, slot), where the slots divide the local clock's day evenly.
"""

from datetime import date
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from infomart_assets.model.forecasting import level, screening
from infomart_assets.model.forecasting.arrays import (
    Array,
    compute_quantile,
    compute_recency_weights,
    divide_or_default,
)
from infomart_assets.model.forecasting.shape import estimate_shapes

HISTORY_DAYS = 140
_DISPERSION_DAYS = 42
_HANDLE_HALF_LIFE_DAYS = 14
_HANDLE_PRIOR_CALLS = 200
"""The weight of a queue's overall handle time in that of one slot."""


class VolumeForecast(NamedTuple):
    calls: Array
    variance: Array
    """By (queue, day): a period's variance beyond Poisson noise, over its squared calls."""
    is_normal: Array
    """By (queue, day of the history): whether the model learned from that day."""


def forecast_volume(
    counts: Array,
    as_of: date,
    day_count: int,
    slots_per_period: int = 1,
    is_suspect: Array | None = None,
    is_holiday: Array | None = None,
) -> VolumeForecast:
    """Forecasts `day_count` days from `as_of` on. `counts` has whole weeks, and ends before it.

    `is_suspect` flags each (day, slot) of the history whose data may be incomplete. `is_holiday`
    flags each (queue, day, slot) of the history and the forecast that a holiday closes.
    """
    queue_count, history_days, slot_count = counts.shape
    if is_suspect is None:
        is_suspect = np.zeros((history_days, slot_count), bool)
    if is_holiday is None:
        is_holiday = np.zeros((queue_count, history_days + day_count, 1), bool)
    totals, centre = counts.sum(-1, dtype=float), counts.sum(0, keepdims=True)
    is_observed = screening.find_observed_days(totals) & ~is_holiday[:, :history_days].any(-1)
    is_observed &= ~screening.find_incomplete_days(centre, is_observed.any(0)[None], is_suspect)
    # A queue without calls in the last week, unlike the centre, has closed: its zeros are real.
    is_ended = (totals[:, ::-1].cumsum(1)[:, ::-1] == 0) & ~is_suspect.any(-1)
    is_ended &= is_ended[:, -7:].all(1, keepdims=True) & centre[:, -7:].any()
    is_observed &= is_ended | ~screening.find_incomplete_days(counts, is_observed, is_suspect)
    is_normal = is_observed & ~screening.find_abnormal_days(totals, is_observed)

    weekdays = _assign_weekdays(totals.sum(0), is_holiday.any(-1).all(0))
    factors = level.estimate_weekday_factors(totals, is_normal, weekdays[:history_days])
    factors = factors[:, weekdays]
    days = np.datetime64(as_of) + np.arange(-history_days, day_count).astype("timedelta64[D]")
    factors *= level.estimate_month_factors(totals, factors[:, :history_days], is_normal, days)
    daily_calls, variance = level.forecast_totals(totals, factors, is_normal, is_observed)
    shapes = estimate_shapes(counts, is_normal)
    calls = daily_calls[..., None] * shapes[:, weekdays[history_days:]]
    recent = slice(max(history_days - _DISPERSION_DAYS, 0), history_days)
    fitted = totals[:, recent, None] * shapes[:, weekdays[recent]] * is_observed[:, recent, None]
    variance += _estimate_dispersion(counts[:, recent], fitted, slots_per_period)[:, None]
    return VolumeForecast(calls * ~is_holiday[:, history_days:], variance, is_normal)


def _assign_weekdays(centre_totals: Array, is_holiday: Array) -> Array:
    """Returns each day's index in the week. After a closed Monday, Tuesday counts as Monday."""
    weekdays = np.arange(len(is_holiday)) % 7
    usual = np.median(centre_totals.reshape(-1, 7)[-5:], axis=0)
    is_weekend = (usual < 0.4 * usual.max())[weekdays]
    is_closed = is_holiday | np.pad(centre_totals == 0, (0, len(weekdays) - len(centre_totals)))
    extends_weekend = is_closed & ~is_weekend & is_weekend[weekdays - 1]
    return np.asarray((weekdays - np.pad(extends_weekend[:-1] & ~is_weekend[1:], (1, 0))) % 7)


def _estimate_dispersion(counts: Array, fitted: Array, slots_per_period: int) -> Array:
    """Returns each queue's relative variance of a period around its share of the day's total."""
    actual, expected = (
        values.reshape(len(counts), -1, slots_per_period).sum(-1) for values in (counts, fitted)
    )
    # The variance with which each period would lie just on a bound of its interval.
    errors = (np.sqrt(actual + 3 / 8) - np.sqrt(expected + 1 / 8)) / level.Z_SCORE
    required = np.where(expected >= 2, divide_or_default(4 * errors**2 - 1, expected), np.nan)
    return np.asarray(np.fmax(compute_quantile(required, level.COVERAGE + 0.02), 0))


def compute_bounds(calls: Array, variance: Array) -> tuple[Array, Array]:
    """Returns the 80% interval, which is symmetric after Anscombe's square-root transform."""
    centre, deviation = np.sqrt(calls + 1 / 8), np.sqrt(1 + variance * calls) / 2
    low = np.maximum(np.maximum(centre - level.Z_SCORE * deviation, 0) ** 2 - 3 / 8, 0)
    # No count lies below a bound of 0, so the upper tail then takes the whole remainder.
    z_score = np.where(low > 0, level.Z_SCORE, NormalDist().inv_cdf(level.COVERAGE))
    return low, np.where(calls > 0, (centre + z_score * deviation) ** 2 - 3 / 8, 0)


def forecast_handle_time(seconds: Array, handled: Array, is_normal: Array) -> Array:
    """Returns the mean handle time by (queue, slot); NaN for a queue that has none."""
    daily_means = divide_or_default(seconds.sum(-1), handled.sum(-1), np.nan)
    ratios = divide_or_default(daily_means, compute_quantile(daily_means)[:, None], np.nan)
    # The mean of few calls varies more, so the limit widens for them.
    is_outlier = np.abs(ratios - 1) > 0.5 + divide_or_default(3, np.sqrt(handled.sum(-1)))
    recency = compute_recency_weights(seconds.shape[1], _HANDLE_HALF_LIFE_DAYS)
    weights = (recency * np.where(is_normal & ~is_outlier, 1, 1e-9)).astype(seconds.dtype)
    slot_seconds, slot_calls = (
        np.einsum("qds,qd->qs", values, weights).astype(float) for values in (seconds, handled)
    )
    total_calls = slot_calls.sum(1) * (slot_seconds.sum(1) > 0)
    overall = divide_or_default(slot_seconds.sum(1), total_calls, np.nan)[:, None]
    return np.asarray(
        (slot_seconds + _HANDLE_PRIOR_CALLS * overall) / (slot_calls + _HANDLE_PRIOR_CALLS)
    )
