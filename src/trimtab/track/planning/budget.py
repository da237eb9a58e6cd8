"""Spending `max_dear_time` where it helps most, and never more than has accrued.

Each decided period pays its allowance into a bank. Dear time has a price that rises as the bank empties, so it is
spent only where it removes more error than that. The price settles where spending matches the allowance.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.track.models.fit import Array, LoadFit, Settings, Structure
from trimtab.track.models.forecast import Forecast
from trimtab.track.planning.objectives import Problem
from trimtab.track.planning.request import Request

RESERVE_DAYS = 30  # of allowance that is kept for worse periods: a spell of weather is shorter
HALVINGS = 8  # of the range of prices; trimming takes up the rest


def _worth(structure: Structure, forecast: Forecast, problem: Problem) -> tuple[Array, Array]:
    """Roughly the error that a period of dear time removes: as a rule, and at the very most in this request."""
    size = jnp.abs(forecast.effect[:, :, structure.default + 1 :]) + forecast.effect_std[:, :, structure.default + 1 :]
    effect = problem.weight @ size.max(axis=2)
    gap = jnp.abs(problem.loss.target - problem.weight @ forecast.baseline) + effect
    return (effect**2 * problem.aimed).sum() / jnp.maximum(problem.aimed.sum(), 1), 4 * size.max() * gap.max()


def within_budget(
    structure: Structure,
    model: LoadFit,
    forecast: Forecast,
    request: Request,
    problem: Problem,
    choose: Callable[[Array], Array],
) -> Array:
    """The shares at the bank's price; if they overdraw it, at the least higher price at which they do not."""
    slots = len(model.hours)
    usual, most = _worth(structure, forecast, problem)
    reserve = Settings(*model.settings).allowance * jnp.minimum(request.elapsed / 4, RESERVE_DAYS * slots)
    price = usual * jnp.maximum(reserve / jnp.maximum(request.bank, 1e-6) - 1, 0)

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        tries, low, high, _, best = carry
        trial = jnp.where(tries == 0, low, ((jnp.sqrt(low) + jnp.sqrt(high)) / 2) ** 2)
        shares = choose(trial)
        over = (shares * problem.dear).sum() > request.bank
        # The last plan that overdraws is kept: trimmed, it spends the bank exactly.
        best = jnp.where(over | (tries == 0), shares, best)
        return tries + 1, jnp.where(over, trial, low), jnp.where(over, high, trial), over | (tries > 0), best

    start = (0, price, price + most, True, request.held)
    tries = HALVINGS if len(request.free) > 1 else 0
    *_, shares = (
        jax.lax.while_loop(lambda carry: carry[3] & (carry[0] <= tries), attempt, start) if tries else attempt(start)
    )
    return _trim(structure, request, problem, shares)


def _trim(structure: Structure, request: Request, problem: Problem, shares: Array) -> Array:
    """Scale dear shares down to the bank. Blocks that have begun go last."""
    spending = (shares * problem.dear).sum(axis=(1, 2))
    free, begun = (spending * request.free).sum(), (spending * ~request.free).sum()
    scale = jnp.where(
        request.free,
        jnp.clip((request.bank - begun) / jnp.maximum(free, 1e-300), 0, 1),
        jnp.where(request.commits > 0, jnp.clip((request.bank + 1e-7) / jnp.maximum(begun, 1e-300), 0, 1), 1),
    )
    return jnp.where(
        (np.arange(structure.tariffs) > structure.default)[None, None], shares * scale[:, None, None], shares
    )
