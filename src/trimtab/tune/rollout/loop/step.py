"""One night of the closed loop."""

import hashlib
import json
import os
import time
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trimtab.errors import InputError
from trimtab.tune.data.daily import daily_means
from trimtab.tune.data.gather import gather
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import shown
from trimtab.tune.data.noise import BASELINE_DAYS, measure_noise
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.arms import cluster, wanted_clusters
from trimtab.tune.evaluation.trials.totals import same_values
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.rollout.loop.decide import decide
from trimtab.tune.rollout.loop.learning import memory
from trimtab.tune.rollout.loop.night import Night
from trimtab.tune.rollout.loop.state import LoopState
from trimtab.tune.spec.schema import Spec, load_spec

if TYPE_CHECKING:
    from trimtab.tune.model import Source, SpecSource

DEFAULT_SHARE = 0.1
_SAME_NIGHT = 6 * 3600  # a log that has grown by less is the same night's, fetched again
_NEXT_NIGHT = 18 * 3600  # and one that has grown by less than this is late
_ROUNDING = 0.01  # of a knob's range
_LATEST_ARRIVAL = 3  # nights after which an order may still be what a unit runs, through a backlog or a slow export


def step(
    log: "Source",
    spec: "SpecSource",
    state: str | os.PathLike[str],
    share: float | None = None,
    *,
    current: "Source | None" = None,
    seed: int = 0,
    resume: bool = False,
    executor: Executor | None = None,
) -> Night:
    """Tonight's settings, from the log so far. The first call creates `state`, and every new night is saved to it.

    `share` of the units take part: at first 0.1, and then as before. `resume` goes on after a rollback, and takes back
    the units that someone else changed.
    """
    if share is not None and not 0 < share <= 1:
        raise InputError(f"The share is {share}. Use a fraction above 0 and up to 1, such as 0.1.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Use a whole number from 0.")
    loaded = load_spec(spec)
    last = LoopState.load(state) if Path(state).exists() else None
    if last and (list(last.knobs.items()), last.measures) != (list(_knobs(loaded).items()), _measures(loaded)):
        raise InputError(f"{state}: the loop began with other knobs or measures than the spec has. Start a new state.")
    gathered = gather(log, loaded, current, expected=last.units if last else (), span=memory(last))
    last = last.with_units(gathered.units, gathered.current) if last else _first_state(gathered, loaded, share, seed)
    gathered = replace(gathered, current=_as_ordered(gathered.current, last.ordered, loaded))

    limits, share = _digest(loaded), share or last.share
    resume = resume and bool(last.halted or last.overruled.any())
    grown = gathered.end - last.log_end
    if last.night and grown < _NEXT_NIGHT:
        if not 0 <= grown < _SAME_NIGHT or time.time() - last.called > _NEXT_NIGHT:
            return _late(last, gathered, loaded)
        if (limits, share, resume) == (last.limits, last.share, False) and last.summary["action"] != "hold":
            return Night(loaded, gathered, last)
        # The same night is asked for on other terms. Its first answer may have been loaded, or not.
        ordered = np.where(same_values(gathered.current, last.ordered), last.ordered, last.live)
        earlier = np.concatenate([last.ordered[None], last.earlier[:-1]])
        last = replace(last, night=last.night - 1, ordered=ordered, earlier=earlier, strained=False)
    if resume:
        last = _resumed(last, gathered)
    if share != last.share:
        last = replace(last.measured_from(gathered.end), share=share)
    if limits != last.limits:
        last = replace(last, limits=limits, learned_at=0)
    tonight = replace(decide(last, gathered, loaded, executor), log_end=gathered.end, called=time.time())
    night = Night(loaded, gathered, tonight)
    _ = night.export  # a night that cannot be written out must not count as ordered
    tonight.save(state)
    return night


def _as_ordered(current: np.ndarray, ordered: np.ndarray, spec: Spec) -> np.ndarray:
    """A unit that the log has lost is taken to run its order, as is a continuous value that the network rounded."""
    space, lost = spec.space, np.isnan(current).all(axis=1, keepdims=True)
    slack = _ROUNDING * (space.high - space.low) * [levels is None for levels in space.levels]
    return np.where(lost | (np.abs(current - ordered) <= slack), ordered, current)


def _knobs(spec: Spec) -> dict[str, list[str] | None]:
    return dict(zip(spec.space.names, spec.space.choices, strict=True))


def _measures(spec: Spec) -> list[str]:
    return [name for name, _ in spec.measures]


def _digest(spec: Spec) -> str:
    """Of the spec and the side files that set limits, wherever they lie."""
    meta = spec.to_meta()
    return hashlib.sha256(json.dumps([meta["keys"], meta["profiles"], meta["facts"]]).encode()).hexdigest()


def _baseline(log: Log, start: int) -> np.ndarray:
    days = min(BASELINE_DAYS, (log.end - max(start, log.start)) // DAY)
    return np.array(daily_means(log, log.end + DAY * np.arange(-days, 0), DAY))


def _first_state(log: Log, spec: Spec, share: float | None, seed: int) -> LoopState:
    if log.period > DAY or log.end - log.start < DAY:
        raise InputError(
            "A nightly loop needs a log of at least one whole day, with a row a day or more for each unit."
        )
    clusters = cluster(Allowed(spec, log).bundles(), log.neighbours, wanted_clusters(len(log.units)))
    baseline = _baseline(log, log.start)
    return LoopState(
        units=log.units,
        knobs=_knobs(spec),
        measures=_measures(spec),
        seed=seed,
        share=share or DEFAULT_SHARE,
        cluster=clusters,
        size=np.bincount(clusters, measure_noise(log).share),
        since=log.end,
        baseline=baseline,
        baseline_end=log.end,
        settled=np.zeros(baseline.shape[:-1]),
        paths=np.empty((baseline.shape[1], 2, 0)),
        **dict.fromkeys(("start", "plan", "live", "ordered"), log.current),
        earlier=np.repeat(log.current[None], _LATEST_ARRIVAL, axis=0),
        overruled=np.zeros(len(log.units), bool),
        priority=np.zeros(len(log.units)),
        spent=np.zeros(len(spec.guardrails)),
        log_end=log.end,
    )


def _late(last: LoopState, log: Log, spec: Spec) -> Night:
    """Nothing is saved, so that the night can still be answered once its data have come."""
    why = (
        f"The log is late: it ends at {shown(log.end, spec)}, and the last step had it to {shown(last.log_end, spec)}."
    )
    summary = last.summary | {"action": "hold", "reason": why, "needs_attention": True, "changed": 0, "changes": 0}
    return Night(spec, log, replace(last, live=last.ordered, summary=summary, reasons=["hold"] * len(last.units)))


def _resumed(last: LoopState, log: Log) -> LoopState:
    """The days that a halt spent back at the start are the new baseline, as the old one may have drifted."""
    start, plan, ordered = np.where(last.overruled[:, None], log.current, [last.start, last.plan, last.ordered])
    state = replace(last, start=start, plan=plan, ordered=ordered, overruled=np.zeros_like(last.overruled))
    if not last.halted:
        return state
    if log.end - last.halted_at >= DAY:
        state = replace(state, baseline=_baseline(log, last.halted_at), baseline_end=log.end)
    return replace(state.measured_from(log.end), halted="", learned_at=0)
