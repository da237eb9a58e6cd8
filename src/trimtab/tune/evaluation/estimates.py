"""A plan's effect on the fleet's reward and on its guardrails, with intervals."""

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from trimtab.tune.models.dataset import FIRST_GUARDRAIL, REWARD
from trimtab.tune.models.interface import Shifts
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.planning.results import Breakdown, GuardrailOutlook, Interval

_HURT = 0.01


def interval(draws: Float[np.ndarray, " 1+draws"]) -> Interval:
    """Student's, since the standard deviation comes from a few draws."""
    value, half = float(draws[0]), float(stdtrit(len(draws) - 2, 0.975) * draws[1:].std(ddof=1))
    return Interval(value, value - half, value + half)


def improvement(problem: PlanProblem, measure: int, shifts: Shifts) -> Interval:
    """The relative improvement of a measure's weighted mean over the fleet. `shifts` holds all draws."""
    objective = problem.objective
    found, sign = interval(objective.fleet_improvement(measure, shifts)), objective.sign[measure]
    if objective.today[measure].min() >= 0 and (ratio := 1 + sign * found.value) > 0:
        # On the logarithm, so that no bound takes a positive measure below zero.
        half = min((found.high - found.value) / ratio, 50)
        found = Interval(found.value, *sorted(float(sign * (ratio * np.exp(end) - 1)) for end in (-half, half)))
    return found if problem.response.identified else Interval(found.value, min(found.low, 0.0), max(found.high, 0.0))


def breakdown(problem: PlanProblem, changed: np.ndarray, shifts: Shifts) -> Breakdown:
    objective, links = problem.objective, problem.response.links
    own, weight = objective.own_gain(shifts), objective.weight[REWARD]

    def among(units: np.ndarray) -> Interval:
        share = objective.baseline_reward * units
        return interval(share @ own / (share.sum() or 1))

    around = np.zeros_like(changed) if links is None else (links @ changed > 0) & ~changed
    losers, now = (own[:, 1:] < -_HURT).sum(axis=0).mean(), weight @ objective.today[REWARD] / (weight.sum() or 1)
    return Breakdown(among(changed), among(around) if around.any() else None, float(losers), float(now))


def guardrail_outlooks(problem: PlanProblem, shifts: Shifts) -> list[GuardrailOutlook]:
    outlooks = []
    for measure, (name, rail) in enumerate(problem.spec.guardrails.items(), FIRST_GUARDRAIL):
        if measure not in shifts:
            outlooks.append(GuardrailOutlook(name, Interval(0.0, 0.0, 0.0), resolved=False))
            continue
        better = improvement(problem, measure, shifts)
        rise = better if rail.sign > 0 else Interval(-better.value, -better.high, -better.low)
        holds = all((guard.excess(shifts) <= 0).all() for guard in problem.all_guards if guard.measure == measure)
        outlooks.append(GuardrailOutlook(name, rise, holds))
    return outlooks
