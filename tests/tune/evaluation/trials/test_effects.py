from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtri

from trimtab.tune.data.log import Neighbours
from trimtab.tune.evaluation.trials.arms import cluster, draw_arms, exposure
from trimtab.tune.evaluation.trials.effects import LEVEL, Totals, TrialDesign, level_on_day, mean_effect, total_effect


def grid(side):
    index = np.arange(side * side).reshape(side, side)
    one = np.concatenate([index[1:].ravel(), index[:, 1:].ravel()])
    other = np.concatenate([index[:-1].ravel(), index[:, :-1].ravel()])
    return Neighbours(np.append(one, other), np.append(other, one), np.ones(2 * len(one)))


def grid_design(rng, side=20):
    pairs = grid(side)
    clusters = cluster(np.arange(side * side), pairs, side)
    planned = draw_arms(np.bincount(clusters), 0.5, rng)[clusters]
    return TrialDesign(planned, exposure(planned, pairs), clusters), pairs


def test_neighbours_and_bundles_stay_in_one_arm():
    design, pairs = grid_design(np.random.default_rng(0))
    assert np.mean(design.planned[pairs.unit] == design.planned[pairs.neighbour]) > 0.85
    assert design.planned.mean() == pytest.approx(0.5, abs=0.06)
    bundle = np.arange(400) // 4
    assert (np.ptp(cluster(bundle, pairs, 20).reshape(-1, 4), axis=1) == 0).all()


@pytest.mark.parametrize("share", [0.2, 0.5, 0.7])
def test_every_cluster_has_the_same_chance(share):
    rng = np.random.default_rng(0)
    chances = np.mean([draw_arms(np.arange(21.0), share, rng) for _ in range(1500)], axis=0)
    assert chances == pytest.approx(np.full(21, round(share * 21) / 21), abs=0.07)


def test_what_one_arm_takes_from_the_other_is_no_gain_and_no_loss():
    design, pairs = grid_design(np.random.default_rng(0))
    users, taken = np.ones(400), 1 + 0.3 * (design.planned - design.exposure)
    assert mean_effect(design, Totals(users, users), Totals(taken, users)).value == pytest.approx(0, abs=1e-6)
    blind = replace(design, exposure=design.planned.astype(float))
    assert mean_effect(blind, Totals(users, users), Totals(taken, users)).value > 0.04
    handed = users + 0.1 * np.bincount(pairs.unit, 1.0 * design.planned[pairs.neighbour] - design.planned[pairs.unit])
    assert total_effect(design, users, handed).value == pytest.approx(0, abs=1e-6)
    assert total_effect(design, users, handed - 0.05 * design.planned).value == pytest.approx(-0.05)


def test_the_looks_of_two_years_together_keep_the_level():
    days = np.arange(1, 731)
    scores = np.random.default_rng(0).standard_normal((10_000, len(days)), np.float32).cumsum(axis=1) / np.sqrt(days)
    errs = (np.abs(scores) > -ndtri([level_on_day(day) / 2 for day in days])).any(axis=1)
    assert errs.mean() == pytest.approx(LEVEL, abs=3 * np.sqrt(LEVEL / len(errs)))


def test_daily_looks_at_200_trials_with_no_effect_rarely_show_a_gain():
    """Units of very unequal size, with lasting shifts that whole clusters share, and three weeks of looks."""
    rng, alarms, naive = np.random.default_rng(0), 0, 0
    clusters = np.arange(96) // 4
    for _ in range(200):
        weight, level = np.exp(rng.normal(size=(2, 96)) * [[0.8], [0.4]])
        planned = draw_arms(np.bincount(clusters, weight * level), 0.5, rng)[clusters]
        days = level * np.exp(
            0.1 * rng.normal(size=(28, 96)) + 0.01 * rng.normal(size=(28, 24)).cumsum(axis=0)[:, clusters]
        )
        design, before = TrialDesign(planned, planned * 1.0, clusters), Totals(weight * days[:7].mean(axis=0), weight)
        effects = [
            mean_effect(design, before, Totals(weight * days[7:day].mean(axis=0), weight)) for day in range(8, 29)
        ]
        alarms += any(effect.interval(level_on_day(day)).low > 0 for day, effect in enumerate(effects, 1))
        naive += any(effect.interval(2 * LEVEL).low > 0 for effect in effects)
    assert alarms <= 10 < naive


def test_no_interval_takes_a_positive_measure_below_zero():
    planned, ones = np.arange(4) < 2, np.ones(4)
    design = TrialDesign(planned, planned * 1.0, np.arange(4))
    effect = mean_effect(design, Totals(ones, ones), Totals(np.array([0.1, 1.5, 1, 2]), ones))
    assert effect.interval(0.05).low == -1 and effect.scaled(-1).interval(0.05).high == 1
