from itertools import product

import jax
import numpy as np
import pytest

from tests.tune.paper import twins
from trimtab.tune.planning.gradient.policy import Policy, actions, draw, log_bin_volume, log_probability
from trimtab.tune.planning.gradient.policy_gradient import Logged, log_propensities, logging_policy, surrogate

EVERY = np.array(list(product(range(5), np.linspace(10.05, 19.95, 100), [0, 40, 320], [0, 1], range(4))))


@pytest.fixture(scope="module")
def policy(model):
    return model.pipeline.optimiser.policy


def limits(study, units):
    return np.tile(study.spec.space.low, (units, 1)), np.tile(study.spec.space.high, (units, 1))


def chances(policy, study):
    return np.exp(log_probability(policy, np.tile(study.flat[0], (len(EVERY), 1)), actions(study.grid, EVERY)))


def test_probabilities_match_the_plain_twin_and_sum_to_one(policy, study):
    action = actions(study.grid, study.rows.settings[:20])
    expected = [twins.log_probability(policy, *row) for row in zip(study.flat[:20], *action, strict=True)]
    np.testing.assert_allclose(log_probability(policy, study.flat[:20], action), expected, atol=1e-3)
    assert chances(policy, study).sum() == pytest.approx(1, abs=1e-3)


def test_samples_follow_those_probabilities_and_stay_within_limits(policy, study):
    rng, (low, high) = np.random.default_rng(0), limits(study, 1)
    drawn = draw(policy, study.grid, study.flat[:1], (low, high), 20_000, rng)[:, 0]
    for knob in (0, 3):
        expected = np.bincount(EVERY[:, knob].astype(int), chances(policy, study))
        shares = np.bincount(np.rint(drawn[:, knob]).astype(int), minlength=len(expected)) / len(drawn)
        np.testing.assert_allclose(shares, expected, atol=0.015)
    low[0, 1], high[0, 1] = 11, 12
    power = draw(policy, study.grid, study.flat[:1], (low, high), 1000, rng)[:, 0, 1]
    assert ((power > 11) & (power < 12)).all()


def test_the_estimated_logging_density_is_near_the_true_one(study):
    apart = np.flatnonzero(study.held_out)
    action, context = actions(study.grid, study.rows.settings[apart]), study.examples.flat(apart)
    given = np.where(np.arange(len(apart)) < 5, 0.02, np.nan)
    found = log_propensities(logging_policy(study), context, action, study.grid, given)
    density = np.exp(found - log_bin_volume(study.grid))
    np.testing.assert_allclose(density[:5], 0.02, rtol=1e-5)
    assert np.median(density[5:]) == pytest.approx(1 / (5 * 10 * 3 * 2), rel=0.15)


def test_the_gradient_is_the_truncated_off_policy_gradient(study):
    rng, context, action = np.random.default_rng(0), study.flat[:16], actions(study.grid, study.rows.settings[:16])
    # A trained policy has tails that are too thin for the twin's finite differences.
    policy = Policy.random(context.shape[1], study.grid, 8, rng)
    policy = jax.tree.map(lambda leaf: leaf + rng.normal(0, 0.1, leaf.shape).astype(np.float32), policy)
    rows = list(zip(context, *action, strict=True))
    chance = np.array([twins.log_probability(policy, *row) for row in rows])
    ratio, reward = rng.uniform(0.1, 6, 16), rng.normal(size=16)
    batch = Logged(context, action, chance - np.log(ratio), reward, np.full(16, np.log(3)))
    found = jax.jit(jax.grad(surrogate))(policy, batch)

    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), policy)
    nudged = jax.tree.map(lambda leaf, way: leaf + 1e-7 * way, policy, direction)
    slope = (np.array([twins.log_probability(nudged, *row) for row in rows]) - chance) / 1e-7
    along = sum(np.sum(np.asarray(a) * b) for a, b in zip(*map(jax.tree.leaves, (found, direction)), strict=True))
    assert -along == pytest.approx(np.mean(np.minimum(ratio, 3) * reward * slope), rel=1e-3)
