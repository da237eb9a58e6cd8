"""A log in parts of whole units: in memory where it is small, and in a temporary folder where it is not."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.tune.data.log import Rows

UNIT, TIME = "\0unit", "\0time"
_PART = "\0part"


class Scratch:
    """A private folder that goes when the last part that uses it does."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="trimtab-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True, eq=False)
class HeldPart:
    rows: Rows

    def __call__(self) -> Rows:
        return self.rows


@dataclass(frozen=True, eq=False)
class StoredPart:
    """Pickled as a path, so workers on other machines must see the same temporary folder."""

    stem: Path
    scratch: Scratch | None = field(default=None, repr=False)

    @classmethod
    def write(cls, rows: Rows, scratch: Scratch, number: int) -> StoredPart:
        stem = scratch.path / f"rows{number}"
        starts = np.flatnonzero(np.append(True, (rows.settings[1:] != rows.settings[:-1]).any(axis=1)))
        held = {"settings": rows.settings[starts], "held": np.diff(starts, append=len(rows))}
        for name, array in (vars(rows) | held).items():
            np.save(f"{stem}.{name}.npy", array)
        return cls(stem, scratch)

    def __call__(self) -> Rows:
        if not self.stem.parent.is_dir():
            raise InputError(f"{self.stem.parent}: a worker cannot see this folder. Set TMPDIR to one that all share.")
        names = ["held", *(each.name for each in fields(Rows))]
        arrays = {name: np.asarray(np.load(f"{self.stem}.{name}.npy", mmap_mode="c")) for name in names}
        arrays["settings"] = np.repeat(arrays["settings"], arrays.pop("held"), axis=0)
        return Rows(**arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredPart, (self.stem,)


@dataclass(frozen=True, eq=False)
class RewardedPart:
    """The rows of a part that have a reward."""

    whole: Callable[[], Rows]

    def __call__(self) -> Rows:
        rows = self.whole()
        return rows.take(np.flatnonzero(~np.isnan(rows.reward)))


def assign_parts(rows_of_unit: np.ndarray, part_rows: int) -> np.ndarray:
    """Each unit's part. A part goes over `part_rows` by less than its last unit's rows."""
    before = np.minimum(np.cumsum(rows_of_unit) - rows_of_unit, rows_of_unit.sum() - 1)
    return np.unique(before // part_rows, return_inverse=True)[1]


def split(
    rows: pl.LazyFrame, part_of_unit: np.ndarray, scratch: Scratch | None, batch_rows: int
) -> Iterator[pl.DataFrame]:
    """Each part's rows, sorted by unit and time. The source is read once, in whatever order it is stored."""
    count = part_of_unit[-1] + 1
    if count == 1:
        yield _sorted(rows.collect())
        return
    held: list[list[pl.DataFrame | Path]] = [[] for _ in range(count)]
    for number, batch in enumerate(rows.collect_batches(chunk_size=batch_rows, maintain_order=False)):
        batch = batch.with_columns(pl.Series(_PART, part_of_unit[batch[UNIT].to_numpy()]))
        for (part,), piece in batch.partition_by(_PART, as_dict=True, include_key=False).items():
            if scratch is None:
                held[part].append(piece)
            else:
                held[part].append(path := scratch.path / f"piece{part}-{number}")
                piece.write_ipc(path)
    for pieces in held:
        yield _sorted(pl.concat(each if isinstance(each, pl.DataFrame) else pl.read_ipc(each) for each in pieces))
        while pieces:
            if isinstance(used := pieces.pop(), Path):
                used.unlink()


def _sorted(frame: pl.DataFrame) -> pl.DataFrame:
    unit, time = frame[UNIT].to_numpy(), frame[TIME].to_numpy()
    step = np.diff(unit)
    return frame if ((step > 0) | ((step == 0) & (np.diff(time) > 0))).all() else frame[np.lexsort((time, unit))]
