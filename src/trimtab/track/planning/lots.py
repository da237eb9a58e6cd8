"""Withholding events by lot, so that what the others deliver can be measured.

The design is stratified: each event adds its chance to a running total, each whole number of that total has one point
drawn uniformly, and the event that covers a point is withheld. So one event in every eight or so is a control.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.track.models.fit import Array, Structure
from trimtab.track.planning.request import STEERED, Request, Standing

# Where steering fills most of the time, single blocks are drawn. They are many and cheap, so far fewer are needed.
SPARSE, DENSE, THINNING = 0.4, 0.7, 50


class Lot(NamedTuple):
    planned: Float[Array, " periods"]  # the share of customers to move: positive if cheap, negative if dear
    first: Int[Array, " periods"]  # of the rows that one lot is drawn for
    chance: Float[Array, " periods"]  # 0 where none is drawn
    withheld: Bool[Array, " periods"]


def draw(structure: Structure, request: Request, standing: Standing, planned: Float[Array, " periods"]) -> Lot:
    rows, side = np.arange(len(planned)), jnp.sign(planned) * request.free
    if not structure.holdout:
        return Lot(planned, rows, jnp.zeros(len(rows)), np.zeros(len(rows), bool))
    density = (standing.busy + ((jnp.abs(planned) > STEERED) & request.free).sum()) / standing.span
    crowding = jnp.clip((density - SPARSE) / (DENSE - SPARSE), 0, 1) * (not structure.windows and not structure.billed)
    starts = (side != 0) & ((side != jnp.append(0, side[:-1])) | ((crowding > 0.5) & (request.leader == rows)))
    if structure.billed:  # cheap periods pay for dear ones, so they stand or fall together
        starts &= jnp.cumsum(starts) == 1
    chance, count = standing.holdout / THINNING**crowding, jnp.cumsum(starts)[:, None]
    points = request.lots.reshape(1, -1)
    withheld = (((count - 1) * chance < points) & (points <= count * chance)).any(axis=1) & (side != 0)
    return Lot(planned, jax.lax.cummax(rows * starts), chance * (side != 0), withheld)
