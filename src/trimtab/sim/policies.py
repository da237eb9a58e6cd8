"""Logging policies: how the settings in a simulated log came about."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.sim.truth import Settings, SimulatedKnob, positions_of, values_at

POLICIES = ("random", "habits", "campaign", "rare", "fixed")


def check_name(kind: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(f"There is no {kind} called {name!r}. Choose one of: {', '.join(known)}.")


def daily_settings(
    policy: str,
    knobs: Sequence[SimulatedKnob],
    hidden: Float[np.ndarray, "units facts"],
    days: int,
    rng: np.random.Generator,
) -> list[Settings]:
    """Each day's settings. `hidden` holds standardised facts that engineers know and the log does not show."""
    check_name("logging policy", policy, POLICIES)
    if days < 1:
        raise InputError(f"A log needs at least one day, not {days}.")
    shape = (len(hidden), len(knobs))
    top = np.array([len(knob.levels) - 1 for knob in knobs])
    if policy == "random":
        return [values_at(knobs, rng.integers(0, top + 1, shape)) for _ in range(days)]

    # At least 0.6 of a level, or a knob with three levels would hardly ever move.
    spread = np.maximum(0.15 * top, 0.6)
    rules = rng.normal(size=(hidden.shape[1], len(knobs)))
    rules /= np.linalg.norm(rules, axis=0)
    usual = positions_of(knobs, np.array([[knob.usual for knob in knobs]]))
    habit = np.clip(usual + spread * (0.8 * hidden @ rules + 0.5 * rng.normal(size=shape)), 0, top)

    def near_habit() -> np.ndarray:
        return habit + spread * rng.normal(size=shape)

    if policy == "habits":
        return [values_at(knobs, near_habit()) for _ in range(days)]
    if policy == "campaign":
        # Every knob is walked upward, in some units sooner than in others.
        lag = rng.uniform(-0.25, 0.25, (len(hidden), 1))
        progress = [np.clip(day / max(days - 1, 1) - lag, 0, 1) - 0.5 for day in range(days)]
        return [values_at(knobs, habit + spread * (2.5 * done + 0.7 * rng.normal(size=shape))) for done in progress]

    history = [values_at(knobs, habit)]
    for _ in range(days - 1):
        visited = rng.random((len(hidden), 1)) < (0.12 if policy == "rare" else 0)
        touched = visited & (rng.random(shape) < 0.4)
        tried = habit + spread * rng.choice([-1, 1], shape) * rng.uniform(1, 2, shape)
        history.append(np.where(touched, values_at(knobs, tried), history[-1]))
    return history
