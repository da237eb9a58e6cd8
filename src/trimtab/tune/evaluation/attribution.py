"""Why a plan is as it is: each knob's part in a unit's gain, and each knob's response curve."""

from functools import partial

import numpy as np
from jaxtyping import Float
from numpy.polynomial import Polynomial

from trimtab.tune.evaluation.estimates import interval
from trimtab.tune.evaluation.missed_spillover import gain_from_users, missed
from trimtab.tune.evaluation.selection_bias import parts_lost
from trimtab.tune.models.dataset import REWARD
from trimtab.tune.models.interface import MEAN, Histogram, Settings
from trimtab.tune.planning.allowed import differs
from trimtab.tune.planning.first_order import FirstOrder
from trimtab.tune.planning.objective import TINY
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.planning.results import Curve

_EXACT_POINTS = 4  # a cubic through them is nearer the truth than straight lines through five


def by_knob(
    problem: PlanProblem, settings: Settings, gain: Float[np.ndarray, " units"]
) -> Float[np.ndarray, "units knobs"]:
    """Each knob's part of a unit's `gain`: the mean of what it adds as the first change and as the last."""
    objective, current = problem.objective, problem.response.current
    moved, parts = differs(settings, current), np.zeros(settings.shape)
    knobs = np.flatnonzero(moved.any(axis=0))
    each = np.arange(settings.shape[1]) == knobs[:, None]
    first, last = ([np.where(only, *ends) for only in each] for ends in ((settings, current), (current, settings)))
    worth = problem.unilateral(settings)([settings, current, *first, *last])
    parts[:, knobs] = (worth[0] - worth[1] + np.subtract(*np.split(worth[2:], 2))).T / 2
    parts *= moved / objective.baseline_reward[:, None]
    share = np.abs(parts) + 1e-12 * moved
    return parts + (gain - parts.sum(axis=1))[:, None] * share / np.maximum(share.sum(axis=1, keepdims=True), TINY)


def _if_all_ran(problem: PlanProblem, knob: int, value: float) -> tuple[float, float]:
    """The fleet's gain, and its part from the users that the fleet loses."""
    settings = np.where(np.arange(len(problem.spec.knobs)) == knob, value, problem.response.current)
    shifts = problem.response.shifts(settings, MEAN)
    return problem.objective.fleet_improvement(REWARD, shifts)[0], float(gain_from_users(problem, shifts))


def curves(problem: PlanProblem, histograms: list[Histogram], bias: Float[np.ndarray, " knobs"]) -> list[Curve]:
    """The fleet's gain if every unit sets one knob to each value.

    The draws are to first order. What that misses, as when all neighbours move at once, is added from a few values.
    """
    linears = problem.first_order([each.move(knob) for knob, each in enumerate(histograms)])
    tasks = [
        partial(_curve, problem, knob, *each) for knob, each in enumerate(zip(histograms, linears, bias, strict=True))
    ]
    return problem.run(tasks, near=True)


def _curve(problem: PlanProblem, knob: int, histogram: Histogram, linear: FirstOrder, bias: float) -> Curve:
    (values, shares), size = histogram, problem.objective.total(REWARD)
    totals, draws = linear.total / size, len(linear.total) - 1
    count = len(values) if problem.spec.space.unordered[knob] else min(len(values), _EXACT_POINTS)
    exact = np.linspace(0, len(values) - 1, count).round().astype(int)

    def everywhere(some: np.ndarray) -> np.ndarray:
        return some if count == len(values) else Polynomial.fit(exact, some, count - 1)(np.arange(len(values)))

    gains, vanished = np.array([_if_all_ran(problem, knob, values[at]) for at in exact]).T
    given_up = problem.response.elasticity * linear.moved_weight / size
    totals = (
        totals
        + everywhere(gains - totals[0, exact])
        + missed(linear.spillover / size, given_up, everywhere(vanished), draws).T
    )
    totals -= np.outer(parts_lost(problem, bias, draws), totals[0])
    gain, low, high = np.array([interval(column) for column in totals.T]).T
    return Curve(values, gain, low, high, shares)
