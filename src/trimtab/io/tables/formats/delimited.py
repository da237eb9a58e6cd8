"""CSV and its kin."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import FILE, ROW, Column, Piece, locate
from trimtab.io.tables.formats.layout import find_header, name_dates, trim
from trimtab.io.tables.limits import MAX_TITLE_LINES
from trimtab.io.tables.write import restore

_SEPARATORS = "\x1f\t;,|"  # between equals, the first; no text has \x1f, which stands for a file of one column
_POINT = re.compile(rb"\.(?<!\.[0-9][0-9]\.)[0-9]+(?![0-9.])")  # but not those of 31.01.2024
_LONGEST_LINE = 1_000_000
_WIDEST_SPLIT = 130_000  # the csv module refuses a longer cell
_FIRST, _EXTRA = "\0first", "\0extra"


@dataclass(frozen=True)
class Delimited:
    """A text file whose header has been found."""

    name: str
    header: list[str]
    separator: str
    header_row: int
    content: bytes  # the whole file, since cutting the titles off would copy it

    @classmethod
    def find(cls, name: str, content: bytes, columns: Sequence[Column]) -> Delimited:
        lines = (
            content[: 4 * _LONGEST_LINE].decode(errors="ignore").split("\n", MAX_TITLE_LINES + 1)[: MAX_TITLE_LINES + 1]
        )
        if not any(line.strip() for line in lines):
            raise InputError(f"{name}: the file is empty, or its first {MAX_TITLE_LINES} lines are. Export it again.")
        if "\0" in lines[0] or max(map(len, lines)) > _LONGEST_LINE:
            raise InputError(f"{name}: this is not a table. Give CSV, Parquet, Feather or xlsx.")
        separator, at = _find_layout([line[:_WIDEST_SPLIT] for line in lines], columns)
        sample = lines[at : at + 5]
        if re.search(f'{re.escape(separator)} +"[^"{separator}\n]', "\n".join(sample)):
            content = re.sub(f'{re.escape(separator)} +"'.encode(), f'{separator}"'.encode(), content)
        try:
            header = next(csv.reader([lines[at]], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            raise InputError(f"{name}: this is not a table. Give CSV, Parquet, Feather or xlsx.") from None
        header = name_dates(header, "".join(sample[1:]).partition(separator)[0].strip('" '), columns)
        return cls(name, restore(pl.Series(header, dtype=pl.String)).to_list(), separator, at + 1, content)

    def piece(self, columns: Sequence[Column], decimal: str | None, left_out: Counter[str]) -> Piece:
        found = locate(self.header, columns, self.name)
        comma = decimal == "," or (self.separator == ";" and not decimal and b"," in self.content)
        # With a decimal comma Polars would still take the point of 1.234 for a decimal one.
        mixed = comma and _POINT.search(self.content)
        numbers = {each.name for each in columns if each.kind == "number" and not mixed}
        try:
            body = self._parse(found, numbers, comma)
        except pl.exceptions.ComputeError:  # some number is not plain: read them as text, to be looked at closely
            try:
                body = self._parse(found, set(), comma=False)
            except pl.exceptions.ComputeError:
                raise self._bad_quote() from None
        ragged = body.filter(pl.col(_EXTRA).str.strip_chars() != "")
        if len(ragged):
            raise InputError(
                f"{self.name}, row {ragged[ROW][0]}: it has more cells than the header's {len(self.header)}. "
                f"Put quotes around any cell that holds {self.separator!r}."
            )
        last_row = self.header_row + len(body)
        body = trim(body.drop(_EXTRA), {name: self.header[at] for name, at in found.items()}, columns, left_out)
        if len(body) and body[ROW][-1] == last_row and self._is_cut_short():
            raise InputError(
                f"{self.name}, row {last_row}: the file ends in the middle of this row, as if cut short. "
                "Export it again, or end the row with a line break if it is whole."
            )
        if b"'" in self.content:
            body = body.with_columns(restore(each) for each in body if each.dtype == pl.String)
        return Piece(body.lazy().select(*found, ROW, pl.lit(self.name).alias(FILE)), self.separator)

    def _parse(self, found: dict[str, int], numbers: set[str], comma: bool) -> pl.DataFrame:
        # The first column is where a footer says what it is, and a cell past the last one shows a broken row.
        names = {0: _FIRST} | {at: name for name, at in found.items()} | {len(self.header): _EXTRA}
        schema = {f"c{at}": pl.Float64 if names.get(at) in numbers else pl.String for at in range(len(self.header) + 1)}
        rows = pl.scan_csv(
            self.content,
            skip_lines=self.header_row,
            raise_if_empty=False,
            has_header=False,
            separator=self.separator,
            schema=schema,
            decimal_comma=comma,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
        kept = (pl.col(f"c{at}").alias(name) for at, name in sorted(names.items()))
        return rows.select(kept).collect().with_row_index(ROW, self.header_row + 1)

    def _is_cut_short(self) -> bool:
        """A number that lost its last digits would otherwise pass for a unit's current setting."""
        last_line = self.content[self.content.rfind(b"\n") + 1 :]
        return bool(last_line) and last_line.count(self.separator.encode()) < sum(map(bool, self.header)) - 1

    def _bad_quote(self) -> InputError:
        separator = re.escape(self.separator).encode()
        sound = re.compile(rb'(?:(?:"(?:[^"]|"")*+"|[^"\n%b]*+)(?:%b|\n|\Z))*+' % (separator, separator))
        match = sound.match(self.content, len(self.content) - len(self.content.split(b"\n", self.header_row)[-1]))
        line = 1 + self.content.count(b"\n", 0, match.end() if match else 0)
        return InputError(
            f"{self.name}, line {line}: a quotation mark is not closed, or stands inside a cell. "
            "Put quotes around that cell, and double those inside it."
        )


def _find_layout(lines: Sequence[str], columns: Sequence[Column]) -> tuple[str, int]:
    """The separator and the header's line: the pair that names most of `columns`, and then has the most even rows."""
    fits = {}
    for separator in (each for each in _SEPARATORS if each == "\x1f" or any(each in line for line in lines)):
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
        at, named = find_header(rows, columns)
        fits[separator, at] = named, sum(len(row) == len(rows[at]) > 1 for row in rows[at : at + 5]), -at
    return max(fits, key=fits.__getitem__)
