"""What the loop has done so far, measured against its control, and whether it must stop."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.data.daily import DailyMeans, daily_means
from trimtab.tune.data.log import Log
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.arms import exposure
from trimtab.tune.evaluation.trials.before_after import against_before, effect_on_treated
from trimtab.tune.evaluation.trials.effects import (
    LEVEL,
    EffectEstimate,
    Totals,
    TrialDesign,
    level_on_day,
    mean_effect,
    total_effect,
)
from trimtab.tune.evaluation.trials.verdict import SERVED, GuardCheck, check_guard
from trimtab.tune.planning.results import Interval
from trimtab.tune.rollout.loop.state import LoopState
from trimtab.tune.spec.schema import Guardrail, Spec

WEEK = 7
_WINDOWS = (1, 3, WEEK)  # the latest days that are tested: a sudden breach shows in one, and a small one in a week
_BREACH_LEVEL = level_on_day(1) / len(_WINDOWS)  # it does not tighten, as a loop has no last day
_STRAIN_LEVEL = 0.1  # a one-sided 5%: a false alarm costs only some days of gain
_REWARD_TOLERANCE = 0.02  # what exploring may cost before it counts as a breach
_DRIFT, _DEMAND_DRIFT = 0.01, 0.02  # how far a measure, and the served weight, stray by themselves within weeks
_MOST_MISSING = 0.1  # of a measure's usual weight on the last day; more is a fault of the export, not of some units
_LEAST_WEIGHT = 0.6  # of a unit's usual weight, given its load: with less, a good part of its day is missing
_TINY = 1e-12


@dataclass(frozen=True)
class Measurement:
    gain: Interval | None  # since the start
    recent_gain: Interval | None  # over the last week
    guards: list[GuardCheck]  # over the last week, or over the days that show a breach
    breach: str  # the name of what is credibly past its limit, if anything is
    strain: str  # and of a guard that the latest day shows to be likely past it
    checked: bool  # whether that day could be compared with anything, on every guard
    missing: str  # a sentence, where the last day lacks much of a measure
    seen: Bool[np.ndarray, " units"]  # on the last day


def days_since(state: LoopState, log: Log) -> int:
    return max(0, round((log.end - state.since) / DAY))


def measure(state: LoopState, log: Log, spec: Spec, drawn: Bool[np.ndarray, " units"]) -> tuple[LoopState, Measurement]:
    """Days are counted back from the log's end. Those over a week old settle into sums, and are not read again."""
    count = max(0, days_since(state, log) - state.settled_days)
    daily = daily_means(log, log.end + DAY * np.arange(-max(count, 1), 0), DAY)
    before = DailyMeans(*state.baseline)
    missing, seen = _missing(spec, before, daily, drawn & ~state.overruled), ~np.isnan(daily.means[0, :, -1])
    if not count:
        return state, Measurement(None, None, [], "", "", True, missing, seen)
    planned = drawn | (state.share == 1)
    lately = DailyMeans(daily.means, daily.weights * (state.cluster >= 0)[:, None])
    paths = np.concatenate([state.paths[..., : state.settled_days], arm_means(lately, planned)], axis=-1)
    design = TrialDesign(planned, exposure(planned, log.neighbours), np.maximum(state.cluster, 0))
    began, since = ((time + log.utc_offset + DAY // 2) // DAY for time in (state.baseline_end, state.since))
    first_days = began - state.baseline.shape[-1], since
    comparison = _Comparison(design, before, _sums(lately), state.settled, paths, first_days)

    def check(index: int, name: str, rail: Guardrail) -> GuardCheck:
        effects = [effect(index, window) for window in _WINDOWS for effect in (comparison.local, comparison.effect)]
        found = [check_guard(name, each, rail, _BREACH_LEVEL) for each in effects]
        return next((each for each in found if each.state == "broken"), found[-1])

    def gain(window: int | None) -> Interval | None:
        found = comparison.effect(0, window)
        return found.scaled(spec.reward.sign).interval(LEVEL) if found else None

    rails = list(spec.guardrails.items())
    if spec.reward.weight and spec.served_tolerance < 1:
        rails.append((SERVED, Guardrail(goal="max", tolerance=spec.served_tolerance)))
    guards = [check(index, name, rail) for index, (name, rail) in enumerate(rails, 1)]
    own = check(0, spec.reward.name, Guardrail(goal=spec.reward.goal, tolerance=_REWARD_TOLERANCE))
    breach = " and ".join(dict.fromkeys(each.name for each in [*guards, own] if each.state == "broken"))
    breach = breach or _silence(before, seen, planned)
    latest = [
        check_guard(name, comparison.effect(at, 1, strictly=True), rail, _STRAIN_LEVEL)
        for at, (name, rail) in enumerate(rails, 1)
    ]
    strain = " and ".join(each.name for each in latest if each.state == "broken")
    checked = not planned.all() or all(each.change is not None for each in latest)
    old = max(0, count - WEEK)
    settled = state.settled + comparison.sums[..., :old].sum(axis=-1)
    state = replace(state, paths=paths, settled=settled, settled_days=state.settled_days + old)
    return state, Measurement(gain(None), gain(WEEK), guards, breach, strain, checked, missing, seen)


def arm_means(daily: DailyMeans, planned: Bool[np.ndarray, " units"]) -> Float[np.ndarray, "measures 2 days"]:
    """Of the units that take part, and of the rest."""
    weighted, weight = np.einsum("smud,au->smad", _sums(daily), np.array([planned, ~planned], float))
    return weighted / np.where(weight > 0, weight, np.nan)


def _sums(daily: DailyMeans) -> Float[np.ndarray, "2 measures units days"]:
    return np.array([np.nan_to_num(daily.means) * daily.weights, daily.weights])


@dataclass(frozen=True)
class _Comparison:
    """The effects on one measure over the last `window` days or, for None, since the start."""

    design: TrialDesign
    before: DailyMeans
    sums: Float[np.ndarray, "2 measures units days"]  # of the days that have not settled
    settled: Float[np.ndarray, "2 measures units"]
    paths: Float[np.ndarray, "measures 2 days"]
    first_days: tuple[int, int]  # of `before` and of `paths`

    def effect(self, index: int, window: int | None, strictly: bool = False) -> EffectEstimate | None:
        """As a trial measures it. With no control, the days before the start stand in."""
        served = index == len(self.paths) - 1
        if self.design.planned.all():
            before, since = arm_means(self.before, self.design.planned)[index, 0], self.paths[index, 0]
            drift = _DEMAND_DRIFT if served else _DRIFT
            return against_before(before, since, self.first_days, window or len(since), drift, strictly or served)
        was, now = self._totals(index, window)
        if served:  # By the day, so that a day which the export lacks is no loss of users.
            earlier, later = (
                (days > 0).sum(axis=1)
                for days in (self.before.weights[index], self.sums[1, index, :, -(window or 0) :])
            )
            return total_effect(
                self.design, was.weighted * (later > 0) / np.maximum(earlier, 1), now.weighted / np.maximum(later, 1)
            )
        return mean_effect(self.design, Totals(*(side * (now.weight > 0) for side in was)), now)

    def local(self, index: int, window: int) -> EffectEstimate | None:
        """The effect on the very units that take part. Users who move to a control are not lost, so served has none."""
        return None if index == len(self.paths) - 1 else effect_on_treated(self.design, *self._totals(index, window))

    def _totals(self, index: int, window: int | None) -> tuple[Totals, Totals]:
        sums = self.sums[:, index]
        now = sums.sum(axis=-1) + self.settled[:, index] if window is None else sums[..., -window:].sum(axis=-1)
        return Totals(*_sums(self.before)[:, index].sum(axis=-1)), Totals(*now)


def _silence(before: DailyMeans, seen: np.ndarray, planned: np.ndarray) -> str:
    """An export fails for both arms. Where most of the loop's units alone are gone, it has taken them down."""
    usual = before.weights[0].sum(axis=1)
    part, control = (1 - usual @ (seen & arm) / (usual @ arm) if usual @ arm else np.nan for arm in (planned, ~planned))
    return "the number of silent units" if part > 0.5 and control < _MOST_MISSING else ""


def _missing(spec: Spec, before: DailyMeans, daily: DailyMeans, taking_part: np.ndarray) -> str:
    """A sentence where the last day lacks much of a measure, be it absent or screened out."""
    was, now = np.ma.masked_invalid(before.means[-1]).mean(axis=1).filled(np.nan), daily.means[-1, :, -1]
    with np.errstate(divide="ignore", invalid="ignore"):
        load = np.clip(np.nan_to_num(now / was, nan=1), _TINY, 1)  # a unit that serves fewer users lacks no data
    for index, (name, each) in enumerate(spec.measures):
        usual = before.weights[index].mean(axis=1)
        expected = _LEAST_WEIGHT * usual * (load if each.weight else 1)
        had = np.minimum(1, daily.weights[index, :, -1] / np.maximum(expected, _TINY))
        for weight in (usual * taking_part, usual):
            if weight.any() and 1 - weight @ had / weight.sum() > _MOST_MISSING:
                return f"The last day lacks much of the data on {name}: they are missing, or were screened out."
    return ""
