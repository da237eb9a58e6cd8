"""What to promise for a plan."""

from functools import partial

import numpy as np
from jaxtyping import Float

from trimtab.tune.default.accounts import FLATTERY, SURE, Accounts, Scores
from trimtab.tune.default.spells import FIRST_GUARDRAIL
from trimtab.tune.planning.results import GuardrailOutlook, Interval
from trimtab.tune.spec.schema import Guardrail, Spec

_SPREADS = 2.03  # Student's t for 95%, since the spread comes from 40 draws
_FLATTERY_SPREAD = 0.35
_FORM_SPREAD = 0.06


def interval(draws: Float[np.ndarray, " 1+draws"], allowance: float) -> Interval:
    """The posterior's spread, widened by an `allowance` for the model's form being wrong."""
    value, half = float(draws[0]), _SPREADS * float(np.hypot(draws[1:].std(ddof=1), allowance))
    return Interval(value, value - half, value + half)


def _unseen(accounts: Accounts, measure: int, columns: np.ndarray) -> Float[np.ndarray, " units"]:
    """The spread of a score's shift where the log shows no effect.

    The curves are then shrunk flat, which says little of an effect too small to see.
    """
    steps = np.linalg.norm((columns - accounts.current)[:, accounts.layout.lines], axis=1)
    return accounts.surfaces[measure].effect.resolution * steps


def _keeps_limit(accounts: Accounts, measure: int, columns: np.ndarray, rail: Guardrail) -> bool:
    """Whether no unit can have crossed the limit. The search saw to that for a measure that the knobs move."""
    if rail.limit is None or measure in accounts.moved:
        return True
    feared = -rail.sign * SURE * _unseen(accounts, measure, columns)
    worsening = -rail.sign * accounts.change(measure, {measure: feared[:, None]})[:, 0]
    return bool((worsening <= accounts.room(measure, rail)).all())


def promise(accounts: Accounts, measure: int, columns: np.ndarray, shifts: Scores, across: bool) -> Interval:
    """The improvement of a measure's weighted mean over the fleet, less what the search is likely to have imagined."""
    draws, base = accounts.fleet_improvement(measure, shifts), accounts.base(measure, shifts)[0]
    value = partial(accounts.improvement, measure)
    exposure = accounts.exposure(value, columns, shifts) / base
    allowance = np.hypot(_FLATTERY_SPREAD * exposure, _FORM_SPREAD * draws[0])
    if measure not in accounts.moved:
        margin = accounts.margins(value, shifts).get(measure, np.zeros((len(columns), 1)))[:, 0]
        allowance = np.hypot(allowance, np.abs(margin) @ _unseen(accounts, measure, columns) / base)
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
        tolerable = better.low >= -rail.tolerance or not rail.is_relative
        outlooks.append(GuardrailOutlook(name, rise, tolerable and _keeps_limit(accounts, measure, columns, rail)))
    return outlooks
