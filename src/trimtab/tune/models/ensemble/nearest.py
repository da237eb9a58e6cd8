"""Nearest rows by Euclidean distance, searched as deeply as a measured recall needs.

Successive rows of a run share their settings and facts, and nearly their hour, so they lie close together. A query
finds the nearest bundles of such rows by their centres, through an inverted file, and then measures those rows.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from trimtab.parallel import side_by_side

_EXACT_UP_TO = 4096
_WIDEST_BUNDLE = 3
_QUERIES_A_TASK = 16_384  # at most 2¹⁶, so that they sort by radix
_TRIAL_QUERIES = 300
_FAR = np.float32(1e30)


def _as_targets(points: np.ndarray) -> np.ndarray:
    """Rows whose product with a query (q, 1) is |p - q|² - |q|². A last, extra one is far from every query."""
    targets = np.zeros((len(points) + 1, points.shape[1] + 1), np.float32)
    np.multiply(points, -2, out=targets[:-1, :-1])
    targets[:, -1] = np.append(np.einsum("ij,ij->i", points, points), _FAR)
    return targets


def _as_queries(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), np.float32)])


def _least(queries: np.ndarray, targets: np.ndarray, count: int) -> Int[np.ndarray, "queries count"]:
    """Each query's nearest targets, nearest first."""
    found = []
    for part in np.array_split(queries, min(len(queries), len(queries) * len(targets) // 2**23 + 1)):
        distance = part @ targets.T
        if count == 1:
            found.append(distance.argmin(axis=1)[:, None])
            continue
        index = np.argpartition(distance, count - 1, axis=1)[:, :count]
        found.append(np.take_along_axis(index, np.take_along_axis(distance, index, 1).argsort(axis=1), 1))
    return np.concatenate(found)


def _means(points: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Of each group that has points."""
    size = np.bincount(group)
    sums = np.column_stack([np.bincount(group, column) for column in points.T])
    return (sums[size > 0] / size[size > 0, None]).astype(np.float32)


def _clusters(points: np.ndarray, count: int, rng: np.random.Generator) -> Int[np.ndarray, " points"]:
    """A few rounds of k-means on a sample. Clusters are numbered without gaps."""
    sample = points[rng.choice(len(points), min(len(points), 32 * count), replace=False)]
    centres = sample[:count]
    for _ in range(6):
        centres = _means(sample, _least(_as_queries(sample), _as_targets(centres), 1)[:, 0])
    return np.unique(_least(_as_queries(points), _as_targets(centres), 1)[:, 0], return_inverse=True)[1]


def _bundles(block: Int[np.ndarray, " rows"]) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, "bundles+1 width"]]:
    """Each row's bundle, and each bundle's rows, filled up with -1. The last bundle is empty."""
    size = np.bincount(block)
    width = int(min(np.median(size[size > 0]), _WIDEST_BUNDLE))
    place = (np.arange(len(block)) - np.searchsorted(block, block)) % width
    bundle = np.cumsum(place == 0) - 1
    rows = np.full((bundle[-1] + 2, width), -1)
    rows[bundle, place] = np.arange(len(block))
    return bundle, rows


def _depth(recall: float, queries: np.ndarray, targets: np.ndarray, wanted: Int[np.ndarray, "queries count"]) -> int:
    """How many of their nearest targets the queries must look at, to meet that share of the wanted ones."""
    ranks = []
    for query, own in zip(queries, wanted, strict=True):
        distance = targets @ query
        ranks.append((distance <= distance[own, None]).sum(axis=1))
    return int(np.quantile(ranks, recall, method="higher"))


def _askers(ranked: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each list with the queries that probe it."""
    asking = np.argsort(ranked.ravel(), kind="stable") // ranked.shape[1]
    ends = np.cumsum(np.bincount(ranked.ravel()))
    return [(number, part) for number, part in enumerate(np.split(asking, ends[:-1])) if len(part)]


@dataclass(frozen=True)
class _Index:
    centres: np.ndarray  # of the lists, as targets
    lists: list[np.ndarray]  # the centres of each list's bundles, as targets
    members: list[np.ndarray]  # and those bundles' numbers
    rows: Int[np.ndarray, "bundles width"]
    points: Float[np.ndarray, "bundles width features"]  # as targets
    probes: int  # lists that a query looks at
    depth: int  # bundles that it opens
    count: int

    def _nearest_bundles(self, queries: np.ndarray) -> Int[np.ndarray, "queries depth"]:
        ranked = _least(queries, self.centres, self.probes).astype(np.uint16)
        distance = np.empty((len(queries), self.depth), np.float32)
        found = np.empty(distance.shape, int)
        for number, asking in _askers(ranked[:, :1]):
            near = queries[asking] @ self.lists[number].T
            index = np.argpartition(near, self.depth - 1, axis=1)[:, : self.depth]
            distance[asking], found[asking] = np.take_along_axis(near, index, 1), self.members[number][index]
        # Later lists are only asked for what beats the worst so far, and that bound tightens in stages.
        for stage in (ranked[:, 1:4], ranked[:, 4:20], ranked[:, 20:]):
            if not stage.size:
                break
            bound = distance.max(axis=1)
            hits = [(np.repeat(np.arange(len(queries)), self.depth), distance.ravel(), found.ravel())]
            for number, asking in _askers(stage):
                near = self.lists[number] @ queries.take(asking, axis=0).T
                hit = np.flatnonzero(near < bound[asking])
                member, query = np.divmod(hit, len(asking))
                hits.append((asking[query], near.ravel()[hit], self.members[number][member]))
            query, near, member = map(np.concatenate, zip(*hits, strict=True))
            order = np.argsort(near)
            order = order[np.argsort(query[order].astype(np.uint16), kind="stable")]
            size = np.bincount(query)
            best = order[(np.cumsum(size) - size)[:, None] + np.arange(self.depth)]
            distance, found = near[best], member[best]
        return found

    def search(self, points: np.ndarray) -> Int[np.ndarray, "queries count"]:
        queries = _as_queries(points)
        bundles, found = self._nearest_bundles(queries), []
        # Few enough at a time that the opened bundles stay in the processor's cache.
        step = max(1, 2**18 // (self.depth * self.points[0].size))
        for start in range(0, len(queries), step):
            some, opened = queries[start : start + step], bundles[start : start + step]
            near = self.points.take(opened, axis=0).reshape(len(some), -1, some.shape[1]) @ some[..., None]
            found.append(np.argpartition(near[..., 0], self.count - 1, axis=1)[:, : self.count])
        bundle, place = np.divmod(np.concatenate(found), self.rows.shape[1])
        return self.rows[np.take_along_axis(bundles, bundle, 1), place]


def nearest_rows(
    points: Float[np.ndarray, "points features"],
    block: Int[np.ndarray, " points"],
    queries: Float[np.ndarray, "queries features"],
    count: int,
    recall: float,
    rng: np.random.Generator,
) -> Int[np.ndarray, "queries count"]:
    """Positions in `points`, of which about `recall` or more are among the true nearest. `block` never falls."""
    count, targets = min(count, len(points)), _as_targets(points)
    if len(points) <= _EXACT_UP_TO or recall == 1:
        return _least(_as_queries(queries), targets, count)
    trial = _as_queries(queries[rng.choice(len(queries), min(len(queries), _TRIAL_QUERIES), replace=False)])
    bundle, rows = _bundles(block)
    wanted, middles = bundle[_least(trial, targets, count)], _means(points, bundle)
    owner = _clusters(middles, int(4 * np.sqrt(len(middles))), rng)
    centres, middles = _as_targets(_means(middles, owner)), _as_targets(middles)
    # Bundles are cheap to open, so lists get most of the loss allowed. Looking at `count` always fills an answer.
    depth = max(count, _depth(1 - 0.25 * (1 - recall), trial, middles, wanted))
    probes = min(len(centres) - 1, max(count, _depth(1 - 0.75 * (1 - recall), trial, centres, owner[wanted])))
    members = np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner))[:-1])
    members = [np.append(each, np.full(max(0, depth - len(each)), -1)) for each in members]
    index = _Index(centres, [middles[each] for each in members], members, rows, targets[rows], probes, depth, count)
    del targets
    return np.concatenate(side_by_side(index.search, np.array_split(queries, -(-len(queries) // _QUERIES_A_TASK))))
