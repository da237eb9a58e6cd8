"""Settings as the networks see them.

An ordered knob is one position in [-1, 1], with its legal values evenly spaced. An unordered knob is one-hot.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.spec.knobs import Knobs


@dataclass(frozen=True, eq=False)
class KnobGrid:
    """The knobs as they were at the fit. Limits may be narrowed later without moving these positions."""

    marks: list[np.ndarray]  # each knob's legal values, or a continuous knob's two ends
    continuous: Bool[np.ndarray, " knobs"]
    unordered: Bool[np.ndarray, " knobs"]
    profiles: Float[np.ndarray, "profiles knobs"] | None

    @classmethod
    def of(cls, space: Knobs) -> KnobGrid:
        ends = zip(space.levels, space.low, space.high, strict=True)
        marks = [np.unique([low, high]) if levels is None else levels for levels, low, high in ends]
        continuous = np.array([levels is None for levels in space.levels]) & (space.low < space.high)
        return cls(marks, continuous, space.unordered, space.profiles)

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *np.where(self.unordered, [len(marks) for marks in self.marks], 1)])

    @property
    def size(self) -> int:
        return int(self._starts[-1])

    def _line(self, knob: int) -> tuple[np.ndarray, np.ndarray]:
        """Values and their positions, carried on for one range each way: a log may stray outside the spec."""
        marks = self.marks[knob]
        if len(marks) == 1:
            return marks[0] + np.array([-1.0, 1.0]) * max(abs(marks[0]), 1.0), np.array([-1.0, 1.0])
        span = marks[-1] - marks[0]
        return np.r_[marks[0] - span, marks, marks[-1] + span], np.r_[-3.0, np.linspace(-1, 1, len(marks)), 3.0]

    def encode(self, settings: Float[np.ndarray, "*rows knobs"]) -> Float[np.ndarray, "*rows positions"]:
        """An unknown value is all zeros."""
        positions = np.empty((*settings.shape[:-1], self.size), np.float32)
        for knob, start in enumerate(self._starts[:-1]):
            if self.unordered[knob]:
                positions[..., start : start + len(self.marks[knob])] = settings[..., knob, None] == self.marks[knob]
            else:
                positions[..., start] = np.interp(settings[..., knob], *self._line(knob))
        positions[np.isnan(positions)] = 0
        return positions

    def decode(self, positions: Float[np.ndarray, "*rows positions"]) -> Float[np.ndarray, "*rows knobs"]:
        """Not rounded."""
        settings = np.empty((*positions.shape[:-1], len(self.marks)))
        for knob, start in enumerate(self._starts[:-1]):
            if self.unordered[knob]:
                settings[..., knob] = positions[..., start : start + len(self.marks[knob])].argmax(axis=-1)
            else:
                settings[..., knob] = np.interp(positions[..., start], *self._line(knob)[::-1])
        return settings

    def uniform(
        self, low: Float[np.ndarray, "*rows knobs"], high: Float[np.ndarray, "*rows knobs"], rng: np.random.Generator
    ) -> Float[np.ndarray, "*rows knobs"]:
        """Settings between `low` and `high`, with each legal value as likely as any other."""
        settings = rng.random(low.shape)
        for knob, marks in enumerate(self.marks):
            lot, least, most = settings[..., knob], low[..., knob], high[..., knob]
            if self.continuous[knob]:
                settings[..., knob] = least + lot * (most - least)
            else:
                first, last = np.searchsorted(marks, least), np.searchsorted(marks, most, side="right")
                settings[..., knob] = marks[np.minimum(first + (lot * (last - first)).astype(int), len(marks) - 1)]
        return settings
