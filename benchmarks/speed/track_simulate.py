"""The slides' experiment, 200 runs of 17,520 rounds, beside a NumPy loop with rank-one updates."""

import numpy as np

from benchmarks.timing import compare, measure
from benchmarks.track.peers import GRID
from benchmarks.track.slides import slides_world, spec_with
from trimtab.sim.demand_play import play, prepare
from trimtab.track.models.additive import additive_values

RUNS = 200


def numpy_run(world, values):
    """One run on the same features. It is spared the opening phase, and scores the grid on a small block only."""
    rng, start, shares = np.random.default_rng(0), world.start, np.c_[GRID[:, 0], 1 - GRID.sum(axis=1), GRID[:, 1]]
    past = np.pad(values[:start], ((0, 0), (0, 2)))
    inverse, moment = np.linalg.inv(past.T @ past + 0.01 * np.eye(past.shape[1])), past.T @ world.past_load[:, 0]
    noise = ((shares @ world.noise[0]) * shares).sum(axis=1)
    for now in range(start, len(values)):
        context, theta = values[now], inverse @ moment
        cross = context @ inverse[:-2]
        width = np.sqrt(cross[:-2] @ context + 2 * GRID @ cross[-2:] + ((GRID @ inverse[-2:, -2:]) * GRID).sum(axis=1))
        predicted = np.clip(context @ theta[:-2] + GRID @ theta[-2:], 0, 1)
        best = np.argmin((predicted - world.target[now]) ** 2 + noise - 0.08 * width)
        load = world.baseline[now, 0] + shares[best] @ world.effect[now, 0] + np.sqrt(noise[best]) * rng.normal()
        phi = np.concatenate([context, GRID[best]])
        gain = inverse @ phi
        inverse -= np.outer(gain, gain / (1 + gain @ phi))
        moment += phi * load


if __name__ == "__main__":
    world = slides_world()
    player = prepare(world, spec_with({}), "paper")
    values = additive_values(player.model, world.contexts)
    loop = measure(lambda: numpy_run(world, values), repeats=3).per(1 / RUNS)
    note = f"{values.shape[1] + 2} features; the loop is timed on one run"
    for when in ("first", "again"):
        compare(f"The slides' experiment, {when}", measure(lambda: play(world, player, RUNS)), "NumPy loop", loop, note)
