"""Splitting a fleet into the two arms of a trial, with neighbours together."""

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.tune.data.log import Neighbours

FEWEST_PER_ARM = 2
_CLUSTERS = 12, 30  # six for each half, and three for a first wave of a tenth
_SMALL_CLUSTER = 10  # units: in a smaller one, hardly any has all of its neighbours in its own arm
_IMBALANCE = 0.001  # a fair draw is refused this seldom
_ROUNDS = 5  # a round merges a fifth of the clusters, so that links are measured afresh often enough
_SLACK = 1.5  # how far past the mean size a cluster may grow


def wanted_clusters(units: int) -> int:
    """More clusters give a steadier variance, and fewer leave fewer neighbours across arms.

    It does not depend on the share, so that all waves of a rollout have the same clusters.
    """
    return round(max(np.sqrt(units), np.clip(units / _SMALL_CLUSTER, *_CLUSTERS)))


def cluster(bundle: Int[np.ndarray, " units"], neighbours: Neighbours | None, count: int) -> Int[np.ndarray, " units"]:
    """About `count` clusters of whole bundles, or more where the fleet falls apart by itself.

    Average-linkage clustering with a cap on size: the most tightly linked pairs merge first, a batch in each round.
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
        target, busy, room = np.arange(len(size)), set(), min(spare, max(1, len(size) // _ROUNDS))
        for one, other in zip(first[order].tolist(), second[order].tolist(), strict=True):
            if one not in busy and other not in busy:
                target[other] = one
                busy |= {one, other}
                if len(busy) == 2 * room:
                    break
        label = np.unique(target, return_inverse=True)[1][label]
    return label


def _links(label: np.ndarray, neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weight between each two linked labels, in both directions, sorted by the first."""
    count = label.max() + 1
    one, other = label[neighbours.unit], label[neighbours.neighbour]
    pairs, which = np.unique(np.concatenate([one * count + other, other * count + one]), return_inverse=True)
    weight, apart = np.bincount(which, np.tile(neighbours.weight, 2)), pairs // count != pairs % count
    return pairs[apart] // count, pairs[apart] % count, weight[apart]


def draw_arms(
    weight: Float[np.ndarray, " clusters"], share: float, rng: np.random.Generator
) -> Bool[np.ndarray, " clusters"]:
    """Which clusters get the plan. With one seed, a larger share has all the clusters of a smaller one."""
    count = len(weight)
    planned = count if share == 1 else np.clip(round(share * count), FEWEST_PER_ARM, count - FEWEST_PER_ARM)
    return np.isin(np.arange(count), stratified_order(np.lexsort((rng.random(count), weight)), rng)[:planned])


def stratified_order(ranked: Int[np.ndarray, " items"], rng: np.random.Generator) -> Int[np.ndarray, " items"]:
    """A random order whose first half has one of each two adjacent items, its first quarter one of each four, etc."""
    if len(ranked) < 2:
        return ranked
    odd = rng.integers(len(ranked), size=len(ranked) % 2)
    coins = rng.random(len(ranked) // 2) < 0.5
    first = np.insert(np.column_stack([coins, ~coins]).ravel(), odd, rng.random() < 0.5)
    return np.concatenate([stratified_order(ranked[half], rng) for half in (first, ~first)])


def imbalance(history: Float[np.ndarray, "measures units days"], planned: np.ndarray, draw: np.ndarray) -> int | None:
    """The first measure whose level or recent trend before the start sets the arms further apart than a lot would.

    Rank-sum tests over the draws, with Bonferroni's correction.
    """
    from scipy.stats import mannwhitneyu

    arm, tests = np.bincount(draw, planned) > 0, []
    for measure, days in enumerate(np.ma.masked_invalid(history)):
        level = days.mean(axis=1)
        for feature in (level, *(days[:, -recent:].mean(axis=1) / level for recent in (1, 3, 7))):
            total, count = (np.bincount(draw, each) for each in (feature.filled(0), ~np.ma.getmaskarray(feature)))
            sides = [total[side] / count[side] for side in (arm & (count > 0), ~arm & (count > 0))]
            if min(map(len, sides)) >= FEWEST_PER_ARM and np.ptp(np.concatenate(sides)):
                tests.append((mannwhitneyu(*sides).pvalue, measure))
    return min(tests)[1] if tests and min(tests)[0] * len(tests) < _IMBALANCE else None


def exposure(planned: Bool[np.ndarray, " units"], neighbours: Neighbours | None) -> Float[np.ndarray, " units"]:
    """The part of each unit's neighbours, by weight, that is on the plan. With none, its own arm."""
    result = planned.astype(float)
    if neighbours is not None:
        whole = np.bincount(neighbours.unit, neighbours.weight, len(planned))
        part = np.bincount(neighbours.unit, neighbours.weight * planned[neighbours.neighbour], len(planned))
        np.divide(part, whole, out=result, where=whole > 0)
    return result
