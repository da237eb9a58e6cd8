"""Allowances for what a log of scattered changes cannot show of the neighbours, where many units move alike.

What a change does to far units is too faint in each for a model or its posterior to show. And a unit that hands users
over gains only while its neighbours take them. If all do so at once, a model finds some of those users in no unit,
which shows that it is beyond what the log can tell.
"""

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.dataset import REWARD, SERVED
from trimtab.tune.models.interface import MEAN, Settings, Shifts, even_normals
from trimtab.tune.planning.problem import PlanProblem

_FAR_STD = 0.2  # as a part of the spillover that the model does predict


def missed(
    spillover: np.ndarray, given_up: np.ndarray, vanished: np.ndarray, draws: int
) -> Float[np.ndarray, "*cases 1+draws"]:
    """The last two are gains: from the users that units give up, each alone, and from those that the fleet loses.

    Their geometric mean is a standard deviation. It is 0 where the users add up, and where no unit moves any.
    """
    far = np.multiply.outer(spillover, _FAR_STD * even_normals(draws, "spillover"))
    return far + np.multiply.outer(np.sqrt(np.abs(given_up * vanished)), even_normals(draws, "handover"))


def gain_from_users(problem: PlanProblem, shifts: Shifts) -> np.ndarray:
    """The part of the fleet's mean shift of the reward that comes from the shifts of its weight."""
    elasticity, weights = problem.response.elasticity, problem.objective.baseline_reward
    return np.float32(elasticity and elasticity * np.average(shifts[SERVED][:, 0], weights=weights))


def with_missed_spillover(problem: PlanProblem, settings: Settings, predicted: Shifts, judged: Shifts) -> Shifts:
    """`judged` with the allowances, where the model's own shifts are `predicted`."""
    if problem.response.links is None:
        return judged
    own = problem.alone.shifts(settings, MEAN)
    spillover, draws = (predicted[REWARD][:, MEAN] - own[REWARD])[:, 0], judged[REWARD].shape[1] - 1
    allowance = missed(spillover, gain_from_users(problem, own), gain_from_users(problem, predicted), draws)
    return judged | {REWARD: judged[REWARD] + allowance}
