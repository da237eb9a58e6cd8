"""The slides' choice: an opening phase, then the most hopeful allocation on a grid."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from jaxtyping import Float

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, LoadFit, Settings, Structure
from trimtab.track.models.forecast import Forecast
from trimtab.track.models.state import FilterState
from trimtab.track.planning import allocation_path
from trimtab.track.planning.allocation_path import adjacent as path
from trimtab.track.planning.objectives import Problem, blocks
from trimtab.track.planning.request import Request


def confidence_radius(settings: Settings, features: int, std: Array, rounds: Array) -> Array:
    """B_t: with probability 1 − δ, θ is this near its estimate in the norm of V, at every round."""
    growth = 2 * xp.log(rounds**2 / settings.risk) + features * xp.log1p(rounds / settings.ridge)
    return xp.sqrt(settings.ridge * features) * settings.bound + std * xp.sqrt(growth)


def chooser(
    structure: Structure, model: LoadFit, state: FilterState, forecast: Forecast, request: Request, problem: Problem
) -> Callable[[Array], Float[Array, "periods groups tariffs"]]:
    """Shares as a function of the prices on the accounts. With the goal "max" or "min" this is classical LinUCB."""
    settings, weight = Settings(*model.settings), model.weight
    paths = arrays.vmap(lambda cap: path(structure, cap, weight), problem.cap)
    points = np.linspace(0, 1, structure.grid + 1)[None, None]

    def along(coefficients: tuple[Array, ...]) -> Float[Array, "periods segments points"]:
        value = coefficients[-1][..., None]
        for coefficient in coefficients[-2::-1]:
            value = value * points + coefficient[..., None]
        return value

    noise = weight @ model.groups.white[:, 0]
    count = len(model.driver) + structure.tariffs - 1
    radius = settings.optimism * confidence_radius(settings, count, xp.sqrt(noise), state.beliefs.readings.max() + 1)
    start, slope = allocation_path.linear(paths, problem.mean(forecast.effect))
    load = xp.clip(along((start + (weight @ forecast.baseline)[:, None], slope)), settings.floor, settings.bound)
    width = radius * xp.sqrt(
        xp.maximum(along(allocation_path.quadratic(paths, problem.variance(forecast.uncertainty) / noise)), 0)
    )
    if structure.goal == "track":
        variance = problem.variance(forecast.noise)
        largest = settings.optimism * (settings.bound**2 + variance.sum(axis=1).max(axis=(1, 2)))  # L
        bonus = xp.minimum(largest[:, None, None], 2 * settings.bound * width)
        score = (
            (load - problem.loss.target[:, None, None]) ** 2 + along(allocation_path.quadratic(paths, variance)) - bonus
        )
    else:
        score = settings.bound * ((load if structure.goal == "min" else -load) - width)

    def choose(price: Array) -> Array:
        total = problem.by_block(score + along(allocation_path.linear(paths, problem.costs(price))))
        segment, point = xp.divmod(total.reshape(len(total), -1).argmin(axis=1), structure.grid + 1)
        chosen = (segment[:, None] == np.arange(total.shape[1])[None])[:, :, None, None]
        best = (chosen * (paths.start + paths.step * (point / structure.grid)[:, None, None, None])).sum(axis=1)
        return xp.where(request.opening[request.leader, None, None], opening(structure, request, problem), best)

    return choose


def opening(structure: Structure, request: Request, problem: Problem) -> Float[Array, "periods groups tariffs"]:
    """Everyone on one tariff, or half each on two adjacent ones, at random and as far as the limits allow."""
    pure = np.eye(structure.tariffs)
    allocations = xp.asarray(np.vstack([pure, (pure[1:] + pure[:-1]) / 2]))
    edges = np.array([NormalDist().inv_cdf(at / len(allocations)) for at in range(1, len(allocations))])
    drawn = (request.draws[request.leader, 0, 0][:, None] > edges[None]).sum(axis=1)
    shares = xp.minimum(allocations[drawn] * problem.cap[:, :, structure.default].min(), request.cap)
    shares *= (structure.side != 0)[None]
    if structure.budgeted:
        # A probe is sent whole or not at all: a sliver of a dear tariff says little about Γ.
        dear = np.arange(structure.tariffs) > structure.default
        spent = xp.cumsum((shares @ dear) * request.commits * (request.free & request.opening))
        affordable = xp.where(blocks(request), spent[None], 0).max(axis=1) <= problem.bank[0].min()
        shares = xp.where(dear[None] & ~affordable[:, None], 0, shares)
    shares += (1 - shares.sum(axis=1, keepdims=True)) * pure[structure.default][None]
    return xp.broadcast_to(shares[:, None], request.held.shape)
