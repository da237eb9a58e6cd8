"""What steering changed, from what was withheld by lot: a regression-adjusted difference between sent and withheld.

The forecast that was made before the lot only takes noise out. Whatever it gets wrong, it gets as wrong in the periods
that were withheld, where the error is measured and then taken off.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

LEAST_UNITS = 8  # for a variance and a slope to be estimated


class Units(NamedTuple):
    """Sets of periods with one lot each. Loads are sums over their periods, per customer."""

    size: Float[np.ndarray, " units"]  # the absolute baseline
    surprise: Float[np.ndarray, " units"]  # the load beyond what was promised
    promised: Float[np.ndarray, " units"]
    before: Float[np.ndarray, " units"]  # the relative surprise some hours earlier, which the lot cannot have moved
    chance: Float[np.ndarray, " units"]
    withheld: Bool[np.ndarray, " units"]


class Correction(NamedTuple):
    """A unit's surprise that steering did not cause, as a fraction of its size, is `bias` + `slope` × `before`."""

    bias: float
    slope: float
    unit_variance: float  # of one unit's relative effect
    variance: float  # of the sum of the effects of the units that were sent, in squared load
    freedom: int


def correct(units: Units, controlled: bool) -> Correction | None:
    """None where too little was withheld. If `controlled`, surprises are against a control, and so have no bias."""
    sent, size = ~units.withheld, units.size
    if len(size) < LEAST_UNITS or not sent.any() or (sent.all() and not controlled):
        return None
    relative = units.surprise / size
    # A promise that is off by some factor makes surprises differ, but that is no noise of the baseline.
    design = np.column_stack([sent, units.withheld, units.before, units.promised / size * sent]).astype(float)
    root = np.sqrt(size / size.mean())
    fit, _, rank, _ = np.linalg.lstsq(design * root[:, None], relative * root, rcond=None)
    # Inverse probability weights make the withheld units stand for those that were sent.
    weights = size * (sent if controlled else np.where(sent, 1, 1 / np.maximum(units.chance, 1e-12) - 1))
    contrast = np.where(sent, weights / weights[sent].sum(), -weights / (weights[~sent].sum() or 1))
    residuals, freedom = relative - design @ fit, len(size) - rank
    unit_variance = float(residuals**2 @ root**2 / freedom)
    bias = float(-contrast[~sent] @ (relative - fit[2] * units.before)[~sent])
    others = np.delete(design, 2, axis=1)
    centred = units.before - others @ np.linalg.lstsq(others, units.before, rcond=None)[0]
    leverage = contrast**2 @ (1 / root**2) + (contrast @ units.before) ** 2 / (centred**2 @ root**2 or np.inf)
    spread = unit_variance * (1 + contrast[~sent] @ contrast[~sent])
    return Correction(bias, float(fit[2]), spread, unit_variance * leverage * size[sent].sum() ** 2, int(freedom))


def sums(unit: Int[np.ndarray, " rows"], *columns: np.ndarray) -> list[np.ndarray]:
    return [np.bincount(unit, column) for column in columns]


def student_95(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))
