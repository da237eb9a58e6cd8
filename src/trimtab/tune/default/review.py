"""Go over a searched plan: keep each unit whose change is not credible or breaks a guard, and say why."""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.default.accounts import Accounts, Guard, Scores
from trimtab.tune.default.layout import GIVEN
from trimtab.tune.default.spells import group_totals
from trimtab.tune.default.surface import ALL, MEAN
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.spec.method import Method

_ROUNDS = 30
# A change needs odds of over two to one on a gain, and under one chance in twelve of a loss of 5%.
_LIKELY, _UNLIKELY, _HARM = 0.5, 1.4, 0.05


def plan_shifts(accounts: Accounts, columns: np.ndarray, changed: np.ndarray) -> Scores:
    """With all draws. A unit that changes leaves the quirk of its current setting behind."""
    return {
        m: shift - (accounts.surfaces[m].quirk * changed)[:, None] for m, shift in accounts.shifts(columns, ALL).items()
    }


def credit(accounts: Accounts, columns: np.ndarray, shifts: Scores, draws: slice) -> Float[np.ndarray, "units draws"]:
    """What the fleet would lose if each unit alone stayed as it is, as a part of that unit's own reward."""
    return accounts.contribution(accounts.worth, columns, shifts, draws) / accounts.stake[:, None]


def _culprits(
    accounts: Accounts, guard: Guard, columns: np.ndarray, shifts: Scores, changed: np.ndarray, effort: int
) -> Bool[np.ndarray, " units"]:
    """Changed units to undo for a guard's sake: in each row that is over, those that do the most harm."""
    excess = accounts.excess(replace(guard, doubt=guard.review_doubt), columns, shifts)
    over, found = np.flatnonzero(excess > 0), np.zeros(len(changed), bool)
    if not len(over):
        return found
    blame = accounts.contribution(partial(accounts.worsening, guard), columns, shifts, MEAN)[:, 0]
    if len(excess) == 1:
        order = np.flatnonzero(changed)[np.argsort(-(blame / accounts.stake)[changed], kind="stable")]
        enough = np.cumsum(blame[order]) >= excess[0] * guard.size[0]
        found[order[: (enough.argmax() + effort) if enough.any() else len(order) // 4 + 1]] = True
        return found
    rows = guard.scope[over]
    for _ in range(2):
        # Where no unit of a row has changed, the cause is next door.
        idle = (rows @ changed) == 0
        if idle.any() and accounts.links:
            rows = rows + (rows.multiply(idle[:, None]) @ accounts.links[GIVEN])
    rank = (np.argsort(np.argsort(blame)) + 1) * changed
    found[(rows > 0).multiply(rank).tocsr().argmax(axis=1)[(rows @ changed) > 0]] = True
    return found


def review(
    accounts: Accounts, allowed: Allowed, settings: np.ndarray, relief: np.ndarray, method: Method
) -> tuple[Float[np.ndarray, "units knobs"], list[str | None]]:
    """The plan that is left, and the reason for each change that was undone."""
    reasons: list[str | None] = [None] * len(settings)

    def undo(units: np.ndarray, reason: str) -> None:
        bundle = allowed.bundles(settings)
        for unit in np.flatnonzero(np.isin(bundle, bundle[units]) & allowed.changed(settings)):
            reasons[unit], settings[unit] = reason, allowed.current[unit]

    settings = settings.copy()
    for number in range(_ROUNDS + 1):
        columns, changed = accounts.columns(settings), allowed.changed(settings)
        if not changed.any():
            break
        shifts = plan_shifts(accounts, columns, changed)
        if number < 2:
            gain, bundle = credit(accounts, columns, shifts, ALL) + relief[:, None], allowed.bundles(settings)
            stake = accounts.stake[:, None]
            pooled = group_totals(gain * stake, bundle) / group_totals(stake, bundle)
            undo(pooled[:, 0] < method.min_gain, f"its best change gains less than min_gain ({method.min_gain:.1%})")
            spread = method.caution * pooled[:, 1:].std(axis=1)
            doubtful = pooled[:, 0] < np.maximum(_LIKELY * spread, _UNLIKELY * spread - _HARM)
            undo(doubtful, "its best change is within the noise of the log")
            loadable = allowed.finish(settings, gain[:, 0] * accounts.stake)
            capped = allowed.max_changes is not None and allowed.changed(settings).sum() > allowed.max_changes
            lost = allowed.changed(settings) & ~allowed.changed(loadable)
            undo(
                lost,
                "other changes gain more, and max_changes is reached"
                if capped
                else "it shares a knob with units that stay",
            )
            settings[:] = loadable
            if (allowed.changed(settings) != changed).any() or not number:
                continue
        for guard in accounts.guards:
            culprits = _culprits(accounts, guard, columns, shifts, changed, number)
            undo(
                changed if number == _ROUNDS and culprits.any() else culprits,
                f"its best change puts {guard.name} at risk",
            )
        if (allowed.changed(settings) == changed).all():
            break
    return settings, reasons
