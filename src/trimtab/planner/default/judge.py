"""What to promise for a plan."""

from functools import partial

import numpy as np
from jaxtyping import Float

from trimtab.fleet.spec import Spec
from trimtab.planner.default.accounts import FLATTERY, Accounts, Scores, is_relative
from trimtab.planner.default.spells import FIRST_GUARDRAIL
from trimtab.planner.results import GuardrailOutlook, Interval

_SPREADS = 2.03  # Student's t for 95%, since the spread comes from 40 draws
_FLATTERY_SPREAD = 0.35
_FORM_SPREAD = 0.06


def interval(draws: Float[np.ndarray, " 1+draws"], allowance: float) -> Interval:
    """The posterior's spread, widened by an `allowance` for the model's form being wrong."""
    value, half = float(draws[0]), _SPREADS * float(np.hypot(draws[1:].std(ddof=1), allowance))
    return Interval(value, value - half, value + half)


def promise(accounts: Accounts, measure: int, columns: np.ndarray, shifts: Scores, across: bool) -> Interval:
    """The improvement of a measure's weighted mean over the fleet, less what the search is likely to have imagined."""
    draws, base = accounts.fleet_improvement(measure, shifts), accounts.base(measure, shifts)[0]
    value = partial(accounts.improvement, measure)
    exposure = accounts.exposure(value, columns, shifts) / base
    allowance = np.hypot(_FLATTERY_SPREAD * exposure, _FORM_SPREAD * draws[0])
    if measure not in accounts.moved:
        # With no sign of an effect the curves are shrunk flat, which says little of an effect too small to see.
        steps = np.linalg.norm((columns - accounts.current)[:, accounts.layout.lines], axis=1)
        unseen = accounts.surfaces[measure].effect.resolution * np.abs(
            accounts.margins(value, shifts).get(measure, 0 * steps).ravel()
        )
        allowance = np.hypot(allowance, unseen @ steps / base)
    found = interval(draws - min(FLATTERY * exposure, max(draws[0], 0) / 2), allowance)
    return Interval(found.value, min(found.low, 0.0), max(found.high, 0.0)) if across else found


def guardrails(
    accounts: Accounts, columns: np.ndarray, shifts: Scores, spec: Spec, across: bool
) -> list[GuardrailOutlook]:
    outlooks = []
    for measure, (name, rail) in enumerate(spec.guardrails.items(), FIRST_GUARDRAIL):
        if measure not in accounts.surfaces:
            outlooks.append(GuardrailOutlook(name, Interval(0.0, 0.0, 0.0), resolved=False))
            continue
        better = promise(accounts, measure, columns, shifts, across)
        rise = better if rail.sign > 0 else Interval(-better.value, -better.high, -better.low)
        outlooks.append(GuardrailOutlook(name, rise, resolved=better.low >= -rail.tolerance or not is_relative(rail)))
    return outlooks
