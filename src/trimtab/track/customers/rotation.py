"""Whose turn it is: dear tariffs go to those who have had fewest, among those whose own limits allow it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, UInt

from trimtab.track.ledger.roster import BILL, CHEAP_TURNS, DEAR_TIME, DEAR_TURNS

TOLERANCE = 1e-4  # of a period: allowances are stored rounded down


def head_counts(
    shares: Float[np.ndarray, " tariffs"], default: int, everyone: int, willing: int
) -> Int[np.ndarray, " tariffs"]:
    """How many customers move to each tariff, none to the default. Rounding down keeps every limit on shares."""
    wanted = shares * everyone * (np.arange(len(shares)) != default)
    return np.floor(wanted * min(1, willing / max(wanted.sum(), 1e-9)) + 1e-6).astype(np.int64)


@dataclass
class Rotation:
    """One group's customers, for one day. Dealing a tariff spends their `totals`."""

    default: int
    totals: Float[np.ndarray, "4 customers"]  # balances that are not capped are infinite
    lottery: Float[np.ndarray, " customers"]  # in [0, 1): it breaks ties

    def deal(
        self,
        tariffs: UInt[np.ndarray, " customers"],
        tariff: int,
        count: int,
        among: Bool[np.ndarray, " customers"],
        periods: int,
        surcharge: float,
    ) -> None:
        """Move up to `count` of `among` from the default to `tariff`, for so many periods."""
        totals, free = self.totals, among & (tariffs == self.default)
        if tariff > self.default:
            free, turns = free & self.affords(periods, surcharge), totals[DEAR_TURNS]
        else:  # where bills have a cap, a rebate goes first to those who have least left
            turns = totals[CHEAP_TURNS] if np.isinf(totals[BILL, 0]) else totals[BILL] / TOLERANCE
        chosen = np.flatnonzero(free)
        if count < len(chosen):
            chosen = chosen[np.argpartition((turns + self.lottery / 2)[chosen], count)[:count]]
        tariffs[chosen] = tariff

    def affords(self, periods: int, surcharge: float | np.ndarray) -> Bool[np.ndarray, " customers"]:
        return (self.totals[DEAR_TIME] >= periods - TOLERANCE) & (self.totals[BILL] >= surcharge - TOLERANCE)

    def charge(self, tariffs: np.ndarray, cheap: bool, periods: int, surcharges: Float[np.ndarray, " tariffs"]) -> None:
        on = tariffs < self.default if cheap else tariffs > self.default
        self.totals[CHEAP_TURNS if cheap else DEAR_TURNS] += periods * on
        if not cheap:
            self.totals[DEAR_TIME] -= periods * on
        if surcharges.any():
            self.totals[BILL] -= surcharges[tariffs] * on
