from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from tests.track.worlds import World, numbers


@pytest.mark.parametrize("together", [1, 24])
def test_default_learns_the_response_by_hour_and_the_rebound(together):
    world = World(rebound=0.4)
    tracker = world.tracker()
    world.play(tracker, 30, together)
    assert world.error(15) < 0.15
    response = tracker.response()
    for tariff, effect in [("Low", 0.1), ("High", -0.08)]:
        learned = response.filter(tariff=tariff)
        np.testing.assert_allclose(learned["effect"], effect * world.awake[:24], atol=0.025)
        assert learned["effect"].mean() == pytest.approx(effect, rel=0.15)
    assert response["rebound"][0] == pytest.approx(0.4, abs=0.12)
    ledger = tracker.ledger().drop_nulls("expected")
    assert 0.92 <= ledger["kwh"].is_between(ledger["expected_low"], ledger["expected_high"]).mean() <= 0.98


def test_a_day_is_planned_together():
    world = World(rebound=0.6)
    tracker = world.tracker()
    baseline = world.play(tracker, 20)
    wish = np.where(np.arange(24) == 12, -0.08, 0)
    day = tracker.decide(world.ahead(24).drop("target").with_columns(relative_target=wish))
    assert len(baseline) == 480
    assert day["High"][12] > 0.5
    assert day["High"][13] > 0.1  # against the rebound, though its own target is the baseline
    assert (day["expected"] - day["target"]).abs().max() < 0.01


def test_solar_load_two_tariffs_and_half_hours():
    world = World(minutes=30, effect=[(0.1, 0)], level=0.1, tariffs=["Cheap", "Normal"], days=14)
    assert world.load.min() < -0.1
    decisions = world.play(world.tracker(), 14)
    assert np.isfinite(numbers(decisions)).all()
    assert world.error(7) < 0.25


@pytest.mark.parametrize(
    ("first", "periods"), [(datetime(2023, 3, 5, tzinfo=UTC), 46), (datetime(2023, 10, 7, 23, tzinfo=UTC), 50)]
)
def test_days_on_which_the_clocks_change(first, periods):
    world = World(
        2, minutes=30, effect=[(0.1, 0)], level=0.1, tariffs=["Cheap", "Normal"], first=first, min_duration="2h"
    )
    day = world.ahead(periods).with_columns(pl.col("time").dt.convert_time_zone("Europe/London"))
    assert day["time"].dt.date().n_unique() == 1
    decision = world.tracker().decide(day)
    assert decision["time"].equals(day["time"])
    assert decision["Cheap"].rle().struct.field("len").min() >= 4
    np.testing.assert_allclose(decision["baseline"], world.baseline[world.now : world.now + periods], atol=0.06)


def test_groups_that_respond_most_are_called_first_and_the_strongest_tariff_with_them():
    effect = [(0.02, 0, -0.01, -0.02), (0.3, 0, -0.1, -0.3)]
    world = World(effect=effect, tariffs=["Low", "Normal", "High", "Peak"], days=20)
    tracker = world.tracker()
    decisions = world.play(tracker, 20).tail(480)
    assert world.error(10) < 0.1
    weak, keen = (1 - decisions.filter(group=group)["Normal"].mean() for group in ("g0", "g1"))
    assert weak < 0.15 * keen
    assert decisions["Peak"].sum() > 3 * decisions["High"].sum()
    total = decisions.group_by("time", maintain_order=True).agg(pl.col("expected", "expected_total").mean())
    np.testing.assert_allclose(total["expected"], total["expected_total"])

    # One group's readings may come without the other's.
    readings = world.readings(world.now - 24, world.now).with_columns(pl.col("kwh") + 0.01)
    assert tracker.observe(readings.filter(group="g1")).corrected == 24


@pytest.mark.parametrize("fault", [100.0, 0.0])
def test_a_day_of_meter_faults_changes_little(fault):
    world = World()
    tracker = world.tracker()
    world.play(tracker, 10)
    readings = world.send(tracker.decide(world.ahead(24)))
    assert tracker.observe(readings.with_columns(pl.col("kwh") * fault)).suspect == 24
    world.play(tracker, 2)
    assert world.error(2) < 0.2


def test_a_fault_in_the_history_changes_little():
    world = World()
    world.history[100, "kwh"] = 100.0
    world.history[200, "temperature"] = 9999.0
    world.play(world.tracker(), 10)
    assert world.error(5) < 0.2


def test_a_lasting_change_of_level_is_accepted_in_the_end():
    world = World()
    tracker = world.tracker()
    tracker.observe(world.readings(world.now, world.now + 29 * 24, "temperature").with_columns(pl.col("kwh") + 0.5))
    world.now += 29 * 24
    assert tracker.decide(world.ahead(24))["baseline"].mean() == pytest.approx(
        world.baseline[-24:].mean() + 0.5, abs=0.05
    )


def test_a_week_of_faults_is_over_a_day_after_it_ends():
    world = World()
    tracker = world.tracker()
    world.play(tracker, 10)
    tracker.observe(world.readings(world.now, world.now + 7 * 24, "temperature").with_columns(pl.col("kwh") + 100))
    world.now += 7 * 24
    world.play(tracker, 4)
    assert world.error(3) < 0.5


@pytest.mark.slow
def test_ten_years_stay_sound():
    world = World(days=3660, minutes=360, past_days=14)
    tracker = world.tracker()
    world.play(tracker, 5)
    tracker.observe(world.readings(world.now, world.now + 3650 * 4, "temperature"))
    world.now += 3650 * 4
    beliefs = tracker.timeline.latest().beliefs
    for covariance in map(np.asarray, (beliefs.covariance, beliefs.response_covariance, beliefs.noise_covariance)):
        np.testing.assert_allclose(covariance[0], covariance[0].T, rtol=1e-9, atol=1e-20)
        assert np.linalg.eigvalsh(covariance[0]).min() > 0
    assert len(tracker.timeline.checkpoints) < 30
    np.testing.assert_allclose(tracker.decide(world.ahead(4))["baseline"], world.baseline[world.now :][:4], atol=0.05)


def test_paper_opens_with_pure_and_even_allocations_then_tracks_on_its_grid():
    world = World(method={"horizon": "60d", "optimism": 0.001})
    tracker = world.tracker("paper")
    shares = world.play(tracker, 30).select("Low", "Normal", "High").to_numpy()
    opening = round((60 * 24) ** (2 / 3))
    assert tracker.setup.opening == opening
    assert len({tuple(row) for row in shares[24:opening]}) == 5
    assert set(shares[:opening].ravel()) == {0, 0.5, 1}
    assert len(np.unique(shares[opening:])) > 30
    np.testing.assert_allclose(shares * 100, np.round(shares * 100), atol=1e-9)
    assert not (shares[:, 0] * shares[:, 2]).any()
    assert world.error(15) < 0.4


@pytest.mark.parametrize(("goal", "best"), [("max", "Low"), ("min", "High")])
def test_linucb_finds_the_extreme(goal, best):
    world = World(method={"goal": goal}, max_dear_time=1.0)
    assert world.play(world.tracker("paper"), 12).tail(96)[best].mean() > 0.9


@pytest.mark.parametrize("level", [0.0, 5e6])
def test_load_that_never_changed_with_no_covariate_and_only_a_dear_tariff(level):
    world = World(minutes=360, past_days=2, effect=[(0, -1)], tariffs=["Normal", "High"], covariates=[])
    world.history = world.history.with_columns(kwh=level)
    decision = world.tracker().decide(world.ahead(4).with_columns(target=0.98 * level))
    assert np.isfinite(numbers(decision)).all()
    np.testing.assert_allclose(decision["baseline"], level, rtol=0.01, atol=1e-6)
