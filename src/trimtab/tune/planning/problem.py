"""What an optimiser is given, and what it gives back."""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.dataset import REWARD, Dataset
from trimtab.tune.models.interface import ALL, Move, Response, Settings
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.guards import list_guards
from trimtab.tune.planning.objective import FleetObjective, spilled

_OPTIONS_AT_ONCE = 200_000  # over all units, so that their draws take little memory


class FirstOrder(NamedTuple):
    """The fleet's gain from a move, starting from the current settings, to first order in the scores."""

    gain: Float[np.ndarray, "units options"]  # if one unit alone takes an option
    std: Float[np.ndarray, "units options"]
    total: Float[np.ndarray, "draws options"]  # if all do


class Problem:
    """Maximise the objective over the settings that are allowed, subject to the guards."""

    def __init__(self, response: Response, data: Dataset, hold_seconds: int | None = None) -> None:
        self.response, self.data, self.spec = response, data, data.spec
        self.allowed, self.objective = (
            Allowed(data.spec, data.log.held_for(hold_seconds)),
            FleetObjective(response, data.spec),
        )
        self.all_guards = list(list_guards(self.objective, data.spec))
        # A guard on a measure that the knobs are not known to move would steer the plan by noise.
        enforced = "guards" not in data.spec.method.without
        self.guards = [each for each in self.all_guards if enforced and response.baselines[each.measure].responds]
        self._first_order: dict[bytes, FirstOrder] = {}

    @cached_property
    def _margins(self) -> tuple[dict[int, np.ndarray], np.ndarray]:
        margins = self.objective.margins(self.objective.gain, self.objective.no_shift)
        return margins, self.response.spillover(self.response.current, margins, ALL)

    def first_order(self, move: Move) -> FirstOrder:
        if (key := move.knobs.tobytes() + move.values.tobytes()) not in self._first_order:
            (margins, spillover), current = self._margins, self.response.current
            alone, parts = self.response.holding(current), []
            count = min(len(move.values), len(move.values) * len(current) // _OPTIONS_AT_ONCE + 1)
            for values in np.array_split(move.values, count):
                some = Move(move.knobs, values)
                rises, gains = alone.rises(current, some, ALL), spilled(self.response, current, some, spillover)
                gains = gains + np.zeros_like(rises[REWARD])  # a reward of 0 has no margins, and so no draws
                gains = sum((margin[..., None] * rises[m] for m, margin in margins.items()), gains)[:, 1:]
                parts.append((gains[..., 0], gains[..., 1:].std(axis=2), gains.sum(axis=0).T))
            self._first_order[key] = FirstOrder(*map(np.hstack, zip(*parts, strict=True)))
        return self._first_order[key]


class Choice(NamedTuple):
    settings: Settings
    reasons: np.ndarray  # for each unit that stays, why
    searched: bool = True  # false for settings that a person gave

    def undo(self, problem: Problem, units: np.ndarray, reason: str) -> "Choice":
        """With these units as they are now, and those tied to them, unless their current values expire."""
        allowed = problem.allowed
        bundle = allowed.bundles(self.settings)
        undone = np.isin(bundle, np.setdiff1d(bundle[units], bundle[allowed.expiring])) & allowed.changed(self.settings)
        return Choice(np.where(undone[:, None], allowed.current, self.settings), np.where(undone, reason, self.reasons))


class Optimiser(Protocol):
    """A frozen dataclass of arrays and JSON values, which is all that storing it takes."""

    @classmethod
    def fit(cls, data: Dataset) -> "Optimiser": ...

    def outside(self, problem: Problem, settings: Settings) -> Bool[np.ndarray, "units knobs"]:
        """The values that it would not have tried, for lack of evidence."""

    def search(self, problem: Problem) -> Choice:
        """Each unit's wish. `repair` then makes the whole plan legal, and holds it to the guards."""
