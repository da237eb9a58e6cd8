"""`tune score` beside the truth, when all of 900 cells move one knob a step up or down.

python -m benchmarks.tune.what_if [SEED]
"""

import sys
import tempfile

import numpy as np
import polars as pl

from benchmarks.tune.runs import show
from trimtab import tune
from trimtab.sim import cells


def main(seed=10):
    world, rows = cells.simulate(900, policy="random", seed=int(seed)), []
    with tempfile.TemporaryDirectory() as folder:
        model = tune.fit(world.log, world.write(folder).spec)
    what_if = model.what_if(world.log)
    for knob in world.truth.knobs:
        place = np.searchsorted(knob.levels, world.current[knob.name])
        for step in (-1, 1):
            plan = pl.DataFrame({"cell": world.units, knob.name: np.take(knob.levels, place + step, mode="clip")})
            said, true = what_if.score(plan).proposal.total, world.score(plan).gain
            rows.append({"knob": knob.name, "step": step, **said._asdict(), "true": true})
    table = pl.DataFrame(rows).with_columns(error=pl.col("value") - pl.col("true"))
    show(table)
    error, held = table["error"].abs(), table["true"].is_between(table["low"], table["high"])
    print(f"{(error < 0.02).sum()} of {len(table)} within 2 points, at worst {error.max():.3f}; {held.sum()} covered")


if __name__ == "__main__":
    main(*sys.argv[1:])
