"""Each unit's totals before and during a change, in one pass over the log."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.fleet.log import Log
from trimtab.fleet.noise import baseline_seconds
from trimtab.fleet.rates import DAY
from trimtab.planner.rollout.contrast import Totals


@dataclass(frozen=True)
class Tally:
    """The lists have the reward first, and then each guardrail."""

    before: list[Totals]
    during: list[Totals]
    first_day: int  # counted from the start, so negative where there is a time before
    daily: Float[np.ndarray, "2 arms days"]  # the reward's weighted sum and its weight; the held arm is first
    prior: Float[np.ndarray, "units knobs"]  # the last setting before the start
    latest: Float[np.ndarray, "units knobs"]  # and the last since; both are NaN where there is none
    obeyed: Float[np.ndarray, " units"]  # the part of its rows that ran `expected`; NaN where it has none


def tally(
    log: Log, start: int, end: int, planned: np.ndarray, expected: np.ndarray, guardrails: int, listed: np.ndarray
) -> Tally:
    """Of the `listed` units. A row that began before `start` and ended after it counts for neither side."""
    units, earliest = len(log.units), max(log.start, start - baseline_seconds(log.period))
    first_day = min(0, (earliest - start) // DAY)
    days = -((start - end) // DAY) - first_day
    sums, daily = np.zeros((2, 1 + guardrails, 2, units)), np.zeros((2, 2 * days))
    last, matches, count = np.full((2, *expected.shape), np.nan), np.zeros(units), np.zeros(units)
    for read in log.parts:
        rows = read()
        spans = (rows.time >= earliest) & (rows.time + log.period <= start), (rows.time >= start) & (rows.time < end)
        for span, chosen in enumerate(np.flatnonzero(each & listed[rows.unit]) for each in spans):
            unit = rows.unit[chosen]
            values = np.column_stack([rows.reward[chosen], rows.guardrails[chosen, :guardrails]])
            weights = np.column_stack([rows.weight[chosen], rows.guardrail_weights[chosen, :guardrails]])
            pairs = np.nan_to_num(values * weights), weights * ~np.isnan(values)
            sums[span] += np.array([[np.bincount(unit, each, units) for each in side.T] for side in pairs]).swapaxes(
                0, 1
            )
            slot = planned[unit] * days + (rows.time[chosen] - start) // DAY - first_day
            daily += [np.bincount(slot, side[:, 0], 2 * days) for side in pairs]
            ends = np.flatnonzero(np.diff(unit, append=-1))
            last[span, unit[ends]] = rows.settings[chosen[ends]]
        same = same_values(rows.settings[chosen], expected[unit]).all(axis=1)
        matches, count = matches + np.bincount(unit, same, units), count + np.bincount(unit, minlength=units)
    before, during = ([Totals(*each) for each in span] for span in sums)
    obeyed = np.divide(matches, count, out=np.full(units, np.nan), where=count > 0)
    return Tally(before, during, first_day, daily.reshape(2, 2, days), last[0], last[1], obeyed)


def same_values(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Equal but for the digits that an export drops. Where nothing is expected, anything is."""
    return (np.abs(found - expected) <= 1e-6 * np.abs(expected)) | np.isnan(expected)
