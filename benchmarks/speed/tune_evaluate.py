"""The whole `tune evaluate` of a default model at the paper's size, beside the LightGBM peer's fit and plan."""

import sys
import tempfile
from pathlib import Path

from benchmarks.paper.studies import PAPER_CELLS
from benchmarks.timing import TRIMTAB, compare, measure_process
from trimtab import tune
from trimtab.sim import cells


def main():
    with tempfile.TemporaryDirectory() as folder:
        (log,), spec = cells.simulate(PAPER_CELLS, policy="habits", seed=1).write(folder)
        tune.fit(log, spec).save(model := Path(folder, "model.trimtab"))
        ours = measure_process([*TRIMTAB, "tune", "evaluate", log, "--model", model, "--out", Path(folder, "ours")])
        peer = measure_process([sys.executable, "-m", "benchmarks.peers", "lightgbm", log, spec, Path(folder, "peer")])
        compare(f"tune evaluate, {PAPER_CELLS:,} cells", ours, "LightGBM", peer)
        plan = measure_process([*TRIMTAB, "tune", "recommend", log, "--model", model, "--out", Path(folder, "plan")])
        compare("The same", ours, "tune recommend", plan)


if __name__ == "__main__":
    main()
