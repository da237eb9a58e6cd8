"""Learn the paper's parts from chosen rows of a log. The preset and the judge of `evaluate` both start here."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool

from trimtab.tune.data.log import Log, Rows
from trimtab.tune.paper.augment import twins
from trimtab.tune.paper.contexts import Examples
from trimtab.tune.paper.ensemble import Lessons, train_ensemble
from trimtab.tune.paper.grid import Grid
from trimtab.tune.paper.network import Network
from trimtab.tune.paper.policy import Policy, actions
from trimtab.tune.paper.policy_gradient import Logged, advantages, estimate_logging_policy, improve, log_propensities
from trimtab.tune.paper.sample import blocks
from trimtab.tune.paper.scales import Scales
from trimtab.tune.spec.schema import Spec


@dataclass(frozen=True)
class Study:
    log: Log
    spec: Spec
    rows: Rows
    held_out: Bool[np.ndarray, " rows"]
    seed: tuple[int, ...]

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.spec.space)

    @cached_property
    def scales(self) -> Scales:
        return Scales.learn(self.rows, self.log.facts, self.spec)

    @cached_property
    def examples(self) -> Examples:
        return Examples.of(self.rows, self.log, self.scales, self.spec.method.history if self.spec.counters else 0)

    @cached_property
    def _learning(self) -> np.ndarray:
        return np.flatnonzero(~self.held_out)

    @cached_property
    def flat(self) -> np.ndarray:
        """The context of each row that is learned from."""
        return self.examples.flat(self._learning)

    @cached_property
    def logged(self) -> Lessons:
        positions = self.grid.encode(self.rows.settings)[self._learning, None]
        outcomes = self.scales.outcomes(self.rows)[self._learning, None]
        return Lessons(self.examples, self._learning, blocks(self.rows)[self._learning], positions, outcomes)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng((*self.seed, purpose))

    def lessons(self) -> Lessons:
        """The logged rows, with their twins unless augmentation is off."""
        logged = self.logged
        if not self.spec.method.augment:
            return logged
        real = logged.positions[:, 0], logged.outcomes[:, 0]
        imagined = twins(self.flat, *real, logged.block, self.grid, self.spec.method, self._rng(1))
        positions, outcomes = (np.stack(pair, axis=1) for pair in zip(real, imagined, strict=True))
        return Lessons(self.examples, logged.rows, logged.block, positions, outcomes)

    def ensemble(self, executor: Executor | None) -> Network:
        return train_ensemble(self.lessons(), self.spec.method, (*self.seed, 2), executor)

    def logging_policy(self) -> Policy:
        rng, action = self._rng(3), actions(self.grid, self.rows.settings[self._learning])
        return estimate_logging_policy(self.flat, action, self.grid, self.logged.split(rng), self.spec.method, rng)

    def policy(self, logging: Policy) -> Policy:
        rng, action = self._rng(4), actions(self.grid, self.rows.settings[self._learning])
        logged = Logged(
            self.flat,
            action,
            log_propensities(logging, self.flat, action, self.grid, self.rows.propensity[self._learning]),
            advantages(self.logged.outcomes[:, 0, 0], self.rows.unit[self._learning]),
            np.full(len(self.flat), np.log(self.spec.method.truncation), np.float32),
        )
        return improve(logging, logged, self.logged.split(rng), self.spec.method, rng)
