"""Meters into groups, by how they respond to tariffs and by the shape of their day."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

LEAST_MEMBERS = 5
_LEAST_EVENT_DAYS = 4
_SEASON_DAYS = 28
_SWEEPS = 4
_STARTS, _ITERATIONS = 10, 30  # of k-means
# Against a daily shape of spread 1: groups are for steering, so a response that is well known decides them.
_RESPONSE_WEIGHT = 3.0
_NUDGE = 0.5  # of the noise: less would leave the estimate of the selection bias noisy, and more would blur it
_NUDGED_METERS, _LEAST_NUDGES = 20_000, 20  # in all draws together, and the draws


class Responses(NamedTuple):
    """Each meter's change in load per unit of push."""

    effects: Float[np.ndarray, " meters"]
    influence: Float[np.ndarray, "meters days"]  # each day's part in the effect's error; NaN where nothing tells

    @property
    def variances(self) -> Float[np.ndarray, " meters"]:
        """Infinite where nothing tells."""
        return np.where(np.isnan(self.influence[:, 0]), np.inf, np.square(self.influence).sum(axis=1))


def measure_response(
    load: Float[np.ndarray, " readings"],
    push: Float[np.ndarray, " readings"],
    day: Int[np.ndarray, " readings"],
    slot: Int[np.ndarray, " readings"],
    days: int,
) -> tuple[float, Float[np.ndarray, " days"]]:
    """One meter's row of `Responses`, with `day` counted from 0 to `days`.

    Each day and each time of day in a season has its own level. Days, not readings, count as independent.
    """
    unknown = 0.0, np.full(days, np.nan)
    if len(np.unique(day[push != 0])) < _LEAST_EVENT_DAYS:
        return unknown
    low, high = np.quantile(load, [0.01, 0.99])
    both = np.stack([np.clip(load, 2 * low - high, 2 * high - low), push])  # a meter fault must not pass for a response
    for level in [(day - day.min()) // _SEASON_DAYS * (slot.max() + 1) + slot, day] * _SWEEPS:
        count = np.maximum(np.bincount(level), 1)
        both -= np.stack([(np.bincount(level, each) / count)[level] for each in both])
    load, push = both
    if (information := push @ push) < 1e-6:
        return unknown
    effect = push @ load / information
    by_day = np.bincount(day, push * (load - effect * push), days)
    leverage = np.bincount(day, push * push, days) / information
    return float(effect), by_day / np.maximum(1 - leverage, 0.1) / information


def _reliability(responses: Responses) -> Float[np.ndarray, " meters"]:
    """The part of each effect's distance from the mean that is not noise."""
    known = np.isfinite(variances := responses.variances)
    spread = max(responses.effects[known].var() - variances[known].mean(), 0)
    return spread / (spread + variances + 1e-300)


def shrink(responses: Responses) -> Float[np.ndarray, " meters"]:
    """Each effect, drawn toward the mean by as much as it is noise. NaN if none was measured."""
    if not (known := np.isfinite(responses.variances)).any():
        return np.full(len(known), np.nan)
    mean = responses.effects[known].mean()
    return mean + _reliability(responses) * (responses.effects - mean)


def _habits(profiles: Float[np.ndarray, "meters slots"]) -> Float[np.ndarray, "meters features"]:
    size = np.maximum(np.abs(profiles).mean(axis=1, keepdims=True), 1e-12)
    return np.hstack([_to_unit_spread(_trim(profiles / size)), 0.5 * _to_unit_spread(_trim(np.log(size)))])


def _responsiveness(responses: Responses) -> Callable[[Float[np.ndarray, " meters"]], Float[np.ndarray, "meters 1"]]:
    """From effects to their coordinate. Scaled by the raw spread, a response that is mostly noise has little say."""
    known = np.isfinite(responses.variances)
    spread = responses.effects[known].std() if known.any() else 0
    if not spread:
        return lambda effects: np.zeros((len(effects), 1))
    weight = _RESPONSE_WEIGHT * _reliability(responses) / spread
    return lambda effects: _trim((weight * (effects - effects[known].mean()))[:, None])


def cluster(
    profiles: Float[np.ndarray, "meters slots"], responses: Responses, most: int, seed: int
) -> Int[np.ndarray, " meters"]:
    """A group for each meter: at most `most` groups, none of under `LEAST_MEMBERS` unless there is only one."""
    points = np.hstack([_habits(profiles), _responsiveness(responses)(responses.effects)])
    for count in range(min(most, len(points) // LEAST_MEMBERS, len(np.unique(points, axis=0))), 1, -1):
        groups = _k_means(points, count, np.random.default_rng(seed))
        if np.bincount(groups, minlength=count).min() >= LEAST_MEMBERS:
            return groups
    return np.zeros(len(points), int)


def selection_bias(
    profiles: Float[np.ndarray, "meters slots"], responses: Responses, group: Int[np.ndarray, " meters"], seed: int
) -> Float[np.ndarray, " groups"]:
    """How far each group's mean effect is off because its meters were chosen by their effects: the winner's curse.

    By Stein's lemma that is the covariance of a meter's noise with its being in the group. A wild bootstrap over days
    nudges the effects by more such noise, and each meter goes to the nearest centre.
    """
    sizes, habits, coordinate = np.bincount(group), _habits(profiles), _responsiveness(responses)
    mean = (group == np.arange(len(sizes))[:, None]) / sizes[:, None]
    centres, levels = mean @ habits, mean @ coordinate(responses.effects)
    apart = np.square(centres).sum(axis=1) - 2 * habits @ centres.T
    influence, rng = np.nan_to_num(responses.influence), np.random.default_rng(seed)
    draws, total = max(_NUDGED_METERS // len(group), _LEAST_NUDGES), np.zeros(len(sizes))
    for _ in range(draws):
        noise = influence @ rng.normal(size=influence.shape[1])
        noise -= noise.mean()
        for nudge in (_NUDGE, -_NUDGE):
            nearest = (apart + np.square(coordinate(responses.effects + nudge * noise) - levels.T)).argmin(axis=1)
            total += np.bincount(nearest, noise / nudge, len(sizes))
    return total / (2 * draws * sizes)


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
