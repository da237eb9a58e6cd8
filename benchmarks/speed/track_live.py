"""A live round, `decide` and `observe`, beside bayesianbandits on the same features and frames."""

from functools import partial
from itertools import count

import numpy as np

from benchmarks.timing import compare_in_turns, measure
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


def race(work, ours, peer_name, peer, repeats):
    compare_in_turns(work, partial(measure, ours, repeats, True), peer_name, partial(measure, peer, repeats, True), 9)


if __name__ == "__main__":
    world = World(Case())
    for work, block, repeats in [("A live half-hour", 1, 400), ("A live day", 48, 25)]:
        peer = BayesianBandits(world.replay, block)
        race(work, rounds(world, world.tracker(), block), "bayesianbandits", rounds(world, peer, block), repeats)
    race("A live half-hour", rounds(world, world.tracker(), 1), "bayesianbandits' calls alone", bare_rounds(world), 400)
