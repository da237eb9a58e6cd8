"""Lagrange multipliers for the constraints that tie units together, by the proximal method of multipliers.

With the constraints priced, each unit's best option is a choice of its own. The prices minimise the dual function.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.contraction import contract
from trimtab.tune.models.dataset import SERVED
from trimtab.tune.planning.guards import Guard
from trimtab.tune.planning.moves import Coordinate
from trimtab.tune.planning.problem import PlanProblem
from trimtab.tune.planning.shedding import Shedding

# A breach of 1% that no option mends raises its price by 10, in parts of the reward per part of the measure.
_PROXIMAL_STEP = 1000.0
_SOFT_MAXIMUM = 8  # a norm that is nearly the maximum, and smooth
_EVALUATIONS = 25  # of the dual, for each update. The next sweep changes the problem anyway


class OptionTable(NamedTuple):
    """What each unit's options on one coordinate add to the objective and to each guard, with the neighbours' part."""

    worth: Float[np.ndarray, "units 1+options"]
    worsening: Float[np.ndarray, "units guards 1+options"]
    shed: Float[np.ndarray, "units 1+options"]  # the weight that it loses for the fleet, by `Shedding`


class UnitMultipliers(NamedTuple):
    """The multipliers as the units meet them."""

    guards: Float[np.ndarray, "units guards"]
    shedding: Float[np.ndarray, " coordinates"]  # empty with no neighbours

    def cost(self, index: int, table: OptionTable) -> Float[np.ndarray, "units 1+options"]:
        """Of each option on a coordinate."""
        cost = contract("ug,ugo->uo", self.guards, table.worsening)
        if len(self.shedding) and self.shedding[index]:
            cost += np.float32(self.shedding[index]) * (table.shed - table.shed[:, :1])
        return cost


class Multipliers:
    """One for each row of each guard and then, with neighbours, one for the weight that each coordinate sheds."""

    def __init__(self, problem: PlanProblem, guards: list[Guard], coordinates: list[Coordinate]) -> None:
        self.guards, self.coordinates, self.tolerance = guards, coordinates, problem.spec.served_tolerance
        reward = problem.objective.baseline_reward
        self.total, self.units = reward.sum(), np.arange(len(reward))
        served = [
            at for at, guard in enumerate(guards) if guard.measure == SERVED and problem.response.links is not None
        ]
        self.shed = Shedding(problem, coordinates) if served else None
        shed = len(coordinates) * bool(served)
        covered = np.concatenate([*(guard.scope @ reward for guard in guards), np.full(shed, self.total)])
        sizes = np.concatenate(
            [*(guard.size for guard in guards), np.repeat([guards[at].size[0] for at in served], shed)]
        )
        # In these units the dual is about equally curved in every multiplier.
        self.scale = np.sqrt(covered * self.total) / np.where(sizes > 1e-200, sizes, np.inf)
        self.ends = np.cumsum([0, *(len(guard.size) for guard in guards)])
        self._set(np.zeros(len(sizes)))

    def _set(self, point: np.ndarray) -> None:
        _, *rows, shedding = np.split(point * self.scale, self.ends)
        by_unit = [guard.scope.T @ row for guard, row in zip(self.guards, rows, strict=True)]
        self.point = point.copy()
        self.by_unit = UnitMultipliers(np.reshape(by_unit, (-1, len(self.units))).T.astype(np.float32), shedding)

    def choose(self, index: int, table: OptionTable) -> Int[np.ndarray, " units"]:
        return self.coordinates[index].best(table.worth - self.by_unit.cost(index, table))

    def _outcome(self, tables: list[OptionTable], chosen: list[np.ndarray]) -> tuple[float, np.ndarray]:
        """The worth of the chosen options, and what they add to each constraint."""
        pairs = list(zip(tables, chosen, strict=True))
        added = np.array([table.worsening[self.units, :, best].T for table, best in pairs], float)
        rows = [guard.scope @ row for guard, row in zip(self.guards, added.sum(axis=0), strict=True)]
        shed = [table.shed[self.units, best].sum(dtype=float) for table, best in pairs if self.shed]
        return sum(table.worth[self.units, best].sum(dtype=float) for table, best in pairs), np.concatenate(
            [*rows, shed]
        )

    def update(
        self, tables: list[OptionTable], chosen: list[np.ndarray], excess: list[np.ndarray], may_fall: bool
    ) -> bool:
        """From a sweep's tables and each guard's true `excess` under the chosen options. Returns whether any broke."""
        (worth, load), shed, start = self._outcome(tables, chosen), slice(self.ends[-1], None), self.point
        breach = np.concatenate([*excess, load[shed]]) * self.scale / self.total
        broken = bool((breach[: shed.start] > 0).any() or breach[shed].clip(0).sum() > self.tolerance)
        if not broken and not (may_fall and start.any()):
            return False
        from scipy.optimize import Bounds, minimize

        def dual(point: np.ndarray) -> tuple[float, np.ndarray]:
            self._set(point)
            its_worth, its_load = self._outcome(tables, [self.choose(*each) for each in enumerate(tables)])
            slope, step = (load - its_load) * self.scale / self.total - breach, point - start
            value = (its_worth - worth) / self.total + point @ slope + step @ step / (2 * _PROXIMAL_STEP)
            # The dual of a tolerance that the knobs' losses share is the largest of their prices.
            largest = np.linalg.norm(np.r_[point[shed], 1e-9], _SOFT_MAXIMUM)
            slope[shed] += self.tolerance * (point[shed] / largest) ** (_SOFT_MAXIMUM - 1)
            return value + self.tolerance * largest, slope + step / _PROXIMAL_STEP

        bounds, options = Bounds(0 if may_fall else start, np.inf), {"maxfun": _EVALUATIONS, "maxls": 10, "gtol": 1e-6}
        self._set(minimize(dual, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
        return broken
