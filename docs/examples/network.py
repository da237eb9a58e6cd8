"""Stands in for a live network in docs/rollout.md: `python network.py [FILE DAYS]...`

It starts from three days with no change, loads each file and runs for that many days, and writes its exports.
"""

import sys
from pathlib import Path

import polars as pl

from trimtab.sim import cells

start = world = cells.simulate(cells=300, days=3, policy="fixed")
for file, days in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    world = world.run(pl.read_csv(file), int(days))

knobs, facts = list(world.spec["knobs"]), world.spec["static"]
settings = world.log.unpivot(knobs, index=["time", "cell"], variable_name="knob").sort("time")
exports = {
    "counters": world.log.drop(*knobs, *facts),
    "sites": world.truth.facts.with_columns(site=pl.col("cell").str.extract(r"(S\d+)")),
    "neighbours": world.truth.neighbours(),
    "snapshot": start.current.with_columns(time=world.log["time"].min()),
    "changes": settings.filter(pl.col("value").diff().over("cell", "knob") != 0),
    "live": world.current,
}
Path("exports").mkdir(exist_ok=True)
for name, table in exports.items():
    table.write_csv(f"exports/{name}.csv", datetime_format="%Y-%m-%d %H:%M")
gain = start.score(world.current).gain
print(f"It is {world.end:%Y-%m-%d %H:%M}. True throughput is {gain:+.1%} from where it began.")
