"""What every method hands back. Gains are fractions of the current reward, and positive is better."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    """The fleet's mean gain from moving one knob to each value, with the other knobs as they are."""

    values: Float[np.ndarray, " points"]
    gain: Float[np.ndarray, " points"]
    low: Float[np.ndarray, " points"]
    high: Float[np.ndarray, " points"]
    logged: Float[np.ndarray, " points"]  # the part of the log that is nearest to each value


@dataclass(frozen=True)
class HeldOut:
    """Predictions beside measurements that the predicting model never saw."""

    quantity: str  # what both are, in words, for an axis
    predicted: Float[np.ndarray, " points"]
    measured: Float[np.ndarray, " points"]


@dataclass(frozen=True)
class GuardrailOutlook:
    name: str
    change: Interval  # relative to today, and positive is a rise
    resolved: bool  # false where the log is too noisy to tell whether the guardrail holds


@dataclass(frozen=True)
class Proposal:
    settings: Float[np.ndarray, "units knobs"]  # legal, and equal to the current setting for a kept unit
    gain: Float[np.ndarray, " units"]
    by_knob: Float[np.ndarray, "units knobs"]  # each knob's part of the unit's gain
    reasons: list[str]  # one per unit
    total: Interval
    curves: list[Curve]  # one per knob
    held_out: HeldOut
    guardrails: list[GuardrailOutlook] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # sentences for the summary and the report
