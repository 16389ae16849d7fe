"""The volume model on synthetic counts, whose rates are known, and on the US bank's."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from infomart_assets.model.forecasting import volume
from tests.support.call_volumes import AS_OF, build_rates, simulate_counts

DAYS = volume.HISTORY_DAYS
RATES = build_rates([3000, 600, 12], DAYS + 7)
FUTURE = RATES[:, DAYS:]


def simulate_history(index=np.s_[:0], factor=1.0):
    rates = RATES[:, :DAYS].copy()
    rates[index] *= factor
    return np.random.default_rng(1).poisson(rates).astype(np.float32)


def forecast_week(counts, **flags):
    return volume.forecast_volume(counts, AS_OF, 7, **flags)


@pytest.mark.parametrize(
    ("index", "factor"),
    [
        pytest.param(np.s_[:0], 1, id="clean"),
        pytest.param(np.s_[:, -3], 5, id="spike on the last weekday"),
        pytest.param(np.s_[:, -2], 5, id="spike on the last day"),
        pytest.param(np.s_[:, -7], 0.2, id="quiet holiday"),
        pytest.param(np.s_[:, -7], 0, id="closed holiday"),
        pytest.param(np.s_[:, -4:], 0, id="not loaded yet"),
        pytest.param(np.s_[:, -5:, 24:], 0, id="afternoon gaps"),
        pytest.param(np.s_[:, 30:-10], 0, id="months missing"),
        pytest.param(np.s_[1, -20:-4], 0, id="one queue's gap"),
        pytest.param(np.s_[:, :-14], 0, id="two weeks of history"),
        pytest.param(np.s_[1, :-5], 0, id="new queue"),
    ],
)
def test_the_forecast_is_not_misled(index, factor):
    calls = forecast_week(simulate_history(index, factor)).calls
    assert calls[:2].sum(-1) == pytest.approx(FUTURE[:2].sum(-1), rel=0.08, abs=15)
    assert np.abs(calls - FUTURE)[:2].sum() < 0.08 * FUTURE[:2].sum()
    assert not calls[FUTURE == 0].any()


def test_a_spike_in_a_short_history_is_left_out():
    counts = simulate_history(np.s_[:, -3], 5)
    counts[:, :-14] = 0
    assert forecast_week(counts).calls[0].sum(-1) == pytest.approx(FUTURE[0].sum(-1), rel=0.1)


def test_low_counts_in_suspect_periods_are_left_out():
    is_suspect = np.zeros((DAYS, 48), bool)
    is_suspect[-6:] = True
    calls = forecast_week(simulate_history(np.s_[:, -6:], 0.5), is_suspect=is_suspect).calls
    assert calls.sum() == pytest.approx(FUTURE.sum(), rel=0.03)


@pytest.mark.parametrize(("factor", "days"), [(1.5, 14), (0.5, 14), (0, 14), (3, 28)])
def test_a_lasting_change_of_level_is_followed(factor, days):
    calls = forecast_week(simulate_history(np.s_[1, -days:], factor)).calls
    assert calls[1].sum() == pytest.approx(
        factor * FUTURE[1].sum(), abs=0.1 * FUTURE[1].sum() * max(factor, 1)
    )


def test_a_small_queue_borrows_the_centres_shape():
    counts = simulate_history()
    together, alone = (
        np.square(forecast_week(queues).calls[-1] - FUTURE[-1]).sum()
        for queues in (counts, counts[-1:])
    )
    assert together < alone / 2


def test_a_new_queue_has_a_wide_interval():
    forecast = forecast_week(simulate_history(np.s_[0, :-3], 0))
    low, high = volume.compute_bounds(forecast.calls[0, 0, 22], forecast.variance[0, 0])
    assert high > 3 * low


@pytest.mark.parametrize("slot_count", [1, 2, 48])
def test_the_interval_covers_four_outcomes_in_five(slot_count):
    counts = simulate_counts(100, DAYS + 7)
    forecast = volume.forecast_volume(counts[:, :DAYS], AS_OF, 7, slot_count)
    calls, actual = (
        values.reshape(100, 7, -1, slot_count).sum(-1)
        for values in (forecast.calls, counts[:, DAYS:])
    )
    low, high = volume.compute_bounds(calls, forecast.variance[..., None])
    assert 0.75 < ((low <= actual) & (actual <= high))[calls >= 1].mean() < 0.85


def test_handle_time_follows_the_time_of_day_and_not_one_stuck_call():
    handled = simulate_history()
    seconds = handled * np.where(np.arange(48) < 26, 150, 250)
    seconds[0, -3, 20] += 3_000_000
    seconds[2] = 0
    aht = volume.forecast_handle_time(seconds, handled, np.ones((3, DAYS), bool))
    assert aht[0, [20, 30]] == pytest.approx([150, 250], rel=0.04)
    assert np.isnan(aht[2]).all()


@pytest.mark.samples
def test_the_us_bank_one_day_ahead(samples):
    rows = pl.read_csv(samples / "us-bank/five-minute-calls.csv.gz", try_parse_dates=True)
    first_day = rows["start"].min().date() - timedelta(DAYS)
    day_indexes = (rows["start"].dt.date().unique().sort() - first_day).dt.total_days().to_numpy()
    counts, open_slots = np.zeros((1, day_indexes[-1] + 1, 288), np.float32), slice(84, 253)
    counts[0, day_indexes, open_slots] = rows["calls"].to_numpy().reshape(164, -1)
    errors, coverages = [], []
    for day in day_indexes[-64:].tolist():
        forecast = volume.forecast_volume(
            counts[:, day - DAYS : day], first_day + timedelta(day), 1
        )
        calls, actual = forecast.calls[0, 0, open_slots], counts[0, day, open_slots]
        low, high = volume.compute_bounds(calls, forecast.variance[0, 0])
        errors.append(np.sqrt(np.mean((calls - actual) ** 2)))
        coverages.append(np.mean((low <= actual) & (actual <= high)))
    assert np.mean(errors) <= 18.9 and 0.75 <= np.mean(coverages) <= 0.85
