"""What a plan does to the whole fleet, from a trial of clusters, with an interval that can be read every day."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import stdtrit

from trimtab.tune.data.noise import RewardNoise
from trimtab.tune.planning.results import Interval

LEVEL = 0.05
LONGEST_TRIAL = 56  # days
_DAILY_LEVEL = 0.004  # 56 looks at this level together err at `LEVEL`
_FEWEST_TO_ADJUST = 15  # units on the plan: with fewer, a covariate costs more precision than it brings
NO_LESS_THAN_NOTHING = (-1.0, np.inf)  # the relative changes of a measure that is never negative
_POWER = 0.8416  # the normal quantile for a chance of 80%


class Totals(NamedTuple):
    """Each unit's sum of weight times value, and of weight, over some span."""

    weighted: Float[np.ndarray, " units"]
    weight: Float[np.ndarray, " units"]


@dataclass(frozen=True)
class TrialDesign:
    planned: Bool[np.ndarray, " units"]
    exposure: Float[np.ndarray, " units"]
    cluster: Int[np.ndarray, " units"]
    predicted_gain: Float[np.ndarray, " units"] | None = (
        None  # each unit's gain on the plan, as foretold before the draw
    )


@dataclass(frozen=True)
class EffectEstimate:
    """The relative change from no unit on the plan to all. Positive is a rise."""

    value: float
    standard_error: float
    degrees_of_freedom: float
    control_mean: float  # the fleet's mean with no unit on the plan
    possible: tuple[float, float] = (-np.inf, np.inf)

    def interval(self, level: float) -> Interval:
        half = -float(stdtrit(self.degrees_of_freedom, level / 2)) * self.standard_error
        return Interval(*np.clip([self.value, self.value - half, self.value + half], *self.possible).tolist())

    def scaled(self, factor: float) -> EffectEstimate:
        possible = self.possible if factor > 0 else (-self.possible[1], -self.possible[0])
        return replace(
            self, value=self.value * factor, standard_error=self.standard_error * abs(factor), possible=possible
        )


def level_on_day(day: int) -> float:
    """The two-sided level for the look after this many whole days, such that all looks together err at `LEVEL`.

    It is Pocock's constant boundary for eight weeks, and tightens after that. It is set for days that are independent,
    the worst case: noise that looks share, such as the baseline's, only makes them agree more.
    """
    return _DAILY_LEVEL * min(1.0, LONGEST_TRIAL / day) ** 2


def mean_effect(design: TrialDesign, before: Totals, during: Totals) -> EffectEstimate | None:
    """The effect on a weighted mean, each side weighted by what it serves. None where the trial cannot tell."""
    means = np.concatenate([each.weighted[each.weight > 0] / each.weight[each.weight > 0] for each in (before, during)])
    if not before.weight.any() or not during.weight.any():
        return None
    # Growth needs positive values. Far from zero, it becomes a plain difference.
    shift = 10 * np.abs(means).max() if means.min() < 0 else 0.0
    start = before.weighted + shift * before.weight
    # A tenth of the fleet's mean keeps units that had none of a rare event, such as drops, in the comparison.
    start = start + 0.1 * before.weight * (start.sum() / before.weight.sum() or 1.0) * (means.min() == 0)
    weighted = _project(design, start, during.weighted + shift * during.weight)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = _effect(design, before.weight, weighted / _project(design, before.weight, during.weight) - shift)
    return replace(found, possible=NO_LESS_THAN_NOTHING) if found and not shift else found


def total_effect(
    design: TrialDesign, before: Float[np.ndarray, " units"], during: Float[np.ndarray, " units"]
) -> EffectEstimate | None:
    """The effect on the weight that the fleet serves.

    Users who cross a border between the arms are not lost. So where there are borders, the whole fleet's growth is
    set against that of the held units which are furthest from them.
    """
    held = ~design.planned & (before > 0)
    if not design.exposure[held].any():
        found = _effect(design, before, _project(design, before, during))
        return found and replace(found, possible=NO_LESS_THAN_NOTHING)
    inland = held & (design.exposure <= np.quantile(design.exposure[held], 1 / 3))
    sizes = np.bincount(design.cluster, before * inland)
    # In a small fleet they lie in one or two clusters, and each unit then has to stand for itself.
    group = design.cluster if sizes.sum() ** 2 > 4 * (sizes @ sizes) else np.arange(len(before))
    was, now = (np.bincount(group, each * inland) for each in (before, during))
    was, now = was[was > 0], now[was > 0]
    if np.count_nonzero(now) < 2 or not before @ design.planned:
        return None
    expected = before.sum() * np.append(now.sum() / was.sum(), (now.sum() - now) / (was.sum() - was))
    change = (during[before > 0].sum() / expected - 1) * before.sum() / (before @ design.planned)
    freedom = max(1.0, was.sum() ** 2 / (was @ was) - 1)
    error = float(np.linalg.norm(change[1:] - change[0]))
    return EffectEstimate(round(float(change[0]), 9), error, freedom, float(expected[0]), NO_LESS_THAN_NOTHING)


def _project(design: TrialDesign, before: np.ndarray, during: np.ndarray) -> Float[np.ndarray, "clusters+1 2"]:
    """The fleet's total with no unit and with every unit on the plan: from all clusters, then without each.

    A unit's growth is linear in its own arm and in its neighbours', so that what one arm takes from the other
    across a border is not counted as a gain. Its predicted gain is a covariate (regression adjustment), so a wrong
    prediction biases nothing.
    """
    covariate = np.zeros(len(before))
    if design.predicted_gain is not None and np.count_nonzero(before * design.planned) >= _FEWEST_TO_ADJUST:
        covariate = design.planned * (design.predicted_gain - np.average(design.predicted_gain, weights=before))
    terms = np.column_stack([np.ones(len(before)), design.planned, design.exposure - design.planned, covariate])
    count = design.cluster.max() + 1
    gram, moment = np.zeros((count + 1, 4, 4)), np.zeros((count + 1, 4))
    np.subtract.at(gram, design.cluster + 1, before[:, None, None] * terms[:, :, None] * terms[:, None, :])
    np.subtract.at(moment, design.cluster + 1, (during * (before > 0))[:, None] * terms)
    gram, moment = gram - gram.sum(axis=0), moment - moment.sum(axis=0)
    fit = np.einsum("cij,cj->ci", np.linalg.pinv(gram, 1e-10, hermitian=True), moment)
    return before.sum() * np.cumsum(fit[:, :2], axis=1)


def _effect(design: TrialDesign, weight: np.ndarray, levels: np.ndarray) -> EffectEstimate | None:
    """The error is the jackknife's over clusters, which errs on the wide side where they are few or unequal."""
    arms = _arm_variance(design, weight)
    if arms is None or not np.isfinite(levels).all():
        return None
    held = np.abs(levels[:, 0])
    if not held.any() and not levels.any():
        return EffectEstimate(0.0, 0.0, arms[1], 0.0)
    if not (held > 1e-9 * np.abs(levels).max()).all():
        # From nothing, any rise is without measure: it counts against the level that it reached.
        held = np.full(len(held), np.abs(levels[0]).max() or np.abs(levels).max())
    change = (levels[:, 1] - levels[:, 0]) / held
    error = np.sqrt(np.square(change[1:] - change[0]).sum())
    # Rounding alone must never pass for an effect where the log has no noise.
    return EffectEstimate(round(float(change[0]), 9), round(float(error), 9), arms[1], float(levels[0, 0]))


def _arm_variance(design: TrialDesign, weight: np.ndarray) -> tuple[float, float] | None:
    """The variance between the arms per unit of variance of a unit, and Welch's degrees of freedom by cluster."""
    variance, parts, terms = 0.0, [], []
    for arm in (design.planned, ~design.planned):
        sizes = np.bincount(design.cluster, weight * arm)
        if np.count_nonzero(sizes) < 2:
            return None
        part = np.square(sizes / sizes.sum()).sum()
        variance += np.square(weight * arm / sizes.sum()).sum()
        parts.append(part)
        terms.append(part**2 / max(1 / part - 1, 1e-9))
    return variance, max(1.0, sum(parts) ** 2 / sum(terms))


def detectable_gains(design: TrialDesign, noise: RewardNoise) -> Float[np.ndarray, " days"] | None:
    """The true gain that a look after 1, 2, ... days has an 80% chance to show."""
    arms = _arm_variance(design, noise.share)
    if arms is None or np.isnan(noise.daily):
        return None
    variance, freedom = arms
    # Which units get the plan matters too. Their gains are taken to stray from the promise by half its own spread.
    gains = np.zeros(len(noise.share)) if design.predicted_gain is None else design.predicted_gain / 2
    uneven = np.square(np.bincount(design.cluster, noise.share * (gains - noise.share @ gains))).sum()
    uneven /= noise.share @ design.planned
    reach = np.average(np.abs(2 * design.exposure - 1), weights=noise.share) or 1.0
    days = np.arange(1, LONGEST_TRIAL + 1)
    error = np.sqrt(variance * (noise.daily**2 / days + noise.baseline**2) + uneven) / reach
    return (_POWER - stdtrit(freedom, [level_on_day(day) / 2 for day in days.tolist()])) * error
