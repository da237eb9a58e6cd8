import numpy as np
import pytest
from scipy.interpolate import BSpline

from tests.track.planning import twin
from tests.track.worlds import World
from trimtab.track.models import additive, features, noise


def values_of(tracker, covariates):
    return additive.additive_values(tracker.setup.model, features.contexts(tracker.setup.calendar, covariates))


def test_the_splines_are_cubic_b_splines_and_features_stay_within_one():
    at = np.linspace(-2, 2, 41)
    np.testing.assert_allclose(features.cubic_spline(at), BSpline.basis_element(np.arange(-2, 3))(at), atol=1e-12)
    values = values_of(World().tracker("paper"), np.linspace(-100, 100, 9000)[:, None])
    assert values.min() >= -1e-12
    assert values.max() <= 1


def test_the_compiled_steps_are_ridge_regression_and_the_optimistic_choice():
    covariance = np.diag([0.024, 0.016, 0.021, 0.03]) ** 2
    method = {"noise_covariance": covariance.tolist(), "bound": 1.35, "noise_spread": 0.02, "optimism": 0.002}
    world = World(
        effect=[(0.1, 0, -0.05, -0.1)], tariffs=["Low", "Normal", "High", "Peak"], method=method, max_dear_time=1.0
    )
    tracker = world.tracker("paper", compiled=True)
    contexts = values_of(tracker, world.periods.select("temperature").to_numpy())
    design = np.pad(contexts, ((0, 0), (0, 3)))
    for now in range(world.start, world.start + 40):
        theta, gram = twin.ridge(design[:now], world.load[:now, 0], 0.01)
        wanted = twin.optimistic_choice(
            contexts[now], 1, theta, gram, now + 1, world.target[now], covariance, 0.02, 1.35, 0.01, 0.05, 0.002
        )
        decision = tracker.decide(world.ahead(1))
        np.testing.assert_allclose(decision.select(world.spec["tariffs"]).row(0), wanted, atol=1e-9)
        design[now, -3:] = np.delete(wanted, 1)
        assert decision["expected"][0] == pytest.approx(np.clip(design[now] @ theta, 0, 1.35), abs=1e-8)
        tracker.observe(world.send(decision))
    assert len(np.unique(design[:, -3:], axis=0)) > 10


def test_least_squares_recovers_the_noise_covariance():
    rng = np.random.default_rng(0)
    true = np.array([[4.0, 1.0], [1.0, 2.0]])
    shares = twin.adjacent_grid(2, 2)[rng.integers(3, size=60_000)]
    residuals = (shares * rng.multivariate_normal([0, 0], true, len(shares))).sum(axis=1)
    np.testing.assert_allclose(noise.matrix(noise.least_squares(shares, residuals), 2), true, atol=0.15)


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_a_tracker_learns_that_a_tariff_is_noisy(preset):
    world, rng = World(method={"opening": 480}), np.random.default_rng(0)
    tracker = world.tracker(preset)
    for _ in range(25):
        decision = tracker.decide(world.ahead(24))
        readings = world.send(decision)
        tracker.observe(readings.with_columns(kwh=readings["kwh"] + decision["Low"] * rng.normal(0, 0.06, 24)))
    gamma = noise.matrix(np.asarray(tracker.timeline.latest().beliefs.noise)[0], 3)
    assert gamma[0, 0] > 2 * max(abs(gamma[1, 1]), abs(gamma[2, 2]))
