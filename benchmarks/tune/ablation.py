"""Each part of the default method, left out in the worlds that it is there for.

python -m benchmarks.tune.ablation
"""

from benchmarks.tune.runs import run_many, show

WORLDS = {
    "fleet-lopsided-campaign-300": ["contrasts", "days", "context", "own_response", "steady_counters"],
    "fleet-clashing-habits-300": ["pairs"],
    "drawn-300": ["support", "network"],
    "cells-habits-300": ["neighbours", "network", "mediation", "rule"],
    "cells-random-300": ["mediation", "rule"],
    "cells-rural-300": ["guards"],
    "lte": ["network", "own_response"],
}
SHOWN = ["share", "hurt", "gain", "promised", "served"]


def main():
    parts = [(world, without) for world, names in WORLDS.items() for without in [(), *((name,) for name in names)]]
    runs = run_many([(world, seed, without) for world, without in parts for seed in range(10, 12)])
    show(runs.select("world", "without", *SHOWN).group_by("world", "without", maintain_order=True).mean())


if __name__ == "__main__":
    main()
