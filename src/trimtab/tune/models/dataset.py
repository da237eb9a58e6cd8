"""The input of a fit or of a plan."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from trimtab.tune.data.log import Log
from trimtab.tune.spec.schema import Spec

REWARD, SERVED, FIRST_GUARDRAIL = 0, 1, 2  # the numbers of the measures; `SERVED` is the reward's weight


@dataclass(frozen=True, eq=False)
class Dataset:
    log: Log
    spec: Spec
    seed: int
    executor: Executor | None = None
    _derived: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def derive[Derived](self, function: Callable[[Dataset], Derived]) -> Derived:
        """`function` of this dataset, worked out once for all the parts of a pipeline that ask."""
        if function not in self._derived:
            self._derived[function] = function(self)
        return self._derived[function]
