"""The seam for objectives: each column of a request gives a loss on the mean load."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from trimtab.track.models.fit import Array, LoadFit, Settings, Structure
from trimtab.track.planning.request import Request
from trimtab.track.spec.schema import TARGETS


class SquaredError(NamedTuple):
    """A loss that is a sum over periods. The planner needs its gradient, and half a bound on its second derivative."""

    target: Float[Array, " periods"]  # the baseline where there is none
    curvature: Float[Array, " periods"]

    def gradient(self, load: Float[Array, " periods"]) -> Float[Array, " periods"]:
        return 2 * self.curvature * (load - self.target)


def _smooth(value: Array, rows: Array, baseline: Array) -> Array:
    return baseline + value * ((baseline * rows).sum() / jnp.maximum(rows.sum(), 1) - baseline)


# From a column's values, the rows that have one, and the baseline, to the level of load that is aimed at.
OBJECTIVES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "target": lambda value, rows, baseline: value,
    "relative_target": lambda value, rows, baseline: baseline + value * jnp.abs(baseline),
    "smooth": _smooth,
}


class Problem(NamedTuple):
    loss: SquaredError
    aimed: Bool[Array, " periods"]
    same: Bool[Array, "periods periods"]  # free rows of one block
    cap: Float[Array, "periods tariffs"]
    weight: Float[Array, " groups"]
    moving: Float[Array, "periods groups tariffs"]  # the price on moving customers
    dear: Float[Array, "periods groups tariffs"]  # the budget that a share uses

    def costs(self, price: Array) -> Float[Array, "periods groups tariffs"]:
        return self.moving + price * self.dear

    def mean(self, load: Float[Array, "groups periods tariffs"]) -> Float[Array, "periods groups tariffs"]:
        """Each group's part in the mean over all customers."""
        return load.swapaxes(0, 1) * self.weight[None, :, None]

    def variance(self, form: Float[Array, "groups periods tariffs tariffs"]) -> Array:
        """Each group's part in the variance of that mean."""
        return form.swapaxes(0, 1) * (self.weight**2)[None, :, None, None]

    def by_block(self, values: Float[Array, "periods *rest"]) -> Float[Array, "periods *rest"]:
        """For each row, the sum over its block."""
        return values if len(values) == 1 else jnp.tensordot(self.same.astype(values.dtype), values, 1)


def pose(structure: Structure, model: LoadFit, request: Request, baseline: Float[Array, " periods"]) -> Problem:
    target = baseline
    for kind, name in enumerate(TARGETS, 1):
        target = jnp.where(
            request.kind == kind, OBJECTIVES[name](request.target, request.kind == kind, baseline), target
        )
    tariff = np.arange(structure.tariffs)[None, None]
    customers = request.commits[:, None, None] * model.weight[None, :, None]
    moving = Settings(*model.settings).move_cost * model.weight[None, :, None] * (tariff != structure.default)
    return Problem(
        loss=SquaredError(target, (request.kind > 0) * 1.0),
        aimed=request.kind > 0,
        same=(request.leader[:, None] == request.leader[None]) & request.free[None] & request.free[:, None],
        cap=request.cap,
        weight=model.weight,
        moving=jnp.broadcast_to(moving, request.held.shape),
        dear=customers * (tariff > structure.default),
    )
