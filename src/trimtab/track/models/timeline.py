"""The fitted state at any period, as a function of the ledger, with checkpoints to spare the replay."""

import copy
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from trimtab.track.ledger.periods import AIMED, Ledger
from trimtab.track.models import additive, arrays, features, noise
from trimtab.track.models.filter import absorb
from trimtab.track.models.fit import LoadFit
from trimtab.track.models.setup import TrackerSetup, initial_state
from trimtab.track.models.state import FilterState, FlatState, flatten, unflatten

STRETCH = 1024  # rows whose calendar is worked out together
MOST_UNCOMPILED = 2000  # periods times groups times tariffs, for which NumPy takes less than loading JAX does
CHECKPOINTS, CHECKPOINT_BYTES = (2, 16), 60e6  # the least and the most that are kept, and their room


class KnownAhead(NamedTuple):
    """What is known of some rows before they come."""

    slot: np.ndarray
    calendar: np.ndarray
    draws: np.ndarray
    day_lot: np.ndarray  # uniform, and the same throughout a local day
    cap: np.ndarray
    first: np.ndarray
    length: np.ndarray
    day: np.ndarray


def uniforms(seed: int, stream: int, page: int) -> np.ndarray:
    """Two pages of 512, so that nothing that begins in the first runs out."""
    return np.concatenate([np.random.default_rng([seed, page + ahead, stream]).random(512) for ahead in (0, 1)])


class Timeline:
    def __init__(self, setup: TrackerSetup, ledger: Ledger, roster: bytes = b"") -> None:
        self.ledger, self.roster = ledger, roster
        self.checkpoints: dict[int, FlatState] = {}  # row -> the state just before it
        self.unsaved: set[int] = set()
        self.rewritten: set[str] = set()  # of "setup" and "roster"
        self.compiled = True  # else only for long work
        self._opening_end: int | None = None
        self._take(setup)

    def _take(self, setup: TrackerSetup) -> None:
        self.setup, self.calendar, self.structure, self.opening = setup, setup.calendar, setup.structure, setup.opening
        self._stretch = lru_cache(maxsize=4)(self._work_out)
        self.known = lru_cache(maxsize=1)(self._known)  # rows are read just after they are decided
        self._on_device: LoadFit | None = None

    def replace_setup(self, setup: TrackerSetup, relearn: bool) -> None:
        self._take(setup)
        self.rewritten.add("setup")
        if relearn:
            self.forget(-1)

    def scratch(self) -> Timeline:
        """A copy whose changes are not kept."""
        other = copy.copy(self)
        other.ledger, other.checkpoints, other.unsaved = self.ledger.copy(), dict(self.checkpoints), set()
        return other

    def compiles(self, periods: int) -> bool:
        """Whether work on so many periods is done by compiled code."""
        return self.compiled or periods * len(self.setup.sizes) * self.structure.tariffs > MOST_UNCOMPILED

    def inputs(self, state: FlatState, compiled: bool) -> tuple[LoadFit, FlatState]:
        """The fit and the state, for one kind of code or the other."""
        if not compiled:
            return self.setup.model, FlatState(*map(np.asarray, state))
        if self._on_device is None:
            self._on_device = arrays.to_device(self.setup.model)
        return self._on_device, arrays.to_device(state) if isinstance(state.rest, np.ndarray) else state

    def _work_out(self, stretch: int) -> KnownAhead:
        """A stretch and a request's worth of the next, so that no request straddles two."""
        begin, table = stretch * STRETCH, self.ledger.rows.dtype["shares"].shape
        end = begin + STRETCH + self.setup.model.most_rows
        dates = self.calendar.dates(np.arange(begin, end))
        # A period's draws depend on the seed and the period alone, not on how often or in which order it is decided.
        draws = [
            np.random.default_rng([self.setup.seed, stretch + ahead]).normal(size=(STRETCH, *table)) for ahead in (0, 1)
        ]
        limits = self.calendar.limits(begin, end)
        page = int(limits.day[0]) // 512
        lots = uniforms(self.setup.seed, 2, page)[limits.day - 512 * page]
        return KnownAhead(dates.slot, features.calendar_drivers(dates), np.concatenate(draws), lots, *limits)

    def _known(self, begin: int, end: int) -> KnownAhead:
        stretch, offset = divmod(begin, STRETCH)
        return KnownAhead._make(map(itemgetter(slice(offset, offset + end - begin)), self._stretch(stretch)))

    def put(self, begin: int, records: np.ndarray) -> bool:
        """Write to the ledger, forget the states that no longer hold, and say whether anything changed."""
        old = self.ledger.view(begin, begin + len(records))
        if old.tobytes() == records.tobytes():
            return False
        first = begin
        if len(records) > 1:
            before, after = (part.view(np.uint8).reshape(len(part), -1) for part in (old, records))
            first += int((before != after).any(axis=1).argmax())
        for part in (old, records) if old["shares"].tobytes() != records["shares"].tobytes() else ():
            # Earlier periods may have seen these shares coming.
            if not part["announced"][0] >= first or len(part) > 1:
                steered = (part["shares"][:, :, self.structure.default] < 1).any(axis=1)
                since = np.maximum(
                    np.nan_to_num(part["announced"]), np.arange(len(part)) + begin - self.structure.anticipation
                )
                first = int(since[steered].min(initial=first))
        self.ledger.put(begin, records)
        self.forget(first)
        return True

    def _coming(self, begin: int, end: int) -> np.ndarray:
        """For each row, the shares of the next ones that had been announced by then."""
        ahead, table = self.structure.anticipation, (len(self.setup.sizes), self.structure.tariffs)
        if begin + 1 >= self.ledger.length:
            return np.zeros((end - begin, table[0], ahead, table[1]))
        later = self.ledger.view(begin, end + ahead)
        index = np.arange(end - begin)[:, None] + np.arange(1, ahead + 1)
        unknown = later["announced"][index] > np.arange(begin, end)[:, None]
        return (later["shares"][index] * ~unknown[:, :, None, None]).swapaxes(1, 2)

    def forget(self, row: int) -> None:
        """The ledger changed at `row`: no later state holds."""
        if self.checkpoints and max(self.checkpoints) > row:
            self.checkpoints = {at: state for at, state in self.checkpoints.items() if at <= row}
        if self._opening_end and row < self._opening_end:
            self._opening_end = None

    def unflattened(self, state: FlatState) -> FilterState:
        return unflatten(self.structure, *self.inputs(state, compiled=False))

    def settle(self) -> FlatState:
        """The state after the last reading, with checkpoints on the way."""
        return self.state(self.ledger.read_until)

    def latest(self) -> FilterState:
        return self.unflattened(self.settle())

    def state(self, row: int) -> FlatState:
        if row in self.checkpoints:
            return self.checkpoints[row]
        head, day = self.ledger.read_until, self.calendar.grid.per_day
        at = row - 1 if row - 1 in self.checkpoints else max((at for at in self.checkpoints if at <= row), default=0)
        state = self.checkpoints[at] if at else self._initial()
        if at % day and at < head and row >= head:
            del self.checkpoints[at]
        opening_end, compiled = self._find_opening_end(), self.compiles(row - at)
        while at < row:
            end = min(row, (at // day + 1) * day, *(stop for stop in (head, opening_end) if stop > at))
            rows, known = self.ledger.view(at, end), self.known(at, end)
            columns = [known.slot, known.calendar, rows["covariates"], rows["shares"], self._coming(at, end)]
            columns += [rows[name] for name in ("decided", "gaps", "expected", "std", "load")]
            state = absorb(self.structure, *self.inputs(state, compiled), *columns, compiled=compiled)
            at = end
            if at == opening_end:
                state = flatten(self._with_noise(self.unflattened(state), at))
            if at == head or (at < head and at % day == 0):
                self._keep(at, state)
        return state

    def _initial(self) -> FlatState:
        given = self.calendar.spec.method.noise_covariance
        return initial_state(self.structure, self.setup.model, given)

    def _keep(self, row: int, state: FlatState) -> None:
        """Checkpoints thin out with age: the one that goes leaves the smallest gap, relative to its age."""
        day = self.calendar.grid.per_day
        self.checkpoints[row] = state
        self.unsaved.add(row)
        if row % day == 0:
            most = np.clip(CHECKPOINT_BYTES // (state.covariance.nbytes + state.rest.nbytes), *CHECKPOINTS)
            while len(rows := sorted(self.checkpoints)) > most:
                age = rows[-1] + day - np.array([0, *rows])
                del self.checkpoints[rows[np.argmin(age[:-2] / age[2:])]]

    def _steered(self, end: int) -> np.ndarray:
        rows = self.ledger.rows[:end]
        return np.flatnonzero(~np.isnan(rows["target"]) & ~np.isnan(rows["load"]).any(axis=1))[: self.opening]

    def _find_opening_end(self) -> int:
        """The row after the opening phase's last reading, or 0 while Γ cannot be estimated."""
        if not self.opening or self.ledger.totals[AIMED] < self.opening or self.calendar.spec.method.noise_covariance:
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
        return state._replace(beliefs=state.beliefs._replace(noise=level))
