"""What shifts of the units' scores are worth to the whole fleet."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.contraction import contract
from trimtab.tune.models.dataset import FIRST_GUARDRAIL, REWARD, SERVED
from trimtab.tune.models.interface import MEAN, Margins, Move, Response, Settings, Shifts
from trimtab.tune.models.slicing import Units, cut
from trimtab.tune.spec.schema import Spec

Value = Callable[[Shifts], Float[np.ndarray, "units cases"]]  # each unit's part of something that adds up
TINY = 1e-300
_FEW_DRAWS = 8
_STEP = 1e-4  # of a score, for a derivative
# A unit that has collapsed can gain, and that gain is given as a part of this much of its usual size.
_LEAST_BASELINE = 0.05
# A loss counts this many times more, and a gain within a unit's usual error may turn out to be one.
_LOSS_AVERSION, _NEARLY_LOSS = 3, 0.04


class FleetObjective:
    """Each measure's weighted mean over the fleet. Positive is better for either goal."""

    def __init__(self, response: Response, spec: Spec) -> None:
        self.response, self.baselines = response, response.baselines
        rails = dict(enumerate(spec.guardrails.values(), FIRST_GUARDRAIL))
        self.sign = {REWARD: spec.reward.sign, SERVED: 1} | {m: rail.sign for m, rail in rails.items()}
        self.today = {m: np.nan_to_num(each.value) for m, each in self.baselines.items()}
        self.weight = {m: each.weight * ~np.isnan(each.value) for m, each in self.baselines.items()}
        # With neighbours, the users that a cell hands over are followed to where they go, as a trial does.
        self.follows: set[int] = set()
        if response.links is not None and SERVED in self.baselines:
            self.follows = {REWARD, *(m for m, rail in rails.items() if rail.weight == spec.reward.weight)}
        for measure in self.follows & self.weight.keys():
            self.weight[measure] = self.today[SERVED] * (self.weight[measure] > 0)
        reward = self.baselines[REWARD]
        self.known = ~np.isnan(reward.value)
        floor = 0 if reward.logarithmic else _LEAST_BASELINE * reward.size
        self.own_size = np.maximum(np.abs(self.today[REWARD]), np.maximum(floor, TINY))
        weighted = self.weight[REWARD] * self.own_size
        self.baseline_reward = np.maximum(weighted, 1e-12 * (weighted.mean() or 1.0))
        self._fleet_mean = {m: self.weight[m] @ self.today[m] / max(self.weight[m].sum(), TINY) for m in self.baselines}
        self.linked = response.links is not None
        self.no_shift = {measure: np.zeros((len(weighted), 1), np.float32) for measure in self.baselines}

    def take(self, units: Units, alone: Response) -> FleetObjective:
        """For some units, whose own response is `alone`. Totals over the fleet are not to be asked of it."""
        baselines = {m: cut(each, units, "value", "weight", "size", "error") for m, each in self.baselines.items()}
        by_unit = "today", "weight", "known", "own_size", "baseline_reward", "no_shift"
        return cut(self, units, *by_unit, baselines=baselines, response=alone)

    def change(self, measure: int, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        return self.baselines[measure].change(shifts[measure])

    def improvement(self, measure: int, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        """Each unit's part in the improvement of a measure's weighted total."""
        change, weight, today = self.change(measure, shifts), self.weight[measure], self.today[measure]
        total = weight[:, None] * change
        if measure in self.follows:
            above = (today - self._fleet_mean[measure])[:, None] + change
            total += self.change(SERVED, shifts) * above * (weight[:, None] > 0)
        return self.sign[measure] * total

    def worsening(self, measure: int, weighted: bool, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        """What a guard limits: each unit's part of the measure's total or, if not `weighted`, its own level."""
        if measure == SERVED and self.linked and self.baselines[SERVED].logarithmic:
            # A cell can draw only the users that are there, so a rise counts as no more than its logarithm.
            change = self.change(SERVED, shifts)
            return -np.where(change > 0, self.today[SERVED][:, None] * shifts[SERVED], change)
        return -(self.improvement(measure, shifts) if weighted else self.sign[measure] * self.change(measure, shifts))

    def gain(self, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        return self.improvement(REWARD, shifts)

    def own_gain(self, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        """The relative improvement of each unit's own reward."""
        return self.sign[REWARD] * self.change(REWARD, shifts) / self.own_size[:, None]

    def loss_averse_gain(self, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        """With a unit's own loss counted several times. Many plans gain about as much, and this picks a gentle one."""
        own = self.own_gain(shifts)
        loss = (np.sqrt(own**2 + _NEARLY_LOSS**2) - _NEARLY_LOSS - own) / 2
        return self.gain(shifts) - _LOSS_AVERSION * self.baseline_reward[:, None] * loss

    def total(self, measure: int) -> float:
        """The size of today's weighted total."""
        weight = self.weight[measure]
        return float(abs(weight @ self.today[measure]) or self.baselines[measure].size @ weight or 1.0)

    def fleet_improvement(self, measure: int, shifts: Shifts) -> Float[np.ndarray, " cases"]:
        """As a part of today's weighted mean."""
        served = 1 + self.fleet_improvement(SERVED, shifts) if measure in self.follows else 1
        return self.improvement(measure, shifts).sum(axis=0) / (self.total(measure) * served)

    def margins(self, value: Value, shifts: Shifts) -> Margins:
        """The derivative of `value` by each score."""
        mean = {measure: shift[:, MEAN].astype(float) for measure, shift in shifts.items()}
        now = value(mean)
        margins = {m: ((value(mean | {m: mean[m] + _STEP}) - now) / _STEP).astype(np.float32) for m in mean}
        return {measure: margin for measure, margin in margins.items() if margin.any()}

    def unilateral(self, cases: list[Settings], spillover: np.ndarray) -> Float[np.ndarray, "units cases"]:
        """With a held response: each unit's own gain, and what its emission is worth to the others."""
        alone = self.response
        return np.hstack(
            [self.gain(alone.shifts(own, MEAN)) + (alone.emission(own) @ spillover)[:, 0] for own in cases]
        )

    def contribution(
        self, value: Value, settings: Settings, shifts: Shifts, draws: slice
    ) -> Float[np.ndarray, "units draws"]:
        """What the fleet's total of `value` would lose if each unit alone stayed as it is."""
        response = self.response
        shifts = {measure: shift[:, draws] for measure, shift in shifts.items()}
        if response.links is None:
            return value(shifts)
        spillover = response.spillover(settings, self.margins(value, shifts), draws)
        emitted = response.emission(settings) - response.emission(response.current)
        staying = response.holding(settings).shifts(response.current, draws)
        return value(shifts) - value(staying) + (emitted @ spillover)[:, 0]


def spilled(
    response: Response, settings: Settings, move: Move, spillover: Float[np.ndarray, "units channels draws"]
) -> Float[np.ndarray, "units 1+options draws"]:
    """What the others gain if a unit takes each option in place of its current values, which come first."""
    emitted = response.emission(settings, move)
    if spillover.shape[2] > _FEW_DRAWS:
        worth = emitted @ spillover
    else:  # a product for each unit would be too small for BLAS
        worth = contract("xcu,dxu->cdu", emitted.T, np.ascontiguousarray(spillover.T)).transpose(2, 0, 1)
    return worth - worth[:, :1]
