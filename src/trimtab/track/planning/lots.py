"""Withholding events by lot, so that what the others deliver can be measured.

The design is stratified: each event adds its chance to a running total, each whole number of that total has one point
drawn uniformly, and the event that covers a point is withheld. So one event in every eight or so is a control.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, Structure
from trimtab.track.planning.request import STEERED, Request, Standing

# Where steering fills most of the time, single blocks are drawn. They are many and cheap, so far fewer are needed.
SPARSE, DENSE, THINNING = 0.4, 0.7, 75


class Lot(NamedTuple):
    planned: Float[Array, " periods"]  # the share of customers to move: positive if cheap, negative if dear
    first: Int[Array, " periods"]  # of the rows that one lot is drawn for
    chance: Float[Array, " periods"]  # 0 where none is drawn
    withheld: Bool[Array, " periods"]


def draw(structure: Structure, request: Request, standing: Standing, planned: Float[Array, " periods"]) -> Lot:
    rows, side = np.arange(len(planned)), xp.sign(planned) * request.free
    if not structure.holdout:
        return Lot(planned, rows, xp.zeros(len(rows)), np.zeros(len(rows), bool))
    density = (standing.busy + ((xp.abs(planned) > STEERED) & request.free).sum()) / standing.span
    crowding = xp.clip((density - SPARSE) / (DENSE - SPARSE), 0, 1) * (not structure.windows and not structure.billed)
    starts = (side != 0) & ((side != xp.append(0, side[:-1])) | ((crowding > 0.5) & (request.leader == rows)))
    if structure.billed:  # cheap periods pay for dear ones, so they stand or fall together
        starts &= xp.cumsum(starts) == 1
    chance, count = standing.holdout / THINNING**crowding, xp.cumsum(starts)[:, None]
    points = request.lots.reshape(1, -1)
    withheld = (((count - 1) * chance < points) & (points <= count * chance)).any(axis=1) & (side != 0)
    return Lot(
        planned, ((rows * starts)[None] * (rows[None] <= rows[:, None])).max(axis=1), chance * (side != 0), withheld
    )
