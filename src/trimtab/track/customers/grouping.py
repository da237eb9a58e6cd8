"""Meters into groups, by how they respond to tariffs and by the shape of their day."""

from contextlib import suppress

import numpy as np
from jaxtyping import Float, Int

LEAST_MEMBERS = 5
_LEAST_EVENT_DAYS = 4
_SEASON_DAYS = 28
_SWEEPS = 4
_STARTS, _ITERATIONS = 10, 30  # of k-means
# Against a daily shape of spread 1: groups are for steering, so a response that is well known decides them.
_RESPONSE_WEIGHT = 3.0


def measure_response(
    load: Float[np.ndarray, " readings"],
    push: Float[np.ndarray, " readings"],
    day: Int[np.ndarray, " readings"],
    slot: Int[np.ndarray, " readings"],
) -> tuple[float, float]:
    """One meter's change in load per unit of `push`, and its variance, which is infinite where nothing tells.

    Each day and each time of day in a season has its own level. Days, not readings, count as independent.
    """
    if len(np.unique(day[push != 0])) < _LEAST_EVENT_DAYS:
        return 0.0, np.inf
    low, high = np.quantile(load, [0.01, 0.99])
    both = np.stack([np.clip(load, 2 * low - high, 2 * high - low), push])  # a meter fault must not pass for a response
    day = day - day.min()
    for level in [day // _SEASON_DAYS * (slot.max() + 1) + slot, day] * _SWEEPS:
        count = np.maximum(np.bincount(level), 1)
        both -= np.stack([(np.bincount(level, each) / count)[level] for each in both])
    load, push = both
    if (information := push @ push) < 1e-6:
        return 0.0, np.inf
    effect = push @ load / information
    by_day = np.bincount(day, push * (load - effect * push))
    leverage = np.bincount(day, push * push) / information
    return float(effect), float(np.sum((by_day / np.maximum(1 - leverage, 0.1)) ** 2) / information**2)


def shrink(
    effects: Float[np.ndarray, " meters"], variances: Float[np.ndarray, " meters"]
) -> Float[np.ndarray, " meters"]:
    """Each effect, drawn toward the mean by as much as it is noise. NaN if none was measured."""
    known = np.isfinite(variances)
    if not known.any():
        return np.full(len(effects), np.nan)
    mean = effects[known].mean()
    spread = max(effects[known].var() - variances[known].mean(), 0)
    return mean + spread / (spread + variances + 1e-300) * (effects - mean)


def cluster(
    profiles: Float[np.ndarray, "meters slots"],
    effects: Float[np.ndarray, " meters"],
    variances: Float[np.ndarray, " meters"],
    most: int,
    seed: int,
) -> Int[np.ndarray, " meters"]:
    """A group for each meter: at most `most` groups, none of under `LEAST_MEMBERS` unless there is only one."""
    size = np.maximum(np.abs(profiles).mean(axis=1, keepdims=True), 1e-12)
    parts = [_to_unit_spread(_trim(profiles / size)), 0.5 * _to_unit_spread(_trim(np.log(size)))]
    known = np.isfinite(variances)
    if known.any() and (raw_spread := effects[known].std()) > 0:
        # Scaled by the raw spread, a response that is mostly noise has little say.
        parts.append(_RESPONSE_WEIGHT * _trim(shrink(effects, variances)[:, None]) / raw_spread)
    points = np.hstack(parts)
    for count in range(min(most, len(points) // LEAST_MEMBERS, len(np.unique(points, axis=0))), 1, -1):
        groups = _k_means(points, count, np.random.default_rng(seed))
        if np.bincount(groups, minlength=count).min() >= LEAST_MEMBERS:
            return groups
    return np.zeros(len(points), int)


def _k_means(points: Float[np.ndarray, "meters features"], count: int, rng: np.random.Generator) -> np.ndarray:
    """The best of several starts. One that loses a cluster is passed over."""
    from scipy.cluster.vq import ClusterError, kmeans2

    best, least = np.zeros(len(points), int), np.inf
    for _ in range(_STARTS):
        with suppress(ClusterError):
            centres, groups = kmeans2(points, count, _ITERATIONS, minit="++", missing="raise", seed=rng)
            if (inertia := ((points - centres[groups]) ** 2).sum()) < least:
                best, least = groups, inertia
    return best


def _trim(values: Float[np.ndarray, "meters features"]) -> Float[np.ndarray, "meters features"]:
    """So that one odd meter does not take a group for itself."""
    return np.clip(values, *np.quantile(values, [0.02, 0.98], axis=0))


def _to_unit_spread(values: Float[np.ndarray, "meters features"]) -> Float[np.ndarray, "meters features"]:
    return (values - values.mean(axis=0)) / max(np.sqrt(values.var(axis=0).sum()), 1e-9)
