"""Targets that know something of the load which the tracker's forecast does not."""

from functools import partial

import numpy as np
import pytest

from benchmarks.track.homes import EVENING, Homes, evening_cut, evening_response, own_forecast


@pytest.mark.parametrize("hours", [EVENING, None], ids=["evenings", "all hours"])
def test_a_target_that_forecasts_the_load_does_not_pass_for_a_response(hours):
    results = []
    for seed in range(4):
        homes = Homes(seed)
        tracker = homes.tracker()
        homes.play(tracker, 60, partial(own_forecast, skill=0.6, hours=hours))
        results.append(evening_response(homes, tracker))
    ratio, held = np.mean(results, axis=0)
    assert ratio == pytest.approx(1, abs=0.15)
    assert held > 0.85


def test_a_target_moves_the_baseline_a_bounded_way_and_other_goals_do_not():
    homes = Homes(0)
    tracker = homes.tracker()
    homes.play(tracker, 60, partial(own_forecast, skill=0.6, hours=EVENING))
    plain = tracker.forecast(homes.periods())["baseline"].to_numpy()
    np.testing.assert_allclose(tracker.decide(homes.periods(**evening_cut(homes)))["baseline"], plain, rtol=1e-9)
    usual, high, absurd, worse = (
        tracker.decide(homes.periods(target=np.where(EVENING, factor * plain, np.nan)))["baseline"].to_numpy()
        for factor in (0.9, 0.95, 10, 1000)
    )
    assert (high > 1.01 * usual)[EVENING].all()
    np.testing.assert_allclose(high[~EVENING], plain[~EVENING], rtol=1e-9)
    np.testing.assert_allclose(absurd, worse, rtol=1e-9)
