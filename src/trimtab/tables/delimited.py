"""CSV and its kin."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from trimtab.errors import InputError
from trimtab.tables.columns import FILE, MISSING_UNLESS_NAME, ROW, Column, Piece, column, locate
from trimtab.tables.layout import find_header, trim
from trimtab.tables.limits import MAX_TITLE_LINES
from trimtab.tables.write import restore

_SEPARATORS = ",;\t|"
_CELL = re.compile(r' *(?:"((?:[^"]|"")*)"|([^,;\t|]*))(?:[,;\t|]|$)')
_LONGEST_LINE = 1_000_000
_FIRST, _EXTRA = "\0first", "\0extra"


@dataclass(frozen=True)
class Delimited:
    """A text file whose header has been found."""

    name: str
    header: list[str]
    separator: str
    header_row: int
    body: bytes

    @classmethod
    def find(cls, name: str, text: str, columns: Sequence[Column]) -> "Delimited":
        import clevercsv

        lines = text[: 4 * _LONGEST_LINE].split("\n", MAX_TITLE_LINES + 1)[: MAX_TITLE_LINES + 1]
        if not any(line.strip() for line in lines):
            raise InputError(f"{name}: the file is empty, or its first {MAX_TITLE_LINES} lines are. Export it again.")
        if "\0" in lines[0] or max(map(len, lines)) > _LONGEST_LINE:
            raise InputError(f"{name}: this is not a table. Give CSV, Parquet, Feather or xlsx.")
        at, _ = find_header([[quoted or bare for quoted, bare in _CELL.findall(line)] for line in lines], columns)
        candidates = [each for each in _SEPARATORS if each in lines[at]]
        sample = "\n".join(line[:5000] for line in lines[at : at + 5])
        dialect = clevercsv.Detector().detect(sample, delimiters=candidates) if len(candidates) > 1 else None
        separator = (dialect and dialect.delimiter) or max(candidates or ["\x1f"], key=lines[at].count)
        body = text[sum(len(line) + 1 for line in lines[: at + 1]) :].encode()
        if re.search(f'{re.escape(separator)} +"[^"{separator}\n]', sample):
            body = re.sub(f'{re.escape(separator)} +"'.encode(), f'{separator}"'.encode(), body)
        try:
            header = next(csv.reader([lines[at]], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            raise InputError(f"{name}: this is not a table. Give CSV, Parquet, Feather or xlsx.") from None
        return cls(name, restore(pl.Series(header, dtype=pl.String)).to_list(), separator, at + 1, body)

    def piece(self, columns: Sequence[Column], decimal: str | None, left_out: Counter[str]) -> Piece:
        found = locate(self.header, columns, self.name)
        numbers = {each.name for each in columns if each.kind == "number" and decimal != ","}
        try:
            body = self._parse(found, numbers)
        except pl.exceptions.ComputeError:  # some number is not plain: read it as text, to be looked at closely
            try:
                body = self._parse(found, set())
            except pl.exceptions.ComputeError:
                raise self._bad_quote() from None
        ragged = body.filter(pl.col(_EXTRA).str.strip_chars() != "")
        if len(ragged):
            raise InputError(
                f"{self.name}, row {ragged[ROW][0]}: it has more cells than the header's {len(self.header)}. "
                f"Put quotes around any cell that holds {self.separator!r}."
            )
        body = trim(body.drop(_EXTRA), {name: self.header[at] for name, at in found.items()}, columns, left_out)
        if b"'" in self.body:
            body = body.with_columns(restore(each) for each in body if each.dtype == pl.String)
        return Piece(body.lazy().select(*map(column, found), ROW, pl.lit(self.name).alias(FILE)), self.separator)

    def _parse(self, found: dict[str, int], numbers: set[str]) -> pl.DataFrame:
        # The first column is where a footer says what it is, and a cell past the last one shows a broken row.
        names = {0: _FIRST} | {at: name for name, at in found.items()} | {len(self.header): _EXTRA}
        schema = {f"c{at}": pl.Float64 if names.get(at) in numbers else pl.String for at in range(len(self.header) + 1)}
        spellings = [spell(word) for word in MISSING_UNLESS_NAME[1:] for spell in (str.upper, str.title)]
        null = next(
            (word for word in spellings if numbers and f"{self.separator}{word}".encode() in self.body[:65536]), ""
        )
        rows = pl.scan_csv(
            self.body or b"\n",
            has_header=False,
            separator=self.separator,
            schema=schema,
            null_values={name: null for name, kind in schema.items() if kind == pl.Float64} if null else None,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
        kept = (pl.col(f"c{at}").alias(name) for at, name in sorted(names.items()))
        return rows.select(kept).collect().with_row_index(ROW, self.header_row + 1)

    def _bad_quote(self) -> InputError:
        separator = re.escape(self.separator).encode()
        sound = re.compile(rb'(?:(?:"(?:[^"]|"")*+"|[^"\n%b]*+)(?:%b|\n|\Z))*+' % (separator, separator))
        match = sound.match(self.body)
        line = self.header_row + 1 + self.body.count(b"\n", 0, match.end() if match else 0)
        return InputError(
            f"{self.name}, line {line}: a quotation mark is not closed, or stands inside a cell. "
            "Put quotes around that cell, and double those inside it."
        )
