"""What an optimiser is given, and what it gives back."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import call
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from trimtab.parallel import side_by_side
from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.interface import ALL, MEAN, Move, Response, Settings
from trimtab.tune.models.panel.unit_days import unit_days
from trimtab.tune.models.slicing import Units, join, rows_of
from trimtab.tune.planning.allowed import Allowed, components
from trimtab.tune.planning.first_order import FirstOrder, expand
from trimtab.tune.planning.guards import enforced, list_guards
from trimtab.tune.planning.objective import FleetObjective
from trimtab.tune.planning.support import Support

_UNITS_IN_A_PART = 1500  # enough work to be worth sending, and few enough for the processor's cache


class PlanProblem:
    """Maximise the objective over the settings that are allowed, subject to the guards."""

    def __init__(
        self, response: Response, data: Dataset, hold_seconds: int | None = None, support: Support | None = None
    ) -> None:
        self.response, self.data, self.spec, self.support = response, data, data.spec, support
        self.allowed, self.objective = (
            Allowed(data.spec, data.log.held_for(hold_seconds)),
            FleetObjective(response, data.spec),
        )
        self.all_guards = list(list_guards(self.objective, data.spec))
        self.guards = [] if "guards" in data.spec.method.without else list(enforced(self.all_guards))
        self._first_order: dict[bytes, FirstOrder] = {}

    @cached_property
    def alone(self) -> Response:
        """Each unit's response while the others stay as they are."""
        return self.response.holding(self.response.current)

    @cached_property
    def parts(self) -> list[Units]:
        """With the neighbours held, each part is a task of its own. Units that share a knob stay together."""
        units = len(self.allowed.current)
        count = -(-units // _UNITS_IN_A_PART) if self.alone.divisible else 1
        groups = [group for group in self.allowed.shared if group is not None]
        if count == 1 or not groups:
            return [slice(units * part // count, units * (part + 1) // count) for part in range(count)]
        firsts = [np.unique(group, return_index=True)[1][np.unique(group, return_inverse=True)[1]] for group in groups]
        tied = components(units, np.tile(np.arange(units), len(groups)), np.concatenate(firsts))
        part = ((np.bincount(tied).cumsum() - 1) * count // units)[tied]
        return [np.flatnonzero(part == number) for number in np.unique(part)]

    def run[Result](self, tasks: Sequence[Callable[[], Result]], near: bool = False) -> list[Result]:
        """On the cluster or, if there is none or the tasks are too short to leave (`near`), on this machine's cores."""
        if len(self.parts) == 1:
            return [task() for task in tasks]
        return side_by_side(call, tasks, None if near else self.data.executor)

    def unilateral(
        self, settings: Settings, near: bool = False
    ) -> Callable[[list[Settings]], Float[np.ndarray, "cases units"]]:
        """The fleet's gain, up to a constant for each unit, if that unit alone runs another setting than these."""
        response, objective, alone = self.response, self.objective, self.response.holding(settings)
        spillover = response.spillover(
            settings, objective.margins(objective.gain, response.shifts(settings, MEAN)), MEAN
        )
        parts = [(units, objective.take(units, alone.take(units, MEAN))) for units in self.parts]

        def worth(cases: list[Settings]) -> Float[np.ndarray, "cases units"]:
            tasks = [partial(part.unilateral, *rows_of((cases, spillover), units)) for units, part in parts]
            return join(self.parts, self.run(tasks, near)).T

        return worth

    @cached_property
    def _usual(self) -> Settings:
        assert self.support is not None
        return self.support.usual(self.data.derive(unit_days), len(self.allowed.current))

    def backed(self, knob: int, values: Float[np.ndarray, "#units values"]) -> Bool[np.ndarray, "units values"]:
        """Whether the log has evidence on each unit running these values of a knob."""
        stays = values == self.allowed.current[:, knob, None]
        if self.support is None or "support" in self.spec.method.without:
            return np.ones_like(stays)
        unordered, reach = self.spec.space.unordered[knob], self.spec.method.reach
        return stays | self.support.allows(knob, unordered, values, self._usual, reach)

    def excess(self, move: Move) -> Float[np.ndarray, "units options"]:
        """How far each option goes beyond where the log's evidence is firm, summed over the knobs that it changes."""
        total = np.zeros((len(self.allowed.current), len(move.values)))
        if self.support is not None and "support" not in self.spec.method.without:
            for knob, values in zip(move.knobs, move.values.T, strict=True):
                changed = (values != self.allowed.current[:, knob, None]) & (not self.spec.space.unordered[knob])
                total += changed * self.support.excess(knob, values, self._usual, self.spec.method.reach)
        return total

    def open(self, move: Move) -> Bool[np.ndarray, "units options"]:
        """The options that are within each unit's limits and inside the data."""
        allowed = self.allowed
        is_open = np.tile(~allowed.pinned[:, None] & self.objective.known[:, None], len(move.values))
        for knob, values in zip(move.knobs, move.values.T, strict=True):
            is_open &= (allowed.low[:, knob, None] <= values) & (values <= allowed.high[:, knob, None])
            is_open &= self.backed(knob, values)
        return is_open

    def first_order(self, moves: list[Move]) -> list[FirstOrder]:
        keys = [move.knobs.tobytes() + move.values.tobytes() for move in moves]
        if new := {key: move for key, move in zip(keys, moves, strict=True) if key not in self._first_order}:
            margins = self.objective.margins(self.objective.gain, self.objective.no_shift)
            spillover = self.response.spillover(self.response.current, margins, ALL)
            firm = [self.open(move) & (self.excess(move) == 0) for move in new.values()]
            tasks = [
                partial(
                    expand, self.alone.take(units, ALL), list(new.values()), *rows_of((firm, margins, spillover), units)
                )
                for units in self.parts
            ]
            for key, parts in zip(new, zip(*self.run(tasks), strict=True), strict=True):
                gain, std, *sums = zip(*parts, strict=True)
                self._first_order[key] = FirstOrder(
                    join(self.parts, gain), join(self.parts, std), *(np.sum(each, 0) for each in sums)
                )
        return [self._first_order[key] for key in keys]


class Choice(NamedTuple):
    settings: Settings
    reasons: np.ndarray  # for each unit that stays, why
    searched: bool = True  # false for settings that a person gave

    def undo(self, problem: PlanProblem, units: np.ndarray, reason: str) -> Choice:
        """With these units as they are now, and those tied to them, unless their current values expire."""
        allowed = problem.allowed
        bundle = allowed.bundles(self.settings)
        undone = np.isin(bundle, np.setdiff1d(bundle[units], bundle[allowed.expiring])) & allowed.changed(self.settings)
        return Choice(np.where(undone[:, None], allowed.current, self.settings), np.where(undone, reason, self.reasons))


class Optimiser(Protocol):
    """A frozen dataclass of arrays and JSON values, which is all that storing it takes."""

    @classmethod
    def fit(cls, data: Dataset) -> Optimiser: ...

    @property
    def support(self) -> Support | None:
        """Where it keeps a plan, if it minds the data's extent."""

    def search(self, problem: PlanProblem) -> Choice:
        """Each unit's wish. `repair` then makes the whole plan legal, and holds it to the guards."""
