"""The paper's optimiser: ascent from a policy's samples or from random starts, or the policy alone."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.dataset import REWARD, Dataset
from trimtab.tune.models.ensemble.contexts import Encoder
from trimtab.tune.models.ensemble.encoded import objective, shares
from trimtab.tune.models.ensemble.grid import KnobGrid
from trimtab.tune.models.ensemble.model import EnsembleResponse
from trimtab.tune.models.interface import ALL, Settings, Shifts
from trimtab.tune.planning.gradient.ascent import ascend, ascend_by_differences
from trimtab.tune.planning.gradient.policy import Policy, draw
from trimtab.tune.planning.problem import Choice, PlanProblem

_SWEEPS = 3  # over the unordered knobs, each followed by another ascent
_LEAST_LEAD = 1e-6  # of a score; less is rounding noise


class Incumbents:
    """The best legal setting so far for each unit, at first its current one. Settings are scored after rounding."""

    def __init__(self, problem: PlanProblem, grid: KnobGrid) -> None:
        self.problem, self.grid, allowed, now = problem, grid, problem.allowed, problem.allowed.current
        held = ~problem.response.movable & (allowed.low <= now) & (now <= allowed.high) & allowed.space.is_listed(now)
        held |= ~problem.objective.known[:, None]
        self.limits = np.where(held, now, allowed.low), np.where(held, now, allowed.high)
        self.alone, self.best = problem.response.holding(now), now.copy()
        self.score = self._score(self.alone.shifts(now, ALL))
        self.guarded = np.zeros(len(now), bool)  # whether a guardrail turned a better setting down

    def _score(self, shifts: Shifts) -> Float[np.ndarray, " units"]:
        draws = shifts[REWARD][:, 1:] + self.problem.response.baselines[REWARD].error
        return np.array(objective(self.problem.objective.sign[REWARD] * draws, self.problem.spec.method.beta))

    def enter(self, candidates: Float[np.ndarray, "candidates units knobs"], forced: bool = False) -> bool:
        """Take each unit's best of these legal settings if it is better, or `forced`. Say whether any was."""
        improved = False
        for settings in candidates:
            shifts = self.alone.shifts(settings, ALL)
            score = self._score(shifts)
            better = ((self.limits[0] <= settings) & (settings <= self.limits[1])).all(axis=1)
            better &= forced or score > self.score + _LEAST_LEAD
            for guard in (guard for guard in self.problem.guards if guard.separable):
                broken = (guard.excess(shifts) > 0) | (guard.worsening(shifts)[:, 0] > guard.allowance)
                self.guarded |= better & broken
                better &= ~broken
            self.best[better], self.score[better] = settings[better], score[better]
            improved |= bool(better.any())
        return improved

    def rounded(self, settings: Float[np.ndarray, "*batch units knobs"]) -> Float[np.ndarray, "*batch units knobs"]:
        return self.problem.allowed.round(np.clip(settings, *self.limits))

    def try_choices(self) -> bool:
        """Unordered knobs have no gradient, so each choice is tried, a knob at a time."""
        improved = False
        for knob in np.flatnonzero(self.grid.unordered):
            for choice in self.grid.marks[knob]:
                improved |= self.enter(
                    self.rounded(np.where(np.arange(len(self.grid.marks)) == knob, choice, self.best))[None]
                )
        return improved

    def climb(self, starts: Float[np.ndarray, "starts units knobs"]) -> None:
        """Ascend in the ordered knobs, with each start's choices held."""
        grid, held, data = self.grid, self.grid.unordered, self.problem.data
        low, high = (grid.encode(np.where(held, starts, limit) if held.any() else limit) for limit in self.limits)
        if isinstance(self.alone, EnsembleResponse):
            optima = ascend(self.alone.units, grid.encode(starts), low, high, data.spec.method, data.executor)
        else:
            optima = ascend_by_differences(self._value, grid.encode(starts), low, high, data.spec.method)
        found = grid.decode(optima.position)
        self.enter(self.rounded(found))
        if self.guarded.any():
            # The ascent is blind to guardrails, but part of the way to its optimum may hold them.
            top, now = found[optima.value.argmax(axis=0), np.arange(len(self.best))], self.problem.allowed.current
            self.enter(self.rounded(np.stack([np.where(held, now, now + part * (top - now)) for part in (0.5, 0.25)])))

    def _value(self, positions: Float[np.ndarray, "units positions"]) -> Float[np.ndarray, " units"]:
        return self._score(self.alone.shifts(self.grid.decode(positions), ALL))


@dataclass(frozen=True)
class GradientAscent:
    encoder: Encoder
    policy: Policy

    @classmethod
    def fit(cls, data: Dataset) -> GradientAscent:
        # Optax is slow to import, and a recommendation needs none of it.
        from trimtab.tune.models.ensemble.study import Study
        from trimtab.tune.planning.gradient.policy_gradient import learn_policy, logging_policy

        study = data.derive(Study.of)
        return cls(study.encoder, learn_policy(study, logging_policy(study)))

    @property
    def support(self) -> None:
        return None

    def search(self, problem: PlanProblem) -> Choice:
        incumbents = Incumbents(problem, self.encoder.grid)
        if problem.response.movable.any():
            self._improve(problem, incumbents)
        reasons = "better settings would break a guardrail", "no setting is predicted to be better"
        return Choice(incumbents.best, np.where(incumbents.guarded, *reasons).astype(object))

    def _starts(
        self, problem: PlanProblem, limits: tuple[Settings, Settings]
    ) -> Float[np.ndarray, "starts units knobs"]:
        method, grid, rng = problem.spec.method, self.encoder.grid, np.random.default_rng(problem.data.seed)
        if method.search == "random":
            low, high = (np.broadcast_to(np.nan_to_num(end), (method.starts, *end.shape)) for end in limits)
            return grid.uniform(low, high, rng)
        response = problem.response
        ahead = response.ahead if isinstance(response, EnsembleResponse) else self.encoder.ahead(problem.data, None)
        context = (ahead.context.flat() * shares(ahead.weight)[..., None]).sum(axis=1)
        if method.search == "policy":
            return draw(self.policy, grid, context, limits, 1, None)
        return draw(self.policy, grid, context, limits, method.starts, rng)

    def _improve(self, problem: PlanProblem, incumbents: Incumbents) -> None:
        limits = incumbents.limits
        if problem.spec.method.search == "policy":
            incumbents.enter(incumbents.rounded(self._starts(problem, limits)), forced=True)
        elif (profiles := problem.spec.space.profiles) is not None:
            incumbents.enter(np.broadcast_to(profiles[:, None], (len(profiles), *incumbents.best.shape)))
        else:
            incumbents.climb(np.clip(self._starts(problem, limits), *limits))
            for _ in range(_SWEEPS):
                if not incumbents.try_choices():
                    break
                incumbents.climb(incumbents.rounded(incumbents.best)[None].clip(*limits))
