"""The tracker that users hold: a thin shell around the ledger and the core."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from pathlib import Path
from sqlite3 import Connection
from threading import RLock
from typing import Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_file
from trimtab.io.tables.spec import SpecSource
from trimtab.track import outputs
from trimtab.track.data.frames import LiveReader, TimedRows
from trimtab.track.data.history import read_history
from trimtab.track.ledger.periods import PAGE, Ledger
from trimtab.track.ledger.statefile import STATE_FILE, StateFile, StoredTracker
from trimtab.track.models.observing import Receipt, enter_readings
from trimtab.track.models.response import TariffResponse, read_response
from trimtab.track.models.setup import TrackerSetup, check_method, checkpoint_from_bytes, checkpoint_to_bytes
from trimtab.track.models.timeline import Timeline
from trimtab.track.planning.deciding import decide_periods
from trimtab.track.spec.schema import TrackSpec, load_spec
from trimtab.track.verification.report import write_report

USUAL_DAYS = 56  # eight whole weeks


class Tracker:
    """Chooses the share of customers on each tariff so that load follows a target, and learns from what follows.

    Make one with `from_history` or `open`. After each call, `left_out` counts the rows of its input that were not
    used, by reason, and `notes` says what else was noticed.
    """

    def __init__(self, setup: TrackerSetup, ledger: Ledger) -> None:
        self.left_out: dict[str, int] = {}
        self.notes: list[str] = []
        self._file: StateFile | None = None
        self._seals: set[str | None] = set()  # of files that hold nothing that this tracker lacks
        self._lock = RLock()
        self._writing = False
        self._assemble(setup, ledger)

    def _assemble(self, setup: TrackerSetup, ledger: Ledger) -> None:
        self.setup = setup
        self._reader = LiveReader(setup.spec, setup.calendar.grid, setup.groups)
        self.timeline = Timeline(setup, ledger)

    @classmethod
    def from_history(cls, history: Any, spec: SpecSource, method: str = "default", seed: int = 0) -> "Tracker":
        """A tracker in memory, fitted on a history: paths, a glob, or a Polars or pandas frame."""
        spec = load_spec(spec)
        preset = check_method(spec, method, seed)
        past = read_history(history, spec)
        setup = TrackerSetup.fit(past, spec, preset, seed)
        ledger = setup.ledger([])
        records = ledger.get(0, len(past.load))
        records["covariates"], records["shares"], records["load"] = past.covariates, past.shares, past.load
        ledger.put(0, records)
        ledger.read_until = ledger.length
        tracker = cls(setup, ledger)
        tracker.left_out, tracker.notes = past.left_out, past.notes
        tracker.timeline.settle()
        return tracker

    @classmethod
    def open(cls, path: str | os.PathLike[str], rebuild: bool = False) -> "Tracker":
        """The tracker in a file, attached to it: each call is one transaction, and sees what others have written.

        With `rebuild`, the stored checkpoints are replaced by ones worked out from the ledger.
        """
        file = StateFile(path)
        with file.transaction(write=rebuild) as database:
            contents = file.read(database, checkpoints=not rebuild)
            setup = TrackerSetup.from_bytes(contents.model, file.name)
            tracker = cls(setup, setup.ledger(contents.pages))
            tracker._take_checkpoints(contents, file.name)
            if rebuild:
                tracker.timeline.settle()
                tracker._write_changes(file, database)
        tracker._file = file
        return tracker

    @property
    def spec(self) -> TrackSpec:
        return self.setup.spec

    @property
    def period(self) -> timedelta:
        return timedelta(seconds=self.setup.calendar.grid.period)

    @property
    def dear_time(self) -> float:
        """The fraction of decided customer-time that is on tariffs dearer than the default."""
        with self._session(write=False):
            return self.timeline.ledger.dear_time

    def decide(self, periods: Any) -> pl.DataFrame:
        """Shares for each period, in order of time, with what is expected of them. The decisions are recorded."""
        with self._session(write=True):
            asked = self._reader.periods(periods, self.timeline.ledger.length)
            decision = decide_periods(self.timeline, asked)
            self._note(asked.source)
            return outputs.shares_frame(self.setup, asked.rows, decision, asked.source)

    def observe(self, readings: Any) -> Receipt:
        """Learn from readings, which may come late, in any order, twice, or as corrections."""
        with self._session(write=True):
            given = self._reader.readings(readings, self.timeline.ledger.length)
            receipt = enter_readings(self.timeline, given, self.setup.history_rows)
            self._note(given.source)
            return receipt

    def ledger(self) -> pl.DataFrame:
        """Every period with a reading or a decision: its covariates, the shares sent, the forecast and the load."""
        with self._session(write=False):
            return outputs.ledger_frame(self.setup, self.timeline.ledger.rows)

    def response(self) -> pl.DataFrame:
        """The change in load if everyone is moved to a tariff, by local hour, with its 95% interval."""
        with self._session(write=False):
            return outputs.response_frame(self.setup, self.learned())

    def learned(self) -> TariffResponse:
        """The response as arrays, at the usual load of the last eight weeks."""
        ledger, slots = self.timeline.ledger, self.setup.calendar.grid.per_day
        rows = np.arange(max(ledger.read_until - USUAL_DAYS * slots, 0), ledger.read_until)
        records, slot = ledger.rows[rows], self.setup.calendar.dates(rows).slot
        load = np.where(np.isnan(records["baseline"]), records["load"], records["baseline"])
        usual = np.tile(self.setup.model.groups.typical[:, None], slots)
        for group, each in np.ndindex(usual.shape):
            if len(values := load[(slot == each) & ~np.isnan(load[:, group]), group]):
                usual[group, each] = np.median(values)
        return read_response(self.setup.structure, self.setup.model, self.timeline.settle(), usual)

    def report(self, path: str | os.PathLike[str]) -> str:
        """Write the report on the last year of steering, and return its verdict."""
        with self._session(write=False):
            return write_report(self.timeline, self.learned(), path)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the tracker to a file, whole or not at all.

        Unless `overwrite` is set, a file is replaced only if this tracker saved it and nothing has written to it
        since. Any other may hold readings that exist nowhere else.
        """
        target = Path(path)
        with self._session(write=False):
            if self._file and target.exists() and target.samefile(self._file.path):
                return
            if not overwrite and target.is_file() and target.stat().st_size:
                self._save_again(StateFile(path))
                return
            with new_file(path, STATE_FILE if overwrite else None) as temporary:
                file = StateFile(temporary)
                file.create(self.setup.to_bytes())
                with file.transaction() as database:
                    self._write_all(file, database)
                # SQLite would replay an earlier state's journal into the new one.
                Path(f"{target}-journal").unlink(missing_ok=True)

    def _save_again(self, file: StateFile) -> None:
        refusal = InputError(
            f"{file.name}: the file exists, and holds what this tracker does not. Name another, or pass overwrite=True."
        )
        if not self._seals:
            raise refusal
        with file.transaction() as database:
            file.read(database)
            if file.seal not in self._seals:
                raise refusal
            self._write_all(file, database)

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """For an attached tracker: the block's calls reach the file together, or not at all if it raises."""
        file = self._file
        with self._lock:
            if file is None or self._writing:
                yield
                return
            try:
                with file.transaction(write) as database:
                    if not file.is_current(database):
                        self._reload(file, database)
                    self._writing = True
                    yield
                    if write or self.timeline.ledger.changed:
                        self._write_changes(file, database)
            except BaseException:
                file.seal = None  # what is in memory may be ahead of the file
                raise
            finally:
                self._writing = False

    def _session(self, write: bool) -> AbstractContextManager[Any]:
        return self.transaction(write) if self._file else self._lock

    def _note(self, source: TimedRows) -> None:
        self.left_out, self.notes = dict(source.left_out), source.notes

    def _reload(self, file: StateFile, database: Connection) -> None:
        contents = file.read(database)
        setup = TrackerSetup.from_bytes(contents.model, file.name)
        self._assemble(setup, setup.ledger(contents.pages))
        self._take_checkpoints(contents, file.name)

    def _take_checkpoints(self, contents: StoredTracker, name: str) -> None:
        self.timeline.checkpoints = {
            row: checkpoint_from_bytes(data, name) for row, data in contents.checkpoints.items()
        }

    def _write(self, file: StateFile, database: Connection, pages: Any, fresh: set[int]) -> None:
        rows, states = self.timeline.ledger.rows, self.timeline.checkpoints
        data = {page: rows[page * PAGE : (page + 1) * PAGE].tobytes() for page in sorted(pages)}
        file.write(database, data, set(states), fresh, lambda row: checkpoint_to_bytes(states[row]))

    def _write_all(self, file: StateFile, database: Connection) -> None:
        self._write(file, database, range(-(-self.timeline.ledger.length // PAGE)), set(self.timeline.checkpoints))
        self._seals.add(file.seal)

    def _write_changes(self, file: StateFile, database: Connection) -> None:
        timeline = self.timeline
        self._write(file, database, timeline.ledger.changed, timeline.unsaved)
        timeline.ledger.changed, timeline.unsaved = set(), set()
