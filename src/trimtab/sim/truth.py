"""What a simulated fleet must say about itself for `World` to log it and score plans on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import polars as pl
from jaxtyping import Float, Int

Settings = Float[np.ndarray, "units knobs"]
Hours = Int[np.ndarray, " hours"]  # counted from the start of the log, which is a Monday's midnight
Hourly = Float[np.ndarray, "units hours"]

GUARDRAIL_TOLERANCE = 0.02


@dataclass(frozen=True)
class SimulatedKnob:
    name: str
    levels: tuple[float, ...]  # rising
    usual: float  # what the fleet ran before anyone tuned it
    max_change: float | None = None

    def spec(self) -> dict[str, Any]:
        steps = set(np.diff(self.levels).round(9).tolist())
        entry: dict[str, Any] = {"values": list(self.levels)}
        if len(steps) == 1 and len(self.levels) > 3:
            step = steps.pop()
            entry = {"min": self.levels[0], "max": self.levels[-1], "step": step}
        return entry if self.max_change is None else entry | {"max_change": self.max_change}


def values_at(knobs: Sequence[SimulatedKnob], positions: Float[np.ndarray, "units knobs"]) -> Settings:
    """The levels nearest to some positions in each knob's list."""
    columns = [
        np.take(np.array(knob.levels, float), np.rint(column).astype(int), mode="clip")
        for knob, column in zip(knobs, positions.T, strict=True)
    ]
    return np.stack(columns, axis=1)


def positions_of(knobs: Sequence[SimulatedKnob], settings: Settings) -> Float[np.ndarray, "units knobs"]:
    """Where each value lies in its knob's list: fractional between two levels, and clipped at the ends."""
    columns = [
        np.interp(column, knob.levels, np.arange(len(knob.levels)))
        for knob, column in zip(knobs, settings.T, strict=True)
    ]
    return np.stack(columns, axis=1)


@dataclass(frozen=True)
class Outcome:
    """Expected values, free of noise."""

    reward: Hourly
    weight: Hourly
    guardrail: Hourly | None = None  # lower is better
    counters: dict[str, Hourly] = field(default_factory=dict)


class Truth(Protocol):
    @property
    def knobs(self) -> Sequence[SimulatedKnob]: ...

    @property
    def facts(self) -> pl.DataFrame:
        """A row per unit: its name, then the static facts that the log shows."""

    def neighbours(self) -> pl.DataFrame | None: ...

    def spec(self) -> dict[str, Any]:
        """The spec's counters, reward and guardrails."""

    def expect(self, settings: Settings, hours: Hours) -> Outcome: ...

    def measure(self, outcome: Outcome, rng: np.random.Generator) -> dict[str, Hourly]:
        """One day's measured columns of the log."""

    def best(self, current: Settings, low: Settings, high: Settings, hours: Hours) -> Settings: ...
