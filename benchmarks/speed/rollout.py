"""Each command of a rollout at the paper's size, as a whole process, beside Polars reading the same log.

python -m benchmarks.speed.rollout
"""

import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.timing import TRIMTAB, compare, measure_process
from trimtab.fleet.allowed import Allowed
from trimtab.fleet.gather import gather
from trimtab.fleet.handover import settings_table, write_handover
from trimtab.fleet.spec import load_spec
from trimtab.sim import cells


def write_plan(folder: Path, log: Path, spec_path: Path) -> None:
    """A plan that moves every knob of every cell, made without a model."""
    spec = load_spec(spec_path)
    gathered = gather(log, spec)
    folder.mkdir()
    write_handover(folder, spec, gathered)
    settings = Allowed(spec, gathered).round(gathered.current + 0.2 * (spec.space.high - spec.space.low))
    settings_table(spec, gathered.units, settings).with_columns(gain=pl.lit(0.05)).write_csv(folder / "plan.csv")
    (folder / "summary.json").write_text('{"gain": 0.05}')


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        [log], spec = cells.simulate(2945, 9).write(folder)
        spec.write_text(spec.read_text() + '\n[export]\nobject = "ManagedElement={cell},EUtranCellFDD={cell}"\n')
        write_plan(folder / "plan", log, spec)
        floor = measure_process([sys.executable, "-c", "import polars, sys; polars.read_csv(sys.argv[1])", log], 3)
        commands = {
            "init": [log],
            "check": [log, "--spec", spec],
            "explore": [log, "--spec", spec, "--days", 9, "--share", 1],
            "trial": [folder / "plan"],
            "verify": [log, "--spec", spec, "--trial", folder / "trial", "--start", "2026-03-08"],
            "export": [folder / "plan", "--current", folder / "plan/rollback.csv"],
        }
        for command, arguments in commands.items():
            ours = measure_process([*TRIMTAB, "tune", command, *arguments, "--out", folder / command])
            compare(f"tune {command}, 2,945 cells and 636,120 rows", ours, "Polars reading the CSV", floor)


if __name__ == "__main__":
    main()
