"""Counterfactual augmentation (the paper's section 4.2.1)."""

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.ensemble.grid import KnobGrid
from trimtab.tune.models.ensemble.nearest import nearest_rows
from trimtab.tune.spec.method import Method

# A uniform position in [-1, 1] then has the spread of a ranked fact or counter.
_KNOB_SCALE = np.float32(np.sqrt(3))


def uniform_settings(grid: KnobGrid, count: int, rng: np.random.Generator) -> Float[np.ndarray, "count knobs"]:
    if grid.profiles is not None:
        return grid.profiles[rng.integers(len(grid.profiles), size=count)]
    low, high = (np.broadcast_to([marks[end] for marks in grid.marks], (count, len(grid.marks))) for end in (0, -1))
    return grid.uniform(low, high, rng)


def matching_space(context: np.ndarray, positions: np.ndarray) -> Float[np.ndarray, "rows features"]:
    return np.hstack([context, _KNOB_SCALE * positions])


def twins(
    context: Float[np.ndarray, "rows features"],
    positions: Float[np.ndarray, "rows positions"],
    outcomes: Float[np.ndarray, "rows outcomes"],
    block: Int[np.ndarray, " rows"],
    grid: KnobGrid,
    method: Method,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "rows positions"], Float[np.ndarray, "rows outcomes"]]:
    """For each row, uniform settings in its context, and the mean outcome of the logged rows nearest to that."""
    drawn = grid.encode(uniform_settings(grid, len(context), rng))
    logged, imagined = matching_space(context, positions), matching_space(context, drawn)
    matched = outcomes[nearest_rows(logged, block, imagined, method.matches, method.recall, rng)]
    known = (~np.isnan(matched)).sum(axis=1)
    return drawn, np.where(known > 0, np.nansum(matched, axis=1) / np.maximum(known, 1), np.nan).astype(np.float32)
