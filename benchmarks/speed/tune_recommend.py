"""`tune recommend` for 2,945 units as a whole process, after a first run, beside importing JAX and Polars."""

import sys
import tempfile
from pathlib import Path

from benchmarks.paper.studies import PAPER_CELLS
from benchmarks.timing import TRIMTAB, compare_in_turns, measure_process
from trimtab import tune
from trimtab.sim import cells, synthetic


def race(work, logs, model, *options):
    command = [*TRIMTAB, "tune", "recommend", *logs, "--model", model, "--out", model.with_suffix(""), *options]
    imports = [sys.executable, "-c", "import jax, polars"]
    measure_process(command)
    compare_in_turns(
        f"tune recommend, {work}", lambda: measure_process(command), "imports", lambda: measure_process(imports)
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, world = Path(name), cells.simulate(PAPER_CELLS)
        logs, spec = world.write(folder / "parquet", parquet=True)
        default, paper, few = (folder / f"{method}.trimtab" for method in ("default", "paper", "few"))
        tune.fit(logs, spec).save(default)
        # A sample of the log keeps this fit short, and gives a model of the same size.
        tune.fit(logs, world.spec | {"method": {"max_rows": 50_000}}, "paper").save(paper)
        race("default, 9 days of CSV", world.write(folder / "csv")[0], default)
        for model in (default, paper):
            race(f"{model.stem}, 9 days of Parquet", logs, model)
            race(f"{model.stem}, the last day, for an hour", logs[-1:], model, "--hold", "1h")
        # With few knobs the model has networks, and every combination of values is scored.
        logs, spec = synthetic.simulate(units=PAPER_CELLS, knobs=4).write(folder / "fleet", parquet=True)
        tune.fit(logs, spec).save(few)
        race("default, a fleet with 4 knobs, 9 days of Parquet", logs, few)


if __name__ == "__main__":
    main()
