"""The default method's pieces, each beside a plain calculation."""

import numpy as np
from scipy.sparse import csr_array

from trimtab import tune
from trimtab.planner.default import evidence, panel, signs
from trimtab.sim import synthetic


def test_the_posterior_and_its_sites_match_the_textbook():
    rng = np.random.default_rng(0)
    rows, target, variance = rng.normal(size=(30, 4)), rng.normal(size=30), np.array([0.1, 1, 3, 0.5])
    fitted = evidence.posterior(rows.T @ rows, rows.T @ target, variance)
    covariance = np.linalg.inv(rows.T @ rows + np.diag(1 / variance))
    np.testing.assert_allclose(fitted.root.T @ fitted.root, covariance, rtol=1e-3)
    np.testing.assert_allclose(fitted.mean, covariance @ rows.T @ target, rtol=1e-3)
    others = np.linalg.inv(np.eye(30) + (rows[:, 1:] * variance[1:]) @ rows[:, 1:].T)
    said = evidence.sites(fitted, variance)
    np.testing.assert_allclose(
        [said.precision[0], said.moment[0]], rows[:, 0] @ others @ np.c_[rows[:, 0], target], rtol=1e-3
    )


def test_a_group_of_features_learns_its_prior_variance():
    rng = np.random.default_rng(0)
    group, truth = np.repeat([0, 1], 2000), np.array([4.0, 0.05])
    estimate = rng.normal(size=4000) * np.sqrt(truth[group] + 0.01)
    traits = csr_array(3.0 * np.eye(2)[group])
    shifts = evidence.learn_shifts(
        evidence.Sites(np.full(4000, 100.0), 100 * estimate), np.zeros(4000), traits, np.zeros(2)
    )
    np.testing.assert_allclose(np.exp(3 * shifts), truth, rtol=0.1)


def test_the_sign_test_keeps_its_level_under_heavy_tails_and_finds_a_shift():
    rng, flips = np.random.default_rng(0), signs.flips(60, 0)
    null = [signs.chance(rng.standard_t(2, (4, 60, 3)), flips) for _ in range(300)]
    assert 0.02 <= np.mean(np.array(null) <= 0.05) <= 0.08
    assert signs.chance([rng.normal(0.6, 1, (60, 3)), rng.normal(size=(60, 30))], flips) < 0.01


def test_a_log_taken_in_batches_gives_nearly_the_plan_of_one_batch(monkeypatch):
    world = synthetic.simulate("smooth", units=200)
    whole = world.score(tune.run(world.log, world.spec)[1].table).gain
    monkeypatch.setattr(panel, "BATCH", 700)
    assert abs(world.score(tune.run(world.log, world.spec)[1].table).gain / whole - 1) < 0.05
