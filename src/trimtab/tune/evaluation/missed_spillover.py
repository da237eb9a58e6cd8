"""Allowances for what a log of scattered changes cannot show of the neighbours, where many units move alike.

What a change does to far units is too faint in each for a model or its posterior to show. And a unit that hands users
over gains only while its neighbours take them. If all do so at once, the log cannot say where the users end up.
"""

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.dataset import REWARD, SERVED
from trimtab.tune.models.interface import MEAN, Settings, Shifts, even_normals
from trimtab.tune.planning.problem import PlanProblem

_FAR_STD = 0.2  # as a part of the spillover that the model does predict


def missed(spillover: np.ndarray, handed_over: np.ndarray, draws: int) -> Float[np.ndarray, "*cases 1+draws"]:
    """`handed_over` is the units' own gain from the users that they move, which is two standard deviations."""
    far = np.multiply.outer(spillover, _FAR_STD * even_normals(draws, "spillover"))
    return far + np.multiply.outer(handed_over, even_normals(draws, "handover") / 2)


def with_missed_spillover(problem: PlanProblem, settings: Settings, predicted: Shifts, judged: Shifts) -> Shifts:
    """`judged` with the allowances, where the model's own shifts are `predicted`."""
    if problem.response.links is None:
        return judged
    own, elasticity = problem.alone.shifts(settings, MEAN), problem.response.elasticity
    # Only the net counts: where some units give users up and others draw them, there is room for them.
    moved = np.average(own[SERVED][:, 0], weights=problem.objective.baseline_reward) if elasticity else 0.0
    spillover, draws = (predicted[REWARD][:, MEAN] - own[REWARD])[:, 0], judged[REWARD].shape[1] - 1
    return judged | {REWARD: judged[REWARD] + missed(spillover, np.float32(elasticity * moved), draws)}
