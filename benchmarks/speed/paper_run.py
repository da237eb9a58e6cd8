"""`tune run --method paper` at the paper's size, as a whole process that compiles everything."""

import os
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.paper.studies import PAPER_CELLS
from benchmarks.timing import TRIMTAB, measure_process
from trimtab.sim import cells


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, world = Path(name), cells.simulate(PAPER_CELLS)
        logs, spec = world.write(folder, parquet=True)
        command = [*TRIMTAB, "tune", "run", *logs, "--spec", spec, "--out", folder / "out", "--method", "paper"]
        timing = measure_process(command, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")})
        true = world.score(pl.read_csv(folder / "out" / "plan.csv", infer_schema=False)).gain
        print(f"tune run, paper, {PAPER_CELLS:,} cells: {timing} | {timing.result.splitlines()[0]} Truly {true:+.1%}.")


if __name__ == "__main__":
    main()
