"""The default method's pieces, each beside a plain calculation."""

import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array

from trimtab import tune
from trimtab.sim import synthetic
from trimtab.tune.models.additive import empirical_bayes, polynomial, sign_flip
from trimtab.tune.models.blend.inference import RowNetwork
from trimtab.tune.models.blend.network import GatedLayer, GatedNetwork, Perceptron
from trimtab.tune.models.panel import panel
from trimtab.tune.planning.multipliers import OptionTable, UnitMultipliers


def test_the_posterior_and_its_sites_match_the_textbook():
    rng = np.random.default_rng(0)
    rows, target, variance = rng.normal(size=(30, 4)), rng.normal(size=30), np.array([0.1, 1, 3, 0.5])
    fitted = empirical_bayes.posterior(rows.T @ rows, rows.T @ target, variance)
    covariance = np.linalg.inv(rows.T @ rows + np.diag(1 / variance))
    np.testing.assert_allclose(fitted.root.T @ fitted.root, covariance, rtol=1e-3)
    np.testing.assert_allclose(fitted.mean, covariance @ rows.T @ target, rtol=1e-3)
    others = np.linalg.inv(np.eye(30) + (rows[:, 1:] * variance[1:]) @ rows[:, 1:].T)
    said = empirical_bayes.sites(fitted, variance)
    np.testing.assert_allclose(
        [said.precision[0], said.moment[0]], rows[:, 0] @ others @ np.c_[rows[:, 0], target], rtol=1e-3
    )


def test_a_group_of_features_learns_its_prior_variance():
    rng = np.random.default_rng(0)
    group, truth = np.repeat([0, 1], 2000), np.array([4.0, 0.05])
    estimate = rng.normal(size=4000) * np.sqrt(truth[group] + 0.01)
    traits = csr_array(3.0 * np.eye(2)[group])
    shifts = empirical_bayes.learn_shifts(
        empirical_bayes.SiteParameters(np.full(4000, 100.0), 100 * estimate), np.zeros(4000), traits, np.zeros(2)
    )
    np.testing.assert_allclose(np.exp(3 * shifts), truth, rtol=0.1)


def test_the_sign_test_keeps_its_level_under_heavy_tails_and_finds_a_shift():
    rng, flips = np.random.default_rng(0), sign_flip.flips(60, 0)
    null = [sign_flip.p_value(rng.standard_t(2, (4, 60, 3)), flips) for _ in range(300)]
    assert 0.02 <= np.mean(np.array(null) <= 0.05) <= 0.08
    assert sign_flip.p_value([rng.normal(0.6, 1, (60, 3)), rng.normal(size=(60, 30))], flips) < 0.01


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
        np.testing.assert_allclose(
            score(columns[::-1], unit=np.arange(10)[::-1]), plain(columns)[::-1, draws], atol=1e-4
        )
        pairs, slopes = score.split(columns, moved)
        rises = polynomial.rise(slopes.of(np.arange(len(pairs))), pairs, options, columns)
        expected = np.stack([plain(end) - plain(columns) for end in (columns, *ends)], axis=1)
        np.testing.assert_allclose(rises, expected[..., draws], atol=1e-4)


def test_with_no_guards_an_option_costs_nothing_whatever_lies_in_memory():
    for units, options in np.ndindex(20, 6):
        no_guards = np.lib.stride_tricks.as_strided(np.full(9, np.nan, np.float32), (units, 0), (0, 0))
        values = np.ones((units, 1, options), np.float32)
        table = OptionTable(values[:, 0], values[:, 1:], np.empty((units, 0)))
        np.testing.assert_array_equal(UnitMultipliers(no_guards, np.empty(0)).cost(0, table), 0 * table.worth)


def test_benjamini_hochberg_matches_scipy():
    for p_values in np.random.default_rng(0).random((50, 12)) ** 4:
        assert (sign_flip.discoveries(p_values, 0.05) == (stats.false_discovery_control(p_values) <= 0.05)).all()


def test_the_network_and_its_gradient_match_a_plain_twin():
    rng, members, kinds, messages = np.random.default_rng(0), 2, 3, 2

    def normal(*shape):
        return rng.normal(0, 0.5, shape).astype(np.float32)

    layers = [GatedLayer(normal(members, inputs, 8), normal(members, 2, 8)) for inputs in (3, 4)]
    receiver, by_heard = Perceptron(layers, normal(members, 4, 2)), normal(members, kinds * messages, 8)
    network = GatedNetwork([0, 2], np.array([1, 2, 4]), np.array([0, 1]), receiver, None, by_heard)
    columns, context, options, weights = normal(5, 6), normal(5, 3), normal(7, 6), normal(5, 2)
    heard = normal(5, kinds, members, messages)

    def plain(row, member, inputs, its_heard):
        hidden, added = inputs[[1, 2, 4]].astype(float), its_heard.ravel() @ by_heard[member]
        for layer in layers:
            both = hidden @ layer.by_input[member] + context[row, :2] @ layer.by_context[member] + added
            hidden, added = both[:4] * (1 + np.tanh(both[4:])), 0
        return hidden @ receiver.readout[member]

    at_rows = RowNetwork(network, context, heard)
    predicted = at_rows.predict(columns, np.array([2, 3]), options)
    for row, option, member in np.ndindex(predicted.shape[:3]):
        inputs = np.where(np.isin(np.arange(6), [2, 3]), options[option - 1], columns[row]) if option else columns[row]
        expected = plain(row, member, inputs, heard[row, :, member])
        np.testing.assert_allclose(predicted[row, option, member], expected, atol=1e-4)
    gradient = at_rows.gradient(columns, weights)
    for row, kind, member, message in np.ndindex(heard.shape):
        step = 1e-5 * np.outer(np.arange(kinds) == kind, np.arange(messages) == message)
        up, down = (plain(row, member, columns[row], heard[row, :, member] + way * step) for way in (1, -1))
        np.testing.assert_allclose(gradient[row, kind, member, message], weights[row] @ (up - down) / 2e-5, atol=1e-4)


@pytest.mark.slow
def test_a_log_taken_in_batches_gives_nearly_the_plan_of_one_batch(monkeypatch):
    world = synthetic.simulate("smooth", units=200)
    whole = world.score(tune.run(world.log, world.spec)[1].table).gain
    monkeypatch.setattr(panel, "BATCH", 700)
    assert abs(world.score(tune.run(world.log, world.spec)[1].table).gain / whole - 1) < 0.05
