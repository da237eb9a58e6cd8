"""The reward network, its ensemble and the ascent on it."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from tests.tune.paper import twins
from trimtab.tune.models.ensemble import training
from trimtab.tune.models.ensemble.bootstrap import UntrainedMember, held_out_loss, loss
from trimtab.tune.models.ensemble.contexts import RowContext
from trimtab.tune.models.ensemble.encoded import EncodedUnits, objective, outcomes
from trimtab.tune.models.ensemble.network import RewardNetwork
from trimtab.tune.planning.gradient.ascent import ascend
from trimtab.tune.planning.gradient.slope import Slope
from trimtab.tune.spec.method import Method

ROWS = np.arange(0, 2400, 200)


@pytest.fixture(scope="module")
def members(model):
    return [jax.tree.map(lambda leaf, at=at: leaf[at], model.pipeline.model.members) for at in range(5)]


@pytest.fixture(scope="module")
def surface(model, study):
    return EncodedUnits.at_rows(model.pipeline.model.members, study.examples.context(ROWS))


def test_the_default_sizes_are_the_papers():
    method, like = Method(), RowContext(np.zeros(5), np.zeros(7), np.zeros((4, 9)))
    body, head = RewardNetwork.random(like, 14, 1, method.width, np.random.default_rng(0))
    assert (method.members, method.matches, method.held_out, method.augment) == (5, 10, 10_000, True)
    assert [layer.weight.shape for layer in (body.clock, body.static, body.merge, head.knobs)] == [
        (5, 50),
        (7, 50),
        (150, 50),
        (14, 50),
    ]
    assert body.counters.of_memory.weight.shape == (50, 150)


def test_predictions_and_the_objective_match_the_plain_twin(study, members, surface):
    positions = study.grid.encode(study.rows.settings[ROWS])
    rows = list(zip(*study.examples.context(ROWS), positions, strict=True))
    predicted = surface.predict(positions)
    np.testing.assert_allclose(predicted, [[twins.network(m, *row) for m in members] for row in rows], atol=2e-5)
    expected = [twins.objective(members, *row, 2.0) for row in rows]
    np.testing.assert_allclose(objective(predicted[..., 0], 2.0), expected, atol=2e-5)


def test_moments_are_averaged_by_their_weights(model, study, surface):
    positions = np.tile(study.grid.encode(study.rows.settings[:1]), (len(ROWS), 1))
    each = surface.predict(positions)
    both = EncodedUnits.of(model.pipeline.model.members, study.examples.context(ROWS[None, :2]), np.array([[1.0, 3.0]]))
    np.testing.assert_allclose(both.predict(positions[:1])[0], 0.25 * each[0] + 0.75 * each[1], atol=1e-5)


def test_the_slope_by_hand_is_the_gradient_of_the_network(model, study):
    contexts, weight = study.examples.context(ROWS.reshape(-1, 2)), np.tile([1.0, 3.0], (len(ROWS) // 2, 1))
    surface = EncodedUnits.of(model.pipeline.model.members, contexts, weight)
    positions = np.random.default_rng(0).uniform(-1, 1, (len(surface), study.grid.size)).astype(np.float32)

    def height(at, state):
        return objective(outcomes(surface.heads, state, at)[:, 0], 2.0)

    value, slope = jax.jit(jax.vmap(jax.value_and_grad(height)))(positions, surface.state)
    rows_last = jax.tree.map(lambda part: np.moveaxis(part, 0, -1), (surface.state, positions))
    by_hand = jax.jit(Slope.__call__)(Slope.of(surface.heads, 2.0), *rows_last)
    np.testing.assert_allclose(by_hand[0], value, atol=1e-5)
    np.testing.assert_allclose(by_hand[1].T, slope, atol=1e-4)


def test_the_loss_skips_a_missing_guardrail(study, members):
    batch = study.logged.batch(np.arange(8))
    batch.outcomes[:3, 0, 1] = np.nan
    rows = zip(*batch.context, batch.positions[:, 0], strict=True)
    errors = np.array([twins.network(members[0], *row) for row in rows]) - batch.outcomes[:, 0]
    expected = np.mean(errors[:, 0] ** 2) + 0.25 * np.mean(errors[3:, 1] ** 2)
    assert float(jax.jit(loss)(members[0], batch)) == pytest.approx(expected, rel=1e-3)


def test_each_member_has_its_own_bootstrap_sample_apart_from_its_stopping_rows(study):
    training_set = study.logged
    first, second = (UntrainedMember.of(training_set, study.spec.method, (0, member)) for member in (0, 1))
    assert len(set(first.bootstrap)) / len(first.bootstrap) == pytest.approx(1 - 1 / np.e, abs=0.03)
    assert set(first.bootstrap) != set(second.bootstrap)
    assert not set(training_set.positions[first.bootstrap, 0, 1]) & set(first.apart.positions[:, 0, 1])
    assert not study.held_out[training_set.rows].any()


def test_the_ensemble_predicts_rows_that_it_never_saw(model, study, members):
    predicted, measured = model.pipeline.model.check
    assert len(measured) == study.held_out.sum()
    assert np.std(np.log(predicted / measured)) < 0.045  # the noise is 0.03, and the rewards' spread 0.24
    losses = [held_out_loss(member, study.logged.batch(np.arange(500))) for member in members]
    assert len(set(losses)) == 5


def test_training_stops_and_keeps_the_weights_with_the_least_held_out_loss():
    looks = []

    def held_out(weight):
        looks.append(float(weight[0]))
        return abs(looks[-1] - 1)

    found = training.minimise(
        lambda weight, batch: -weight[0],  # the training loss falls without end
        np.zeros(1, np.float32),
        np.asarray,
        np.arange(10),
        held_out,
        rule=training.ADAM,
        steps=100_000,
        rate=0.01,
        rng=np.random.default_rng(0),
    )
    assert found[0] == min(looks, key=lambda look: abs(look - 1)) == pytest.approx(1, abs=0.15)
    assert len(looks) < 15


def climbed(surface, method, executor=None):
    low, high = np.float32([-1, -1, 0, 0, 1, 1 / 3]), np.float32([0.5, 1, 0, 0, 1, 1 / 3])
    starts = np.random.default_rng(0).uniform(low, high, (6, len(surface), 6)).astype(np.float32)
    return ascend(surface, starts, low, high, method, executor), low, high


@pytest.mark.parametrize("race", [False, True])
def test_the_ascent_stays_in_its_box_and_beats_a_fine_grid(study, members, surface, race):
    summits, low, high = climbed(surface, Method(race=race))
    assert ((low <= summits.position) & (summits.position <= high)).all()
    assert summits.steps.max() < 60
    mesh = np.tile(low, (900, len(ROWS), 1))
    mesh[..., :2] = np.stack(np.meshgrid(*np.linspace(low[:2], high[:2], 30).T), axis=-1).reshape(-1, 1, 2)
    assert (summits.value.max(axis=0) > objective(surface.predict(mesh)[..., 0], 1.0).max(axis=0) - 1e-4).all()
    rows = zip(*study.examples.context(ROWS), summits.position[0], strict=True)
    np.testing.assert_allclose(summits.value[0], [twins.objective(members, *row, 1.0) for row in rows], atol=2e-5)


def test_a_race_takes_fewer_steps_and_a_step_limit_holds(surface):
    steps = [climbed(surface, method)[0].steps for method in (Method(), Method(race=False), Method(ascent_steps=3))]
    assert steps[0].sum() < 0.8 * steps[1].sum()
    assert steps[2].max() == 3


def test_a_penalty_trades_reward_for_certainty(surface):
    summits = [climbed(surface, Method(beta=beta))[0] for beta in (0, 50)]
    best = [each.position[each.value.argmax(axis=0), np.arange(len(ROWS))] for each in summits]
    bold, wary = surface.predict(np.stack(best))[..., 0]
    assert wary.std(axis=-1).mean() < 0.8 * bold.std(axis=-1).mean()
    assert wary.mean() < bold.mean()


def test_chunks_on_an_executor_climb_to_the_same_summits(surface, monkeypatch):
    whole = climbed(surface, Method())[0]
    monkeypatch.setattr("trimtab.tune.planning.gradient.ascent._UNITS_A_TASK", 5)
    with ThreadPoolExecutor(1) as executor:
        np.testing.assert_allclose(climbed(surface, Method(), executor)[0].value, whole.value, atol=1e-5)
