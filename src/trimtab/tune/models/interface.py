"""What planning and evaluation know of a response model.

A measure is the reward, its weight, or a guardrail. A model predicts the *shift* of each measure's score, which is its
logarithm or a multiple of it. Predictions have a last axis of draws: the estimate first, then plausible alternatives.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.special import ndtri

from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.slicing import Units

MEAN, ALL = slice(0, 1), slice(None)
# No prediction goes beyond these shifts of a logarithm: a fall to nothing, and a rise of twenty times.
_LOG_SHIFTS = (-8, 3)

Settings = Float[np.ndarray, "units knobs"]
Shifts = dict[int, Float[np.ndarray, "units *cases"]]  # by measure
Margins = dict[int, Float[np.ndarray, "units 1"]]  # by measure: what a small rise of each unit's score is worth


def even_normals(draws: int, source: str) -> Float[np.ndarray, " 1+draws"]:
    """0 for the estimate, then values of mean 0 and variance 1, in an order that differs for each source of error."""
    values = ndtri((np.arange(draws) + 0.5) / draws)
    return np.r_[0, np.random.default_rng(list(source.encode())).permutation(values / values.std())].astype(np.float32)


class Histogram(NamedTuple):
    """Where the log has data on one knob."""

    values: Float[np.ndarray, " points"]
    shares: Float[np.ndarray, " points"]  # the part of the log that is nearest to each value

    def move(self, knob: int) -> Move:
        return Move(np.array([knob]), self.values[:, None])


class Move(NamedTuple):
    """Options for some knobs, the same for every unit."""

    knobs: Int[np.ndarray, " moved"]
    values: Float[np.ndarray, "options moved"]


@dataclass(frozen=True)
class HeldOut:
    """Measurements, each beside the prediction of a fit that left it out."""

    quantity: str  # what both are, in words, for an axis
    predicted: Float[np.ndarray, " points"]
    measured: Float[np.ndarray, " points"]


@dataclass(frozen=True)
class Baseline:
    """One measure under the current settings."""

    value: Float[np.ndarray, " units"]  # NaN where a unit never measured it
    weight: Float[np.ndarray, " units"]
    logarithmic: bool
    size: Float[np.ndarray, " units"]  # what a shift of 1 is, unless the score is a logarithm
    responds: bool = True  # whether the log shows that the knobs move it
    error: Float[np.ndarray, "units draws"] | float = 0.0  # of the current score

    def change(self, shift: Float[np.ndarray, "units cases"]) -> Float[np.ndarray, "units cases"]:
        """In the measure's own units."""
        if self.logarithmic:
            # NumPy has no vector code for expm1 on most processors.
            return np.nan_to_num(self.value)[:, None] * (np.exp(np.clip(shift, *_LOG_SHIFTS)) - 1)
        return shift * (self.size * ~np.isnan(self.value))[:, None]


class Response(ABC):
    """A fitted model, brought to the units of one log and to the time for which a plan holds."""

    current: Settings
    baselines: dict[int, Baseline]
    movable: np.ndarray  # for each knob, whether the log shows that it does anything
    notes: list[str]
    links: csr_array | None = None  # a row for each unit, of those whose settings it feels
    identified: bool = True  # false where the effects may be due to something that the log hides
    elasticity: float = 0.0  # of a unit's reward to its weight, where neighbours pass that round
    divisible: bool = False  # whether `take` can give a part of the units

    @abstractmethod
    def shifts(self, settings: Settings, draws: slice) -> Shifts:
        """From the current settings to these."""

    def calibrated(self, shifts: Shifts) -> Shifts:
        """All draws of `shifts`, corrected by data that did not choose the plan. Only evaluation asks for this."""
        return shifts

    def rises(self, settings: Settings, move: Move, draws: slice) -> Shifts:
        """What each option adds to the current values of the move's knobs, while the other knobs are as in `settings`.

        The shape is [units, 1 + options, draws], with the current values first. With links, ask this of `holding`.
        """
        ends = []
        for values in (self.current[:, move.knobs], *move.values):
            moved = settings.copy()
            moved[:, move.knobs] = values
            ends.append(self.shifts(moved, draws))
        return {m: np.stack([end[m] - start for end in ends], axis=1) for m, start in ends[0].items()}

    def holding(self, settings: Settings) -> Response:
        """The response of each unit to its own setting alone, while the others run `settings`."""
        return self

    def take(self, units: Units, draws: slice) -> Response:
        """Of a `holding` response: the same for some units, small enough to send, and to be asked for these draws."""
        return self

    def emission(self, settings: Settings, move: Move | None = None) -> Float[np.ndarray, "units cases channels"]:
        """What each unit's neighbours feel of its setting or, for a move, of the same cases as in `rises`."""
        return np.zeros((len(settings), 1 if move is None else 1 + len(move.values), 0), np.float32)

    def spillover(
        self, settings: Settings, margins: Margins, draws: slice
    ) -> Float[np.ndarray, "units channels draws"]:
        """What a small rise in each unit's emission is worth to the others."""
        return np.zeros((len(settings), 0, 1), np.float32)


class ResponseModel(Protocol):
    """A frozen dataclass of arrays and JSON values, which is all that storing it takes."""

    @classmethod
    def fit(cls, data: Dataset) -> ResponseModel: ...

    @property
    def histograms(self) -> list[Histogram]: ...

    def held_out(self, data: Dataset) -> HeldOut: ...

    def respond(self, data: Dataset, hold_seconds: int | None) -> Response | str:
        """For the units of `data`, which may differ from those of the fit. A text says why nothing was learned."""
