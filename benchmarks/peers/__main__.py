"""Run one peer:  python -m benchmarks.peers NAME LOG SPEC OUT

It writes OUT/plan.csv and OUT/summary.json, whose `gain` is the peer's own claim.
"""

import argparse
import importlib
import json
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.peers import NAMES
from benchmarks.peers.periods import Periods
from benchmarks.peers.search import claimed_gain

_HOMES = {
    "lightgbm": ("boosted", "plan"),
    "econml": ("double_ml", "plan"),
    "d3rlpy": ("offline_rl", "plan"),
    "single": ("simple", "best_for_all"),
    "logged": ("simple", "best_logged"),
}


def run(name, log, spec, out):
    data = Periods(log, spec)
    module, function = _HOMES[name]
    if len(data.unit) > data.units:
        levels, model, choices = getattr(importlib.import_module(f"benchmarks.peers.{module}"), function)(data)
        gain = claimed_gain(data, model, levels)
    else:  # no setting ever changed
        levels, gain, choices = data.current, 0.0, {}
    settings = data.values(levels)
    assert data.allowed.is_legal(settings).all()
    out.mkdir(parents=True, exist_ok=True)
    table = pl.DataFrame([pl.Series(data.spec.unit_name, data.names), *data.spec.space.to_frame(settings)])
    table.write_csv(out / "plan.csv")
    changed = int(np.sum((levels != data.current).any(axis=1)))
    summary = {"units": data.units, "changed": changed, "gain": gain, "choices": choices}
    (out / "summary.json").write_text(json.dumps(summary, indent=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    for argument in ("log", "spec", "out"):
        parser.add_argument(argument, type=Path)
    run(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
