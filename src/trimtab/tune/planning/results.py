"""What every method hands back. Gains are fractions of the current reward, and positive is better."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.interface import HeldOut


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    """The fleet's mean gain if every unit sets one knob to each value, with the other knobs as they are."""

    values: Float[np.ndarray, " points"]
    gain: Float[np.ndarray, " points"]
    low: Float[np.ndarray, " points"]
    high: Float[np.ndarray, " points"]
    logged: Float[np.ndarray, " points"]  # the part of the log that is nearest to each value


@dataclass(frozen=True)
class GuardrailOutlook:
    name: str
    change: Interval  # relative to today, and positive is a rise
    resolved: bool  # false where the log is too noisy to tell whether the guardrail holds


@dataclass(frozen=True)
class Breakdown:
    """Who gains, beside the fleet as a whole."""

    changed: Interval  # the changed units' own reward
    neighbours: Interval | None  # that of the other units that feel a change, if there are any
    losers: float  # the expected number of units whose own reward gets 1% worse
    reward_now: float  # the fleet's weighted mean, in the reward's units


@dataclass(frozen=True)
class Proposal:
    settings: Float[np.ndarray, "units knobs"]  # legal, and equal to the current setting for a kept unit
    gain: Float[np.ndarray, " units"]  # each unit's effect on the fleet, as a part of its own reward
    own_gain: Float[np.ndarray, " units"]  # the change in its own reward, its neighbours' changes included
    by_knob: Float[np.ndarray, "units knobs"]  # each knob's part of the unit's gain
    reasons: list[str]  # one per unit
    total: Interval
    curves: list[Curve]  # one per knob
    held_out: HeldOut
    guardrails: list[GuardrailOutlook] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # sentences for the summary and the report
    breakdown: Breakdown | None = None  # None where nothing was learned
    outside: Bool[np.ndarray, " units"] | None = None  # for given settings, whether the log has no evidence on them
