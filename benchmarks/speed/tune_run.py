"""The whole default `tune run` at the paper's size, from a cold start, beside the LightGBM peer."""

import sys
import tempfile
from pathlib import Path

from benchmarks.paper.studies import PAPER_CELLS
from benchmarks.timing import TRIMTAB, compare, measure, measure_process
from trimtab import tune
from trimtab.sim import cells


def main():
    with tempfile.TemporaryDirectory() as folder:
        (log,), spec = cells.simulate(PAPER_CELLS, policy="habits", seed=1).write(folder)
        ours = measure_process([*TRIMTAB, "tune", "run", log, "--spec", spec, "--out", Path(folder, "ours")])
        peer = measure_process([sys.executable, "-m", "benchmarks.peers", "lightgbm", log, spec, Path(folder, "peer")])
        compare(f"tune run, {PAPER_CELLS:,} cells", ours, "LightGBM", peer)
        spec.write_text(spec.read_text() + '\n[method]\nfamilies = ["additive"]\n')
        alone = measure_process([*TRIMTAB, "tune", "run", log, "--spec", spec, "--out", Path(folder, "additive")])
        compare("The additive model alone", alone, "LightGBM", peer)
        model = tune.load(Path(folder, "ours/model.trimtab"))
        recommend = measure(lambda: model.recommend(log), warm_up=True)
        compare("score, warm", measure(lambda: model.score(log, recommend.result.table)), "recommend", recommend)
        what_if = model.what_if(log)
        again = measure(lambda: what_if.score(recommend.result.table), warm_up=True)
        compare("what_if.score, warm", again, "recommend", recommend)


if __name__ == "__main__":
    main()
