import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.errors import InputError
from trimtab.tune.data.log import Fleet
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.rollout.perturbations import draw_perturbations
from trimtab.tune.spec.schema import load_spec

TIMERS = [0, 40, 64, 80, 256]


def total(plan, facts, unit, knob, by):
    return plan[(facts[by] == facts[by][unit]).to_numpy() == 1, knob].sum() if facts[by][unit] else plan[unit, knob]


# Each constraint, with its twin for one unit.
RULES = {
    "timer >= 100 * tilt + 10": lambda plan, facts, unit: plan[unit, 1] >= 100 * plan[unit, 0] + 10,
    "mode != 'b' or tilt <= top": lambda plan, facts, unit: (
        plan[unit, 3] != 1 or plan[unit, 0] <= (facts["top"][unit] or -1)
    ),
    "mode != 'c' or hour < 6": lambda plan, facts, unit: plan[unit, 3] != 2,
    "sum(power, by=site) <= 0.75": lambda plan, facts, unit: total(plan, facts, unit, 2, "site") <= 0.75 + 1e-9,
    "sum(tilt, by=mast) >= 2 * tilt": lambda plan, facts, unit: (
        total(plan, facts, unit, 0, "mast") >= 2 * plan[unit, 0] - 1e-9
    ),
}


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
    more["max_knobs"] = draw(st.sampled_from([None, None, 1, 2]))
    more["constraints"] = draw(st.lists(st.sampled_from(list(RULES)), max_size=3, unique=True))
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
    for unit, twin in itertools.product(range(len(plan)) if together else (), map(RULES.get, spec.constraints)):
        assert twin(plan, fleet.facts, unit) or not (changed[unit] or twin(fleet.current, fleet.facts, unit))
    assert not together or (plan != fleet.current)[changed].sum(axis=1).max(initial=0) <= (spec.max_knobs or 4)
    assert not together or spec.max_changes is None or sum(changed) <= spec.max_changes


@settings(max_examples=120)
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
    taken = (rng.random(len(plan)) < 0.5)[allowed.bundles(plan)]
    assert_loadable(spec, fleet, np.where(taken[:, None], plan, fleet.current))


@settings(max_examples=60)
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
    assert not ((drawn.propensity <= 0) | (drawn.propensity > 1)).any()
    assert (np.diff(drawn.settings, axis=0) != 0).sum(axis=2).max(initial=0) <= (spec.max_knobs or 4)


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


RANGE = {"min": 0, "max": 10, "step": 1}


def test_a_wish_is_cut_back_to_what_the_constraints_allow():
    allowed = Allowed(*make({"a": RANGE, "b": RANGE}, [[5, 2], [5, 2], [1, 5], [1, 5]], constraints="a >= b + 2"))
    plan = allowed.finish(np.array([[5, 6], [9, 6], [2, 5], [8, 5]]), np.ones(4))
    assert plan.tolist() == [[5, 3], [9, 6], [1, 5], [8, 5]]
    allowed = Allowed(*make({"a": RANGE, "b": RANGE}, [[5, 2]], max_knobs=1))
    assert allowed.finish(np.array([[6, 9]]), np.ones(1)).tolist() == [[5, 9]]


def test_a_radio_gives_its_power_to_the_cell_that_gains_most():
    facts = {"radio": list("xxxyy")}
    allowed = Allowed(*make({"power": RANGE}, [[3]] * 5, facts, constraints="sum(power, by=radio) <= 10"))
    plan = allowed.finish(np.array([[6], [6], [1], [5], [4]]), np.array([1, 9, 0, 1, 1]))
    assert plan[:3].sum() == 10 and plan[1] >= plan[0] and plan[2:].ravel().tolist() == [1, 5, 4]
    assert len(set(allowed.bundles(plan)[[1, 2]])) == 1 and len(set(allowed.bundles(plan)[3:])) == 2


@pytest.mark.parametrize(
    ("hours", "asleep"), [((4, 5), [1, 1]), ((6,), [0, 0]), ([*range(3, 24), 0, 1, 2], [0, 0]), ((12,), [0, 1])]
)
def test_sleep_runs_only_at_night_and_ends_at_dawn(hours, asleep):
    spec, fleet = make({"sleep": {"choices": ["off", "on"]}}, [[0], [1]], constraints="sleep == 'off' or hour < 6")
    assert (
        Allowed(spec, replace(fleet, hours=tuple(hours))).finish(np.ones((2, 1)), np.ones(2))[:, 0].tolist() == asleep
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("height > 3", "no knob"),
        ("m == 'of'", "no choice"),
        ("m > 0", "compare"),
        ("sum(a) < 3", "by=radio"),
        ("a", "condition"),
    ],
)
def test_a_constraint_that_could_not_bind_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        make({"a": RANGE, "m": {"choices": ["off", "on"]}}, [[0, 0]], constraints=[text])
