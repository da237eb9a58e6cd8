"""Fleets of independent units whose response is a formula, so that the best plan is known exactly.

Knobs act in pairs on the log of the reward. Each form is a shape that misleads some model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.sim import policies
from trimtab.sim.truth import Hourly, Hours, Outcome, Settings, SimulatedKnob, positions_of
from trimtab.sim.world import World

TRIED = 0.65  # the part of a knob's range below its cliff


class Dial(NamedTuple):
    """One knob of every unit, on a scale from 0 to 1."""

    setting: np.ndarray
    sweet_spot: np.ndarray
    strength: np.ndarray
    direction: float  # 1 or -1: which side of the sweet spot is the steep one

    @property
    def past(self) -> np.ndarray:
        return self.direction * (self.setting - self.sweet_spot)


def _smooth(dial: Dial) -> np.ndarray:
    return -4 * dial.strength * dial.past**2


def _lopsided(dial: Dial) -> np.ndarray:
    steep = np.minimum(5 * dial.past, 2.5)
    return -0.35 * dial.strength * (np.exp(steep) - 1 - steep)


def _saturating(dial: Dial) -> np.ndarray:
    return 0.9 * dial.strength * (np.tanh(4 * dial.past + 1.3) - np.maximum(dial.past, 0))


def _threshold(dial: Dial) -> np.ndarray:
    return dial.strength * ((dial.past >= 0) - 0.8 * dial.past)


def _cliff(dial: Dial) -> np.ndarray:
    return dial.strength * (2.5 * dial.setting - (dial.setting > TRIED) * (3 + 20 * (dial.setting - TRIED)))


def _clashing(first: Dial, second: Dial) -> np.ndarray:
    """Either knob helps, and both together do harm."""
    together = np.maximum(first.past + second.past + 0.1, 0)
    alone = sum(dial.strength * (1.5 * dial.past - 1.2 * dial.past**2) for dial in (first, second))
    return alone - 5 * (first.strength + second.strength) * together**2 / (1 + together)


FORMS: dict[str, Callable[[Dial, Dial], np.ndarray]] = {
    "smooth": lambda first, second: _smooth(first) + _smooth(second),
    "lopsided": lambda first, second: _lopsided(first) + _lopsided(second),
    "saturating": lambda first, second: _saturating(first) + _saturating(second),
    "thresholds": lambda first, second: _threshold(first) + _threshold(second),
    "clashing": _clashing,
    "cliff": lambda first, second: _cliff(first) + _smooth(second),
    "none": lambda first, second: 0 * (first.setting + second.setting),
}


@dataclass(frozen=True)
class Formula:
    form: str
    knobs: tuple[SimulatedKnob, ...]
    facts: pl.DataFrame
    sweet_spot: Float[np.ndarray, "units knobs"]
    strength: Float[np.ndarray, "units knobs"]
    direction: Float[np.ndarray, " knobs"]
    level: Float[np.ndarray, " units"]
    crowd: Float[np.ndarray, " units"]
    peak_hour: Float[np.ndarray, " units"]
    drift: float
    noise: float
    seed: int

    def neighbours(self) -> None:
        return None

    def spec(self) -> dict[str, Any]:
        return {
            "counters": ["users", "quality", "strain"],
            "reward": {"column": "reward", "goal": "max", "weight": "users"},
        }

    def expect(self, settings: Settings, hours: Hours) -> Outcome:
        scaled = positions_of(self.knobs, settings) / [len(knob.levels) - 1 for knob in self.knobs]
        effect = np.sum([self._pair(k, scaled[:, k], scaled[:, k + 1]) for k in range(0, len(self.knobs), 2)], axis=0)
        days = hours // 24
        mood = np.random.default_rng([self.seed, 2]).normal(0, 0.03, days.max() + 1)[days]
        rhythm = np.cos(((hours % 24 - self.peak_hour[:, None]) * (2 * np.pi / 24)).astype(np.float32))
        users = self.crowd[:, None] * (1 + 0.6 * rhythm) * np.where(days % 7 >= 5, 0.85, 1)
        reward = (self.level * np.exp(effect))[:, None] * np.exp(mood + self.drift * hours / 24) * (1 - 0.2 * rhythm)
        # Both counters follow the settings, so a model that takes them for context credits them with the effect.
        counters = {
            "quality": (np.log(self.level) + 2 * effect)[:, None] - 0.1 * rhythm,
            "strain": users * np.exp(scaled[:, 0] - effect)[:, None],
        }
        return Outcome(reward, users, None, counters)

    def measure(self, outcome: Outcome, rng: np.random.Generator) -> dict[str, Hourly]:
        units, hours = outcome.reward.shape

        def factor(spread: float, columns: int = hours) -> np.ndarray:
            return np.exp(spread * rng.standard_normal((units, columns), np.float32) - spread**2 / 2)

        luck = factor(0.03 * self.noise, 1) * factor(0.1 * self.noise)
        columns = {
            "users": outcome.weight * factor(0.1),
            "quality": outcome.counters["quality"] + np.log(luck * factor(0.1)),
            "strain": outcome.counters["strain"] * factor(0.1),
            "reward": outcome.reward * luck,
        }
        return {name: values.round(3) for name, values in columns.items()}

    def best(self, current: Settings, low: Settings, high: Settings, hours: Hours) -> Settings:
        """Every combination of each pair is tried. A tie goes to the one nearest to the current setting."""
        plan = current.copy()
        for first in range(0, len(self.knobs), 2):
            pair = slice(first, first + 2)
            levels = [np.array(knob.levels) for knob in self.knobs[pair]]
            highest = np.full(len(plan), -np.inf)
            for place in np.ndindex(len(levels[0]), len(levels[1])):
                values = np.array([own[at] for own, at in zip(levels, place, strict=True)])
                scaled = [np.array(at / (len(own) - 1)) for own, at in zip(levels, place, strict=True)]
                worth = self._pair(first, *scaled) - 1e-12 * np.abs(values - current[:, pair]).sum(axis=1)
                better = (worth > highest) & ((low[:, pair] <= values) & (values <= high[:, pair])).all(axis=1)
                highest[better], plan[better, pair] = worth[better], values
        return plan

    def _pair(self, first: int, *scaled: np.ndarray) -> np.ndarray:
        dials = (
            Dial(setting, self.sweet_spot[:, knob], self.strength[:, knob], self.direction[knob])
            for knob, setting in enumerate(scaled, first)
        )
        return FORMS[self.form](*dials)


def simulate(
    form: str = "lopsided",
    units: int = 300,
    days: int = 9,
    policy: str = "habits",
    seed: int = 0,
    knobs: int = 8,
    noise: float = 1.0,
) -> World:
    """A fleet with its hourly log. One knob in four does nothing, and `noise` scales the reward's noise."""
    policies.check_name("form", form, list(FORMS))
    if units < 1 or knobs < 2 or knobs % 2:
        raise InputError(f"A fleet needs a unit or more and an even number of knobs, not {units} and {knobs}.")
    rng = np.random.default_rng([seed, 0])
    shown, hidden = rng.normal(size=(units, 3)), rng.normal(size=(units, 2))
    kind = rng.integers(0, 3, units)
    facts = pl.DataFrame(
        {
            "unit": [f"U{number + 1:0{len(str(units))}}" for number in range(units)],
            "kind": np.array(["north", "middle", "south"])[kind],
            "size": np.exp(3 + 0.5 * shown[:, 0]).round(1),
            "age": (20 + 4 * shown[:, 1]).round(1),
            "serial": (500 + 100 * shown[:, 2]).round(),  # tells nothing
        }
    )
    drivers = np.column_stack([shown[:, :2], np.abs(shown[:, 0]) - 0.8, np.eye(3)[kind] - 1 / 3, 0.3 * hidden[:, 0]])
    centre = 0.5 + rng.choice([-1, 1], knobs) * rng.uniform(0.05, 0.2, knobs)
    sweet_spot = np.clip(centre + 0.06 * drivers @ rng.normal(size=(drivers.shape[1], knobs)), 0.1, 0.9)
    importance = rng.uniform(0.03, 0.09, knobs) * np.sqrt(8 / knobs) * (np.arange(knobs) < knobs - knobs // 4)
    strength = importance * np.exp(0.2 * np.clip(shown[:, :2], -2, 2) @ rng.normal(size=(2, knobs)))
    dials = tuple(
        SimulatedKnob(f"knob_{number + 1}", tuple(range(top + 1)), top // 2)
        for number, top in enumerate(rng.choice([6, 10, 12, 16], knobs).tolist())
    )
    truth = Formula(
        form,
        dials,
        facts,
        sweet_spot,
        strength,
        direction=rng.choice([-1.0, 1.0], knobs),
        level=20 * np.exp(0.25 * shown[:, 1] + 0.35 * hidden[:, 0] + 0.2 * hidden[:, 1]),
        crowd=20 * np.exp(0.3 * shown[:, 0] + 0.3 * hidden[:, 1]),
        peak_hour=rng.normal(17, 3, units),
        drift=0.015 if policy == "campaign" else 0.0,
        noise=noise,
        seed=seed,
    )
    tried = [_below_cliff(knob) if form == "cliff" and not number % 2 else knob for number, knob in enumerate(dials)]
    return World.from_history(truth, policies.daily_settings(policy, tried, hidden, days, rng), seed)


def _below_cliff(knob: SimulatedKnob) -> SimulatedKnob:
    last = int(TRIED * (len(knob.levels) - 1))
    return replace(knob, levels=knob.levels[: last + 1], usual=knob.levels[last // 2])
