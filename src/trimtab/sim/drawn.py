"""Fleets whose seed draws the form of the response too, so that no model has it by construction.

The log of the reward is a sum of random parts: a curve for some knobs, products of two or three knobs, bottlenecks,
and cliffs that lie at some distance from each unit's own habit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.sim.truth import Hourly, Hours, Outcome, Settings, SimulatedKnob
from trimtab.sim.world import World

# A part maps each knob's distance from the unit's best value, as a part of its range, to its effect.
Part = Callable[[Float[np.ndarray, "units knobs"]], Float[np.ndarray, " units"]]
_LUCK_DAYS = 400
_SEARCH_STARTS, _SEARCH_SWEEPS = 4, 3


def _sigmoid(value: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(value / 2)


def _curve(knob: int, rng: np.random.Generator) -> Part:
    width, side, skew = rng.uniform(0.15, 0.4), rng.choice([-1, 1]), rng.uniform(0.15, 1)
    shapes: list[Callable[[np.ndarray], np.ndarray]] = [
        lambda x: np.exp(-(x**2)),
        lambda x: -np.where(x > 0, x, -skew * x),
        lambda x: _sigmoid(10 * x + 2) - 0.2 * x,
        lambda x: np.tanh(x + 1) - 0.5 * np.maximum(x, 0) ** 2,
        lambda x: 0.3 * np.cos(4 * x) - 0.4 * x**2,
    ]
    shape = shapes[rng.integers(len(shapes))]
    return lambda off: shape(side * off[:, knob] / width)


def _interaction(knobs: np.ndarray, rng: np.random.Generator) -> Part:
    slopes, shifts = rng.choice([-1, 1], len(knobs)) * rng.uniform(2, 6, len(knobs)), rng.normal(0, 0.4, len(knobs))
    shapes: list[Callable[[np.ndarray], np.ndarray]] = [
        lambda x: np.tanh(x).prod(axis=1),
        lambda x: 1.5 * np.tanh(x).min(axis=1) - 0.1 * (x**2).mean(axis=1),  # a bottleneck
        lambda x: -np.sqrt(0.1 + x.sum(axis=1) ** 2 / len(knobs)),  # a ridge
        lambda x: 2 * _sigmoid(3 * x).prod(axis=1),  # all must be on
    ]
    shape = shapes[rng.integers(len(shapes))]
    return lambda off: shape(off[:, knobs] * slopes + shifts)


@dataclass(frozen=True)
class DrawnFleet:
    knobs: tuple[SimulatedKnob, ...]
    facts: pl.DataFrame
    parts: list[Part]
    strength: Float[np.ndarray, "units parts"]
    best_place: Float[np.ndarray, "units knobs"]
    habit: Float[np.ndarray, "units knobs"]
    cliff: Float[np.ndarray, " knobs"]  # its distance from the habit
    level: Float[np.ndarray, " units"]
    crowd: Float[np.ndarray, " units"]
    luck: Float[np.ndarray, "units days"]  # what else moves the reward, and lasts for days
    noise: float
    tails: float  # the noise's degrees of freedom

    @property
    def _top(self) -> np.ndarray:
        return np.array([knob.levels[-1] for knob in self.knobs])

    def neighbours(self) -> None:
        return None

    def spec(self) -> dict[str, Any]:
        return {"counters": ["users", "quality"], "reward": {"column": "reward", "goal": "max", "weight": "users"}}

    def effect(self, settings: Settings) -> Float[np.ndarray, " units"]:
        place = settings / self._top
        parts = np.column_stack([part(place - self.best_place) for part in self.parts])
        fall = np.maximum(np.abs(place - self.habit) - self.cliff, 0)
        return (parts * self.strength).sum(axis=1) - np.tanh(4 * fall).sum(axis=1) / 2

    def expect(self, settings: Settings, hours: Hours) -> Outcome:
        rhythm = np.cos((hours % 24 - 18) * np.pi / 12)
        quality = self.effect(settings)[:, None] + self.luck[:, hours // 24 % _LUCK_DAYS] - 0.15 * rhythm
        users = self.crowd[:, None] * (1 + 0.5 * rhythm)
        return Outcome(self.level[:, None] * np.exp(quality), users, None, {"quality": quality})

    def measure(self, outcome: Outcome, rng: np.random.Generator) -> dict[str, Hourly]:
        def error(std: float) -> np.ndarray:
            return np.clip(std * rng.standard_t(self.tails, outcome.reward.shape), -2, 2)

        surge = error(0.1)
        columns = {
            "users": outcome.weight * np.exp(surge),
            "quality": outcome.counters["quality"] + error(0.2),
            "reward": outcome.reward * np.exp(error(self.noise) - 0.3 * surge),
        }
        return {name: values.round(3) for name, values in columns.items()}

    def best(self, current: Settings, low: Settings, high: Settings, hours: Hours) -> Settings:
        """Coordinate ascent on the truth, from several starts."""
        rng, best = np.random.default_rng(0), current.copy()
        for start in range(_SEARCH_STARTS):
            centre = self.best_place + start * rng.normal(0, 0.07, current.shape)
            plan = np.clip(np.rint(centre * self._top), low, high)
            for knob in list(range(len(self.knobs))) * _SEARCH_SWEEPS:
                trials = np.repeat(plan[None], len(self.knobs[knob].levels), axis=0)
                trials[..., knob] = np.array(self.knobs[knob].levels)[:, None]
                trials = np.clip(trials, low, high)
                plan = trials[np.argmax([self.effect(trial) for trial in trials], axis=0), np.arange(len(plan))]
            best = np.where((self.effect(plan) > self.effect(best))[:, None], plan, best)
        return best


def _history(fleet: DrawnFleet, days: int, step: float, rng: np.random.Generator) -> list[Settings]:
    """Engineers visit some units each night, most of all those that have just had a bad day."""
    top = np.array([knob.levels[-1] for knob in fleet.knobs])
    visits, touched = rng.choice([0.1, 0.25, 0.8]), rng.uniform(0.4, 0.9)
    favourite = rng.normal(0, 0.3 * step, len(top))  # the usual remedy

    def tried() -> Settings:
        return np.rint(np.clip(fleet.habit + favourite + rng.normal(0, step, fleet.habit.shape), 0, 1) * top)

    history = [tried()]
    for day in range(days - 1):
        odds = np.exp(-fleet.luck[:, day] / fleet.luck.std())
        visited = rng.random(len(odds)) < visits * odds / odds.mean()
        history.append(np.where(visited[:, None] & (rng.random(fleet.habit.shape) < touched), tried(), history[-1]))
    return history


def simulate(units: int = 1000, seed: int = 0) -> World:
    """A fleet with its log. The seed also draws the number of knobs and days, the noise, and daily or hourly rows."""
    if units < 1:
        raise InputError(f"A fleet needs a unit or more, not {units}.")
    rng = np.random.default_rng([seed, 3])
    count, days, step = int(rng.integers(4, 13)), int(rng.integers(9, 29)), rng.uniform(0.12, 0.2)
    acting = rng.permutation(count)[: max(3, round(count * rng.uniform(0.5, 0.9)))]
    parts = [_curve(knob, rng) for knob in acting]
    parts += [_interaction(rng.permutation(acting)[: rng.integers(2, 4)], rng) for _ in range(rng.integers(1, 5))]

    shown, hidden, kind = rng.normal(size=(units, 4)), rng.normal(size=(units, 2)), rng.integers(0, 3, units)
    facts = pl.DataFrame(
        {"unit": [f"U{number + 1:0{len(str(units))}}" for number in range(units)], "kind": np.take(list("ABC"), kind)}
        | {name: (50 + 10 * column).round(1) for name, column in zip(("age", "span", "code"), shown.T, strict=False)}
    )
    visible = np.column_stack([shown[:, [0, 1, 3]], np.eye(3)[kind]])
    drivers = np.column_stack([np.tanh(visible @ rng.normal(0, 0.7, (6, 6))), 0.3 * hidden[:, 0]])
    usual = rng.uniform(0.35, 0.65, count)
    best_place = usual + step * (rng.normal(0, 0.7, count) + 0.4 * drivers @ rng.normal(size=(7, count)))
    importance = rng.lognormal(0, 0.5, len(parts)) * rng.uniform(0.12, 0.25) / np.sqrt(len(parts))

    luck, memory = rng.normal(0, rng.uniform(0.03, 0.07), (units, _LUCK_DAYS)), rng.uniform(0.3, 0.85)
    for day in range(1, _LUCK_DAYS):
        luck[:, day] = memory * luck[:, day - 1] + np.sqrt(1 - memory**2) * luck[:, day]
    tops = rng.choice([6, 10, 15, 20], count).tolist()
    fleet = DrawnFleet(
        tuple(SimulatedKnob(f"knob_{number + 1}", tuple(range(top + 1)), top // 2) for number, top in enumerate(tops)),
        facts,
        parts,
        strength=importance * np.exp(0.2 * drivers @ rng.normal(size=(7, len(parts)))),
        best_place=best_place,
        habit=np.clip(usual + 0.4 * step * hidden @ rng.normal(size=(2, count)), 0.1, 0.9),
        cliff=np.where(rng.random(count) < 0.5, step * rng.uniform(2.3, 3.3, count), np.inf),
        level=20 * np.exp(0.2 * shown[:, 0] + 0.3 * hidden[:, 0] + 0.2 * hidden[:, 1]),
        crowd=20 * np.exp(0.4 * shown[:, 3]),
        luck=luck + rng.normal(0, 0.02, _LUCK_DAYS),
        noise=rng.uniform(0.05, 0.2),
        tails=rng.choice([3.0, 5.0, 30.0]),
    )
    return replace(World.from_history(fleet, _history(fleet, days, step, rng), seed), daily=bool(rng.integers(2)))
