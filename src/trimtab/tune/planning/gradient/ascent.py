"""Projected gradient ascent on the ensemble's objective (the paper's equation 5), from many starts at once."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trimtab.parallel import side_by_side
from trimtab.tune.models.ensemble.blocks import BLOCK
from trimtab.tune.models.ensemble.encoded import EncodedUnits, Encoding
from trimtab.tune.models.ensemble.network import Either
from trimtab.tune.planning.gradient.slope import Slope
from trimtab.tune.spec.method import Method

_UNITS_A_TASK = 1024
_STEPS_A_CALL = 4
_FIRST_MOVE = 1.0  # half of a knob's range
_DIFFERENCE = 0.02  # of a position, for a slope
# A climb has converged when the slopes of its free knobs, or its next move's promise, are this many reward spreads.
_FLAT, _STALLED = 1e-3, 1e-6
# In a race, a start drops out when a better one is this near (the root mean square over free knobs), or is this far
# ahead (over the square of the calls made).
_SAME_HILL, _HOPELESS = 0.2, 1.0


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


class LocalOptima(NamedTuple):
    position: Float[np.ndarray, "starts units positions"]
    value: Float[np.ndarray, "starts units"]
    steps: Int[np.ndarray, "starts units"]


def _times(metric: Float[Either, "positions positions climbs"], vector: Float[Array, "positions climbs"]) -> Array:
    """As a loop, which XLA runs several times as fast as a sum over an axis."""
    return jax.lax.fori_loop(0, len(vector), lambda row, total: total + metric[row] * vector[row][None], 0 * vector)


def _trial(climb: Climb) -> Array:
    return jnp.clip(climb.position + climb.rate[None] * climb.direction, climb.low, climb.high)


@jax.jit
def _step(most: Array, climb: Climb, position: Array, value: Array, slope: Array) -> Climb:
    """Take a trial if it gains, and learn the curvature from it either way (BFGS, on the knobs that moved).

    The climbs are on the last axis here: their own axes are too short for vector instructions.
    """
    move = position - climb.position
    turn = jnp.where(move != 0, climb.slope - slope, 0)
    bend, expected = (move * turn).sum(axis=0), _times(climb.metric, turn)
    concave = bend > 1e-9
    inverse = jnp.where(concave, 1 / jnp.where(concave, bend, 1), 0)[None]
    half = inverse * (0.5 * (1 + inverse * (turn * expected).sum(axis=0)[None]) * move - expected)
    # At first, knobs of any slope move about equally far.
    size = jnp.where(climb.low < climb.high, jnp.abs(slope), 0)
    first = (climb.steps == 0)[None] * (_FIRST_MOVE / (size + size.mean(axis=0)[None] + 1e-9))
    eye = np.eye(len(move), dtype=np.float32)[..., None]
    metric = climb.metric + half[:, None] * move[None] + move[:, None] * half[None] + eye * first[None]

    better = (value > climb.value) & ~climb.done
    position, slope = jnp.where(better[None], position, climb.position), jnp.where(better[None], slope, climb.slope)
    free = jnp.where(slope > 0, position < climb.high, position > climb.low)
    free_slope = jnp.where(free, slope, 0)
    direction = jnp.where(free, _times(metric, free_slope), 0)
    longer = jnp.where(concave | (climb.steps == 0), jnp.minimum(1, 4 * climb.rate), 2 * climb.rate)
    rate = jnp.where(better, longer, 0.5 * jnp.minimum(climb.rate, 1))
    steps = climb.steps + ~climb.done
    converged = jnp.abs(free_slope).sum(axis=0) < _FLAT
    done = climb.done | converged | (rate * (slope * direction).sum(axis=0) < _STALLED) | (steps >= most)
    value = jnp.where(better, value, climb.value)
    return Climb(position, climb.low, climb.high, value, slope, metric, direction, rate, steps, done)


@jax.jit
def _advance(slope_at: Slope, most: Array, states: Encoding, climbs: Climb) -> Climb:
    states, climbs = jax.tree.map(lambda part: jnp.moveaxis(part, 0, -1), (states, climbs))

    def step(_: int, climbs: Climb) -> Climb:
        position = _trial(climbs)
        return _step(most, climbs, position, *slope_at(states, position))

    climbs = jax.lax.fori_loop(0, _STEPS_A_CALL, step, climbs)
    return jax.tree.map(lambda part: jnp.moveaxis(part, -1, 0), climbs)


def _first_climbs(*box: Float[np.ndarray, "*climbs positions"]) -> Climb:
    position, low, high = (np.array(part, np.float32).reshape(-1, part.shape[-1]) for part in box)
    count, size = position.shape
    return Climb(
        position,
        low,
        high,
        value=np.full(count, -np.inf, np.float32),
        slope=np.zeros_like(position),
        metric=np.zeros((count, size, size), np.float32),
        direction=np.zeros_like(position),
        rate=np.ones(count, np.float32),
        steps=np.zeros(count, np.int32),
        done=np.zeros(count, bool),
    )


def _ascend_units(method: Method, task: tuple[EncodedUnits, np.ndarray, np.ndarray, np.ndarray]) -> LocalOptima:
    surface, *box = task
    (starts, units, _), climbs = box[0].shape, _first_climbs(*box)
    (position, low, high), count = climbs[:3], len(climbs.value)
    advance = partial(_advance, Slope.of(surface.heads, method.beta), np.int32(method.ascent_steps))
    active, calls, value, free = np.arange(count), 1, climbs.value, (low < high).sum(axis=1)
    while len(active):
        for start in range(0, len(active), BLOCK):
            # Calls of one size compile once, so the last is filled with copies.
            some = active.take(np.arange(start, start + BLOCK), mode="clip")
            advanced = advance(surface.state.take(some % units), Climb(*(part[some] for part in climbs)))
            for part, new in zip(climbs, advanced, strict=True):
                part[some] = new
        active = active[~climbs.done[active]]
        if method.race:
            rivals = np.arange(starts)[:, None] * units + active % units
            lead, apart = value[rivals] - value[active], position.take(rivals, axis=0) - position[active]
            near = np.einsum("sij,sij->si", apart, apart) < _SAME_HILL**2 * free[active]
            active = active[((lead <= 0) | (~near & (lead < _HOPELESS / calls**2))).all(axis=0)]
        calls += 1
    return LocalOptima(
        *(np.reshape(part, (starts, units, *part.shape[1:])) for part in (position, value, climbs.steps))
    )


def ascend(
    surface: EncodedUnits,
    starts: Float[np.ndarray, "starts units positions"],
    low: Float[np.ndarray, "#starts units positions"],
    high: Float[np.ndarray, "#starts units positions"],
    method: Method,
    executor: Executor | None = None,
) -> LocalOptima:
    """Climb from each start until it converges or, in a race, until it falls behind its unit's other starts."""
    box = np.broadcast_arrays(starts, low, high)
    chunks = np.array_split(np.arange(len(surface)), -(-len(surface) // _UNITS_A_TASK))
    tasks = [(surface.take(chunk), box[0][:, chunk], box[1][:, chunk], box[2][:, chunk]) for chunk in chunks]
    summits = side_by_side(partial(_ascend_units, method), tasks, executor)
    return LocalOptima(*(np.concatenate(parts, axis=1) for parts in zip(*summits, strict=True)))


def ascend_by_differences(
    value_at: Callable[[Float[np.ndarray, "units positions"]], Float[np.ndarray, " units"]],
    starts: Float[np.ndarray, "starts units positions"],
    low: Float[np.ndarray, "#starts units positions"],
    high: Float[np.ndarray, "#starts units positions"],
    method: Method,
) -> LocalOptima:
    """`ascend` for a model that has no gradient of its own."""
    ends, steps = [], _DIFFERENCE * np.eye(starts.shape[2])
    for box in zip(*np.broadcast_arrays(starts, low, high), strict=True):
        climb = jax.tree.map(lambda part: np.moveaxis(part, 0, -1), _first_climbs(*box))
        while not climb.done.all():
            position = np.asarray(_trial(climb))
            slope = np.array([value_at(position.T + step) - value_at(position.T - step) for step in steps])
            climb = _step(method.ascent_steps, climb, position, value_at(position.T), slope / (2 * _DIFFERENCE))
        ends.append((climb.position.T, climb.value, climb.steps))
    return LocalOptima(*map(np.array, zip(*ends, strict=True)))
