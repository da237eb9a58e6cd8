"""Each unit's totals before and during a change, in one pass over the log."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.data.log import Log
from trimtab.tune.data.noise import BASELINE_DAYS, baseline_day
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.effects import Totals

_FADING = (1.0, 0.8, 0.5, 0.2, 0.02)  # discount factors of a day's weight, from none to nearly all
_WILDEST = 4  # times the usual day of the unit or, if that is higher, of the fleet
_FEWEST_TO_CHOOSE = 20  # held units: with fewer, picking a discount would fit their noise


@dataclass(frozen=True)
class TrialTotals:
    """The lists have the reward first, and then each guardrail."""

    before: list[Totals]
    during: list[Totals]
    served: tuple[Float[np.ndarray, " units"], Float[np.ndarray, " units"]]  # the weight of every hour: before, during
    history: Float[np.ndarray, "measures units days"]  # the mean of each day before; NaN where there is none
    missing: Float[np.ndarray, "measures units"]  # the part of its rows that it lacks
    first_day: int  # counted from the start, so negative where there is a time before
    daily: Float[np.ndarray, "2 arms days"]  # the reward's weighted sum and its weight; the held arm is first
    prior: Float[np.ndarray, "units knobs"]  # the last setting before the start
    latest: Float[np.ndarray, "units knobs"]  # and the last since; both are NaN where there is none
    obeyed: Float[np.ndarray, " units"]  # the part of its rows that ran `expected`; NaN where it has none


def trial_totals(
    log: Log,
    start: int,
    end: int,
    planned: Bool[np.ndarray, " units"],
    expected: Float[np.ndarray, "units knobs"],
    guardrails: int,
    listed: Bool[np.ndarray, " units"],
) -> TrialTotals:
    """Of the `listed` units. A row that began before `start` and ended after it counts for neither side."""
    units, spans = len(log.units), BASELINE_DAYS + 1  # each day before, and last the whole time since
    first_day = min(0, (max(log.start, start - BASELINE_DAYS * max(DAY, log.period)) - start) // DAY)
    days = -((start - end) // DAY) - first_day
    sums, daily = np.zeros((2 + guardrails, 2, units * spans)), np.zeros((2, 2 * days))
    last, matches = np.full((2, *expected.shape), np.nan), np.zeros((2, units))
    present = np.zeros((1 + guardrails, units * days))
    for read in log.every_hour().parts:
        rows = read()
        span = np.where(rows.time >= start, BASELINE_DAYS, baseline_day(rows.time, start, log.period))
        whole = (rows.time + log.period <= start) | (rows.time >= start)
        kept = np.flatnonzero((span >= 0) & whole & (rows.time < end) & listed[rows.unit])
        unit, span, settings = rows.unit[kept], span[kept], rows.settings[kept]
        cell, since = unit * spans + span, span == BASELINE_DAYS
        day = (rows.time[kept] - start) // DAY - first_day
        slot = planned[unit] * days + day
        columns = [rows.reward, *rows.guardrails.T[:guardrails], np.ones(len(rows))]
        weighing = [rows.weight, *rows.guardrail_weights.T[:guardrails], rows.weight]
        for index, (values, weights, total) in enumerate(zip(columns, weighing, sums, strict=True)):
            if index <= guardrails:
                present[index] += np.bincount(unit * days + day, ~np.isnan(values[kept]), units * days)
            pair = np.nan_to_num(values * weights)[kept], (weights * ~np.isnan(values))[kept]
            total += [np.bincount(cell, side, units * spans) for side in pair]
            if index == 0:
                daily += [np.bincount(slot, side, 2 * days) for side in pair]
        ends = np.flatnonzero(np.diff(2 * unit + since, append=-1))
        last[since[ends].astype(int), unit[ends]] = settings[ends]
        same = same_values(settings[since], expected[unit[since]]).all(axis=1)
        matches += [np.bincount(unit[since], same, units), np.bincount(unit[since], minlength=units)]
    by_span = sums.reshape(-1, 2, units, spans)
    before, during = [_baseline(each, ~planned) for each in by_span], [Totals(*each[..., -1]) for each in by_span]
    obeyed = np.divide(matches[0], matches[1], out=np.full(units, np.nan), where=matches[1] > 0)
    weighted, weight = by_span[:-1].swapaxes(0, 1)
    history = weighted / np.where(weight > 0, weight, np.nan)
    counts = present.reshape(-1, units, days)
    lately = np.minimum(counts[..., -first_day:].mean(axis=-1), counts[..., -1])
    missing = 1 - lately / np.maximum(counts.max(axis=-1), 1)
    served = before.pop().weight, during.pop().weight
    return TrialTotals(
        before,
        during,
        served,
        history[..., :-1],
        missing,
        first_day,
        daily.reshape(2, 2, days),
        last[0],
        last[1],
        obeyed,
    )


def _baseline(sums: Float[np.ndarray, "2 units spans"], held: np.ndarray) -> Totals:
    """The days before, faded at the rate that best foretells the held arm.

    Where settings stood still, all days count alike. Where they moved, older days only add noise.
    """
    days = _winsorised(sums[..., :-1])
    options = [Totals(*days @ rate ** np.arange(BASELINE_DAYS)[::-1]) for rate in _FADING]
    known = held & (sums[1, :, -1] > 0) & (options[0].weight > 0)
    if known.sum() < _FEWEST_TO_CHOOSE:
        return options[1]
    now, weight = sums[0, known, -1] / sums[1, known, -1], sums[1, known, -1]

    def misfit(option: Totals) -> float:
        was = option.weighted[known] / option.weight[known]
        growth = (weight @ now) / (weight @ was) if weight @ was else 1.0
        return float(np.square(weight * (now - growth * was)).sum())

    return min(options, key=misfit)


def _winsorised(sums: Float[np.ndarray, "2 units days"]) -> Float[np.ndarray, "2 units days"]:
    """One wild day before the start would make any later harm look like a fall. Capping it biases neither arm."""
    weighted, weight = sums
    if (weighted < 0).any() or not weighted.any():
        return sums
    means = np.ma.divide(weighted, weight)
    usual = np.maximum(np.ma.median(means, axis=1).filled(0), np.median(means.filled(0)[weighted > 0]))
    return np.array([np.minimum(weighted, _WILDEST * usual[:, None] * weight), weight])


def same_values(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Equal but for the digits that an export drops. Where nothing is expected, anything is."""
    return (np.abs(found - expected) <= 1e-6 * np.abs(expected)) | np.isnan(expected)
