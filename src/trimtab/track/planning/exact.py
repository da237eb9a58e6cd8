"""The default's choice: a day's shares together, with no grid.

Along a segment of a ladder the expected squared error is a parabola, so one block's best allocation has a closed form.
Rebound ties the blocks together: they are solved in turn until none moves.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from trimtab.track.models.forecast import Forecast
from trimtab.track.models.state import Array, Layout, Request
from trimtab.track.planning import ladder
from trimtab.track.planning.problem import Problem

TOLERANCE = 1e-4  # in shares: a sweep that moves none by more is the last
MOST_SWEEPS = 60
PERSISTENCE = 0.3  # roughly the chance that a wish outlasts the rebound
GROWTH = 0.15  # and that it grows beyond reach


def lowest(constant: Array, slope: Array, curve: Array) -> tuple[Array, Array]:
    """The segment and the point in [0, 1] where constant + slope·x + curve·x² is least, be it convex or not."""
    point = jnp.where(curve > 0, jnp.clip(-slope / jnp.where(curve > 0, 2 * curve, 1), 0, 1), slope + curve < 0)
    segment = jnp.argmin(constant + point * (slope + point * curve))
    return segment, point[segment]


def _restraint(forecast: Forecast, request: Request, problem: Problem) -> Float[Array, " periods"]:
    """How far to stay short of a target, for the sake of periods after the request.

    Their targets are unknown, but the last wish tends to go on. If it is more than can be kept up against the rebound,
    each unit that is moved now deepens their shortfall by the part of it that returns then.
    """
    asked = request.commits > 0
    within = jnp.cumsum(asked[::-1])[::-1] > 0
    last = within.sum() - 1
    wish = ((problem.target - problem.weight @ forecast.baseline) * problem.aimed)[last]
    reach = jnp.maximum(jnp.sign(wish) * forecast.effect[:, last] * problem.cap[last][None], 0).max(axis=1)
    part = problem.weight * reach / (problem.weight @ reach + 1e-300)
    returning = jnp.clip(part @ forecast.returning, 0, 1)
    later = jnp.clip(returning - 1 + part @ (forecast.passing * within[None, None]).sum(axis=2), 0, returning)
    lasting = (problem.weight @ reach) * (1 - returning[last])
    shortfall = jnp.maximum(jnp.abs(wish) - lasting, 0) + GROWTH * jnp.abs(wish)
    return PERSISTENCE * later * jnp.sign(wish) * shortfall * problem.aimed


def chooser(
    layout: Layout, forecast: Forecast, request: Request, problem: Problem
) -> Callable[[Array], Float[Array, "periods groups tariffs"]]:
    """Shares as a function of the price on dear time."""
    count, aimed = len(problem.target), problem.aimed
    effect = forecast.effect.swapaxes(0, 1)
    ladders = jax.vmap(lambda *row: ladder.merit_order(layout, *row))(problem.cap, problem.by_block(effect))
    # Row b, segment s, period t: the mean load in t that comes of b's block being at the segment's start or end.
    passing = (forecast.passing * aimed[None, None]).swapaxes(0, 1)
    start, step = (
        problem.by_block(((part * problem.mean(forecast.effect)[:, None]).sum(axis=3)) @ passing) for part in ladders
    )
    noise = [problem.by_block(part) for part in ladder.quadratic(ladders, problem.variance(forecast.noise))]
    constant = noise[0] + (start * start).sum(axis=2)
    slope = noise[1] + 2 * (start * step).sum(axis=2)
    curve = noise[2] + (step * step).sum(axis=2)
    held = jnp.where(request.free[:, None, None], 0, request.held)
    gap = (problem.target - problem.weight @ forecast.expected(held)) * aimed
    gap -= _restraint(forecast, request, problem)
    leaders = request.free & (request.leader == np.arange(count))

    def choose(price: Array) -> Array:
        cost, cost_slope = (problem.by_block(part) for part in ladder.linear(ladders, problem.costs(price)))
        lines = jnp.stack([start, step], axis=1)
        parabolas = jnp.stack([constant + cost, slope + cost_slope, curve], axis=1)

        def settle(gap: Array, block: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
            line, parabola, leads, before = block
            gap = gap + before
            pull = 2 * (line * gap[None, None]).sum(axis=2)
            segment, point = lowest(parabola[0] - pull[0], parabola[1] - pull[1], parabola[2])
            after = (line[0, segment] + point * line[1, segment]) * leads
            return gap - after, (after, segment, point)

        def sweep(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            sweeps, _, gap, moved, _, _ = carry
            gap, (after, segment, point) = jax.lax.scan(
                settle, gap, (lines, parabolas, leaders, moved), unroll=count == 1
            )
            return sweeps + 1, jnp.abs(after - moved).max(), gap, after, segment, point

        def unsettled(carry: tuple[Any, ...]) -> Array:
            return (carry[0] < MOST_SWEEPS) & (carry[1] > TOLERANCE * jnp.abs(step).max())

        carry = (0, jnp.inf, gap, jnp.zeros((count, count)), jnp.zeros(count, int), jnp.zeros(count))
        *_, segment, point = sweep(carry) if count == 1 else jax.lax.while_loop(unsettled, sweep, carry)
        rows = np.arange(count)
        return (ladders.start[rows, segment] + point[:, None, None] * ladders.step[rows, segment])[request.leader]

    return choose
