import datetime

import numpy as np
import polars as pl
import pytest

from trimtab.track import Tracker

SPEC = {
    "time": "time",
    "clock": "Europe/London",
    "load": "kwh",
    "tariff": "tariff",
    "tariffs": ["Low", "Normal", "High"],
    "default": "Normal",
    "max_dear_time": 1.0,
    "prices": [3.99, 11.76, 67.2],
    "min_duration": "2h",
}
START = datetime.datetime(2024, 10, 10, 23, tzinfo=datetime.UTC)  # midnight in London


@pytest.fixture(scope="session")
def hours():
    return lambda first, count: [START + datetime.timedelta(hours=first + each) for each in range(count)]


@pytest.fixture(scope="session")
def state(tmp_path_factory, hours):
    """Two weeks of hourly history. The clocks go back on the third day after it."""
    rng = np.random.default_rng(0)
    tariff = rng.integers(3, size=14 * 12).repeat(2)
    load = 1 - 0.2 * (tariff - 1) + 0.01 * rng.normal(size=len(tariff))
    history = pl.DataFrame({"time": hours(0, len(load)), "tariff": np.take(SPEC["tariffs"], tariff), "kwh": load})
    path = tmp_path_factory.mktemp("supply") / "state"
    Tracker.from_history(history, SPEC).save(path)
    return path


@pytest.fixture
def tracker(state, tmp_path):
    (tmp_path / "state").write_bytes(state.read_bytes())
    return Tracker.open(tmp_path / "state")
