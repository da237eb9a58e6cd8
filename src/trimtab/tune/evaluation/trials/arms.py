"""Splitting a fleet into the two arms of a trial, with neighbours together."""

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.tune.data.log import Neighbours

FEWEST_PER_ARM = 2
_SLACK = 1.5  # how far past the mean size a cluster may grow


def wanted_clusters(units: int, share: float) -> int:
    """More clusters give a steadier variance, and fewer leave fewer neighbours across arms."""
    return round(max(np.sqrt(units), 6 / min(share, 1 - share)))


def cluster(bundle: Int[np.ndarray, " units"], neighbours: Neighbours | None, count: int) -> Int[np.ndarray, " units"]:
    """About `count` clusters of whole bundles, or more where the fleet falls apart by itself.

    The most tightly linked pairs merge first, round by round, and bundles on a border then move to their best side.
    """
    if neighbours is None or not len(neighbours.unit):
        return bundle
    label, largest = bundle, _SLACK * len(bundle) / count
    while (spare := label.max() + 1 - count) > 0:
        size = np.bincount(label)
        first, second, weight = _links(label, neighbours)
        fitting = np.flatnonzero((first < second) & (size[first] + size[second] <= largest))
        if not len(fitting):
            break
        order = fitting[np.argsort(-(weight / (size[first] * size[second]))[fitting], kind="stable")]
        target, busy, room = np.arange(len(size)), set(), min(spare, max(1, len(size) // 5))
        for one, other in zip(first[order].tolist(), second[order].tolist(), strict=True):
            if one not in busy and other not in busy:
                target[other] = one
                busy |= {one, other}
                if len(busy) == 2 * room:
                    break
        label = np.unique(target, return_inverse=True)[1][label]
    return _smooth_borders(label, bundle, neighbours, largest)


def _links(label: np.ndarray, neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weight between each two linked labels, in both directions, sorted by the first."""
    count = label.max() + 1
    one, other = label[neighbours.unit], label[neighbours.neighbour]
    pairs, which = np.unique(np.concatenate([one * count + other, other * count + one]), return_inverse=True)
    weight, apart = np.bincount(which, np.tile(neighbours.weight, 2)), pairs // count != pairs % count
    return pairs[apart] // count, pairs[apart] % count, weight[apart]


def _smooth_borders(label: np.ndarray, bundle: np.ndarray, neighbours: Neighbours, largest: float) -> np.ndarray:
    home, members, size = np.zeros(bundle.max() + 1, int), np.bincount(bundle), np.bincount(label)
    home[bundle] = label
    first, second, weight = _links(bundle, neighbours)
    starts = np.searchsorted(first, np.arange(len(home) + 1))
    for _ in range(3):
        inside = np.bincount(first, weight * (home[first] == home[second]), len(home))
        for node in np.flatnonzero(2 * inside < np.bincount(first, weight, len(home))):
            links = slice(starts[node], starts[node + 1])
            pull = np.bincount(home[second[links]], weight[links], len(size))
            here, there = home[node], (pull * (size + members[node] <= largest)).argmax()
            if pull[there] > pull[here] and size[there] + members[node] <= largest and size[here] > largest / 3:
                size[here] -= members[node]
                size[there] += members[node]
                home[node] = there
    return np.unique(home[bundle], return_inverse=True)[1]


def draw_arms(
    weight: Float[np.ndarray, " clusters"], share: float, rng: np.random.Generator
) -> Bool[np.ndarray, " clusters"]:
    """Which clusters get the plan. The smaller arm takes one from each run of clusters of like weight."""
    count = len(weight)
    planned = int(np.clip(round(share * count), FEWEST_PER_ARM, count - FEWEST_PER_ARM))
    runs = min(planned, count - planned)
    lengths = rng.permutation(count // runs + (np.arange(runs) < count % runs))
    picked = np.zeros(count, bool)
    picked[np.lexsort((rng.random(count), weight))[np.cumsum(lengths) - lengths + rng.integers(lengths)]] = True
    return picked if runs == planned else ~picked


def exposure(planned: Bool[np.ndarray, " units"], neighbours: Neighbours | None) -> Float[np.ndarray, " units"]:
    """The part of each unit's neighbours, by weight, that is on the plan. With none, its own arm."""
    result = planned.astype(float)
    if neighbours is not None:
        whole = np.bincount(neighbours.unit, neighbours.weight, len(planned))
        part = np.bincount(neighbours.unit, neighbours.weight * planned[neighbours.neighbour], len(planned))
        np.divide(part, whole, out=result, where=whole > 0)
    return result
