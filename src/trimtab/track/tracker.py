"""The tracker that users hold: a thin shell around the ledger and the core."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from sqlite3 import Connection
from threading import RLock
from typing import Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_file
from trimtab.io.tables.spec import SpecSource
from trimtab.track import outputs, storage
from trimtab.track.data.frames import CUSTOMER, TimedRows, read_instant
from trimtab.track.data.history import read_history
from trimtab.track.data.live import LiveReader
from trimtab.track.ledger.periods import COUNTED, accounts
from trimtab.track.ledger.statefile import STATE_FILE, StateFile
from trimtab.track.models.dynamic import USUAL_DAYS
from trimtab.track.models.response import TariffResponse, read_response
from trimtab.track.models.setup import TrackerSetup, check_method
from trimtab.track.models.timeline import Timeline
from trimtab.track.observing import Receipt, check_covariates, enter_readings, from_meters
from trimtab.track.planning.deciding import decide_periods
from trimtab.track.planning.offer import offer_periods
from trimtab.track.spec.schema import TrackSpec, load_spec
from trimtab.track.updating import update_spec
from trimtab.track.verification.delivery import Delivery, fading_alarms, verify_delivery
from trimtab.track.verification.report import write_report


class Tracker:
    """Chooses the share of customers on each tariff so that load follows a target, and learns from what follows.

    Make one with `from_history` or `open`. After each call, `left_out` counts the rows of its input that were not
    used, by reason, and `notes` says what else was noticed.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.left_out: dict[str, int] = {}
        self.notes: list[str] = []
        self._file: StateFile | None = None
        self._seals: set[str | None] = set()  # of files that hold nothing that this tracker lacks
        self._lock = RLock()
        self._writing = False
        self._reading: tuple[TrackerSetup, LiveReader] | None = None

    @classmethod
    def from_history(cls, history: Any, spec: SpecSource, method: str = "default", seed: int = 0) -> Tracker:
        """A tracker in memory, fitted on a history: paths, a glob, or a Polars or pandas frame."""
        spec = load_spec(spec)
        preset = check_method(spec, method, seed)
        past = read_history(history, spec)
        setup = TrackerSetup.unfitted(past, spec, preset, seed)
        records = setup.ledger([]).get(0, len(past.load))
        for name in ("covariates", "shares", "reading", "load"):
            records[name] = getattr(past, name)
        tracker = cls(Timeline(setup.fit(records), setup.ledger([records.tobytes()])))
        tracker.left_out, tracker.notes = past.left_out, past.notes
        tracker.timeline.settle()
        return tracker

    @classmethod
    def open(cls, path: str | os.PathLike[str], rebuild: bool = False, compiled: bool = True) -> Tracker:
        """The tracker in a file, attached to it: each call is one transaction, and sees what others have written.

        With `rebuild`, the stored checkpoints are replaced by ones worked out from the ledger. With `compiled=False`,
        small work is done in NumPy: the first call is far quicker, and later ones are slower.
        """
        file = StateFile(path)
        with file.transaction(write=rebuild) as database:
            tracker = cls(storage.load(file, database, checkpoints=not rebuild))
            tracker.timeline.compiled = compiled
            if rebuild:
                tracker.timeline.settle()
                storage.store(tracker.timeline, file, database)
        tracker._file = file
        return tracker

    @property
    def setup(self) -> TrackerSetup:
        return self.timeline.setup

    @property
    def _reader(self) -> LiveReader:
        if self._reading is None or self._reading[0] is not self.setup:
            setup = self.setup
            self._reading = setup, LiveReader(setup.spec, setup.calendar.grid, setup.groups, setup.model.weight)
        return self._reading[1]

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
            totals = self.timeline.ledger.totals
            return float(accounts(totals)[1, 0] @ self.setup.model.weight / max(totals[COUNTED], 1))

    def decide(self, periods: Any, now: datetime | str | None = None, trust_covariates: bool = False) -> pl.DataFrame:
        """Shares for each period, in order of time, with what is expected of them. The decisions are recorded.

        `now` is the time from which `min_notice` counts. With `trust_covariates`, none is refused as implausible.
        """
        with self._session(write=True):
            asked = self._reader.periods(periods, self.timeline.ledger.length)
            if not trust_covariates:
                check_covariates(self.timeline, asked.source, asked.rows, asked.covariates, measured=False)
            decision = decide_periods(self.timeline, asked, read_instant(now, self.spec))
            self._note(asked.source)
            return outputs.shares_frame(self.setup, asked, decision)

    def forecast(self, periods: Any, now: datetime | str | None = None, trust_covariates: bool = False) -> pl.DataFrame:
        """The baseline of each period, and how far it can be moved within the limits. Nothing is recorded."""
        with self._session(write=False):
            source, rows, covariates, shares = self._reader.outlook(periods, self.timeline.ledger.length)
            if not trust_covariates:
                check_covariates(self.timeline, source, rows, covariates, measured=False)
            offer = offer_periods(self.timeline, rows, covariates, shares, read_instant(now, self.spec))
            self._note(source)
            return outputs.offer_frame(self.setup, rows, offer, source)

    def observe(self, readings: Any, trust_covariates: bool = False) -> Receipt:
        """Learn from readings, which may come late, in any order, twice, or as corrections."""
        with self._session(write=True):
            timeline = self.timeline
            given = self._reader.readings(readings, timeline.ledger.length, by_meter=bool(self.setup.listed))
            if len(given.rows) and CUSTOMER in given.source.columns:
                given = from_meters(timeline, given)
            first, source = given.rows.searchsorted(self.setup.history_rows), given.source
            if given.covariates is not None and first < len(given.rows) and not trust_covariates:
                source.stamps = source.stamps[first:]
                check_covariates(timeline, source, given.rows[first:], given.covariates[first:], measured=True)
            receipt = enter_readings(timeline, given)
            self._note(given.source)
            return receipt

    def update(self, spec: SpecSource, customers: Any = None) -> list[str]:
        """Take over the limits, prices and group sizes of `spec`, and say what changed. The ledger stays.

        A list of `customers`, as for `assign_tariffs`, gives the groups' sizes and their opt-outs.
        """
        with self._session(write=True):
            return update_spec(self.timeline, load_spec(spec), customers)

    def verify(self, since: datetime | str | None = None) -> Delivery:
        """What the steering delivered against what it promised, measured on what was withheld by lot."""
        with self._session(write=False):
            start, grid = read_instant(since, self.spec), self.setup.calendar.grid
            first = 0 if start is None else max(-int((grid.origin - start) // grid.period), 0)
            return verify_delivery(self.timeline, first, self.learned())

    def alarms(self) -> list[str]:
        """A sentence for each group and side whose response has surely faded."""
        with self._session(write=False):
            return fading_alarms(self.setup, self.learned())

    def ledger(self) -> pl.DataFrame:
        """Every period with a reading or a decision: its covariates, the shares sent, the forecast and the load."""
        with self._session(write=False):
            return outputs.ledger_frame(self.setup, self.timeline.ledger.rows)

    def response(self) -> pl.DataFrame:
        """The change in load if everyone is moved to a tariff, by local hour, with its 95% interval."""
        with self._session(write=False):
            return outputs.response_frame(self.setup, self.learned())

    def learned(self) -> TariffResponse:
        """The response as arrays, at the usual load of the last two weeks."""
        ledger, slots = self.timeline.ledger, self.setup.calendar.grid.per_day
        rows = np.arange(max(ledger.read_until - USUAL_DAYS * slots, 0), ledger.read_until)
        records, slot = ledger.rows[rows], self.setup.calendar.dates(rows).slot
        load = np.where(np.isnan(records["baseline"]), records["load"], records["baseline"])
        usual = self.setup.model.groups.typical.copy()
        for group, each in np.ndindex(usual.shape):
            if len(values := load[(slot == each) & ~np.isnan(load[:, group]), group]):
                usual[group, each] = np.median(values)
        return read_response(self.setup.structure, self.setup.model, self.timeline.latest(), usual)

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
                file.create()
                with file.transaction() as database:
                    self._store_all(file, database)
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
            self._store_all(file, database)

    def _store_all(self, file: StateFile, database: Connection) -> None:
        storage.store(self.timeline, file, database, whole=True)
        self._seals.add(file.seal)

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
                        self.timeline, compiled = storage.load(file, database), self.timeline.compiled
                        self.timeline.compiled = compiled
                    self._writing = True
                    yield
                    if write or self.timeline.ledger.changed or self.timeline.rewritten:
                        storage.store(self.timeline, file, database)
            except BaseException:
                file.seal = None  # what is in memory may be ahead of the file
                raise
            finally:
                self._writing = False

    def _session(self, write: bool) -> AbstractContextManager[Any]:
        return self.transaction(write) if self._file else self._lock

    def _note(self, source: TimedRows) -> None:
        self.left_out, self.notes = dict(source.left_out), source.notes
