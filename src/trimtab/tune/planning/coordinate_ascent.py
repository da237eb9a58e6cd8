"""The default's optimiser: from a rule, block coordinate ascent on the Lagrangian, inside the data."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.dataset import REWARD, Dataset
from trimtab.tune.models.interface import ALL, MEAN, Move, Settings, Shifts
from trimtab.tune.models.panel.unit_days import group_mean, unit_days
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.planning.guards import Guard
from trimtab.tune.planning.moves import Coordinate, list_coordinates
from trimtab.tune.planning.multipliers import Multipliers, OptionTable
from trimtab.tune.planning.objective import spilled
from trimtab.tune.planning.problem import Choice, PlanProblem
from trimtab.tune.planning.rule import follow_rule
from trimtab.tune.planning.support import Support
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
_PENALTY = 100.0  # parts of a unit's reward for each part of its measure past the allowance


class Penalty:
    """An exact penalty for a guard on each unit alone. It applies to a unit from the first sweep that breaks it."""

    def __init__(self, guard: Guard) -> None:
        self.guard, self.room = guard, np.full(len(guard.size), np.inf)
        self.rate = _PENALTY * guard.objective.baseline_reward / np.where(guard.size > 1e-200, guard.size, np.inf)

    def __call__(self, shifts: Shifts) -> Float[np.ndarray, "units cases"]:
        return self.rate[:, None] * np.maximum(self.guard.worsening(shifts) - self.room[:, None], 0)

    def update(self, shifts: Shifts) -> bool:
        excess = self.guard.excess(shifts)
        room = (self.guard.worsening(shifts)[:, 0] - excess).clip(0)
        self.room = np.where(excess > 0, np.minimum(self.room, room), self.room)
        return bool((excess > 0).any())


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


def _cost(problem: PlanProblem, coordinate: Coordinate, start: Settings) -> Float[np.ndarray, "units 1+options"]:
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
    cost = fee * changes + method.caution * z_score * problem.first_order(coordinate.move).std
    cost += _RISK_BEYOND * problem.objective.baseline_reward[:, None] * problem.excess(coordinate.move)
    may_stay = (start[:, knobs] == current[:, knobs]).all(axis=1) | ~coordinate.open.any(axis=1)
    return np.column_stack([np.where(may_stay, 0, np.inf), np.where(coordinate.open, cost, np.inf)]).astype(np.float32)


def _breach(problem: PlanProblem, settings: Settings, start: Settings, move: Move) -> np.ndarray | int:
    """An exact penalty on the options that break the spec's constraints, with the other knobs as in `settings`."""
    allowed = problem.allowed
    if not (allowed.constraints or allowed.max_knobs):
        return 0
    options = np.repeat(settings[None], 1 + len(move.values), axis=0)
    options[0][:, move.knobs], options[1:, :, move.knobs] = start[:, move.knobs], move.values[:, None]
    fine = allowed.permits(options) & (allowed.changed(options) | ~allowed.expiring)
    return (_PENALTY * problem.objective.baseline_reward[:, None] * ~fine.T).astype(np.float32)


def _best_knobs(problem: PlanProblem, coordinates: list[Coordinate], most: int) -> list[Coordinate]:
    """Each unit may move only so many knobs: those that gain most alone."""
    now, worth = problem.allowed.current, []
    for each in coordinates:
        net = (
            problem.first_order(each.move).gain
            - (_cost(problem, each, now) + _breach(problem, now, now, each.move))[:, 1:]
        )
        worth.append(net.max(axis=1))
    best = np.argsort(np.argsort(-np.array(worth), axis=0, kind="stable"), axis=0) < most
    return [replace(each, open=each.open & units[:, None]) for each, units in zip(coordinates, best, strict=True)]


def _ascend(problem: PlanProblem, coordinates: list[Coordinate]) -> tuple[Settings, Float[np.ndarray, " units"]]:
    """The settings, and what each unit earns by easing the constraints for others."""
    response, objective, start = problem.response, problem.objective, _made_legal(problem.allowed)
    coupling = [guard for guard in problem.guards if not guard.separable]
    penalties = [Penalty(guard) for guard in problem.guards if guard.separable]
    multipliers = Multipliers(problem, coupling, coordinates)
    values = [
        objective.gain if response.links is None else objective.loss_averse_gain,
        *(guard.worsening for guard in coupling),
    ]
    costs, units = [_cost(problem, each, start) for each in coordinates], np.arange(len(start))
    coupled = len(coordinates) > 1 or response.links is not None  # otherwise what an option does never changes
    settings, chosen, spillover = start.copy(), follow_rule(problem, coordinates, start), None
    for each, ruled in zip(coordinates, chosen, strict=True):
        settings[:, each.move.knobs] = each.values(ruled, start)
    shifts = response.shifts(settings, MEAN) if np.any(chosen) else objective.no_shift

    def take(index: int, table: OptionTable) -> None:
        chosen[index] = multipliers.choose(index, table)
        settings[:, coordinates[index].move.knobs] = coordinates[index].values(chosen[index], start)

    for sweep in range(_SWEEPS):
        before, alone, tables = settings.copy(), response.holding(settings), []
        latest = np.dstack([response.spillover(settings, objective.margins(each, shifts), MEAN) for each in values])
        # Neighbours move at once, and would chase each other without this damping.
        spillover = latest if spillover is None else (spillover + latest) / 2
        for index, move in enumerate(each.move for each in coordinates):
            if coupled or not sweep:
                rises = alone.rises(settings, move, MEAN)
                options = {m: shifts[m] - rise[units, chosen[index]] + rise[..., 0] for m, rise in rises.items()}
            table = np.array([value(options) for value in values], np.float32)
            table += np.moveaxis(spilled(response, settings, move, spillover), 2, 0) - table[..., :1]
            cost = costs[index] + _breach(problem, settings, start, move) + sum(each(options) for each in penalties)
            shed = multipliers.shed(index, rises) if multipliers.shed else np.empty(0)
            tables.append(OptionTable(table[0] - cost, table[1:], shed))
            take(index, tables[-1])
            shifts = {m: option[units, chosen[index], None] for m, option in options.items()}
        drawn = response.shifts(settings, ALL if problem.guards else MEAN)
        shifts, prices = {m: shift[:, MEAN] for m, shift in drawn.items()}, multipliers.point
        broken = sum(penalty.update(drawn) for penalty in penalties)
        broken += multipliers.update(tables, chosen, [guard.excess(drawn) for guard in coupling], sweep < _SETTLING)
        moving = coupled and differs(settings, before).mean() > _SETTLED
        if not (broken or moving) and np.allclose(prices, multipliers.point, rtol=_SETTLED):
            break
    relief = np.zeros(len(start))
    for index, last in enumerate(tables):
        take(index, last)
        relief -= multipliers.cost(index, last)[units, chosen[index]]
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
