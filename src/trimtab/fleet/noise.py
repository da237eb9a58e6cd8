"""How much a unit's daily reward wanders, which sets how long a trial must run."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.fleet.log import Log
from trimtab.fleet.rates import DAY

BASELINE_DAYS = 14


@dataclass(frozen=True)
class Noise:
    """Spreads are relative to a unit's mean reward, with what the whole fleet shares on a day taken out."""

    share: Float[np.ndarray, " units"]  # of the fleet's weighted reward
    daily: float  # of one day's mean under one setting; NaN where the log has under two days
    baseline: float  # of the recent mean, as a guide to the reward under the current setting


def baseline_seconds(period: int) -> int:
    """How far back the time before a change reaches."""
    return BASELINE_DAYS * max(DAY, period)


def measure_noise(log: Log) -> Noise:
    shape = (len(log.units), BASELINE_DAYS)
    span = baseline_seconds(log.period) // BASELINE_DAYS
    total, weight, low, high = np.zeros(shape), np.zeros(shape), np.full(shape, np.nan), np.full(shape, np.nan)
    mix = np.sqrt(np.arange(2, log.current.shape[1] + 2) + np.pi)  # tells settings apart by one number
    for read in log.parts:
        rows = read()
        day = BASELINE_DAYS - 1 - (log.end - 1 - rows.time) // span
        recent = np.flatnonzero(day >= 0)
        if not len(recent):
            continue
        cell, mark = (rows.unit * BASELINE_DAYS + day)[recent], (rows.settings @ mix)[recent]
        starts = np.flatnonzero(np.diff(cell, prepend=-1))
        total.flat[cell[starts]] = np.add.reduceat((rows.reward * rows.weight)[recent], starts)
        weight.flat[cell[starts]] = np.add.reduceat(rows.weight[recent], starts)
        low.flat[cell[starts]], high.flat[cell[starts]] = (
            np.minimum.reduceat(mark, starts),
            np.maximum.reduceat(mark, starts),
        )

    size = np.abs(total.sum(axis=1))
    share = size / size.sum() if size.any() else np.full(len(size), 1 / len(size))
    seen = (weight > 0) & (size > 0)[:, None]
    days = seen.sum(axis=1)
    if not (days > 1).any():
        return Noise(share, np.nan, np.nan)
    wander = _ratio(total * weight.sum(axis=1, keepdims=True), weight * total.sum(axis=1, keepdims=True)) - 1
    wander = (wander - _ratio((share[:, None] * wander * seen).sum(axis=0), share @ seen)) * seen
    # Large units count twice over: in the fleet's mean, and in its variance.
    say = (share**2 * (days > 1))[:, None] * seen
    spread = float((say * wander**2 * _ratio(days, days - 1)[:, None]).sum() / say.sum())
    steady = np.isclose(low[:, 1:], high[:, :-1], 1e-12) & np.isclose(high[:, 1:], low[:, :-1], 1e-12)
    pairs = say[:, 1:] * steady
    daily = (
        float((pairs * np.diff(wander) ** 2).sum() / pairs.sum() / 2) if pairs.sum() > say.sum() / 20 else spread / 2
    )
    baseline = max(spread - daily, 0) + daily / np.average(days, weights=say.sum(axis=1))
    return Noise(share, float(np.sqrt(daily * span / DAY)), float(np.sqrt(baseline)))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)
