"""The tariffs demo: a made-up population, its spec, and a simulation on it."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tomli_w

from trimtab.io.tables.write import write_csv
from trimtab.sim.demand import Options
from trimtab.sim.demand_population import RESPONSE, population
from trimtab.sim.demand_simulation import simulate_tracking
from trimtab.track import Tracker

STEERED_DAYS, METERS, METERED_DAYS, CUSTOMERS = 60, 40, 56, 1000
LIMITS = {
    "prices": [4.0, 12.0, 20.0],
    "max_dear_time": 0.05,
    "max_bill_rise": 0.0,
    "max_events": 60,
    "seasons": ["04-01", "10-01"],
    "max_changes": 4,
    "min_duration": "1h",
    "min_notice": "6h",
    "barred": {"High": ["22:00-07:00"]},
}


def run_demo(folder: Path, seed: int = 0) -> dict[str, Any]:
    """Fill an existing folder with an example of each input, and return the simulation's summary.

    The history's last day is held back as `periods.csv`. `readings.csv` is what follows a new tracker's decision on it.
    """
    frame, spec = population(seed=seed)
    spec, rng = spec | LIMITS, np.random.default_rng(seed)
    frame = frame.with_columns(moved=RESPONSE * pl.col("tariff").replace_strict({"Low": 1, "Normal": 0, "High": -1}))
    history, last = frame.head(-48), frame.tail(48)
    periods = last.select("time", "temperature", smooth=0.2)
    tracker = Tracker.from_history(history, spec)
    tracker.timeline.compiled = False
    shares = tracker.decide(periods)
    names = pl.DataFrame({"customer": [f"home-{number:04}" for number in range(CUSTOMERS)]})
    meters = names.head(METERS).with_columns(keen=np.arange(METERS) % 4 == 0)
    meters = meters.join(history.tail(METERED_DAYS * 48), how="cross", maintain_order="left_right")
    load = (pl.col("kwh") + (4 * pl.col("keen") - 1) * pl.col("moved")) * rng.gamma(9, 1 / 9, len(meters))
    tables = {
        "history": history.drop("moved"),
        "periods": periods,
        "readings": last.select(
            "time", (pl.col("kwh") - pl.col("moved") + RESPONSE * (shares["Low"] - shares["High"])).round(5)
        ),
        "customers": names.with_columns(opt_out=np.where(rng.random(CUSTOMERS) < 0.05, "yes", "no")),
        "meters": meters.select("customer", "time", "tariff", "temperature", load.round(3)),
    }
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    (folder / "spec.toml").write_text(tomli_w.dumps(spec), encoding="utf-8")
    options = Options(days=STEERED_DAYS, hourly=0.3, rebound=0.2, correlation=0.8)
    simulation = simulate_tracking(folder / "history.csv", folder / "spec.toml", runs=4, seed=seed, options=options)
    simulation.write_into(folder)
    return simulation.summary
