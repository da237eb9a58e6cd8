"""The curves that a knob's effect is built from: a line, a parabola, then ever finer cosines."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.interface import Histogram
from trimtab.tune.spec.knobs import Knobs

_MOST_CURVES = 12  # enough to place a step within a twelfth of the range
_GRID = 49  # four points for each of the finest curve's half waves
_LEAST_STD = 0.1  # of a curve's range, so that a rarely tried value does not blow the curve up


@dataclass(frozen=True)
class KnobBasis:
    """Curves tabulated at the values of `grid`. They are flat beyond it, where the log says nothing."""

    grid: Float[np.ndarray, " points"]
    table: Float[np.ndarray, "points curves"]
    order: Int[np.ndarray, " curves"]  # 0 for the line and for each unordered choice
    logged: Float[np.ndarray, " points"]  # the part of the log nearest to each point

    @property
    def histogram(self) -> Histogram:
        return Histogram(self.grid, self.logged)

    def __call__(self, values: np.ndarray) -> Float[np.ndarray, "values curves"]:
        position = np.interp(np.nan_to_num(values), self.grid, np.arange(len(self.grid)))
        below = position.astype(int)
        above, part = np.minimum(below + 1, len(self.grid) - 1), (position - below)[:, None].astype(np.float32)
        return self.table.take(below, axis=0) * (1 - part) + self.table.take(above, axis=0) * part


def _knob_basis(values: np.ndarray, levels: np.ndarray | None, unordered: bool) -> KnobBasis:
    seen = np.unique(values)
    if unordered or len(seen) == 1:
        grid = seen
    elif levels is not None and len(levels) <= 2 * _GRID:
        # Listed values are spaced as their makers thought they matter, so the curves run over their ranks.
        grid = np.union1d(levels[(seen[0] < levels) & (levels < seen[-1])], seen[[0, -1]])
    else:
        grid = np.linspace(seen[0], seen[-1], _GRID)
    nearest = np.rint(np.interp(values, grid, np.arange(len(grid)))).astype(int)
    logged = np.bincount(nearest, minlength=len(grid)) / len(values)
    if unordered and len(grid) > 2:
        return KnobBasis(grid, (np.eye(len(grid)) - logged).astype(np.float32) * 2, np.zeros(len(grid), int), logged)
    position = np.linspace(0, 1, len(grid))
    count = min(len(grid) - 1, len(seen) - 1, _MOST_CURVES)
    table = np.cos(np.pi * np.outer(position, np.arange(1, count + 1)))
    if count:
        table[:, 0] = position - logged @ position
        table[:, 0] /= max(np.sqrt(logged @ table[:, 0] ** 2), _LEAST_STD)
    if count > 1:
        bend = table[:, 0] ** 2 - logged @ table[:, 0] ** 2
        bend -= table[:, 0] * (logged @ (bend * table[:, 0])) / (logged @ table[:, 0] ** 2)
        table[:, 1] = bend / max(np.sqrt(logged @ bend**2), _LEAST_STD * np.abs(bend).max())
    return KnobBasis(grid, (table - logged @ table).astype(np.float32), np.arange(count), logged)


def knob_bases(settings: Float[np.ndarray, "days knobs"], space: Knobs) -> list[KnobBasis]:
    return [_knob_basis(*knob) for knob in zip(settings.T, space.levels, space.unordered, strict=True)]
