"""A request, put as the problem that both presets solve."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from trimtab.track.models.state import Array, Layout, Model, Request, Settings

ABSOLUTE, RELATIVE, SMOOTH = 1, 2, 3


class Problem(NamedTuple):
    target: Float[Array, " periods"]  # absolute; the baseline where there is none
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


def pose(layout: Layout, model: Model, request: Request, baseline: Float[Array, " periods"]) -> Problem:
    smoothed = request.kind == SMOOTH
    level = (baseline * smoothed).sum() / jnp.maximum(smoothed.sum(), 1)
    change = jnp.where(smoothed, level - baseline, jnp.abs(baseline) * (request.kind == RELATIVE))
    target = jnp.where(request.kind == ABSOLUTE, request.target, baseline + request.target * change)
    tariff = np.arange(layout.tariffs)[None, None]
    customers = request.commits[:, None, None] * model.weight[None, :, None]
    moving = Settings(*model.settings).move_cost * model.weight[None, :, None] * (tariff != layout.default)
    return Problem(
        target=target,
        aimed=request.kind > 0,
        same=(request.leader[:, None] == request.leader[None]) & request.free[None] & request.free[:, None],
        cap=request.cap,
        weight=model.weight,
        moving=jnp.broadcast_to(moving, request.held.shape),
        dear=customers * (tariff > layout.default),
    )
