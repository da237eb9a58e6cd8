"""The blocks of a coordinate ascent: one knob to any of its values, or all knobs to a listed setting."""

from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.tune.models.interface import Histogram, Move, Settings
from trimtab.tune.models.panel.unit_days import group_mean
from trimtab.tune.models.slicing import Units
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.spec.schema import Spec

_MOST_SETTINGS = 600  # of a grid that is tried whole
_MOST_VALUES = 200  # that are tried of one knob
_STEPS_IN_MAX_CHANGE = 4  # of a continuous knob


@dataclass(frozen=True)
class Coordinate:
    move: Move
    open: Bool[np.ndarray, "units options"]
    group: Int[np.ndarray, " units"] | None  # units that must take the same option

    def take(self, units: Units) -> Coordinate:
        group = None if self.group is None else np.unique(self.group[units], return_inverse=True)[1]
        return Coordinate(self.move, self.open[units], group)

    def values(self, chosen: Int[np.ndarray, " units"], start: Settings) -> Float[np.ndarray, "units moved"]:
        """Option 0 is to stay at `start`."""
        return np.where(chosen[:, None] == 0, start[:, self.move.knobs], self.move.values[chosen - 1])

    def best(self, table: Float[np.ndarray, "units options"]) -> Int[np.ndarray, " units"]:
        if self.group is None:
            return table.argmax(axis=1)
        return group_mean(table, self.group, self.group.max() + 1).argmax(axis=1)[self.group]


def _values(knob: int, spec: Spec, logged: np.ndarray) -> np.ndarray:
    space = spec.space
    levels, limit = space.levels[knob], spec.knobs[space.names[knob]].max_change
    if levels is not None and len(levels) <= _MOST_VALUES:
        return levels
    low, high = np.clip(logged[[0, -1]], space.low[knob], space.high[knob])
    count = int(np.clip(_STEPS_IN_MAX_CHANGE * (high - low) / limit if limit else 0, len(logged), _MOST_VALUES))
    values = np.linspace(low, high, count)
    if levels is not None:
        return np.unique(levels[np.searchsorted(levels, values).clip(max=len(levels) - 1)])
    # Four digits of the range are plenty, and read better in a plan.
    return np.unique(np.clip(values.round(3 - int(np.log10(max(high - low, 1e-12)) // 1)), low, high))


def list_coordinates(problem: PlanProblem, histograms: list[Histogram]) -> list[Coordinate]:
    spec, space, allowed = problem.spec, problem.spec.space, problem.allowed

    def coordinate(knobs: np.ndarray, values: np.ndarray) -> Coordinate:
        is_open = problem.open(Move(knobs, values))
        used = is_open.any(axis=0)
        return Coordinate(
            Move(knobs, values[used]), is_open[:, used], allowed.shared[knobs[0]] if len(knobs) == 1 else None
        )

    knobs = np.flatnonzero(problem.response.movable)
    values = [_values(int(knob), spec, histograms[knob].values) for knob in knobs]
    listable = all(allowed.shared[knob] is None and space.levels[knob] is not None for knob in knobs)
    listable &= problem.response.links is None  # with neighbours, each knob's loss of users is guarded apart
    if not len(knobs):
        found = []
    elif space.profiles is not None:
        found = [coordinate(np.arange(len(space.names)), space.profiles)]
    elif listable and prod(map(len, values)) <= _MOST_SETTINGS:
        found = [coordinate(knobs, np.array(list(product(*values))))]
    else:
        found = [coordinate(np.array([knob]), options[:, None]) for knob, options in zip(knobs, values, strict=True)]
    return [each for each in found if len(each.move.values)]
