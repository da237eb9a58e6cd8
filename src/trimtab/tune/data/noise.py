"""How much a unit's daily reward wanders, which sets how long a trial must run."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.data.log import Log
from trimtab.tune.data.rates import DAY

BASELINE_DAYS = 14


@dataclass(frozen=True)
class Noise:
    """Spreads are relative to a unit's mean reward, with what the whole fleet shares on a day taken out."""

    share: Float[np.ndarray, " units"]  # of the fleet's weighted reward
    daily: float  # of one day's mean under one setting; NaN where the log has under two days
    baseline: float  # of the recent mean, as a guide to the reward under the current setting


def baseline_day(time: np.ndarray, end: int, period: int) -> np.ndarray:
    """Which of the days before `end` each time is in; negative where it is too old. Slower rows count as days."""
    return BASELINE_DAYS - 1 - (end - 1 - time) // max(DAY, period)


def measure_noise(log: Log) -> Noise:
    shape = (len(log.units), BASELINE_DAYS)
    total, weight, count, bends = np.zeros((4, *shape))
    low, high = np.full((2, *shape), np.nan)
    mix = np.sqrt(np.arange(2, log.current.shape[1] + 2) + np.pi)  # tells settings apart by one number
    for read in log.parts:
        rows = read()
        day = baseline_day(rows.time, log.end, log.period)
        recent = np.flatnonzero(day >= 0)
        if not len(recent):
            continue
        cell, mark = (rows.unit * BASELINE_DAYS + day)[recent], np.einsum("rk,k->r", rows.settings, mix)[recent]
        starts, reward = np.flatnonzero(np.diff(cell, prepend=-1)), rows.reward[recent]
        # Second differences leave a row's own noise, six times over, and little of the day's shape.
        bend = np.zeros(len(cell))
        bend[2:] = np.diff(reward, 2) ** 2 / 6 * (cell[2:] == cell[:-2]) * (mark[2:] == mark[:-2])
        pairs = (
            (total, reward * rows.weight[recent]),
            (weight, rows.weight[recent]),
            (count, np.ones(len(cell))),
            (bends, bend),
        )
        for result, values in pairs:
            result.flat[cell[starts]] = np.add.reduceat(values, starts)
        low.flat[cell[starts]], high.flat[cell[starts]] = (
            each.reduceat(mark, starts) for each in (np.minimum, np.maximum)
        )

    size = np.abs(total.sum(axis=1))
    share = size / size.sum() if size.any() else np.full(len(size), 1 / len(size))
    seen = (weight > 0) & (size > 0)[:, None]
    days = seen.sum(axis=1)
    if not (days > 1).any():
        return Noise(share, np.nan, np.nan)
    mean = _ratio(total.sum(axis=1), weight.sum(axis=1))[:, None]
    wander = _ratio(total, weight * mean) - 1
    wander = (wander - _ratio((share[:, None] * wander * seen).sum(axis=0), share @ seen)) * seen
    # Large units count twice over: in the fleet's mean, and in its variance.
    say = (share**2 * (days > 1))[:, None] * seen
    spread = np.average(wander**2 * _ratio(days, days - 1)[:, None], weights=say)
    steady = say[:, 1:] * (low[:, 1:] == high[:, :-1]) * (high[:, 1:] == low[:, :-1])
    if steady.sum() > say.sum() / 20:
        daily = np.average(np.diff(wander) ** 2 / 2, weights=steady)
    else:  # A day is taken to be twice as noisy as its rows alone would make it, as they share their luck.
        by_rows = np.average(_ratio(bends, np.maximum(count - 2, 0) * count * mean**2), weights=say)
        daily = min(spread, 4 * by_rows or spread)
    final = np.einsum("uk,k->u", log.current, mix)[:, None]
    settled = (np.isclose(low, final, 1e-12) * 0.5 + np.isclose(high, final, 1e-12) * 0.5).sum(axis=0)
    # A day adds to the baseline only where nearly all of the fleet was on its final setting.
    baseline = daily / max(1.0, (_ratio(settled, (count > 0).sum(axis=0)) ** 8).sum())
    return Noise(share, float(np.sqrt(daily * max(1, log.period / DAY))), float(np.sqrt(baseline)))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)
