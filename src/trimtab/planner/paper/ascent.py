"""Projected gradient ascent on the ensemble's objective (the paper's equation 5), from many starts at once."""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trimtab.fleet.method import Method
from trimtab.planner.paper.blocks import in_blocks, side_by_side
from trimtab.planner.paper.network import Head
from trimtab.planner.paper.surface import State, Surface, objective, outcomes

_UNITS_A_TASK = 512
_STEPS_A_CALL = 4
_FIRST_MOVE = 0.5
# A climb has converged when moving each knob by a twentieth of its range promises under this many reward spreads.
_REACH, _TOLERANCE = 0.1, 2e-4


class Climb(NamedTuple):
    """One start of one unit."""

    position: Float[Array, " positions"]
    low: Float[Array, " positions"]
    high: Float[Array, " positions"]
    value: Float[Array, ""]
    slope: Float[Array, " positions"]
    rate: Float[Array, ""]  # the paper's α
    steps: Int[Array, ""]
    done: Array


class Summits(NamedTuple):
    position: Float[np.ndarray, "starts units positions"]
    value: Float[np.ndarray, "starts units"]
    steps: Int[np.ndarray, "starts units"]


def _promise(climb: Climb, reach: float) -> Array:
    """The most that the tangent plane gains within the limits, and within `reach` of the position."""
    up, down = (climb.high - climb.position).clip(0, reach), (climb.position - climb.low).clip(0, reach)
    return (climb.slope.clip(0, None) * up - climb.slope.clip(None, 0) * down).sum(axis=-1)


def _step(heads: Head, beta: Array, most: Array, state: State, climb: Climb) -> Climb:
    """Move only if that gains. The rate comes from the curvature along the last move (Barzilai and Borwein)."""
    position = jnp.clip(climb.position + climb.rate * climb.slope, climb.low, climb.high)
    value, slope = jax.value_and_grad(lambda at: objective(outcomes(heads, state, at)[:, 0], beta))(position)
    move = position - climb.position
    bend = jnp.sum(move * (climb.slope - slope))
    secant = jnp.where(bend > 0, jnp.sum(move**2) / jnp.where(bend > 0, bend, 1), jnp.inf)
    better = (value > climb.value) & ~climb.done
    rate = jnp.where(better, jnp.minimum(secant, 4 * climb.rate), jnp.minimum(secant, 0.5 * climb.rate))
    rate = jnp.where(climb.steps == 0, _FIRST_MOVE / (jnp.abs(slope).max() + 1e-12), rate)
    moved = climb._replace(
        position=jnp.where(better, position, climb.position),
        value=jnp.where(better, value, climb.value),
        slope=jnp.where(better, slope, climb.slope),
        rate=rate,
        steps=climb.steps + ~climb.done,
    )
    stuck = (climb.steps > 0) & (jnp.abs(move).max() < 1e-4)
    return moved._replace(done=climb.done | stuck | (_promise(moved, _REACH) < _TOLERANCE) | (moved.steps >= most))


@jax.jit
def _advance(heads: Head, beta: Array, most: Array, states: State, climbs: Climb) -> Climb:
    step = jax.vmap(partial(_step, heads, beta, most))
    return jax.lax.fori_loop(0, _STEPS_A_CALL, lambda _, climbs: step(states, climbs), climbs)


def _ascend_units(method: Method, task: tuple[Surface, np.ndarray, np.ndarray, np.ndarray]) -> Summits:
    surface, *box = task
    shape = box[0].shape
    position, low, high = (np.array(part, np.float32).reshape(-1, shape[-1]) for part in box)
    zeros, unit = np.zeros(len(position), np.float32), np.arange(len(position)) % len(surface)
    climbs = Climb(position, low, high, zeros - np.inf, 0 * position, zeros, zeros.astype(np.int32), zeros > 0)
    advance = partial(_advance, jax.device_put(surface.heads), np.float32(method.beta), np.int32(method.ascent_steps))
    active = np.arange(len(position))
    while len(active):
        rows = (unit[active], Climb(*(part[active] for part in climbs)))
        advanced = in_blocks(lambda block: advance(surface.state.take(block[0]), block[1]), rows)
        for part, new in zip(climbs, advanced, strict=True):
            part[active] = new
        going = ~advanced.done
        if method.race:
            # Where the objective is concave, the tangent plane bounds what a start can still reach.
            leader = climbs.value.reshape(shape[:2]).max(axis=0)[unit[active]]
            going &= advanced.value + _promise(advanced, 2.0) >= leader
        active = active[going]
    return Summits(position.reshape(shape), climbs.value.reshape(shape[:2]), climbs.steps.reshape(shape[:2]))


def ascend(
    surface: Surface,
    starts: Float[np.ndarray, "starts units positions"],
    low: Float[np.ndarray, "#starts units positions"],
    high: Float[np.ndarray, "#starts units positions"],
    method: Method,
    executor: Executor | None = None,
) -> Summits:
    """Climb from each start until it converges or, in a race, until it cannot catch its unit's best."""
    box = np.broadcast_arrays(starts, low, high)
    chunks = [slice(first, first + _UNITS_A_TASK) for first in range(0, len(surface), _UNITS_A_TASK)]
    tasks = [(surface.take(chunk), box[0][:, chunk], box[1][:, chunk], box[2][:, chunk]) for chunk in chunks]
    summits = side_by_side(partial(_ascend_units, method), tasks, executor)
    return Summits(*(np.concatenate(parts, axis=1) for parts in zip(*summits, strict=True)))
