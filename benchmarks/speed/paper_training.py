"""Training the paper's ensemble, beside eager PyTorch, until each member has its PyTorch twin's held-out loss.

Both start from the same weights, on the same bootstrap sample of 636,000 rows and their twins.
"""

import numpy as np

from benchmarks.paper import torch_twin
from benchmarks.paper.studies import PAPER_CELLS, study_of
from benchmarks.timing import compare, measure
from trimtab.parallel import side_by_side
from trimtab.sim import cells
from trimtab.tune.models.ensemble.bootstrap import UntrainedMember, held_out_loss

# The best of rates from 0.003 to 0.06 for this many steps.
TORCH_STEPS, TORCH_RATE = 1500, 0.03


def race(training_set, method):
    def apprentice(member):
        return UntrainedMember.of(training_set, method, (0, member))

    def theirs(member, steps=TORCH_STEPS):
        own = apprentice(member)
        return torch_twin.train(own.network, training_set, own.bootstrap, own.apart, steps, TORCH_RATE, own.rng)

    def ours(member):
        own = apprentice(member)
        return held_out_loss(own.train(enough=peer.result[member]), own.apart)

    members = range(method.members)
    theirs(0, 100)  # PyTorch imports much of itself at the first step
    peer = measure(lambda: [theirs(member) for member in members])
    for work in ("Training, compiling included", "Training, compiled"):
        timing = measure(lambda: side_by_side(ours, members, spare=3))
        losses = f"held-out loss {np.mean(timing.result):.4f} and {np.mean(peer.result):.4f}"
        compare(work, timing, "PyTorch", peer, losses)


def main():
    # Rough matches are quicker to find, and as much work to learn from.
    study = study_of(cells.simulate(PAPER_CELLS), recall=0.5)
    race(study.training_set(), study.spec.method)


if __name__ == "__main__":
    main()
