"""How much of the unexplained load is noise, and how much drifts, at which pace.

A coefficient that drifts on a wave of the day leaves a peak in the residuals' spectrum, so the variances can be fitted
there by Whittle's likelihood. That takes milliseconds; the filter's own likelihood takes a pass over the history for
every trial.
"""

import numpy as np
from jaxtyping import Bool, Float


def fit_variances(
    residuals: Float[np.ndarray, " rows"],
    known: Bool[np.ndarray, " rows"],
    slots: int,
    memories: Float[np.ndarray, " parts"],
    cycles: Float[np.ndarray, " parts"],
) -> Float[np.ndarray, " parts"]:
    """The variance of each part, given its memory in periods (0 for white noise) and its cycles a day."""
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
