"""Settings over time, from snapshots, a change log or an exploring schedule."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.errors import InputError
from trimtab.io.tables.names import fold, listing
from trimtab.io.tables.read import Column, NoRows, Table, read_table
from trimtab.tune.data.moments import read_moment
from trimtab.tune.data.sources import ONLY_UNIT
from trimtab.tune.spec.knobs import Knobs
from trimtab.tune.spec.schema import Spec
from trimtab.tune.spec.side_files import SettingsFiles

_EARLIEST = -(1 << 38)


def stamp(unit: np.ndarray, time: np.ndarray) -> Int[np.ndarray, " rows"]:
    """One number that sorts by unit and then by time."""
    return (unit.astype(np.int64) << 40) + (time - _EARLIEST)


def positions(names: pl.Series, units: Sequence[str]) -> Int[np.ndarray, " rows"]:
    """Where each name is in `units`, or -1."""
    return names.cast(pl.Enum(units), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


@dataclass(frozen=True)
class History:
    """Each unit's values from each moment on, sorted by unit and time. NaN is unknown."""

    unit: Int[np.ndarray, " moments"]
    time: Int[np.ndarray, " moments"]
    values: Float[np.ndarray, "moments columns"]
    changes: Int[np.ndarray, " changes"]  # `stamp` of the moment by which each change had happened
    since: Int[np.ndarray, " changes"]  # and of the last moment at which it surely had not

    def at(self, unit: np.ndarray, time: np.ndarray) -> Float[np.ndarray, "rows columns"]:
        moment = np.searchsorted(stamp(self.unit, self.time), stamp(unit, time), side="right") - 1
        return np.where(((moment >= 0) & (self.unit[moment] == unit))[:, None], self.values[moment], np.nan)

    def latest(self, units: int) -> Float[np.ndarray, "units columns"]:
        return self.at(np.arange(units), np.full(units, -_EARLIEST))

    def changed_during(self, unit: np.ndarray, time: np.ndarray, period: int) -> Bool[np.ndarray, " rows"]:
        start = stamp(unit, time)
        following = np.searchsorted(self.changes, start, side="right")
        return np.append(self.since, np.iinfo(np.int64).max)[following] < start + period


@dataclass(frozen=True)
class _Events:
    unit: np.ndarray
    time: np.ndarray
    values: np.ndarray  # NaN says nothing, and infinity is a choice that the spec does not list
    exact: bool  # whether a difference arose at this very moment


def _encode(space: Knobs, knob: int, column: pl.Series) -> np.ndarray:
    values = space.encode(knob, column)
    return np.where(np.isnan(values) & column.is_not_null().to_numpy(), np.inf, values)


def _read(
    files: list[str],
    unit: str | None,
    time: str,
    columns: list[Column],
    spec: Spec,
    units: Sequence[str],
    key: str = "",
    undated: int | None = None,
) -> tuple[Table[pl.DataFrame], np.ndarray, np.ndarray]:
    """The table, with each row's unit and time. Where it has no time, that is `undated`."""
    keys = [Column(time, "time")] * (undated is None) + [Column(unit or "", "text")] * bool(unit)
    table = read_table(files, keys + columns, spec, key=[column.name for column in keys] + [key] * bool(key))
    names = table.frame[unit] if unit else pl.repeat(ONLY_UNIT, len(table.frame), eager=True)
    found = positions(names, units)
    if (found < 0).all():
        raise InputError(
            f"{table.name}: none of its units ({listing(names.unique().sort(), 3)}) is in the log "
            f"({listing(units, 3)}). Name them alike in both."
        )
    return table, found, table.frame[time].dt.epoch("s").to_numpy() if undated is None else np.full(len(found), undated)


def _wide(table: pl.DataFrame, space: Knobs) -> np.ndarray:
    values = np.full((len(table), len(space)), np.nan)
    for knob, name in enumerate(space.names):
        if name in table.columns:
            values[:, knob] = _encode(space, knob, table[name])
    return values


def _changes(files: SettingsFiles, spec: Spec, units: Sequence[str], notes: list[str]) -> list[_Events]:
    texts = [files.value, *([files.old] if files.old else [])]
    columns = [Column(name, "text") for name in (files.knob, *texts)]
    table, unit, time = _read(
        spec.located(files.changes), files.unit or spec.unit, files.time or spec.time, columns, spec, units, files.knob
    )
    numbers = {fold(knob.attribute): index for index, knob in enumerate(spec.knobs.values()) if knob.attribute}
    numbers |= {fold(name): index for index, name in enumerate(spec.knobs)}
    seen = {name: numbers.get(fold(name), -1) for name in table.frame[files.knob].unique().sort()}
    if others := [name for name, number in seen.items() if number < 0]:
        notes.append(f"{table.name}: changes to {listing(others)} were ignored, as the spec has no such knob.")
    notes += table.notes
    knob = table.frame[files.knob].replace_strict(seen, return_dtype=pl.Int64).to_numpy()
    numeric = pl.Series((knob >= 0) & ~spec.space.unordered[knob])
    # The rows stay in place, so that a message names the right one.
    cells = table.frame.select(pl.when(numeric).then(pl.col(name)).alias(name) for name in texts)
    asked = [Column(name, "number") for name in cells.columns]
    parsed = read_table(cells, asked, spec, name=table.name).frame
    values = np.full((len(texts), len(knob), len(spec.space)), np.nan)
    for index, unordered in enumerate(spec.space.unordered):
        rows = np.flatnonzero(knob == index)
        notes += spec.space.note_unlisted(table.frame[files.value][rows].to_frame(spec.space.names[index]), table.name)
        for which, name in enumerate(texts):
            values[which, rows, index] = _encode(spec.space, index, (table.frame if unordered else parsed)[name][rows])
    # After a change to a value that the file does not give, the value before it no longer holds.
    blank = np.flatnonzero((knob >= 0) & np.isnan(values[0, np.arange(len(knob)), knob]))
    values[0, blank, knob[blank]] = np.inf
    events = [_Events(unit, time, values[0], True)]
    if files.old:
        order = np.lexsort((time, knob, unit))
        first = order[np.append(True, (np.diff(unit[order]) != 0) | (np.diff(knob[order]) != 0))]
        first = first[knob[first] >= 0]
        blank = first[np.isnan(values[1, first, knob[first]])]
        values[1, blank, knob[blank]] = np.inf
        events.insert(0, _Events(unit[first], np.full(len(first), _EARLIEST), values[1, first], True))
    return events


def read_settings(files: SettingsFiles, spec: Spec, units: Sequence[str], notes: list[str]) -> History | None:
    events = []
    if files.snapshots:
        columns = spec.space.columns(required=False)
        undated = None if files.date is None else read_moment(files.date, spec, "The date in [settings]")
        names = files.snapshot_unit or files.unit or spec.unit, files.snapshot_time or files.time or spec.time
        table, unit, time = _read(spec.located(files.snapshots), *names, columns, spec, units, undated=undated)
        values = _wide(table.frame, spec.space)
        if files.changes and files.old:  # What no change accounts for was as the earliest snapshot has it.
            back = np.argsort(-time, kind="stable")
            events.append(_Events(unit[back], np.full(len(back), _EARLIEST), values[back], True))
        events.append(_Events(unit, time, values, files.between_snapshots == "keep"))
        notes += table.notes + spec.space.note_unlisted(table.frame, table.name)
    if files.changes:
        with suppress(NoRows):  # nothing has changed yet
            events += _changes(files, spec, units, notes)
    return _replay(events) if events else None


def replay_schedule(spec: Spec, units: Sequence[str]) -> History | None:
    """The scheduled knobs, and in a last column the chance that they had of being drawn. None if no unit has any."""
    table = spec.schedule_table
    if table is None or (unit := positions(table[spec.unit_name], units)).max() < 0:
        return None
    values = np.column_stack([_wide(table, spec.space), table["propensity"].fill_null(np.inf).to_numpy()])
    return _replay([_Events(unit, table[spec.time].cast(pl.Int64).to_numpy(), values, True)])


def _replay(events: list[_Events]) -> History:
    """Of events at one moment, the last in the list wins."""
    unit, time, values = (
        np.concatenate([getattr(each, name) for each in events]) for name in ("unit", "time", "values")
    )
    exact = np.concatenate([np.full(len(each.unit), each.exact) for each in events])
    order = np.lexsort((time, unit))
    order = order[unit[order] >= 0]
    unit, time, values, exact = unit[order], time[order], values[order], exact[order]
    first = np.append(True, np.diff(unit) != 0)
    index = np.arange(len(unit))
    for column in values.T:
        column[:] = column[np.maximum.accumulate(np.where(first | ~np.isnan(column), index, 0))]
    stamps = stamp(unit, time)
    last = np.flatnonzero(np.append(np.diff(stamps) != 0, True))
    unit, time, values, exact, stamps = unit[last], time[last], values[last], exact[last], stamps[last]
    differing = (values[1:] != values[:-1]) & ~np.isnan(values[:-1])
    moved = np.flatnonzero(differing.any(axis=1) & (np.diff(unit) == 0)) + 1
    since = np.where(exact[moved], stamps[moved], stamps[moved - 1])
    return History(unit, time, np.where(np.isinf(values), np.nan, values), stamps[moved], since)
