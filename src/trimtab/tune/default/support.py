"""Where the log has evidence. No model's spread warns of a cliff that nobody has stepped on, so a plan stays here."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.default.basis import KnobBasis
from trimtab.tune.default.spells import Spells, group_mean

_LEAST_SPELLS = 3
_LEAST_PART = 0.001


def _position(basis: KnobBasis, values: np.ndarray) -> np.ndarray:
    return np.interp(values, basis.grid, np.arange(len(basis.grid)))


def usual_positions(bases: list[KnobBasis], spells: Spells, units: int) -> Float[np.ndarray, "units knobs"]:
    positions = np.column_stack([_position(*knob) for knob in zip(bases, spells.settings.T, strict=True)])
    return group_mean(positions, spells.unit, units)


@dataclass(frozen=True)
class Support:
    """A value must be one that the fleet has tried, and no farther from a unit's usual one than units have gone."""

    least_part: float  # of the log, at a value or beyond it
    stray: Float[np.ndarray, " knobs"]  # in positions on the basis's grid

    def allows(
        self, knob: int, basis: KnobBasis, unordered: bool, values: np.ndarray, usual: np.ndarray, reach: float
    ) -> Bool[np.ndarray, "units values"]:
        if unordered:
            return np.tile(np.isin(values, basis.grid[basis.logged >= self.least_part]), (len(usual), 1))
        beyond = np.minimum(np.cumsum(basis.logged), np.cumsum(basis.logged[::-1])[::-1])
        tried = basis.grid[beyond >= min(self.least_part, beyond.max())]
        near = np.abs(_position(basis, values) - usual[:, knob, None]) <= reach * self.stray[knob] + 0.5
        return near & (tried[0] <= values) & (values <= tried[-1])


def fit_support(bases: list[KnobBasis], spells: Spells, units: int) -> Support:
    usual, stray = usual_positions(bases, spells, units), []
    for knob, basis in enumerate(bases):
        position = _position(basis, spells.settings[:, knob])
        distance = np.abs(position - usual[spells.unit, knob])
        moved = distance > 1e-9
        stray.append(np.quantile(distance[moved], 0.995) if moved.any() else 1.5 * position.std())
    return Support(max(min(_LEAST_SPELLS, len(spells) / 20) / len(spells), _LEAST_PART) - 1e-12, np.array(stray))
