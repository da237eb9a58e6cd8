"""A gathered log, as arrays.

A setting is one float64 per knob, in the spec's order: the value itself for a numeric knob, and the
position in `choices` for an unordered one. Times are seconds since 1970 in UTC, at the start of a row's period.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float, Int

_RUN_ROWS = 50_000


@dataclass(frozen=True)
class Rows:
    """The usable rows of some whole units, sorted by unit and time. Only counters and guardrails hold NaN."""

    unit: Int[np.ndarray, " rows"]  # a position in `Log.units`
    time: Int[np.ndarray, " rows"]
    local_time: Int[np.ndarray, " rows"]  # the same instant on the spec's wall clock
    settings: Float[np.ndarray, "rows knobs"]
    reward: Float[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]  # ones where the spec names no weight
    counters: Float[np.ndarray, "rows counters"]
    guardrails: Float[np.ndarray, "rows guardrails"]
    guardrail_weights: Float[np.ndarray, "rows guardrails"]
    propensity: Float[np.ndarray, " rows"]  # NaN where the logging policy's density is not given

    def __len__(self) -> int:
        return len(self.unit)

    def take(self, index: np.ndarray | slice) -> Rows:
        return Rows(*(getattr(self, each.name)[index] for each in fields(self)))

    def runs(self) -> list[Rows]:
        """Views of whole units, each small enough for the processor's cache."""
        starts = np.unique(np.searchsorted(self.unit, self.unit[::_RUN_ROWS]))
        return [self.take(slice(*ends)) for ends in pairwise([*starts, len(self)])]


@dataclass(frozen=True)
class Neighbours:
    """Directed pairs of positions in `Log.units`: `neighbour` acts on `unit`."""

    unit: Int[np.ndarray, " pairs"]
    neighbour: Int[np.ndarray, " pairs"]
    weight: Float[np.ndarray, " pairs"]


@dataclass(frozen=True)
class Fleet:
    """What is known of each unit."""

    units: list[str]  # every unit of the log as written, sorted, also those with no usable row
    facts: pl.DataFrame  # a row per unit: its name, static facts (Float64 or String), and what limits use
    current: Float[np.ndarray, "units knobs"]  # from each unit's last row, usable or not; NaN if never given
    neighbours: Neighbours | None
    unobserved: dict[str, str] = field(default_factory=dict, kw_only=True)  # why the log cannot vouch for these units
    hours: tuple[int, ...] = field(default=tuple(range(24)), kw_only=True)  # of the day, in which a plan would run


@dataclass(frozen=True)
class Log(Fleet):
    """The fleet, and the way to its rows."""

    start: int
    end: int  # the end of the last period
    utc_offset: int  # seconds that the spec's wall clock is ahead of UTC at `end`
    period: int  # the usual seconds between a unit's rows
    parts: Sequence[Callable[[], Rows]]  # each reads a run of whole units, in order, and can be pickled
    left_out: dict[str, int]  # rows by reason
    notes: list[str]
    guard_parts: Sequence[Callable[[], Rows]] | None = None  # `parts` with the rows that only guards use, if any
    origin: Float[np.ndarray, "units knobs"] | None = None  # what lost weight counts from, if not the current settings
    files: Sequence[Path] = ()  # that it was read from; none for frames

    def every_hour(self) -> Log:
        """The log as guardrails see it: also the hours that `[rows]` does not pick, and rows that have no reward.

        In those rows, `reward` is NaN and `weight` may be 0.
        """
        return self if self.guard_parts is None else replace(self, parts=self.guard_parts)

    def held_for(self, seconds: int | None) -> Log:
        """For a plan that runs this long from the log's end, which is what constraints on the hour are held to."""
        start = self.end + self.utc_offset
        hours = range(start // 3600, -(-(start + (seconds or 86_400)) // 3600))[:24]
        return replace(self, hours=tuple(hour % 24 for hour in hours))

    def rows(self) -> Rows:
        """Every usable row at once. Reduce `parts` one by one instead where the log may be large."""
        parts = [read() for read in self.parts]
        if len(parts) == 1:
            return parts[0]
        return Rows(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Rows)))
