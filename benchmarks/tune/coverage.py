"""Shares, how often the 95% interval holds the true gain, and false alarms where knobs do nothing.

python -m benchmarks.tune.coverage [GROUP...]    of those in GROUPS; all by default
"""

import sys

from benchmarks.cases import CACHE
from benchmarks.tune.runs import run_many, show

POLICIES = ("random", "habits", "campaign", "rare")
# These set no constant. Develop on seeds from 100.
GROUPS = {
    "drawn": [("drawn-1000", seed) for seed in range(20)] + [("drawn-300", seed) for seed in range(20, 40)],
    "referee": [(form, seed) for form in ("smooth", "rough") for seed in range(2)],
    "large": [("cells-random-2945", 0), ("cells-habits-2945", 7), ("cells-random-2945", 10), ("cells-habits-2945", 10)],
    "cells": [(f"cells-{policy}-300", seed) for policy in (*POLICIES, "rural") for seed in (10, 11)],
    "crrm": [("crrm-random", seed) for seed in range(4)],
    "sweeps": [("lte", seed) for seed in range(10)] + [("x264", seed) for seed in range(3)],
    "nothing": [(f"fleet-none-{policy}-100", seed) for policy in POLICIES for seed in range(25)]
    + [("cells-inert-300", seed) for seed in range(10)],
}


def main():
    for group in sys.argv[1:] or GROUPS:
        runs = run_many([(world, seed, ()) for world, seed in GROUPS[group]])
        runs.write_csv(CACHE / f"coverage-{group}.csv")
        show(runs.drop("seed", "without").group_by("world", maintain_order=True).mean())
        changes = (runs["changed"] > 0).sum()
        print(f"{group}: {len(runs)} runs, {runs['covered'].sum()} covered, {changes} with a change", end="\n\n")


if __name__ == "__main__":
    main()
