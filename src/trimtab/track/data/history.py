"""A history, with the files that are joined to it, as arrays on an even grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.durations import seconds
from trimtab.io.tables.names import fold, suggest
from trimtab.io.tables.read import Column, read_header
from trimtab.screening import stray_times
from trimtab.track.data.alignment import early_reaction
from trimtab.track.data.frames import (
    LONGEST_GAP_DAYS,
    TimedRows,
    given_shares,
    load_columns,
    place,
    read_rows,
    share_columns,
    take_load,
)
from trimtab.track.data.plausibility import screen_history
from trimtab.track.spec.clock import PeriodGrid
from trimtab.track.spec.schema import DAY, JoinedFile, TrackSpec

MOST_GROUPS = 32
MOST_CELLS = 10_000_000  # periods times groups times tariffs
SHORTEST_PERIOD, LONGEST_PERIOD = 300, 6 * 3600
LEAST_DAYS = 2
BRIDGED_SECONDS = 6 * 3600


@dataclass(frozen=True)
class LoadHistory:
    """Where a row is missing, load and covariates are NaN and everyone is on the default tariff."""

    grid: PeriodGrid
    groups: list[str]  # empty without a group column
    sizes: Float[np.ndarray, " groups"]
    covariates: Float[np.ndarray, "rows covariates"]
    shares: Float[np.ndarray, "rows groups tariffs"]
    reading: Float[np.ndarray, "rows groups"]  # as given
    load: Float[np.ndarray, "rows groups"]  # as screened
    left_out: dict[str, int]
    notes: list[str]
    wall_clock: bool  # its times had no zone


def read_history(source: Any, spec: TrackSpec) -> LoadHistory:
    joined = {name for join in spec.join for name in join.columns}
    columns = [Column(spec.time, "time"), *load_columns(spec), *share_columns(spec, bool(spec.tariff))]
    columns += [Column(name, "number") for name in spec.covariates]
    if spec.group and spec.size:
        columns += [Column(spec.group, "text"), Column(spec.size, "number")]
    key = [spec.time, *([spec.group] if spec.group else [])]
    rows = read_rows(source, [column for column in columns if column.name not in joined], spec, key)
    rows.leave_out(stray_times(rows.stamps // 10**6), "a stray date", where=True)
    if spec.group:
        _join_spellings(rows, spec.group)
    grid = find_grid(rows, spec)
    if spec.customers:
        take_load(rows, spec, spec.megawatts(grid.period) * _weights(rows, spec))
    if not spec.tariff and not rows.columns.keys() & spec.tariffs:
        _refuse_unnamed_tariffs(source, spec, columns)
    elif not spec.tariff and (lacking := [name for name in spec.tariffs if name not in rows.columns]):
        raise InputError(f"{rows.name}: there is no column {lacking[0]!r}. Give the shares of every tariff.")
    for join in spec.join:
        join_file(rows, spec, join, grid)
    rows.leave_out(np.isnan(rows.columns[spec.load]), f"no {spec.load!r}")
    for name in spec.covariates:
        if missing := int(np.isnan(rows.columns[name]).sum()):
            rows.left_out[f"no {name!r}"] = missing
    shares = given_shares(rows, spec)
    if shares is None:
        rows.notes.append(f"The history names no tariffs, so all of it counts as on {spec.default}.")
        shares = np.tile(np.eye(len(spec.tariffs))[spec.default_index], (len(rows.stamps), 1))
    untold = np.isnan(shares[:, 0])
    rows.leave_out(untold, "no tariff")
    if not np.count_nonzero(~np.isnan(rows.table(spec.covariates)).any(axis=1)):
        why = "; ".join(f"{count:,} with {reason}" for reason, count in rows.left_out.items())
        raise InputError(f"{rows.name}: every row was left out ({why}). Check the spec's columns and joined files.")
    return _spread(
        rows,
        spec,
        PeriodGrid(int(rows.stamps[0] // 10**6) - grid.period * (spec.stamp == "end"), grid.period),
        shares[~untold],
    )


def _join_spellings(rows: TimedRows, column: str) -> None:
    """Names that differ only in letter case, and never share a period, are one group under its usual spelling."""
    names = pl.Series("name", rows.columns[column], pl.String)
    usual: dict[str, str] = {}
    for name, _ in names.value_counts().sort("count", "name", descending=[True, False]).rows():
        first = usual.setdefault(fold(name), name)
        if first != name and not np.isin(*(rows.stamps[(names == each).to_numpy()] for each in (name, first))).any():
            names = names.replace(name, first)
            rows.notes.append(f"The group {name!r} is taken for {first!r}.")
    rows.columns[column] = names.to_numpy()


def _refuse_unnamed_tariffs(source: Any, spec: TrackSpec, columns: list[Column]) -> None:
    for title in read_header(source, spec, columns):
        if "tarif" in title.casefold() and title not in (column.name for column in columns):
            raise InputError(
                f'The history has a column {title!r}, which would be ignored. Add tariff = "{title}" to the spec.'
            )


def _weights(rows: TimedRows, spec: TrackSpec) -> Any:
    """The share of all customers that each row's group has."""
    if not (spec.group and spec.size):
        return 1.0
    _, group = np.unique(rows.columns[spec.group], return_inverse=True)
    size, sizes = rows.columns[spec.size], np.zeros(group.max() + 1)
    sizes[group[size > 0]] = size[size > 0]
    return np.where(size > 0, size, sizes[group]) / max(sizes.sum(), 1e-300)


def check_length(source: str, groups: list[str], load: Float[np.ndarray, "rows groups"], slots: int) -> None:
    counts = np.count_nonzero(load == load, axis=0)
    if counts.min() < LEAST_DAYS * slots:
        name = groups[counts.argmin()] if groups else ""
        whose = f" of group {name!r}" if groups else ""
        slip = suggest(name, [other for other in groups if other != name]) if counts.min() < slots else ""
        raise InputError(
            f"{source}: {counts.min():,} usable rows{whose} are less than {LEAST_DAYS} days.{slip} "
            "Give a longer history: eight weeks or more is best."
        )


def _usual_step(stamps: np.ndarray) -> int:
    steps, counts = np.unique(np.diff(np.unique(stamps)), return_counts=True)
    return round(steps[counts.argmax()] / 1e6) if len(steps) else 0


def find_grid(rows: TimedRows, spec: TrackSpec) -> PeriodGrid:
    period = seconds(spec.period) if spec.period else _usual_step(rows.stamps)
    if not SHORTEST_PERIOD <= period <= LONGEST_PERIOD or DAY % period:
        raise InputError(
            f"{rows.name}: periods are {period / 60:g} minutes long. They must divide a day and last from 5 minutes to "
            f'6 hours, over at least {LEAST_DAYS} days. Resample the history, or set period = "30min" in the spec.'
        )
    phases = rows.stamps % (period * 10**6)
    values, counts = np.unique(phases, return_counts=True)
    stray = phases != values[counts.argmax()]
    if stray.mean() > 0.05 or values[counts.argmax()] % 10**6:
        rows.refuse(
            stray | ~stray.any(),
            f"times are not evenly {period // 60} minutes apart. Round them, or set period in the spec.",
        )
    rows.leave_out(stray, f"a time off the grid of {period // 60} minutes")
    gaps = np.diff(rows.stamps) > LONGEST_GAP_DAYS * DAY * 10**6
    if gaps.any():
        before = np.arange(len(rows.stamps)) <= gaps.argmax()
        rows.refuse(
            before == (before.mean() < 0.5),
            f"it lies more than {LONGEST_GAP_DAYS} days from the rest. Correct or remove it.",
        )
    return PeriodGrid(int(rows.stamps[0] // 10**6), period)


def join_file(rows: TimedRows, spec: TrackSpec, join: JoinedFile, grid: PeriodGrid) -> None:
    """A tariff holds through its own period. A covariate is interpolated, across gaps of up to six hours."""
    columns = [
        Column(theirs, "text", True, spec.tariffs) if ours == spec.tariff else Column(theirs, "number")
        for ours, theirs in join.columns.items()
    ]
    other = read_rows(join.file, [Column(join.time, "time"), *columns], join, [join.time])
    rows.left_out.update({f"{reason}, in {other.name}": count for reason, count in other.left_out.items()})
    rows.notes += other.notes
    step = _usual_step(other.stamps) or grid.period
    wanted = rows.stamps / 1e6 - grid.period * (spec.stamp == "end")
    for ours, theirs in join.columns.items():
        known = ~np.isnan(other.columns[theirs])
        times, values = other.stamps[known] / 1e6 - step * (join.stamp == "end"), other.columns[theirs][known]
        if not len(times):
            raise InputError(f"{other.name}: the column {theirs!r} is empty. Export it again.")
        before = np.searchsorted(times, wanted, side="right") - 1
        covered = (before >= 0) & (wanted - times[before] < step)
        if ours == spec.tariff:
            rows.columns[ours] = np.where(covered, values[before], np.nan)
        else:
            bridged = (before >= 0) & (np.diff(times, append=np.inf)[before] <= BRIDGED_SECONDS)
            rows.columns[ours] = np.where(covered | bridged, np.interp(wanted, times, values), np.nan)


def _spread(
    rows: TimedRows, spec: TrackSpec, grid: PeriodGrid, given: Float[np.ndarray, "rows tariffs"]
) -> LoadHistory:
    numbers = place(rows, spec, grid, 0)
    names, group, sizes = np.zeros(0), np.zeros(len(numbers), int), np.ones(1)
    if spec.group and spec.size:
        names, group = np.unique(rows.columns[spec.group], return_inverse=True)
        if len(names) > MOST_GROUPS:
            raise InputError(
                f"{rows.name}: {spec.group!r} has {len(names):,} groups, and the limit is {MOST_GROUPS}. "
                "Cluster meters with `trimtab track group`."
            )
        size, sizes = rows.columns[spec.size], np.full(len(names), np.nan)
        rows.refuse(size <= 0, f"{spec.size!r} must be above zero. Correct it.")
        sizes[group[size > 0]] = size[size > 0]
        if np.isnan(sizes).any():
            raise InputError(f"{rows.name}: group {names[np.isnan(sizes)][0]!r} has no {spec.size!r}. Fill it in.")
    shape = (int(numbers[-1]) + 1, len(sizes))
    if shape[0] * shape[1] * len(spec.tariffs) > MOST_CELLS:
        raise InputError(
            f"{rows.name}: periods times groups times tariffs exceed {MOST_CELLS:,}. Give a shorter history."
        )
    load, shares = np.full(shape, np.nan), np.tile(np.eye(len(spec.tariffs))[spec.default_index], (*shape, 1))
    load[numbers, group], shares[numbers, group] = rows.columns[spec.load], given
    by_group = np.full((*shape, len(spec.covariates)), np.nan)
    by_group[numbers, group] = rows.table(spec.covariates)
    present = np.count_nonzero(by_group == by_group, axis=1)
    groups, reading = [str(name) for name in names], load
    covariates, load, faults = screen_history(
        rows.name, spec, grid, groups, np.nansum(by_group, axis=1) / np.where(present, present, np.nan), shares, load
    )
    check_length(rows.name, groups, load, grid.per_day)

    weight, notes = sizes / sizes.sum(), rows.notes
    if missing := int(np.isnan(reading).any(axis=1).sum()):
        notes.append(f"{missing:,} of the history's {shape[0]:,} periods lack a reading.")
    if warning := early_reaction(spec, grid, weight @ shares, load @ weight):
        notes.append(warning)
    wall_clock = rows.time_type is not None and rows.time_type.time_zone is None
    return LoadHistory(
        grid, groups, sizes, covariates, shares, reading, load, rows.left_out | faults, notes, wall_clock
    )
