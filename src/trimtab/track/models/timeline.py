"""The fitted state at any period, as a function of the ledger, with checkpoints to spare the replay."""

from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from trimtab.track.data.calendar import PeriodLimits
from trimtab.track.ledger.periods import Ledger
from trimtab.track.models import additive, features, noise
from trimtab.track.models.filter import absorb, to_device
from trimtab.track.models.setup import TrackerSetup, initial_state
from trimtab.track.models.state import FilterState

STRETCH = 1024  # rows whose calendar is worked out together
AS_DECIDED = 0.05  # shares that were sent this near to the decision still test its interval


class KnownAhead(NamedTuple):
    """What is known of some rows before they come."""

    slot: np.ndarray
    calendar: np.ndarray
    draws: np.ndarray
    cap: np.ndarray
    first: np.ndarray
    length: np.ndarray


class Timeline:
    def __init__(self, setup: TrackerSetup, ledger: Ledger) -> None:
        self.setup, self.calendar, self.ledger, self.opening = setup, setup.calendar, ledger, setup.opening
        self.structure, self.on_device = setup.structure, to_device(setup.model)
        self.checkpoints: dict[int, FilterState] = {}  # row -> the state just before it
        self.unsaved: set[int] = set()
        self._stretch = lru_cache(maxsize=4)(self._work_out)
        self._opening_end: int | None = None

    def _work_out(self, stretch: int) -> KnownAhead:
        """A stretch and a request's worth of the next, so that no request straddles two."""
        begin, table = stretch * STRETCH, self.ledger.rows.dtype["shares"].shape
        end = begin + STRETCH + self.setup.model.most_rows
        dates = self.calendar.dates(np.arange(begin, end))
        # A period's draws depend on the seed and the period alone, not on how often or in which order it is decided.
        draws = [
            np.random.default_rng([self.setup.seed, stretch + ahead]).normal(size=(STRETCH, *table)) for ahead in (0, 1)
        ]
        limits: PeriodLimits = self.calendar.limits(begin, end)
        return KnownAhead(dates.slot, features.calendar_drivers(dates), np.concatenate(draws), *limits)

    def known(self, begin: int, end: int) -> KnownAhead:
        stretch, offset = divmod(begin, STRETCH)
        return KnownAhead(*[field[offset : offset + end - begin] for field in self._stretch(stretch)])

    def forget(self, row: int) -> None:
        """The ledger changed at `row`: no later state holds."""
        if self.checkpoints and max(self.checkpoints) > row:
            self.checkpoints = {at: state for at, state in self.checkpoints.items() if at <= row}
        if self._opening_end and row < self._opening_end:
            self._opening_end = None

    def settle(self) -> FilterState:
        """The state after the last reading, with checkpoints on the way."""
        return self.state(self.ledger.read_until)

    def state(self, row: int) -> FilterState:
        if row in self.checkpoints:
            return self.checkpoints[row]
        head, day = self.ledger.read_until, self.calendar.grid.per_day
        at = max((at for at in self.checkpoints if at <= row), default=0)
        state = self.checkpoints[at] if at else self._initial()
        if at % day and at < head and row >= head:
            del self.checkpoints[at]
        opening_end = self._find_opening_end()
        while at < row:
            end = min(row, (at // day + 1) * day, *(stop for stop in (head, opening_end) if stop > at))
            rows, known = self.ledger.get(at, end), self.known(at, end)
            load, shares = rows["load"], rows["shares"]
            as_decided = np.abs(shares - rows["decided"]).sum(axis=2) < AS_DECIDED
            surprise = np.where(as_decided, (load - rows["expected"]) / rows["std"], np.nan)
            state = absorb(
                self.structure,
                self.on_device,
                state,
                known.slot,
                known.calendar,
                rows["covariates"],
                shares,
                load,
                surprise,
            )
            at = end
            if at == opening_end:
                state = self._with_noise(state, at)
            if at == head or (at < head and at % day == 0):
                self._keep(at, state)
        return state

    def _initial(self) -> FilterState:
        given = self.calendar.spec.method.noise_covariance
        return to_device(initial_state(self.structure, self.setup.model, given))

    def _keep(self, row: int, state: FilterState) -> None:
        """Checkpoints thin out with age, so a correction replays at most about twice the time since it."""
        day = self.calendar.grid.per_day
        if row % day == 0:
            self.checkpoints = {
                at: kept
                for at, kept in self.checkpoints.items()
                if at > row or at % (day << max(((row - at) // day).bit_length() - 2, 0)) == 0
            }
        self.checkpoints[row] = state
        self.unsaved.add(row)

    def _steered(self, end: int) -> np.ndarray:
        rows = self.ledger.rows[:end]
        return np.flatnonzero(~np.isnan(rows["target"]) & ~np.isnan(rows["load"]).any(axis=1))[: self.opening]

    def _find_opening_end(self) -> int:
        """The row after the opening phase's last reading, or 0 while Γ cannot be estimated."""
        if not self.opening or self.ledger.aimed < self.opening or self.calendar.spec.method.noise_covariance:
            return 0
        if self._opening_end is None:
            steered = self._steered(self.ledger.length)
            self._opening_end = int(steered[-1]) + 1 if len(steered) == self.opening else None
        return self._opening_end or 0

    def _with_noise(self, state: FilterState, end: int) -> FilterState:
        model, rows, steered = self.setup.model, self.ledger.rows[:end], self._steered(end)
        values = additive.additive_values(model, features.contexts(self.calendar, rows["covariates"]))[steered]
        level = noise.from_opening(
            self.structure, model, state.beliefs, values, rows["shares"][steered], rows["load"][steered]
        )
        return to_device(state._replace(beliefs=state.beliefs._replace(noise=level)))


class Tracked(Protocol):
    """A tracker, as the layers below it see it."""

    timeline: Timeline
