import itertools
from dataclasses import replace

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.tune.data.log import Fleet
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.rollout.perturbations import draw_perturbations
from trimtab.tune.spec.schema import load_spec

TIMERS = [0, 40, 64, 80, 256]


def make(knobs, current, facts=None, profiles=None, **more):
    spec = load_spec({"unit": "cell", "time": "t", "reward": {"column": "r"}, "knobs": knobs, **more})
    if profiles is not None:
        spec._loaded = replace(spec._loaded, space=replace(spec.space, profiles=np.array(profiles, float)))
    units = [f"c{number}" for number in range(len(current))]
    return spec, Fleet(units, pl.DataFrame({"cell": units, **(facts or {})}), np.array(current, float), None)


@st.composite
def fleets(draw):
    """Every kind of knob and limit at once, with current values that are sometimes unknown or not legal."""
    rng, size = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(1, 12))
    knobs = {
        "tilt": {"min": 0, "max": 1, "step": 0.1, "max_change": draw(st.sampled_from([None, 0, 0.1, 0.3]))},
        "timer": {"values": TIMERS, "max_change": draw(st.sampled_from([None, 24, 100]))},
        "power": {"min": -1, "max": 1, "max_change": draw(st.sampled_from([None, 0.5]))},
        "mode": {"choices": ["a", "b", "c"]},
    }
    knobs["tilt"]["max_column"] = draw(st.sampled_from([None, "top"]))
    for knob in knobs.values():
        knob["shared_by"] = draw(st.sampled_from([None, None, "site", "mast"]))
    grid = np.array(list(itertools.product([0.2, 0.3, 0.5], [40, 64], [0, 0.25], [0, 1])))
    facts = {name: rng.choice(["x", "y", "z", None], size).tolist() for name in ("site", "mast")}
    facts = {name: pl.Series(values, dtype=pl.String) for name, values in facts.items()}
    facts["top"] = pl.Series(rng.choice([0.25, 0.7, 2.0, np.nan], size), nan_to_null=True)
    current = grid[rng.integers(draw(st.sampled_from([1, len(grid)])), size=size)]
    odd = rng.random(current.shape) < draw(st.sampled_from([0, 0.1]))
    current = np.where(
        odd, np.array([[0.25, 50, 1.2, np.nan], [3, np.nan, 9, np.nan]])[rng.integers(2, size=size)], current
    )
    profiles = grid[rng.random(len(grid)) < 0.7] if draw(st.booleans()) else None
    more = {"frozen": draw(st.sampled_from([[], ["C0"]])), "max_changes": draw(st.sampled_from([None, 0, 2, 5]))}
    return *make(knobs, current, facts, profiles, **more), rng


def assert_loadable(spec, fleet, plan, together=True):
    """The rules again, one unit at a time."""
    changed = [not np.array_equal(new, old, equal_nan=True) for new, old in zip(plan, fleet.current, strict=True)]
    for unit in np.flatnonzero(changed):
        (tilt, timer, power, mode), top = plan[unit], fleet.facts["top"][int(unit)]
        assert tilt in [step / 10 for step in range(11)] and timer in TIMERS and -1 <= power <= 1 and mode in (0, 1, 2)
        assert not (spec.frozen and unit == 0)
        assert not spec.knobs["tilt"].max_column or tilt <= (fleet.current[unit, 0] if top is None else top)
        assert spec.space.profiles is None or plan[unit].tolist() in spec.space.profiles.tolist()
        for index, knob in enumerate(spec.knobs.values()):
            moved = abs(plan[unit, index] - fleet.current[unit, index])
            assert moved <= (np.inf if knob.max_change is None else knob.max_change + 1e-9)
            if together and moved and knob.shared_by and (group := fleet.facts[knob.shared_by][int(unit)]):
                assert set(plan[(fleet.facts[knob.shared_by] == group).fill_null(False), index]) == {plan[unit, index]}
    assert not together or spec.max_changes is None or sum(changed) <= spec.max_changes


@settings(max_examples=300)
@given(fleets())
def test_rounded_and_finished_settings_are_legal(case):
    spec, fleet, rng = case
    allowed = Allowed(spec, fleet)
    wishes = fleet.current + rng.normal(size=(2, *fleet.current.shape)) * [0.4, 60, 1, 1] * (
        rng.random((2, 1, 4)) < 0.7
    )
    rounded = allowed.round(wishes)
    assert np.array_equal(allowed.round(rounded), rounded, equal_nan=True)
    for each in rounded:
        assert_loadable(spec, fleet, each, together=False)
    plan = allowed.finish(wishes[0], rng.random(len(fleet.units)))
    assert_loadable(spec, fleet, plan)
    assert allowed.is_legal(np.stack([plan, fleet.current])).all()


@settings(max_examples=200)
@given(fleets(), st.sampled_from([0.3, 1]), st.sampled_from([0.1, 0.5]))
def test_every_night_of_exploring_is_legal(case, share, step):
    spec, fleet, rng = case
    reach = np.array([np.inf if knob.max_change is None else knob.max_change for knob in spec.knobs.values()])
    drawn = draw_perturbations(Allowed(spec, fleet), reach, 4, share, step, None, rng)
    for night in drawn.settings:
        plan = fleet.current.copy()
        plan[drawn.explored] = night
        assert_loadable(spec, fleet, plan)
    assert (np.abs(np.diff(drawn.settings, axis=0)) <= reach + 1e-9).all()
    assert ((drawn.propensity > 0) & (drawn.propensity <= 1)).all()


def test_rounding_finds_the_nearest_value_within_the_limits():
    knobs = {
        "timer": {"values": TIMERS, "max_change": 45},
        "tilt": {"min": 0, "max": 12, "step": 1, "max_column": "top"},
    }
    allowed = Allowed(*make(knobs, [[40, 4], [40, 4], [256, 4.5]], {"top": [12.0, 5.5, 12.0]}))
    assert allowed.round(np.array([[55, 7.4], [900, 11], [0, 4.4]])).tolist() == [[64, 7], [80, 5], [256, 4]]
    assert allowed.is_legal(np.array([[50, 4], [40, 6], [256, 4.5]])).tolist() == [False, False, True]


def test_units_that_cannot_move_say_why():
    knobs = {"tilt": {"min": 0, "max": 12, "step": 1, "max_change": 2}}
    spec, fleet = make(
        knobs, [[1], [1], [np.nan], [20], [13]], {"band": list("abaaa")}, frozen=["c0"], frozen_where="band == 'B'"
    )
    allowed = Allowed(spec, fleet)
    assert [(reason or "")[:8] for reason in allowed.pinned_reason] == [
        "frozen b",
        "frozen b",
        "its curr",
        "no legal",
        "",
    ]
    assert allowed.round(np.zeros((5, 1)))[4] == 11


def test_a_site_takes_its_median_wish_and_the_cap_keeps_the_most_valuable():
    knobs, facts = {"tilt": {"min": 0, "max": 12, "step": 1, "shared_by": "site"}}, {"site": list("xxxyz")}
    wishes, gain = np.array([[9], [6], [5], [1], [2]]), np.array([3, 3, 3, 1, 9])
    plans = [Allowed(*make(knobs, [[5]] * 5, facts, max_changes=cap)).finish(wishes, gain) for cap in (None, 4, 2)]
    assert [plan.ravel().tolist() for plan in plans] == [[6, 6, 6, 1, 2], [6, 6, 6, 5, 2], [5, 5, 5, 1, 2]]
