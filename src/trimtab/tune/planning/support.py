"""Where the log has evidence. No error bars warn of a cliff that nobody has stepped on, so a plan stays here."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.interface import Histogram
from trimtab.tune.models.panel.basis import knob_bases
from trimtab.tune.models.panel.unit_days import UnitDays, group_mean
from trimtab.tune.spec.knobs import Knobs

# A value counts as tried once this many unit-days, and this part of the log, ran it or went beyond it.
_LEAST_DAYS, _LEAST_PART = 3, 0.001
# The radius leaves this many of a knob's runs beyond it, for each knob that a plan may move at once, since their
# risks add up. That is kept within these parts of all runs.
_RUNS_BEYOND, _PARTS_BEYOND = 3, (0.005, 0.1)
_TYPOS = 0.0005  # the part of the runs that counts for nothing
_MOST_POOLING = 10  # so that a unit with a long record keeps its own habit, even where the others have none


def _position(histogram: Histogram, values: np.ndarray) -> np.ndarray:
    return np.interp(values, histogram.values, np.arange(len(histogram.values)))


def _positions(histograms: list[Histogram], days: UnitDays) -> Float[np.ndarray, "days knobs"]:
    return np.column_stack([_position(*knob) for knob in zip(histograms, days.settings.T, strict=True)])


def _own_means(positions: np.ndarray, unit: np.ndarray, units: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which unit-days begin a run of one value, and each unit's count and mean of those runs, by knob."""
    begins = (np.diff(positions, axis=0, prepend=np.nan) != 0) | (np.diff(unit, prepend=-1) != 0)[:, None]
    counts = np.column_stack([np.bincount(unit, column, units) for column in begins.T])
    return begins, counts, np.nan_to_num(group_mean(np.where(begins, positions, np.nan), unit, units))


@dataclass(frozen=True)
class Support:
    """A value must be one that the fleet has tried, and no farther from a unit's usual one than units have gone.

    A few values say little of a unit's habit, so its usual value is their mean, shrunk towards the fleet's.
    """

    histograms: list[Histogram]
    least_part: float  # of the log, at a value or beyond it
    radius: Float[np.ndarray, " knobs"]  # in positions on the histogram, as is `centre`
    farthest: Float[np.ndarray, " knobs"]  # beyond the radius, the few runs up to here are weak evidence
    centre: Float[np.ndarray, " knobs"]
    pooling: Float[np.ndarray, " knobs"]  # how many of a unit's own values the centre counts for

    @classmethod
    def fit(cls, days: UnitDays, space: Knobs) -> Support:
        histograms = [basis.histogram for basis in knob_bases(days.settings, space)]
        positions, unit = _positions(histograms, days), np.unique(days.unit, return_inverse=True)[1]
        begins, counts, means = _own_means(positions, unit, unit.max() + 1)
        within = (begins * (positions - means[unit]) ** 2).sum(axis=0) / np.maximum((counts - 1).sum(axis=0), 1)
        between = np.maximum(means.var(axis=0) - (within / counts).mean(axis=0), within / _MOST_POOLING + 1e-12)
        least = max(min(_LEAST_DAYS, len(days) / 20) / len(days), _LEAST_PART) - 1e-12
        support = cls(
            histograms,
            least,
            np.ptp(positions, axis=0),
            np.ptp(positions, axis=0),
            means.mean(axis=0),
            within / between,
        )
        distances, moved = (
            np.abs(positions - support.usual(days, days.unit.max() + 1)[days.unit]),
            begins & (counts > 1)[unit],
        )
        # Where no unit moved, units are compared with each other, and the fleet's own range is the evidence.
        for knob in np.flatnonzero(moved.any(axis=0)):
            beyond = np.clip(_RUNS_BEYOND * moved.any(axis=0).sum() / moved[:, knob].sum(), *_PARTS_BEYOND)
            support.radius[knob] = np.quantile(distances[moved[:, knob], knob], 1 - beyond)
            support.farthest[knob] = np.quantile(distances[moved[:, knob], knob], 1 - _TYPOS, method="lower")
        return support

    def usual(self, days: UnitDays, units: int) -> Float[np.ndarray, "units knobs"]:
        _, counts, means = _own_means(_positions(self.histograms, days), days.unit, units)
        return (counts * means + self.pooling * self.centre) / np.maximum(counts + self.pooling, 1e-12)

    def excess(
        self, knob: int, values: np.ndarray, usual: np.ndarray, reach: float
    ) -> Float[np.ndarray, "units values"]:
        """How far each value lies beyond the radius, as a part of the radius."""
        radius = reach * self.radius[knob] + 0.5
        return (np.abs(_position(self.histograms[knob], values) - usual[:, knob, None]) / radius - 1).clip(0)

    def allows(
        self, knob: int, unordered: bool, values: Float[np.ndarray, "#units values"], usual: np.ndarray, reach: float
    ) -> Bool[np.ndarray, "units values"]:
        grid, shares = histogram = self.histograms[knob]
        if unordered:
            return np.isin(values, grid[shares >= self.least_part]) & np.ones((len(usual), 1), bool)
        beyond = np.minimum(np.cumsum(shares), np.cumsum(shares[::-1])[::-1])
        tried = grid[beyond >= min(self.least_part, beyond.max())]
        near = np.abs(_position(histogram, values) - usual[:, knob, None]) <= reach * self.farthest[knob] + 0.5
        return near & (tried[0] <= values) & (values <= tried[-1])
