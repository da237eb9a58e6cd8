"""Numbers, with a decimal point or comma and with their thousands grouped."""

from collections.abc import Sequence

import polars as pl

from trimtab.errors import InputError
from trimtab.tables.columns import MISSING_UNLESS_NAME, Piece, column
from trimtab.tables.names import quote

_STYLE = r"^[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{group} '’][0-9]{{3}})+)({mark}[0-9]*)?|{mark}[0-9]+)(e[+-]?[0-9]+)?$"
_STYLES = {".": _STYLE.format(mark=r"\.", group=","), ",": _STYLE.format(mark=",", group=".")}
_TEXT = (pl.String, pl.Categorical, pl.Enum)
_NO_NUMBER = (*MISSING_UNLESS_NAME, "-", "#value!", "#num!", "#ref!", "inf", "-inf", "+inf", "infinity", "-infinity")


def convert_numbers(piece: Piece, names: Sequence[str], decimal: str | None) -> list[pl.Expr]:
    """An expression for each column as Float64, with null for what is missing or not finite."""
    schema = piece.rows.collect_schema()
    for name in names:
        if schema[name].is_temporal():
            raise InputError(f"{piece.first(column(name).is_not_null(), name)} is a time, not a number. Correct it.")
    texts = [name for name in names if schema[name] in _TEXT]
    marks = _decimal_marks(piece, texts, decimal) if texts else {}
    converted = []
    for name in names:
        if name in marks:
            digits = _clean(name).str.replace_all("[, '’]" if marks[name] == "." else "[. '’]", "")
            number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        elif schema[name] == pl.Float32:  # 0.1 must not become 0.10000000149, which no knob lists
            number = column(name).cast(pl.Float64).round_sig_figs(7)
        else:
            number = column(name).cast(pl.Float64)
        converted.append(pl.when(number.is_finite()).then(number).alias(name))
    return converted


def holds_numbers(pieces: Sequence[Piece], name: str, notes: list[str]) -> bool:
    """Whether a column of no stated kind is one of numbers. Codes such as 007 are not."""
    kinds = [piece.rows.collect_schema()[name] for piece in pieces]
    if any(kind.is_temporal() for kind in kinds):
        return False
    texts = [piece for piece, kind in zip(pieces, kinds, strict=True) if kind in _TEXT]
    if not texts:
        return True
    distinct = pl.concat(piece.rows.select(column(name).cast(pl.String).unique()) for piece in texts).unique()
    values = distinct.filter(~_clean(name).is_in(_NO_NUMBER)).collect()
    fitting = values.select(_fits(name, ".") | _fits(name, ",")).to_series()
    if values[name].str.contains("^(0[0-9]|[0-9]+E[0-9]+$)").any():
        return False
    words = values[name].filter(~fitting).sort()
    if 0 < len(words) <= fitting.sum() / 10:  # a slip among many numbers is to be corrected, not made a category
        return True
    if 0 < len(words) <= fitting.sum():
        notes.append(f"Column {quote(name)} is read as categories, because {quote(words[0])} is not a number.")
    return words.is_empty()


def _clean(name: str) -> pl.Expr:
    text = column(name).cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return text.str.replace_many(["\u2212", "true", "false"], ["-", "1", "0"])


def _fits(name: str, mark: str) -> pl.Expr:
    return _clean(name).str.contains(_STYLES[mark])


def _decimal_marks(piece: Piece, names: Sequence[str], decimal: str | None) -> dict[str, str]:
    """Each column's decimal mark. A value such as 1,234 follows its column, or else the other columns."""
    seen = {}
    for name in names:
        text = pl.col("text")
        point, comma = text.str.contains(_STYLES["."]), text.str.contains(_STYLES[","])
        cleaned = piece.rows.select(text=_clean(name)).filter(~text.is_in(_NO_NUMBER))
        evidence = cleaned.select(
            (point & ~comma).any().alias("."),
            (comma & ~point).any().alias(","),
            neither=(~point & ~comma).any(),
            unclear_comma=(point & comma & text.str.contains(",", literal=True)).any(),
            unclear_point=(point & comma & text.str.contains(".", literal=True)).any(),
        )
        seen[name] = evidence.collect().row(0, named=True)
        if seen[name]["neither"]:
            bad = ~_fits(name, ".") & ~_fits(name, ",") & ~_clean(name).is_in(_NO_NUMBER)
            raise InputError(f"{piece.first(bad, name)} is not a number. Correct it, or leave the cell empty.")
    in_file = [mark for mark in _STYLES if any(found[mark] for found in seen.values())]
    marks = {}
    for name, found in seen.items():
        own = [mark for mark in _STYLES if found[mark]]
        if decimal or len(own) == 2:
            marks[name] = decimal or "."
            if found[other := "," if marks[name] == "." else "."]:
                rule = "the spec's `decimal`" if decimal else "other rows"
                raise InputError(
                    f"{piece.first(_fits(name, other) & ~_fits(name, marks[name]), name)} has the decimal mark "
                    f"{quote(other)}, unlike {rule}. Use one mark throughout."
                )
        elif own or len(in_file) == 1:
            marks[name] = (own or in_file)[0]
        elif not found["unclear_comma"]:
            marks[name] = "."
        elif piece.separator == ";" and not in_file and not found["unclear_point"]:
            marks[name] = ","
        else:
            raise InputError(
                f"{piece.first(_clean(name).str.contains(','), name)} may have a decimal comma or a thousands comma. "
                'Set decimal = "," or decimal = "." in the spec.'
            )
    return marks
