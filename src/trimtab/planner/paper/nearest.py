"""Nearest rows by Euclidean distance, from an inverted file whose depth of search is set by its measured recall."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

from trimtab.planner.paper.blocks import side_by_side

_EXACT_UP_TO = 4096
_QUERIES_A_TASK = 16_384
_TRIAL_QUERIES = 400


def _as_targets(points: np.ndarray) -> np.ndarray:
    """Columns whose product with a query (q, 1, -t) is |p - q|² - |q|² - t."""
    return np.vstack([-2 * points.T, np.einsum("ij,ij->i", points, points), np.ones(len(points), np.float32)])


def _as_queries(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), np.float32), np.zeros(len(points), np.float32)])


def _least(queries: np.ndarray, targets: np.ndarray, count: int) -> Int[np.ndarray, "queries count"]:
    """Each query's nearest targets, nearest first."""
    found = []
    for part in np.array_split(queries, len(queries) * targets.shape[1] // 2**21 + 1):
        distance = part @ targets
        if count == 1:
            found.append(distance.argmin(axis=1)[:, None])
            continue
        index = np.argpartition(distance, count - 1, axis=1)[:, :count]
        found.append(np.take_along_axis(index, np.take_along_axis(distance, index, 1).argsort(axis=1), 1))
    return np.concatenate(found)


def _centres(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A few rounds of k-means on a sample."""
    sample = points[rng.choice(len(points), min(len(points), 48 * count), replace=False)]
    centres, queries = sample[:count].copy(), _as_queries(sample)
    for _ in range(8):
        owner = _least(queries, _as_targets(centres), 1)[:, 0]
        size = np.bincount(owner, minlength=count)
        sums = np.column_stack([np.bincount(owner, column, count) for column in sample.T])
        centres[size > 0] = sums[size > 0] / size[size > 0, None]
    return centres


@dataclass(frozen=True)
class _Index:
    centres: np.ndarray  # as targets
    lists: list[np.ndarray]  # each centre's points, as targets
    members: list[np.ndarray]  # and their positions

    def search(self, count: int, probes: int, points: np.ndarray) -> Int[np.ndarray, "queries count"]:
        queries = _as_queries(points)
        ranked = _least(queries, self.centres, probes).astype(np.uint16)
        distance = np.full((len(queries), count), np.inf, np.float32)
        found = np.zeros((len(queries), count), np.int64)
        for number, asking in self._askers(ranked[:, :1]):
            near = queries[asking] @ self.lists[number]
            index = np.argpartition(near, count - 1, axis=1)[:, :count]
            distance[asking], found[asking] = np.take_along_axis(near, index, 1), self.members[number][index]
        # Later lists are only asked for points that beat the worst so far, and that bound tightens in stages.
        for stage in (ranked[:, 1:3], ranked[:, 3:10], ranked[:, 10:]):
            if not stage.size:
                break
            bound = distance.max(axis=1)
            queries[:, -1] = -bound
            hits = [(np.repeat(np.arange(len(queries)), count), distance.ravel(), found.ravel())]
            for number, asking in self._askers(stage):
                excess = queries.take(asking, axis=0) @ self.lists[number]
                row, column = np.divmod(np.flatnonzero(excess < 0), excess.shape[1])
                hits.append((asking[row], excess[row, column] + bound[asking[row]], self.members[number][column]))
            query, near, member = map(np.concatenate, zip(*hits, strict=True))
            order = np.argsort(near)
            order = order[np.argsort(query[order].astype(np.uint16), kind="stable")]
            size = np.bincount(query)
            best = order[(np.cumsum(size) - size)[:, None] + np.arange(count)]
            distance, found = near[best], member[best]
        return found

    def _askers(self, ranked: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Each list with the queries that probe it."""
        asking = np.argsort(ranked.ravel(), kind="stable") // ranked.shape[1]
        ends = np.cumsum(np.bincount(ranked.ravel()))
        return [(number, part) for number, part in enumerate(np.split(asking, ends[:-1])) if len(part)]


def _probes_for(recall: float, ranked: np.ndarray, owners: Int[np.ndarray, "queries count"]) -> int:
    """How many lists hold that share of the true neighbours, whose lists are `owners`."""
    depth = np.take_along_axis(ranked.argsort(axis=1), owners, 1)
    return int(np.quantile(depth, recall, method="higher")) + 1


def nearest_rows(
    points: Float[np.ndarray, "points features"],
    queries: Float[np.ndarray, "queries features"],
    count: int,
    recall: float,
    rng: np.random.Generator,
) -> Int[np.ndarray, "queries count"]:
    """Positions in `points`, of which about `recall` or more are among the true nearest. Both are float32."""
    count = min(count, len(points))
    if len(points) <= _EXACT_UP_TO or recall == 1:
        return _least(_as_queries(queries), _as_targets(points), count)
    centres = _centres(points, int(1.3 * np.sqrt(len(points))), rng)
    as_queries = _as_queries(points)
    owner = _least(as_queries, _as_targets(centres), 1)[:, 0]
    # Every list must be able to fill an answer.
    large = np.bincount(owner, minlength=len(centres)) >= count
    targets, moved = _as_targets(centres[large]), ~large[owner]
    owner = (np.cumsum(large) - 1)[owner]
    owner[moved] = _least(as_queries[moved], targets, 1)[:, 0]
    del as_queries
    members = np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner))[:-1])
    index = _Index(targets, [_as_targets(points[rows]) for rows in members], members)

    trial = queries[rng.choice(len(queries), min(len(queries), _TRIAL_QUERIES), replace=False)]
    truth = index.search(count, len(members), trial)
    probes = _probes_for(recall, _least(_as_queries(trial), targets, len(members)), owner[truth])
    with threadpool_limits(1, user_api="blas"):
        tasks = np.array_split(queries, -(-len(queries) // _QUERIES_A_TASK))
        return np.concatenate(side_by_side(partial(index.search, count, probes), tasks))
