"""The named methods. Each is imported when it is first used, so that one never pays for another's libraries."""

from concurrent.futures import Executor
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np

from trimtab.errors import InputError
from trimtab.tune.data.log import Log
from trimtab.tune.planning.results import Proposal
from trimtab.tune.spec.schema import Spec

_MODULES = {"default": "trimtab.tune.default", "paper": "trimtab.tune.paper"}


class Learner(Protocol):
    """What a method learned from a log."""

    def propose(self, log: Log, spec: Spec, hold_seconds: int | None, executor: Executor | None = None) -> Proposal:
        """Settings for the units of `log`, which may differ from the log that was learned from."""

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON values and arrays."""


class Preset(Protocol):
    def fit(self, log: Log, spec: Spec, seed: int, executor: Executor | None = None) -> Learner: ...

    def from_archive(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Learner: ...


def preset(method: str) -> Preset:
    if method not in _MODULES:
        raise InputError(f"There is no method '{method}'. Use {' or '.join(_MODULES)}.")
    return cast(Preset, import_module(_MODULES[method]))
