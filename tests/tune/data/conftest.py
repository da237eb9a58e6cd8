from datetime import datetime, timedelta

import polars as pl
import pytest


@pytest.fixture
def keys():
    """A small spec, to add keys to."""
    return {
        "unit": "cell",
        "time": "time",
        "reward": {"column": "speed", "weight": "users"},
        "knobs": {"tilt": {"min": 0, "max": 12, "step": 1}, "mode": {"choices": ["fair", "fast"]}},
    }


@pytest.fixture
def rows():
    """Two days of hours for cells A, B and C. Speed counts the hours, and users peak at 18:00."""
    return pl.DataFrame(
        {
            "time": datetime(2026, 3, 2) + timedelta(hours=hour),
            "cell": cell,
            "tilt": 4 + number + hour // 24,
            "mode": "fair",
            "speed": float(hour),
            "users": 30.0 - abs(hour % 24 - 18),
        }
        for number, cell in enumerate("ABC")
        for hour in range(48)
    )
