"""Periods and readings, from files or frames to arrays on the tracker's grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.errors import InputError
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.sources import FRAME
from trimtab.io.zones import WALL
from trimtab.track.spec.clock import PeriodGrid, label, local_times
from trimtab.track.spec.schema import DAY, TrackSpec

CUSTOMER = "customer"
TOTAL = "load_mw"  # may stand in place of the load's column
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
    time_type: Any = None  # as the caller had it: with no zone for times on the wall clock
    times: pl.Series | None = None  # the caller's own column, where it needed no mending

    def refuse(self, wrong: Bool[np.ndarray, " rows"], cause: str) -> None:
        """Raise for the first row that is wrong, if there is one."""
        if count := np.count_nonzero(wrong):
            others = f" and {count - 1:,} more" if count > 1 else ""
            raise InputError(f"{self.name}, the row of {label(self.stamps[wrong.argmax()] // 10**6)}{others}: {cause}")

    def leave_out(self, unwanted: Bool[np.ndarray, " rows"], reason: str, where: bool = False) -> None:
        if count := int(np.count_nonzero(unwanted)):
            reason += f", first at {label(self.stamps[unwanted.argmax()] // 10**6)}" if where else ""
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
    rows.time_type = WALL if table.wall_clock else None
    if isinstance(source, pl.DataFrame) and isinstance(source.schema.get(time), pl.Datetime):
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
    given = set(frame.columns)
    used = [column for column in columns if column.required or column.name in given]
    if given != {column.name for column in used}:
        return None
    time = frame.get_column(columns[0].name)
    kind, count = time.dtype, len(time)
    if not isinstance(kind, pl.Datetime) or kind.time_unit != "us" or not 0 < count <= 1000:
        return None
    if time.null_count() or not (kind.time_zone or zone == "UTC"):
        return None
    numbers = {}
    for column in used[1:]:
        cells = frame.get_column(column.name)
        if column.kind != "number" or not isinstance(cells.dtype, pl.Float64):
            return None
        numbers[column.name] = values = cells.to_numpy()
        if not sum(map(abs, values.tolist())) < LARGEST:
            return None
    stamps = time.to_numpy().view(np.int64)
    if count > 1 and (stamps[1:] <= stamps[:-1]).any():
        return None
    return TimedRows(FRAME, numbers, stamps, time_type=kind, times=time)


def read_instant(time: datetime | str | None, spec: TrackSpec) -> float | None:
    """In seconds since 1970. One with no zone is on the clock of the spec's files."""
    if time is None:
        return None
    table = read_table(pl.DataFrame({"time": [str(time)]}), [Column("time", "time")], spec, name="the time")
    if table.frame["time"].count() != 1:
        raise InputError(f"{str(time)!r} is not a time. Write it like 2024-01-31 18:30.")
    return table.frame["time"].dt.epoch("s").item()


def stamp_column(spec: TrackSpec, grid: PeriodGrid, rows: np.ndarray, time_type: Any) -> pl.Series:
    """Stamped as the spec says, and of the type that the caller's times had, so that the two can be joined."""
    stamps = grid.times(rows) + grid.period * (spec.stamp == "end")
    if time_type is not None and time_type.time_zone is None:
        stamps = local_times(stamps, spec.timezone)
    times = pl.Series(spec.time, stamps * 10**6).cast(pl.Datetime("us", time_type.time_zone if time_type else "UTC"))
    return times.dt.cast_time_unit(time_type.time_unit) if time_type else times


def share_columns(spec: TrackSpec, required: bool) -> list[Column]:
    if spec.tariff:
        return [Column(spec.tariff, "text", required, spec.tariffs)]
    return [Column(name, "number", required) for name in spec.tariffs]


def load_columns(spec: TrackSpec) -> list[Column]:
    if spec.customers and spec.load != TOTAL:
        return [Column(spec.load, "number", False), Column(TOTAL, "number", False)]
    return [Column(spec.load, "number")]


def take_totals(rows: TimedRows, name: str, total: str, megawatts: Any) -> None:
    """Fill the empty cells of the column `name` from that of totals, of which `megawatts` are a mean load of 1."""
    if total in rows.columns and total != name:
        means, given = rows.columns.pop(total) / megawatts, rows.table([name])[:, 0]
        rows.columns[name] = np.where(np.isnan(given), means, given)


def take_load(rows: TimedRows, spec: TrackSpec, megawatts: Any) -> None:
    take_totals(rows, spec.load, TOTAL, megawatts)
    if spec.load not in rows.columns:
        raise InputError(f"{rows.name}: there is no column {spec.load!r}. Add it, or the total as {TOTAL!r}.")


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
