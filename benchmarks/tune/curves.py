"""A report's curves beside the truth, at four values of each knob from its lowest to its highest.

python -m benchmarks.tune.curves [SEED]
"""

import sys
import tempfile

import numpy as np
import polars as pl

from benchmarks.tune.runs import show
from trimtab import tune
from trimtab.sim import cells


def points(count, policy, seed):
    world = cells.simulate(count, policy=policy, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        plan = tune.run(*world.write(folder, parquet=True))[1]
    for knob, curve in zip(plan.spec.knobs, plan.proposal.curves, strict=True):
        for at in np.unique(np.linspace(0, len(curve.values) - 1, 4).round().astype(int)):
            true = world.score(world.current.with_columns(pl.lit(float(curve.values[at])).alias(knob))).gain
            yield f"{count} {policy}", knob, curve.values[at], curve.gain[at], curve.low[at], curve.high[at], true


def main(seed=10):
    rows = [row for count in (300, 900) for policy in ("random", "habits") for row in points(count, policy, int(seed))]
    table = pl.DataFrame(rows, ["world", "knob", "value", "gain", "low", "high", "true"], orient="row")
    error, held = (pl.col("gain") - pl.col("true")).abs(), pl.col("true").is_between("low", "high")
    false_gain = (pl.col("low") > 0) & (pl.col("true") < 0)
    show(table.top_k(8, by=error))
    show(table.select(pl.len(), held=held.sum(), false_gains=false_gain.sum(), mean_error=error.mean()))


if __name__ == "__main__":
    main(*sys.argv[1:])
