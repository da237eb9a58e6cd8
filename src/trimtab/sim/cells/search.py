"""The best plan known: gradient ascent on the true physics, with knobs rounded to their levels a few at a time."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.sim.cells.layout import Paths
from trimtab.sim.cells.parameters import Array, Parameters
from trimtab.sim.cells.physics import operate
from trimtab.sim.truth import GUARDRAIL_TOLERANCE, Hours, Settings, positions_of, values_at

if TYPE_CHECKING:
    from trimtab.sim.cells.network import Network

STEPS = 160
HOURS_PER_STEP = 3
# The most that the drop rate may rise, and the users served fall.
LIMITS = np.array([GUARDRAIL_TOLERANCE, 0.001])


class _Coupling:
    def __init__(self, weights: Array, cell: Array, cells: int) -> None:
        self.weights, self.cell, self.cells = weights[..., None], cell, cells

    def from_cells(self, values: Array) -> Array:
        return (self.weights * values[self.cell]).sum(axis=-2)

    def to_cells(self, values: Array) -> Array:
        parts = (self.weights * values[..., None, :]).reshape(self.cell.size, -1)
        return jax.ops.segment_sum(parts, self.cell.ravel(), self.cells)


@jax.jit
def _slope(settings: Array, paths: Paths, crowd: Array, prices: Array) -> tuple[Array, Array]:
    """The gradient of the priced totals of throughput, drops and users, and those totals."""

    def priced(settings: Array) -> tuple[Array, Array]:
        state = operate(jnp, _Coupling, paths, Parameters(*settings.T), crowd)
        totals = jnp.stack([(state.users * part).sum() for part in (state.throughput, state.drop_rate, 1.0)])
        return totals @ prices, totals

    return jax.grad(priced, has_aux=True)(settings)


def _totals(network: "Network", settings: Settings, hours: Hours) -> np.ndarray:
    state = network.state(settings, hours)
    return np.stack([(state.users * part).sum(axis=0, dtype=float) for part in (state.throughput, state.drop_rate, 1)])


def _excess(totals: np.ndarray, before: np.ndarray) -> np.ndarray:
    _, drops, users = totals / before
    return np.array([drops / users - 1, 1 - users]) - LIMITS


def search(
    network: "Network", current: Settings, low: Settings, high: Settings, hours: Hours, steps: int = STEPS
) -> Settings:
    """Maximise all users' throughput together, so that a user turned away counts as one who gets nothing."""
    knobs = network.knobs
    lowest, highest = np.ceil(positions_of(knobs, low) - 1e-6), np.floor(positions_of(knobs, high) + 1e-6)
    top = np.array([len(knob.levels) - 1 for knob in knobs])
    stride = 0.08 * np.clip(top, 4, 24)
    paths = jax.device_put(network.layout.paths)
    crowd, before = network.crowd(hours), _totals(network, current, hours)
    # Each step sees a few hours spread over the day, and the steps take turns.
    turns = -(-len(hours) // HOURS_PER_STEP)
    batches = np.resize(np.arange(len(hours)), (min(HOURS_PER_STEP, len(hours)), turns)).T

    def between_levels(position: np.ndarray) -> np.ndarray:
        columns = [
            np.interp(part, np.arange(len(k.levels)), k.levels) for k, part in zip(knobs, position.T, strict=True)
        ]
        return np.stack(columns, axis=1)

    # Coarse knobs are rounded first, which leaves the fine ones time to make up for it.
    rng = np.random.default_rng(0)
    rounded_at = steps * (np.where(top <= 4, 0.5, 0.72) + 0.25 * rng.random(current.shape))
    position = positions_of(knobs, current)
    momentum, scale = np.zeros_like(position), np.zeros_like(position)
    multipliers, excess = np.zeros(2), np.zeros(2)
    for step in range(steps):
        batch = batches[step % turns]
        base = before[:, batch].sum(axis=1)
        prices = np.array([1, -multipliers[0], multipliers.sum()]) / before.mean(axis=1)
        settings = between_levels(position).astype(np.float32)
        slope, totals = _slope(settings, paths, crowd[:, batch], prices.astype(np.float32))
        slope = np.asarray(slope, float) * (between_levels(position + 0.5) - between_levels(position - 0.5))
        # Aim a little inside the limits, since rounding moves the totals.
        excess += 0.3 * (_excess(np.asarray(totals, float), base) + 0.3 * LIMITS - excess)
        multipliers = np.maximum(multipliers + np.array([0.1, 5]) * excess, 0)
        momentum += 0.25 * (slope - momentum)
        scale += max(0.05, 1 / (step + 1)) * (slope**2 - scale)
        move = stride * (1 - 0.85 * step / steps) * momentum / (np.sqrt(scale) + 1e-15)
        position = np.clip(np.where(step >= rounded_at, np.rint(position), position + move), lowest, highest)

    # Where rounding broke a limit, cells go back to their settings until it holds. With all back, it does.
    found, order = values_at(knobs, position), rng.random((len(current), 1))
    for undone in (0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7):
        plan = np.where(order < undone, current, found)
        totals = _totals(network, plan, hours).sum(axis=1)
        if (_excess(totals, before.sum(axis=1)) <= 0).all() and totals[0] > before[0].sum():
            return plan
    return current
