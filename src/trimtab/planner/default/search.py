"""Ascent over legal settings, a move at a time, on the gain less its spread. Guards act through prices."""

import numpy as np
from jaxtyping import Float

from trimtab.fleet.allowed import differs
from trimtab.fleet.spec import Spec
from trimtab.planner.default.accounts import Accounts
from trimtab.planner.default.moves import Move, rise
from trimtab.planner.default.prices import Prices
from trimtab.planner.default.shedding import budgets
from trimtab.planner.default.spells import REWARD
from trimtab.planner.default.surface import ALL, MEAN

_ROUNDS = 9
# Spreads taken off a gain. Where the reward can collapse, errors are far worse downward than upward.
_SPREADS, _SPREADS_NEAR_COLLAPSE = 0.25, 0.9
_SETTLED = 0.01  # the part of the values that may still move
_OPTIONS_AT_ONCE = 30_000
_SETTLING = _ROUNDS // 2  # from this round on prices only rise, so that the last plan is within the guards


def _alone(moved: np.ndarray) -> np.ndarray:
    return np.column_stack([moved, 0 * moved])


def _learned(
    accounts: Accounts, moved: np.ndarray, encoded: np.ndarray, columns: np.ndarray, draws: slice, units: np.ndarray
) -> np.ndarray:
    """The network's part of the same rise."""
    surface, rises = accounts.surfaces[REWARD], []
    for some in _chunks(units, len(encoded)):
        options = np.repeat(columns[some, None], 2 + len(encoded), axis=1)
        options[:, 1, moved] = accounts.current[np.ix_(some, moved)]
        options[:, 2:, moved] = encoded[:, moved]
        learned = surface.learned(options, surface.context[some, None])[..., draws]
        rises.append(surface.trust(columns, draws, some)[:, None] * (learned[:, 1:] - learned[:, :1]))
    return np.concatenate(rises)


def _chunks(units: np.ndarray, options: int) -> list[np.ndarray]:
    return np.array_split(units, min(len(units) * options // _OPTIONS_AT_ONCE + 1, len(units)))


def linear_gains(
    accounts: Accounts, moved: np.ndarray, encoded: np.ndarray, units: np.ndarray
) -> Float[np.ndarray, "units 1+options draws"]:
    """What the fleet gains, to first order, if one unit alone takes an option for its `moved` columns."""
    (margins, spill), current = accounts.first_order, accounts.current[units]
    gains = rise(spill[units][:, moved], _alone(moved), encoded, current, current)
    for measure, margin in margins.items():
        pairs, weights = accounts.surfaces[measure].coefficients(accounts.current, moved, ALL, units, margin[units])
        gains += rise(weights, pairs, encoded, current, current)
        if accounts.surfaces[measure].effect.network:
            gains += margin[units, None] * _learned(accounts, moved, encoded, accounts.current, ALL, units)
    return gains


def _variances(accounts: Accounts, move: Move) -> Float[np.ndarray, "units 1+options"]:
    """Of each option's gain, as a part of the unit's own reward."""
    chunks = _chunks(np.arange(len(move.open)), len(move.values))
    gains = (linear_gains(accounts, move.columns, move.encoded, units)[..., 1:] for units in chunks)
    return np.concatenate([gain.var(axis=-1, dtype=float) for gain in gains]) / accounts.stake[:, None] ** 2


def search(
    accounts: Accounts, moves: list[Move], current: np.ndarray, start: np.ndarray, spec: Spec
) -> tuple[Float[np.ndarray, "units knobs"], Float[np.ndarray, " units"]]:
    """The settings, and what each unit earns by taking in users that others give up, as a part of its reward.

    `start` is `current` with its illegal values made legal.
    """
    method, settings, units = spec.method, start.copy(), np.arange(len(start))
    variances, chosen_variance = [_variances(accounts, move) for move in moves], np.zeros((len(start), len(moves)))
    prices, stake, spill = Prices(accounts), accounts.stake[:, None], None
    # Each knob that moves must earn a little, so that plans make few changes.
    fee = method.min_gain / max(4, len(start.T))
    logarithmic = accounts.surfaces[REWARD].effect.scale.logarithmic
    spreads = method.caution * (_SPREADS if logarithmic else _SPREADS_NEAR_COLLAPSE)
    relief = np.zeros((len(start), len(moves)))
    moved, limits = True, budgets(accounts, moves, spec.served_tolerance)
    for number in range(_ROUNDS):
        columns = accounts.columns(settings)
        shifts = accounts.shifts(columns, ALL)
        if number and not prices.adjust(columns, shifts, number < _SETTLING) and not moved:
            break
        shifts = {measure: shift[:, MEAN] for measure, shift in shifts.items()}
        before = settings.copy()
        margins = accounts.margins(prices.worth, shifts)
        latest = accounts.spill(columns, margins, MEAN)
        # Neighbours move at once, and would chase each other without this damping.
        spill = latest if spill is None else (spill + latest) / 2
        for index, move in enumerate(moves):
            options = {}
            for measure, surface in accounts.surfaces.items():
                pairs, weights = surface.coefficients(columns, move.columns, MEAN)
                options[measure] = (
                    shifts[measure] + rise(weights, pairs, move.encoded, accounts.current, columns)[..., 0]
                )
            if accounts.surfaces[REWARD].effect.network:
                options[REWARD] += _learned(accounts, move.columns, move.encoded, columns, MEAN, units)[..., 0]
            worth = (
                prices.worth(options)
                + rise(spill[:, move.columns], _alone(move.columns), move.encoded, accounts.current, columns)[..., 0]
            )
            variance = (chosen_variance.sum(axis=1) - chosen_variance[:, index]).clip(0)[:, None] + variances[index]
            worth -= stake * spreads * np.sqrt(variance)
            for knob, values in zip(move.knobs, move.values.T, strict=True):
                worth[:, 1:] -= stake * fee * (values != current[:, knob, None])
            may_stay = (start[:, move.knobs] == current[:, move.knobs]).all(axis=1) | ~move.open.any(axis=1)
            worth[~np.column_stack([may_stay, move.open])] = -np.inf
            worth, budget = move.together(worth), limits[index]
            price = budget.price(worth, drawn := move.together(budget.drawn)) if budget else 0.0
            best = (worth + price * drawn if budget else worth).argmax(axis=1)
            relief[:, index] = price * budget.drawn[units, best] if budget else 0.0
            stays = best[:, None] == 0
            settings[:, move.knobs] = np.where(stays, start[:, move.knobs], move.values[best - 1])
            columns[:, move.columns] = np.where(
                stays, accounts.current[:, move.columns], move.encoded[best - 1][:, move.columns]
            )
            shifts = {measure: option[units, best, None] for measure, option in options.items()}
            chosen_variance[:, index] = variances[index][units, best]
        moved = bool(differs(settings, before).mean() > _SETTLED) and (len(moves) > 1 or bool(accounts.links))
    return settings, relief.sum(axis=1) / accounts.stake
