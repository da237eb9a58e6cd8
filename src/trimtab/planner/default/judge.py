"""What to promise for a plan."""

import numpy as np
from jaxtyping import Float

from trimtab.fleet.method import Method
from trimtab.fleet.spec import Spec
from trimtab.planner.default.accounts import Accounts, Scores, is_relative
from trimtab.planner.default.spells import FIRST_GUARDRAIL
from trimtab.planner.results import GuardrailOutlook, Interval

_SPREADS = 2.03  # Student's t for 95%, since the spread comes from 40 draws


def level(method: Method) -> float:
    """The test that knobs matter runs at half the promised false-alarm level, as real blocks are not quite independent."""
    return 1.0 if method.false_alarm == 1 else method.false_alarm / 2


def interval(draws: Float[np.ndarray, " 1+draws"], allowance: float) -> Interval:
    """The posterior's spread, widened by an `allowance` for the model's form being wrong."""
    value, half = float(draws[0]), _SPREADS * float(np.hypot(draws[1:].std(ddof=1), allowance))
    return Interval(value, value - half, value + half)


def promise(accounts: Accounts, measure: int, shifts: Scores, across: bool) -> Interval:
    """The improvement of a measure's weighted mean over the fleet."""
    draws = accounts.fleet_improvement(measure, shifts)
    found = interval(draws, 0.08 * abs(draws[0]))
    return Interval(found.value, min(found.low, 0.0), max(found.high, 0.0)) if across else found


def guardrails(accounts: Accounts, shifts: Scores, spec: Spec, across: bool) -> list[GuardrailOutlook]:
    outlooks = []
    for measure, (name, rail) in enumerate(spec.guardrails.items(), FIRST_GUARDRAIL):
        if measure not in accounts.surfaces:
            outlooks.append(GuardrailOutlook(name, Interval(0.0, 0.0, 0.0), resolved=False))
            continue
        better = promise(accounts, measure, shifts, across)
        rise = better if rail.sign > 0 else Interval(-better.value, -better.high, -better.low)
        outlooks.append(GuardrailOutlook(name, rise, resolved=better.low >= -rail.tolerance or not is_relative(rail)))
    return outlooks
