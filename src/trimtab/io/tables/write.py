"""CSV that a spreadsheet shows as it is, and that the reader takes back unchanged."""

import csv
import os
from collections.abc import Callable
from pathlib import Path

import polars as pl

from trimtab.io.store.atomic import FileKind, new_file
from trimtab.io.zones import iso_text

# Apostrophes that are there already get one more, so that taking one off is always right.
_FORMULA = r"^'*\s*[=+\-@]"
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def defuse(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run."""
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(risky, text).alias(text.name) if risky.any() else text


def restore(text: pl.Series) -> pl.Series:
    """Undo `defuse`."""
    return text.str.replace(r"^'('*\s*[=+\-@])", "$1")


def table_kind(name: str, test: Callable[[dict[str, str]], bool]) -> FileKind:
    """CSV or Parquet files whose first row, as text by column, passes `test`."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        try:
            if is_parquet:
                [first] = pl.read_parquet(path, n_rows=1, glob=False).cast(pl.String).fill_null("").rows(named=True)
                return test(first)
            with path.open(encoding="utf-8", newline="") as text:
                rows = csv.reader(text)
                header, cells = (restore(pl.Series(next(rows, []), dtype=pl.String)) for _ in range(2))
            return test(dict(zip(header, cells, strict=True)))
        except csv.Error, pl.exceptions.PolarsError:
            return False

    return FileKind(name, matches)


def same_table(name: str, frame: pl.DataFrame) -> FileKind:
    """Only the file that `write_csv` makes of `frame`, so that a command can be repeated but loses nothing."""
    return FileKind(name, lambda path: path.read_bytes() == csv_bytes(frame))


def csv_bytes(frame: pl.DataFrame) -> bytes:
    return _as_written(frame).write_csv().encode()


def write_csv(frame: pl.DataFrame, path: str | os.PathLike[str], replaces: FileKind | None = None) -> None:
    """Write a table, as `new_file` does. Times that have a zone carry their offset."""
    with new_file(path, replaces) as temporary:
        _as_written(frame).write_csv(temporary)


def _as_written(frame: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for column, name in zip(frame, defuse(pl.Series(frame.columns)), strict=True):
        if isinstance(column.dtype, pl.Enum):  # as text it would take many times the memory
            labels = defuse(column.dtype.categories)
            column = labels.cast(pl.Enum(labels)).gather(column.to_physical())
        elif column.dtype in (pl.String, pl.Categorical):
            column = defuse(column.cast(pl.String))
        elif zone := getattr(column.dtype, "time_zone", None):
            column = pl.select(iso_text(pl.lit(column), zone)).to_series()
        elif column.dtype == pl.Datetime:
            column = column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
        columns.append(column.alias(name))
    return pl.DataFrame(columns)
