"""The control function for goals: regressors that keep what a goal knows of the load from passing for a response.

Shares are chosen from the gap between the goal and the forecast, or from a price. Where the goal rests on another
forecast, or the tracker's own strays, that gap also predicts the forecast's error, so the shares are endogenous. With
the gap among the baseline's regressors, the response is learned from what else moves the shares: lots, probes, limits.
"""

import numpy as np
from jaxtyping import Float

from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array
from trimtab.track.models.state import UNUSUAL

NEARBY_HOURS = 2.0  # a time constant, about that of rebound and anticipation, which nearby gaps would pass for
PRICE_WEIGHT = 0.1  # so that a price's usual swings are about as large as a forecast's errors
# A price has two terms, which stop at these multiples of the usual: load need not follow it into a spike.
PRICE_RANGES = np.array([1.5, 4.0])
LEAST_PRICE = 0.1  # of the request's mean size: a price may be zero or negative


def target_gaps(
    target: Float[Array, " periods"],
    weight: Float[Array, " groups"],
    baseline: Float[Array, "groups periods"],
    std: Float[Array, "groups periods"],
    effect: Float[Array, "groups periods tariffs"],
    usual: Float[Array, "groups periods"],
    slots: int,
) -> Float[Array, "groups periods gaps"]:
    """In units of load, and NaN where the target is.

    They are the target's gap; the mean of nearby periods' gaps; the part of the gap that is within reach, which is
    the planned response; and the usual load's gap. Each group takes a part in proportion to its forecast's std.
    """
    aimed, mean_std = ~xp.isnan(target), weight @ std
    gap = xp.where(aimed, target - weight @ baseline, 0)
    own = gap.clip(-UNUSUAL * mean_std, UNUSUAL * mean_std)
    rows, width = np.arange(len(target)), NEARBY_HOURS * slots / 24
    distance = np.abs(rows[:, None] - rows[None])
    kernel = np.exp(-distance / width) * (distance > 0) / (2 * width)
    mean_effect = xp.tensordot(weight, effect, 1)
    planned = gap.clip(mean_effect.min(axis=1), mean_effect.max(axis=1))
    shared = xp.stack([own, own @ kernel, planned], axis=1) / mean_std[:, None]
    strayed = (usual - baseline).clip(-UNUSUAL * std, UNUSUAL * std)
    gaps = xp.concat([std[:, :, None] * shared[None], strayed[:, :, None]], axis=2)
    return xp.where(aimed[None, :, None], gaps, xp.nan)


def price_gaps(price: Float[Array, " periods"]) -> Float[Array, "periods ranges"]:
    """On the modelled scale, and NaN where the price is. It is a logarithm, so centring takes out the price's unit."""
    priced = ~xp.isnan(price)
    price = xp.where(priced, price, 0)
    price = xp.maximum(price, LEAST_PRICE * xp.abs(price).sum() / xp.maximum(priced.sum(), 1))
    gap = xp.where(priced & (price > 0), PRICE_WEIGHT * xp.log(xp.maximum(price, 1e-300)), xp.nan)
    return xp.stack([gap] * len(PRICE_RANGES), axis=1)


def centred(usual: Float[Array, "*periods gaps 2"], gaps: Float[Array, "*periods gaps"]) -> Array:
    """The gaps less their usual values, and 0 where either is unknown. A gap that is always there predicts nothing."""
    total, count = usual[..., 0], usual[..., 1]
    most = np.r_[np.full(gaps.shape[-1] - len(PRICE_RANGES), np.inf), PRICE_WEIGHT * np.log(PRICE_RANGES)][None]
    return xp.where(xp.isnan(gaps) | (count == 0), 0, gaps - total / xp.maximum(count, 1e-300)).clip(-most, most)
