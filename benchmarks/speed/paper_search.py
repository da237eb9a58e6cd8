"""The paper's search on 2,945 cells, 14 knobs and 5 members, beside batched PyTorch with 10 starts and 50 steps."""

from functools import partial

import jax
import numpy as np

from benchmarks.paper import torch_twin
from benchmarks.paper.studies import PAPER_CELLS, study_of
from benchmarks.timing import compare_in_turns, measure
from trimtab.sim import cells
from trimtab.tune.models.ensemble.contexts import RowContext, moments, outlook
from trimtab.tune.models.ensemble.encoded import EncodedUnits
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.gradient.ascent import ascend
from trimtab.tune.planning.gradient.policy import draw
from trimtab.tune.planning.gradient.policy_gradient import learn_policy, logging_policy
from trimtab.tune.spec.method import Method

STARTS = 10
# The best of rates from 0.1 to 1, and of chunks from 64 cells to all.
TORCH_RATE, TORCH_CHUNK = 0.4, 256


def race(ensemble, policy, grid, ahead, limits):
    context, box = RowContext(*(part[:, 0].copy() for part in ahead.context)), [grid.encode(limit) for limit in limits]
    every = [np.broadcast_to(limit, (STARTS, *limit.shape)) for limit in limits]
    random = grid.encode(grid.uniform(*every, np.random.default_rng(0)))
    members = [torch_twin.Member(jax.tree.map(lambda leaf, at=at: leaf[at], ensemble)) for at in range(5)]

    def ours(method):
        starts = random
        if method.search == "hybrid":
            starts = grid.encode(draw(policy, grid, context.flat(), limits, STARTS, np.random.default_rng(0)))
        return ascend(EncodedUnits.at_rows(ensemble, context), starts, *box, method).value.max(axis=0)

    def peer():
        return torch_twin.search(members, ensemble.head, context, random, *box, 50, TORCH_RATE, 1.0, TORCH_CHUNK)

    def objectives(mine, theirs):
        return f"objective {mine.mean():.5f} and {theirs.mean():.5f}"

    for work, method in (
        ("Search, the same 10 starts, up to 50 steps", Method(search="random", ascent_steps=50, race=False)),
        ("Search, the same 10 starts, raced to convergence", Method(search="random")),
        ("Search, 10 starts from the policy, raced", Method()),
    ):
        timed = partial(measure, partial(ours, method), warm_up=True)
        compare_in_turns(work, timed, "PyTorch", partial(measure, peer), note=objectives)


def main():
    for world in ({"seed": 0}, {"seed": 1, "policy": "habits"}, {"seed": 2, "policy": "campaign"}):
        print(world, flush=True)
        race_in(cells.simulate(PAPER_CELLS, **world))


def race_in(world):
    # A sample of the log keeps the fit short, and the search's cost does not depend on it.
    study = study_of(world, max_rows=100_000, train_steps=1000)
    ahead = outlook(study.log, study.scales, study.examples.window, moments(study.log, 3600, 1))
    allowed = Allowed(study.spec, study.log)
    race(
        study.ensemble(None), learn_policy(study, logging_policy(study)), study.grid, ahead, (allowed.low, allowed.high)
    )


if __name__ == "__main__":
    main()
