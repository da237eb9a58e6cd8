"""The default's optimiser: from a rule, block coordinate ascent on the Lagrangian, inside the data."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.dataset import REWARD, Dataset
from trimtab.tune.models.interface import ALL, MEAN, Settings, Shifts
from trimtab.tune.models.panel.unit_days import group_mean, unit_days
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.planning.first_order import FirstOrder
from trimtab.tune.planning.moves import Coordinate, list_coordinates
from trimtab.tune.planning.multipliers import Multipliers
from trimtab.tune.planning.problem import Choice, PlanProblem
from trimtab.tune.planning.rule import follow_rule
from trimtab.tune.planning.support import Support
from trimtab.tune.planning.sweep import Constraints, Penalty, Position, Sweep
from trimtab.tune.spec.knobs import nearest

_SWEEPS = 5
_SETTLING = 3  # from this sweep on multipliers only rise, so that the last plan is within the guards
_SETTLED = 0.02  # the part of the values that may still move in the last sweep
# Standard errors taken off each knob's gain. More are taken with neighbours, where gains are shrunk too little (see
# `selection_bias`), and where the reward can collapse, so that errors are far worse downward than upward.
_Z_SCORE, _WARY_Z_SCORE = 0.25, 0.9
# A unit's change needs odds of over two to one on a gain, and under one chance in twelve of a loss of 5%.
_LIKELY, _UNLIKELY, _HARM = 0.5, 1.4, 0.05
# Each changed knob must earn its share of min_gain, and this multiple of it where a change also disturbs other units.
_FEE_WITH_NEIGHBOURS = 1.25
# Where few units have gone, a cliff may be unseen. So a move that passes the support's radius by a tenth must gain
# a tenth of the unit's reward more.
_RISK_BEYOND = 1.0


@dataclass(frozen=True)
class CoordinateAscent:
    support: Support

    @classmethod
    def fit(cls, data: Dataset) -> CoordinateAscent:
        return cls(Support.fit(data.derive(unit_days), data.spec.space))

    def search(self, problem: PlanProblem) -> Choice:
        reasons = np.full(len(problem.allowed.current), "no setting that the log supports is credibly better", object)
        if not (coordinates := list_coordinates(problem, self.support.histograms)):
            return Choice(problem.allowed.current.copy(), reasons)
        if problem.allowed.max_knobs and len(coordinates) > 1:
            coordinates = _best_knobs(problem, coordinates, problem.allowed.max_knobs)
        settings, relief = _ascend(problem, coordinates)
        return _credible(problem, Choice(settings, reasons), relief)


def _made_legal(allowed: Allowed) -> Settings:
    """The current settings, with each value that a changed unit could not keep moved to the nearest that it can."""
    settings = np.clip(allowed.current, allowed.low, allowed.high)
    for knob, levels in enumerate(allowed.space.levels):
        if levels is not None:
            settings[:, knob] = nearest(levels, np.nan_to_num(settings[:, knob]))
    return np.where(allowed.pinned[:, None], allowed.current, settings)


def _cost(
    problem: PlanProblem, coordinate: Coordinate, linear: FirstOrder, start: Settings
) -> Float[np.ndarray, "units 1+options"]:
    """What an option must gain to be worth its change and its risk. It is infinite where the option is closed."""
    method, current, (knobs, values) = problem.spec.method, problem.allowed.current, coordinate.move
    plain = problem.response.links is None and problem.response.baselines[REWARD].logarithmic
    z_score = _Z_SCORE if plain else _WARY_Z_SCORE
    changes = sum(current[:, knob, None] != column for knob, column in zip(knobs, values.T, strict=True))
    fee = (
        problem.objective.baseline_reward[:, None]
        * method.min_gain
        * (1 / current.shape[1] if problem.response.links is None else _FEE_WITH_NEIGHBOURS)
    )
    cost = fee * changes + method.caution * z_score * linear.std
    cost += _RISK_BEYOND * problem.objective.baseline_reward[:, None] * problem.excess(coordinate.move)
    may_stay = (start[:, knobs] == current[:, knobs]).all(axis=1) | ~coordinate.open.any(axis=1)
    return np.column_stack([np.where(may_stay, 0, np.inf), np.where(coordinate.open, cost, np.inf)]).astype(np.float32)


def _best_knobs(problem: PlanProblem, coordinates: list[Coordinate], most: int) -> list[Coordinate]:
    """Each unit may move only so many knobs: those that gain most alone."""
    now, constraints, worth = problem.allowed.current, Constraints.of(problem), []
    for each, linear in zip(coordinates, problem.first_order([each.move for each in coordinates]), strict=True):
        cost = _cost(problem, each, linear, now) + constraints(now, now, each.move)
        worth.append((linear.gain - cost[:, 1:]).max(axis=1))
    best = np.argsort(np.argsort(-np.array(worth), axis=0, kind="stable"), axis=0) < most
    return [replace(each, open=each.open & units[:, None]) for each, units in zip(coordinates, best, strict=True)]


def _ascend(problem: PlanProblem, coordinates: list[Coordinate]) -> tuple[Settings, Float[np.ndarray, " units"]]:
    """The settings, and what each unit earns by easing the constraints for others."""
    response, objective, start = problem.response, problem.objective, _made_legal(problem.allowed)
    coupling = [guard for guard in problem.guards if not guard.separable]
    penalties = {guard: Penalty(guard) for guard in problem.guards if guard.separable}
    multipliers, linears = (
        Multipliers(problem, coupling, coordinates),
        problem.first_order([each.move for each in coordinates]),
    )
    sweep = Sweep(
        objective,
        coordinates,
        start,
        [_cost(problem, *each, start) for each in zip(coordinates, linears, strict=True)],
        [(guard.measure, guard.weighted) for guard in coupling],
        list(penalties.values()),
        Constraints.of(problem),
        multipliers.shed,
    )
    settings, chosen, spillover = start.copy(), follow_rule(problem, coordinates, start), None
    for each, ruled in zip(coordinates, chosen, strict=True):
        settings[:, each.move.knobs] = each.values(ruled, start)
    shifts = response.shifts(settings, MEAN) if np.any(chosen) else objective.no_shift
    options: Shifts = {}
    for number in range(_SWEEPS):
        margins = (objective.margins(value, shifts) for value in sweep.values)
        latest = np.dstack(
            problem.run([partial(response.spillover, settings, each, MEAN) for each in margins], near=True)
        )
        # Neighbours move at once, and would chase each other without this damping.
        before, spillover = settings, latest if spillover is None else (spillover + latest) / 2
        position = Position(settings, chosen, shifts, spillover, options)
        settings, chosen, tables, options = sweep.over(problem, position, multipliers.by_unit)
        drawn = response.shifts(settings, ALL if problem.guards else MEAN)
        shifts, prices = {m: shift[:, MEAN] for m, shift in drawn.items()}, multipliers.point
        broken = sum(penalty.update(guard, drawn) for guard, penalty in penalties.items())
        broken += multipliers.update(tables, chosen, [guard.excess(drawn) for guard in coupling], number < _SETTLING)
        moving = sweep.coupled and differs(settings, before).mean() > _SETTLED
        if not (broken or moving) and np.allclose(prices, multipliers.point, rtol=_SETTLED):
            break
    relief = np.zeros(len(start))
    for index, (each, table) in enumerate(zip(coordinates, tables, strict=True)):
        best = multipliers.choose(index, table)
        settings[:, each.move.knobs] = each.values(best, start)
        relief -= multipliers.by_unit.cost(index, table)[np.arange(len(start)), best]
    return settings, relief.clip(0)


def _credible(problem: PlanProblem, choice: Choice, relief: Float[np.ndarray, " units"]) -> Choice:
    """Without the changes whose gain is small, or within the noise."""
    objective, method, settings = problem.objective, problem.spec.method, choice.settings
    gain = objective.contribution(objective.gain, settings, problem.response.shifts(settings, ALL), ALL)
    bundle, reward = problem.allowed.bundles(settings), objective.baseline_reward
    gain = group_mean((gain + relief[:, None]) / reward[:, None], bundle, bundle.max() + 1, reward)[bundle]
    std = method.caution * gain[:, 1:].std(axis=1)
    small, doubtful = gain[:, 0] < method.min_gain, gain[:, 0] < np.maximum(_LIKELY * std, _UNLIKELY * std - _HARM)
    choice = choice.undo(problem, small, f"its best change gains less than min_gain ({method.min_gain:.1%})")
    return choice.undo(problem, doubtful, "its best change is within the noise of the log")
