"""What the knobs do to one measure, as it is stored."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.default.measure import Scale
from trimtab.tune.default.network import Network
from trimtab.tune.default.noise import Noise

DRAWS = 40


@dataclass(frozen=True)
class Effect:
    scale: Scale
    features: Int[np.ndarray, "features 3"]  # two of the layout's columns and a context column, multiplied
    weights: Float[np.ndarray, "features 1+draws"]  # the posterior mean, then draws from the posterior
    noise: Noise
    nuisance: Float[np.ndarray, " 3"]  # a prior variance for each kind of nuisance
    network: Network | None
    pooled: bool  # units have no response of their own beyond what the features say
    chance: float  # the p-value of "no knob matters"
    chance_by_knob: Float[np.ndarray, " knobs"]
    resolution: float  # the standard error of a typical knob's slope, before any shrinking
    held_out: Float[np.ndarray, "points 2"]  # predicted and measured contrasts


def feature_values(
    columns: np.ndarray, context: np.ndarray, features: np.ndarray
) -> Float[np.ndarray, "rows features"]:
    values = columns.take(features[:, 0], axis=1)
    values *= columns.take(features[:, 1], axis=1)
    values *= context.take(features[:, 2], axis=1)
    return values
