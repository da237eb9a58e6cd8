"""Stochastic gradient descent, stopped on a held-out loss."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

BATCH = 256
ROUND = 25  # steps between two looks at the held-out loss
_PATIENCE = 6

# Both have a rate of 1, and the real rate is data, so that another rate compiles nothing.
ADAM = optax.adam(1.0, b2=0.99)
MUON = optax.contrib.muon(1.0, ns_steps=3, beta=0.9)


class _TrainingState(NamedTuple):
    weights: Any
    average: Any  # of recent weights: it has what a decayed rate would give, whenever training stops
    optimiser: Any


@partial(jax.jit, static_argnums=0)
def _begin(rule: optax.GradientTransformation, weights: Any) -> _TrainingState:
    return _TrainingState(weights, weights, rule.init(weights))


@partial(jax.jit, static_argnums=(0, 1))
def _round(
    loss: Callable[[Any, Any], Array],
    rule: optax.GradientTransformation,
    state: _TrainingState,
    batches: Any,
    rate: Array,
    memory: Array,
) -> _TrainingState:
    def step(state: _TrainingState, batch: Any) -> tuple[_TrainingState, None]:
        updates, optimiser = rule.update(jax.grad(loss)(state.weights, batch), state.optimiser, state.weights)
        weights = jax.tree.map(lambda weight, update: weight + rate * update, state.weights, updates)
        return _TrainingState(weights, optax.incremental_update(weights, state.average, 1 / memory), optimiser), None

    return jax.lax.scan(step, state, batches)[0]


def minimise[Tree](
    loss: Callable[[Tree, Any], Array],
    weights: Tree,
    batches: Callable[[Int[np.ndarray, "steps batch"]], Any],
    rows: Int[np.ndarray, " rows"],
    held_out_loss: Callable[[Tree], float],
    *,
    rule: optax.GradientTransformation,
    steps: int,
    rate: float,
    rng: np.random.Generator,
    enough: float = -np.inf,
    fewest_steps: int = 0,
) -> Tree:
    """The weights with the least held-out loss, which may be the first ones. Stops early at a loss of `enough`."""
    state = _begin(rule, weights)
    best, least, best_round = weights, held_out_loss(state.average), 0
    rounds = -(-steps // ROUND)
    for done in range(rounds):
        drawn = batches(rows[rng.integers(len(rows), size=(ROUND, BATCH))])
        decay = min(1.0, 2 * (1 - done / rounds))
        memory = np.clip(done * ROUND / 10, 4, 100)
        state = _round(loss, rule, state, drawn, np.float32(rate * decay), np.float32(memory))
        if (now := held_out_loss(state.average)) < least:
            best, least, best_round = state.average, now, done
        stalled = done - best_round >= max(_PATIENCE, best_round // 3)
        if least <= enough or (stalled and done * ROUND >= fewest_steps):
            break
    return jax.tree.map(np.asarray, best)


def masked_mean(values: Array, mask: Array) -> Array:
    return jnp.where(mask, values, 0).sum(axis=0) / jnp.maximum(mask.sum(axis=0), 1)
