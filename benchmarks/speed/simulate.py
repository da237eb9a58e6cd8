"""The simulators: writing a log, scoring a plan and searching for the best one."""

import tempfile
from pathlib import Path

from benchmarks.timing import TRIMTAB, compare, measure, measure_process
from trimtab.sim import cells, synthetic


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        paper_size = measure_process([*TRIMTAB, "simulate", "cells", "--cells", 2945, "--out", folder / "large"])
        print(f"simulate cells, 2,945 cells and 9 days, whole process: {paper_size}", flush=True)
        print(f"cells.simulate().log, 300 cells and 9 days: {measure(lambda: cells.simulate().log)}", flush=True)
        world = cells.simulate()
        print(f"World.score, 300 cells: {measure(lambda: world.score(world.current), repeats=3)}", flush=True)
        print(f"World.best_plan, 300 cells, compiling included: {measure(world.best_plan)}", flush=True)

        fleet = synthetic.simulate(units=100_000, days=2)
        ours = measure(lambda: fleet.write(folder / "fleet", parquet=True))
        log = fleet.log
        floor = measure(lambda: log.write_parquet(folder / "floor.parquet", compression="lz4"))
        compare("A synthetic fleet as Parquet, 4.8 million rows", ours, "writing the finished table", floor)


if __name__ == "__main__":
    main()
