"""The part of a knob's effect on the reward that comes from the users that it moves.

A cell that hands users over gets faster, and those that take them get slower. The first is easy to see and the second
is not, so a shrunken model finds a gain in passing users round. The users' own movement is far plainer in the log. So
the reward's score is split into an elasticity times the weight's score, and a direct effect, and each is learned apart.
The split is exact for any elasticity. A good one leaves less in the direct effect for shrinkage to get wrong.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from trimtab.tune.models.additive.covariance import Whitener
from trimtab.tune.models.dataset import REWARD, SERVED
from trimtab.tune.models.interface import Shifts
from trimtab.tune.models.panel.outcome import ScoredMeasure

if TYPE_CHECKING:
    from trimtab.tune.models.additive.fitting import MeasureFit, Pilot


def fit_elasticity(fit: "MeasureFit", reward: "Pilot", served: "Pilot", sign: int) -> float:
    """Two-stage least squares, with the knobs as instruments. Users can only crowd a unit, at most in proportion."""
    fitted = np.column_stack([each.adjusted - each.residual for each in (reward, served)])
    batch = fit.batches(~np.isnan(fitted).any(axis=1))
    if not batch:
        return 0.0
    covariance = replace(reward.covariance, slopes=0 * reward.covariance.slopes)
    of_reward, of_served = Whitener(covariance, fit.panel, batch[0], fit.measure.amount)(fitted[batch[0].day]).T
    return -sign * float(np.clip(-sign * of_reward @ of_served / max(of_served @ of_served, 1e-300), 0, 1))


def direct_measure(reward: ScoredMeasure, served: ScoredMeasure, elasticity: float) -> ScoredMeasure:
    return replace(reward, scores=reward.scores - elasticity * served.scores)


def mediated(scores: Shifts, elasticity: float) -> Shifts:
    """With the whole reward in place of its direct part. The opposite elasticity undoes this."""
    return scores | {REWARD: scores[REWARD] + elasticity * scores[SERVED]} if elasticity else scores
