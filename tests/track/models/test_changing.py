"""Customers who heat ahead, tire, stop, or respond only in winter."""

import numpy as np
import polars as pl
import pytest

from benchmarks.track.homes import EVENING, Habits, Homes, change, covered, evening_cut


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("habits", [Habits(ahead=0.5), Habits(tiring=True), Habits(stop_after=20)])
def test_promises_and_intervals_follow_customers_who_change(habits, seed):
    homes = Homes(seed, habits)
    tracker = homes.tracker()
    played = homes.play(tracker, 100, evening_cut)
    month = played.tail(30 * 24).drop_nulls("target")
    assert change(month, "expected", "baseline") == pytest.approx(change(month, "kwh", "unsteered"), abs=0.02)
    assert covered(played.filter(pl.col("High").rolling_max(5, center=True, min_samples=1) > 0)) > 0.88
    assert bool(tracker.alarms()) == (not habits.ahead)
    if habits.stop_after:
        assert month["High"].mean() < 0.2


def test_the_peak_before_an_event_is_forecast():
    homes = Homes(0, Habits(ahead=0.8, cut=0.4))
    tracker = homes.tracker()
    ahead = tracker.forecast(homes.periods(Normal=1.0 - EVENING, High=1.0 * EVENING))
    moved = homes.respond(1.0 * EVENING) - homes.unsteered[homes.day]
    np.testing.assert_allclose((ahead["expected"] - ahead["baseline"])[14:21], moved[14:21], atol=0.12)
    assert tracker.response()["anticipation"][0] == pytest.approx(0.8, abs=0.3)


def test_a_winters_effect_is_not_carried_into_june():
    homes = Homes(0, Habits(seasonal=True, cut=0.5), 110)
    tracker = homes.tracker()
    winter = tracker.response().row(18, named=True)
    homes.play(tracker, 110, lambda _: {"target": np.full(24, np.nan)})
    june = tracker.response().row(18, named=True)
    assert winter["effect_high"] < 0.6 * winter["effect"]
    assert june["effect_low"] < -homes.effect()[18] < june["effect_high"]
