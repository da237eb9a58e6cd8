"""Ascent over legal settings, a move at a time, on the gain less its spread. Guards act through prices."""

import numpy as np
from jaxtyping import Float

from trimtab.tune.default.accounts import Accounts, Scores
from trimtab.tune.default.moves import Move
from trimtab.tune.default.polynomial import alone, rise
from trimtab.tune.default.prices import Prices
from trimtab.tune.default.shedding import budgets
from trimtab.tune.default.spells import REWARD
from trimtab.tune.default.surface import MEAN
from trimtab.tune.planning.allowed import differs
from trimtab.tune.spec.schema import Spec

_ROUNDS = 9
# Spreads taken off a gain. Where the reward can collapse, errors are far worse downward than upward.
_SPREADS, _SPREADS_NEAR_COLLAPSE = 0.25, 0.9
_SETTLED = 0.01  # the part of the values that may still move
_SETTLING = _ROUNDS // 2  # from this round on prices only rise, so that the last plan is within the guards


def _fees(move: Move, current: np.ndarray, start: np.ndarray, fee: np.ndarray) -> Float[np.ndarray, "units 1+options"]:
    """`fee` for each knob that an option changes, and infinity where it is closed."""
    changes = sum(values[:, None] != current[:, knob] for knob, values in zip(move.knobs, move.values.T, strict=True))
    may_stay = (start[:, move.knobs] == current[:, move.knobs]).all(axis=1) | ~move.open.any(axis=1)
    return np.vstack([np.where(may_stay, 0, np.inf), np.where(move.open.T, fee * changes, np.inf)]).T


def _options(accounts: Accounts, move: Move, columns: np.ndarray, shifts: Scores) -> Scores:
    """Each unit's shifts if it goes back to its current value, and under each option, while the rest stays."""
    options = {}
    for measure, surface in accounts.surfaces.items():
        pairs, weights = surface.coefficients(columns, move.columns, MEAN)
        rises = rise(weights, pairs, move.encoded, accounts.current, columns)
        if surface.effect.network:
            rises += surface.learned_rise(move.columns, move.encoded, accounts.current, columns, MEAN)
        options[measure] = shifts[measure] + rises[..., 0]
    return options


def search(
    accounts: Accounts,
    moves: list[Move],
    variances: list[Float[np.ndarray, "units 1+options"]],
    current: np.ndarray,
    start: np.ndarray,
    spec: Spec,
) -> tuple[Float[np.ndarray, "units knobs"], Float[np.ndarray, " units"]]:
    """The settings, and what each unit earns by taking in users that others give up, as a part of its reward.

    `variances` are those of each move's gains, and `start` is `current` with its illegal values made legal.
    """
    method, settings, units = spec.method, start.copy(), np.arange(len(start))
    chosen_variance, own = np.zeros((len(moves), len(start))), np.arange(accounts.layout.first_near)
    prices, spill = Prices(accounts), None
    # Each knob that moves must earn a little, so that plans make few changes.
    fees = [_fees(move, current, start, accounts.stake * method.min_gain / max(4, len(start.T))) for move in moves]
    logarithmic = accounts.surfaces[REWARD].effect.scale.logarithmic
    spreads = method.caution * (_SPREADS if logarithmic else _SPREADS_NEAR_COLLAPSE)
    relief = np.zeros((len(start), len(moves)))
    coupled = len(moves) > 1 or bool(accounts.links)  # otherwise what an option does never changes
    moved, limits = True, budgets(accounts, moves, spec.served_tolerance)
    for number in range(_ROUNDS):
        columns = accounts.columns(settings)
        if number and not prices.adjust(columns, number < _SETTLING) and not moved:
            break
        shifts, before = accounts.shifts(columns, MEAN), settings.copy()
        margins = accounts.margins(prices.worth, shifts)
        latest = accounts.spill(columns, margins, MEAN).of(own)
        # Neighbours move at once, and would chase each other without this damping.
        spill = latest if spill is None else (spill + latest) / 2
        for index, move in enumerate(moves):
            if coupled or not number:
                options = _options(accounts, move, columns, shifts)
            worth = (
                prices.worth(options)
                + rise(spill[move.columns], alone(move.columns), move.encoded, accounts.current, columns)[..., 0]
            )
            elsewhere = (chosen_variance.sum(axis=0) - chosen_variance[index]).clip(0)
            worth -= spreads * np.sqrt(elsewhere[:, None] + variances[index]) + fees[index]
            worth, budget = move.together(worth), limits[index]
            price = budget.price(worth, drawn := move.together(budget.drawn)) if budget else 0.0
            best = (worth + price * drawn if budget else worth).argmax(axis=1)
            relief[:, index] = price * budget.drawn[units, best] if budget else 0.0
            stays = best[:, None] == 0
            settings[:, move.knobs] = np.where(stays, start[:, move.knobs], move.values[best - 1])
            columns[:, move.columns] = np.where(
                stays, accounts.current[:, move.columns], move.encoded[:, move.columns][best - 1]
            )
            shifts = {measure: option[units, best, None] for measure, option in options.items()}
            chosen_variance[index] = variances[index][units, best]
        moved = coupled and bool(differs(settings, before).mean() > _SETTLED)
    return settings, relief.sum(axis=1) / accounts.stake
