"""Goals that know something of the load which the tracker's forecast does not."""

from functools import partial

import numpy as np
import pytest

from benchmarks.track.homes import (
    EVENING,
    Homes,
    evening_response,
    informed_cap,
    informed_cut,
    informed_price,
    own_forecast,
)


@pytest.mark.parametrize(
    ("goal", "budget", "tolerance"),
    [
        pytest.param(partial(own_forecast, hours=EVENING), 1.0, 0.15, id="evenings"),
        pytest.param(own_forecast, 1.0, 0.15, id="all hours"),
        pytest.param(informed_cut, 1.0, 0.15, id="relative"),
        pytest.param(informed_cap, 1.0, 0.08, id="cap"),
        pytest.param(informed_price, 0.05, 0.1, id="price"),
    ],
)
def test_a_goal_that_forecasts_the_load_does_not_pass_for_a_response(goal, budget, tolerance):
    results = []
    for seed in range(4):
        homes = Homes(seed)
        tracker = homes.tracker(max_dear_time=budget)
        homes.play(tracker, 60, partial(goal, skill=0.6))
        results.append(evening_response(homes, tracker))
    ratio, held = np.mean(results, axis=0)
    assert ratio == pytest.approx(1, abs=tolerance)
    assert held > 0.85


def test_a_target_moves_the_baseline_a_bounded_way_and_a_price_then_does_not():
    homes = Homes(0)
    tracker = homes.tracker()
    homes.play(tracker, 60, partial(own_forecast, skill=0.6, hours=EVENING))
    plain = tracker.forecast(homes.periods())["baseline"].to_numpy()
    np.testing.assert_allclose(
        tracker.decide(homes.periods(**informed_price(homes, 0.6)))["baseline"], plain, rtol=1e-9
    )
    usual, high, absurd, worse = (
        tracker.decide(homes.periods(target=np.where(EVENING, factor * plain, np.nan)))["baseline"].to_numpy()
        for factor in (0.9, 0.95, 10, 1000)
    )
    assert (high > 1.01 * usual)[EVENING].all()
    np.testing.assert_allclose(high[~EVENING], plain[~EVENING], rtol=1e-9)
    np.testing.assert_allclose(absurd, worse, rtol=1e-9)


def test_a_price_moves_the_baseline_a_bounded_way_whatever_its_unit_or_sign():
    baselines = []
    for unit in (1, 0.001):
        homes = Homes(0)
        tracker = homes.tracker(max_dear_time=0.05)
        played = homes.play(
            tracker,
            30,
            lambda homes, unit=unit: {"purchase_price": unit * informed_price(homes, 0.6)["purchase_price"]},
        )
        baselines.append(played["baseline"])
    np.testing.assert_allclose(*baselines, rtol=1e-4)
    plain = tracker.forecast(homes.periods())["baseline"].to_numpy()
    negative, zero, spike, worse = (
        tracker.decide(homes.periods(purchase_price=price))["baseline"].to_numpy()
        for price in (np.where(EVENING, -0.1, 0.1), np.zeros(24), np.full(24, 10.0), np.full(24, 1e6))
    )
    assert (negative < plain)[EVENING].all() and (spike > plain).all()
    np.testing.assert_allclose(zero, plain, rtol=1e-9)
    np.testing.assert_allclose(spike, worse, rtol=1e-9)
    assert (spike < 1.2 * plain).all() and (negative > 0.8 * plain).all()
