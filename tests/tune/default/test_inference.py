"""Designs in which a naive fit credits the wrong cause, or misses a true one."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from trimtab import tune

START = np.datetime64("2026-01-05T00:00", "ms")


def daily(**columns):
    units, days = np.broadcast_shapes(*map(np.shape, columns.values()))
    index = {
        "unit": np.arange(units).repeat(days).astype(str),
        "time": np.tile(START + np.arange(days).astype("timedelta64[D]"), units),
    }
    return pl.DataFrame(index | {name: np.broadcast_to(each, (units, days)).ravel() for name, each in columns.items()})


def plan_for(log, counters, values=(0, 1), **keys):
    spec = {"unit": "unit", "time": "time", "reward": {"column": "energy", "goal": "min"}, "counters": counters}
    spec |= {"knobs": {"saver": {"values": list(values)}}, "method": {"families": ["additive"]}}
    return tune.run(log, spec | keys)[1]


def follows_load(seed, load, lapses, saving, levels=2):
    rng, shape = np.random.default_rng(seed), (30, 40)
    load = {
        "uniform": rng.uniform(0.05, 0.9, shape),
        "skewed": rng.lognormal(-1, 0.4, shape),
        "normal": rng.normal(0.5, 0.1, shape),
    }[load]
    cuts = np.quantile(load, np.linspace(0, 0.6, levels + 1)[1:-1])
    saver = levels - 1 - np.searchsorted(cuts, load + rng.normal(0, 0.15 * load.std(), shape))
    saver = np.where(rng.random(shape) < lapses, rng.integers(0, levels, shape), saver)
    energy = rng.lognormal(3, 0.2, (30, 1)) * (1 + load**2) * (1 - saving * saver) * rng.lognormal(0, 0.03, shape)
    return daily(load=load, saver=saver, energy=energy)


@pytest.mark.parametrize(
    ("load", "lapses", "levels"), [*product(("uniform", "skewed", "normal"), (0, 0.2), (2,)), ("skewed", 0, 4)]
)
def test_a_knob_that_follows_the_load_takes_no_credit_for_it(load, lapses, levels):
    summary = plan_for(follows_load(0, load, lapses, 0, levels), ["load"], range(levels)).summary
    assert summary["gain_low"] <= 0 and any("seem to follow load" in note for note in summary["notes"])


def test_its_true_saving_is_found_where_the_rule_was_not_always_followed():
    plan = plan_for(follows_load(0, "uniform", 0.2, 0.1), ["load"])
    assert (plan.table["saver"] == 1).all()
    assert plan.summary["own_gain"] == pytest.approx(0.1, abs=0.015)


def test_a_rule_with_no_exception_says_nothing_of_the_other_loads():
    summary = plan_for(follows_load(0, "uniform", 0, 0.1), ["load"]).summary
    assert summary["changed"] == 0 and any("saver is set by load" in note for note in summary["notes"])


def mediated(seed, shift, noise):
    rng, shape = np.random.default_rng(seed), (30, 40)
    saver = rng.integers(0, 2, shape)
    errors = {"normal": rng.normal(size=shape), "heavy": rng.standard_t(4, shape), "skewed": rng.gamma(4, 0.5, shape)}[
        noise
    ]
    power = np.exp(rng.normal(0, 0.3, (30, 1)) + 0.1 * (errors - shift * saver))
    return daily(power=power, saver=saver, energy=power * rng.lognormal(0, 0.01, shape))


@pytest.mark.parametrize(("shift", "noise"), [*product((0.7, 2, 6), ("normal", "heavy", "skewed"))])
def test_a_counter_that_the_knob_moves_does_not_explain_its_saving_away(shift, noise):
    summary = plan_for(mediated(0, shift, noise), ["power"]).summary
    assert summary["own_gain"] == pytest.approx(1 - np.exp(-0.1 * shift), abs=0.025)


def test_the_spec_overrules_a_role():
    assert plan_for(mediated(0, 0.7, "normal"), ["power"], counter_roles={"power": "cause"}).summary["changed"] == 0
    assert plan_for(follows_load(0, "uniform", 0.2, 0), ["load"], counter_roles={"load": "effect"}).summary["changed"]


def same_days(seed, saver, saving):
    rng, weather = np.random.default_rng(seed), np.zeros(len(saver))
    for day in range(1, len(saver)):
        weather[day] = 0.8 * weather[day - 1] + rng.normal(0, 0.05)
    shape = (12, len(saver))
    energy = rng.lognormal(3, 0.3, (12, 1)) * np.exp(weather) * (1 - saving * saver) * rng.lognormal(0, 0.04, shape)
    return daily(saver=saver, indoor=22 + saver + rng.normal(0, 0.1, shape), energy=energy)


def test_a_trial_on_alternating_days_is_valid_although_a_counter_measures_the_knob():
    plan = plan_for(same_days(0, np.arange(47) // 2 % 2 ^ 1, 0.2), ["indoor"])
    assert (plan.table["saver"] == 1).all() and plan.summary["gain_low"] < 0.2 < plan.summary["gain_high"] < 0.3


@pytest.mark.parametrize(
    "saver", [np.arange(48) // 2 % 2, np.arange(48) // 24], ids=["alternating", "before and after"]
)
def test_the_weather_does_not_pass_for_a_knob_that_all_units_share(saver):
    assert sum(plan_for(same_days(seed, saver, 0), ["indoor"]).summary["changed"] > 0 for seed in range(12)) <= 1


def test_a_nested_sweep_of_one_unit_shows_its_outer_knob():
    users, cores, link = np.array(list(product((2, 3, 4, 6), range(6, 0, -1), range(6, 0, -1)))).repeat(2, axis=0).T
    rate = np.minimum(cores, link) / users * np.random.default_rng(0).lognormal(0, 0.02, len(users))
    log = pl.DataFrame(
        {
            "time": START + np.arange(len(rate)) * np.timedelta64(30, "s"),
            "users": users,
            "cores": cores,
            "link": link,
            "rate": rate,
        }
    )
    knobs = {name: {"min": 1, "max": 6, "step": 1} for name in ("cores", "link")}
    spec = {"time": "time", "counters": ["users"], "reward": {"column": "rate"}, "knobs": knobs}
    assert min(tune.run(log, spec)[1].table.select(*knobs).row(0)) >= 5


def test_idle_knobs_among_fifty_stay():
    rng = np.random.default_rng(0)
    knobs = {f"k{number}": rng.integers(0, 11, (60, 30)) for number in range(50)}
    log = daily(
        **knobs, energy=np.exp(0.01 * (knobs["k0"] - 7) ** 2 + 0.02 * knobs["k1"] + rng.normal(0, 0.05, (60, 30)))
    )
    plan = plan_for(log, [], knobs={name: {"min": 0, "max": 10, "step": 1} for name in knobs})
    assert set(plan.explanation["knob"]) == {"k0", "k1"}


def test_a_guardrail_holds_in_the_hours_that_the_reward_leaves_out():
    rng, hour = np.random.default_rng(0), np.arange(240)
    saver, busy = rng.integers(0, 2, (30, 240)), hour % 24 >= 7
    speed, energy = (level * rng.lognormal(0, 0.05, saver.shape) for level in (1 - 0.4 * saver * busy, 1 - 0.3 * saver))
    saver[:, -1] = 0
    log = daily(saver=saver, speed=speed, energy=energy).with_columns(
        time=np.tile(START + hour.astype("timedelta64[h]"), 30)
    )
    keys = {"rows": {"hours": [0, 1, 2, 3]}}
    assert plan_for(log, [], **keys).summary["changed"] == 30
    assert plan_for(log, [], **keys, guardrails={"speed": {"goal": "max", "tolerance": 0.03}}).summary["changed"] == 0
