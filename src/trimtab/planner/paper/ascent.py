"""Projected gradient ascent on the ensemble's objective (the paper's equation 5), from many starts at once."""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trimtab.fleet.method import Method
from trimtab.parallel import side_by_side
from trimtab.planner.paper.blocks import in_blocks
from trimtab.planner.paper.network import Dense, Either, Head
from trimtab.planner.paper.surface import State, Surface, objective, outcomes

_UNITS_A_TASK = 1536
_STEPS_A_CALL = 4
_FIRST_MOVE = 1.0
# A climb has converged when the slopes of its free knobs, or its next move's promise, are this many reward spreads.
_FLAT, _STALLED = 1e-3, 1e-6
# In a race, a start drops out when a better one is this near (the root mean square over free knobs), or is this far
# ahead (over the square of the calls made).
_SAME_HILL, _HOPELESS = 0.28, 0.25


class Climb(NamedTuple):
    """One start of one unit."""

    position: Float[Either, " positions"]
    low: Float[Either, " positions"]
    high: Float[Either, " positions"]
    value: Float[Either, ""]
    slope: Float[Either, " positions"]
    metric: Float[Either, "positions positions"]  # the inverse of the curvature met so far
    direction: Float[Either, " positions"]
    rate: Float[Either, ""]  # the paper's α
    steps: Int[Either, ""]
    done: Either


class Summits(NamedTuple):
    position: Float[np.ndarray, "starts units positions"]
    value: Float[np.ndarray, "starts units"]
    steps: Int[np.ndarray, "starts units"]


def _step(heads: Head, beta: Array, most: Array, state: State, climb: Climb) -> Climb:
    """Try a move, take it if it gains, and learn the curvature from it either way (BFGS, on the knobs that moved)."""
    position = jnp.clip(climb.position + climb.rate * climb.direction, climb.low, climb.high)
    value, slope = jax.value_and_grad(lambda at: objective(outcomes(heads, state, at)[:, 0], beta))(position)

    move = position - climb.position
    turn = jnp.where(move != 0, climb.slope - slope, 0)
    bend, expected = jnp.sum(move * turn), (climb.metric * turn[None, :]).sum(axis=1)
    concave = bend > 1e-9
    inverse = jnp.where(concave, 1 / jnp.where(concave, bend, 1), 0)
    half = inverse * (0.5 * (1 + inverse * jnp.sum(turn * expected)) * move - expected)
    metric = climb.metric + jnp.outer(half, move) + jnp.outer(move, half)
    # At first, knobs of any slope move about equally far.
    size = jnp.where(climb.low < climb.high, jnp.abs(slope), 0)
    metric = jnp.where(climb.steps == 0, jnp.diag(_FIRST_MOVE / (size + size.mean() + 1e-9)), metric)

    better = (value > climb.value) & ~climb.done
    position, slope = jnp.where(better, position, climb.position), jnp.where(better, slope, climb.slope)
    free = jnp.where(slope > 0, position < climb.high, position > climb.low)
    direction = jnp.where(free, (metric * jnp.where(free, slope, 0)[None, :]).sum(axis=1), 0)
    longer = jnp.where(concave | (climb.steps == 0), jnp.minimum(1, 4 * climb.rate), 2 * climb.rate)
    rate = jnp.where(better, longer, 0.5 * jnp.minimum(climb.rate, 1))
    steps = climb.steps + ~climb.done
    converged = jnp.sum(jnp.abs(slope) * jnp.where(free, 1, 0)) < _FLAT
    done = climb.done | converged | (rate * jnp.sum(slope * direction) < _STALLED) | (steps >= most)
    value = jnp.where(better, value, climb.value)
    return Climb(position, climb.low, climb.high, value, slope, metric, direction, rate, steps, done)


@jax.jit
def _advance(heads: Head, beta: Array, most: Array, states: State, climbs: Climb) -> Climb:
    step = jax.vmap(partial(_step, heads, beta, most))
    return jax.lax.fori_loop(0, _STEPS_A_CALL, lambda _, climbs: step(states, climbs), climbs)


def _ascend_units(method: Method, task: tuple[Surface, np.ndarray, np.ndarray, np.ndarray]) -> Summits:
    surface, *box = task
    starts, units, size = box[0].shape
    position, low, high = (np.array(part, np.float32).reshape(-1, size) for part in box)
    zeros, metric = np.zeros(len(position), np.float32), np.zeros((len(position), size, size), np.float32)
    value, steps = zeros - np.inf, zeros.astype(np.int32)
    climbs = Climb(position, low, high, value, 0 * position, metric, 0 * position, zeros + 1, steps, zeros > 0)
    heads = surface.heads._replace(output=Dense(*(part[..., :1] for part in surface.heads.output)))
    advance = partial(_advance, jax.device_put(heads), np.float32(method.beta), np.int32(method.ascent_steps))
    active, calls = np.arange(len(position)), 1
    free = (low < high).sum(axis=1)
    while len(active):
        climbs = in_blocks(lambda block: advance(surface.state.take(block[0]), block[1]), (active % units, climbs))
        position[active], value[active], steps[active] = climbs.position, climbs.value, climbs.steps
        going = ~climbs.done
        if method.race:
            for rival in np.arange(starts)[:, None] * units + active % units:
                lead, apart = value[rival] - climbs.value, position[rival] - climbs.position
                near = np.einsum("ij,ij->i", apart, apart) < _SAME_HILL**2 * free[active]
                going &= (lead <= 0) | (~near & (lead < _HOPELESS / calls**2))
        active, climbs, calls = active[going], Climb(*(part[going] for part in climbs)), calls + 1
    return Summits(position.reshape(starts, units, size), value.reshape(starts, units), steps.reshape(starts, units))


def ascend(
    surface: Surface,
    starts: Float[np.ndarray, "starts units positions"],
    low: Float[np.ndarray, "#starts units positions"],
    high: Float[np.ndarray, "#starts units positions"],
    method: Method,
    executor: Executor | None = None,
) -> Summits:
    """Climb from each start until it converges or, in a race, until it falls behind its unit's other starts."""
    box = np.broadcast_arrays(starts, low, high)
    chunks = np.array_split(np.arange(len(surface)), -(-len(surface) // _UNITS_A_TASK))
    tasks = [(surface.take(chunk), box[0][:, chunk], box[1][:, chunk], box[2][:, chunk]) for chunk in chunks]
    summits = side_by_side(partial(_ascend_units, method), tasks, executor)
    return Summits(*(np.concatenate(parts, axis=1) for parts in zip(*summits, strict=True)))
