"""The seam for objectives: each column of a request gives a loss on the mean load."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, LoadFit, Settings, Structure
from trimtab.track.models.forecast import Forecast
from trimtab.track.planning.request import Request, Standing
from trimtab.track.spec.schema import GOALS

CAP_RISK = 0.05  # of passing a cap: below it, customers are left alone
REBATE_WEIGHT = 0.02  # of moving load in a period with no goal, where cheap tariffs may pay for dear ones
HURDLE = 0.01  # of the cost of load: moving it for less than this is not worth disturbing anyone


class Goal(NamedTuple):
    """A level of load, and what a unit over or under it costs. A target with no costs is held to its squared error."""

    level: Array
    over: Array
    under: Array
    hurdle: Array = HURDLE


def _smooth(value: Array, rows: Array, baseline: Array) -> Array:
    return baseline + value * ((baseline * rows).sum() / xp.maximum(rows.sum(), 1) - baseline)


# From a column's values, the rows that have one, the baseline, and any costs of missing a target.
OBJECTIVES: dict[str, Callable[..., Goal]] = {
    "target": lambda value, rows, baseline, *costs: Goal(value, *costs),
    "relative_target": lambda value, rows, baseline, *costs: Goal(baseline + value * xp.abs(baseline), *costs),
    "smooth": lambda value, rows, baseline, *costs: Goal(_smooth(value, rows, baseline), *costs),
    "purchase_price": lambda value, rows, baseline, *_: Goal(baseline, value, -value),
    "max_load": lambda value, rows, baseline, *_: Goal(value, 1.0, 0.0, CAP_RISK),
}


class SquaredError(NamedTuple):
    """A loss gives its expected value by period, its gradient, and half of a bound on its second derivative."""

    target: Float[Array, " periods"]  # the baseline where there is none
    curvature: Float[Array, " periods"]

    def value(self, load: Array) -> Array:
        return self.curvature * (load - self.target) ** 2

    def gradient(self, load: Array) -> Array:
        return 2 * self.curvature * (load - self.target)


class PinballLoss(NamedTuple):
    """Linear on each side of the target, and averaged over a normal error of the forecast."""

    target: Float[Array, " periods"]
    over: Float[Array, " periods"]
    under: Float[Array, " periods"]
    std: Float[Array, " periods"]

    @property
    def curvature(self) -> Array:
        return (self.over + self.under) / self.std / np.sqrt(8 * np.pi)

    def value(self, load: Array) -> Array:
        z = (load - self.target) / self.std
        return self.std * (
            (self.over + self.under) * (z * arrays.normal_cdf(z) + xp.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
            - self.under * z
        )

    def gradient(self, load: Array) -> Array:
        return (self.over + self.under) * arrays.normal_cdf((load - self.target) / self.std) - self.under


class Problem(NamedTuple):
    loss: SquaredError | PinballLoss
    aimed: Bool[Array, " periods"]
    same: Bool[Array, "periods periods"] | None  # free rows of one block; None where each row is its own
    cap: Float[Array, "periods groups tariffs"]  # in the default's place, the most that may leave it
    weight: Float[Array, " groups"]
    moving: Float[Array, "periods groups tariffs"]  # the price on moving customers
    usage: Float[Array, "accounts periods groups tariffs"]  # of the group's dear time and, if capped, of its bill
    bank: Float[Array, "accounts groups"]

    def costs(self, price: Float[Array, "accounts groups"]) -> Float[Array, "periods groups tariffs"]:
        return self.moving + ((price * self.weight[None])[:, None, :, None] * self.usage).sum(axis=0)

    def mean(self, load: Float[Array, "groups periods tariffs"]) -> Float[Array, "periods groups tariffs"]:
        """Each group's part in the mean over all customers."""
        return load.swapaxes(0, 1) * self.weight[None, :, None]

    def variance(self, form: Float[Array, "groups periods tariffs tariffs"]) -> Array:
        """Each group's part in the variance of that mean."""
        return form.swapaxes(0, 1) * (self.weight**2)[None, :, None, None]

    def by_block(self, values: Float[Array, "periods *rest"]) -> Float[Array, "periods *rest"]:
        """For each row, the sum over its block."""
        return values if self.same is None else xp.tensordot(self.same.astype(values.dtype), values, 1)


def blocks(request: Request) -> Bool[Array, "periods periods"]:
    return (request.leader[:, None] == request.leader[None]) & request.free[None] & request.free[:, None]


def _goal(request: Request, baseline: Float[Array, " periods"]) -> Goal:
    goal = Goal(baseline, 0.0, 0.0)
    for kind, name in enumerate(GOALS, 1):
        rows = request.kind == kind
        own = OBJECTIVES[name](request.value, rows, baseline, *request.costs.T)
        goal = Goal(*(xp.where(rows, *pair) for pair in zip(own, goal, strict=True)))
    return goal


def asked(request: Request, baseline: Float[Array, " periods"]) -> tuple[Array, Array]:
    """The levels of load that the request names, and its prices. Each is NaN in the other periods."""
    priced = request.kind == 1 + GOALS.index("purchase_price")
    level = xp.where((request.kind > 0) & ~priced, _goal(request, baseline).level, xp.nan)
    return level, xp.where(priced, request.value, xp.nan)


def pose(
    structure: Structure, model: LoadFit, request: Request, standing: Standing, ahead: Forecast, widening: Array
) -> Problem:
    settings, weight, baseline, aimed = (
        Settings(*model.settings),
        model.weight,
        model.weight @ ahead.baseline,
        request.kind > 0,
    )
    goal = _goal(request, baseline)
    side, default = structure.side[None, None], structure.default
    loss: SquaredError | PinballLoss = SquaredError(goal.level, xp.where(aimed, 1.0, REBATE_WEIGHT * structure.billed))
    moving = xp.broadcast_to(settings.move_cost * (side != 0), request.held.shape)
    if structure.loss == "linear":
        # Groups share their weather, so their errors are taken to add up. About half of a group is moved.
        variance = (ahead.noise + ahead.uncertainty)[:, :, default, default] + (ahead.effect_std.max(axis=2) / 2) ** 2
        std = weight @ (xp.sqrt(xp.maximum(variance, 1e-300)) * widening[:, None])
        loss = PinballLoss(goal.level, goal.over, goal.under, std)
        scale = xp.maximum(xp.abs(goal.over), xp.abs(goal.under)).sum() / xp.maximum(aimed.sum(), 1)
        size = xp.abs(ahead.effect.swapaxes(0, 1))
        moving = scale * (goal.hurdle[:, None, None] * size + settings.linear_move_cost * (side != 0))

    commits, room = request.commits[:, None, None], (standing.willing * (1 - standing.held_out))[None, :, None]
    usage, bank = [xp.broadcast_to(commits * (side < 0), request.held.shape)], standing.bank[:1]
    if structure.billed:
        billed = commits * (xp.maximum(ahead.baseline, 0) / model.size[:, None]).T[:, :, None]
        usage.append(billed * (model.prices - model.prices[default])[None, None])
        asked = (billed[:, :, 0] / xp.maximum(commits[:, 0], 1)).sum(axis=0)
        bank = xp.stack(
            [bank[0], standing.bank[1] + settings.bill_rise * model.prices[default] * asked * standing.willing]
        )
    cap = xp.where(side == 0, room, request.cap[:, None])
    same = blocks(request) if structure.blocks and len(aimed) > 1 else None
    return Problem(loss, aimed, same, cap, weight, moving * weight[None, :, None], xp.stack(usage), bank)


def worth(structure: Structure, ahead: Forecast, problem: Problem) -> Float[Array, "periods groups"]:
    """What the first customer on the best dear tariff spares in a period, net of moving them; 0 where none asks."""
    if structure.loss != "linear" and not structure.windows:
        return xp.zeros(problem.cap.shape[:2])
    gradient = ahead.impulse_response @ problem.loss.gradient(problem.weight @ (ahead.baseline + ahead.carried))
    spared = -(gradient[:, :, None] * ahead.effect).swapaxes(0, 1) - problem.moving / problem.weight[None, :, None]
    mean = problem.by_block(spared) / xp.maximum(problem.by_block(xp.ones(len(spared))), 1)[:, None, None]
    return (mean * (problem.cap > 0) * (structure.side < 0)[None, None]).max(axis=2)
