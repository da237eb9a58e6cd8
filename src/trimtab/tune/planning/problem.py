"""What an optimiser is given, and what it gives back."""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.dataset import REWARD, Dataset
from trimtab.tune.models.interface import ALL, Move, Response, Settings
from trimtab.tune.models.panel.unit_days import unit_days
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.guards import enforced, list_guards
from trimtab.tune.planning.objective import FleetObjective, spilled
from trimtab.tune.planning.support import Support

_OPTIONS_AT_ONCE = 200_000  # over all units, so that their draws take little memory


class FirstOrder(NamedTuple):
    """The fleet's gain from a move, starting from the current settings, to first order in the scores."""

    gain: Float[np.ndarray, "units options"]  # if one unit alone takes an option
    std: Float[np.ndarray, "units options"]
    total: Float[np.ndarray, "draws options"]  # if all do
    spillover: Float[np.ndarray, " options"]  # the part of its estimate that units get from each other
    best_gain: float  # if each takes its best open option
    optimism: float  # by how much a draw's own best options look better to it than to the estimate, on average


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
    def _margins(self) -> tuple[dict[int, np.ndarray], np.ndarray]:
        margins = self.objective.margins(self.objective.gain, self.objective.no_shift)
        return margins, self.response.spillover(self.response.current, margins, ALL)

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

    def first_order(self, move: Move) -> FirstOrder:
        if (key := move.knobs.tobytes() + move.values.tobytes()) not in self._first_order:
            self._first_order[key] = self._expand(move)
        return self._first_order[key]

    def _expand(self, move: Move) -> FirstOrder:
        (margins, spillover), current = self._margins, self.response.current
        parts, best, estimate = [], np.zeros(1), np.zeros(1)
        count = min(len(move.values), len(move.values) * len(current) // _OPTIONS_AT_ONCE + 1)
        for some in (Move(move.knobs, values) for values in np.array_split(move.values, count)):
            rises = self.alone.rises(current, some, ALL)
            gains = spilled(self.response, current, some, spillover) + np.zeros_like(rises[REWARD])
            to_others = gains[:, 1:, 0].sum(axis=0)
            gains = sum((margin[..., None] * rises[m] for m, margin in margins.items()), gains)[:, 1:]
            parts.append((gains[..., 0].copy(), gains[..., 1:].std(axis=2), gains.sum(axis=0).T, to_others))
            for option in (gains * (self.open(some) & (self.excess(some) == 0))[..., None]).swapaxes(0, 1):
                estimate, best = np.where(option > best, option[:, :1], estimate), np.maximum(option, best)
        gain, std, total, to_others = map(np.hstack, zip(*parts, strict=True))
        return FirstOrder(gain, std, total, to_others, best[:, 0].sum(), (best - estimate)[:, 1:].sum(axis=0).mean())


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
