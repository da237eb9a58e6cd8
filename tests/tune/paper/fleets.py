"""A small fleet with every kind of knob, whose true reward is a formula."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

TIMERS, MODES = [0, 40, 320], ["fair", "greedy"]
SPEC = {
    "unit": "cell",
    "time": "time",
    "static": ["band", "height"],
    "counters": ["users"],
    "reward": {"column": "throughput", "weight": "users_served"},
    "knobs": {
        "tilt": {"min": 0, "max": 4, "step": 1},
        "power": {"min": 10, "max": 20},
        "timer": {"values": TIMERS},
        "mode": {"choices": MODES},
        "idle": {"min": 0, "max": 3, "step": 1},
    },
    "guardrails": {"drops": {"goal": "min", "tolerance": 10.0}},
    "method": {"history": 2, "width": 16, "train_steps": 400, "augment": False, "moments": 2},
}


def throughput(frame):
    """The best tilt is 1 on the low band and 3 on the high one. The rest is best at 16, 320 and greedy."""
    best = np.where(frame["band"] == "low", 1, 3)
    level = -0.05 * (frame["tilt"].to_numpy() - best) ** 2 - 0.01 * (frame["power"].to_numpy() - 16) ** 2
    level += 0.1 * (frame["timer"] == 320).to_numpy() + 0.15 * (frame["mode"] == "greedy").to_numpy()
    return 20 * np.exp(level + frame["height"].to_numpy() / 100)


def drops(frame):
    return 0.01 * (1 + (frame["mode"] == "greedy").to_numpy())


def log(cells=40, days=30, seed=0):
    """Two rows a day, and new random settings each day."""
    rng = np.random.default_rng(seed)
    cell, row = np.divmod(np.arange(cells * days * 2), days * 2)
    start = datetime(2026, 3, 2, tzinfo=UTC)

    def daily(draw):
        return np.repeat(draw(cells * days), 2)

    frame = pl.DataFrame(
        {
            "cell": [f"{number:03}" for number in cell],
            "time": [start + timedelta(hours=12 * int(number)) for number in row],
            "band": np.array(["low", "high"])[cell % 2],
            "height": 20.0 + cell % 7 * 5,
            "tilt": daily(lambda size: rng.integers(0, 5, size)),
            "power": daily(lambda size: rng.uniform(10, 20, size)),
            "timer": daily(lambda size: rng.choice(TIMERS, size)),
            "mode": daily(lambda size: rng.choice(MODES, size)),
            "idle": 2,
            "users": pl.Series(np.where(rng.random(len(cell)) < 0.1, np.nan, rng.gamma(5, 2, len(cell)))).fill_nan(
                None
            ),
            "users_served": 5.0 + cell % 3,
        }
    )
    noise = rng.lognormal(0, 0.03, (2, len(frame)))
    return frame.with_columns(throughput=throughput(frame) * noise[0], drops=drops(frame) * noise[1])


def with_facts(settings, frame):
    return settings.join(frame.select("cell", "band", "height", "users_served").unique("cell"), "cell").sort("cell")


def true_gain(plan, frame):
    new, old = (with_facts(table, frame) for table in (plan.table, plan.current))
    weight = new["users_served"].to_numpy()
    return weight @ throughput(new) / (weight @ throughput(old)) - 1


def spec(knobs=None, method=None, **keys):
    """The spec with some keys replaced."""
    merged = {name: knob | (knobs or {}).get(name, {}) for name, knob in SPEC["knobs"].items()}
    return SPEC | keys | {"knobs": merged, "method": SPEC["method"] | (method or {})}
