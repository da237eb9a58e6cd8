"""Learn the paper's parts from chosen rows of a log. The preset and the judge of `evaluate` both start here."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool

from trimtab.tune.data.log import Log, Rows
from trimtab.tune.models.dataset import Dataset
from trimtab.tune.models.ensemble.augment import twins
from trimtab.tune.models.ensemble.bootstrap import TrainingSet, train_ensemble
from trimtab.tune.models.ensemble.contexts import Encoder, Examples
from trimtab.tune.models.ensemble.grid import KnobGrid
from trimtab.tune.models.ensemble.network import RewardNetwork
from trimtab.tune.models.ensemble.sample import blocks, bounded_rows, held_out_rows, usual_hold
from trimtab.tune.models.ensemble.scales import InputScales
from trimtab.tune.spec.schema import Spec


@dataclass(frozen=True)
class Study:
    log: Log
    spec: Spec
    rows: Rows
    held_out: Bool[np.ndarray, " rows"]
    seed: tuple[int, ...]
    all_rows: int = 0  # of the log, where `rows` are a sample

    @classmethod
    def of(cls, data: Dataset) -> Study:
        log, method = data.log, data.spec.method
        rows, total = bounded_rows(log, method.max_rows, data.seed)
        return cls(
            log, data.spec, rows, held_out_rows(rows, log.units, method.held_out, data.seed), (data.seed, 0), total
        )

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.grid, self.scales, self.examples.window, usual_hold(self.rows, self.log.period))

    @cached_property
    def grid(self) -> KnobGrid:
        return KnobGrid.of(self.spec.space)

    @cached_property
    def scales(self) -> InputScales:
        return InputScales.learn(self.rows, self.log.facts, self.spec)

    @cached_property
    def examples(self) -> Examples:
        return Examples.of(self.rows, self.log, self.scales, self.spec.method.history if self.spec.counters else 0)

    @cached_property
    def learning(self) -> np.ndarray:
        return np.flatnonzero(~self.held_out)

    @cached_property
    def flat(self) -> np.ndarray:
        """The context of each row that is learned from."""
        return self.examples.flat(self.learning)

    @cached_property
    def logged(self) -> TrainingSet:
        positions = self.grid.encode(self.rows.settings)[self.learning, None]
        outcomes = self.scales.outcomes(self.rows)[self.learning, None]
        return TrainingSet(self.examples, self.learning, blocks(self.rows)[self.learning], positions, outcomes)

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng((*self.seed, purpose))

    def training_set(self) -> TrainingSet:
        """The logged rows, with their twins unless augmentation is off."""
        logged = self.logged
        if not self.spec.method.augment:
            return logged
        real = logged.positions[:, 0], logged.outcomes[:, 0]
        imagined = twins(self.flat, *real, logged.block, self.grid, self.spec.method, self.rng(1))
        positions, outcomes = (np.stack(pair, axis=1) for pair in zip(real, imagined, strict=True))
        return TrainingSet(self.examples, logged.rows, logged.block, positions, outcomes)

    def ensemble(self, executor: Executor | None) -> RewardNetwork:
        return train_ensemble(self.training_set(), self.spec.method, (*self.seed, 2), executor)
