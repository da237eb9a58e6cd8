"""The slides' choice: an opening phase, then the most hopeful allocation on a grid."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from trimtab.track.models.forecast import Forecast
from trimtab.track.models.state import Array, Layout, Model, Request, Settings, State
from trimtab.track.planning import ladder
from trimtab.track.planning.problem import Problem


def confidence_radius(settings: Settings, features: int, spread: Array, rounds: Array) -> Array:
    """B_t: with probability 1 − δ, θ is this near its estimate in the norm of V, at every round."""
    growth = 2 * jnp.log(rounds**2 / settings.risk) + features * jnp.log1p(rounds / settings.ridge)
    return jnp.sqrt(settings.ridge * features) * settings.bound + spread * jnp.sqrt(growth)


def chooser(
    layout: Layout, model: Model, state: State, forecast: Forecast, problem: Problem
) -> Callable[[Array], Float[Array, "periods groups tariffs"]]:
    """Shares as a function of the price on dear time. With the goal "max" or "min" this is classical LinUCB."""
    settings, weight = Settings(*model.settings), model.weight
    ladders = jax.vmap(lambda cap: ladder.adjacent(layout, cap, len(weight)))(problem.cap)
    points = np.linspace(0, 1, layout.grid + 1)[None, None]

    def along(coefficients: tuple[Array, ...]) -> Float[Array, "periods segments points"]:
        value = coefficients[-1][..., None]
        for coefficient in coefficients[-2::-1]:
            value = value * points + coefficient[..., None]
        return value

    noise = weight @ model.groups.white[:, 0]
    count = len(model.driver) + layout.tariffs - 1
    radius = settings.optimism * confidence_radius(settings, count, jnp.sqrt(noise), state.beliefs.readings.max() + 1)
    start, slope = ladder.linear(ladders, problem.mean(forecast.effect))
    load = jnp.clip(along((start + (weight @ forecast.baseline)[:, None], slope)), settings.floor, settings.bound)
    width = radius * jnp.sqrt(
        jnp.maximum(along(ladder.quadratic(ladders, problem.variance(forecast.doubt) / noise)), 0)
    )
    if layout.goal == "track":
        variance = problem.variance(forecast.noise)
        largest = settings.optimism * (settings.bound**2 + variance.sum(axis=1).max(axis=(1, 2)))  # L
        bonus = jnp.minimum(largest[:, None, None], 2 * settings.bound * width)
        score = (load - problem.target[:, None, None]) ** 2 + along(ladder.quadratic(ladders, variance)) - bonus
    else:
        score = settings.bound * ((load if layout.goal == "min" else -load) - width)

    def choose(price: Array) -> Array:
        total = problem.by_block(score + along(ladder.linear(ladders, problem.costs(price))))
        segment, point = jnp.divmod(total.reshape(len(total), -1).argmin(axis=1), layout.grid + 1)
        chosen = (segment[:, None] == np.arange(total.shape[1])[None])[:, :, None, None]
        return (chosen * (ladders.start + ladders.step * (point / layout.grid)[:, None, None, None])).sum(axis=1)

    return choose


def opening(layout: Layout, request: Request, problem: Problem) -> Float[Array, "periods groups tariffs"]:
    """Everyone on one tariff, or half each on two adjacent ones, at random and as far as the limits allow."""
    pure = np.eye(layout.tariffs)
    allocations = jnp.asarray(np.vstack([pure, (pure[1:] + pure[:-1]) / 2]))
    edges = jax.scipy.special.ndtri(np.arange(1, len(allocations)) / len(allocations))
    drawn = (request.draws[request.leader, 0, 0][:, None] > edges[None]).sum(axis=1)
    shares = jnp.minimum(allocations[drawn], problem.cap)
    if layout.budgeted:
        # A probe is sent whole or not at all: a sliver of a dear tariff says little about Γ.
        dear = np.arange(layout.tariffs) > layout.default
        spent = jnp.cumsum((shares @ dear) * request.commits * (request.free & request.opening))
        affordable = jnp.where(problem.same, spent[None], 0).max(axis=1) <= request.bank
        shares = jnp.where(dear[None] & ~affordable[:, None], 0, shares)
    shares += (1 - shares.sum(axis=1, keepdims=True)) * pure[layout.default][None]
    return jnp.broadcast_to(shares[:, None], request.held.shape)
