"""The winner's curse: a search takes the options whose errors happen to look like gains.

A parametric bootstrap gives its size, since each draw's best option looks better to that draw than to the estimate.
Shrinkage removes the bias where its prior is right, so for independent units the bias only widens the interval. With
neighbours, a change is worth its own gain less their loss. The two are shrunk apart, which leaves their difference too
large, so there the bias is also taken off the gain.
"""

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.dataset import REWARD
from trimtab.tune.models.interface import Histogram, Shifts, even_normals
from trimtab.tune.planning.objective import TINY
from trimtab.tune.planning.problem import PlanProblem


def selection_bias(problem: PlanProblem, histograms: list[Histogram]) -> Float[np.ndarray, " knobs"]:
    """For each knob, the part of a chosen gain that the choosing alone could make."""
    found = problem.first_order([each.move(knob) for knob, each in enumerate(histograms)])
    return np.array([min(each.optimism / max(each.best_gain, TINY), 1.0) for each in found])


def parts_lost(problem: PlanProblem, bias: float, draws: int) -> Float[np.ndarray, " 1+draws"]:
    """The part of a gain to take off in each draw. The bias is two standard deviations of it."""
    return bias * ((problem.response.links is not None) + even_normals(draws, "selection") / 2)


def debiased(problem: PlanProblem, shifts: Shifts, changed: Bool[np.ndarray, " units"], bias: float) -> Shifts:
    """The changed units all give up the same part of their reward, since the errors of many knobs average out alike."""
    objective, shift = problem.objective, shifts[REWARD]
    margin = objective.margins(objective.gain, shifts).get(REWARD, np.zeros((len(shift), 1)))[changed].sum()
    if not margin:
        return shifts
    gain = max(objective.gain(shifts)[:, 0].sum(), 0)
    return shifts | {REWARD: shift - np.outer(changed, parts_lost(problem, bias, shift.shape[1] - 1) * gain / margin)}
