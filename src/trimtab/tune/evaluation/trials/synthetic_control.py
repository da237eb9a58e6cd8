"""The effect of a change that was not drawn by lot, against a synthetic control.

The control is the mix of unchanged units, of least variance, that exactly matches the changed units' recent history.
Its weights may be negative, which makes it a regression on lagged outcomes: units that were picked after bad days are
then expected to recover as far as unchanged units do after such days.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import stdtrit

from trimtab.tune.evaluation.trials.effects import LEVEL
from trimtab.tune.planning.results import Interval

FEWEST_CONTROLS = 5  # a level, one lag, and three degrees of freedom
FEWEST_DAYS = 2
# Days before the change at which the history is cut into lags, the most telling first. Recent days say the most.
_CUTS = (3, 1, 7, 14, 2, 5, 21, 10)
_CONTROLS_PER_TERM = 8  # so that fitting the terms costs little precision
_CONSTANT = 1e-9
_PLACEBOS = 1000
_TREND_Z = 1.64  # a one-sided test at 5%


@dataclass(frozen=True)
class Cohort:
    """One measure around a change that some units had on one day."""

    means: Float[np.ndarray, "units days"]  # NaN where a unit has no value
    weights: Float[np.ndarray, "units days"]
    before: int  # how many of the days came before the change
    treated: Bool[np.ndarray, " units"]
    controls: Bool[np.ndarray, " units"]
    exposure: Float[np.ndarray, " units"]  # to changed neighbours; the synthetic control is matched to none


@dataclass(frozen=True)
class ControlledEffect:
    change: Interval  # relative to what the units would have had; positive is a rise
    placebo_p_value: float  # the part of random groups of controls that show as large a change
    pre_trend: float  # the steady daily drift against the controls before the change, or 0 where there was none
    controls: int
    paths: Float[np.ndarray, "2 days"]  # the daily means of the largest cohort, and of its synthetic control


@dataclass(frozen=True)
class _Match:
    """Sums are in the measure's own units, times the weight."""

    actual: float
    expected: float
    influence: Float[np.ndarray, " units"]  # of each unit's relative outcome on `actual - expected`
    residual: Float[np.ndarray, " units"]  # left one out; NaN for a unit that took no part
    cohort: Cohort
    degrees_of_freedom: int
    drift: float
    paths: Float[np.ndarray, "2 days"]


def controlled_effect(
    cohorts: Sequence[Cohort], facts: Float[np.ndarray, "units facts"], cluster: Int[np.ndarray, " units"]
) -> ControlledEffect | None:
    """None where no cohort has a usable control. Units of one `cluster` may share their luck."""
    matches = [match for cohort in cohorts if (match := _match(cohort, facts)) is not None]
    expected = sum(match.expected for match in matches)
    actual = sum(match.actual for match in matches)
    if not matches or not (scale := abs(expected) or abs(actual)):
        return None
    main, value = max(matches, key=lambda match: abs(match.expected)), (actual - expected) / scale
    influence = np.sum([match.influence for match in matches], axis=0) / scale
    usable = main.cohort.controls & ~np.isnan(main.residual)
    noise = main.residual[usable]
    # The larger of a random-effects variance and the sandwich's, which sees unequal noise but needs many units.
    shared = _intraclass_correlation(noise, cluster[usable])
    design = (1 - shared) * np.square(influence).sum() + shared * np.square(np.bincount(cluster, influence)).sum()
    sandwich = np.square(sum(match.influence * np.nan_to_num(match.residual) for match in matches) / scale).sum()
    half = -stdtrit(main.degrees_of_freedom, LEVEL / 2) * np.sqrt(max(design * np.mean(noise**2), sandwich))
    taking, rng = influence[influence != 0], np.random.default_rng(0)
    placebos = np.abs([noise[rng.integers(len(noise), size=len(taking))] @ taking for _ in range(_PLACEBOS)])
    half = max(half, np.quantile(placebos, 1 - LEVEL))
    # A trend that might have gone on by itself cannot be told from an effect, so the interval covers both readings.
    days = main.cohort.means.shape[1] - main.cohort.before
    carried = main.drift * (days + main.cohort.before) / 2
    low, high = (round(float(each), 9) for each in (value - half - max(carried, 0), value + half - min(carried, 0)))
    if all(np.nanmin(match.cohort.means) >= 0 for match in matches):
        value, low = max(value, -1.0), max(low, -1.0)
    p_value = (1 + np.count_nonzero(placebos >= abs(value))) / (1 + _PLACEBOS)
    return ControlledEffect(Interval(round(value, 9), low, high), p_value, main.drift, len(noise), main.paths)


def _match(cohort: Cohort, facts: np.ndarray) -> _Match | None:
    before, means = cohort.before, cohort.means
    weights = np.where(np.isnan(means), 0, cohort.weights)
    sums = np.nan_to_num(means) * weights

    def mean(days: slice) -> np.ndarray:
        weight = weights[:, days].sum(axis=1)
        return sums[:, days].sum(axis=1) / np.where(weight > 0, weight, np.nan)

    level, after = mean(slice(before)), mean(slice(before, None))
    known = (np.count_nonzero(weights[:, :before], axis=1) >= FEWEST_DAYS) & ~np.isnan(after)
    treated, controls = cohort.treated & known, cohort.controls & known
    if not treated.any() or np.count_nonzero(controls & ~treated) < FEWEST_CONTROLS:
        return None
    # Outcomes are relative to each unit's level. Rare events and signed values need a floor under it.
    floor = np.abs(level[known]).mean() * (np.nanmin(means[known]) <= 0) or np.finfo(float).tiny ** 0.25
    size = np.abs(level) + (floor if level[known].any() else 1.0)
    relative, outcome = means / size[:, None], after / size

    room = int(controls.sum()) // _CONTROLS_PER_TERM
    edges = sorted({0, before, *(before - cut for cut in _CUTS[: max(1, room)] if cut < before)})
    lags = [mean(slice(*ends)) / size for ends in pairwise(edges)]
    others = [np.log(size), np.log(weights[:, :before].sum(axis=1) + ~known), *facts.T][: max(0, room - len(lags))]
    terms = np.column_stack([*lags, *others])
    # Centred on the controls, a term that they all share is zero, and so cannot take the place of the intercept.
    terms = np.nan_to_num(terms - np.ma.masked_invalid(terms[controls]).mean(axis=0).filled(np.nan))
    std = terms[controls].std(axis=0)
    terms = np.column_stack([np.ones(len(terms)), terms[:, std > _CONSTANT] / std[std > _CONSTANT]])
    wanted = np.where(treated, weights[:, before:].mean(axis=1) * size, 0)
    target = np.append(wanted[treated] @ terms[treated], 0)
    terms = np.column_stack([terms, cohort.exposure])

    inverse = np.linalg.pinv(terms[controls], 1e-7)
    mix, fit = target @ inverse, inverse @ outcome[controls]
    leverage = np.einsum("ut,tu->u", terms[controls], inverse)
    residual = np.where(treated | controls, outcome - terms @ fit, np.nan)
    residual[controls] /= np.sqrt(np.maximum(1 - leverage, 0.05))
    if (alone := treated & ~controls).any():
        residual[alone] -= np.average(residual[alone], weights=wanted[alone])
    influence = wanted.copy()
    influence[controls] -= mix
    filled = np.where(np.isnan(relative), (level / size)[:, None], relative)
    total = weights[treated, before:].mean(axis=1).sum()
    return _Match(
        float(wanted[treated] @ outcome[treated]),
        float(mix @ outcome[controls]),
        influence,
        residual,
        cohort,
        max(1, round(len(mix) - leverage.sum())),
        _steady_drift(filled[:, :before], treated, controls & ~treated),
        np.array([wanted[treated] @ filled[treated], mix @ filled[controls]]) / total,
    )


def _steady_drift(relative: Float[np.ndarray, "units days"], treated: np.ndarray, controls: np.ndarray) -> float:
    """The slope of the gap between the groups, if the first two thirds of the days show it too, unlike a late dip."""
    slopes = []
    for span in (relative, relative[:, : 2 * relative.shape[1] // 3]):
        if span.shape[1] < FEWEST_DAYS:
            return 0.0
        days = np.arange(span.shape[1]) - (span.shape[1] - 1) / 2
        slope = span @ days / (days @ days)
        gap = slope[treated].mean() - slope[controls].mean()
        error = slope[controls].std(ddof=1) * np.sqrt(1 / treated.sum() + 1 / controls.sum())
        slopes.append(gap * (abs(gap) > _TREND_Z * error))
    return float(min(slopes, key=abs)) if slopes[0] * slopes[1] > 0 else 0.0


def _intraclass_correlation(residual: np.ndarray, cluster: np.ndarray) -> float:
    count, variance = np.bincount(cluster), np.mean(residual**2)
    if not (pairs := count @ (count - 1)) or not variance:
        return 0.0
    products = np.square(np.bincount(cluster, residual)).sum() - residual @ residual
    return float(np.clip(products / pairs / variance, 0, 1))
