"""Train the gated networks on whitened contrasts, each member without one fold."""

from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from trimtab.parallel import side_by_side
from trimtab.tune.models.blend.areas import Areas, cover
from trimtab.tune.models.blend.contrasts import FOLDS, Contrasts
from trimtab.tune.models.blend.inference import on_days
from trimtab.tune.models.blend.network import GatedLayer, GatedNetwork, Perceptron

_WIDTH, _DEPTH, _SENDER_WIDTH, _MESSAGES = 32, 2, 24, 8  # twice the width gains little, even on 3,000 units
_ROWS_A_STEP, _RATE = 432, 0.01
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 30, 600, 1500
_MEMORY = 50  # steps over which weights are averaged
# Beside the reward's say in the loss: that of each other measure, and of all counters together.
_MEASURE_SAY, _COUNTERS_SAY = 0.5, 1.5
# On a small log, members differ much and cost little, so more of them are averaged and each is held back less. The
# lasso penalty is divided by the root of the number of rows.
_SMALL, _MEMBERS_IF_SMALL = 5000, 3 * FOLDS
_LASSO, _LASSO_IF_SMALL = 0.03, 0.005
_PAYS = 3  # the t-statistic from which a pilot is worth its ensemble
_ADAM = optax.adam(1.0, b2=0.99)


class _Weights(NamedTuple):
    receiver: Perceptron
    sender: Perceptron
    by_heard: Float[Any, "kinds*messages 2*width"]


class _Blocks(NamedTuple):
    inputs: Float[Any, "blocks size inputs"]
    context: Float[Any, "blocks facts"]
    period: Int[Any, "blocks size"]
    whitening: Float[Any, "blocks size size"]
    targets: Float[Any, "blocks size targets"]  # whitened; NaN where a block lacks one


class _Lesson(NamedTuple):
    """What differs between members, as data, so that all share one compilation."""

    say: Float[Any, "blocks targets"]
    lasso: Float[Any, ""]


def _run(perceptron: Perceptron, hidden: Array, context: Array, added: Array | float = 0.0) -> Array:
    for layer in perceptron.layers:
        both, width = (
            hidden @ layer.by_input + (context @ layer.by_context)[:, None] + added,
            layer.by_input.shape[-1] // 2,
        )
        hidden, added = both[..., :width] * (1 + jnp.tanh(both[..., width:])), 0.0
    return hidden @ perceptron.readout


def _loss(weights: _Weights, blocks: _Blocks, areas: Areas | None, turn: Array, lesson: _Lesson) -> Array:
    """`turn` is an area, or with no graph some blocks."""
    chosen = turn if areas is None else areas.blocks[turn]
    some, added = jax.tree.map(lambda part: part[chosen], blocks), jnp.zeros(())
    if areas is not None:
        halo = areas.halo[turn]
        heard = jnp.einsum(
            "kbh,hpm->bpkm", areas.links[turn], _run(weights.sender, areas.inputs[halo], areas.context[halo])
        )
        added = (
            jnp.take_along_axis(heard.reshape(*heard.shape[:2], -1), some.period[..., None], axis=1) @ weights.by_heard
        )
    errors = some.whitening @ _run(weights.receiver, some.inputs, some.context, added) - jnp.nan_to_num(some.targets)
    misfit = (jnp.where(jnp.isnan(some.targets), 0, optax.huber_loss(errors)).mean(axis=1) * lesson.say[chosen]).sum()
    penalised = weights.receiver, weights.sender.layers, weights.by_heard
    size = sum(jnp.abs(part).sum() for part in jax.tree.leaves(penalised))
    return misfit / len(chosen) + lesson.lasso * size


@jax.jit
def _descend(weights: _Weights, blocks: _Blocks, areas: Areas | None, turns: Array, lesson: _Lesson) -> _Weights:
    def step(state: Any, turn: tuple[Array, Array]) -> tuple[Any, None]:
        weights, average, moments = state
        updates, moments = _ADAM.update(jax.grad(_loss)(weights, blocks, areas, turn[0], lesson), moments)
        weights = jax.tree.map(lambda weight, update: weight + turn[1] * update, weights, updates)
        return (weights, optax.incremental_update(weights, average, 1 / _MEMORY), moments), None

    rates = _RATE * jnp.minimum(1, jnp.linspace(2, 0.2, len(turns)))
    return jax.lax.scan(step, (weights, weights, _ADAM.init(weights)), (turns, rates))[0][1]


class NetworkTrainer:
    def __init__(self, contrasts: Contrasts, seed: int) -> None:
        panel, layout, day = contrasts.panel, contrasts.panel.layout, contrasts.day
        self.measures, self.facts, self.fold, self.seed = contrasts.measures, contrasts.facts, contrasts.fold, seed
        self.inputs, self.small = layout.lines, day.size < _SMALL
        white, gain = contrasts.whitening @ contrasts.targets, np.sqrt((contrasts.whitening**2).sum(axis=2).mean())
        stds = np.sqrt(np.nansum(white**2, axis=(0, 1)) / day.size).clip(1e-12).astype(np.float32)
        self.units = (stds / gain)[: len(self.measures)]
        inputs, self.size = panel.columns[:, self.inputs], max(_ROWS_A_STEP // day.shape[1], 1)
        self.blocks = _Blocks(
            inputs[day], contrasts.context, panel.period[day], contrasts.whitening / gain, white / stds
        )
        self.areas: Areas | None = None
        self.link_scale = np.zeros(0)
        if panel.links:
            self.areas, self.link_scale = cover(contrasts, inputs, self.size)

    def _random(self, rng: np.random.Generator) -> _Weights:
        def matrix(inputs: int, outputs: int, gain: float = 0.5) -> np.ndarray:
            return rng.normal(0, gain / np.sqrt(max(inputs, 1)), (inputs, outputs)).astype(np.float32)

        def perceptron(widths: list[int], outputs: int, gain: float) -> Perceptron:
            sizes = zip([len(self.inputs), *widths], widths, strict=False)
            layers = [
                GatedLayer(matrix(inputs, 2 * width), matrix(len(self.facts), 2 * width, 0.3))
                for inputs, width in sizes
            ]
            return Perceptron(layers, matrix(widths[-1], outputs, gain))

        receiver, kinds = perceptron([_WIDTH] * _DEPTH, self.blocks.targets.shape[2], 0.1), len(self.link_scale)
        return _Weights(
            receiver,
            perceptron([_SENDER_WIDTH] * bool(kinds) or [0], _MESSAGES, 1),
            matrix(kinds * _MESSAGES, 2 * _WIDTH),
        )

    def train(self, member: int) -> _Weights:
        lasso = _LASSO_IF_SMALL if self.small else _LASSO
        rng, learning = np.random.default_rng((self.seed, member)), self.fold != member % FOLDS
        steps = int(np.clip(_PASSES * len(learning) / self.size, _FEWEST_STEPS, _MOST_STEPS))
        measures, counters = len(self.measures) - 1, self.blocks.targets.shape[2] - len(self.measures)
        say = np.outer(
            learning, np.r_[1, np.full(measures, _MEASURE_SAY), np.full(counters, _COUNTERS_SAY / max(counters, 2))]
        )
        if self.areas is None:
            turns = rng.choice(np.flatnonzero(learning), (steps, self.size))
        else:
            turns, covered = rng.integers(len(self.areas.blocks), size=steps), np.bincount(self.areas.blocks.ravel())
            say *= (covered.mean() / covered / learning.mean())[:, None]
        lesson = _Lesson(say.astype(np.float32), np.float32(lasso / np.sqrt(self.blocks.period.size)))
        weights = _descend(self._random(rng), self.blocks, self.areas, turns, lesson)
        return jax.tree.map(np.asarray, weights)

    def assemble(self, members: list[_Weights]) -> GatedNetwork:
        receiver, sender, by_heard = jax.tree.map(lambda *leaves: np.stack(leaves), *members)
        receiver = receiver._replace(readout=receiver.readout[..., : len(self.measures)] * self.units)
        graph = (None, None) if self.areas is None else (sender, by_heard * self.link_scale.repeat(_MESSAGES)[:, None])
        return GatedNetwork(self.measures, self.inputs, self.facts, receiver, *graph)


def _gain_on_curves(network: GatedNetwork, contrasts: Contrasts, members: int) -> float:
    """The t-statistic of the first members' out-of-fold predictions, as a regressor beside the plain curves."""
    held, white = np.flatnonzero(contrasts.fold < members), contrasts.whitening
    predicted = on_days(network, contrasts.panel)[contrasts.day[held], contrasts.fold[held, None], 0]
    residual = contrasts.residual[held]
    both = white[held] @ np.dstack([predicted, contrasts.targets[held, :, 0] - residual, residual])
    (predicted, curves, residual), flat = np.moveaxis(both, 2, 0), both.reshape(-1, 3)
    novel = predicted - curves * (flat[:, 0] @ flat[:, 1]) / max(flat[:, 1] @ flat[:, 1], 1e-300)
    return float((novel * residual).sum() / max(np.linalg.norm(novel) * residual.std(), 1e-300))


def train_network(contrasts: Contrasts, seed: int, executor: Executor | None) -> GatedNetwork | None:
    """Nothing, where the first members add too little on the folds that they did not see."""
    if len(np.unique(contrasts.fold)) < FOLDS:
        return None
    trainer = NetworkTrainer(contrasts, seed)
    piloted, members = (FOLDS, _MEMBERS_IF_SMALL) if trainer.small else (2, FOLDS)
    pilot = side_by_side(trainer.train, range(piloted), executor)
    if _gain_on_curves(trainer.assemble(pilot), contrasts, piloted) < _PAYS:
        return None
    return trainer.assemble(pilot + side_by_side(trainer.train, range(piloted, members), executor))
