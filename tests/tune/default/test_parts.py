"""The default method's pieces, each beside a plain calculation."""

import numpy as np
from scipy.sparse import csr_array

from trimtab import tune
from trimtab.sim import synthetic
from trimtab.tune.default import evidence, panel, polynomial, signs
from trimtab.tune.default.network import Network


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


def test_a_polynomial_and_its_rises_match_the_sum_of_its_features(monkeypatch):
    monkeypatch.setattr(polynomial, "_ROWS_AT_ONCE", 4)
    rng, moved = np.random.default_rng(0), np.array([2, 3])
    features = np.array(
        [(a, b, c) for a in range(1, 6) for b in range(6) for c in range(3) if a != b and rng.random() < 0.6]
    )
    weights, context, columns, options = (
        rng.normal(size=shape).astype(np.float32) for shape in ((len(features), 4), (10, 3), (10, 6), (5, 6))
    )
    columns[:, 0] = options[:, 0] = 1

    def plain(at):
        return sum(
            np.outer(at[:, a] * at[:, b] * context[:, c], w) for (a, b, c), w in zip(features, weights, strict=True)
        )

    ends = [np.where(np.isin(np.arange(6), moved), option, columns) for option in options]
    drawn = polynomial.Polynomial.of(features, weights, context)
    for score, draws in ((drawn, slice(None)), (drawn.first_draw(), slice(1))):
        np.testing.assert_allclose(score(ends[0], columns), (plain(ends[0]) - plain(columns))[:, draws], atol=1e-4)
        np.testing.assert_allclose(
            score(columns[::-1], unit=np.arange(10)[::-1]), plain(columns)[::-1, draws], atol=1e-4
        )
        pairs, slopes = score.split(columns, moved)
        rises = polynomial.rise(slopes.of(np.arange(len(pairs))), pairs, options, ends[0], columns)
        expected = np.stack([plain(end) - plain(columns) for end in (ends[0], *ends)], axis=1)
        np.testing.assert_allclose(rises, expected[..., draws], atol=1e-4)


def test_a_network_on_a_grid_is_the_network_at_each_point():
    rng = np.random.default_rng(0)
    shapes = (3, 2, 8), (3, 4, 8), (3, 8, 2), (3, 1, 2), (5, 2), (5, 4), (7, 2)
    *parts, lines, context, steps = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    network, steps[0] = Network(*parts), 100
    np.testing.assert_allclose(
        network.on_grid(lines, context, steps), network(lines + steps[:, None], context), atol=1e-4
    )


def test_a_log_taken_in_batches_gives_nearly_the_plan_of_one_batch(monkeypatch):
    world = synthetic.simulate("smooth", units=200)
    whole = world.score(tune.run(world.log, world.spec)[1].table).gain
    monkeypatch.setattr(panel, "BATCH", 700)
    assert abs(world.score(tune.run(world.log, world.spec)[1].table).gain / whole - 1) < 0.05
