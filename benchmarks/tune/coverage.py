"""Shares, how often the 95% interval holds the true gain, and false alarms where knobs do nothing.

python -m benchmarks.tune.coverage [GROUP...]    fleets, cells, large, sweeps, nothing; all by default
"""

import sys

from benchmarks.cases import CACHE
from benchmarks.tune.runs import run_many, show
from trimtab.sim import synthetic

POLICIES = ("random", "habits", "campaign", "rare")
FORMS = [form for form in synthetic.FORMS if form != "none"]
GROUPS = {
    "fleets": [(f"fleet-{form}-{policy}-300", seed) for form in FORMS for policy in POLICIES for seed in range(3)],
    "cells": [(f"cells-{policy}-300", seed) for policy in (*POLICIES, "rural") for seed in range(3)],
    "large": [(f"cells-{policy}-2945", 0) for policy in POLICIES]
    + [(f"fleet-{form}-habits-2945", 0) for form in FORMS],
    "sweeps": [("lte", seed) for seed in range(10)] + [("x264", seed) for seed in range(3)],
    "nothing": [(f"fleet-none-{policy}-100", seed) for policy in POLICIES for seed in range(25)]
    + [("cells-inert-300", seed) for seed in range(20)],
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
