import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.track.worlds import World, numbers

limits = st.fixed_dictionaries(
    {"max_dear_time": st.sampled_from([0.0, 0.02, 0.2, 0.9])},
    optional={
        "max_share": st.dictionaries(st.sampled_from(["Low", "High"]), st.floats(0, 1)),
        "barred": st.sampled_from([{"High": ["22:00-07:00"]}, {"Low": ["16:30-19:00"], "High": ["00:00-03:00"]}]),
        "min_duration": st.sampled_from(["2h", "5h", "24h"]),
        "move_cost": st.floats(0, 0.1),
    },
)
requests = st.lists(
    st.tuples(st.sampled_from([1, 1, 2, 7, 24, 40]), st.floats(-3, 3), st.booleans()), min_size=3, max_size=10
)
BARRED_HOURS = {"22:00-07:00": [22, 23, *range(7)], "16:30-19:00": [16, 17, 18], "00:00-03:00": [0, 1, 2]}


@pytest.mark.parametrize("preset", ["default", "paper"])
@settings(max_examples=30)
@given(limits, requests)
def test_shares_are_always_legal(preset, limits, requests):
    world = World(past_days=7, method={"opening": 30}, **limits)
    tracker, decisions = world.tracker(preset), []
    for count, offset, read in requests:
        tracker.decide(world.ahead(count))
        decisions.append(tracker.decide(world.ahead(count).with_columns(pl.col("target") + offset)))
        readings = world.send(decisions[-1])
        if read:
            tracker.observe(readings)
        assert pl.concat(decisions)["High"].mean() <= limits["max_dear_time"] + 1e-8
    shares = pl.concat(decisions)
    table = shares.select("Low", "Normal", "High").to_numpy()
    assert np.isfinite(numbers(shares)).all()
    assert table.min() >= 0
    np.testing.assert_allclose(table.sum(axis=1), 1, atol=1e-12)
    assert not (table[:, 0] * table[:, 2]).any()
    for name, most in limits.get("max_share", {}).items():
        assert shares[name].max() <= most + 1e-12
    for name, (hours,) in limits.get("barred", {}).items():
        assert shares.filter(pl.col("time").dt.hour().is_in(BARRED_HOURS[hours]))[name].sum() == 0
    changes = np.flatnonzero(np.r_[True, np.abs(np.diff(table, axis=0)).max(axis=1) > 1e-9])
    assert (np.diff(changes) >= int(limits.get("min_duration", "1h")[:-1])).all()


def test_dear_time_goes_where_it_helps_most():
    world = World(days=60, max_dear_time=0.05)
    hour = world.periods["time"].dt.hour().to_numpy()
    third = np.arange(len(hour)) // 24 % 3 == 0
    urgent = third & (hour >= 17) & (hour < 21)
    world.periods = world.periods.with_columns(target=world.baseline - np.where(urgent, 0.15, 0.02))
    dear = world.play(world.tracker(), 60)["High"].to_numpy()
    assert 0.04 < dear.mean() <= 0.05
    assert dear[30 * 24 :][urgent[-30 * 24 :]].sum() > 0.85 * dear[30 * 24 :].sum()


def test_dear_time_that_was_sent_anyway_is_paid_back():
    world = World(max_dear_time=0.1)
    tracker = world.tracker()
    tracker.observe(world.send(tracker.decide(world.ahead(24))).with_columns(tariff=pl.lit("High")))
    assert world.play(tracker, 9)["High"].sum() == 0
    assert world.play(tracker, 10)["High"].sum() > 0


def test_a_price_on_moving_customers_moves_fewer():
    worlds = World(), World(move_cost=0.06)
    free, priced = (1 - world.play(world.tracker(), 12)["Normal"].tail(120).mean() for world in worlds)
    assert 0 < priced < 0.7 * free
