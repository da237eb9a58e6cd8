"""32 groups with 16 tariffs on four weeks of hourly data: the memory of each command, and the size of the state."""

import tempfile
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.timing import TRIMTAB, measure_process
from trimtab.sim.demand_population import population

TARIFFS = [f"T{number}" for number in range(16)]


def main(folder):
    frame, spec = population(29, 32, minutes=60)
    tariff = np.random.default_rng(0).choice(TARIFFS, (29 * 6, 32)).repeat(4, axis=0).ravel()
    frame, day = frame.with_columns(tariff=tariff), 24 * 32
    frame.head(-day).write_csv(folder / "history.csv")
    frame.tail(day).select("time", "temperature", smooth=0.2).unique().write_csv(folder / "periods.csv")
    frame.tail(day).select("time", "group", "kwh").write_csv(folder / "readings.csv")
    spec |= {"tariffs": TARIFFS, "default": "T8", "prices": list(range(4, 20))}
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    for command in (
        ["start", folder / "history.csv", "--spec", folder / "spec.toml"],
        ["decide", folder / "periods.csv", "--out", folder / "shares.csv"],
        ["observe", folder / "readings.csv"],
        ["report", "--out", folder / "report.html"],
    ):
        timing = measure_process([*TRIMTAB, "track", *command, "--state", folder / "state"])
        print(
            f"track {command[0]}: {timing}; the state has {(folder / 'state').stat().st_size / 1e6:.0f} MB", flush=True
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
