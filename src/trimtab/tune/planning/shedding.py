"""How many of the users that a unit gives up are lost to the fleet.

A log shows well how many users a cell gives up or draws, and poorly how many of those its neighbours pick up or lose. A
plan would pay for users that one knob truly sheds with users that another only seems to add. So each knob's net loss
over the fleet counts towards `served_tolerance`, and no knob's net gain does.

What the log leaves open is settled by the distance between sites. Where they are far apart, the users that a cell gives
up may have no other cell, while those that it draws mostly had one.
"""

from functools import partial

import numpy as np
from jaxtyping import Float

from trimtab.tune.data.places import sparsities
from trimtab.tune.models.dataset import SERVED
from trimtab.tune.models.interface import ALL, MEAN, Move, Response, Shifts
from trimtab.tune.models.slicing import Units, cut
from trimtab.tune.planning.moves import Coordinate
from trimtab.tune.planning.objective import spilled
from trimtab.tune.planning.problem import PlanProblem

# Users that are picked up spread over about a dozen cells, so their sum is that much noisier than the cell's own count.
_PICK_UP_NOISE = np.sqrt(12)
_OPTIONS = 4  # of a coordinate, which are enough for its one rate
_MOST_RATE = 2  # over 1, since a short log also shrinks what the unit itself is predicted to give up
_UNSEEN = 0.25  # the part of the picked-up users that a model misses, as they go to many cells in small numbers


class Shedding:
    """The weight that each option loses for the fleet, since the log's `origin` or else from now."""

    def __init__(self, problem: PlanProblem, coordinates: list[Coordinate]) -> None:
        response, baseline, log = problem.response, problem.objective.baselines[SERVED], problem.data.log
        margin = (np.nan_to_num(baseline.value) if baseline.logarithmic else baseline.size)[:, None].astype(np.float32)
        sparsity = sparsities(log.facts)[:, None].astype(np.float32)
        shown, possible = _loss_rates(problem, coordinates, margin)
        self._rates = [margin * np.maximum(each, sparsity * most) for each, most in zip(shown, possible, strict=True)]
        self._credit = 1 - sparsity
        self._so_far = [np.zeros_like(margin)] * len(coordinates)
        if log.origin is not None:
            alone, knobs = problem.alone, np.arange(log.origin.shape[1])
            backs = (np.where(np.isin(knobs, each.move.knobs), log.origin, response.current) for each in coordinates)
            self._so_far = [-alone.shifts(back, MEAN)[SERVED] for back in backs]

    def take(self, units: Units) -> Shedding:
        return cut(self, units, "_rates", "_credit", "_so_far")

    def __call__(self, coordinate: int, rises: Shifts) -> Float[np.ndarray, "units 1+options"]:
        """To first order, since a cell can draw only the users that are there."""
        shift = self._so_far[coordinate] + rises[SERVED][..., 0]
        return -self._rates[coordinate] * np.where(shift > 0, self._credit * shift, shift)


def _loss_rates(
    problem: PlanProblem, coordinates: list[Coordinate], margin: Float[np.ndarray, "units 1"]
) -> Float[np.ndarray, "2 coordinates"]:
    """The regression of the fleet's change on the moving unit's own: as much as the log shows, and as it may be."""
    spillover, moves, rates = problem.response.spillover(problem.response.current, {SERVED: margin}, ALL), [], []
    for knobs, values in (each.move for each in coordinates):
        moves.append(Move(knobs, values[np.unique(np.linspace(0, len(values) - 1, _OPTIONS).round().astype(int))]))
    tasks = [
        partial(_moments, problem.alone.take(units, ALL), moves, margin[units], spillover[units])
        for units in problem.parts
    ]
    for own, others in np.sum(problem.run(tasks), axis=0):
        size = max(float(own[0]), 1e-30)
        lost = 1 + others / size
        std = max(lost[1:].std(), _PICK_UP_NOISE * own[1:].std() / size)
        rates.append((lost[0] - 2 * std - _UNSEEN, lost[0].clip(0) + std))
    return np.clip(rates, 0, [1, _MOST_RATE]).T.astype(np.float32)


def _moments(
    alone: Response, moves: list[Move], margin: np.ndarray, spillover: np.ndarray
) -> Float[np.ndarray, "moves 2 draws"]:
    """Sums of a unit's estimated change times each draw of that change, and of the others' change."""
    sums, spillover = [], np.ascontiguousarray(spillover)
    for move in moves:
        drawn = margin[..., None] * alone.rises(alone.current, move, ALL)[SERVED][:, 1:]
        own, others = drawn[..., 0], spilled(alone, alone.current, move, spillover)[:, 1:]
        sums.append([np.tensordot(own, each) for each in (drawn, others)])
    return np.array(sums)
