"""Forecasts daily totals: factors for the weekday and the day of the month, times a level."""

from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from infomart_assets.model.forecasting.arrays import (
    Array,
    compute_agreement,
    compute_quantile,
    compute_recency_weights,
    divide_or_default,
)

COVERAGE = 0.8
Z_SCORE = NormalDist().inv_cdf((1 + COVERAGE) / 2)
_FACTOR_HALF_LIFE_DAYS = 100
_MONTH_SMOOTHING_DAYS = 1.5
_PRIOR_CALLS = 10
"""The weight of the centre's weekday factor in a queue's."""
_HALF_LIVES, _CARRY_SHARES = (
    grid.reshape(-1, 1) for grid in np.meshgrid([2, 5, 14, 42], [0, 0.35, 0.7])
)
"""The candidate filters: the level's half-life, and the share of a day's error that persists."""
_CARRY_DECAY = 0.5
_SCORE_HALF_LIFE_DAYS = 42
_MAX_MEASURED_LEAD = 14


def estimate_weekday_factors(totals: Array, is_normal: Array, weekdays: Array) -> Array:
    """Returns factors by (queue, weekday), of which each queue's largest is 1."""
    weights = is_normal * compute_recency_weights(totals.shape[1], _FACTOR_HALF_LIFE_DAYS)
    indicators = np.eye(7)[weekdays]
    calls = (weights * totals) @ indicators
    factors = np.ones_like(calls)
    for iteration in range(4):
        levels = _smooth_levels(totals, factors[:, weekdays], is_normal, radius=7)
        exposure = (weights * levels) @ indicators
        centre = divide_or_default(calls.sum(0), exposure.sum(0), 1)
        # Each queue starts from the centre's factors, so that both have the same scale.
        if iteration < 2:
            factors[:] = centre
            continue
        prior_exposure = _PRIOR_CALLS * (calls > 0) + 1
        factors = (calls + prior_exposure * centre) / (exposure + prior_exposure)
        factors[(calls == 0) & (exposure * centre > 4)] = 0
    return divide_or_default(factors, factors.max(1, keepdims=True))


def _smooth_levels(totals: Array, factors: Array, is_normal: Array, radius: int) -> Array:
    padded = np.pad(is_normal * np.stack([totals, factors]), ((0, 0), (0, 0), (radius, radius)))
    calls, exposure = sliding_window_view(padded, 2 * radius + 1, axis=-1).sum(-1)
    return divide_or_default(calls, exposure)


def estimate_month_factors(totals: Array, factors: Array, is_normal: Array, days: Array) -> Array:
    """Returns a factor for each queue and each of `days`, for cycles such as monthly billing.

    It keeps as much of the cycle as the odd and the even months agree on.
    """
    months = days.astype("datetime64[M]")
    phases = (days - months) / ((months + np.timedelta64(1, "M")).astype(days.dtype) - months)
    history = slice(totals.shape[1])
    distances = 30 * np.abs((phases[history, None] - phases + 0.5) % 1 - 0.5)
    kernel = np.exp(-0.5 * (distances / _MONTH_SMOOTHING_DAYS) ** 2)
    weights = is_normal * factors
    expected = factors * _smooth_levels(totals, factors, is_normal, radius=15)
    deviations = weights * (divide_or_default(totals, expected, 1) - 1)
    # The halves change in mid-month, so that one peak around the 1st is not in both.
    is_odd = (days[history] + np.timedelta64(15, "D")).astype(months.dtype).astype(int) % 2 == 1
    odd, even = (
        (deviations * is_in_half) @ kernel / (weights @ kernel + 2)
        for is_in_half in (is_odd, ~is_odd)
    )
    return np.asarray(1 + compute_agreement(odd[:, history], even[:, history]) ** 2 * (odd + even))


def forecast_totals(
    totals: Array, factors: Array, is_normal: Array, is_observed: Array
) -> tuple[Array, Array]:
    """Returns the totals of the days that `factors` has beyond `totals`, and their variances.

    A variance is relative to the squared total, and excludes Poisson noise.
    """
    day_count = totals.shape[1]
    factors, future_factors = factors[:, :day_count], factors[:, day_count:]
    levels, carries = _filter_levels(totals, factors, is_normal)
    decay = _CARRY_DECAY ** (future_factors.cumsum(1) - future_factors)
    forecast = future_factors * np.maximum(levels[:, -1:] + carries[:, -1:] * decay, 0)

    is_scored = is_observed & (factors > 0.4)
    scored_count = np.maximum(is_scored.sum(1), 1)
    variances = []
    for lead in range(1, _MAX_MEASURED_LEAD + 1):
        predicted = (levels + carries * _CARRY_DECAY ** (lead - 1))[:, :-lead] * factors[
            :, lead - 1 :
        ]
        predicted = np.where(is_scored[:, lead - 1 :] & (predicted > 0), predicted, np.nan)
        errors = np.abs(totals[:, lead - 1 :] / predicted - 1)
        spread = compute_quantile(errors, COVERAGE) / Z_SCORE
        # The weekday factors were fitted to these same days, so the errors are too small.
        variances.append(spread**2 * (1 + 10 / scored_count) - 1 / compute_quantile(predicted))
    # Few days give no reliable spread, so the minimum falls with their number.
    minimum = np.minimum(1.5 / scored_count, 0.6)[:, None] ** 2
    by_lead = np.maximum.accumulate(np.fmax(np.stack(variances, 1), minimum), 1)
    # Up to two empty days are a weekend. More mean that the level is outdated.
    idle_days = np.maximum((is_normal & (totals > 0)).any(0)[::-1].argmax() - 2, 0)
    leads = idle_days + np.arange(future_factors.shape[1])
    growth = np.sqrt(np.maximum((leads + 1) / _MAX_MEASURED_LEAD, 1))
    return forecast, by_lead[:, np.minimum(leads, _MAX_MEASURED_LEAD - 1)] * growth


def _filter_levels(totals: Array, factors: Array, is_normal: Array) -> tuple[Array, Array]:
    """Returns the level, and the transient deviation from it, before each day and after the last.

    Each queue averages the candidate filters, weighted by how well they have predicted it.
    """
    shape = (len(_HALF_LIVES), len(totals))
    calls, exposure, level, carry, loss = np.zeros((5, *shape))
    levels, carries = np.zeros((2, totals.shape[1] + 1, *shape))
    for day, (total, factor, is_used) in enumerate(
        zip(totals.T, factors.T, is_normal.T, strict=True)
    ):
        weight = is_used * factor
        error = np.sqrt(total) - np.sqrt(np.maximum(level + carry, 0) * factor)
        loss = loss * 0.5 ** (1 / _SCORE_HALF_LIFE_DAYS) + (exposure > 0) * is_used * error**2
        decay = 0.5 ** (is_used / _HALF_LIVES)
        calls, exposure = calls * decay + is_used * total, exposure * decay + weight
        level = divide_or_default(calls, exposure)
        carry = carry * np.maximum(1 - weight, 0) * _CARRY_DECAY ** (factor - weight)
        carry += _CARRY_SHARES * is_used * (total - level * factor)
        levels[day + 1], carries[day + 1] = level, carry
    sample_size = (is_normal * factors) @ compute_recency_weights(
        totals.shape[1], _SCORE_HALF_LIFE_DAYS
    )
    likelihoods = divide_or_default(loss.min(0), loss, 1) ** (sample_size / 2)
    weights = likelihoods / likelihoods.sum(0)
    return np.einsum("dkq,kq->qd", levels, weights), np.einsum("dkq,kq->qd", carries, weights)
