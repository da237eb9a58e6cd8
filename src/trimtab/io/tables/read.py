"""The one reader: any table as people save it, as typed columns."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import FILE, ROW, Column, Piece, locate
from trimtab.io.tables.doubles import LATEST, settle_doubles
from trimtab.io.tables.limits import MAX_SPAN_YEARS
from trimtab.io.tables.names import fold, quote
from trimtab.io.tables.numbers import convert_numbers, holds_numbers
from trimtab.io.tables.sources import FRAME, open_all, reading
from trimtab.io.tables.spec import CommonSpec
from trimtab.io.tables.texts import convert_text
from trimtab.io.tables.times import convert_times

__all__ = ["Column", "NoRows", "Table", "find_time_of_day", "read_all", "read_header", "read_table", "scan_table"]


_HOUR = re.compile(
    r"(start|end|begin)?[ _]?(hour|hr|he|time|stunde|uhrzeit|heure|hora|ora)[ _]?(ending|beginning|of.?day)?"
)
_YEAR = 31_557_600_000_000  # microseconds
_MOST_STRAYS = 0.05  # of the rows
_GARBLED = re.compile("[\x80-\xff]{4}")  # another script, read as Windows-1252


class NoRows(InputError):
    """A table has its header and nothing else."""


@dataclass(frozen=True)
class Table[Frame: (pl.DataFrame, pl.LazyFrame)]:
    """Rows in their source's order. Columns are String, Float64 or Datetime("us", "UTC"), and missing is null."""

    frame: Frame  # the asked columns, but for optional ones that no file has
    left_out: dict[str, int]  # rows by reason
    notes: list[str]
    name: str  # of the source, for messages
    wall_clock: bool = False  # no time was written with an offset or a zone


def read_table(
    source: Any, columns: Sequence[Column], options: CommonSpec, key: Sequence[str] = (), name: str = FRAME
) -> Table[pl.DataFrame]:
    """Read `columns` from paths, a glob, or a Polars or pandas frame, which messages call `name`.

    With a `key`, each key has one row: exact duplicates and rows with no key are left out, rows that disagree are
    refused, and the two passes of the autumn hour are told apart. The caller applies `options.stamp`.
    """
    table = scan_table(source, columns, options, key, name)
    with reading(table.name):
        return Table(table.frame.collect(), table.left_out, table.notes, table.name, table.wall_clock)


def scan_table(
    source: Any, columns: Sequence[Column], options: CommonSpec, key: Sequence[str] = (), name: str = FRAME
) -> Table[pl.LazyFrame]:
    """Like `read_table`, but Parquet and Feather stay on disk: the checks read only text, time and key columns."""
    columns = list({each.name: each for each in columns}.values())
    left_out: Counter[str] = Counter()
    notes: list[str] = []
    pieces, names, stored = [], [], _with_time_of_day(columns, options)
    dates_only = None
    for opened in open_all(source, stored, options.encoding, name):
        pieces.append(opened.piece(stored, options.decimal, left_out))
        if stored != columns and options.time_of_day not in pieces[-1].rows.collect_schema():
            dates_only = opened.header, [Column(stored[-1].name, "text")], opened.name
        names.append(opened.name)
        notes += getattr(opened, "notes", [])
        del opened  # a text file's bytes
    name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
    with reading(name):
        pieces = _join_alike(pieces)
        columns = [_settle_kind(each, pieces, notes) for each in columns]
        rows, wall_clock = _convert(pieces, columns, options, key, left_out)
        columns = [each for each in columns if each.name in rows.collect_schema()]
        key = [each.name for each in columns if each.name in key]
        times = [each.name for each in columns if each.kind == "time"]
        time = next((each for each in times if each in key), None)
        rows = _drop_keyless(rows, key, left_out)
        if not rows.select(pl.len()).collect().item():
            why = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items() if reason != "empty" and count)
            if not why:
                raise NoRows(f"{name}: there are no rows below the header. Export it again.")
            raise InputError(f"{name}: every row was left out ({why}). Check the spec's columns.")
        for each in times:
            rows = _drop_strays(rows, each, left_out, notes)
        if key:
            try:
                rows = settle_doubles(rows, key, time, options.timezone, left_out)
            except InputError:
                if dates_only:
                    locate(*dates_only)  # refuses the file for its missing column, the likelier cause
                raise
        if time and options.timezone != "UTC":
            notes += _note_single_passes(rows, key, time, name)
    return Table(rows.select(pl.col(each.name) for each in columns), dict(+left_out), notes, name, wall_clock)


def read_header(source: Any, options: CommonSpec | None = None, columns: Sequence[Column] = ()) -> list[str]:
    """The column names of the first table of `source`. Any `columns` that are known help to find its header."""
    opened = next(open_all(source, columns, options.encoding if options else None))
    return list(dict.fromkeys(title.strip() for title in opened.header if title.strip()))


def find_time_of_day(frame: pl.DataFrame) -> tuple[str, str] | None:
    """In a frame from `read_all` whose times are only dates, the date's column and one that has the time of day."""
    times = [cells for cells in frame if cells.dtype == pl.Datetime and cells.dt.year().ge(1905).any()]
    if not times or any(cells.drop_nulls().unique().dt.time().n_unique() > 2 for cells in times):
        return None  # with daylight saving, midnight has two times in UTC
    date = max(times, key=lambda cells: cells.n_unique()).name
    for cells in frame.drop(date):
        named = _HOUR.fullmatch(fold(cells.name)) and cells.n_unique() > 1
        if named or (cells.dtype == pl.String and cells.count() and cells.str.contains("^[0-9]{1,2}:[0-9]{2}").all()):
            return date, cells.name
    return None


def read_all(source: Any, options: CommonSpec | None = None) -> Table[pl.DataFrame]:
    """Every named column, with no spec: as times or numbers where its cells are such, and otherwise as text."""
    options = options or CommonSpec()
    names = read_header(source, options)
    table = read_table(
        source, [Column(name, "text" if name == options.time_of_day else "auto") for name in names], options
    )
    frame = table.frame
    piece = Piece(frame.lazy().with_row_index(ROW, 1).with_columns(pl.lit(table.name).alias(FILE)))
    for cells in table.frame:
        if cells.count() and (cells.dtype == pl.String or re.search("time|date", cells.name, re.IGNORECASE)):
            try:
                [time] = convert_times([piece], cells.name, options)
                frame = frame.with_columns(time.earliest.alias(cells.name))
            except InputError as error:
                if "date_order" in str(error):
                    table.notes.append(str(error))
    if options.encoding is None and (garbled := [title for title in frame.columns if _GARBLED.search(title)]):
        table.notes.append(
            f"{table.name}: column {quote(garbled[0])} looks garbled. If so, name the file's encoding, such as gbk, "
            "shift_jis or cp1251, with --encoding or as `encoding` in the spec."
        )
    return replace(table, frame=frame)


def _with_time_of_day(columns: list[Column], options: CommonSpec) -> list[Column]:
    """It is optional, since a table that Trimtab wrote, or one of daily snapshots, has its times in one column."""
    name = options.time_of_day
    if name is None or all(each.kind != "time" for each in columns) or any(each.name == name for each in columns):
        return columns
    return [*columns, Column(name, "text", required=False)]


def _settle_kind(asked: Column, pieces: Sequence[Piece], notes: list[str]) -> Column:
    if asked.kind != "auto":
        return asked
    having = [piece for piece in pieces if asked.name in piece.rows.collect_schema()]
    return replace(asked, kind="number" if holds_numbers(having, asked.name, notes) else "text")


def _join_alike(pieces: Sequence[Piece]) -> list[Piece]:
    """One piece for each run of files that are written alike, so that a thousand files cost no more checks than one."""
    runs = itertools.groupby(pieces, lambda piece: (piece.separator, piece.rows.collect_schema()))
    return [Piece(pl.concat(piece.rows for piece in run), separator) for (separator, _), run in runs]


def _convert(
    pieces: Sequence[Piece], columns: Sequence[Column], options: CommonSpec, key: Sequence[str], left_out: Counter[str]
) -> tuple[pl.LazyFrame, bool]:
    held = [piece.rows.collect_schema() for piece in pieces]
    converted: list[list[pl.Expr]] = [[pl.col(FILE), pl.col(ROW)] for _ in pieces]
    skipped = [pl.lit(False)] * len(pieces)
    wall_clock = True
    for asked in columns:
        having = [at for at, schema in enumerate(held) if asked.name in schema]
        if asked.kind == "text":
            for at in having:
                converted[at].append(convert_text(pieces[at], asked))
        elif asked.kind == "time":
            times = convert_times([pieces[at] for at in having], asked.name, options)
            for at, time in zip(having, times, strict=True):
                converted[at].append(time.earliest.alias(asked.name))
                skipped[at] |= time.latest.is_not_null() & time.earliest.is_null()
                wall_clock &= time.wall_clock
                if asked.name in key and options.timezone != "UTC":
                    converted[at].append(time.latest.alias(LATEST))
    frames = []
    for at, piece in enumerate(pieces):
        numbers = [each.name for each in columns if each.kind == "number" and each.name in held[at]]
        rows = piece.rows
        if options.timezone != "UTC" and (count := rows.select(skipped[at].sum()).collect().item()):
            left_out[f"a time that daylight saving skips in {options.timezone}"] += count
            rows = rows.filter(~skipped[at])
        numeric = convert_numbers(piece, numbers, options.decimal)
        rows = rows.select(*converted[at], *numeric)
        frames.append(rows.collect().lazy() if piece.separator else rows)  # text is in memory: convert it only once
    return pl.concat(frames, how="diagonal"), wall_clock


def _drop_keyless(rows: pl.LazyFrame, key: Sequence[str], left_out: Counter[str]) -> pl.LazyFrame:
    for name in key:
        if count := rows.select(pl.col(name).null_count()).collect().item():
            left_out[f"no {quote(name)}"] += count
            rows = rows.filter(pl.col(name).is_not_null())
    return rows


def _drop_strays(rows: pl.LazyFrame, name: str, left_out: Counter[str], notes: list[str]) -> pl.LazyFrame:
    """A few dates that are decades from the rest, as from a clock that was reset, are left out. Many are refused."""
    time = pl.col(name).cast(pl.Int64)
    first, last = rows.select(first=time.min(), last=time.max()).collect().row(0)
    if first is None or (years := (last - first) / _YEAR) <= MAX_SPAN_YEARS:
        return rows
    middle = rows.select(time.quantile(0.5, "nearest").cast(pl.Int64)).collect().item()
    far = ((time - middle).abs() > MAX_SPAN_YEARS * _YEAR // 2).fill_null(False)
    count, total = rows.select(far.sum(), pl.len()).collect().row(0)
    shown = rows.filter(far).with_columns(pl.col(name).dt.to_string("%Y-%m-%d %H:%M"))
    place = Piece(shown).first(pl.lit(True), name)
    if count > _MOST_STRAYS * total:
        raise InputError(
            f"{place} makes the table span {years:,.0f} years, and the limit is {MAX_SPAN_YEARS}. "
            "Correct or remove the row."
        )
    left_out["a stray date"] += count
    notes.append(f"{place} is decades from the other times. Rows like it are left out: {count:,}.")
    return rows.filter(~far)


def _note_single_passes(rows: pl.LazyFrame, key: Sequence[str], time: str, name: str) -> list[str]:
    shifted = (
        rows.filter(pl.col(LATEST) != pl.col(time)).with_columns(pl.col(LATEST).alias(time)).select(*key).collect()
    )
    if shifted.is_empty():
        return []
    count = shifted.lazy().join(rows.select(*key), on=list(key), how="anti").select(pl.len()).collect()
    if not count.item():
        return []
    return [
        f"{name}: {count.item():,} of the times in the hour that daylight saving doubles appear once, "
        "and are taken as the first of the two. Write times with an offset to say otherwise."
    ]
