"""Homes on hourly meters whose behaviour is known, in plain NumPy: nothing here comes from the package but `Tracker`.

The seed draws the weather, the noise, the size of the response and the form that each behaviour takes.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from trimtab.track import Tracker

SPEC = {
    "time": "time",
    "load": "kwh",
    "tariffs": ["Normal", "High"],
    "default": "Normal",
    "covariates": ["temperature"],
    "max_dear_time": 1.0,
    "prices": [10, 40],
}
HOURS = np.arange(24)
EVENING = (HOURS >= 17) & (HOURS < 21)


@dataclass(frozen=True)
class Habits:
    """Fractions are of the cut that High makes."""

    ahead: float = 0.0  # used in the two hours before an event
    snapback: float = 0.0  # used in the hour after it, and half as much in the next
    rebound: float = 0.0  # returning over the next three hours
    tiring: bool = False
    stop_after: int | None = None  # days of steering
    seasonal: bool = False  # only heating responds
    varying: float = 0.0  # the std of the day's response
    cut: float | None = None


def lingering(rng, count, correlation, std):
    values = rng.normal(0, std * np.sqrt(1 - correlation**2), count)
    for at in range(1, count):
        values[at] += correlation * values[at - 1]
    return values


class Homes:
    first, spec = datetime(2025, 11, 3), SPEC

    def __init__(self, seed=0, habits=None, past_days=56, days=240, events=None):
        """`events(day)` gives the history's shares of High; by default everyone has it on every fifth evening."""
        self.rng = rng = np.random.default_rng([seed, 16])
        self.seed, self.habits, self.past_days, self.day = seed, habits or Habits(), past_days, 0
        self.draw_load(past_days + days)
        self.cut = self.habits.cut or rng.uniform(0.15, 0.25)
        self.luck = 1 + self.habits.varying * rng.normal(size=(past_days + days, 3))
        self.other_form, self.fatigue = seed % 2, 0.0
        self.high, self.load = np.zeros_like(self.unsteered), self.unsteered.copy()
        self.history = pl.concat(
            self.periods().with_columns(Normal=1 - high, High=high, kwh=self.send(high)["kwh"])
            for high in map(events or (lambda day: 1.0 * EVENING * (day % 5 == 2)), range(past_days))
        )

    def draw_load(self, days):
        hour, day = np.arange(days * 24) % 24, np.arange(days * 24) / 24
        temperature = 11 - 8 * np.cos(2 * np.pi * (day - 75) / 365) + 2 * np.cos(2 * np.pi * (hour - 15) / 24)
        temperature += lingering(self.rng, len(hour), 0.98, 3)
        self.temperature = temperature.round(1).reshape(-1, 24)
        self.heating = 0.03 * np.logaddexp(0, 15 - temperature).reshape(-1, 24)
        shape = 0.8 + 0.5 * np.exp(-(((hour - 18.5) / 2.5) ** 2)) + 0.25 * np.exp(-(((hour - 8) / 2) ** 2))
        self.noise = lingering(self.rng, len(hour), 0.8, 0.04).reshape(-1, 24)
        self.unsteered = (shape.reshape(-1, 24) + self.heating) * np.exp(self.noise)

    def tracker(self, **changes):
        return Tracker.from_history(self.history, self.spec | changes, seed=self.seed)

    def periods(self, **columns):
        """Tomorrow's."""
        time = [self.first + timedelta(days=self.day, hours=hour) for hour in range(24)]
        return pl.DataFrame({"time": time, "temperature": self.temperature[self.day], **columns}).fill_nan(None)

    def effect(self):
        """Tomorrow's cut in each hour, if everyone has High in that hour alone."""
        habits, day = self.habits, self.day
        strength = np.exp(-self.fatigue) * (habits.stop_after is None or day < self.past_days + habits.stop_after)
        return self.cut * strength * (3 * self.heating[day] if habits.seasonal else self.unsteered[day])

    def respond(self, high):
        """Tomorrow's load under these shares of High."""
        habits, effect, (own, before, after) = self.habits, self.effect(), self.luck[self.day]
        moved, padded = effect * high * own, np.pad(high, 2)
        coming = np.maximum(np.maximum(padded[3:-1], padded[4:]) - high, 0) * effect
        if self.other_form:  # half of the cut of each of the next two hours, whether or not this hour is steered
            coming = np.convolve(moved, [0.5, 0.5, 0])[2:]
        gone = np.maximum(np.maximum(padded[1:-3], padded[:-4] / 2) - high, 0)
        echo = habits.ahead * before * coming + habits.snapback * after * gone * effect
        return self.unsteered[self.day] - moved + echo + habits.rebound * np.convolve(moved, [0, 1, 1, 1])[:24] / 3

    def send(self, high):
        """Tomorrow's readings, after which it is today."""
        day, times = self.day, self.periods().select("time")
        self.high[day], self.load[day] = high, self.respond(high)
        if self.habits.tiring and day >= self.past_days:  # for good, or with recovery
            self.fatigue = 0.93 * self.fatigue + high.sum() / 40 if self.other_form else self.fatigue + high.sum() / 250
        self.day += 1
        return times.with_columns(kwh=self.load[day])

    def play(self, tracker, days, goal):
        """Decide a day ahead. `goal(homes)` gives tomorrow's columns. Returns the decisions, with the truth beside."""
        decisions = []
        for _ in range(days):
            decision, unsteered = tracker.decide(self.periods(**goal(self))), self.unsteered[self.day]
            readings = self.send(decision["High"].to_numpy())
            tracker.observe(readings)
            decisions.append(decision.with_columns(readings["kwh"], unsteered=unsteered))
        return pl.concat(decisions)


def evening_cut(homes, size=0.1):
    return {"relative_target": np.where(EVENING, -size, np.nan)}


def own_forecast(homes, skill, hours=None):
    """A target that is the supplier's forecast less a cut: of a tenth in these hours, or else drawn at random.

    The forecast knows the true mean load, and the part `skill` of tomorrow's noise.
    """
    level = homes.unsteered[homes.day] * np.exp((skill - 1) * homes.noise[homes.day])
    if hours is not None:
        return {"target": np.where(hours, 0.9 * level, np.nan)}
    first = homes.rng.integers(20)
    return {"target": level * (1 - homes.rng.uniform(0.05, 0.2) * ((first <= HOURS) & (first + 4 > HOURS)))}


def informed_cut(homes, skill):
    """About a tenth, and more by the part `skill` of tomorrow's noise."""
    cut = 0.1 + skill * homes.noise[homes.day] + homes.rng.normal(0, 0.02)
    return {"relative_target": np.where(EVENING, -cut.clip(0), np.nan)}


def informed_cap(homes, skill):
    """What others leave of a line's capacity, where their load shares that part of the noise."""
    most = np.quantile(homes.unsteered[homes.past_days :][:120], 0.95)
    return {"max_load": most * np.exp(-skill * homes.noise[homes.day])}


def informed_price(homes, skill):
    """It has an evening peak and swings of its own, and climbs ever faster with tomorrow's noise."""
    own = 0.2 * EVENING + homes.rng.normal(0, 0.1) + homes.rng.normal(0, 0.05, 24)
    return {"purchase_price": 80 * np.exp(own + 0.4 * np.exp(20 * skill * homes.noise[homes.day]))}


def evening_response(homes, tracker):
    """The learned cut in the evening over the true one, and the part of its hours whose interval holds the truth."""
    learned = tracker.response().filter(EVENING)
    true = -(homes.effect() / homes.unsteered[homes.day])[EVENING] * learned["usual"]
    return learned["effect"].sum() / true.sum(), true.is_between(learned["effect_low"], learned["effect_high"]).mean()


def change(frame, load, base):
    return frame[load].sum() / frame[base].sum() - 1 if len(frame) else 0.0


def covered(frame):
    return frame["kwh"].is_between(frame["expected_low"], frame["expected_high"]).mean()
