import numpy as np
import pytest
from scipy.optimize import minimize

from tests.track.planning import twin
from trimtab.track.models import arrays
from trimtab.track.models.estimation import fit_variances
from trimtab.track.models.fit import Structure
from trimtab.track.models.forecast import Forecast, rebound_response
from trimtab.track.planning import allocation_path, descent
from trimtab.track.planning.objectives import Problem, SquaredError
from trimtab.track.planning.request import Request

LAYOUT = Structure("dynamic", "probing", 3, 1, False)


def _choose(_, effect, noise, rebound, gap, cost):
    count = len(gap)
    carried, impulse_response = rebound_response(rebound, 0 * rebound, count)
    form, none, every = noise[None, None] * np.ones((1, count, 1, 1)), np.zeros((1, count)), np.ones(count, bool)
    edges = np.zeros((1, count, 0, 3)), *np.zeros((2, 1, 0)), np.zeros((1, 0, 3)), np.zeros(1)
    linear = none, effect[None], 0 * effect[None], carried[None], impulse_response[None]
    table, same = np.zeros((count, 1, 3)), np.eye(count, dtype=bool)
    request = Request(*[None] * len(Request._fields))._replace(free=every, leader=np.arange(count), held=table)
    loss, bank = SquaredError(gap, every * 1.0), np.zeros((1, 1))
    problem = Problem(
        loss, every, same, arrays.xp.ones_like(table), np.ones(1), table + cost[None, None], table[None], bank
    )
    return descent.choose(LAYOUT, Forecast(*linear, *edges, form, form), request, problem, bank)[:, 0]


def choose(*problem):
    return np.asarray(arrays.run(_choose, True, None, *problem))


def test_one_period_is_never_worse_than_a_fine_grid_even_where_the_loss_is_not_convex():
    rng, grid = np.random.default_rng(0), twin.adjacent_grid(3, 10_000)
    for _ in range(300):
        effect, noise, cost = rng.normal(size=3) * [1, 0, 1], rng.normal(size=(3, 3)) / 3, rng.random(3) * [0.2, 0, 0.2]
        noise, gap = noise + noise.T, rng.normal(size=1)
        shares = choose(effect[None], noise, np.zeros(2), gap, cost)
        best = ((grid @ effect - gap) ** 2 + ((grid @ noise) * grid).sum(axis=1) + grid @ cost).min()
        assert twin.expected_loss(shares, effect[None], noise, [], gap, cost) <= best + 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_a_day_with_rebound_is_within_a_thousandth_of_the_best_that_search_finds(seed):
    rng = np.random.default_rng(seed)
    effect, rebound = rng.uniform(0.5, 1.5, (12, 3)) * [1, 0, -1], np.array([0.3, 0.2])
    problem = effect, np.diag([0.06, 0.03, 0.04]), rebound, rng.normal(size=12), np.array([0.01, 0, 0.03])

    def loss(position):
        return twin.expected_loss(
            np.c_[np.maximum(position, 0), 1 - np.abs(position), np.maximum(-position, 0)], *problem
        )

    shares = choose(*problem)
    starts = [shares[:, 0] - shares[:, 2], *rng.uniform(-1, 1, (2, 12))]
    best = min(minimize(loss, start, bounds=[(-1, 1)] * 12).fun for start in starts)
    assert twin.expected_loss(shares, *problem) <= best + 1e-3 * loss(np.zeros(12))


def test_the_merit_order_fills_the_strongest_first_and_keeps_the_caps():
    effect = np.array([[0, -1.0, -2.0], [0, -4.0, -3.0]])
    start, step = map(
        np.asarray,
        allocation_path.merit_order(
            Structure("dynamic", "probing", 3, 0, False), np.tile([1, 0.75, 0.5], (2, 1)), effect
        ),
    )
    order = np.argsort(-start[:, :, 0].sum(axis=1))
    assert (start + step)[order].tolist() == [
        [[1, 0, 0], [0.25, 0.75, 0]],
        [[1, 0, 0], [0, 0.75, 0.25]],
        [[0.5, 0, 0.5], [0, 0.75, 0.25]],
        [[0, 0.5, 0.5], [0, 0.75, 0.25]],
    ]


def test_variances_are_recovered_from_a_series_with_gaps():
    rng, series = np.random.default_rng(0), np.zeros(20_000)
    for now in range(1, len(series)):
        series[now] = 0.8 * series[now - 1] + 1.2 * rng.normal()
    known = rng.random(len(series)) > 0.2
    fitted = fit_variances(
        series + rng.normal(size=len(series)), known, 24, np.array([0, -1 / np.log(0.8)]), np.zeros(2)
    )
    np.testing.assert_allclose(fitted, [1, 4], rtol=0.1)
