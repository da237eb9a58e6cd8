"""From a trial's totals to `roll out`, `roll back` or `wait`."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trimtab.tune.data.moments import counted
from trimtab.tune.evaluation.trials.effects import (
    LEVEL,
    LONGEST_TRIAL,
    EffectEstimate,
    Totals,
    TrialDesign,
    level_on_day,
    mean_effect,
    total_effect,
)
from trimtab.tune.evaluation.trials.totals import TrialTotals, same_values
from trimtab.tune.planning.results import Interval
from trimtab.tune.spec.schema import Guardrail, Spec

SERVED = "served weight"
_WEEK = 7
_LEAST_UPTAKE = 0.5  # below this, scaling the gain up to a full uptake would mostly scale up noise
_LIKELY = 0.2  # the two-sided level of a one-sided 90% bound
_NIGHT = 0.35  # of its rows: a unit that serves nobody for so long sleeps, which the served weight judges
_LEAST_MISSING = 0.01  # of an arm's rows: a few screened values must not hold up a rollout

Outcome = Literal["roll out", "roll back", "wait"]


@dataclass(frozen=True)
class GuardCheck:
    """A test of non-inferiority. `outweighed` is a loss of served weight that is surely smaller than the gain."""

    name: str
    change: Interval | None  # relative, and positive is a rise; None where the log does not show it
    allowed: float  # the relative worsening that the tolerance and the limit leave
    state: Literal["holds", "outweighed", "in doubt", "broken"]
    worsening: float = np.nan
    at_worst: float = np.nan  # the end of its interval

    def remedy(self, days: int) -> str:
        """What would clear it, if its error shrinks with the root of the days."""
        tolerance = f"a tolerance of {np.ceil(self.at_worst * 1000) / 1000:.1%}"
        if self.worsening < self.allowed:
            needed = np.ceil(days * ((self.at_worst - self.worsening) / (self.allowed - self.worsening)) ** 2)
            if needed <= LONGEST_TRIAL:
                return f"{tolerance}, or at least {counted(max(1, int(needed) - days), 'more day')}, would clear it"
        return f"{tolerance} would clear it, and more days are unlikely to"


@dataclass(frozen=True)
class TrialDecision:
    verdict: Outcome
    reason: str
    needs_attention: bool  # whether more days alone will not settle it, or the plan must go
    gain: Interval | None
    guards: list[GuardCheck]
    uptake: float  # how much of the planned difference between the arms was really there
    has_baseline: bool


def decide_trial(
    spec: Spec,
    design: TrialDesign,
    totals: TrialTotals,
    expected: np.ndarray,
    days: int,
    absent: tuple[int, int] = (0, 0),
) -> TrialDecision:
    """After `days` whole days. Units are compared as they were drawn, whatever they then ran.

    `absent` counts the held and the planned units that the log lacks altogether.
    """
    level, uptake = level_on_day(max(days, 1)), _uptake(design, totals, expected)
    stretch = 1 / uptake if uptake >= _LEAST_UPTAKE else 1.0
    seen = totals.during[0].weight
    has_baseline = seen[totals.before[0].weight > 0].sum() > seen.sum() / 2

    def measured(index: int) -> EffectEstimate | None:
        during = totals.during[index]
        before = totals.before[index] if has_baseline else Totals(during.weight, during.weight)
        # A unit that has gone silent has no mean to compare. It still counts against the served weight.
        before = Totals(*(side * (during.weight > 0) for side in before))
        return _scaled(mean_effect(design, before, during), stretch)

    guards = [
        check_guard(name, measured(index), rail, level) for index, (name, rail) in enumerate(spec.guardrails.items(), 1)
    ]
    effect = _scaled(measured(0), spec.reward.sign)
    if spec.reward.weight and spec.served_tolerance < 1:
        was, now = totals.served
        served = total_effect(design, was if has_baseline else np.ones(len(now)), now)
        guard = check_guard(
            SERVED, _scaled(served, stretch), Guardrail(goal="max", tolerance=spec.served_tolerance), level
        )
        # Few trials can measure a total to the default part in a hundred. That guard is there so that no gain comes
        # from shedding users, which is ruled out too where the gain is larger than the loss could be.
        if effect and guard.state == "in doubt" and "served_tolerance" not in spec.model_fields_set and days >= _WEEK:
            likely_past = served is not None and -served.scaled(stretch).interval(_LIKELY).high > guard.allowed
            if not likely_past and guard.at_worst < effect.interval(LEVEL).low:
                guard = replace(guard, state="outweighed")
        guards.append(guard)
    gain = None if effect is None else effect.interval(level)
    in_trial = ~np.isnan(expected).all(axis=1)
    silence = _silence(spec, totals.missing[:, in_trial], design.planned[in_trial], absent)
    return TrialDecision(*_decide(gain, guards, uptake, days, silence), gain, guards, uptake, bool(has_baseline))


def has_gone_silent(treated: float, control: float) -> bool:
    """From the part of the data that each group lacks. Twice as much is more than outages that both share."""
    return treated > 2 * control + _LEAST_MISSING


def _silence(spec: Spec, missing: np.ndarray, planned: np.ndarray, absent: tuple[int, int]) -> str:
    """A sentence where the plan's arm lacks a measure twice as often as the other: the plan may be the cause."""
    for (name, measure), lacking in zip(spec.measures, missing, strict=True):
        lacking = lacking * (lacking > _NIGHT * bool(measure.weight))
        held, tried = (
            (lacking[arm].sum() + gone) / max(1, arm.sum() + gone)
            for arm, gone in zip((~planned, planned), absent, strict=True)
        )
        if has_gone_silent(tried, held):
            return (
                f"Units on the plan have gone silent: they lack {tried:.0%} of their values of {name}, against "
                f"{held:.0%} for the held units. Find out whether the plan caused that."
            )
    return ""


def _scaled(effect: EffectEstimate | None, factor: float) -> EffectEstimate | None:
    return effect and effect.scaled(factor)


def _uptake(design: TrialDesign, totals: TrialTotals, expected: np.ndarray) -> float:
    """The part of the units due to change that did, less the part of the held ones that changed too."""
    weight, obeyed = totals.during[0].weight, np.nan_to_num(totals.obeyed)
    due = weight * design.planned * ~same_values(totals.prior, expected).all(axis=1)
    held = weight * ~design.planned
    arrived = due @ obeyed / due.sum() if due.any() else 1.0
    return float(arrived - (held @ (1 - obeyed) / held.sum() if held.any() else 0.0))


def check_guard(name: str, effect: EffectEstimate | None, rail: Guardrail, level: float) -> GuardCheck:
    """It holds if its 95% interval is within what is allowed, and is broken if that at `level` is wholly past it."""
    if effect is None:
        return GuardCheck(name, None, rail.tolerance, "in doubt")
    tolerance, worsening = rail.allowed(effect.control_mean), effect.scaled(-rail.sign)
    at_worst = worsening.interval(LEVEL).high
    check = GuardCheck(name, effect.interval(LEVEL), tolerance, "in doubt", worsening.value, at_worst)
    if worsening.interval(level).low > tolerance:
        return replace(check, state="broken")
    return replace(check, state="holds") if at_worst <= tolerance else check


def _decide(
    gain: Interval | None, guards: list[GuardCheck], uptake: float, days: int, silence: str
) -> tuple[Outcome, str, bool]:
    if gain is None:
        return "wait", "The log has rows for too few units of an arm. Check that they are up, and in the export.", True
    if broken := " and ".join(guard.name for guard in guards if guard.state == "broken"):
        return "roll back", f"The plan breaks the guardrail on {broken}. {silence}".strip(), True
    if gain.high < 0:
        return "roll back", "The plan does worse than the settings that were held.", True
    if silence:
        return "wait", silence, True
    if uptake < _LEAST_UPTAKE:
        return "wait", "Too many units are not on their trial setting. Load it, and start the trial again.", True
    if gain.low <= 0:
        return "wait", "The trial cannot yet tell the plan's gain from none.", False
    if days < 1:
        return "wait", "The trial has not run a whole day.", False
    if unseen := " and ".join(guard.name for guard in guards if guard.change is None):
        return "wait", f"The plan gains, but the log has too little of {unseen} to check it.", True
    if doubts := [guard for guard in guards if guard.state == "in doubt"]:
        said = (f"{each.name} may be worse by more than {each.allowed:.1%}: {each.remedy(days)}" for each in doubts)
        return "wait", f"The plan gains, but {'; and '.join(said)}.", False
    for guard in (guard for guard in guards if guard.state == "outweighed"):
        return "roll out", f"The plan gains more than the {guard.at_worst:.1%} of {SERVED} that it may lose.", False
    return "roll out", "The plan gains" + (", and its guardrails hold." if guards else "."), False
