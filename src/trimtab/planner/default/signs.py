"""Whether knobs matter at all, by a test that needs no model to be right.

If a knob does nothing, each block's covariance of setting and residual is as likely negative as positive.
Flipping the blocks' signs at random shows what chance alone gives.
"""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

_FLIPS = 999


def chance(groups: Iterable[Float[np.ndarray, "blocks scores"]], blocks: int, seed: int) -> float:
    """The p-value of the strongest group of scores, allowing for there being several groups."""
    signs = np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), (_FLIPS + 1, blocks))
    signs[0] = 1
    strongest = np.full(_FLIPS + 1, -np.inf)
    for scores in groups:
        size = np.sqrt((scores.astype(float) ** 2).sum(axis=0))
        if (size > 0).any():
            statistic = ((signs @ (scores[:, size > 0] / size[size > 0]).astype(np.float32)) ** 2).sum(axis=1)
            # The cube root of a sum of squares is close to normal, so groups of any size compare.
            statistic = np.cbrt(statistic)
            strongest = np.maximum(strongest, (statistic - statistic.mean()) / (statistic.std() + 1e-6))
    return float((strongest >= strongest[0] - 1e-4).mean())
