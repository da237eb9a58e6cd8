"""A stochastic policy over settings (the paper's π), which also serves as the estimate of the logging policy.

An ordered knob has a logistic distribution, cut to its range and binned to its legal values. An unordered knob has a
softmax. Where the spec lists profiles, the profile is one unordered knob.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trimtab.tune.models.ensemble.blocks import in_blocks
from trimtab.tune.models.ensemble.grid import KnobGrid
from trimtab.tune.models.ensemble.network import Dense, silu

_BINS = 100  # of a continuous knob
_NARROWEST = 0.004


class Action(NamedTuple):
    """A setting as the policy sees it: a bin of [0, 1] for each ordered knob, and a class for each other."""

    low: Float[np.ndarray, "*rows ordered"]
    high: Float[np.ndarray, "*rows ordered"]
    chosen: Int[np.ndarray, "*rows unordered"]


class Odds(NamedTuple):
    centre: Float[Array, " ordered"]
    scale: Float[Array, " ordered"]
    classes: list[Array]  # log probabilities, for each unordered knob


def _ordered(grid: KnobGrid) -> np.ndarray:
    return np.flatnonzero(~grid.unordered & (grid.profiles is None))


def _bins(grid: KnobGrid) -> np.ndarray:
    return np.where(grid.continuous, _BINS, [len(marks) for marks in grid.marks])


def _share_of_range(grid: KnobGrid, knob: int, values: np.ndarray) -> np.ndarray:
    """Where values lie in [0, 1]. A legal value of a stepped knob is in the middle of its bin."""
    count = len(grid.marks[knob])
    shares = np.array([0.0, 1.0]) if grid.continuous[knob] else (np.arange(count) + 0.5) / count
    return np.interp(values, grid.marks[knob], shares)


def actions(grid: KnobGrid, settings: Float[np.ndarray, "rows knobs"]) -> Action:
    ordered = _ordered(grid)
    bins = _bins(grid)[ordered].astype(np.float32)
    number = np.empty((len(settings), len(ordered)), np.float32)
    for column, knob in enumerate(ordered):
        number[:, column] = np.floor(_share_of_range(grid, knob, settings[:, knob]) * bins[column])
    number = np.minimum(number, bins - 1)
    if grid.profiles is None:
        chosen = settings[:, grid.unordered]
    else:
        # One more class takes every logged setting that is no profile.
        known = {profile.tobytes(): index for index, profile in enumerate(grid.profiles + 0.0)}
        chosen = np.array([[known.get(row.tobytes(), len(known))] for row in settings + 0.0]).reshape(-1, 1)
    return Action(number / bins, (number + 1) / bins, chosen.astype(np.int32))


def log_bin_volume(grid: KnobGrid) -> float:
    """A bin's probability over this is a density, in the continuous knobs' own units."""
    return sum(float(np.log(np.ptp(grid.marks[knob]) / _BINS)) for knob in _ordered(grid) if grid.continuous[knob])


def _log_mass(low: Array, high: Array, odds: Odds) -> Array:
    """log(σ(b) - σ(a)), in a form that keeps its precision in both tails."""
    a, b = (low - odds.centre) / odds.scale, (high - odds.centre) / odds.scale
    return jax.nn.log_sigmoid(b) + jax.nn.log_sigmoid(-a) + jnp.log(-jnp.expm1((low - high) / odds.scale))


class Policy(NamedTuple):
    first: Dense
    second: Dense
    ordered: Dense
    unordered: list[Dense]

    @classmethod
    def random(cls, features: int, grid: KnobGrid, width: int, rng: np.random.Generator) -> Policy:
        sizes = _bins(grid)[grid.unordered].tolist() if grid.profiles is None else [len(grid.profiles) + 1]
        last = [Dense.random(width, size, rng, 0.01) for size in [2 * len(_ordered(grid)), *sizes]]
        return cls(Dense.random(features, width, rng), Dense.random(width, width, rng), last[0], last[1:])

    def odds(self, context: Float[Array, " features"]) -> Odds:
        hidden = silu(self.second(silu(self.first(context))))
        centre, scale = jnp.split(self.ordered(hidden), 2)
        classes = [jax.nn.log_softmax(layer(hidden)) for layer in self.unordered]
        return Odds(0.5 + 0.6 * jnp.tanh(centre), _NARROWEST + jax.nn.sigmoid(3 * scale - 1), classes)

    def log_probability(self, context: Float[Array, " features"], action: Action) -> Float[Array, ""]:
        odds = self.odds(context)
        low, high = jnp.asarray(action.low), jnp.asarray(action.high)
        ordered = _log_mass(low, high, odds) - _log_mass(jnp.zeros_like(low), jnp.ones_like(low), odds)
        return ordered.sum() + sum(classes[action.chosen[knob]] for knob, classes in enumerate(odds.classes))


@jax.jit
def batch_log_probability(policy: Policy, rows: tuple[Array, Action]) -> Float[Array, " rows"]:
    return jax.vmap(policy.log_probability)(*rows)


def log_probability(policy: Policy, context: Float[np.ndarray, "rows features"], action: Action) -> np.ndarray:
    return in_blocks(partial(batch_log_probability, jax.device_put(policy)), (context, action))


@jax.jit
def _batch_odds(policy: Policy, context: Array) -> Odds:
    return jax.vmap(policy.odds)(context)


def draw(
    policy: Policy,
    grid: KnobGrid,
    context: Float[np.ndarray, "units features"],
    limits: tuple[Float[np.ndarray, "units knobs"], Float[np.ndarray, "units knobs"]],
    count: int,
    rng: np.random.Generator | None,
) -> Float[np.ndarray, "count units knobs"]:
    """Samples within each unit's limits or, with no `rng`, the likeliest setting. They are not rounded."""
    odds = in_blocks(partial(_batch_odds, jax.device_put(policy)), context)
    shape = (count, len(context))
    classes = [np.broadcast_to(logits, (count, *logits.shape)) for logits in odds.classes]
    if rng is not None:
        classes = [logits + rng.gumbel(size=logits.shape) for logits in classes]
    if grid.profiles is not None:
        return grid.profiles[classes[0][..., :-1].argmax(axis=-1)]
    settings = np.empty((*shape, len(grid.marks)))
    for knob, logits in zip(np.flatnonzero(grid.unordered), classes, strict=True):
        settings[..., knob] = logits.argmax(axis=-1)
    for column, knob in enumerate(_ordered(grid)):
        marks, centre, scale = grid.marks[knob], odds.centre[:, column].astype(float), odds.scale[:, column]
        half = 0 if grid.continuous[knob] else 0.5 / len(marks)
        share = np.broadcast_to(centre, shape)
        if rng is not None:
            edges = (_share_of_range(grid, knob, limit[:, knob]) for limit in limits)
            low, high = (
                np.tanh((edge + side * half - centre) / (2 * scale)) for edge, side in zip(edges, (-1, 1), strict=True)
            )
            lot = np.clip(low + rng.random(shape) * (high - low), -1 + 1e-15, 1 - 1e-15)
            share = centre + 2 * scale * np.arctanh(lot)
        settings[..., knob] = np.interp(share, _share_of_range(grid, knob, marks), marks)
    return np.clip(settings, *limits)
