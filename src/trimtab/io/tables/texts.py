"""Names and categories."""

from collections.abc import Sequence

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import MISSING, MISSING_UNLESS_NAME, Column, Piece
from trimtab.io.tables.names import fold, listing, suggest


def as_text(name: str, kind: pl.DataType) -> pl.Expr:
    """A column as String. pandas stores 7 as 7.0 where the column has a gap."""
    if kind.is_float():
        return pl.col(name).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return pl.col(name).cast(pl.String)


def convert_text(piece: Piece, asked: Column) -> pl.Expr:
    """An expression for the column as String: as written but for spaces at its ends, or as `asked` lists it."""
    text = as_text(asked.name, piece.rows.collect_schema()[asked.name])
    written = piece.rows.select(text.drop_nulls().unique(maintain_order=True)).collect().to_series()
    meant = written.str.normalize("NFC").str.replace_all("\u00a0", " ").str.strip_chars().str.strip_chars("\0")
    if asked.values is None:
        meant = meant.set(meant.str.to_lowercase().is_in(MISSING), None)
    else:
        spellings = _spellings(asked.values)
        listed = []
        for raw, value in zip(written, meant, strict=True):
            listed.append(next((spellings[form] for form in _forms(value) if form in spellings), None))
            if listed[-1] is None and fold(value) not in MISSING_UNLESS_NAME:
                raise InputError(
                    f"{piece.first(text == raw, asked.name)} is not one of {listing(asked.values)}."
                    f"{suggest(value, asked.values)} Correct it, or list it in the spec."
                )
        meant = pl.Series(listed, dtype=pl.String)
    changed = written.ne_missing(meant)
    # An untouched column lets a filter on it skip whole blocks of a Parquet file.
    return text.replace(written.filter(changed), meant.filter(changed)) if changed.any() else text


def _forms(value: str) -> list[tuple[str, object]]:
    """What a value is matched by, strictest first."""
    forms: list[tuple[str, object]] = [("exact", value), ("folded", fold(value))]
    try:
        return [*forms, ("number", float(value.replace(",", ".")))]
    except ValueError:
        return forms


def _spellings(values: Sequence[str]) -> dict[tuple[str, object], str | None]:
    """The listed value that each form stands for, or None where it could be two."""
    spellings: dict[tuple[str, object], str | None] = {}
    for value in dict.fromkeys(values):
        for form in _forms(value.strip()):
            spellings[form] = None if form in spellings else value
    return spellings
