"""A rule from a unit's context to its setting, from which the search starts.

One knob at a time cannot follow a ridge, such as a lower `alpha` with a higher `p0`, nor find what pays only if all
neighbours do it. A rule moves all knobs of all units together. It is linear in the context, and is trained through the
model by a natural policy gradient: each unit tries a random step from the rule, and the opposite one.
"""

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.interface import Settings
from trimtab.tune.models.panel.basis import knob_bases
from trimtab.tune.models.panel.context import PLAIN, fit_context
from trimtab.tune.models.panel.unit_days import unit_days
from trimtab.tune.planning.moves import Coordinate
from trimtab.tune.planning.problem import PlanProblem

_TRIALS, _FEWEST_STEPS, _MOST_STEPS = 100_000, 18, 150  # a step is one trial in every unit
_HELD_STEPS = 6  # for which the neighbours' settings are taken as fixed
# In parts of a knob's range: the random steps at first and at last, and the rule's whole way if it never turns.
_SPREADS, _JOURNEY = (0.3, 0.12), 2.0
_LEAST_SPREAD = 0.4  # of the gap between two options, or a knob with few would never try another
_MOMENTUM, _RIDGE = 0.7, 0.1

Positions = Float[np.ndarray, "units ruled"]  # from 0 at a knob's first option to 1 at its last


class _Menu:
    """Turns positions into the options that are open to each unit."""

    def __init__(self, coordinates: list[Coordinate], start: Settings) -> None:
        self.coordinates, self.start, self._nearest = coordinates, start, []
        self.gaps = np.array([max(len(each.move.values) - 1, 1) for each in coordinates])
        for each in coordinates:
            below = np.maximum.accumulate(each.open * np.arange(1, each.open.shape[1] + 1), axis=1)
            lowest = (each.open.argmax(axis=1) + 1) * each.open.any(axis=1)
            self._nearest.append(np.where(below > 0, below, lowest[:, None]))

    def options(self, positions: Positions) -> list[Int[np.ndarray, " units"]]:
        places, units = np.rint(positions.clip(0, 1) * self.gaps).astype(int), np.arange(len(positions))
        return [
            each[units, place.clip(max=each.shape[1] - 1)] for each, place in zip(self._nearest, places.T, strict=True)
        ]

    def settings(self, positions: Positions) -> Settings:
        settings = self.start.copy()
        for each, chosen in zip(self.coordinates, self.options(positions), strict=True):
            settings[:, each.move.knobs] = each.values(chosen, self.start)
        return settings

    def mean_position(self) -> Float[np.ndarray, " ruled"]:
        moves = (each.move for each in self.coordinates)
        places = [np.searchsorted(values[:, 0], self.start[:, knobs[0]]).mean() for knobs, values in moves]
        return np.clip(places / self.gaps, 0, 1)


def _context(data: Dataset) -> Float[np.ndarray, "units facts"]:
    """1, then standard scores of the static facts and of the mean counters."""
    days = data.derive(unit_days)
    bases = knob_bases(days.settings, data.spec.space)
    context = fit_context(data.log, days, bases, data.spec.static, measured=True)
    return context(data.log, days, bases)[:, context.kind <= PLAIN]


def _train(problem: PlanProblem, menu: _Menu) -> Positions:
    context, rng, reward = (
        _context(problem.data),
        np.random.default_rng(problem.data.seed),
        problem.objective.baseline_reward,
    )
    fisher = (context.T * reward) @ context / reward.sum() + _RIDGE * np.eye(context.shape[1])
    positions = np.tile(menu.mean_position(), (len(context), 1))
    steps = int(np.clip(_TRIALS // len(context), _FEWEST_STEPS, _MOST_STEPS))
    rates = np.minimum(1, np.linspace(2, 0, steps, endpoint=False))
    velocity, square = np.zeros_like(positions), np.zeros(len(menu.gaps))
    for step, spread in enumerate(np.geomspace(*_SPREADS, steps)):
        if step % _HELD_STEPS == 0:
            worth = problem.unilateral(menu.settings(positions), near=True)
        noise = rng.standard_normal(positions.shape) * np.maximum(spread, _LEAST_SPREAD / menu.gaps)
        inside = positions.clip(0, 1)
        ahead, behind = worth([menu.settings(inside + noise), menu.settings(inside - noise)])
        pull = (ahead - behind)[:, None] * noise
        pull[pull * (positions - inside) > 0] = 0  # a unit that is past an end gains nothing by going farther
        slope = context @ np.linalg.solve(fisher, context.T @ pull)
        velocity += (1 - _MOMENTUM) * (slope - velocity)
        square += ((slope**2).mean(axis=0) - square) / min(step + 1, 10)
        positions += (
            _JOURNEY * np.sqrt(steps / _FEWEST_STEPS) * rates[step] / rates.sum() * velocity / np.sqrt(square + 1e-300)
        )
    return positions


def follow_rule(
    problem: PlanProblem, coordinates: list[Coordinate], start: Settings
) -> list[Int[np.ndarray, " units"]]:
    """Each unit's option on each coordinate, where 0 is to stay. The rule sets ordered knobs that no units share."""
    chosen, unordered = [np.zeros(len(start), int)] * len(coordinates), problem.spec.space.unordered
    ruled = [at for at, each in enumerate(coordinates) if each.group is None and not unordered[each.move.knobs[0]]]
    if len(ruled) > 1 and "rule" not in problem.spec.method.without:
        positions = _train(problem, menu := _Menu([coordinates[at] for at in ruled], start))
        permitted = problem.allowed.permits(menu.settings(positions))
        for at, options in zip(ruled, menu.options(positions), strict=True):
            chosen[at] = options * permitted
    return chosen
