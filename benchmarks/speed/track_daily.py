"""A day's commands as whole processes, on the demo's files, beside importing Polars and NumPy."""

import contextlib
import sys
import tempfile
from functools import partial

from benchmarks.timing import TRIMTAB, compare_in_turns, measure_process

COMMANDS = [
    "forecast periods.csv --out offer.csv",
    "decide periods.csv --out shares.csv",
    "assign shares.csv --customers customers.csv --out tariffs.csv",
    "export tariffs.csv --program p --scale 0.01 --out events.json",
    "report --out tracking.html",
]

if __name__ == "__main__":
    imports = partial(measure_process, [sys.executable, "-c", "import numpy, polars"])
    with tempfile.TemporaryDirectory() as folder:
        measure_process([*TRIMTAB, "demo", "tariffs", "--out", folder])
        with contextlib.chdir(folder):
            measure_process([*TRIMTAB, "track", "start", "history.csv", "--spec", "spec.toml", "--state", "state"])
            for words in map(str.split, COMMANDS):
                ours = partial(measure_process, [*TRIMTAB, "track", *words, "--state", "state"])
                compare_in_turns(f"track {words[0]}", ours, "the imports", imports)
