"""Spending each group's accounts where they help most, and never more than has accrued.

Each decided period pays its allowance into a bank. Dear time has a Lagrange multiplier, its price, that rises as the
bank empties, so it is spent only where it is worth more than that. The bill has one too, while its cap binds.
"""

from collections.abc import Callable
from typing import Any

from jaxtyping import Bool, Float

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, LoadFit, Settings, Structure
from trimtab.track.models.forecast import Forecast
from trimtab.track.planning.objectives import Problem
from trimtab.track.planning.request import Request, Standing

RESERVE_DAYS = 30  # of allowance that is kept for worse periods: a spell of weather is shorter
HALVINGS = 8  # of the range of prices; mixing two plans takes up the rest
SLACK = 1e-5  # of a period's budget, kept back against rounding


def opening_prices(
    structure: Structure, model: LoadFit, ahead: Forecast, standing: Standing, problem: Problem
) -> Float[Array, "accounts groups"]:
    """The prices that save dear time for later requests."""
    price = standing.threshold
    if structure.loss == "squared":
        size = _dear_effect(structure, ahead)
        usual = (size * (problem.weight @ size)[None]) @ problem.loss.curvature / xp.maximum(problem.aimed.sum(), 1)
        periods = xp.minimum(standing.elapsed / 4, RESERVE_DAYS * len(model.hours))
        reserve = Settings(*model.settings).allowance * standing.willing * periods
        price = usual * xp.maximum(reserve / xp.maximum(problem.bank[0], 1e-6) - 1, 0)
    return xp.pad(price[None], ((0, len(problem.bank) - 1), (0, 0)))


def _dear_effect(structure: Structure, ahead: Forecast) -> Float[Array, "groups periods"]:
    return (xp.abs(ahead.effect) + ahead.effect_std)[:, :, structure.default + 1 :].max(axis=2)


def within_budget(
    structure: Structure,
    ahead: Forecast,
    request: Request,
    problem: Problem,
    price: Array,
    choose: Callable[[Array], Array],
) -> tuple[Array, Bool[Array, ""]]:
    """The shares at the least prices from `price` up that overdraw no bank, and whether a bank holds them back."""
    size, baseline = _dear_effect(structure, ahead), problem.weight @ ahead.baseline
    steepest = xp.abs(problem.loss.gradient(baseline)) + 2 * problem.loss.curvature * (problem.weight @ size)
    most = 2 * size.max() * steepest.max() / xp.maximum(xp.abs(problem.usage).max(axis=(1, 3)), 1e-9)
    most *= xp.maximum(request.commits.max(), 1)

    def excess(shares: Array) -> Float[Array, "accounts groups"]:
        return (shares[None] * problem.usage).sum(axis=(1, 3)) - problem.bank * (
            (shares @ (structure.side < 0) > 0).any(axis=0)[None] | (problem.bank > 0)
        )

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        """A step of bisection, which keeps each group's last plan that overdraws and its last that does not."""
        tries, low, high, bound, eager, safe = carry
        trial = xp.where(bound, ((xp.sqrt(low) + xp.sqrt(high)) / 2) ** 2, low)
        over = excess(shares := choose(trial)) > 0
        overdraws, bound = over.any(axis=0)[None, :, None], bound | over
        eager = xp.where(overdraws | ~bound.any(axis=0)[None, :, None], shares, eager)
        safe = xp.where(overdraws, safe, shares)
        return tries + 1, xp.where(over, trial, low), xp.where(bound & ~over, trial, high), bound, eager, safe

    def unsettled(carry: tuple[Any, ...]) -> Array:
        return (carry[0] == 0) | (carry[3].any() & (carry[0] <= HALVINGS))

    idle = xp.where(request.free[:, None, None], 0, request.held)
    start = (0, price, price + most, xp.zeros(price.shape, bool), idle, idle)
    *_, bound, eager, safe = arrays.while_loop(unsettled, attempt, start) if len(request.free) > 1 else attempt(start)
    # The mixture of the two that spends the bank exactly. No period keeps cheap tariffs beside dear ones.
    mix = xp.where(excess(eager) > 0, excess(eager) / xp.maximum(excess(eager) - excess(safe), 1e-300), 0)
    shares = eager + (xp.minimum(mix.max(axis=0), 1)[None, :, None] * request.free[:, None, None]) * (safe - eager)
    dear = (shares @ (structure.side < 0)).sum(axis=1) * request.free > 0
    shares = xp.where(dear[:, None, None] & (structure.side > 0)[None, None], 0, shares)
    return _trim(structure, request, problem, shares), bound.any() | (price > 0).any()


def _trim(structure: Structure, request: Request, problem: Problem, shares: Array) -> Array:
    """Scale each group's dear shares down to its banks. A block that has begun yields only to a debt of dear time.

    The bill's reserve covers it.
    """
    dear, free = (structure.side < 0)[None, None], request.free[None, :, None]
    spending, rebate = ((xp.where(part, shares, 0)[None] * problem.usage).sum(axis=3) for part in (dear, ~dear))
    bank, begun = problem.bank - rebate.sum(axis=1), (spending * ~free).sum(axis=1)

    def scale(room: Array, wanted: Array) -> Array:
        return xp.where(wanted > 0, xp.clip(room / xp.maximum(wanted, 1e-300), 0, 1), 1).min(axis=0)[None, :, None]

    held = xp.where(request.commits[:, None, None] > 0, scale(bank[:1] + SLACK / 2, begun[:1]), 1)
    new = scale(
        bank - begun - SLACK * xp.maximum(xp.abs(problem.usage).max(axis=(1, 3)), 1), (spending * free).sum(axis=1)
    )
    return xp.where(dear, shares * xp.where(request.free[:, None, None], new, held), shares)
