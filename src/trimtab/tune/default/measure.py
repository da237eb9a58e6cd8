"""One measured quantity, on the scale where the knobs' effects add up."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.default.spells import Spells, group_mean

_ALIKE = 4.0  # units within this factor of the typical size share one scale


@dataclass(frozen=True)
class Scale:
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
        return np.log(np.maximum(values, 0.03 * size) / self.typical) if self.logarithmic else values / size

    def from_model(self, scores: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.exp(scores) * self.typical if self.logarithmic else scores * size


def fit_scale(values: Float[np.ndarray, " spells"], unit: np.ndarray) -> Scale:
    known = ~np.isnan(values)
    size = np.sqrt(group_mean(values**2, unit, unit.max() + 1))
    if not (size > 0).any():
        return Scale(False, 1.0)
    ratio = values[known] / np.maximum(size[unit[known]], 1e-300)
    return Scale(bool(ratio.min() >= 0 and np.quantile(ratio, 0.02) > 0.1), float(np.median(size[size > 0])))


@dataclass(frozen=True)
class Measure:
    scale: Scale
    size: Float[np.ndarray, " units"]
    scores: Float[np.ndarray, " spells"]  # NaN where not measured
    amount: Float[np.ndarray, " spells"]  # the weight behind each spell, with a median near 1

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray, spells: Spells, units: int, scale: Scale) -> "Measure":
        size = scale.sizes(values, spells.unit, units)
        amount = np.nan_to_num(weight * spells.length)
        amount = np.clip(amount / (np.median(amount[amount > 0]) if amount.any() else 1), 1e-3, None)
        return cls(scale, size, scale.to_model(values, size[spells.unit]), amount)
