"""An allowance for what a change does to far units, which is too faint in each for a model or its posterior to show.

It matters most where all units move alike, and a knob's whole gain is taken from the neighbours.
"""

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.dataset import REWARD
from trimtab.tune.models.interface import MEAN, Settings, Shifts, even_normals
from trimtab.tune.planning.problem import PlanProblem

_STD = 0.2  # as a part of the spillover that the model does predict


def missed_parts(draws: int) -> Float[np.ndarray, " 1+draws"]:
    return _STD * even_normals(draws, "spillover")


def with_missed_spillover(problem: PlanProblem, settings: Settings, predicted: Shifts, judged: Shifts) -> Shifts:
    """`judged` with the allowance, where the model's own shifts are `predicted`."""
    if problem.response.links is None:
        return judged
    spillover = predicted[REWARD][:, MEAN] - problem.alone.shifts(settings, MEAN)[REWARD]
    return judged | {REWARD: judged[REWARD] + spillover * missed_parts(judged[REWARD].shape[1] - 1)}
