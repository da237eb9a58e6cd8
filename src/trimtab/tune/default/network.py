"""An ensemble of small networks, for what sums of curves cannot express, such as a cliff that runs across knobs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float

from trimtab.tune.default.panel import Batch, Panel

_FOLDS = 5
_MEMBERS = 20
_WIDTH = 40
_STEPS = 600
_ROWS_PER_STEP = 768
_DECAY = 0.05
_FLAT = 20  # tanh is 1 from here on, and the exponentials of two such values still multiply in float32


def _gated(xp: ModuleType, level: Any, gate: Any) -> Any:
    """A level times a gate, so that the reward can fall to nothing at an edge."""
    return level * (1 + xp.tanh(2 * gate)) / 2


def _respond(xp: ModuleType, outer: Any, bias: Any, hidden: Any) -> Any:
    return _gated(xp, *xp.moveaxis(xp.tanh(hidden) @ outer + bias, -1, 0))


@dataclass(frozen=True)
class Network:
    by_knobs: Float[np.ndarray, "members lines width"]
    by_context: Float[np.ndarray, "members plain width"]
    outer: Float[np.ndarray, "members width 2"]
    bias: Float[np.ndarray, "members 1 2"]

    def __call__(
        self, lines: Float[np.ndarray, "*rows lines"], context: Float[np.ndarray, "*rows context"]
    ) -> np.ndarray:
        """Each member's prediction, on the last axis. The inputs' leading axes broadcast."""
        context = context[..., : self.by_context.shape[1]]
        members = zip(self.by_knobs, self.by_context, self.outer, self.bias, strict=True)
        return np.stack(
            [_respond(np, outer, bias[0], lines @ a + context @ b) for a, b, outer, bias in members], axis=-1
        )

    def on_grid(
        self,
        lines: Float[np.ndarray, "units lines"],
        context: Float[np.ndarray, "units plain"],
        steps: Float[np.ndarray, "steps lines"],
    ) -> Float[np.ndarray, "steps units members"]:
        """The predictions at each unit's `lines` plus each step.

        tanh(a + b) is 1 - 2 / (1 + exp(2a) · exp(2b)), so a pair needs no function of its own, but one division.
        """
        sides = lines @ self.by_knobs + context @ self.by_context, steps @ self.by_knobs
        by_unit, by_step = (np.exp(2 * side.clip(-_FLAT, _FLAT)).swapaxes(1, 2) for side in sides)
        by_unit, by_step = np.stack([np.ones_like(by_unit), by_unit], 2), np.stack([np.ones_like(by_step), by_step], 3)
        members, width, _ = self.outer.shape
        pairs = np.empty((width, len(steps), len(lines)), np.float32)
        sums = np.empty((members, 2, pairs[0].size), np.float32)
        for member in range(members):
            np.divide(-2, np.matmul(by_step[member], by_unit[member], out=pairs), out=pairs)
            np.dot(self.outer[member].T, pairs.reshape(width, -1), out=sums[member])
        sums += (self.outer.sum(axis=1, keepdims=True) + self.bias).swapaxes(1, 2)
        return _gated(np, sums[:, 0], sums[:, 1]).T.reshape(len(steps), len(lines), members)


@cache
def _trainer() -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp
    import optax

    optimiser = optax.adam(optax.linear_schedule(0.03, 0.0, _STEPS // 2, _STEPS // 2), b2=0.99)

    def loss(member: list[jax.Array], weight: jax.Array, blocks: list[jax.Array], decay: jax.Array) -> jax.Array:
        (by_knobs, by_context, outer, bias), (lines, context, target) = member, blocks
        error = _respond(jnp, outer, bias[None], lines @ by_knobs + (context @ by_context)[:, None]) - target
        # Each block keeps a level of its own, so only contrasts within it teach.
        level = (weight * error).sum(axis=1, keepdims=True) / (weight.sum(axis=1, keepdims=True) + 1e-9)
        size = sum((part**2).sum() for part in (by_knobs, by_context, outer))
        return (weight * (error - level) ** 2).sum() / weight.sum().clip(1) + decay * size

    def train(
        members: list[jax.Array], weight: jax.Array, data: list[jax.Array], turns: jax.Array, decay: jax.Array
    ) -> Any:
        def step(carry: tuple[Any, Any], blocks: jax.Array) -> tuple[tuple[Any, Any], None]:
            members, state = carry
            slopes = jax.vmap(jax.grad(loss), (0, 0, None, None))(
                members, weight[:, blocks], [p[blocks] for p in data], decay
            )
            updates, state = optimiser.update(slopes, state)
            return (optax.apply_updates(members, updates), state), None

        return jax.lax.scan(step, (members, optimiser.init(members)), turns)[0][0]

    return jax.jit(train)


def fit_network(
    panel: Panel, batch: Batch, facts: int, target: Float[np.ndarray, " rows"], seed: int
) -> tuple[Network, Float[np.ndarray, " rows"]]:
    """The ensemble on the first `facts` context columns, and each row's prediction by members that never saw it."""
    rng = np.random.default_rng(seed)
    lines, context = panel.columns[batch.spell][:, panel.layout.lines], panel.context[batch.unit, :facts]
    size = np.bincount(batch.block)
    present = np.arange(size.max()) < size[:, None]
    rows = np.where(present, batch.first_rows[:, None] + np.arange(size.max()), 0)
    # Spells of one run are near copies, so they are held out together.
    run = np.cumsum(panel.spells.starts_run())[batch.spell]
    unseen = (rng.permutation(run.max() + 1)[run] % _FOLDS)[:, None] == np.arange(_MEMBERS) % _FOLDS
    # Units whose reward varies little would otherwise be drowned out by the rest.
    loudness = batch.block_sum(batch.within(target[:, None]) ** 2) / size[:, None]
    say = (loudness / max(loudness.mean(), 1e-300) + 0.05) ** -0.7
    weight = (rng.gamma(2, 0.5, unseen.shape) * ~unseen).T[:, rows] * present * say / say.mean()
    data = [
        part.astype(np.float32) for part in (lines[rows], context[rows[:, 0]], target[rows] / max(target.std(), 1e-12))
    ]
    taken = min(len(size), max(_ROWS_PER_STEP // size.max(), 1))
    turns = np.stack([rng.choice(len(size), taken, replace=False) for _ in range(_STEPS)])
    start = [
        rng.normal(0, 0.7 / np.sqrt(lines.shape[1]), (_MEMBERS, lines.shape[1], _WIDTH)),
        rng.normal(0, 0.7 / np.sqrt(lines.shape[1] + facts), (_MEMBERS, facts, _WIDTH)),
        rng.normal(0, 0.1, (_MEMBERS, _WIDTH, 2)),
        np.ones((_MEMBERS, 1, 2)),
    ]
    start = [part.astype(np.float32) for part in start]
    network = Network(*map(np.array, _trainer()(start, weight.astype(np.float32), data, turns, _DECAY / len(target))))
    predicted = network(lines, context)
    # Members differ in the level that they give a unit, which would pass for noise when a few are averaged.
    contrasts = batch.within(predicted)
    return network, (contrasts * unseen).sum(axis=1) / unseen.sum(axis=1) + (predicted - contrasts).mean(axis=1)
