"""`tune recommend` for 2,945 cells as a whole process, after a first run, beside importing JAX and Polars."""

import sys
import tempfile
from pathlib import Path

from benchmarks.paper.studies import PAPER_CELLS
from benchmarks.timing import TRIMTAB, compare, measure_process
from trimtab import tune
from trimtab.sim import cells


def race(logs, models, out):
    imports = measure_process([sys.executable, "-c", "import jax, polars"], 5)
    for method, model in models.items():
        for work, files, hold in (("9 days of log", logs, "1d"), ("its last day, for an hour", logs[-1:], "1h")):
            command = [*TRIMTAB, "tune", "recommend", *files, "--model", model, "--out", out, "--hold", hold]
            measure_process(command)
            compare(f"tune recommend, {method}, {work}", measure_process(command, 3), "imports", imports)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, world = Path(name), cells.simulate(PAPER_CELLS)
        logs, spec = world.write(folder, parquet=True)
        models = {"default": folder / "default.trimtab", "paper": folder / "paper.trimtab"}
        tune.fit(logs, spec).save(models["default"])
        # A sample of the log keeps this fit short, and gives a model of the same size.
        tune.fit(logs, world.spec | {"method": {"max_rows": 50_000}}, "paper").save(models["paper"])
        race(logs, models, folder / "out")


if __name__ == "__main__":
    main()
