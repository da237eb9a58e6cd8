"""From a trial's totals to `roll out`, `roll back` or `wait`."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trimtab.tune.evaluation.trials.contrast import Design, Effect, Totals, level_on_day, mean_effect, total_effect
from trimtab.tune.evaluation.trials.tally import Tally, same_values
from trimtab.tune.planning.results import Interval
from trimtab.tune.spec.schema import Spec

SERVED = "served weight"
_WEEK = 7
_LEAST_UPTAKE = 0.5


@dataclass(frozen=True)
class Guard:
    name: str
    change: Interval | None  # relative, and positive is a rise; None where the log does not show it
    allowed: float  # the relative worsening that the tolerance and the limit leave
    state: Literal["holds", "seems to hold", "in doubt", "broken"]


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["roll out", "roll back", "wait"]
    reason: str
    gain: Interval | None
    guards: list[Guard]
    uptake: float  # how much of the planned difference between the arms was really there
    has_baseline: bool


def judge(spec: Spec, design: Design, totals: Tally, expected: np.ndarray, days: int) -> Judgement:
    """After `days` whole days. Units are compared as they were drawn, whatever they then ran."""
    level, uptake = level_on_day(max(days, 1)), _uptake(design, totals, expected)
    stretch = 1 / uptake if uptake >= _LEAST_UPTAKE else 1.0
    seen = totals.during[0].weight
    has_baseline = seen[totals.before[0].weight > 0].sum() > seen.sum() / 2

    def measured(index: int) -> Effect | None:
        during = totals.during[index]
        before = totals.before[index] if has_baseline else Totals(during.weight, during.weight)
        # A unit that has gone silent has no mean to compare. It still counts against the served weight.
        before = Totals(*(side * (during.weight > 0) for side in before))
        return _scaled(mean_effect(design, before, during), stretch)

    guards = [
        _guard(name, measured(index), rail.sign, rail.tolerance if rail.is_relative else None, rail.limit, level)
        for index, (name, rail) in enumerate(spec.guardrails.items(), 1)
    ]
    if spec.reward.weight and spec.served_tolerance < 1:
        served = total_effect(design, totals.before[0].weight if has_baseline else np.ones(len(seen)), seen)
        guard = _guard(SERVED, _scaled(served, stretch), 1, spec.served_tolerance, None, level)
        # Few trials can measure a total to a part in a hundred, and noise alone should not hold up every third one.
        if served and guard.state == "in doubt" and -served.interval(0.1).high * stretch <= guard.allowed:
            guard = replace(guard, state="seems to hold")
        guards.append(guard)
    effect = _scaled(measured(0), spec.reward.sign)
    gain = None if effect is None else effect.interval(level)
    return Judgement(*_decide(gain, guards, uptake, days), gain, guards, uptake, bool(has_baseline))


def _scaled(effect: Effect | None, factor: float) -> Effect | None:
    return None if effect is None else replace(effect, value=effect.value * factor, error=effect.error * abs(factor))


def _uptake(design: Design, totals: Tally, expected: np.ndarray) -> float:
    """The part of the units due to change that did, less the part of the held ones that changed too."""
    weight, obeyed = totals.during[0].weight, np.nan_to_num(totals.obeyed)
    due = weight * design.planned * ~same_values(totals.prior, expected).all(axis=1)
    held = weight * ~design.planned
    arrived = due @ obeyed / due.sum() if due.any() else 1.0
    return float(arrived - (held @ (1 - obeyed) / held.sum() if held.any() else 0.0))


def _guard(
    name: str, effect: Effect | None, sign: int, tolerance: float | None, limit: float | None, level: float
) -> Guard:
    bounds = [] if tolerance is None else [tolerance]
    if limit is not None and effect and effect.held_level:
        # A fleet that is past the limit already may not get any worse.
        bounds.append(max(0.0, sign * (effect.held_level - limit) / abs(effect.held_level)))
    tolerance = min(bounds, default=0.0)
    if effect is None:
        return Guard(name, None, tolerance, "in doubt")
    worsening = replace(effect, value=-sign * effect.value)
    state: Literal["holds", "seems to hold", "in doubt", "broken"]
    if worsening.interval(level).low > tolerance:
        state = "broken"
    elif worsening.interval(0.1).high <= tolerance:
        state = "holds"
    else:
        state = "seems to hold" if worsening.value <= tolerance else "in doubt"
    return Guard(name, effect.interval(level), tolerance, state)


def _decide(
    gain: Interval | None, guards: list[Guard], uptake: float, days: int
) -> tuple[Literal["roll out", "roll back", "wait"], str]:
    def named(*states: str) -> str:
        return " and ".join(guard.name for guard in guards if guard.state in states)

    if gain is None:
        return "wait", "The log has rows for too few units of an arm. Check that they are up, and in the export."
    if named("broken"):
        return "roll back", f"The plan breaks the guardrail on {named('broken')}."
    if gain.high < 0:
        return "roll back", "The plan does worse than the settings that were held."
    if uptake < _LEAST_UPTAKE:
        return "wait", "Too many units are not on their trial setting. Load it, and start the trial again."
    if gain.low <= 0:
        return "wait", "The trial cannot yet tell the plan's gain from none."
    if days < 1:
        return "wait", "The trial has not run a whole day."
    if unseen := " and ".join(guard.name for guard in guards if guard.change is None):
        return "wait", f"The plan gains, but the log has too little of {unseen} to check it."
    if named("in doubt"):
        return "wait", f"The plan gains, but {named('in doubt')} may be past its limit."
    if unsure := named("seems to hold"):
        if days < _WEEK:
            return "wait", f"The plan gains, but {unsure} is too noisy to clear before a whole week has passed."
        return "roll out", f"The plan gains. Nothing shows {unsure} past its limit, but it is too noisy to be sure."
    return "roll out", "The plan gains" + (", and its guardrails hold." if guards else ".")
