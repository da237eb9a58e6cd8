"""Where the table is in a sheet or a text file: below its titles and above its footer."""

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl

from trimtab.io.tables.columns import ROW, Column
from trimtab.io.tables.names import squash
from trimtab.io.tables.stamps import looks_like_date, looks_like_time

_FOOTER_ROWS = 10
_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|sum|summe|gesamt|average|mean)\b", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[0-9.,]+(e[+-]?[0-9]+)?", re.IGNORECASE)
_REMARK = re.compile(r"#|```|\S+ .*[a-z]{4}|[a-z]{4}.* ", re.IGNORECASE)


def find_header(rows: Sequence[Sequence[str]], columns: Sequence[Column]) -> tuple[int, int]:
    """The position of the row that names most of `columns`, and how many it names.

    Where none names any, it is the first row that is as full as most. An index column may have no name.
    """
    wanted = {squash(each.name) for each in columns}
    named = [0] * len(rows)
    for position, row in enumerate(rows if wanted else []):
        named[position] = len(wanted.intersection(map(squash, row)))
        if named[position] == len(wanted):
            break
    if any(named):
        return named.index(max(named)), max(named)
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = statistics.median_low([count for count in filled if count] or [0])
    full = (at for at, row in enumerate(rows) if filled[at] and filled[at] + (not row[0].strip()) >= usual)
    return next(full, 0), 0


def name_dates(header: Sequence[str], first_cell: str, columns: Sequence[Column]) -> list[str]:
    """`header`, with dates in a first column that has no name, as pandas and R save an index, named as the time."""
    time = next((each.name for each in columns if each.kind == "time"), "time")
    unnamed = header and header[0].strip() in ("", "Unnamed: 0") and squash(time) not in map(squash, header)
    return [time, *header[1:]] if unnamed and looks_like_date(first_cell) else list(header)


def trim(
    body: pl.DataFrame, titles: Mapping[str, str], columns: Sequence[Column], left_out: Counter[str]
) -> pl.DataFrame:
    """`body` without empty rows, repeats of its header, whose `titles` are by column, and its footer."""
    strings = [name for name, kind in body.schema.items() if kind == pl.String]
    blank = [pl.col(name).is_null() for name in body.columns if name not in (ROW, *strings)]
    empty = _rows_where(body, blank + [pl.col(name).str.strip_chars().fill_null("") == "" for name in strings])
    repeated = empty.clear()
    if len(titles) > 1 and set(titles) <= set(strings):
        repeated = _rows_where(body, [pl.col(name).str.strip_chars() == titles[name].strip() for name in titles])
    if len(empty) or len(repeated):
        body = body.filter(~pl.col(ROW).is_in(pl.concat([empty, repeated]).implode()))
    if _is_row_of_units(body.head(2), columns):
        body, left_out["the columns' units"] = body.slice(1), left_out["the columns' units"] + 1
    footer = 0
    times = [each.name for each in columns if each.kind == "time" and each.name in titles]
    for row in reversed(body.tail(_FOOTER_ROWS).drop(ROW).rows(named=True)):
        if not _is_footer(row, times):
            break
        footer += 1
    left_out.update({"empty": len(empty), "a repeat of the header": len(repeated), "footer": footer})
    return body.head(len(body) - footer)


def _is_row_of_units(top: pl.DataFrame, columns: Sequence[Column]) -> bool:
    """Whether the first row has a word such as `dBm` above each number of the second, and no unit or time."""
    if len(top) < 2:
        return False
    first, second = (
        {name: str("" if cell is None else cell).strip() for name, cell in row.items()}
        for row in top.drop(ROW).rows(named=True)
    )
    keys = [each.name for each in columns if each.kind in ("text", "time") and each.name in first][:1]
    words = [cell for name, cell in first.items() if cell and _NUMBER.fullmatch(second[name])]
    return bool(words and keys) and not first[keys[0]] and not any(map(_NUMBER.fullmatch, first.values()))


def _rows_where(body: pl.DataFrame, conditions: Sequence[pl.Expr]) -> pl.Series:
    """One condition at a time: as a rule, the first leaves no row for the others to look at."""
    for condition in conditions:
        if (body := body.filter(condition)).is_empty():
            break
    return body[ROW]


def _is_footer(row: Mapping[str, object], times: Sequence[str]) -> bool:
    cells = {name: str(cell).strip() for name, cell in row.items() if cell is not None and str(cell).strip()}
    if any(looks_like_time(cells.get(name, "")) for name in times):
        return False
    first = next(iter(cells.values()), "")
    if times:
        return any(map(_TOTAL.match, cells.values())) or (len(cells) == 1 and bool(_REMARK.match(first)))
    # With no time to go by, a last row may as well be a unit called "Total Gas" or "Main Street".
    return bool(_TOTAL.fullmatch(first.rstrip(":"))) or first.startswith(("# ", "```"))
