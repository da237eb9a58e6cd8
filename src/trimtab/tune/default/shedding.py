"""Keep a plan from winning by turning users away, where neighbours take over some of them.

A log shows well how many users a cell gives up, and poorly how many of those its neighbours pick up. So each knob
has a budget: what it pushes out of some cells it must draw into others, but for the part that is surely picked up.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from trimtab.tune.default.accounts import Accounts
from trimtab.tune.default.moves import Move
from trimtab.tune.default.polynomial import rise
from trimtab.tune.default.spells import SERVED
from trimtab.tune.default.surface import ALL, MEAN

_LEAST_LOST = 0.15
_HALVINGS = 9


@dataclass(frozen=True)
class Budget:
    drawn: Float[np.ndarray, "units 1+options"]  # the weight that each option adds to its own unit
    least: float  # for the fleet's total of that
    unit_price: float  # the reward of one unit of weight

    def price(self, worth: Float[np.ndarray, "units 1+options"], drawn: np.ndarray) -> float:
        """The lowest price on weight at which the best options keep the budget."""
        worth, drawn, units = np.ascontiguousarray(worth), np.ascontiguousarray(drawn), np.arange(len(worth))

        def keeps(price: float) -> bool:
            return self.drawn[units, (worth + price * drawn).argmax(axis=1)].sum() >= self.least

        low, high = 0.0, self.unit_price / 4
        if keeps(low):
            return low
        while not keeps(high) and high < 1000 * self.unit_price:
            low, high = high, 4 * high
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if keeps(middle) else (middle, high)
        return high


def budgets(accounts: Accounts, moves: list[Move], tolerance: float) -> list[Budget | None]:
    if not accounts.guards_served or not accounts.links:
        return [None] * len(moves)
    served, current, weight = accounts.surfaces[SERVED], accounts.current, accounts.today[:, SERVED]
    margins = accounts.margins(lambda shifts: accounts.change(SERVED, shifts), accounts.unmoved)
    spill = accounts.spill(current, margins, ALL)
    picked_up, tables, lost = spill._replace(values=spill.values.sum(axis=1, keepdims=True)), [], []
    for move in moves:
        pairs, weights = served.coefficients(current, move.columns, MEAN)
        tables.append(accounts.change(SERVED, {SERVED: rise(weights, pairs, move.encoded, current, current)[..., 0]}))
        own = weights[: len(move.columns), :, 0] @ margins[SERVED][:, 0]
        kept = 1 + own @ picked_up.of(move.columns)[:, 0] / max(own @ own, 1e-300)
        lost.append(np.clip(kept[0] + kept[1:].std(), _LEAST_LOST, 1))
    sizes = np.array([np.abs(table).mean(axis=1).sum() for table in tables]) * lost
    parts = tolerance / 2 * weight.sum() * sizes / max(sizes.sum(), 1e-300)
    price = accounts.stake.sum() / weight.sum()
    # A knob that hardly moves the weight would otherwise be held to a budget of nothing.
    floor = tolerance / 2 * weight.sum() / len(moves)
    return [
        Budget(table, -max(part, floor) / loss, price) for table, part, loss in zip(tables, parts, lost, strict=True)
    ]
