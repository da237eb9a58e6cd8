"""CSV that a spreadsheet shows as it is, and that the reader takes back unchanged."""

import os

import polars as pl

from trimtab.io.store.atomic import new_file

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


def write_csv(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the whole file or none of it. Times that have a zone carry their offset."""
    columns = []
    for column, name in zip(frame, defuse(pl.Series(frame.columns)), strict=True):
        if isinstance(column.dtype, pl.Enum):  # as text it would take many times the memory
            labels = defuse(column.dtype.categories)
            column = labels.cast(pl.Enum(labels)).gather(column.to_physical())
        elif column.dtype in (pl.String, pl.Categorical):
            column = defuse(column.cast(pl.String))
        elif isinstance(column.dtype, pl.Datetime):
            column = column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else ""))
        columns.append(column.alias(name))
    with new_file(path) as temporary:
        pl.DataFrame(columns).write_csv(temporary)
