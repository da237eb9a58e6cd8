"""Fit a model to a log, keep it in a file, and ask it for plans."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trimtab.errors import InputError
from trimtab.io import durations
from trimtab.io.store import archive
from trimtab.io.store.atomic import file_digest
from trimtab.parallel import beside_workers, blas_threads
from trimtab.tune.data.gather import gather
from trimtab.tune.data.log import Log
from trimtab.tune.evaluation.proposal import Evaluator
from trimtab.tune.methods import Pipeline, part_names
from trimtab.tune.migrations import from_version_1
from trimtab.tune.models.dataset import Dataset
from trimtab.tune.new_limits import with_new_limits
from trimtab.tune.plan import Plan
from trimtab.tune.planning.given import read_given
from trimtab.tune.spec.schema import Spec, load_spec

if TYPE_CHECKING:
    from trimtab.tune.second_opinion import Evaluation

Source = Any  # one or more paths, a glob, or a Polars or pandas frame
SpecSource = str | Path | Mapping[str, Any] | Spec

_KIND, _VERSION = "model", 2
MODEL_FILE = archive.file_kind(_KIND)
_LONGEST_HOLD = 366 * 86_400


@dataclass(frozen=True)
class Model:
    """What a method learned, with the spec and its side files."""

    spec: Spec
    method: str
    seed: int
    pipeline: Pipeline
    span: tuple[int, int]  # of the log that it learned from, in seconds since 1970
    left_out: dict[str, int]  # of that log
    notes: list[str]
    digest: str = ""  # of the file that it was loaded from
    file: Path | None = None

    def recommend(
        self,
        log: Source,
        hold: str | timedelta | None = None,
        *,
        spec: SpecSource | None = None,
        current: Source | None = None,
        executor: Executor | None = None,
    ) -> Plan:
        """A plan for every unit of `log`, to run from its end for `hold`, such as "1h" or "7d".

        `spec` gives new limits, and `current` the live settings where they are not those of the log's last rows.
        """
        seconds = hold_seconds(hold)
        limits = self.spec if spec is None else with_new_limits(self.spec, spec)
        return self.plan(gather(log, limits, current=current), limits, seconds, executor)

    def plan(self, log: Log, spec: Spec, hold: int | None = None, executor: Executor | None = None) -> Plan:
        """`recommend`, for a log that is gathered already."""
        return self._plan(Dataset(log, spec, self.seed, executor), hold)

    def _plan(self, data: Dataset, hold: int | None) -> Plan:
        with blas_threads(1):  # a plan's matrices are small, and it uses the cores by parts of the fleet
            proposal = self.pipeline.propose(data, hold)
        return Plan(proposal, data.spec, data.log.held_for(hold), self.method, hold, self.digest, self.file)

    def score(
        self,
        log: Source,
        plan: Source,
        hold: str | timedelta | None = None,
        *,
        spec: SpecSource | None = None,
        current: Source | None = None,
    ) -> Plan:
        """What if the units of `log` ran `plan`, a table with the unit and some knobs? What it leaves out stays."""
        return self.what_if(log, hold, spec=spec, current=current).score(plan)

    def what_if(
        self,
        log: Source,
        hold: str | timedelta | None = None,
        *,
        spec: SpecSource | None = None,
        current: Source | None = None,
    ) -> WhatIf:
        """For scoring many tables on one log, which is read once."""
        seconds = hold_seconds(hold)
        limits = self.spec if spec is None else with_new_limits(self.spec, spec)
        return WhatIf(self, gather(log, limits, current=current).held_for(seconds), limits, seconds)

    def evaluate(self, log: Source, *, executor: Executor | None = None) -> "Evaluation":
        """A second opinion on the plan that `recommend` makes from `log`."""
        from trimtab.tune.second_opinion import evaluate

        return evaluate(self, gather(log, self.spec), executor)

    def save(self, path: str | os.PathLike[str], *, home: Path | None = None) -> None:
        """Side files are found relative to the model. `home` is its folder, where it is to be moved after saving."""
        learned, arrays = self.pipeline.to_archive()
        meta = {
            "spec": self.spec.to_meta(home or Path(path).resolve().parent),
            "method": self.method,
            "seed": self.seed,
            "pipeline": learned,
            "span": self.span,
            "left_out": self.left_out,
            "notes": self.notes,
        }
        archive.save(path, _KIND, _VERSION, meta, arrays)


@dataclass(frozen=True, eq=False, repr=False)
class WhatIf:
    """A model, brought to the units of one log."""

    model: Model
    log: Log
    spec: Spec
    hold: int | None

    @cached_property
    def _evaluator(self) -> Evaluator:
        return self.model.pipeline.evaluator(Dataset(self.log, self.spec, self.model.seed), self.hold)

    def score(self, plan: Source) -> Plan:
        """As `Model.score`."""
        given = read_given(plan, self.spec, self.log)
        return self.score_settings(given.settings, given.notes)

    def score_settings(self, settings: np.ndarray, notes: Sequence[str] = ()) -> Plan:
        """Of legal settings for all units."""
        model, log = self.model, replace(self.log, notes=[*self.log.notes, *notes])
        with blas_threads(1):
            proposal = self._evaluator.given(settings)
        return Plan(proposal, self.spec, log, model.method, self.hold, model.digest, model.file)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a saved model. That runs no code from the file."""
    version, meta, arrays = archive.load(path, _KIND, _VERSION)
    if version == 1:
        meta["pipeline"], arrays = from_version_1(meta["method"], meta["learner"], arrays)
    pipeline = Pipeline.from_archive(meta["pipeline"], arrays)
    spec, (start, end) = Spec.from_meta(meta["spec"], Path(path).resolve().parent), meta["span"]
    return Model(
        spec,
        meta["method"],
        meta["seed"],
        pipeline,
        (start, end),
        meta["left_out"],
        meta["notes"],
        file_digest(path),
        Path(path).resolve(),
    )


def fit(
    log: Source, spec: SpecSource, method: str = "default", seed: int = 0, *, executor: Executor | None = None
) -> Model:
    """Learn from `log`: one or more paths, or a Polars or pandas frame. `method` is "default" or "paper"."""
    return _fit(log, spec, method, seed, None, executor)[0]


def run(
    log: Source,
    spec: SpecSource,
    method: str = "default",
    seed: int = 0,
    hold: str | timedelta | None = None,
    *,
    current: Source | None = None,
    executor: Executor | None = None,
) -> tuple[Model, Plan]:
    """`fit` and then `recommend`, with the log read once."""
    seconds = hold_seconds(hold)
    model, data = _fit(log, spec, method, seed, current, executor)
    return model, model._plan(data, seconds)


def _fit(
    source: Source, spec: SpecSource, method: str, seed: int, current: Source | None, executor: Executor | None
) -> tuple[Model, Dataset]:
    if seed < 0:
        raise InputError(f"The seed is {seed}. Use a whole number from 0.")
    loaded = load_spec(spec)
    names = part_names(method, loaded.method.model, loaded.method.optimiser)
    log = gather(source, loaded, current=current)
    data = Dataset(log, loaded, int(seed), executor)
    with beside_workers(executor):
        pipeline = Pipeline.fit(names, data)
    return Model(loaded, method, data.seed, pipeline, (log.start, log.end), log.left_out, log.notes), data


def hold_seconds(hold: str | timedelta | None) -> int | None:
    if hold is None:
        return None
    try:
        seconds = hold.total_seconds() if isinstance(hold, timedelta) else durations.seconds(str(hold))
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= _LONGEST_HOLD:
        raise InputError(
            f"The hold '{hold}' is not a length of time from a second to a year. Write it as 30m, 1h or 7d."
        )
    return round(seconds)
