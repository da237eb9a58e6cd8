"""What the knobs do to one measure, as it is stored."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.additive.covariance import Covariance
from trimtab.tune.models.panel.outcome import LinkFunction

DRAWS = 40  # fix a standard error to about a tenth


@dataclass(frozen=True)
class Effect:
    link: LinkFunction
    features: Int[np.ndarray, "features 3"]  # two of the layout's columns and a context column, multiplied
    weights: Float[np.ndarray, "features 1+draws"]  # the posterior mean, then draws from the posterior
    covariance: Covariance
    nuisance: Float[np.ndarray, " 3"]  # a prior variance for each kind of nuisance
    pooled: bool  # units have no response of their own beyond what the features say
    p_value: float  # the p-value of "no knob matters"
    knob_p_values: Float[np.ndarray, " knobs"]
    resolution: float  # the standard error of a typical knob's slope, before any shrinking

    def with_unseen_slopes(self, lines: np.ndarray, seed: int) -> Effect:
        """Where the log shows no effect the curves are shrunk flat, which says little of an effect too small to see."""
        slopes = np.random.default_rng(seed).normal(0, self.resolution, (len(lines), 1 + DRAWS)).astype(np.float32)
        slopes[:, 0] = 0
        features = np.vstack([self.features, np.outer(lines, [1, 0, 0])])
        return replace(self, features=features, weights=np.vstack([self.weights, slopes]))
