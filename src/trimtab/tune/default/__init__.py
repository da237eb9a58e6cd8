"""The default method: learned curves with their uncertainty, a cautious search, and a gain that allows for error."""

from concurrent.futures import Executor

from trimtab.tune.data.log import Log
from trimtab.tune.default.learner import Learner, from_archive
from trimtab.tune.spec.schema import Spec

__all__ = ["Learner", "fit", "from_archive"]


def fit(log: Log, spec: Spec, seed: int, executor: Executor | None = None) -> Learner:
    # Making a plan from a saved model does without SciPy's optimisers, which are slow to import.
    from trimtab.tune.default.training import train

    return train(log, spec, seed, executor)
