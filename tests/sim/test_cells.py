"""The simulated network: each parameter acts through its mechanism, and the logs are what they claim."""

import numpy as np
import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.sim import cells
from trimtab.sim.cells import physics
from trimtab.sim.cells.layout import SERVING
from trimtab.sim.cells.parameters import KNOBS, STANDARD, Parameters

EVENING = np.array([20])


@pytest.fixture(scope="module")
def network():
    return cells.simulate(90, days=1).truth


def settings_with(network, where=slice(None), **values):
    settings = network.usual
    for name, value in values.items():
        settings[where, Parameters._fields.index(name)] = value
    return settings


def state_with(network, where=slice(None), **values):
    return network.state(settings_with(network, where, **values), EVENING)


def per_user(state, values):
    return np.average(values.reshape(state.selection.share.shape), weights=state.selection.share)


MEASURES = {
    "rsrp": lambda state: per_user(state, state.selection.rsrp),
    "sinr": lambda state: per_user(state, np.log(state.sinr)),
    "handovers": lambda state: per_user(state, state.selection.handovers),
    "late failures": lambda state: per_user(state, state.selection.late_failures),
    "lag": lambda state: per_user(state, state.selection.lag_db),
    "airtime": lambda state: per_user(state, state.selection.airtime),
    "uplink rise": lambda state: np.log(state.uplink_rise).mean(),
    "users": lambda state: state.users.sum(),
}


@pytest.mark.parametrize(
    ("knob", "low", "high", "rises", "falls"),
    [
        ("tilt", 9, 15, [], ["rsrp", "users"]),
        ("rs_power", 10, 16, ["rsrp", "users"], []),
        ("p_a", -6, -1.77, ["sinr"], []),
        ("p_b", 0, 3, [], ["sinr"]),
        ("p0_pusch", -100, -84, ["uplink rise"], []),
        ("alpha", 0.8, 1, ["uplink rise"], []),
        ("a3_offset", 0, 5, ["late failures", "lag"], ["handovers"]),
        ("hysteresis", 0, 4, ["late failures", "lag"], ["handovers"]),
        ("time_to_trigger", 40, 1024, ["late failures", "lag"], ["handovers"]),
        ("a2_threshold", -120, -96, [], ["airtime"]),
        ("q_rx_lev_min", -130, -116, ["rsrp"], ["users"]),
        ("q_hyst", 0, 10, ["handovers"], []),
    ],
)
def test_a_parameter_acts_through_its_mechanism(network, knob, low, high, rises, falls):
    below, above = state_with(network, **{knob: low}), state_with(network, **{knob: high})
    for name in rises + falls:
        assert (MEASURES[name](above) > MEASURES[name](below)) == (name in rises), name
        assert MEASURES[name](above) != MEASURES[name](below), name


@pytest.mark.parametrize(("knob", "value", "same_band"), [("cell_offset", 4, True), ("priority", 7, False)])
def test_a_cell_draws_users_from_its_own_band_by_offset_and_from_others_by_priority(network, knob, value, same_band):
    cell = 20
    drawn = (state_with(network, cell, **{knob: value}).users - state_with(network).users)[:, 0]
    band = network.facts["band"].to_numpy()
    assert drawn[cell] > 1
    assert abs(drawn.sum()) < 0.05 * drawn[cell]
    assert (-drawn[band != band[cell]].sum() < 0.5 * drawn[cell]) == same_band


def test_power_helps_a_cell_and_harms_the_users_of_its_neighbours(network):
    before = state_with(network, p_a=-4.77)
    settings = settings_with(network, p_a=-4.77)
    settings[20, Parameters._fields.index("p_a")] = -1.77
    after = network.state(settings, EVENING)
    change = (after.throughput / before.throughput - 1)[:, 0]
    assert change[20] > 0.03
    assert np.delete(change, 20).min() < -0.002


def test_an_amplifier_at_its_limit_trades_blocks_for_power(network):
    usual, overdriven = state_with(network), state_with(network, rs_power=21, p_a=3)
    assert overdriven.downlink_load.mean() > 1.5 * usual.downlink_load.mean()


def test_downlink_sinr_matches_a_plain_sum_over_interferers(network, monkeypatch):
    monkeypatch.setattr(physics, "ROUNDS", 30)
    state = state_with(network, rs_power=5, p_a=0, p_b=1)  # far below any amplifier's limit
    power, paths = 10**0.5, network.layout.paths
    for spot, band, link in np.ndindex(3, 3, SERVING):
        heard = power * 10 ** ((state.selection.gain_db[spot * 300, band] + 125.2) / 10)
        others = sum(
            heard[other] * (0.05 + state.downlink_load[cell, 0])
            for other, cell in enumerate(paths.cell[spot * 300, band])
            if other != link
        )
        signal = heard[link] / 1.5 * 10 ** (-state.selection.lag_db[spot * 300, band, link] / 10)
        assert state.sinr[spot * 300, band, link, 0] == pytest.approx(signal / (1 + others + 0.004 * signal), rel=0.01)


def test_the_few_rounds_reach_the_steady_state(network, monkeypatch):
    quick = state_with(network)
    monkeypatch.setattr(physics, "ROUNDS", 30)
    settled = state_with(network)
    assert np.abs(quick.downlink_load - settled.downlink_load).max() < 0.01
    assert np.abs(quick.throughput / settled.throughput - 1).mean() < 0.02


def test_demand_has_daily_and_weekly_rhythms(network):
    week = network.expect(network.usual, np.arange(168))
    users = week.weight.sum(axis=0).reshape(7, 24)
    assert users[:5, 4].mean() < 0.3 * users[:5, 13].mean()
    assert users[5:, 11].mean() < 0.9 * users[:5, 11].mean()
    assert week.reward[:, 4].mean() > 1.1 * week.reward[:, 13].mean()


def test_the_operators_windows_hold_only_values_of_the_standard():
    assert tuple(knob.name for knob in KNOBS) == Parameters._fields
    for window, standard in zip(KNOBS, STANDARD, strict=True):
        assert window.usual in window.levels
        assert set(window.levels) <= set(standard.levels)


def test_every_value_of_the_standard_gives_a_finite_outcome():
    world, rng = cells.simulate(30, days=1, full_ranges=True), np.random.default_rng(0)
    assert world.spec["knobs"]["p0_pusch"] == {"min": -126, "max": 24, "step": 1}
    plans = [np.array([[knob.levels[end] for knob in STANDARD]]) for end in (0, -1)]
    plans += [np.stack([rng.choice(knob.levels, 30) for knob in STANDARD], axis=1) for _ in range(5)]
    for plan in plans:
        score = world.score(plan, [12])
        assert np.isfinite([score.gain, score.guardrail, score.served, *score.unit_gains]).all()


@pytest.mark.parametrize("size", [3, 4, 7, 20])
def test_small_networks_have_the_size_asked(size):
    log = cells.simulate(size, days=1, extra_counters=2).log
    assert log["cell"].n_unique() == size
    assert np.isfinite(log.select("throughput", "users", "counter_02", "drop_rate").to_numpy()).all()


def test_the_log_is_the_truth_with_noise():
    world = cells.simulate(60, days=1, policy="fixed")
    log = pl.concat(world.run(days=1).daily_logs(first=1))
    truth = world.truth.expect(world.current.drop("cell").to_numpy(), 24 + np.arange(24))
    error = np.log(log["throughput"].to_numpy() / truth.reward.ravel())
    assert abs(error.mean()) < 0.03
    assert 0.05 < error.std() < 0.3


def test_where_knobs_do_nothing_no_plan_gains():
    world = cells.simulate(30, days=2, policy="inert")
    assert world.log["tilt"].n_unique() > 5
    assert world.score(world.current.with_columns(tilt=14, alpha=1)).gain == 0
    assert world.best_plan().equals(world.current)


def test_in_the_country_turning_users_away_raises_the_mean():
    world = cells.simulate(60, days=1, policy="fixed", terrain="rural")
    score = world.score(world.current.with_columns(q_rx_lev_min=-120))
    assert score.gain > 0.08
    assert score.served < -0.04


def test_a_campaign_runs_while_the_network_drifts():
    world = cells.simulate(30, policy="campaign")
    usual = [world.truth.expect(world.truth.usual, 24 * day + EVENING).weight.sum() for day in (0, 7)]
    assert usual[1] < 0.93 * usual[0]


def test_neighbours_are_near_and_cross_bands(network):
    facts = network.facts.select("cell", "band", "x_km", "y_km")
    pairs = network.neighbours().join(facts, left_on="unit", right_on="cell")
    pairs = pairs.join(facts, left_on="neighbour", right_on="cell")
    apart = np.hypot(pairs["x_km"] - pairs["x_km_right"], pairs["y_km"] - pairs["y_km_right"])
    assert np.average(apart, weights=pairs["weight"]) < 0.8
    assert 0.2 < (pairs["band"] != pairs["band_right"]).mean() < 0.9


class TestBestPlan:
    @pytest.fixture(scope="class")
    @staticmethod
    def world():
        return cells.simulate(45, days=1, policy="habits", terrain="rural")

    @pytest.fixture(scope="class")
    @staticmethod
    def best(world):
        return world.best_plan()

    def test_it_gains_within_the_limits_and_without_shedding_users(self, world, best):
        score = world.score(best)
        assert score.gain > 0.2
        assert score.guardrail <= 0.02
        assert score.served >= -0.001
        for knob in KNOBS:
            assert set(best[knob.name]) <= set(knob.levels)
            assert (best[knob.name] - world.current[knob.name]).abs().max() <= (knob.max_change or np.inf)

    def test_no_nudge_of_a_knob_everywhere_beats_it(self, world, best):
        gain = world.score(best, [13, 20]).gain
        for knob, step in [("p0_pusch", 2), ("p0_pusch", -2), ("a2_threshold", 2), ("a2_threshold", -2)]:
            levels = KNOBS[Parameters._fields.index(knob)].levels
            nudged = best.with_columns((pl.col(knob) + step).clip(levels[0], levels[-1]))
            assert world.score(nudged, [13, 20]).gain < gain

    def test_it_differs_by_cell_and_by_hour(self, world, best):
        assert best["tilt"].n_unique() > 3
        night, noon = world.best_plan([4]), world.best_plan([12])
        assert world.score(night, [4]).gain > world.score(noon, [4]).gain
        assert world.score(noon, [12]).gain > world.score(night, [12]).gain

    def test_it_keeps_to_given_bounds(self, world):
        now = world.current
        plan = world.best_plan(low=now, high=now.with_columns(pl.col("p0_pusch") + 3, pl.col("a2_threshold") + 3))
        assert plan.drop("p0_pusch", "a2_threshold").equals(now.drop("p0_pusch", "a2_threshold"))
        assert (plan["p0_pusch"] - now["p0_pusch"]).is_between(0, 3).all()
        assert world.score(plan).gain > 0


@pytest.mark.parametrize("wrong", [{"policy": "habit"}, {"terrain": "moon"}, {"cells": 2}, {"days": 0}])
def test_bad_arguments_are_refused(wrong):
    with pytest.raises(InputError, match=str(*wrong.values())):
        cells.simulate(**{"cells": 6} | wrong)
