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

STEPS = 100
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


class _Search:
    """A position is a place in each knob's list of levels, and may lie between two."""

    def __init__(self, network: "Network", current: Settings, low: Settings, high: Settings, hours: Hours) -> None:
        self.network, self.knobs, self.hours = network, network.knobs, hours
        self.lowest = np.ceil(positions_of(self.knobs, low) - 1e-6)
        self.highest = np.floor(positions_of(self.knobs, high) + 1e-6)
        self.paths = jax.device_put(network.layout.paths)
        self.crowd, self.before = network.crowd(hours), _totals(network, current, hours)
        self.odds = self.before[2] / self.before[2].sum()

    def settings(self, position: np.ndarray) -> Settings:
        pairs = zip(self.knobs, position.T, strict=True)
        return np.stack([np.interp(part, np.arange(len(knob.levels)), knob.levels) for knob, part in pairs], axis=1)

    def slope(self, position: np.ndarray, prices: np.ndarray, turn: int) -> tuple[np.ndarray, np.ndarray]:
        """The gradient by position and the excess over the limits, both estimated from one hour."""
        # The golden ratio spreads the turns over the day, and busy hours come up more often.
        hour = np.searchsorted(np.cumsum(self.odds), turn * 0.618034 % 1)
        prices = (prices / self.before.sum(axis=1) / self.odds[hour]).astype(np.float32)
        slope, totals = _slope(self.settings(position).astype(np.float32), self.paths, self.crowd[:, [hour]], prices)
        width = self.settings(position + 0.5) - self.settings(position - 0.5)
        return np.asarray(slope, float) * width, _excess(np.asarray(totals, float), self.before[:, hour])

    def ascend(self, position: np.ndarray, steps: int) -> np.ndarray:
        top = np.array([len(knob.levels) - 1 for knob in self.knobs])
        stride = 0.1 * np.clip(top, 4, 24)
        # Coarse knobs are rounded first, which leaves the fine ones time to make up for it.
        rounded_at = steps * (np.where(top <= 4, 0.5, 0.72) + 0.25 * np.random.default_rng(0).random(position.shape))
        momentum, scale = np.zeros_like(position), np.zeros_like(position)
        multipliers = np.array([0.0, 4.0])
        for step in range(steps):
            slope, excess = self.slope(position, np.array([1, -multipliers[0], multipliers.sum() - 1]), step)
            multipliers = np.maximum(multipliers + np.array([0.2, 40]) * excess, 0)
            momentum += 0.25 * (slope - momentum)
            scale += max(0.05, 1 / (step + 1)) * (slope**2 - scale)
            move = stride * (1 - 0.85 * step / steps) * momentum / (np.sqrt(scale) + 1e-15)
            position = np.where(step >= rounded_at, np.rint(position), position + move)
            position = np.clip(position, self.lowest, self.highest)
        return position

    def repair(self, position: np.ndarray) -> np.ndarray | None:
        """Where a limit is broken, take the single steps that mend most for the throughput that they cost."""
        before = self.before.sum(axis=1)
        for _ in range(20):
            totals = _totals(self.network, values_at(self.knobs, position), self.hours).sum(axis=1)
            excess = _excess(totals, before)
            if (excess <= 0).all():
                return position if totals[0] / totals[2] > before[0] / before[2] else None
            broken = int(np.argmax(excess))
            gain, relief = (
                np.mean([self.slope(position, np.array(prices, float), turn)[0] for turn in (1, 2, 3)], axis=0)
                for prices in ((1, 0, -1), [(0, -1, 1), (0, 0, 1)][broken])
            )
            move = np.clip(position + np.sign(relief), self.lowest, self.highest) - position
            mended = (relief * move).ravel()
            # A gradient knows nothing of the curvature that makes any whole step cost something.
            cost = np.maximum(-gain * move, 0).ravel() + np.abs(gain).mean()
            order = np.argsort(-mended / cost)[: len(position) // 4 + 1]
            taken = order[: np.searchsorted(np.cumsum(mended[order]), 1.3 * excess[broken]) + 1]
            position = position.copy()
            position.flat[taken] += move.flat[taken]
        return None


def search(
    network: "Network", current: Settings, low: Settings, high: Settings, hours: Hours, steps: int = STEPS
) -> Settings:
    """Maximise the users' mean throughput, with no more drops and no fewer users than `LIMITS` allows."""
    problem = _Search(network, current, low, high, hours)
    position = problem.repair(problem.ascend(positions_of(network.knobs, current), steps))
    return current if position is None else values_at(network.knobs, position)
