"""The fleet's gain from a move, starting from the current settings, to first order in the scores."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.dataset import REWARD, SERVED
from trimtab.tune.models.interface import ALL, Margins, Move, Response
from trimtab.tune.planning.objective import spilled

_OPTIONS_AT_ONCE = 200_000  # over all units, so that their draws take little memory


class FirstOrder(NamedTuple):
    """The fields after the first two add up over the units."""

    gain: Float[np.ndarray, "units options"]  # if one unit alone takes an option
    std: Float[np.ndarray, "units options"]
    total: Float[np.ndarray, "draws options"]  # if all do
    spillover: Float[np.ndarray, " options"]  # the part of its estimate that units get from each other
    moved_weight: Float[np.ndarray, " options"]  # the units' own shifts of their weight, valued as shifts of the reward
    best_gain: float  # if each takes its best firm option
    optimism: float  # by how much a draw's own best options look better to it than to the estimate, on average


def expand(
    alone: Response,
    moves: list[Move],
    firm: list[Bool[np.ndarray, "units options"]],
    margins: Margins,
    spillover: Float[np.ndarray, "units channels draws"],
) -> list[FirstOrder]:
    """`firm` are the options that are open, and well inside the data."""
    found, current, spillover = [], alone.current, np.ascontiguousarray(spillover)
    for (knobs, values), is_firm in zip(moves, firm, strict=True):
        parts, best, estimate = [], np.zeros(1), np.zeros(1)
        count = min(len(values), len(values) * len(current) // _OPTIONS_AT_ONCE + 1)
        for options in np.array_split(np.arange(len(values)), count):
            rises = alone.rises(current, some := Move(knobs, values[options]), ALL)
            gains = spilled(alone, current, some, spillover) + np.zeros_like(rises[REWARD])
            to_others = gains[:, 1:, 0].sum(axis=0)
            moved = (margins.get(REWARD, 0) * rises.get(SERVED, rises[REWARD][..., :1] * 0)[:, 1:, 0]).sum(axis=0)
            gains = sum((margin[..., None] * rises[m] for m, margin in margins.items()), gains)[:, 1:]
            parts.append((gains[..., 0].copy(), gains[..., 1:].std(axis=2), gains.sum(axis=0).T, to_others, moved))
            for option in (gains * is_firm[:, options, None]).swapaxes(0, 1):
                estimate, best = np.where(option > best, option[:, :1], estimate), np.maximum(option, best)
        gain, std, total, to_others, moved = map(np.hstack, zip(*parts, strict=True))
        optimism = (best - estimate)[:, 1:].sum(axis=0).mean()
        found.append(FirstOrder(gain, std, total, to_others, moved, best[:, 0].sum(), optimism))
    return found
