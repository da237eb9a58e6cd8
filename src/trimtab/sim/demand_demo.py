"""The tariffs demo: a made-up population, its spec, and a simulation on it."""

from pathlib import Path
from typing import Any

import tomli_w

from trimtab.io.tables.write import write_csv
from trimtab.sim.demand import Options
from trimtab.sim.demand_population import population
from trimtab.sim.demand_simulation import simulate_tracking

STEERED_DAYS = 90


def run_demo(folder: Path, seed: int = 0) -> dict[str, Any]:
    """Fill an existing folder, and return the simulation's summary.

    The history's last day is held back as `periods.csv` and `readings.csv`, to try `decide` and `observe` on.
    """
    frame, spec = population(seed=seed)
    history, last = frame.head(-48), frame.tail(48)
    write_csv(history, folder / "history.csv")
    write_csv(last.select("time", "temperature", smooth=0.1), folder / "periods.csv")
    write_csv(last.select("time", "tariff", "kwh"), folder / "readings.csv")
    (folder / "spec.toml").write_text(tomli_w.dumps(spec), encoding="utf-8")
    options = Options(days=STEERED_DAYS, hourly=0.3, rebound=0.2, correlation=0.8)
    simulation = simulate_tracking(folder / "history.csv", folder / "spec.toml", runs=6, seed=seed, options=options)
    simulation.write_into(folder)
    return simulation.summary
