"""Which rows are learned from, and which are held out.

A run is a stretch of one unit's rows under one setting. Its rows are one experiment, so they are held out together.
"""

import zlib
from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.tune.data.log import Log, Rows

HELD_OUT_SHARE = 0.1
_FEWEST_BLOCKS = 30


def _names(units: Sequence[str]) -> np.ndarray:
    return np.array([zlib.crc32(unit.encode()) for unit in units], np.uint64)


def _lots(keys: np.ndarray, seed: int) -> Float[np.ndarray, " keys"]:
    """A number in [0, 1) that depends on the key and the seed alone, by the SplitMix64 mixer."""
    mixed = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)) / 2.0**53


def bounded_rows(log: Log, most: int, seed: int) -> tuple[Rows, int]:
    """At most `most` rows, of whole units drawn at random, and the number of rows in the log."""
    order = np.argsort(_lots(_names(log.units), seed), kind="stable")
    counts = np.zeros(len(order), int)
    kept: list[Rows] = []
    for read in log.parts:
        kept.append(read())
        counts += np.bincount(kept[-1].unit, minlength=len(order))
        if counts.sum() > most:
            before = np.empty_like(counts)
            before[order] = np.cumsum(counts[order]) - counts[order]
            # The unit that crosses the bound gives its latest rows.
            kept = [rows.take(before[rows.unit] + _rows_left(rows) <= most) for rows in kept]
    if len(kept) > 1:
        kept = [Rows(*(np.concatenate([getattr(rows, field.name) for rows in kept]) for field in fields(Rows)))]
    return kept[0], int(counts.sum())


def _rows_left(rows: Rows) -> Int[np.ndarray, " rows"]:
    return np.searchsorted(rows.unit, rows.unit, side="right") - np.arange(len(rows))


def runs(rows: Rows) -> Int[np.ndarray, " rows"]:
    """The number of each row's run."""
    begins = (np.diff(rows.unit) != 0) | (rows.settings[1:] != rows.settings[:-1]).any(axis=1)
    return np.cumsum(np.append(False, begins))


def blocks(rows: Rows) -> Int[np.ndarray, " rows"]:
    """The number of each row's run or, where runs are few, of a stretch of one."""
    run = runs(rows)
    if run[-1] + 1 >= _FEWEST_BLOCKS:
        return run
    stretch = np.arange(len(rows)) * _FEWEST_BLOCKS // len(rows)
    return np.cumsum(np.append(False, (np.diff(run) != 0) | (np.diff(stretch) != 0)))


def first_blocks(lots: Float[np.ndarray, " rows"], most: int) -> Bool[np.ndarray, " rows"]:
    """The blocks with the lowest lots: up to a tenth of the rows and `most`, or else one block, but never all."""
    room = min(most, int(HELD_OUT_SHARE * len(lots)))
    chosen = lots < np.partition(lots, room)[room]
    if not chosen.any():
        chosen = lots == lots.min()
    return chosen & ~chosen.all()


def held_out_rows(rows: Rows, units: Sequence[str], most: int, seed: int) -> Bool[np.ndarray, " rows"]:
    block = blocks(rows)
    return first_blocks(_lots(row_keys(rows, units)[np.searchsorted(block, block)], seed), most)


def row_keys(rows: Rows, units: Sequence[str]) -> np.ndarray:
    """A number for each row's unit and time, the same in any log that has the row."""
    return (_names(units)[rows.unit] << np.uint64(32)) + rows.time.astype(np.uint64)


def usual_hold(rows: Rows, period: int) -> int:
    """The median seconds for which a setting was held."""
    run = runs(rows)
    numbers = np.arange(run[-1] + 1)
    first, last = np.searchsorted(run, numbers), np.searchsorted(run, numbers, side="right") - 1
    held = rows.time[last] - rows.time[first] + period
    # Rows may have been left out between two runs, so the next one's start is the better end.
    followed = np.flatnonzero(np.diff(rows.unit[first]) == 0)
    held[followed] = np.diff(rows.time[first])[followed]
    return int(np.median(held))
