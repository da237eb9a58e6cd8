"""Numbers, with a decimal point or comma and with their thousands grouped."""

from collections.abc import Sequence

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import MISSING_UNLESS_NAME, Piece
from trimtab.io.tables.names import quote

_STYLE = r"^[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{group} '’][0-9]{{3}})+)({mark}[0-9]*)?|{mark}[0-9]+)(e[+-]?[0-9]+)?$"
_STYLES = {".": _STYLE.format(mark=r"\.", group=","), ",": _STYLE.format(mark=",", group=".")}
_TEXT = (pl.String, pl.Categorical, pl.Enum)
_ERRORS = ("#value!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!", "#field!", "#blocked!", "#busy!")
_NO_NUMBER = (*MISSING_UNLESS_NAME, "-", *_ERRORS, "inf", "-inf", "+inf", "infinity", "-infinity")


def convert_numbers(piece: Piece, names: Sequence[str], decimal: str | None) -> list[pl.Expr]:
    """An expression for each column as Float64, with null for what is missing or not finite."""
    schema = piece.rows.collect_schema()
    for name in names:
        if schema[name].is_temporal():
            raise InputError(f"{piece.first(pl.col(name).is_not_null(), name)} is a time, not a number. Correct it.")
    texts = [name for name in names if schema[name] in _TEXT]
    plain = not texts or (decimal != "," and _are_plain(piece, texts))
    marks = {} if plain else _decimal_marks(piece, texts, decimal)
    converted = []
    for name in names:
        if name in marks:
            digits = _clean(name).str.replace_all("[, '’]" if marks[name] == "." else "[. '’]", "")
            number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            number = pl.coalesce(_with_exponent(_clean(name)), number)
        elif name in texts:
            number = _plain(name)
        else:
            number = pl.col(name).cast(pl.Float64)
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
    values = pl.concat(piece.rows.select(pl.col(name).cast(pl.String)) for piece in texts).unique().collect()
    if values[name].str.contains("^(0[0-9]|[0-9]+E[0-9]+$)").any():
        return False
    odd = values.filter(_plain(name).is_null()).filter(~_clean(name).is_in(_NO_NUMBER))
    words = odd.filter(~_fits(name, ".") & ~_fits(name, ","))[name].sort()
    numbers = values.select(_plain(name).is_finite().sum()).item() + len(odd) - len(words)
    if len(words) <= numbers / 10:  # a slip among many numbers is to be corrected, not made a category
        return True
    if len(words) <= numbers or words.str.contains(r"^\s*[+-]?[0-9.,]+\s*[^0-9]{1,4}$").all():  # such as "30 m"
        notes.append(f"Column {quote(name)} is read as categories, because {quote(words[0])} is not a number.")
    return False


def _plain(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.String).cast(pl.Float64, strict=False)


def _are_plain(piece: Piece, names: Sequence[str]) -> bool:
    """Whether every cell is a number as programs write it, or missing."""
    odd = [pl.col(name).cast(pl.String).filter(_plain(name).is_null()).unique() for name in names]
    return all(
        piece.rows.select(each.str.strip_chars().str.to_lowercase().is_in(_NO_NUMBER).all() for each in odd)
        .collect()
        .row(0)
    )


def _clean(name: str) -> pl.Expr:
    text = pl.col(name).cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return text.str.replace_many(["\u2212", "true", "false"], ["-", "1", "0"])


def _with_exponent(text: pl.Expr) -> pl.Expr:
    """Before an exponent a point is a decimal one, whatever other cells use."""
    return pl.when(text.str.contains("e", literal=True)).then(text.cast(pl.Float64, strict=False))


def _fits(name: str, mark: str) -> pl.Expr:
    return _clean(name).str.contains(_STYLES[mark])


def _look_at(piece: Piece, name: str) -> dict[str, bool]:
    """Whether a column has cells that need each decimal mark, and cells that either mark could read."""
    text = pl.col("text")
    cleaned = piece.rows.select(name).unique().select(text=_clean(name))
    styled = cleaned.filter(~text.is_in(_NO_NUMBER), _with_exponent(text).is_null()).with_columns(
        point=text.str.contains(_STYLES["."]), comma=text.str.contains(_STYLES[","])
    )
    point, comma = pl.col("point"), pl.col("comma")
    evidence = styled.select(
        (point & ~comma).any().alias("."),
        (comma & ~point).any().alias(","),
        neither=(~point & ~comma).any(),
        unclear_comma=(point & comma & text.str.contains(",", literal=True)).any(),
        unclear_point=(point & comma & text.str.contains(".", literal=True)).any(),
    )
    found = evidence.collect().row(0, named=True)
    if found["neither"]:
        bad = ~_fits(name, ".") & ~_fits(name, ",") & ~_clean(name).is_in(_NO_NUMBER)
        raise InputError(f"{piece.first(bad, name)} is not a number. Correct it, or leave the cell empty.")
    return found


def _decimal_marks(piece: Piece, names: Sequence[str], decimal: str | None) -> dict[str, str]:
    """Each column's decimal mark. A value such as 1,234 follows the spec, else its column, else the other columns."""
    seen = {name: _look_at(piece, name) for name in names}
    in_file = [mark for mark in _STYLES if any(found[mark] for found in seen.values())]
    marks = {}
    for name, found in seen.items():
        own = [mark for mark in _STYLES if found[mark]]
        if len(own) == 2:
            where = _fits(name, ",") & ~_fits(name, ".")
            raise InputError(f"{piece.first(where, name)} has the decimal mark ',', unlike other rows. Use one mark.")
        if decimal and own and own != [decimal] and (found["unclear_comma"] or found["unclear_point"]):
            where = ~_fits(name, decimal) & _fits(name, own[0]) & _with_exponent(_clean(name)).is_null()
            raise InputError(
                f"{piece.first(where, name)} has the decimal mark {own[0]!r}, but the spec's `decimal` is {decimal!r}, "
                "and other rows can be read either way. Correct the one or the other."
            )
        if own:  # with the spec's other mark, every cell still has one reading only
            marks[name] = own[0]
        elif decimal or len(in_file) == 1:
            marks[name] = decimal or in_file[0]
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
