"""Limits on events and on changes of tariff: a day's steering is gathered into a few windows."""

import numpy as np
from jaxtyping import Float, Int

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, Structure
from trimtab.track.planning.objectives import Problem
from trimtab.track.planning.request import Request, Standing


def gather(
    structure: Structure, request: Request, standing: Standing, problem: Problem, shares: Array, worth: Array
) -> tuple[Int[Array, " periods"], Float[Array, "periods groups tariffs"]]:
    """The leaders and caps under which only the windows that best fit `shares` are steered, each as one block.

    This is greedy segmentation: each window is the constant step that removes most squared error from the plan.
    """
    rows, sides = np.arange(len(shares)), np.stack([structure.side > 0, structure.side < 0])
    push, worth = problem.weight @ shares @ structure.side, worth @ problem.weight
    if structure.loss == "linear":
        push *= xp.where(push < 0, xp.sqrt((worth + 1e-300) / (worth.max() + 1e-300)), 1)
    inside = (rows[:, None, None] <= rows[None, None]) & (rows[None, None] <= rows[None, :, None])  # first, last, row
    fit = (
        xp.stack([inside @ push, -inside.astype(float) @ push]).clip(min=0) ** 2
        / np.maximum(inside.sum(axis=2), 1)[None]
    )
    begins = request.leader == rows
    fit *= (begins[:, None] & xp.append(begins[1:], True)[None])[None]
    closed = (sides @ request.cap.T == 0) | ~request.free[None]

    def place(number: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        leader, chosen, events = carry
        open_sides = xp.stack([True, (events < standing.events) & (worth.max() >= standing.event_threshold)])
        gain = (
            fit
            * (xp.tensordot((closed | chosen.any(axis=0)[None]) * 1.0, inside, (1, 2)) == 0)
            * open_sides[:, None, None]
        )
        if structure.billed:  # the first window is dear and the second pays for it, where the plan has both
            wanted = (np.arange(2) == 1 - number)[:, None, None] & (gain > 0)
            gain = xp.where(wanted.any() & (standing.windows > 1), gain * wanted, gain)
        side, first, last = xp.unravel_index(gain.argmax(), gain.shape)
        window = (first <= rows) & (rows <= last) & (gain.max() > 0) & (number < standing.windows)
        return (
            xp.where(window, first, leader),
            chosen | (window[None] & (np.arange(2) == side)[:, None]),
            events + side * window.any(),
        )

    start = request.leader, xp.zeros((2, len(rows)), bool), xp.zeros((), int)
    leader, chosen, _ = arrays.repeat(min(structure.windows, len(rows)), place, start)
    cap = xp.where((leader[:, None] == leader[None])[:, :, None], request.cap[None], 1).min(axis=1) * (chosen.T @ sides)
    return leader, xp.where((structure.side == 0)[None, None], problem.cap, cap[:, None])
