"""The guardrails of a spec, as constraints on a plan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, eye_array, vstack

from trimtab.tune.models.dataset import FIRST_GUARDRAIL, SERVED
from trimtab.tune.models.interface import Shifts
from trimtab.tune.planning.objective import TINY, FleetObjective
from trimtab.tune.spec.schema import Spec

# Standard errors that are added to a predicted worsening. The fleet and every limit hold with 95% confidence. Among
# thousands of units some always look bad by chance, so a local tolerance binds only where a breach is credible.
CONFIDENT, CREDIBLE_BREACH = 1.65, -2.0
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Guard:
    """Summed over each row of `scope`, a measure's worsening may be at most `allowance`."""

    name: str
    objective: FleetObjective
    measure: int
    scope: csr_array
    allowance: Float[np.ndarray, " rows"]
    size: Float[np.ndarray, " rows"]  # what the worsening is a part of
    z_score: Float[np.ndarray, " rows"] | float
    separable: bool  # each row is one unit
    weighted: bool = True  # false for a limit on each unit's own level

    def worsening(self, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        return self.objective.worsening(self.measure, self.weighted, shifts)

    def excess(self, shifts: Shifts) -> Float[np.ndarray, " rows"]:
        """How far each row is past its allowance. `shifts` holds all draws."""
        worse = self.scope @ self.worsening(shifts)
        return worse[:, 0] + self.z_score * worse[:, 1:].std(axis=1) - self.allowance - _ROUNDING * self.size


def list_guards(objective: FleetObjective, spec: Spec) -> Iterator[Guard]:
    """For every guardrail that the model predicts, and for the reward's weight."""
    units, links = len(objective.known), objective.response.links
    alone, fleet = eye_array(units, format="csr"), csr_array(np.ones((1, units)))

    def relative(name: str, measure: int, tolerance: float, fleet_z: float) -> Iterator[Guard]:
        sizes = objective.weight[measure] * np.abs(objective.today[measure])
        scopes = [(fleet, np.array([fleet_z])), (alone, np.full(units, CREDIBLE_BREACH))]
        if links is not None:
            scopes = [(vstack([fleet, (alone + links) > 0], "csr"), np.concatenate([z for _, z in scopes]))]
        for scope, z_score in scopes:
            size = np.maximum(scope @ sizes, TINY)
            yield Guard(name, objective, measure, scope, tolerance * size, size, z_score, scope is alone)

    if SERVED in objective.baselines and spec.served_tolerance < 1:
        # With neighbours, `Multipliers` allows for the error in how many users they pick up.
        z_score = CONFIDENT if links is None else 0.0
        yield from relative(f"the {spec.reward.weight} served", SERVED, spec.served_tolerance, z_score)
    for measure, (name, rail) in enumerate(spec.guardrails.items(), FIRST_GUARDRAIL):
        if measure not in objective.baselines:
            continue
        if rail.limit is not None:
            today = objective.today[measure]
            room, size = np.maximum(rail.sign * (today - rail.limit), 0), np.maximum(np.abs(today), abs(rail.limit))
            yield Guard(name, objective, measure, alone, room, np.maximum(size, TINY), CONFIDENT, True, weighted=False)
        if rail.is_relative:
            yield from relative(name, measure, rail.tolerance, CONFIDENT)


def enforced(guards: list[Guard]) -> Iterator[Guard]:
    """Where the knobs are not known to move a measure, a margin for error would steer the plan by noise.

    Its expected worsening is still held to the tolerance: a log too short to prove harm may well suggest it.
    """
    for guard in guards:
        if guard.objective.baselines[guard.measure].responds:
            yield guard
        elif guard.weighted:
            yield replace(guard, z_score=np.minimum(guard.z_score, 0))
