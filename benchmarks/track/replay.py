"""Error, intervals and learned response on London's load, as the mean of seeds 0 to 2.

python -m benchmarks.track.replay [targets] [harder] [groups] [peers] [paper]
"""

import sys
from dataclasses import replace

from benchmarks.track.london import Case, World, referee, show
from benchmarks.track.peers import BayesianBandits, VowpalWabbit

CASES = {
    "each half-hour": Case(block=1),
    "a day ahead": Case(),
    "each half-hour, response 3, rebound 0.5": Case(block=1, response=3, rebound=0.5),
    "a day ahead, response 3, rebound 0.5": Case(response=3, rebound=0.5),
}
# A day's first period is decided on readings that ended 36 hours before it.
HARDER = {
    "readings 36 hours old": Case(delay=72),
    "and weather wrong by 1.5 degrees": Case(delay=72, weather_error=1.5),
    "and response 3, rebound 0.5": Case(delay=72, weather_error=1.5, response=3, rebound=0.5),
}


def worlds(case, groups=False):
    return [World(replace(case, seed=seed), groups) for seed in range(3)]


def ours(cases, preset="default"):
    for name, case in cases.items():
        show(f"{preset}, {name}", [world.play(world.tracker(preset=preset)) for world in worlds(case)])


def groups():
    for name, by_group in [("one pooled group", False), ("four groups", True)]:
        show(name, [world.play(world.tracker(by_group), by_group) for world in worlds(Case(), groups=True)])


def peers():
    builders = {"plain": lambda replay, _: referee.PlainTracker(replay), "bayesianbandits": BayesianBandits}
    for peer, build in (builders | {"Vowpal Wabbit": VowpalWabbit}).items():
        for name, case in CASES.items():
            replay = World(case).replay
            show(f"{peer}, {name}, seed 0", [replay.play(build(replay, case.block), case.block)])


PARTS = {
    "targets": lambda: ours(CASES),
    "harder": lambda: ours(HARDER),
    "groups": groups,
    "peers": peers,
    "paper": lambda: ours({name: case for name, case in CASES.items() if not case.rebound}, "paper"),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
