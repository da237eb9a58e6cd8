"""Periods, the customers' local time, and the blocks in which a tariff must be held.

Times are whole seconds since 1970 in UTC, at the start of a period.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from jaxtyping import Int

from trimtab.io.zones import zone_rules
from trimtab.track.spec.schema import DAY


@lru_cache(maxsize=1 << 16)
def _offset(zone: str, time: int) -> int:
    offset = datetime.fromtimestamp(time, zone_rules(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def local_times(times: Int[np.ndarray, " periods"], zone: str) -> Int[np.ndarray, " periods"]:
    """What the clocks of `zone` show, in seconds since their own 1970."""
    days, day = np.unique(times // DAY, return_inverse=True)
    before, after = (np.array([_offset(zone, DAY * (int(d) + end)) for d in days], np.int64) for end in (0, 1))
    offsets = before[day]
    for row in np.flatnonzero((before != after)[day]):
        offsets[row] = _offset(zone, int(times[row]))
    return times + offsets


def block_starts(times: Int[np.ndarray, " periods"], zone: str, period: int, least: int) -> Int[np.ndarray, " periods"]:
    """When the block of each period begins, for blocks of at least `least` seconds.

    Blocks are laid end to end from local midnight, in real time. What is left of a day, as on the days that clocks
    change, lengthens its last block. Only a day that is itself shorter than `least` has a shorter block.
    """
    length = -(-least // period) * period
    if length <= period or not len(times):
        return times
    margin = (DAY + 7200) // period * period
    every = np.arange(times.min() - margin, times.max() + margin + 1, period)
    days = np.maximum.accumulate(local_times(every, zone) // DAY)
    own = days[(times - every[0]) // period]
    midnight, following = (every[0] + period * np.searchsorted(days, own + ahead) for ahead in (0, 1))
    last = np.maximum((following - midnight) // length - 1, 0)
    return midnight + length * np.minimum((times - midnight) // length, last)


@dataclass(frozen=True)
class PeriodGrid:
    """Evenly spaced periods, numbered from the first of the history."""

    origin: int
    period: int

    @property
    def per_day(self) -> int:
        return DAY // self.period

    def times(self, rows: Int[np.ndarray, " periods"]) -> Int[np.ndarray, " periods"]:
        return self.origin + self.period * rows

    def label(self, row: int) -> str:
        return label(self.origin + self.period * row)


def label(time: int) -> str:
    return f"{datetime.fromtimestamp(int(time), UTC):%Y-%m-%d %H:%M} UTC"
