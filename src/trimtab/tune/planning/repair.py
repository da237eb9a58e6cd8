"""From the units' wishes to a plan that is legal and within its guards, by undoing the changes that cost least."""

from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, diags_array, vstack

from trimtab.tune.models.interface import ALL, MEAN, Settings, Shifts
from trimtab.tune.planning.guards import Guard
from trimtab.tune.planning.problem import Choice, PlanProblem

_ROUNDS = 12  # of linearising the guards; after that many, nothing changes
_WHOLE = 1 - 1e-6


def repair(problem: PlanProblem, choice: Choice) -> Choice:
    allowed, objective, response = problem.allowed, problem.objective, problem.response
    wishes = choice.undo(problem, ~objective.known, "").settings
    gain = objective.contribution(objective.gain, wishes, response.shifts(wishes, MEAN), MEAN)[:, 0]
    legal, wished = allowed.finish(wishes, gain), allowed.changed(choice.settings)
    capped = allowed.max_changes is not None and wished.sum() > allowed.max_changes
    why = "other changes gain more, and max_changes is reached" if capped else "it shares a knob with units that stay"
    choice = Choice(legal, np.where(wished & ~allowed.changed(legal), why, choice.reasons))
    if (compromise := allowed.changed(legal) & (legal != wishes).any(axis=1)).any():
        # Units that share a knob may have got a setting that none of them chose.
        gain = objective.contribution(objective.gain, legal, response.shifts(legal, MEAN), MEAN)[:, 0]
        bundle = allowed.bundles(legal)
        losing = (np.bincount(bundle, gain)[bundle] <= 0) | ~objective.known
        choice = choice.undo(problem, compromise & losing, "it shares a knob with units that want another value")

    for number in range(_ROUNDS + 1):
        shifts = response.shifts(choice.settings, ALL) if problem.guards else {}
        excesses = {guard: guard.excess(shifts) for guard in problem.guards}
        broken = [guard for guard, excess in excesses.items() if (excess > 0).any()]
        if not broken:
            break
        kept = _knapsack(problem, choice.settings, shifts, excesses, gain, number) & (number < _ROUNDS)
        names = " or ".join(dict.fromkeys(guard.name for guard in broken))
        choice = choice.undo(problem, ~kept, f"its best change puts {names} at risk")
    return choice


def _linearised(
    problem: PlanProblem, guard: Guard, settings: Settings, shifts: Shifts, excess: Float[np.ndarray, " rows"]
) -> csr_array:
    """What each changed unit adds to each row. It is exact with all of the changes, and with none."""
    changed, links = problem.allowed.changed(settings), problem.response.links
    blame = problem.objective.contribution(guard.worsening, settings, shifts, MEAN)[:, 0] * changed
    direct = guard.scope @ diags_array(blame)
    # The rest is the margin for error, and what comes from outside a row.
    causes = (guard.scope if links is None else guard.scope + guard.scope @ links) @ diags_array(changed * 1.0)
    rest = (excess + guard.allowance - direct.sum(axis=1)) / np.maximum(causes.sum(axis=1), 1)
    return csr_array(direct + diags_array(rest) @ causes)


def _knapsack(
    problem: PlanProblem,
    settings: Settings,
    shifts: Shifts,
    excesses: dict[Guard, np.ndarray],
    gain: Float[np.ndarray, " units"],
    failures: int,
) -> np.ndarray:
    """Which units keep their change: the linear relaxation of a multidimensional knapsack, rounded down."""
    from scipy.optimize import linprog

    bundle = problem.allowed.bundles(settings)
    members = csr_array((np.ones(len(bundle)), (np.arange(len(bundle)), bundle)))
    rows, bounds = [], []
    tasks = [partial(_linearised, problem, guard, settings, shifts, excess) for guard, excess in excesses.items()]
    for (guard, excess), linear in zip(excesses.items(), problem.run(tasks, near=True), strict=True):
        load = diags_array(1 / guard.size) @ linear @ members
        # Each failure shows that the linear view is too hopeful, so more is asked of the next round.
        bound = np.maximum(guard.allowance - failures * excess.clip(0), 0) / guard.size
        binding = (excess > 0) | (load.maximum(0).sum(axis=1) > bound)
        rows.append(load[binding])
        bounds.append(bound[binding])
    # A change that loses on its own was chosen for what it does for the others, so it is no gain to undo it.
    worth = np.maximum(gain, 1e-3 * problem.objective.baseline_reward) @ members
    # Few rows are tight, so the simplex method takes a few steps, and less time than a presolve.
    solved = linprog(
        -worth / worth.mean(),
        vstack(rows),
        np.concatenate(bounds),
        bounds=(0, 1),
        method="highs-ds",
        options={"presolve": False},
    )
    return (solved.x > _WHOLE)[bundle] if solved.success else np.zeros(len(bundle), bool)
