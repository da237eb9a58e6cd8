"""One pass of the coordinate ascent over all coordinates.

The neighbours' settings and the multipliers are fixed meanwhile, so each part of the fleet makes the pass by itself.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.interface import MEAN, Move, Response, Settings, Shifts
from trimtab.tune.models.slicing import Units, cut, join, rows_of
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.planning.guards import Guard
from trimtab.tune.planning.moves import Coordinate
from trimtab.tune.planning.multipliers import OptionTable, UnitMultipliers
from trimtab.tune.planning.objective import FleetObjective, Value, spilled
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.planning.shedding import Shedding

_PENALTY = 100.0  # parts of a unit's reward for each part of its measure past the allowance


class Penalty:
    """An exact penalty for a guard on each unit alone. It applies to a unit from the first sweep that breaks it."""

    def __init__(self, guard: Guard) -> None:
        self.measure, self.weighted, self.room = guard.measure, guard.weighted, np.full(len(guard.size), np.inf)
        self.rate = _PENALTY * guard.objective.baseline_reward / np.where(guard.size > 1e-200, guard.size, np.inf)

    def __call__(self, objective: FleetObjective, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        worsening = objective.worsening(self.measure, self.weighted, shifts)
        return self.rate[:, None] * np.maximum(worsening - self.room[:, None], 0)

    def update(self, guard: Guard, shifts: Shifts) -> bool:
        excess = guard.excess(shifts)
        room = (guard.worsening(shifts)[:, 0] - excess).clip(0)
        self.room = np.where(excess > 0, np.minimum(self.room, room), self.room)
        return bool((excess > 0).any())


@dataclass(frozen=True)
class Constraints:
    """An exact penalty on the options that break the spec's constraints."""

    allowed: Allowed | None  # of the whole fleet, if it has any
    units: Int[np.ndarray, " units"]
    reward: Float[np.ndarray, " units"]

    @classmethod
    def of(cls, problem: PlanProblem) -> Constraints:
        allowed, reward = problem.allowed, problem.objective.baseline_reward
        return cls(allowed if allowed.constraints or allowed.max_knobs else None, np.arange(len(reward)), reward)

    def __call__(self, settings: Settings, start: Settings, move: Move) -> np.ndarray | int:
        """With the other knobs as in `settings`."""
        if (allowed := self.allowed) is None:
            return 0
        options = np.repeat(settings[None], 1 + len(move.values), axis=0)
        options[0][:, move.knobs], options[1:, :, move.knobs] = start[:, move.knobs], move.values[:, None]
        changed = differs(options, allowed.current[self.units]).any(axis=-1)
        fine = allowed.permits(options, self.units) & (changed | ~allowed.expiring[self.units])
        return (_PENALTY * self.reward[:, None] * ~fine.T).astype(np.float32)


class Position(NamedTuple):
    """Where the ascent stands."""

    settings: Settings
    chosen: list[Int[np.ndarray, " units"]]  # each unit's option on each coordinate
    shifts: Shifts
    spillover: Float[np.ndarray, "units channels values"]
    options: Shifts  # each option's shifts, where those never change and are known. Otherwise empty


class Swept(NamedTuple):
    settings: Settings
    chosen: list[Int[np.ndarray, " units"]]
    tables: list[OptionTable]
    options: Shifts


@dataclass(frozen=True)
class Sweep:
    objective: FleetObjective
    coordinates: list[Coordinate]
    start: Settings
    costs: list[Float[np.ndarray, "units 1+options"]]
    coupling: list[tuple[int, bool]]  # the guards with multipliers, by their measure and whether it is weighted
    penalties: list[Penalty]
    constraints: Constraints
    shedding: Shedding | None

    @property
    def coupled(self) -> bool:
        """If not, what an option does never changes."""
        return len(self.coordinates) > 1 or self.objective.linked

    @property
    def values(self) -> list[Value]:
        """The objective, and then each coupling guard."""
        objective = self.objective
        gain = objective.loss_averse_gain if objective.linked else objective.gain
        return [gain, *(partial(objective.worsening, *guard) for guard in self.coupling)]

    def _take(self, units: Units, alone: Response) -> Sweep:
        return cut(
            self,
            units,
            *("start", "costs"),
            objective=self.objective.take(units, alone.take(units, MEAN)),
            coordinates=[each.take(units) for each in self.coordinates],
            penalties=[cut(each, units, "rate", "room") for each in self.penalties],
            constraints=cut(self.constraints, units, "units", "reward"),
            shedding=self.shedding and self.shedding.take(units),
        )

    def over(self, problem: PlanProblem, position: Position, multipliers: UnitMultipliers) -> Swept:
        """Over the whole fleet, in parts."""
        alone = problem.response.holding(position.settings)
        tasks = [
            partial(
                self._take(units, alone).sweep,
                rows_of(position, units),
                multipliers._replace(guards=multipliers.guards[units]),
            )
            for units in problem.parts
        ]
        return join(problem.parts, problem.run(tasks))

    def sweep(self, position: Position, multipliers: UnitMultipliers) -> Swept:
        alone, values, units = self.objective.response, self.values, np.arange(len(self.start))
        (_, before, shifts, spillover, options), settings, chosen, tables = position, position.settings.copy(), [], []
        for index, coordinate in enumerate(self.coordinates):
            move, shed = coordinate.move, np.empty((len(units), 0), np.float32)
            if self.coupled or not options:
                rises = alone.rises(settings, move, MEAN)
                options = {m: shifts[m] - rise[units, before[index]] + rise[..., 0] for m, rise in rises.items()}
                shed = self.shedding(index, rises) if self.shedding else shed
            table = np.stack([value(options) for value in values], axis=1, dtype=np.float32)
            table += spilled(alone, settings, move, spillover).swapaxes(1, 2) - table[..., :1]
            cost = self.costs[index] + self.constraints(settings, self.start, move)
            cost = cost + sum(each(self.objective, options) for each in self.penalties)
            tables.append(OptionTable(table[:, 0] - cost, table[:, 1:], shed))
            chosen.append(coordinate.best(tables[-1].worth - multipliers.cost(index, tables[-1])))
            settings[:, move.knobs] = coordinate.values(chosen[-1], self.start)
            shifts = {m: option[units, chosen[-1], None] for m, option in options.items()}
        return Swept(settings, chosen, tables, {} if self.coupled else options)
