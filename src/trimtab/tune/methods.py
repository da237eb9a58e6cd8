"""A method is a response model and an optimiser. Constraints, evaluation and storage are the same for all."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from trimtab.errors import InputError
from trimtab.tune.evaluation.proposal import Evaluator, keep_all
from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.interface import ResponseModel
from trimtab.tune.packing import pack, unpack
from trimtab.tune.planning.problem import Optimiser, PlanProblem
from trimtab.tune.planning.repair import repair
from trimtab.tune.planning.results import Proposal

# Each part is imported when it is first used, so that one method never pays for another's libraries.
_PARTS = {
    "blend": ("models.blend.model", "Blend"),
    "ensemble": ("models.ensemble.model", "Ensemble"),
    "coordinate": ("planning.coordinate_ascent", "CoordinateAscent"),
    "gradient": ("planning.gradient.search", "GradientAscent"),
}
_METHODS = {"default": ("blend", "coordinate"), "paper": ("ensemble", "gradient")}


def _part(name: str) -> Any:
    module, kind = _PARTS[name]
    return getattr(import_module(f"trimtab.tune.{module}"), kind)


def part_names(method: str, model: str | None, optimiser: str | None) -> tuple[str, str]:
    if method not in _METHODS:
        raise InputError(f"There is no method '{method}'. Use {' or '.join(_METHODS)}.")
    return model or _METHODS[method][0], optimiser or _METHODS[method][1]


@dataclass(frozen=True)
class Pipeline:
    """What a method learned from a log."""

    names: tuple[str, str]
    model: ResponseModel
    optimiser: Optimiser

    @classmethod
    def fit(cls, names: tuple[str, str], data: Dataset) -> Pipeline:
        return cls(names, *(_part(name).fit(data) for name in names))

    def propose(self, data: Dataset, hold_seconds: int | None) -> Proposal:
        """Settings for the units of `data`, which may differ from those of the fit."""
        response = self.model.respond(data, hold_seconds)
        if isinstance(response, str):
            return keep_all(self.model, data, response, hold_seconds)
        problem = PlanProblem(response, data, hold_seconds, self.optimiser.support)
        return Evaluator(self.model, problem).chosen(repair(problem, self.optimiser.search(problem)))

    def evaluator(self, data: Dataset, hold_seconds: int | None) -> Evaluator:
        """Of settings that a person gives."""
        response = self.model.respond(data, hold_seconds)
        if isinstance(response, str):
            raise InputError(f"The model cannot score settings. {response}")
        return Evaluator(self.model, PlanProblem(response, data, hold_seconds, self.optimiser.support))

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays: dict[str, np.ndarray] = {}
        return pack(self, arrays), arrays

    @classmethod
    def from_archive(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Pipeline:
        model, optimiser = meta["names"]
        parts = unpack(_part(model), meta["model"], arrays), unpack(_part(optimiser), meta["optimiser"], arrays)
        return cls((model, optimiser), *parts)
