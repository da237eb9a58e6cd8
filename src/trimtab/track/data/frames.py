"""Periods and readings, from files or frames to arrays on the tracker's grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.errors import InputError
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.sources import FRAME
from trimtab.track.spec.clock import PeriodGrid, label
from trimtab.track.spec.schema import DAY, TARGETS, TrackSpec

LARGEST = 1e30
LONGEST_GAP_DAYS = 732
SHARE_SLACK = 0.02  # shares typed as 0.33, 0.33, 0.33 are thirds


@dataclass
class TimedRows:
    """A table's columns as arrays: times in microseconds as stamped, listed texts by number, NaN where empty."""

    name: str
    columns: dict[str, np.ndarray]
    stamps: Int[np.ndarray, " rows"]
    left_out: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    time_type: Any = None  # as the caller's frame had it
    times: pl.Series | None = None  # the caller's own column, where it needed no mending

    def refuse(self, wrong: Bool[np.ndarray, " rows"], cause: str) -> None:
        """Raise for the first row that is wrong, if there is one."""
        if count := np.count_nonzero(wrong):
            others = f" and {count - 1:,} more" if count > 1 else ""
            raise InputError(f"{self.name}, the row of {label(self.stamps[wrong.argmax()] // 10**6)}{others}: {cause}")

    def leave_out(self, unwanted: Bool[np.ndarray, " rows"], reason: str) -> None:
        if count := int(np.count_nonzero(unwanted)):
            self.left_out[reason] = count
            self.stamps = self.stamps[~unwanted]
            self.columns = {name: values[~unwanted] for name, values in self.columns.items()}

    def table(self, names: Sequence[str]) -> Float[np.ndarray, "rows names"]:
        values = np.empty((len(self.stamps), len(names)))
        for index, name in enumerate(names):
            values[:, index] = self.columns.get(name, np.nan)
        return values


def read_rows(source: Any, columns: list[Column], options: Any, key: list[str]) -> TimedRows:
    """The first column is the time. Rows come back in order of time."""
    if isinstance(source, pl.DataFrame) and (rows := _plain_rows(source, columns, options.timezone)):
        return rows
    table = read_table(source, columns, options, key=key)
    frame, time = table.frame, columns[0].name
    stamps = frame[time].to_numpy().view(np.int64)
    order = np.argsort(stamps, kind="stable")
    rows = TimedRows(table.name, {}, stamps[order], dict(table.left_out), list(table.notes))
    if isinstance(source, pl.DataFrame) and time in source.columns:
        rows.time_type = source[time].dtype
    for column in columns[1:]:
        if column.name in frame.columns:
            cells = frame[column.name]
            if column.values:
                cells = cells.cast(pl.Enum(list(column.values))).to_physical().cast(pl.Float64)
            values = rows.columns[column.name] = cells.to_numpy()[order]
            if column.kind == "number":
                rows.refuse(
                    np.abs(values) > LARGEST, f"{column.name!r} is too large to be real. Correct it, or leave it empty."
                )
    return rows


def _plain_rows(frame: pl.DataFrame, columns: list[Column], zone: str) -> TimedRows | None:
    """A frame of rising times and finite numbers with nothing else in it: a live round has no time for a query."""
    given = dict(zip(frame.columns, frame.get_columns(), strict=True))
    time = given.pop(columns[0].name, None)
    kind = None if time is None else time.dtype
    if time is None or not isinstance(kind, pl.Datetime) or kind.time_unit != "us" or not 0 < len(time) <= 1000:
        return None
    if time.null_count() or not (kind.time_zone or zone == "UTC"):
        return None
    numbers = {}
    for column in columns[1:]:
        cells = given.pop(column.name, None)
        if cells is None and not column.required:
            continue
        if cells is None or column.kind != "number" or not isinstance(cells.dtype, pl.Float64):
            return None
        numbers[column.name] = values = cells.to_numpy()
        if not sum(map(abs, values.tolist())) < LARGEST:
            return None
    stamps = time.to_numpy().view(np.int64)
    if given or (len(stamps) > 1 and (stamps[1:] <= stamps[:-1]).any()):
        return None
    return TimedRows(FRAME, numbers, stamps, time_type=kind, times=time)


def share_columns(spec: TrackSpec, required: bool) -> list[Column]:
    if spec.tariff:
        return [Column(spec.tariff, "text", required, spec.tariffs)]
    return [Column(name, "number", required) for name in spec.tariffs]


def given_shares(rows: TimedRows, spec: TrackSpec) -> Float[np.ndarray, "rows tariffs"] | None:
    """The shares that rows name, by a tariff or by a column each; NaN in a row that names none."""
    shares, count = None, len(spec.tariffs)
    if any(name in rows.columns for name in spec.tariffs):
        shares = rows.table(spec.tariffs)
        named = ~np.isnan(shares).all(axis=1)
        shares[named] = np.nan_to_num(shares[named])
        total = shares.sum(axis=1)
        rows.refuse(
            (shares < -1e-9).any(axis=1) | (np.abs(total - 1) > SHARE_SLACK),
            f"the shares of {listing(spec.tariffs)} must be at least 0 and sum to 1. Give them all, as fractions.",
        )
        shares = np.maximum(shares, 0) / np.where(np.abs(total - 1) > 1e-12, total, 1)[:, None]
    if spec.tariff in rows.columns:
        pure = np.vstack([np.eye(count), np.full(count, np.nan)])[
            np.nan_to_num(rows.columns[spec.tariff], nan=count).astype(int)
        ]
        if shares is None:
            return pure
        rows.refuse(
            (np.abs(shares - pure) > SHARE_SLACK).any(axis=1), "its tariff and its shares disagree. Give one of them."
        )
        return np.where(np.isnan(shares), pure, shares)
    return shares


def place(rows: TimedRows, spec: TrackSpec, grid: PeriodGrid, end: int) -> Int[np.ndarray, " rows"]:
    """Each row's number on the grid. `end` is where the ledger ends so far."""
    origin = grid.origin + grid.period * (spec.stamp == "end")
    numbers, rest = np.divmod(rows.stamps - origin * 10**6, grid.period * 10**6)
    if np.count_nonzero(rest):
        rows.refuse(
            rest > 0,
            f"this tracker's periods are {grid.period // 60} minutes apart, like {label(origin)}. Correct the time.",
        )
    longest = LONGEST_GAP_DAYS * DAY // grid.period
    if len(numbers) and numbers[-1] - end > longest:
        rows.refuse(
            np.diff(np.maximum(numbers, end), prepend=end) > longest,
            f"it comes more than {LONGEST_GAP_DAYS} days after every other period. "
            "Correct the date, or start a new tracker.",
        )
    return numbers


class Periods(NamedTuple):
    source: TimedRows
    rows: Int[np.ndarray, " periods"]
    covariates: Float[np.ndarray, "periods covariates"]
    target: Float[np.ndarray, " periods"]
    kind: Int[np.ndarray, " periods"]  # 0 for no target, else 1 + its place in TARGETS


class Readings(NamedTuple):
    source: TimedRows
    rows: Int[np.ndarray, " readings"]
    group: Int[np.ndarray, " readings"]
    load: Float[np.ndarray, " readings"]
    covariates: Float[np.ndarray, "readings covariates"] | None
    shares: Float[np.ndarray, "readings tariffs"] | None


class LiveReader:
    """Reads the live files of one tracker."""

    def __init__(self, spec: TrackSpec, grid: PeriodGrid, groups: list[str]) -> None:
        self.spec, self.grid = spec, grid
        time = Column(spec.time, "time")
        self._periods = [time, *(Column(name, "number") for name in spec.covariates)]
        self._periods += [Column(name, "number", False) for name in TARGETS]
        self._readings = [time, Column(spec.load, "number")]
        self._readings += [Column(name, "number", False) for name in [*spec.covariates, *spec.tariffs]]
        self._readings += share_columns(spec, False) if spec.tariff else []
        self._readings += [Column(spec.group, "text", True, groups)] if spec.group else []

    def periods(self, source: Any, end: int) -> Periods:
        spec = self.spec
        rows = read_rows(source, self._periods, spec, [spec.time])
        numbers = place(rows, spec, self.grid, end)
        if numbers[0] < 0:
            rows.refuse(numbers < 0, "it lies before the history. Correct the date.")
        named = [kind for kind, name in enumerate(TARGETS, 1) if name in rows.columns]
        if not named:
            raise InputError(f"{rows.name}: there is no column 'target'. Add it, or 'relative_target' or 'smooth'.")
        target, kinds = np.zeros(len(numbers)), np.zeros(len(numbers), int)
        for kind in named:
            values = rows.columns[TARGETS[kind - 1]]
            given = values == values
            if len(named) > 1:
                rows.refuse(given & (kinds > 0), f"it has more than one of {listing(TARGETS)}. Leave the others empty.")
            target[given], kinds[given] = values[given], kind
        if "relative_target" in rows.columns:
            rows.refuse(
                np.abs(rows.columns["relative_target"]) > 1,
                "'relative_target' is a fraction from -1 to 1: write 0.05 for 5%.",
            )
        if "smooth" in rows.columns:
            smooth = rows.columns["smooth"]
            rows.refuse(
                (smooth < 0) | (smooth > 1), "'smooth' runs from 0, the baseline, to 1, a flat day. Correct it."
            )
            rows.refuse(
                (smooth > 0) & (np.count_nonzero(smooth >= 0) == 1),
                "one period alone cannot be smoothed. Decide the day at once.",
            )
        covariates = rows.table(spec.covariates)
        if np.count_nonzero(covariates != covariates):
            for name in spec.covariates:
                rows.refuse(np.isnan(rows.columns[name]), f"{name!r} is empty. Give its forecast.")
        return Periods(rows, numbers, covariates, target, kinds)

    def readings(self, source: Any, end: int) -> Readings:
        spec = self.spec
        rows = read_rows(source, self._readings, spec, [spec.time, *([spec.group] if spec.group else [])])
        numbers = place(rows, spec, self.grid, end)
        if numbers[0] < 0:
            rows.leave_out(numbers < 0, "before the history")
            numbers = numbers[numbers >= 0]
        group = rows.columns[spec.group].astype(int) if spec.group else np.zeros(len(numbers), int)
        bare = len(rows.columns) == 1
        covariates = None if bare or not rows.columns.keys() & spec.covariates else rows.table(spec.covariates)
        return Readings(
            rows, numbers, group, rows.columns[spec.load], covariates, None if bare else given_shares(rows, spec)
        )
