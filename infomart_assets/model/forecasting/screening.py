"""Finds the days of a history that the model must not learn from.

Arrays have the axes (queue, day, slot), and whole weeks of days. Missing data is inferred from the
counts themselves where possible, since a period's status can change when later data arrives.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from infomart_assets.model.forecasting.arrays import (
    Array,
    compute_quantile,
    divide_or_default,
    split_weeks,
)

_MIN_LOST_CALLS, _MIN_LOST_SHARE = 15, 0.05
_MAX_DEVIATIONS = 4.5
"""A day is abnormal if it is this many standard deviations from the median of its week."""
_MAD_TO_DEVIATION = 1.4826


def find_observed_days(totals: Array) -> Array:
    """Excludes the days before a queue's first call, and the unusually empty days of the centre."""
    has_calls = totals.sum(0) > 0
    is_near_calls = sliding_window_view(np.pad(has_calls, 3), 7).any(-1)
    is_usually_empty = 2 * has_calls.reshape(-1, 7).sum(0) <= is_near_calls.reshape(-1, 7).sum(0)
    is_closed = np.resize(is_usually_empty, len(has_calls)) & is_near_calls
    return np.asarray((totals.cumsum(1) > 0) & (has_calls | is_closed))


def find_incomplete_days(counts: Array, is_observed: Array, is_suspect: Array) -> Array:
    """Finds the days that lack calls in empty slots, or in the (day, slot) of `is_suspect`."""
    weeks = split_weeks(counts)
    observed_weeks = np.where(split_weeks(is_observed)[..., None], weeks, np.nan)
    usual = np.nan_to_num(compute_quantile(observed_weeks, axis=1)).astype(counts.dtype)
    del observed_weeks
    # Poisson arrivals leave some slots empty by chance.
    in_empty_slots = np.einsum("qwds,qds->qwd", weeks == 0, usual)
    in_empty_slots -= (usual * np.exp(-usual)).sum(-1)[:, None]
    suspect_weeks = is_suspect.reshape(weeks.shape[1:])
    in_suspect_slots = 0.8 * np.einsum("wds,qds->qwd", suspect_weeks, usual)
    in_suspect_slots -= np.einsum("wds,qwds->qwd", suspect_weeks, weeks)
    limit = np.maximum(_MIN_LOST_CALLS, _MIN_LOST_SHARE * usual.sum(-1))[:, None]
    lost_calls = np.maximum(in_empty_slots, in_suspect_slots)
    return np.asarray(lost_calls > limit).reshape(is_observed.shape)


def _find_usual_totals(values: Array) -> Array:
    """Returns each weekday's median. Of two middle values, it takes that nearer the other days."""
    weeks = split_weeks(values)
    overall = np.broadcast_to(compute_quantile(values)[:, None, None], weeks[:, :1].shape)
    medians = compute_quantile(np.concatenate([weeks, overall], 1), axis=1)
    distances = np.nan_to_num(np.abs(weeks - medians[:, None]), nan=np.inf)
    return np.asarray(np.take_along_axis(weeks, distances.argmin(1, keepdims=True), 1)[:, 0])


def find_abnormal_days(totals: Array, is_observed: Array) -> Array:
    """Finds isolated high or low days. A change that lasts for most of a week is a new level."""
    values = np.where(is_observed, totals, np.nan)
    usual = np.tile(_find_usual_totals(values), totals.shape[1] // 7)
    is_busy = usual >= 0.25 * np.nan_to_num(usual).max(1, keepdims=True)
    ratios = np.where(is_busy, divide_or_default(values, usual, np.nan), np.nan)
    weekly_ratios = compute_quantile(sliding_window_view(ratios, 7, axis=1))
    expected = usual * np.nan_to_num(np.pad(weekly_ratios, ((0, 0), (3, 3)), "edge"), nan=1)
    # The square root of a Poisson count has the standard deviation 1/2.
    errors = np.abs(np.sqrt(values + 0.25) - np.sqrt(expected + 0.25))
    # The median day of each week has no error, which would bias the scale.
    scale = compute_quantile(np.where(is_busy & (errors > 1e-4), errors, np.nan))
    return np.asarray(errors > _MAX_DEVIATIONS * np.fmax(_MAD_TO_DEVIATION * scale, 0.5)[:, None])
