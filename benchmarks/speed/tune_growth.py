"""How the time and memory of the default `tune run` grow, on logs of a Parquet file a day.

python -m benchmarks.speed.tune_growth            the paper's network and ten times it, with 40 counters
python -m benchmarks.speed.tune_growth national   100,000 synthetic units with 14 knobs, for 30 days
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.paper.studies import PAPER_CELLS
from benchmarks.timing import TRIMTAB, measure_process
from trimtab.sim import cells, synthetic


def run(world):
    with tempfile.TemporaryDirectory() as folder:
        logs, spec = world.write(folder, parquet=True)
        timing = measure_process([*TRIMTAB, "tune", "run", *logs, "--spec", spec, "--out", Path(folder, "plan")])
        summary = json.loads(Path(folder, "plan/summary.json").read_text())
        promise = "{gain:.1%} ({gain_low:.1%} to {gain_high:.1%})".format_map(summary)
        print(
            f"{len(world.units):,} units, {24 * len(logs) * len(world.units):,} rows: {timing}, promising {promise}",
            flush=True,
        )
        return timing.seconds


def main():
    if sys.argv[1:] == ["national"]:
        run(synthetic.simulate("lopsided", 100_000, 30, knobs=14))
    else:
        small, large = (run(cells.simulate(size * PAPER_CELLS, extra_counters=31)) for size in (1, 10))
        print(f"Ten times the cells take {large / small:.1f} times as long.")


if __name__ == "__main__":
    main()
