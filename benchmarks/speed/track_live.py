"""A live round, `decide` and `observe`, beside bayesianbandits on the same features and frames."""

from itertools import count

import numpy as np

from benchmarks.timing import compare, measure
from benchmarks.track.london import Case, World
from benchmarks.track.peers import GRID, BayesianBandits


def rounds(world, tracker, block):
    """A function that plays the next round. The frames are made beforehand."""
    periods = list(world.periods[world.start :].iter_slices(block))[:4000]
    load = world.unsteered[world.start :, 0]
    readings = [part.select("time", kwh=load[at * block :][: len(part)]) for at, part in enumerate(periods)]
    turns = count()

    def play():
        at = next(turns)
        tracker.decide(periods[at])
        tracker.observe(readings[at])

    return play


def bare_rounds(world):
    """Only the library's own calls: draw a reward for 201 allocations, and learn from one."""
    peer = BayesianBandits(world.replay, 1)
    arms = np.repeat(peer.features(np.array([world.start])), len(GRID), axis=0)
    arms[:, -2:] = GRID
    return lambda: peer.model.partial_fit(arms[[peer.model.sample(arms).argmax()]], np.zeros(1))


if __name__ == "__main__":
    world = World(Case())
    for work, block, repeats in [("A live half-hour", 1, 3000), ("A live day", 48, 200)]:
        ours = measure(rounds(world, world.tracker(), block), repeats, warm_up=True)
        peer = measure(rounds(world, BayesianBandits(world.replay, block), block), repeats, warm_up=True)
        compare(work, ours, "bayesianbandits", peer)
        if block == 1:
            bare = measure(bare_rounds(world), repeats, warm_up=True)
            compare(work, ours, "bayesianbandits' calls alone", bare, "with no features, frames or ledger")
