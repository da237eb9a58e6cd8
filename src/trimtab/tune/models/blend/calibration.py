"""Cross-fitted calibration: how much of a predicted change comes true in units that the model did not learn from.

It is the best linear predictor of the reward from its prediction (Chernozhukov, Demirer, Duflo and Fernández-Val). What
a unit's neighbours are predicted to gain is a regressor too, since a gain that is taken from them is easily missed.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.additive.covariance import Whitener
from trimtab.tune.models.additive.effect import DRAWS, Effect
from trimtab.tune.models.additive.fitting import MeasureFit, Pilot
from trimtab.tune.models.additive.polynomial import Polynomial
from trimtab.tune.models.panel.unit_days import group_mean

_PRIOR_STD = 0.25  # of each slope, around that of a model that is right: half or one and a half times are its extremes
_POINTS_SHOWN = 2000


@dataclass(frozen=True)
class HeldOutFold:
    """Whitened sums for each block of a fold, with the nuisance taken out."""

    gram: Float[np.ndarray, "blocks slopes slopes"]
    moment: Float[np.ndarray, "blocks slopes"]
    points: Float[np.ndarray, "2 days"]  # predicted and measured, less each block's mean

    @classmethod
    def of(cls, fit: MeasureFit, pilot: Pilot, held: Bool[np.ndarray, " days"], effect: Effect) -> HeldOutFold:
        """`effect` was fitted without the `held` days."""
        panel, days, batch = fit.panel, fit.panel.days, fit.batches(held)[0]
        predicted = Polynomial.of(effect.features, effect.weights, panel.context).first_draw()(panel.columns, days.unit)
        predicted -= group_mean(predicted, days.unit, len(panel.context))[days.unit]
        regressors = np.hstack([predicted, panel.heard(predicted)])[batch.day]
        whiten, (nuisance, kind) = Whitener(pilot.covariance, panel, batch, fit.measure.amount), panel.nuisance(batch)
        both = np.column_stack([regressors, fit.measure.scores[batch.day]])
        white, white_nuisance = whiten(both), whiten(nuisance).astype(float)
        precision = white_nuisance.T @ white_nuisance + np.diag(1 / pilot.nuisance[kind])
        drift = np.linalg.solve(precision, white_nuisance.T @ white)
        white -= white_nuisance @ drift
        sums = np.concatenate([stack.swapaxes(1, 2) @ stack for stack in batch.stacked(white)])
        plain = batch.within(both - nuisance @ drift)
        return cls(sums[:, :-1, :-1], sums[:, :-1, -1], plain[:, [0, -1]].T)


@dataclass(frozen=True)
class Calibration:
    slopes: Float[np.ndarray, "1+kinds 1+draws"]  # on a unit's own prediction, and on that over each kind of link
    points: Float[np.ndarray, "2 points"]

    @classmethod
    def fit(cls, folds: list[HeldOutFold], kinds: int, seed: int) -> Calibration:
        """The draws are a Bayesian bootstrap over blocks, which needs no model of the noise."""
        rng, size = np.random.default_rng(seed), 1 + kinds
        gram = np.concatenate([np.empty((0, size, size)), *(fold.gram for fold in folds)])
        moment = np.concatenate([np.empty((0, size)), *(fold.moment for fold in folds)])
        weights, prior = rng.exponential(size=(1 + DRAWS, len(gram))), rng.normal(0, _PRIOR_STD, (1 + DRAWS, size))
        weights[0], prior[0] = 1, 0
        prior[:, 0] += 1
        precision = np.tensordot(weights, gram, 1) + np.eye(size) / _PRIOR_STD**2
        slopes = np.linalg.solve(precision, (weights @ moment + prior / _PRIOR_STD**2)[..., None])[..., 0]
        points = np.hstack([np.empty((2, 0)), *(fold.points for fold in folds)])
        return cls(slopes.T.astype(np.float32), points[:, rng.permutation(points.shape[1])[:_POINTS_SHOWN]])

    def __call__(
        self, shift: Float[np.ndarray, "units 1+draws"], heard: Float[np.ndarray, "units kinds 1+draws"]
    ) -> Float[np.ndarray, "units 1+draws"]:
        """`heard` is `shift` over the links."""
        return self.slopes[0] * shift + (self.slopes[1:] * heard).sum(axis=1)
