"""Gathering a log into sorted arrays, each in a whole process, beside the least that a pandas script would do.

python -m benchmarks.speed.gather [--cells N --days N --counters N]    the options time one Parquet log alone
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import tomli_w

from benchmarks.timing import compare, measure_process

KNOBS = [f"knob_{number}" for number in range(14)]
OURS = """
import sys
from trimtab.tune.data.gather import gather
from trimtab.tune.spec.schema import load_spec
log = gather(sys.argv[1], load_spec(sys.argv[2]))
print(sum(len(read()) for read in log.parts))
"""
PANDAS = """
import glob, sys
import pandas as pd
files = sorted(glob.glob(sys.argv[1]))
log = pd.read_parquet(files) if files[0].endswith("parquet") else pd.read_csv(files[0], parse_dates=["time"])
log = log.drop_duplicates(["cell", "time"]).sort_values(["cell", "time"])
print(len([log.filter(like=like).to_numpy(kind) for like, kind in (("knob", "f8"), ("counter", "f4"))]))
"""


def write_log(folder: Path, cells: int, days: int, counters: int, suffix: str) -> list[Path]:
    """Random numbers in the shape of a network's hourly log: a Parquet file a day, or one CSV file."""
    rng, names, frames = np.random.default_rng(0), [f"counter_{number}" for number in range(counters)], []
    units = pl.DataFrame({"cell": [f"C{number:06}" for number in range(cells)], "height": rng.integers(9, 60, cells)})
    for day in range(days):
        settings = units.hstack(pl.DataFrame(rng.integers(0, 13, (cells, len(KNOBS))), KNOBS))
        frame = settings[np.tile(np.arange(cells), 24)].with_columns(
            pl.Series("time", np.repeat(24 * day + np.arange(24), cells) * 3_600_000).cast(pl.Datetime("ms")),
            *(pl.Series(name, rng.integers(1, 10_000, 24 * cells) / 100) for name in [*names, "users", "throughput"]),
        )
        if suffix == "csv":
            frames.append(frame)
        else:
            frame.write_parquet(folder / f"log-{day:03}.parquet", compression="lz4")
    if frames:
        pl.concat(frames).write_csv(folder / "log-0.csv", datetime_format="%Y-%m-%d %H:%M")
    spec = {"unit": "cell", "time": "time", "static": ["height"], "counters": names}
    spec["reward"] = {"column": "throughput", "weight": "users"}
    spec["knobs"] = {name: {"min": 0, "max": 12, "step": 1} for name in KNOBS}
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    return [folder / f"log-*.{suffix}", folder / "spec.toml"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int)
    parser.add_argument("--days", type=int, default=9)
    parser.add_argument("--counters", type=int, default=40)
    args = parser.parse_args()
    for cells, counters, suffix in (
        [(args.cells, args.counters, "parquet")] if args.cells else [(2945, 9, "csv"), (2945, 40, "parquet")]
    ):
        with tempfile.TemporaryDirectory() as folder:
            files = write_log(Path(folder), cells, args.days, counters, suffix)
            ours = measure_process([sys.executable, "-c", OURS, *files])
            work = f"Gather {int(ours.result):,} rows of {suffix} with {counters} counters"
            if args.cells:
                print(f"{work}: Trimtab {ours}")
            else:
                compare(work, ours, "pandas", measure_process([sys.executable, "-c", PANDAS, *files]))


if __name__ == "__main__":
    main()
