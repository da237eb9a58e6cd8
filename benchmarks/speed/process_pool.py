"""`tune.fit` with a pool of processes on a busy machine: with BLAS left to itself, beside one BLAS thread."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.timing import compare_in_turns, measure_process

THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
CELLS = 600


def fit():
    from trimtab import tune
    from trimtab.sim import cells

    world = cells.simulate(CELLS, policy="habits", seed=1)
    with ProcessPoolExecutor(os.process_cpu_count(), multiprocessing.get_context("spawn")) as pool:
        tune.fit(world.log, world.spec, executor=pool)


def main():
    free = {name: value for name, value in os.environ.items() if name not in THREADS}
    run = partial(measure_process, [sys.executable, "-c", f"from {__spec__.name} import fit; fit()"])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            held = partial(run, env=free | dict.fromkeys(THREADS, "1"))
            compare_in_turns(f"tune.fit, {CELLS} cells", partial(run, env=free), "with one BLAS thread", held, 3)
        finally:
            busy.kill()


if __name__ == "__main__":
    main()
