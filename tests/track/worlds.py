"""Small worlds in plain NumPy, for trackers to be tried in."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from trimtab.track import Tracker

SPEC = {
    "time": "time",
    "clock": "Europe/London",
    "holidays": "none",
    "load": "kwh",
    "tariff": "tariff",
    "tariffs": ["Low", "Normal", "High"],
    "default": "Normal",
    "covariates": ["temperature"],
    "max_dear_time": 0.99,
}


class World:
    """`effect` is in load, by group and tariff. Targets ask for part of the reach, in stretches of four periods."""

    def __init__(
        self, days=30, past_days=21, minutes=60, effect=((0.1, 0, -0.08),), level=1.0, rebound=0.0, first=None, **spec
    ):
        rng = np.random.default_rng(1)
        self.spec, self.slots, self.rebound = SPEC | spec, 24 * 60 // minutes, rebound
        self.now = self.start = past_days * self.slots
        count, first = (days + past_days) * self.slots, first or datetime(2023, 1, 2, tzinfo=UTC)
        time = pl.datetime_range(first, first + timedelta(minutes=minutes * (count - 1)), f"{minutes}m", eager=True)
        angle = 2 * np.pi * time.dt.convert_time_zone("Europe/London").dt.hour().to_numpy() / 24
        temperature = 8 + 4 * np.sin(np.arange(count) / self.slots) + rng.normal(size=count)
        self.effect, self.groups = np.array(effect, float), len(effect)
        self.awake = 1 - 0.4 * np.cos(angle)
        self.baseline = level - 0.3 * np.cos(angle) - 0.01 * (temperature - 8)
        self.load = self.baseline[:, None] + 0.01 * rng.normal(size=(count, self.groups))
        wish = np.repeat(rng.uniform(-0.6, 0.6, count), 4)[:count]
        reach = np.where(wish > 0, self.effect.max(axis=1).mean(), self.effect.min(axis=1).mean())
        self.target = self.baseline + np.abs(wish) * reach * self.awake
        self.periods = pl.DataFrame({"time": time, "temperature": temperature, "target": self.target})
        self.moved = np.zeros_like(self.load)
        self.history = self.readings(0, self.start, "temperature").with_columns(tariff=pl.lit(self.spec["default"]))

    def readings(self, begin, end, *columns):
        frame = self.periods[begin:end].select("time", *columns)
        if self.groups > 1:
            groups = pl.DataFrame({"group": [f"g{at}" for at in range(self.groups)], "homes": 100})
            frame = frame.join(groups, how="cross", maintain_order="left_right")
        return frame.with_columns(kwh=self.load[begin:end].ravel())

    def tracker(self, preset="default", seed=0, compiled=False):
        """Compiling each spec takes longer than its few days take in NumPy."""
        grouped = {"group": "group", "size": "homes"} if self.groups > 1 else {}
        tracker = Tracker.from_history(self.history, self.spec | grouped, preset, seed)
        tracker.timeline.compiled = compiled
        return tracker

    def ahead(self, count):
        return self.periods[self.now : self.now + count]

    def send(self, decision):
        """The readings that follow from a decision."""
        shares = decision.select(self.spec["tariffs"]).to_numpy().reshape(-1, *self.effect.shape)
        begin, self.now = self.now, self.now + len(shares)
        for row, share in enumerate(shares, begin):
            self.moved[row] = (share * self.effect).sum(axis=1) * self.awake[row]
            self.load[row] += self.moved[row] - self.rebound * self.moved[row - 2 : row].mean(axis=0)
        return self.readings(begin, self.now)

    def play(self, tracker, days, together=None):
        decisions, end = [], self.now + days * self.slots
        while self.now < end:
            decisions.append(tracker.decide(self.ahead(together or self.slots)))
            tracker.observe(self.send(decisions[-1]))
        return pl.concat(decisions)

    def error(self, days):
        """Over the last days, as a fraction of the error without steering."""
        rows = slice(self.now - days * self.slots, self.now)
        misses = self.load[rows].mean(axis=1) - self.target[rows], self.baseline[rows] - self.target[rows]
        return np.mean(misses[0] ** 2) / np.mean(misses[1] ** 2)


def numbers(frame):
    return frame.select(pl.col(pl.Float64)).to_numpy()
