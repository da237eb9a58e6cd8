"""Every kind of source, opened to the point where its header is known."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import FILE, ROW, Column, Piece, locate
from trimtab.io.tables.files import ZIP, find_files, open_input, to_utf8, unpack
from trimtab.io.tables.formats.delimited import Delimited
from trimtab.io.tables.formats.layout import name_dates
from trimtab.io.tables.limits import MAX_UNPACKED_BYTES
from trimtab.io.tables.names import quote

FRAME = "the frame"
_PARQUET, _FEATHER, _OLD_EXCEL = b"PAR1", b"ARROW1", b"\xd0\xcf\x11\xe0"


class Opened(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def header(self) -> list[str]: ...
    def piece(self, columns: Sequence[Column], decimal: str | None, left_out: Counter[str]) -> Piece: ...


@dataclass(frozen=True)
class Typed:
    """Parquet, Feather or a Polars frame."""

    name: str
    header: list[str]
    rows: pl.LazyFrame

    def piece(self, columns: Sequence[Column], decimal: str | None, left_out: Counter[str]) -> Piece:
        found = locate(self.header, columns, self.name)
        rows = self.rows.select(pl.nth(at).alias(name) for name, at in found.items())
        for name, kind in rows.collect_schema().items():
            if kind.is_nested() or kind in (pl.Object, pl.Binary, pl.Duration):
                raise InputError(f"{self.name}: column {quote(name)} holds {kind}. Give one number or text per cell.")
        return Piece(rows.with_row_index(ROW, 1).with_columns(pl.lit(self.name).alias(FILE)))


@dataclass(frozen=True)
class Pandas:
    """A pandas frame. Only the asked columns are converted, and through NumPy, so that PyArrow is not needed."""

    name: str
    header: list[str]
    frame: Any

    def piece(self, columns: Sequence[Column], decimal: str | None, left_out: Counter[str]) -> Piece:
        found = locate(self.header, columns, self.name)
        frame = pl.DataFrame(
            {name: self._convert(self.frame.iloc[:, at].infer_objects()) for name, at in found.items()}
        )
        return Typed(self.name, frame.columns, frame.lazy()).piece(columns, decimal, left_out)

    @staticmethod
    def _convert(cells: Any) -> pl.Series:
        if cells.dtype.kind == "M":
            zoned = cells.dt.tz is not None
            times = pl.Series((cells.dt.tz_convert(None) if zoned else cells).to_numpy("datetime64[us]"))
            return times.dt.replace_time_zone("UTC") if zoned else times
        if cells.dtype.kind == "f" or (cells.dtype.kind in "iub" and not cells.hasnans):
            return pl.Series(cells.to_numpy(getattr(cells.dtype, "numpy_dtype", None)), nan_to_null=True)
        codes, distinct = cells.factorize()
        return pl.Series([*map(str, distinct), None], dtype=pl.String).gather(codes)


def open_all(source: Any, columns: Sequence[Column], encoding: str | None, name: str = FRAME) -> Iterator[Opened]:
    """Each table of `source`: a path, a glob, a frame, or a list of those."""
    pandas = sys.modules.get("pandas")
    frames = (pl.DataFrame, pl.LazyFrame, *([pandas.DataFrame] if pandas else []))
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        yield Typed(name, source.collect_schema().names(), source.lazy())
    elif pandas and isinstance(source, pandas.DataFrame):
        indexed = [level for level in source.index.names if level is not None and level not in source.columns]
        frame = source.reset_index(level=indexed) if indexed else source
        header = [str(title) for title in frame.columns]
        if isinstance(frame.index, pandas.DatetimeIndex) and frame.index.name is None and len(frame):
            header = name_dates(["", *header], frame.index[0].isoformat(), columns)
            frame = frame.reset_index(allow_duplicates=True)
        yield Pandas(name, header, frame)
    elif isinstance(source, list | tuple) and any(isinstance(each, frames) for each in source):
        for each in source:
            yield from open_all(each, columns, encoding, name)
    else:
        for path in find_files(source if isinstance(source, list | tuple | set | Iterator) else [source]):
            yield from _open_file(path, columns, encoding)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Polars finds a damaged file only when it gets to the damage."""
    try:
        yield
    except (pl.exceptions.ComputeError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name}: the file is damaged or cut short ({cause}). Export it again.") from None


def _open_file(path: Path, columns: Sequence[Column], encoding: str | None) -> Iterator[Opened]:
    if path.is_file():  # a pipe can be read only once
        with open_input(path) as file:
            start = file.read(8)
        if start.startswith((_PARQUET, _FEATHER)):
            yield _open_typed(str(path), start, path.resolve())
            return
    for name, data in unpack(path):
        if data.startswith((_PARQUET, _FEATHER)):
            yield _open_typed(name, data, data)
        elif data.startswith(ZIP):
            from trimtab.io.tables.formats.workbook import Sheet

            yield Sheet.find(name, data, columns)
        elif data.startswith(_OLD_EXCEL):
            raise InputError(f"{name}: this is an old or password-locked workbook. Save it as plain xlsx or as CSV.")
        elif len(data) > MAX_UNPACKED_BYTES:
            raise InputError(f"{name}: a text file may have {MAX_UNPACKED_BYTES:,} bytes. Split it, or use Parquet.")
        else:
            yield Delimited.find(name, to_utf8(data, name, encoding), columns)


def _open_typed(name: str, start: bytes, source: Path | bytes) -> Typed:
    with reading(name):
        scan = pl.scan_parquet if start.startswith(_PARQUET) else pl.scan_ipc
        rows = scan(source, glob=False, hive_partitioning=False)
        return Typed(name, rows.collect_schema().names(), rows)
