"""The allocations that may be chosen in a period, as two paths that leave the default: a cheap one and a dear one.

Each path is a chain of straight segments between legal corners, so every point on it is legal, and load along a
segment is linear. No allocation on it has some customers on a cheap tariff while others are on a dear one.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, Structure

FEW_TARIFFS = 4  # up to which a fused sum beats a matrix product; with more, it takes gigabytes


class AllocationPath(NamedTuple):
    start: Float[Array, "*periods segments groups tariffs"]
    step: Float[Array, "*periods segments groups tariffs"]


def _sides(structure: Structure) -> list[np.ndarray]:
    """The cheap and the dear tariffs, each from the default outwards."""
    sides = np.arange(structure.default)[::-1], np.arange(structure.default + 1, structure.tariffs)
    return [side for side in sides if len(side)]


def adjacent(structure: Structure, cap: Float[Array, "groups tariffs"], merit: Array) -> AllocationPath:
    """The slides' rule: at most two adjacent tariffs, the same in every group, whatever their merit.

    Customers for whom a tariff has no room stay on the next one towards the default.
    """
    pure, default = np.eye(structure.tariffs)[:, None], structure.default
    starts, steps = [], []
    for side in _sides(structure):
        start = alone = xp.broadcast_to(pure[default], cap.shape)
        for reach in range(len(side)):
            corner = alone
            for tariff in side[reach::-1]:
                moved = xp.minimum(cap[:, tariff], corner[:, default] - 1 + cap[:, default])
                corner = corner + moved[:, None] * (pure[tariff] - pure[default])
            starts.append(start)
            steps.append(corner - start)
            start = corner
    return AllocationPath(xp.stack(starts), xp.stack(steps))


def merit_order(
    structure: Structure, cap: Float[Array, "*periods groups tariffs"], effect: Float[Array, "*periods groups tariffs"]
) -> AllocationPath:
    """Call first on the group and tariff that move most load per customer, so that the fewest are disturbed.

    It takes many periods at once, as a call for each is slow in NumPy.
    """
    groups, pure, each = effect.shape[-2], np.eye(structure.tariffs), (None,) * (effect.ndim - 2)
    starts, steps = [], []
    for side in _sides(structure):
        group, tariff = (index.ravel() for index in np.meshgrid(np.arange(groups), side, indexing="ij"))
        merit, own = effect[..., group, tariff] * np.sign(structure.default - side[0]), cap[..., group, tariff]
        other, this, earlier = merit[..., None, :], merit[..., None], np.tri(len(group), k=-1, dtype=bool)
        ahead = (other > this) | ((other == this) & earlier[each])
        taken = (ahead * (group[None] == group[:, None])[each] * own[..., None, :]).sum(axis=-1)
        room = xp.clip(cap[..., group, structure.default] - taken, 0, own)
        direction = np.eye(groups)[group][:, :, None] * (pure[tariff] - pure[structure.default])[:, None]
        step = room[..., None, None] * direction[each]
        before = ahead.astype(step.dtype) @ step.reshape(*room.shape, -1)
        starts.append(pure[structure.default][None, None][each] + before.reshape(step.shape))
        steps.append(step)
    return AllocationPath(xp.concatenate(starts, axis=-3), xp.concatenate(steps, axis=-3))


def linear(paths: AllocationPath, form: Float[Array, "periods groups tariffs"]) -> tuple[Array, Array]:
    """A linear form along each period's segments: its value at the start, and its slope."""
    return (paths.start * form[:, None]).sum(axis=(2, 3)), (paths.step * form[:, None]).sum(axis=(2, 3))


def quadratic(
    paths: AllocationPath, form: Float[Array, "periods groups tariffs tariffs"]
) -> tuple[Array, Array, Array]:
    """The sum over groups of pᵀ·form·p along each period's segments, as coefficients of 1, x and x²."""

    def product(left: Array, right: Array) -> Array:
        if form.shape[-1] > FEW_TARIFFS:
            return ((left.swapaxes(1, 2) @ form) * right.swapaxes(1, 2)).sum(axis=(1, 3))
        return (left[..., :, None] * right[..., None, :] * form[:, None]).sum(axis=(2, 3, 4))

    start, step = paths
    return product(start, start), 2 * product(start, step), product(step, step)
