"""The columns that a caller asks for, and where a file has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.limits import MAX_COLUMNS
from trimtab.io.tables.names import fold, listing, quote, squash, suggest

# Where each row came from, carried beside the user's columns for messages.
FILE, ROW = "\0file", "\0row"

MISSING = ("", "nil", "null", "n/a", "#n/a", "/0", "#div/0!")
MISSING_UNLESS_NAME = (*MISSING, "none", "na", "nan", "nat")


@dataclass(frozen=True)
class Column:
    """A column to read. `values` lists the only spellings that a text column may hold.

    An "auto" column is read as numbers where it holds numbers, and otherwise as text.
    """

    name: str
    kind: Literal["text", "number", "time", "auto"]
    required: bool = True
    values: Sequence[str] | None = None


@dataclass(frozen=True)
class Piece:
    """Rows of files that are written alike: the asked columns as they were stored, with FILE and ROW."""

    rows: pl.LazyFrame
    separator: str = ""  # of a text file

    def first(self, where: pl.Expr, name: str) -> str:
        """The place and value of the first row that `where` holds for, to begin a message."""
        file, row, value = self.rows.filter(where).select(FILE, ROW, pl.col(name)).head(1).collect().row(0)
        return f"{file}, row {row}, column {quote(name)}: {quote(value)}"


def locate(header: Sequence[str], columns: Sequence[Column], name: str) -> dict[str, int]:
    """The position of each asked column that the header has."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{name}: it has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer.")
    for asked in columns:
        if asked.name == "*" or (asked.name.startswith("^") and asked.name.endswith("$")):  # patterns, to Polars
            raise InputError(f"{name}: a column cannot be called {quote(asked.name)}. Rename it.")
    found: dict[str, int] = {}
    for spell in (str.strip, fold, squash):
        if len(found) == len(columns):
            break
        free: dict[str, list[int]] = {}
        taken = set(found.values())
        for position, title in enumerate(header):
            if position not in taken:
                free.setdefault(spell(title), []).append(position)
        for asked in columns:
            positions = [] if asked.name in found else free.pop(spell(asked.name), [])
            if len(positions) > 1:
                raise InputError(
                    f"{name}: columns {positions[0] + 1} and {positions[1] + 1} are both called {quote(asked.name)}. "
                    "Rename or remove one."
                )
            if positions:
                found[asked.name] = positions[0]
    absent = [asked.name for asked in columns if asked.required and asked.name not in found]
    if absent:
        unused = [title for position, title in enumerate(header) if position not in found.values()]
        raise InputError(
            f"{name}: there is no column {listing(absent)}.{suggest(absent[0], unused)} "
            f"The columns are {listing(filter(None, header), most=30)}. Correct the spec or the header."
        )
    return {asked.name: found[asked.name] for asked in columns if asked.name in found}
