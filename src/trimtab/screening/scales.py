"""The factors and counts that screening goes by, and its arithmetic on runs and groups."""

import numpy as np
from jaxtyping import Bool, Float

JUMP = np.log(5)  # with room for noise, under the smallest common change of units, bits to bytes
PERCENT = np.log(50)  # with room for noise, the factor of 100 between a share and a percentage
PREFIX = np.log(400)  # and the factor of 1,000 between metric prefixes
RUN = 3  # rows that make a stretch rather than a spike
RARE = 0.1  # of a column: values of the other sign, or zeros, are then exceptions
FLEET = 5  # units that it takes to speak of what most units do
MOST = 0.8  # more than the half that a trial changes at once
EPISODES = 2  # more than this in one unit is a rhythm, such as nights or weekends
DAY = 86_400
_PAST_SWING = np.log(2)  # room for a day that is busier or quieter than most


def starts(values: np.ndarray) -> Bool[np.ndarray, " rows"]:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def piece_means(values: np.ndarray, begins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    length = np.diff(begins, append=len(values))
    return np.add.reduceat(values, begins, dtype=float) / length, length


def quantiles(size: np.ndarray, group: np.ndarray, groups: int, share: float) -> Float[np.ndarray, " groups"]:
    """By one sort, as the log of a float is always within 1,000 of zero. NaN for an empty group."""
    count = np.bincount(group, minlength=groups)
    at = np.minimum(np.cumsum(count) - count + ((count - 1) * share).astype(int), len(size) - 1)
    return np.where(count > 0, np.sort(group * 2000.0 + size)[at] - np.arange(groups) * 2000.0, np.nan)


def daily_swing(
    residual: np.ndarray, group: np.ndarray, time: np.ndarray, groups: int
) -> Float[np.ndarray, "2 groups"]:
    """How far below and above its level each group goes on an ordinary day. Rows are sorted by group and time."""
    begins = np.flatnonzero(starts(group) | starts(time // DAY))
    extremes = (np.maximum.reduceat(side * residual, begins) for side in (-1, 1))
    return np.array([quantiles(each, group[begins], groups, 0.5) for each in extremes]) + _PAST_SWING
