"""One measured quantity, on the scale where the knobs' effects add up."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.panel.unit_days import UnitDays, group_mean

_ALIKE = 4.0  # units within this factor of the typical size share one scale
_COLLAPSED, _RARE = 0.1, 0.02  # a measure collapses if it falls below this part of its usual size this often
_FLOOR = 0.03  # of the usual size, where a rare zero stands on the logarithm
_LEAST_AMOUNT = 1e-3  # of the median, so that the noise of an empty day stays finite


@dataclass(frozen=True)
class LinkFunction:
    """Effects are ratios where a measure stays well above 0, and differences where it collapses or changes sign."""

    logarithmic: bool
    typical: float  # a unit's usual size; 0 for a measure that is relative already

    def sizes(self, values: np.ndarray, unit: np.ndarray, units: int) -> Float[np.ndarray, " units"]:
        if not self.typical:
            return np.ones(units)
        size = np.nan_to_num(np.sqrt(group_mean(values**2, unit, units)))
        size = np.where(size > 0, size, self.typical)
        return size if self.logarithmic else np.clip(self.typical, size / _ALIKE, size * _ALIKE)

    def to_model(self, values: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, _FLOOR * size) / self.typical) if self.logarithmic else values / size

    def from_model(self, scores: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.exp(scores) * self.typical if self.logarithmic else scores * size


def fit_link(values: Float[np.ndarray, " days"], unit: np.ndarray) -> LinkFunction:
    known = ~np.isnan(values)
    size = np.sqrt(group_mean(values**2, unit, unit.max() + 1))
    if not (size > 0).any():
        return LinkFunction(False, 1.0)
    ratio = values[known] / np.maximum(size[unit[known]], 1e-300)
    return LinkFunction(
        bool(ratio.min() >= 0 and np.quantile(ratio, _RARE) > _COLLAPSED), float(np.median(size[size > 0]))
    )


@dataclass(frozen=True)
class ScoredMeasure:
    link: LinkFunction
    size: Float[np.ndarray, " units"]
    scores: Float[np.ndarray, " days"]  # NaN where not measured
    amount: Float[np.ndarray, " days"]  # the weight behind each unit-day, with a median near 1

    @classmethod
    def of(
        cls, days: UnitDays, measure: int, units: int, link: LinkFunction, values: np.ndarray | None = None
    ) -> ScoredMeasure:
        """Of a measure, or of other `values` with its weights."""
        values, weight = days.value[:, measure] if values is None else values, days.weight[:, measure]
        size = link.sizes(values, days.unit, units)
        amount = np.nan_to_num(weight * days.length)
        amount = np.clip(amount / (np.median(amount[amount > 0]) if amount.any() else 1), _LEAST_AMOUNT, None)
        return cls(link, size, link.to_model(values, size[days.unit]), amount)
