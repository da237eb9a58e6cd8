"""Tonight's answer: step, hold or roll back."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from trimtab.errors import InputError
from trimtab.io.tables.names import listing
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import local
from trimtab.tune.evaluation.trials.arms import FEWEST_PER_ARM, draw_arms
from trimtab.tune.evaluation.trials.totals import same_values
from trimtab.tune.plan import figure
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.planning.results import Curve
from trimtab.tune.rollout.loop.exploring import explore_around, moves_per_unit
from trimtab.tune.rollout.loop.learning import is_due, learn, retreat
from trimtab.tune.rollout.loop.monitor import Measurement, days_since, measure
from trimtab.tune.rollout.loop.state import LoopState
from trimtab.tune.rollout.pages import figures
from trimtab.tune.spec.schema import Spec

_MOST_ASTRAY = 0.05  # of the units that were due to change: a few fail on any night, and more need a person
_MOST_LOST = 0.5  # beyond this, the night was not loaded, and a new one would only pile up on it


class _Arrivals(NamedTuple):
    missed: Bool[np.ndarray, " units"]  # these run an earlier setting of the loop's, not the last
    overruled: Bool[np.ndarray, " units"]  # these newly run one that it never ordered
    lost: float  # the missed units, as a part of those that were due to change


def taking_part(state: LoopState) -> Bool[np.ndarray, " units"]:
    """By a lot that is the same every night, and nested for a larger share."""
    if state.share < 1 and len(state.size) < 2 * FEWEST_PER_ARM:
        raise InputError(
            f"A control needs {2 * FEWEST_PER_ARM} units that can change apart. With fewer, use --share 1."
        )
    return np.append(draw_arms(state.size, state.share, np.random.default_rng(state.seed)), False)[state.cluster]


def decide(last: LoopState, log: Log, spec: Spec, executor: Executor | None) -> LoopState:
    drawn = taking_part(last)
    state, measured = measure(last, log, spec, drawn)
    # The log's last setting of a silent unit may be from before its order, which a rollback must then undo.
    stale = ~measured.seen & _is_familiar(last, log.current)
    log = replace(log, current=(live := np.where(stale[:, None], last.ordered, log.current)))
    ours = drawn | differs(last.ordered, last.start).any(axis=1)
    arrivals = _arrivals(last, live, ours & ~last.overruled & ~np.isnan(live).any(axis=1))
    overruled = last.overruled | arrivals.overruled
    steered = drawn & ~overruled
    # What the loop does not steer starts from wherever it is now. What it steered at a larger share goes back.
    start = np.where((overruled | ~ours | np.isnan(last.start).any(axis=1))[:, None], live, last.start)
    plan = np.where((steered & ~np.isnan(last.plan).any(axis=1))[:, None], last.plan, start)
    state = replace(state, overruled=overruled, start=start, plan=plan)
    if measured.breach and not state.halted:
        why = f"By {local(log.end, spec):%Y-%m-%d}, {measured.breach} was credibly worse than allowed."
        state = replace(state, halted=why, halted_at=log.end)

    if state.halted:
        action, reason = "roll back", f"{state.halted} The loop returns to its start, and waits there for --resume."
        allowed = Allowed(spec, replace(log, unobserved={}))
        state, ordered = replace(state, plan=start, spent=0 * state.spent), allowed.finish(start, state.priority)
    elif measured.missing or arrivals.lost > _MOST_LOST:
        action = "hold"
        reason = measured.missing or f"{arrivals.lost:.0%} of the units that were due to change did not."
        allowed, ordered = Allowed(spec, log), live
    else:
        action, reason = "step", ""
        unseen = {log.units[unit]: "it has no data for the last day" for unit in np.flatnonzero(~measured.seen)}
        log = replace(log, unobserved=unseen | log.unobserved)
        allowed = Allowed(spec, log)
        state, ordered = _step(state, log, spec, allowed, steered, measured, executor)

    roles = {
        "changed by someone else": overruled,
        "control": ~drawn & ~allowed.changed(ordered),
        action: np.full(len(live), action != "step"),
        "leaves the loop": ~drawn,
        "exploring": differs(ordered, state.plan).any(axis=1),
    }
    reasons = np.select(list(roles.values()), list(roles), "on the plan").astype(object)
    reasons = np.where(allowed.pinned & steered, np.array(allowed.pinned_reason, object), reasons)
    earlier = np.concatenate([last.ordered[None], last.earlier[:-1]])
    state = replace(state, strained=bool(measured.strain))
    state = replace(state, night=last.night + 1, live=live, ordered=ordered, earlier=earlier, reasons=reasons.tolist())
    alarm = bool(action != "step" or arrivals.lost > _MOST_ASTRAY or arrivals.overruled.any())
    summary = {"action": action, "reason": reason, "needs_attention": alarm}
    return replace(state, summary=summary | _summary(state, log, spec, steered, measured, arrivals))


def _is_familiar(last: LoopState, live: np.ndarray) -> Bool[np.ndarray, " units"]:
    """Whether each of a unit's values is one that it ran, or was told to, on the last few nights."""
    return np.all(np.any(same_values(live, np.array([last.live, last.ordered, *last.earlier])), axis=0), axis=1)


def _arrivals(last: LoopState, live: np.ndarray, watched: np.ndarray) -> _Arrivals:
    astray = watched & ~same_values(live, last.ordered).all(axis=1)
    familiar, due = _is_familiar(last, live), differs(last.ordered, last.live).any(axis=1)
    return _Arrivals(astray & familiar, astray & ~familiar, (astray & familiar & due).sum() / max(1, due.sum()))


def _step(
    state: LoopState,
    log: Log,
    spec: Spec,
    allowed: Allowed,
    steered: np.ndarray,
    measured: Measurement,
    executor: Executor | None,
) -> tuple[LoopState, np.ndarray]:
    aside = {log.units[unit]: "it does not take part" for unit in np.flatnonzero(~steered)}
    centred = replace(log, current=state.plan, unobserved=aside | log.unobserved)
    if measured.strain:
        state = retreat(state, Allowed(spec, centred)) if state.strained else state
    elif (measured.checked and is_due(state, log.end)) or not state.curves:
        state = learn(state, centred, spec, measured.guards, executor)
    rng = np.random.default_rng([state.seed, state.night])
    curves = [Curve(**{name: np.array(values) for name, values in curve.items()}) for curve in state.curves]
    around = Allowed(spec, replace(centred, current=state.plan))
    moves = moves_per_unit(measured, days_since(state, log), state.tries)
    # An area's move can cost the whole fleet a percent, so it waits for a plan that pays for it.
    wish = explore_around(around, log, spec, curves, moves, bool(differs(state.plan, state.start).any()), rng)
    # Under max_changes, the units that are behind their plan go first, and the rest by lot.
    behind = np.maximum(state.priority, 0) * differs(state.plan, log.current).any(axis=1)
    ordered = allowed.finish(wish, behind + 1e-3 * rng.random(len(wish)))
    tries = (differs(ordered, state.plan) & allowed.changed(ordered)[:, None]).sum() / len(spec.knobs)
    return replace(state, tries=state.tries + float(tries)), ordered


def _summary(
    state: LoopState, log: Log, spec: Spec, steered: np.ndarray, measured: Measurement, arrivals: _Arrivals
) -> dict[str, Any]:
    missed, overruled = ([log.units[unit] for unit in np.flatnonzero(units)] for units in arrivals[:2])
    notes, moves = list(log.notes), differs(state.ordered, state.live)
    if missed:
        notes.append(f"{len(missed):,} of the units did not get last night's setting: {listing(missed, 5)}.")
    if overruled:
        notes.append(
            f"{len(overruled):,} of the units were changed by someone else, and are left alone until --resume: "
            f"{listing(overruled, 5)}."
        )
    if measured.strain and not state.halted:
        notes.append(f"On the last day, {measured.strain} was likely worse than allowed.")
    if not measured.checked:
        notes.append("No day before the start is like the last one, so it checks no guardrail, and the plan stays.")
    away = differs(state.live, state.start).any(axis=1) & steered & ~measured.seen
    if silent := [log.units[unit] for unit in np.flatnonzero(away)]:
        notes.append(f"{len(silent):,} of the units are silent on a setting of the loop's: {listing(silent, 5)}.")
    if state.share == 1:
        notes.append("There is no control, so the gain is measured against the days before the start, drift included.")
    return {
        "night": state.night,
        "start": local(state.since, spec).isoformat(),
        "units": len(log.units),
        "taking_part": int(steered.sum()),
        "changed": int(moves.any(axis=1).sum()),
        "changes": int(moves.sum()),
        **figures("gain", measured.gain),
        **figures("recent_gain", measured.recent_gain),
        "guardrails": {
            guard.name: {**figures("change", guard.change), "allowed": figure(guard.allowed), "state": guard.state}
            for guard in measured.guards
        },
        "not_arrived": missed,
        "overruled": [log.units[unit] for unit in np.flatnonzero(state.overruled)],
        "left_out": dict(log.left_out),
        "notes": notes,
    }
