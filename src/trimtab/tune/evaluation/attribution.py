"""Why a plan is as it is: each knob's part in a unit's gain, and each knob's response curve."""

import numpy as np
from jaxtyping import Float

from trimtab.tune.evaluation.estimates import interval
from trimtab.tune.evaluation.missed_spillover import missed_parts
from trimtab.tune.evaluation.selection_bias import parts_lost
from trimtab.tune.models.dataset import REWARD
from trimtab.tune.models.interface import MEAN, Histogram, Move, Settings
from trimtab.tune.planning.allowed import differs
from trimtab.tune.planning.objective import TINY
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.planning.results import Curve

_EXACT_POINTS = 5


def by_knob(
    problem: PlanProblem, settings: Settings, gain: Float[np.ndarray, " units"]
) -> Float[np.ndarray, "units knobs"]:
    """Each knob's part of a unit's `gain`: the mean of what it adds as the first change and as the last."""
    objective, current = problem.objective, problem.response.current
    worth, moved, parts = objective.unilateral(settings), differs(settings, current), np.zeros(settings.shape)
    whole = worth(settings) - worth(current)
    for knob in np.flatnonzero(moved.any(axis=0)):
        only = np.arange(settings.shape[1]) == knob
        parts[:, knob] = (
            whole + worth(np.where(only, settings, current)) - worth(np.where(only, current, settings))
        ) / 2
    parts *= moved / objective.baseline_reward[:, None]
    share = np.abs(parts) + 1e-12 * moved
    return parts + (gain - parts.sum(axis=1))[:, None] * share / np.maximum(share.sum(axis=1, keepdims=True), TINY)


def _if_all_ran(problem: PlanProblem, knob: int, value: float) -> float:
    settings = np.where(np.arange(len(problem.spec.knobs)) == knob, value, problem.response.current)
    return float(problem.objective.fleet_improvement(REWARD, problem.response.shifts(settings, MEAN))[0])


def curves(problem: PlanProblem, histograms: list[Histogram], bias: Float[np.ndarray, " knobs"]) -> list[Curve]:
    """The fleet's gain if every unit sets one knob to each value.

    The draws are to first order. What that misses, as when all neighbours move at once, is added from a few values.
    """
    found = []
    for knob, (values, shares) in enumerate(histograms):
        linear, size = problem.first_order(Move(np.array([knob]), values[:, None])), problem.objective.total(REWARD)
        totals = (linear.total + np.outer(missed_parts(len(linear.total) - 1), linear.spillover)) / size
        count = len(values) if problem.spec.space.unordered[knob] else min(len(values), _EXACT_POINTS)
        exact, draws = np.linspace(0, len(values) - 1, count).round().astype(int), len(totals) - 1
        rest = [_if_all_ran(problem, knob, values[at]) - totals[0, at] for at in exact]
        totals = totals + np.interp(np.arange(len(values)), exact, rest)
        totals -= np.outer(parts_lost(problem, bias[knob], draws), totals[0])
        gain, low, high = np.array([interval(column) for column in totals.T]).T
        found.append(Curve(values, gain, low, high, shares))
    return found
