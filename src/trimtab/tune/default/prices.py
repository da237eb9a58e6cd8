"""How guards steer a search: a price on what many units add up to, and a wall where a unit answers for itself."""

import numpy as np
from jaxtyping import Float

from trimtab.tune.default.accounts import Accounts, Guard, Scores
from trimtab.tune.default.spells import REWARD
from trimtab.tune.default.surface import ALL

_FIRST_STEP = 0.1
_WALL = 100.0  # parts of a unit's reward for each part of its measure past the allowance


class Multiplier:
    """For each row of a guard, the part of its reward that it gives up for a part of the measure."""

    def __init__(self, accounts: Accounts, guard: Guard) -> None:
        self.accounts, self.guard, rows = accounts, guard, len(guard.allowance)
        self.value, self.step, self.was_over = np.zeros(rows), np.full(rows, _FIRST_STEP), np.ones(rows, bool)
        self.rate = (guard.scope @ accounts.stake) / np.where(guard.size > 0, guard.size, np.inf)
        self.price = np.zeros((len(accounts.stake), 1))

    def cost(self, shifts: Scores) -> Float[np.ndarray, "units cases"] | float:
        return self.price * self.accounts.worsening(self.guard, shifts) if self.value.any() else 0.0

    def adjust(self, columns: np.ndarray, shifts: Scores, may_fall: bool) -> bool:
        """Steps grow while a row stays on one side, and shrink when it crosses. Returns whether any price moved."""
        over, scope = self.accounts.excess(self.guard, columns, shifts) > 0, self.guard.scope
        active = over | ((self.value > 0) & may_fall)
        self.step *= np.where(active & (self.value > 0), np.where(over == self.was_over, 1.8, 0.4), 1)
        self.value = np.maximum(self.value + active * np.where(over, 1, -1) * self.step, 0)
        self.was_over = np.where(active, over, self.was_over)
        # A unit lies in many neighbourhoods, and each has its say.
        self.price = ((scope.T @ (self.value * self.rate)) / np.sqrt(np.maximum(scope.sum(axis=0), 1)))[:, None]
        return bool(active.any())


class Wall:
    """For a guard on each unit alone, among independent units. It stands from the first plan that breaks it."""

    def __init__(self, accounts: Accounts, guard: Guard) -> None:
        self.accounts, self.guard, self.room = accounts, guard, np.full(len(guard.allowance), np.inf)
        self.rate = _WALL * accounts.stake / np.where(guard.size > 0, guard.size, np.inf)

    def cost(self, shifts: Scores) -> Float[np.ndarray, "units cases"] | float:
        return self.rate[:, None] * np.maximum(self.accounts.worsening(self.guard, shifts) - self.room[:, None], 0)

    def adjust(self, columns: np.ndarray, shifts: Scores, may_fall: bool) -> bool:
        guard, excess = self.guard, self.accounts.excess(self.guard, columns, shifts)
        room = self.accounts.worsening(guard, shifts)[:, 0] - excess * guard.size
        self.room = np.where(excess > 0, np.minimum(self.room, room.clip(0)), self.room)
        return bool((excess > 0).any())


class Prices:
    def __init__(self, accounts: Accounts) -> None:
        self.accounts = accounts
        kinds = [Wall if not accounts.links and len(guard.allowance) > 1 else Multiplier for guard in accounts.guards]
        self.parts = [kind(accounts, guard) for kind, guard in zip(kinds, accounts.guards, strict=True)]

    def worth(self, shifts: Scores) -> Float[np.ndarray, "units cases"]:
        return self.accounts.worth(shifts) - sum(part.cost(shifts) for part in self.parts)

    def adjust(self, columns: np.ndarray, may_fall: bool) -> bool:
        shifts = self.accounts.shifts(columns, ALL, but=REWARD) if self.parts else {}
        return sum(part.adjust(columns, shifts, may_fall) for part in self.parts) > 0
