"""A made-up population of homes, for those who have no history of their own yet."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.sim.demand import lingering

TARIFFS = ["Low", "Normal", "High"]
RESPONSE = 0.022  # kWh in a period: about a tenth of the load


def population(
    days: int = 182, groups: int = 1, seed: int = 0, minutes: int = 30
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """A history with a trial of tariffs on some days, and its spec. Later groups are smaller and respond more."""
    if not 1 <= groups <= 32:
        raise InputError(f"groups is {groups}: give a value from 1 to 32.")
    rng, slots = np.random.default_rng(seed), 24 * 60 // minutes
    first = datetime(2024, 1, 1)
    time = pl.datetime_range(
        first, first + timedelta(days=days), f"{minutes}m", closed="left", time_zone="UTC", eager=True
    )
    local = time.dt.convert_time_zone("Europe/London").dt
    hour, weekend = (local.hour() + local.minute() / 60).to_numpy(), local.weekday().to_numpy() > 5
    winter = np.cos(2 * np.pi * (np.arange(len(time)) / slots - 20) / 365)
    weather = 3 * lingering(rng.normal(size=len(time)), np.exp(-1 / (3 * slots)))
    temperature = 11 - 7 * winter + 3 * np.cos(2 * np.pi * (hour - 15) / 24) + weather

    def peak(at: Any, width: float) -> np.ndarray:
        return np.exp(-0.5 * (((hour - at + 12) % 24 - 12) / width) ** 2)

    side = np.zeros(len(time))
    for day in np.flatnonzero(rng.random(days) < 0.4):
        begin = day * slots + rng.integers(slots * 3 // 4)
        side[begin : begin + rng.integers(slots // 8, slots // 4 + 1)] = rng.choice([-1, 1])
    homes = 1000 // (1 + np.arange(groups))
    keenness = (1.0 + np.arange(groups)) ** 2
    keenness *= homes.sum() / (keenness @ homes)
    frames = []
    for group in range(groups):
        shape = 0.12 + 0.07 * peak(7.5 + 1.5 * weekend, 1.3) + (0.05 + 0.03 * weekend) * peak(13, 3)
        shape += 0.17 * peak(19 + 0.5 * (group % 3), 2.2) + 0.004 * np.logaddexp(0, 14 - temperature)
        noise = 0.008 * lingering(rng.normal(size=len(time)), 0.8)
        load = shape + np.minimum(RESPONSE * keenness[group], 0.08) * side + noise
        columns = {"time": time, "group": f"g{group + 1}", "homes": homes[group]} if groups > 1 else {"time": time}
        tariff = np.array(TARIFFS)[(1 - side).astype(int)]
        frames.append(
            pl.DataFrame(columns | {"tariff": tariff, "temperature": temperature.round(1), "kwh": load.round(5)})
        )
    spec: dict[str, Any] = {
        "time": "time",
        "clock": "Europe/London",
        "load": "kwh",
        "tariff": "tariff",
        "tariffs": TARIFFS,
    }
    spec |= {"default": "Normal", "covariates": ["temperature"], "max_dear_time": 0.25, "prices": [8.0, 12.0, 18.0]}
    return pl.concat(frames).sort("time", maintain_order=True), spec | (
        {"group": "group", "size": "homes"} if groups > 1 else {}
    )
