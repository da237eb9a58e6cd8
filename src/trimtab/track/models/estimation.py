"""What the load models share in fitting a history: its scale, a robust regression and variance components."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trimtab.track.models.arrays import xp

NEVER = 1e9  # a knee this many units up is never reached: the scale is linear
FITTED_DAYS = 730  # older load says little of today's customers
CLIPPED = 6  # times the residuals' 80th percentile: about 8 stds, so only faults are clipped


class GroupHistory(NamedTuple):
    """A group's history, without the rows that are unread or beyond belief."""

    rows: np.ndarray
    slot: np.ndarray
    drivers: Float[np.ndarray, "rows drivers"]
    moved: Float[np.ndarray, "rows tariffs-1"]
    load: Float[np.ndarray, " rows"]
    push: Float[np.ndarray, " every_row"]  # the share on cheap tariffs less that on dear ones

    def profile(self, slots: int) -> Float[np.ndarray, " slots"]:
        count = np.bincount(self.slot, minlength=slots)
        return np.where(count, np.bincount(self.slot, self.load, slots) / np.maximum(count, 1), self.load.mean())


def transform(load: Any, unit: Any, knee: Any) -> Any:
    """The modelled scale: linear up to the knee and logarithmic above it, so that any load has a value."""
    return (xp.minimum(load, knee) + knee * xp.log(xp.maximum(load / knee, 1))) / unit


def believable(load: np.ndarray, slot: np.ndarray, slots: int) -> np.ndarray:
    """The latest rows with a reading that is not far outside what their time of day usually sees."""
    rows = np.flatnonzero(~np.isnan(load))
    rows = rows[rows > rows[-1] - FITTED_DAYS * slots]
    low, high = np.quantile(load[rows], [0.05, 0.95])
    keep = np.ones(len(rows), bool)
    for members in (slot[rows] == each for each in np.unique(slot[rows])):
        values = load[rows[members]]
        keep[members] = np.abs(values - np.median(values)) <= 3 * (high - low) + 0.5 * np.abs(np.median(values))
    return rows[keep]


def robust_ridge(design: np.ndarray, values: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and residuals. Residuals are clipped against faults, and widened for what the fit absorbed."""
    gram = design.T @ design
    inverse = np.linalg.inv(gram + np.diag(penalty))
    for _ in range(3):
        coefficients = inverse @ (design.T @ values)
        fitted = design @ coefficients
        limit = CLIPPED * np.quantile(np.abs(values - fitted), 0.8)
        values = fitted + np.clip(values - fitted, -limit, limit)
    freedom = max(1 - np.sum(inverse * gram) / len(values), 0.1)
    return coefficients, (values - fitted) / np.sqrt(freedom)


def fit_variances(
    residuals: Float[np.ndarray, " rows"],
    known: Bool[np.ndarray, " rows"],
    slots: int,
    memories: Float[np.ndarray, " parts"],
    cycles: Float[np.ndarray, " parts"],
) -> Float[np.ndarray, " parts"]:
    """The variance of each part, given its memory in periods (0 for white noise) and its cycles a day.

    A drifting harmonic leaves a peak in the spectrum, so Whittle's likelihood finds it without a pass of the filter.
    """
    rows = len(residuals)
    taper = known * np.hanning(rows + 2)[1:-1] ** 0.25
    power = np.abs(np.fft.rfft(np.where(known, residuals, 0) * taper)) ** 2 / (taper @ taper)
    # The expected periodogram, not the ideal spectrum: this is what makes gaps and short histories harmless.
    overlap = np.fft.irfft(np.abs(np.fft.rfft(taper, 2 * rows)) ** 2)[:rows] / (taper @ taper)
    lag = np.arange(rows)
    fading = np.exp(-lag / np.maximum(memories, 1e-2)[:, None])
    spectra = 2 * np.fft.rfft(fading * np.cos(2 * np.pi * cycles[:, None] * lag / slots) * overlap).real - 1
    # The mean daily shape was subtracted, which emptied the frequencies next to whole cycles a day.
    per_day = np.arange(len(power)) * slots / rows
    informative = np.abs(per_day - np.round(per_day)) > 0.5 * slots / rows
    spectra, power = np.maximum(spectra[:, informative], 1e-12), power[informative] + 1e-30
    variances = np.full(len(memories), power.mean() / len(memories))
    for _ in range(200):
        fitted = variances @ spectra
        variances *= (spectra @ (power / fitted**2)) / (spectra @ (1 / fitted))
    return variances
