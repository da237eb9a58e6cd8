"""How much a unit's daily reward wanders, which sets how long a trial must run."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.data.log import Log
from trimtab.tune.data.rates import DAY

BASELINE_DAYS = 14  # each weekday twice


@dataclass(frozen=True)
class RewardNoise:
    """Standard deviations are relative to a unit's mean reward, with what the whole fleet shares on a day taken out."""

    share: Float[np.ndarray, " units"]  # of the fleet's weighted reward
    daily: float  # of one day's mean under one setting; NaN where the log has under two days
    baseline: float  # of the recent mean, as a guide to the reward under the current setting


def baseline_day(time: np.ndarray, end: int, period: int) -> np.ndarray:
    """Which of the days before `end` each time is in; negative where it is too old. Slower rows count as days."""
    return BASELINE_DAYS - 1 - (end - 1 - time) // max(DAY, period)


def measure_noise(log: Log) -> RewardNoise:
    shape = (len(log.units), BASELINE_DAYS)
    sums = np.zeros((6, shape[0] * shape[1]))
    for read in log.parts:
        rows = read()
        day = baseline_day(rows.time, log.end, log.period)
        rows, cell = rows.take(np.flatnonzero(day >= 0)), (rows.unit * BASELINE_DAYS + day)[day >= 0]
        moved = (np.diff(rows.settings, axis=0, prepend=rows.settings[:1]) != 0).any(axis=1)
        # Second differences leave a row's own noise, six times over, and little of the day's shape.
        second = np.zeros(len(cell))
        second[2:] = np.diff(rows.reward, 2) ** 2 / 6 * (cell[2:] == cell[:-2]) * ~(moved[2:] | moved[1:-1])
        final = (rows.settings == log.current[rows.unit]).all(axis=1)
        columns = (
            rows.reward * rows.weight,
            rows.weight,
            None,
            second,
            moved & (np.diff(rows.unit, prepend=0) == 0),
            final,
        )
        sums += [np.bincount(cell, each, sums.shape[1]) for each in columns]
    total, weight, count, curvature, changes, settled = sums.reshape(-1, *shape)
    size = np.abs(total.sum(axis=1))
    share = size / size.sum() if size.any() else np.full(len(size), 1 / len(size))
    seen = (weight > 0) & (size > 0)[:, None]
    days = seen.sum(axis=1)
    if not (days > 1).any():
        return RewardNoise(share, np.nan, np.nan)
    mean = _ratio(total.sum(axis=1), weight.sum(axis=1))[:, None]
    residual = _ratio(total, weight * mean) - 1
    residual = (residual - _ratio((share[:, None] * residual * seen).sum(axis=0), share @ seen)) * seen
    # Large units count twice over: in the fleet's mean, and in its variance.
    influence = (share**2 * (days > 1))[:, None] * seen
    variance = np.average(residual**2 * _ratio(days, days - 1)[:, None], weights=influence)
    steady = influence[:, 1:] * (changes[:, 1:] == 0) * seen[:, :-1]
    if steady.sum() > influence.sum() / 20:
        daily = np.average(np.diff(residual) ** 2 / 2, weights=steady)
    else:  # A day is taken to be twice as noisy as its rows alone would make it, as they share their luck.
        by_rows = np.average(_ratio(curvature, np.maximum(count - 2, 0) * count * mean**2), weights=influence)
        daily = min(variance, 4 * by_rows or variance)
    # A day adds to the baseline only where nearly all of the fleet was on its final setting.
    baseline = daily / max(1.0, (_ratio(settled.sum(axis=0), count.sum(axis=0)) ** 8).sum())
    return RewardNoise(share, float(np.sqrt(daily * max(1, log.period / DAY))), float(np.sqrt(baseline)))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)
