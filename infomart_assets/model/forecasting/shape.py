"""Estimates how each weekday's calls divide among the slots of the day."""

import numpy as np

from infomart_assets.model.forecasting.arrays import (
    Array,
    compute_agreement,
    compute_recency_weights,
    divide_or_default,
    split_weeks,
)

_HALF_LIFE_DAYS = 42
_SMOOTHING_HOURS = 0.75
_MIN_EXPECTED_CALLS = 4
"""A slot that has had no calls, where the prior expects this many, is taken to be closed."""


def estimate_shapes(counts: Array, is_normal: Array) -> Array:
    """Returns shares by (queue, weekday, slot).

    Each estimate is the prior of the next: the centre, its weekday, the queue, its weekday.
    """
    weights = split_weeks(is_normal * compute_recency_weights(counts.shape[1], _HALF_LIFE_DAYS))
    weeks, weights = split_weeks(counts), weights.astype(counts.dtype)
    halves = np.stack(
        [np.einsum("qwds,qwd->qds", weeks[:, start::2], weights[:, start::2]) for start in (0, 1)]
    ).astype(float)
    centre = halves.sum(1, keepdims=True)
    centre_shape = _shrink_to_prior(centre, _normalize_shares(centre.sum((0, 2), keepdims=True)[0]))
    expected = halves.sum(-1, keepdims=True) * centre_shape
    pooled = _normalize_shares(expected.sum((0, 2))[:, None])
    queue_shape = _shrink_to_prior(halves.sum(2, keepdims=True), pooled)
    prior = _normalize_shares(centre_shape * divide_or_default(queue_shape, pooled, 1))
    return _shrink_to_prior(halves, prior) if len(counts) > 1 else centre_shape


def _normalize_shares(values: Array) -> Array:
    return divide_or_default(values, values.sum(-1, keepdims=True), 1 / values.shape[-1])


def _shrink_to_prior(halves: Array, prior: Array) -> Array:
    """Keeps as much of the deviation from `prior` as the odd and the even weeks agree on.

    The smooth and the rough part of the deviation are shrunk separately.
    """
    slot_count = halves.shape[-1]
    hours = np.arange(slot_count) * 24 / slot_count
    kernel = _normalize_shares(np.exp(-0.5 * ((hours[:, None] - hours) / _SMOOTHING_HOURS) ** 2))
    half_expected = halves.sum(-1, keepdims=True) * prior
    expected, scale = half_expected.sum(0), np.sqrt(half_expected.sum(0))
    deviations = divide_or_default(halves - half_expected, scale)
    smooth, estimate = deviations @ kernel.T, expected
    for odd, even in (smooth, deviations - smooth):
        estimate = estimate + compute_agreement(odd, even) * (odd + even) * scale
    is_closed = (halves.sum(0) == 0) & (expected >= _MIN_EXPECTED_CALLS)
    estimate = np.where(is_closed, 0, np.maximum(estimate, 0))
    return divide_or_default(estimate, estimate.sum(-1, keepdims=True), prior)
