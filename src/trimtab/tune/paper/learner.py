"""The paper's parts, assembled."""

from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import jax
import numpy as np

from trimtab.tune.data.log import Log
from trimtab.tune.paper import sample
from trimtab.tune.paper.account import Account, beyond_the_log, logged_ends, logged_shares
from trimtab.tune.paper.contexts import Context, moments, outlook
from trimtab.tune.paper.grid import Grid
from trimtab.tune.paper.network import Network
from trimtab.tune.paper.policy import Policy
from trimtab.tune.paper.scales import Scales
from trimtab.tune.paper.search import Contest, limits, search
from trimtab.tune.paper.surface import Surface
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.results import HeldOut, Proposal
from trimtab.tune.spec.schema import Spec

_POINTS_SHOWN = 2000
_OWN_OPINION = (
    "The gain and its interval are the opinion of the ensemble that chose the plan, and such an ensemble flatters its "
    "own choice. Ask a second one with `trimtab tune evaluate`, and run a trial before a rollout."
)


@dataclass(frozen=True)
class Memory:
    """What is remembered of the log, as JSON values."""

    seed: int
    window: int
    hold: int
    ends: list[list[float]]  # the least and the greatest logged value of each knob
    logged: list[list[float]]
    notes: list[str]


@dataclass(frozen=True)
class PaperLearner:
    grid: Grid
    scales: Scales
    memory: Memory
    ensemble: Network
    policy: Policy
    check: np.ndarray  # predicted and measured rewards of held-out rows
    held_out_keys: np.ndarray  # `sample.row_keys` of the rows that neither the ensemble nor the policy learned from

    @classmethod
    def fit(cls, log: Log, spec: Spec, seed: int, executor: Executor | None = None) -> "PaperLearner":
        from trimtab.tune.paper.study import Study  # Optax is slow to import, and a recommendation needs none of it

        rows, total = sample.bounded_rows(log, spec.method.max_rows, seed)
        held_out = sample.held_out_rows(rows, log.units, spec.method.held_out, seed)
        study = Study(log, spec, rows, held_out, (seed, 0))
        ensemble, policy = study.ensemble(executor), study.policy(study.logging_policy())

        shown = np.random.default_rng(seed).permutation(np.flatnonzero(held_out))[:_POINTS_SHOWN]
        surface = Surface.at_rows(ensemble, study.examples.context(shown))
        predicted = study.scales.reward(surface.predict(study.grid.encode(rows.settings[shown]))[..., 0].mean(axis=1))
        notes = [f"The paper's method learned from {len(rows):,} of {total:,} rows (max_rows in [method])."]
        memory = Memory(
            seed,
            study.examples.window,
            sample.usual_hold(rows, log.period),
            logged_ends(rows.settings),
            logged_shares(study.grid, rows.settings),
            notes if len(rows) < total else [],
        )
        check, keys = np.stack([predicted, rows.reward[shown]]), sample.row_keys(rows, log.units)[held_out]
        return cls(study.grid, study.scales, memory, ensemble, policy, check, keys)

    def propose(self, log: Log, spec: Spec, hold_seconds: int | None, executor: Executor | None = None) -> Proposal:
        times = moments(log, hold_seconds or self.memory.hold, spec.method.moments)
        ahead = outlook(log, self.scales, self.memory.window, times)
        surface, allowed = Surface.of(self.ensemble, ahead.context, ahead.weight), Allowed(spec, log)
        low, high = limits(allowed, self._never_moved[None, :])
        # A unit with no usable row has no context.
        low[~ahead.logged] = high[~ahead.logged] = log.current[~ahead.logged]
        contest = Contest(surface, self.grid, self.scales, spec, allowed, low, high)
        context = (ahead.context.flat() * surface.state.share[..., None]).sum(axis=1)
        if self.scales.spread[0] > 0:
            search(contest, self.policy, context, np.random.default_rng(self.memory.seed), executor)

        account = Account(surface, self.grid, self.scales, ahead, log.current)
        settings = allowed.finish(contest.best, account.gains(contest.best))
        if any(group is not None for group in allowed.shared):
            settings = _without_bad_compromises(settings, contest, account)
        return Proposal(
            settings,
            account.gains(settings),
            account.by_knob(settings),
            _reasons(settings, contest, ahead.logged),
            account.total(settings),
            account.curves(self.memory.logged),
            HeldOut(f"{spec.reward.name} in held-out rows", *self.check),
            account.guardrails(settings, spec),
            beyond_the_log(settings, log, self.memory.ends, spec) + self._notes(log, spec),
        )

    @property
    def _never_moved(self) -> np.ndarray:
        return np.ptp(self.memory.ends, axis=0) == 0

    def _notes(self, log: Log, spec: Spec) -> list[str]:
        notes = [
            _OWN_OPINION,
            "The paper's method treats units as independent, and does not guard the load they serve.",
        ]
        if still := list(compress(spec.knobs, self._never_moved)):
            notes.append(f"These knobs never moved in the log, so they keep their values: {', '.join(still)}.")
        if not self.scales.spread[0]:
            notes.append("The reward never varied in the log, so there is nothing to learn.")
        for name in self.scales.categories:
            if unknown := int((~self.scales.knows(log.facts[name]) & log.facts[name].is_not_null()).sum()):
                notes.append(f"Units whose {name} is new or rare are planned without it: {unknown:,}.")
        return notes + self.memory.notes

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        meta = {"grid": self.grid.to_meta(), "scales": asdict(self.scales), "memory": asdict(self.memory)}
        weights = jax.tree.leaves_with_path({"ensemble": self.ensemble, "policy": self.policy})
        arrays = {_name(path): np.asarray(leaf) for path, leaf in weights}
        return meta, {**arrays, "check": self.check, "held_out_keys": self.held_out_keys}

    @classmethod
    def from_archive(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "PaperLearner":
        grid, rng = Grid.from_meta(meta["grid"]), np.random.default_rng(0)
        like = Context(np.zeros(1), np.zeros(1), np.zeros(1))
        forms = {"ensemble": Network.random(like, 1, 1, 1, rng), "policy": Policy.random(1, grid, 1, rng)}
        weights = jax.tree.map_with_path(lambda path, _: arrays[_name(path)], forms)
        parts = weights["ensemble"], weights["policy"], arrays["check"], arrays["held_out_keys"]
        return cls(grid, Scales(**meta["scales"]), Memory(**meta["memory"]), *parts)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _without_bad_compromises(settings: np.ndarray, contest: Contest, account: Account) -> np.ndarray:
    """Units that share a knob get a setting that none of them chose. They take it only if it gains and is safe."""
    bundle = contest.allowed.bundles(settings)
    broken = ~contest.holds_guardrails(contest.surface.predict(contest.grid.encode(settings)))
    broken |= contest.allowed.changed(settings) & ~account.outlook.logged
    worth = np.bincount(bundle, account.gains(settings) * account.outlook.weight.sum(axis=1))
    taken = (worth > 0) & (np.bincount(bundle, broken) == 0)
    return np.where(taken[bundle, None], settings, contest.allowed.current)


def _reasons(settings: np.ndarray, contest: Contest, logged: np.ndarray) -> list[str]:
    allowed, alone = contest.allowed, contest.spec.method.search == "policy"
    cases = {
        "the policy's choice" if alone else "best predicted reward, less its uncertainty": allowed.changed(settings),
        "it has no usable row in the log": ~logged,
        "held back by max_changes or by units that share a knob": allowed.changed(contest.best),
        "better settings would break a guardrail": contest.guarded,
    }
    reasons = np.select(list(cases.values()), list(cases), "no setting is predicted to be better").tolist()
    return [pinned or reason for pinned, reason in zip(allowed.pinned_reason, reasons, strict=True)]
