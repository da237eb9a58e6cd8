"""A day's shares together, by block coordinate descent with an exact line search.

Along a segment of an allocation path the loss is a parabola, or lies under one, so each step has a closed form.
Rebound ties the blocks together: they are solved in turn until none moves.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, Structure
from trimtab.track.models.forecast import Forecast
from trimtab.track.planning import allocation_path
from trimtab.track.planning.objectives import Problem
from trimtab.track.planning.request import Request

TOLERANCE = 1e-4  # in shares: a sweep that moves none by more is the last
MOST_SWEEPS = 60  # a day settles in about ten


def lowest(constant: Array, slope: Array, curve: Array) -> tuple[Array, Array]:
    """The segment and the point in [0, 1] where constant + slope·x + curve·x² is least, be it convex or not."""
    point = xp.where(curve > 0, xp.minimum(xp.maximum(-slope / (2 * curve), 0), 1), slope + curve < 0)
    segment = (constant + point * (slope + point * curve)).argmin()
    return segment, point[segment]


def choose(
    structure: Structure, forecast: Forecast, request: Request, problem: Problem, price: Array
) -> Float[Array, "periods groups tariffs"]:
    """The shares at these prices on each group's accounts."""
    count, loss, bend = len(problem.aimed), problem.loss, problem.loss.curvature[None, None]
    merit, costs = problem.by_block(forecast.effect.swapaxes(0, 1)), problem.costs(price)
    if len(problem.weight) > 1:  # a group whose dear time is scarce waits its turn
        each = xp.maximum(problem.by_block(costs / problem.weight[None, :, None])[:, :, -1:], 0)
        merit = xp.where((structure.side < 0)[None, None], merit / (each + 1e-6 * each.max() + 1e-100), merit)
    paths = allocation_path.merit_order(structure, problem.cap, merit)
    # Row b, segment s, period t: the mean load in t that comes of b's block being at the segment's start or end.
    impulse_response = forecast.impulse_response.swapaxes(0, 1)
    start, step = (
        problem.by_block(((part * problem.mean(forecast.effect)[:, None]).sum(axis=3)) @ impulse_response)
        for part in paths
    )
    terms = [*allocation_path.linear(paths, costs), xp.zeros(start.shape[:2])]
    if structure.loss == "squared":
        noise = allocation_path.quadratic(paths, problem.variance(forecast.noise))
        terms = [own + other for own, other in zip(terms, noise, strict=True)]
    squares = [(product * bend).sum(axis=2) for product in (start * start, 2 * start * step, step * step)]
    parabolas = xp.stack(squares, axis=1) + problem.by_block(xp.stack(terms, axis=1))
    lines, leaders = xp.stack([start, step], axis=1), request.free & (request.leader == np.arange(count))
    load = problem.weight @ forecast.linear(xp.where(request.free[:, None, None], 0, request.held))
    tolerance = TOLERANCE * xp.abs(step).max()

    def settle(load: Array, block: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        line, parabola, leads, before = block
        pull = (line * (2 * loss.curvature * before - loss.gradient(load))[None, None]).sum(axis=2)
        segment, point = lowest(parabola[0] - pull[0], parabola[1] - pull[1], parabola[2])
        after = (line[0, segment] + point * line[1, segment]) * leads
        return load + after - before, (after, segment, point, xp.abs(after - before).max())

    def sweep(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        sweeps, _, load, moved, _, _ = carry
        load, (*chosen, change) = arrays.scan(settle, load, (lines, parabolas, leaders, moved), unroll=count == 1)
        return sweeps + 1, change.max(), load, *chosen

    def unsettled(carry: tuple[Any, ...]) -> Array:
        return (carry[0] < MOST_SWEEPS) & (carry[1] > tolerance)

    carry = (0, xp.inf, load, xp.zeros((count, count)), xp.zeros(count, int), xp.zeros(count))
    exact = count == 1 and structure.loss == "squared"
    *_, segment, point = sweep(carry) if exact else arrays.while_loop(unsettled, sweep, carry)
    rows = np.arange(count)
    return (paths.start[rows, segment] + point[:, None, None] * paths.step[rows, segment])[request.leader]
