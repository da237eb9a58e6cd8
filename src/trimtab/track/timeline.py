"""The fitted state at any period, as a function of the ledger, with checkpoints to spare the replay."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trimtab.track.data.calendar import Calendar, Limits
from trimtab.track.ledger.periods import Ledger
from trimtab.track.models import features, noise
from trimtab.track.models.filter import init
from trimtab.track.models.state import Context, State
from trimtab.track.planning.compiled import Engine

STRETCH = 1024  # rows whose calendar is worked out together


class Known(NamedTuple):
    """What is known of some rows before they come."""

    slot: np.ndarray
    calendar: np.ndarray
    draws: np.ndarray
    cap: np.ndarray
    first: np.ndarray
    length: np.ndarray


class Timeline:
    def __init__(self, engine: Engine, calendar: Calendar, ledger: Ledger, seed: int, opening: int) -> None:
        self.engine, self.calendar, self.ledger, self.seed, self.opening = engine, calendar, ledger, seed, opening
        self.checkpoints: dict[int, State] = {}  # row -> the state just before it
        self.unsaved: set[int] = set()
        self._stretch = lru_cache(maxsize=4)(self._work_out)
        self._opening_end: int | None = None

    def _work_out(self, stretch: int) -> Known:
        """A stretch and a request's worth of the next, so that no request straddles two."""
        begin, table = stretch * STRETCH, self.ledger.rows.dtype["shares"].shape
        end = begin + STRETCH + self.engine.rows
        dates = self.calendar.dates(np.arange(begin, end))
        # A period's draws depend on the seed and the period alone, not on how often or in which order it is decided.
        draws = [np.random.default_rng([self.seed, stretch + ahead]).normal(size=(STRETCH, *table)) for ahead in (0, 1)]
        limits: Limits = self.calendar.limits(begin, end)
        return Known(dates.slot, features.calendar_drivers(dates), np.concatenate(draws), *limits)

    def known(self, begin: int, end: int) -> Known:
        stretch, offset = divmod(begin, STRETCH)
        return Known(*[field[offset : offset + end - begin] for field in self._stretch(stretch)])

    def forget(self, row: int) -> None:
        """The ledger changed at `row`: no later state holds."""
        if self.checkpoints and max(self.checkpoints) > row:
            self.checkpoints = {at: state for at, state in self.checkpoints.items() if at <= row}
        if self._opening_end and row < self._opening_end:
            self._opening_end = None

    def settle(self) -> State:
        """The state after the last reading, with checkpoints on the way."""
        return self.state(self.ledger.read_until)

    def state(self, row: int) -> State:
        if row in self.checkpoints:
            return self.checkpoints[row]
        engine, head, day = self.engine, self.ledger.read_until, self.calendar.grid.per_day
        at = max((at for at in self.checkpoints if at <= row), default=0)
        state = self.checkpoints[at] if at else self._initial()
        if at % day and at < head and row >= head:
            del self.checkpoints[at]
        opening_end = self._find_opening_end()
        while at < row:
            end = min(row, (at // day + 1) * day, *(stop for stop in (head, opening_end) if stop > at))
            rows, known = self.ledger.get(at, end), self.known(at, end)
            load, shares = rows["load"], rows["shares"]
            as_decided = np.abs(shares - rows["decided"]).sum(axis=2) < 0.05
            surprise = np.where(as_decided, (load - rows["expected"]) / rows["spread"], np.nan)
            state = engine.absorb(
                state, Context(known.slot, known.calendar, rows["covariates"]), shares, load, surprise
            )
            at = end
            if at == opening_end:
                state = self._with_noise(state, at)
            if at == head or (at < head and at % day == 0):
                self._keep(at, state)
        return state

    def _initial(self) -> State:
        given = self.calendar.spec.method.noise_covariance
        return self.engine.place(init(self.engine.layout, self.engine.model, given))

    def _keep(self, row: int, state: State) -> None:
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

    def _with_noise(self, state: State, end: int) -> State:
        model, rows, steered = self.engine.model, self.ledger.rows[:end], self._steered(end)
        values = features.additive_values(model, features.contexts(self.calendar, rows["covariates"]))[steered]
        level = noise.from_opening(
            self.engine.layout, model, state.beliefs, values, rows["shares"][steered], rows["load"][steered]
        )
        return self.engine.place(state._replace(beliefs=state.beliefs._replace(noise=level)))
