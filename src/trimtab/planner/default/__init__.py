"""The default method: learned curves with their uncertainty, a cautious search, and a gain that allows for error."""

from concurrent.futures import Executor

from trimtab.fleet.log import Log
from trimtab.fleet.spec import Spec
from trimtab.planner.default.learner import Learner, from_archive

__all__ = ["Learner", "fit", "from_archive"]


def fit(log: Log, spec: Spec, seed: int, executor: Executor | None = None) -> Learner:
    # Making a plan from a saved model does without SciPy's optimisers, which are slow to import.
    from trimtab.planner.default.training import train

    return train(log, spec, seed, executor)
