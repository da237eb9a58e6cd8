"""What the loop remembers from one night to the next."""

import os
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.io.store import archive
from trimtab.tune.data.history import positions

_KIND, _VERSION = "loop state", 1
_SETTINGS = ("start", "plan", "live", "ordered", "earlier")


@dataclass(frozen=True)
class LoopState:
    """Times are seconds since 1970. A unit that came after the first night never takes part.

    The measures are the reward, each guardrail, and last the served weight.
    """

    units: list[str]
    knobs: dict[str, list[str] | None]  # with the choices of each, which give meaning to the arrays
    measures: list[str]
    seed: int
    share: float
    cluster: Int[np.ndarray, " units"]  # what the lot draws; -1 for a unit that came later
    size: Float[np.ndarray, " clusters"]  # what the lot is stratified by

    since: int  # from when the gain is measured: the start, a new share, or the end of a halt
    baseline: Float[np.ndarray, "2 measures units days"]  # daily means before the start, and their weights
    baseline_end: int
    settled: Float[np.ndarray, "2 measures units"]  # weighted sums and weights over the first `settled_days` since
    paths: Float[np.ndarray, "measures 2 days"]  # daily means since, of the units that take part and of the rest

    start: Float[np.ndarray, "units knobs"]
    plan: Float[np.ndarray, "units knobs"]
    live: Float[np.ndarray, "units knobs"]  # what ran when the last answer was made
    ordered: Float[np.ndarray, "units knobs"]  # that answer
    earlier: Float[np.ndarray, "nights units knobs"]  # and the answers before it, which may yet arrive
    overruled: Bool[np.ndarray, " units"]  # a person changed these, so the loop leaves them alone
    priority: Float[np.ndarray, " units"]  # what each unit was expected to gain when its plan last moved
    spent: Float[np.ndarray, " guardrails"]  # the predicted worsening of all plans so far

    log_end: int  # of the log that the last answer was made from
    limits: str = ""  # a digest of the spec that it was made under
    night: int = 0  # how many were answered
    called: float = 0.0  # when the last was, by this machine's clock
    learned_at: int = 0  # the end of the log that the plan was last learned from
    curves: list[dict[str, list[float]]] = field(default_factory=list)  # of that model
    tries: float = 0.0  # how often each knob was moved to explore, on average
    settled_days: int = 0
    strained: bool = False  # whether the last answer's day showed a likely breach
    halted: str = ""  # why the loop rolled back, until a person resumes it
    halted_at: int = 0
    summary: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)

    def with_units(self, units: list[str], current: Float[np.ndarray, "units knobs"]) -> LoopState:
        """For `units`, which has all of the state's. The new ones run `current`."""
        if units == self.units:
            return self
        at = positions(pl.Series(units), self.units)
        new = at < 0
        settings = {name: np.where(new[:, None], current, getattr(self, name)[..., at, :]) for name in _SETTINGS}
        return replace(
            self,
            units=units,
            cluster=np.where(new, -1, self.cluster[at]),
            overruled=self.overruled[at] & ~new,
            priority=self.priority[at] * ~new,
            baseline=self.baseline[:, :, at] * ~new[:, None],
            settled=self.settled[:, :, at] * ~new,
            reasons=["control" if each < 0 else self.reasons[each] for each in at],
            **settings,
        )

    def measured_from(self, since: int) -> LoopState:
        return replace(self, since=since, settled=0 * self.settled, settled_days=0, paths=self.paths[..., :0])

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        meta = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in arrays}
        archive.save(path, _KIND, _VERSION, meta, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> LoopState:
        _, meta, arrays = archive.load(path, _KIND, _VERSION)
        return cls(**(meta | arrays))
