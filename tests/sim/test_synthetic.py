"""Synthetic fleets and the logging policies."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from trimtab.sim import synthetic

NOON = np.array([12])


def history(world):
    return np.stack([day.settings[0] for day in world.days])


def surface(world):
    """The log reward of the first unit over the first two knobs."""
    first, second = (knob.levels for knob in world.truth.knobs[:2])
    settings = history(world)[-1]
    values = []
    for pair in product(first, second):
        settings[0, :2] = pair
        values.append(world.truth.expect(settings, NOON).reward[0, 0])
    return np.log(values).reshape(len(first), len(second))


@pytest.mark.parametrize("form", synthetic.FORMS)
def test_the_best_plan_is_the_best_of_all_settings(form):
    world = synthetic.simulate(form, units=20, days=2, knobs=2)
    every = [world.score(np.array(pair), [12]).unit_gains for pair in product(*(k.levels for k in world.truth.knobs))]
    assert world.score(world.best_plan(), [12]).unit_gains == pytest.approx(np.max(every, axis=0))


def test_knobs_with_no_effect_keep_their_values_and_the_others_follow_the_facts():
    world = synthetic.simulate("smooth", units=400, days=1)
    best = world.best_plan()
    assert best.select("knob_7", "knob_8").equals(world.current.select("knob_7", "knob_8"))
    assert max(abs(np.corrcoef(best[name], world.truth.facts["age"])[0, 1]) for name in best.columns[1:7]) > 0.4


def test_the_forms_have_their_shapes():
    shapes = {form: surface(synthetic.simulate(form, units=1, days=1, knobs=2)) for form in synthetic.FORMS}
    bends = {form: np.abs(np.diff(shape[:, 0], 2)) for form, shape in shapes.items()}
    assert np.ptp(shapes["none"]) == 0
    assert np.ptp(bends["smooth"]) < 1e-6
    assert bends["lopsided"].max() > 10 * bends["lopsided"].min()
    assert bends["saturating"].max() > 10 * bends["saturating"].min()
    assert (bends["thresholds"] > 1e-6).sum() == 2
    for form, shape in shapes.items():
        assert (np.abs(np.diff(np.diff(shape, axis=0), axis=1)).max() > 1e-4) == (form == "clashing")


def test_the_cliff_starts_where_the_log_ends():
    world = synthetic.simulate("cliff", policy="random", days=3)
    edge = world.log["knob_1"].max()
    assert world.score(world.current.with_columns(knob_1=edge)).gain > 0
    assert world.score(world.current.with_columns(knob_1=edge + 1)).gain < -0.05


def test_counters_follow_the_knobs():
    world = synthetic.simulate(units=50, days=1)
    days = [next(world.run(plan).daily_logs(first=1)) for plan in (None, world.best_plan())]
    assert days[1]["quality"].mean() > days[0]["quality"].mean() + 0.1
    assert days[1]["users"].equals(days[0]["users"])


@pytest.mark.parametrize(
    ("policy", "least", "most"), [("random", 0.8, 1), ("habits", 0.5, 0.9), ("rare", 0.02, 0.08), ("fixed", 0, 0)]
)
def test_how_often_each_policy_changes_a_value(policy, least, most):
    settings = history(synthetic.simulate(policy=policy))
    assert least <= (settings[1:] != settings[:-1]).mean() <= most


def test_habits_tie_settings_to_a_reward_that_they_do_not_cause():
    def strongest_link(policy):
        log = synthetic.simulate("none", policy=policy).log.group_by("unit").agg(pl.col("^knob_.*$", "reward").mean())
        return np.abs(np.corrcoef(log.drop("unit").to_numpy().T)[-1, :-1]).max()

    assert strongest_link("habits") > 0.4
    assert strongest_link("random") < 0.2


def test_a_campaign_walks_knobs_up_while_the_reward_drifts():
    world = synthetic.simulate("none", policy="campaign")
    settings, days = history(world), list(world.daily_logs())
    assert (settings[-1].mean(axis=0) > settings[0].mean(axis=0) + 1).all()
    assert pl.concat(days[-3:])["reward"].mean() > 1.04 * pl.concat(days[:3])["reward"].mean()
