"""An ensemble of small networks, for what sums of curves cannot express, such as a cliff that runs across knobs."""

import os
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float

from trimtab.planner.default.panel import Batch, Panel

FOLDS = 5
MEMBERS = int(os.environ.get("MEM", 20))
_WIDTH = int(os.environ.get("W", 24))
_STEPS = int(os.environ.get("ST", 800))
_ROWS_PER_STEP = 768


def _respond(xp: ModuleType, outer: Any, bias: Any, hidden: Any) -> Any:
    """A level times a gate, so that the reward can fall to nothing at an edge."""
    level, gate = xp.moveaxis(xp.tanh(hidden) @ outer + bias, -1, 0)
    return level * (1 + xp.tanh(2 * gate)) / 2


@dataclass(frozen=True)
class Network:
    by_knobs: Float[np.ndarray, "members lines width"]
    by_context: Float[np.ndarray, "members plain width"]
    outer: Float[np.ndarray, "members width 2"]
    bias: Float[np.ndarray, "members 1 2"]

    def __call__(self, lines: Float[np.ndarray, "*rows lines"], context: Float[np.ndarray, "*rows context"]) -> np.ndarray:
        """Each member's prediction, on the last axis. The inputs' leading axes broadcast."""
        context = context[..., : self.by_context.shape[1]]
        members = zip(self.by_knobs, self.by_context, self.outer, self.bias, strict=True)
        return np.stack([_respond(np, outer, bias[0], lines @ a + context @ b) for a, b, outer, bias in members], axis=-1)


def fit_network(panel: Panel, batch: Batch, target: np.ndarray, seed: int) -> tuple[Network, Float[np.ndarray, " rows"]]:
    """The ensemble, and for each row the prediction of the members that did not see it."""
    import jax
    import jax.numpy as jnp
    import optax

    rng = np.random.default_rng(seed)
    lines, context = panel.columns[batch.spell][:, panel.layout.lines], panel.context[batch.unit, : panel.plain]
    size = np.bincount(batch.block)
    rows = (np.cumsum(size) - size)[:, None] + np.arange(size.max())
    present = np.arange(size.max()) < size[:, None]
    rows = np.where(present, rows, 0)
    # Spells of one run are near copies, so they are held out together.
    run = np.cumsum(panel.spells.starts_run())[batch.spell]
    unseen = (rng.permutation(run.max() + 1)[run] % FOLDS)[:, None] == np.arange(MEMBERS) % FOLDS
    weight = (rng.gamma(2, 0.5, unseen.shape) * ~unseen).T[:, rows] * present
    scaled = target / max(target.std(), 1e-12)
    data = [np.float32(part) for part in (lines[rows], context[rows[:, 0]], scaled[rows])]
    taken = min(len(size), max(_ROWS_PER_STEP // size.max(), 1))
    schedule = np.stack([rng.choice(len(size), taken, replace=False) for _ in range(_STEPS)])
    inputs = lines.shape[1] + context.shape[1]
    shapes = [(lines.shape[1], _WIDTH), (context.shape[1], _WIDTH), (_WIDTH, 2), (1, 2)]
    start = [rng.normal(size=(MEMBERS, *shape)) for shape in shapes]
    start = [start[0] / np.sqrt(lines.shape[1]) * 0.7, start[1] / np.sqrt(inputs) * 0.7, start[2] / 10, np.ones_like(start[3])]
    optimiser = optax.adam(optax.linear_schedule(0.03, 0.0, _STEPS // 2, _STEPS // 2), b2=0.99)
    decay = float(os.environ.get("WD", 0.03)) / len(target)
    KAPPA = float(os.environ.get("KAPPA", 0))

    def loss(member: list[jax.Array], weight: jax.Array, lines: jax.Array, context: jax.Array, y: jax.Array) -> jax.Array:
        error = _respond(jnp, member[2], member[3][None], lines @ member[0] + (context @ member[1])[:, None]) - y
        # Each block keeps a level of its own, so only contrasts within it teach.
        level = (weight * error).sum(axis=1, keepdims=True) / (weight.sum(axis=1, keepdims=True) + 1e-9)
        return (weight * (error - (1 - KAPPA) * level) ** 2).sum() / weight.sum().clip(1) + decay * (sum((p**2).sum() for p in member[:3]) + float(os.environ.get("L1", 0)) * jnp.sqrt((member[1][1:]**2).sum(axis=1) + 1e-6).sum())

    @jax.jit
    def train(members: list[jax.Array], weight: jax.Array, data: list[jax.Array], schedule: jax.Array) -> list[jax.Array]:
        def step(carry: tuple[Any, Any], blocks: jax.Array) -> tuple[tuple[Any, Any], None]:
            members, state = carry
            slopes = jax.vmap(jax.grad(loss), (0, 0, None, None, None))(members, weight[:, blocks], *(p[blocks] for p in data))
            updates, state = optimiser.update(slopes, state)
            return (optax.apply_updates(members, updates), state), None

        return jax.lax.scan(step, (members, optimiser.init(members)), schedule)[0][0]

    network = Network(*map(np.asarray, train([np.float32(part) for part in start], np.float32(weight), data, schedule)))
    predicted = network(lines, context)
    # Members differ in the level that they give a unit, which would pass for noise when a few are averaged.
    predicted = batch.within(predicted) + (predicted - batch.within(predicted)).mean(axis=1, keepdims=True)
    return network, (predicted * unseen).sum(axis=1) / unseen.sum(axis=1)
