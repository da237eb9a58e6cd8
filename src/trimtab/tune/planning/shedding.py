"""How many of the users that a unit gives up are lost to the fleet.

A log shows well how many users a cell gives up or draws, and poorly how many of those its neighbours pick up or lose. A
plan would pay for users that one knob truly sheds with users that another only seems to add. So each knob's net loss
over the fleet counts towards `served_tolerance`, at the rate that is estimated here, and no knob's net gain does.
"""

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.dataset import SERVED
from trimtab.tune.models.interface import ALL, MEAN
from trimtab.tune.planning.moves import Coordinate
from trimtab.tune.planning.problem import PlanProblem

_LEAST_PART = 0.5  # of a rate that counts in any case, since all knobs may truly lose users


def served_margin(problem: PlanProblem) -> Float[np.ndarray, "units 1"]:
    baseline = problem.objective.baselines[SERVED]
    return (np.nan_to_num(baseline.value) if baseline.logarithmic else baseline.size)[:, None].astype(np.float32)


def loss_rates(problem: PlanProblem, coordinates: list[Coordinate]) -> list[float]:
    """For each coordinate, the regression of the fleet's change on the moving unit's own."""
    response, current, margins = problem.response, problem.response.current, {SERVED: served_margin(problem)}
    spillover, alone, rates = response.spillover(current, margins, ALL), response.holding(current), []
    for each in coordinates:
        own = margins[SERVED] * alone.rises(current, each.move, MEAN)[SERVED][:, 1:, 0] * each.open
        emitted = response.emission(current, each.move)
        picked_up = np.tensordot((own[:, None] @ (emitted[:, 1:] - emitted[:, :1]))[:, 0], spillover)
        lost = 1 + picked_up / max(float((own**2).sum()), 1e-30)
        rates.append((lost[0], lost[1:].std()))
    rate, std = np.array(rates).T
    # The links miss some of the units that pick users up, for all knobs alike. The knob that loses least shows that.
    return np.maximum(rate - (rate + std).min().clip(0), _LEAST_PART * (rate + std)).clip(0, 1).tolist()
