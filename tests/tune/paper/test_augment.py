from dataclasses import replace

import numpy as np
import pytest

from tests.tune.paper import twins
from trimtab.tune.models.ensemble.augment import matching_space, uniform_settings
from trimtab.tune.models.ensemble.nearest import nearest_rows
from trimtab.tune.spec.method import Method


def test_each_twin_is_labelled_with_the_mean_of_its_ten_nearest_rows(study):
    training_set = replace(study, spec=study.spec.model_copy(update={"method": Method(history=2)})).training_set()
    assert training_set.positions.shape[:2] == ((~study.held_out).sum(), 2)
    np.testing.assert_array_equal(training_set.outcomes[:, 0], study.logged.outcomes[:, 0])
    logged, imagined = (matching_space(study.flat, training_set.positions[:, side]) for side in (0, 1))
    expected = training_set.outcomes[twins.nearest(logged, imagined[:200], 10), 0].mean(axis=1)
    np.testing.assert_allclose(training_set.outcomes[:200, 1], expected, atol=1e-5)


def test_twins_are_uniform_over_legal_settings(study):
    settings = uniform_settings(study.grid, 20_000, np.random.default_rng(0))
    assert study.spec.space.is_listed(settings).all()
    for knob, count in ((0, 5), (2, 3), (3, 2), (4, 4)):
        shares = np.unique(settings[:, knob], return_counts=True)[1] / len(settings)
        np.testing.assert_allclose(shares, np.full(count, 1 / count), atol=0.015)
    np.testing.assert_allclose(np.quantile(settings[:, 1], [0, 0.25, 1]), [10, 12.5, 20], atol=0.1)
    among = uniform_settings(replace(study.grid, profiles=settings[:3]), 100, np.random.default_rng(0))
    np.testing.assert_array_equal(np.unique(among, axis=0), np.unique(settings[:3], axis=0))


@pytest.mark.parametrize("run", ["single rows", "even", "ragged"])
def test_the_index_reaches_its_recall(run):
    rng = np.random.default_rng(0)
    blocks = {
        "single rows": np.arange(9000),
        "even": np.arange(9000) // 12,
        "ragged": np.cumsum(rng.random(9000) < 0.2),
    }
    block = blocks[run]
    points = (rng.normal(size=(9000, 12))[block] + 0.3 * rng.normal(size=(9000, 12))).astype(np.float32)
    queries = rng.normal(size=(400, 12)).astype(np.float32)
    found = nearest_rows(points, block, queries, 10, 0.97, rng)
    assert found.min() >= 0
    assert all(len(set(rows)) == 10 for rows in found)
    assert (found[:, :, None] == twins.nearest(points, queries, 10)[:, None]).any(axis=1).mean() >= 0.95


def test_many_equal_points_and_fewer_points_than_matches():
    rng = np.random.default_rng(0)
    points = rng.integers(0, 2, (5000, 1)).astype(np.float32)
    found = nearest_rows(points, np.arange(5000), points[:50], 10, 0.97, rng)
    assert (points[found, 0] == points[:50]).all()
    assert sorted(nearest_rows(points[:3], np.arange(3), points[:1], 10, 0.97, rng)[0]) == [0, 1, 2]
