"""Moving the loop's plan, on the nights when the log has grown enough to be worth a new fit."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from trimtab.tune.data.log import Log
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.verdict import SERVED, GuardCheck
from trimtab.tune.model import run
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.rollout.loop.state import LoopState
from trimtab.tune.spec.schema import Spec

_MEMORY = 14, 28  # days of log that are read: two to four of each weekday, and little of another season
_ENOUGH = 40_000  # days of units that take part; more would add to a night's time, and little to its plan
_GROWTH = 0.2  # of the loop's days: a new fit waits for this many more, so the mean work of a night does not grow
_LONGEST_WAIT = 7 * DAY
_PLANS_PART = 2 / 3  # of each tolerance, since exploring costs something too


def memory(state: LoopState | None) -> int:
    """The seconds of log to read."""
    return DAY * round(np.clip(_ENOUGH / (state.share * len(state.units) if state else 1), *_MEMORY))


def is_due(state: LoopState, log_end: int) -> bool:
    return log_end - state.learned_at >= min(_GROWTH * (state.learned_at - state.since), _LONGEST_WAIT)


def learn(state: LoopState, centred: Log, spec: Spec, guards: list[GuardCheck], executor: Executor | None) -> LoopState:
    """A plan from the last one, which is the `current` of `centred`."""
    limits = _with_what_is_left(spec, state.spent, guards)
    if "families" not in spec.method.model_fields_set:
        # Many small steps get as far with the additive model alone, in a quarter of the time.
        limits = limits.model_copy(update={"method": spec.method.model_copy(update={"families": ("additive",)})})
    proposal = run(replace(centred, origin=state.start), limits, seed=state.seed, executor=executor)[1].proposal
    curves = [{name: np.asarray(each).tolist() for name, each in vars(curve).items()} for curve in proposal.curves]
    state = replace(state, curves=curves, learned_at=centred.end)
    if centred.end - state.baseline_end < _LONGEST_WAIT and not all(rail.resolved for rail in proposal.guardrails):
        return state  # a few more days may show what the plan would do to a guardrail
    changes = {rail.name: rail.change.value for rail in proposal.guardrails}
    return replace(
        state,
        plan=proposal.settings,
        priority=np.where(proposal.gain != 0, proposal.gain, state.priority),
        spent=state.spent - [rail.sign * changes.get(name, 0.0) for name, rail in spec.guardrails.items()],
    )


def retreat(state: LoopState, centred: Allowed) -> LoopState:
    """Half of the plan's moves are taken back, by lot. That also shows the next fit which of them did the harm."""
    undone = np.random.default_rng([state.seed, state.night, 1]).random(state.plan.shape) < 0.5
    plan = centred.finish(np.where(undone, state.start, state.plan), state.priority)
    return replace(state, plan=plan, spent=state.spent / 2, learned_at=0)


def _with_what_is_left(spec: Spec, spent: np.ndarray, guards: list[GuardCheck]) -> Spec:
    """A tolerance holds against the start, so each plan may use only what the earlier ones have left of it.

    What they used is the larger of what they predicted and what was measured. `max_changes` binds nights, not plans.
    """
    # Less about one standard error, or noise alone would use a tolerance up.
    seen = {each.name: np.nan_to_num(each.worsening - (each.at_worst - each.worsening) / 2) for each in guards}

    def left(tolerance: float, used: float) -> float:
        return float(np.clip(_PLANS_PART * tolerance - used, 0, _PLANS_PART * tolerance))

    rails = {
        name: rail.model_copy(update={"tolerance": left(rail.tolerance, max(used, seen.get(name, 0)))})
        if rail.is_relative
        else rail
        for (name, rail), used in zip(spec.guardrails.items(), spent, strict=True)
    }
    # The weight served is too noisy to follow by measurement alone, so each model also judges the way from the start.
    served = left(spec.served_tolerance, seen.get(SERVED, 0)) if spec.served_tolerance < 1 else 1
    return spec.model_copy(update={"guardrails": rails, "served_tolerance": served, "max_changes": None})
