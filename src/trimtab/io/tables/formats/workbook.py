"""Excel workbooks: the sheet that has the columns, as Excel shows it."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import polars as pl
from defusedxml import DefusedXmlException

from trimtab.errors import InputError
from trimtab.io.tables.columns import FILE, ROW, Column, Piece, locate
from trimtab.io.tables.formats.layout import find_header, name_dates, trim
from trimtab.io.tables.formats.xlsx import Markup, pad, read_markup, readable
from trimtab.io.tables.limits import MAX_TITLE_LINES
from trimtab.io.tables.names import quote

_DRIFT_MILLISECONDS = 10
_DAYS_TO_1904 = 1462
_DAMAGE = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ParseError,
    DefusedXmlException,
    KeyError,
    StopIteration,
)


@dataclass(frozen=True)
class Sheet:
    """A sheet whose header has been found."""

    name: str
    header: list[str]
    header_row: int
    texts: pl.DataFrame
    numbers: pl.DataFrame  # of the cells that hold numbers: as text, they keep only nine decimals
    first_column: int  # empty ones before it are not loaded
    markup: Markup
    notes: list[str]

    @classmethod
    def find(cls, name: str, data: bytes, columns: Sequence[Column]) -> Sheet:
        try:
            book = fastexcel.read_excel(readable(name, data))
            sheets = {title: _load(book, title, "string").to_polars() for title in book.sheet_names}
            found = {
                title: find_header(cells.head(MAX_TITLE_LINES + 1).fill_null("").rows(), columns)
                for title, cells in sheets.items()
                if cells.width and cells.height
            }
            if not found:
                raise InputError(f"{name}: the workbook is empty. Export it again.")
            best = max(found, key=lambda title: found[title][1] if columns else sheets[title].height)
            floats, markup = _load(book, best, "float"), read_markup(data, best)
            numbers = floats.to_polars()
            if any((cells.str.contains("^[1-9][0-9]{0,2}[.][0-9]{3}$")).any() for cells in sheets[best]):
                # Text such as 1.234 may be thousands. It loads as a float too, but unlike a number not as a boolean.
                typed = _load(book, best, "boolean").to_polars()
                numbers = numbers.select(
                    pl.when(cells.is_not_null()).then(cells.name).alias(cells.name) for cells in typed
                )
        except _DAMAGE as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{name}: the workbook is damaged ({cause}). Save it again.") from None
        at, named = found[best]
        notes = [
            f"{name}: sheet {quote(best)} was read. Sheet {quote(title)} has the columns too, and was not."
            for title in found
            if title != best and 0 < named == found[title][1]
        ]
        texts = sheets[best][at + 1 :]
        header = name_dates(
            [cell or "" for cell in sheets[best].row(at)], next(iter(texts.to_series()), None) or "", columns
        )
        first = floats.selected_columns[0].absolute_index
        return cls(f"{name}, sheet {quote(best)}", header, at + 1, texts, numbers[at + 1 :], first, markup, notes)

    def piece(self, columns: Sequence[Column], decimal: str | None, left_out: Counter[str]) -> Piece:
        found = locate(self.header, columns, self.name)
        kinds = {each.name: each.kind for each in columns}
        names = {0: "\0first"} | {at: name for name, at in found.items()}
        cells = {name: self._unmerge(self._cells(at, kinds.get(name)), at) for at, name in sorted(names.items())}
        body = pl.DataFrame(cells).with_row_index(ROW, self.header_row + 1)
        body = trim(body, {name: self.header[at] for name, at in found.items()}, columns, left_out)
        return Piece(body.lazy().select(*found, ROW, pl.lit(self.name).alias(FILE)))

    def _cells(self, at: int, kind: str | None) -> pl.Series:
        text, number = self.texts.to_series(at), self.numbers.to_series(at)
        plain = text.cast(pl.Float64, strict=False).is_not_null() & number.is_not_null()
        if kind == "time":
            if self.markup.is_1904:
                text = (number + _DAYS_TO_1904).cast(pl.String).zip_with(plain & (number < 80_000), text)
            time = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
            minute = time.dt.round("1m")  # adding 1/48 of a day down a column drifts by milliseconds
            near = (time - minute).dt.total_milliseconds().abs().le(_DRIFT_MILLISECONDS).fill_null(False)
            return minute.dt.to_string("%Y-%m-%d %H:%M").zip_with(near, text)
        if kind == "number":
            # The exponent says that the point is a decimal one, whatever cells typed as text use.
            return number.cast(pl.String).str.replace(r"^(-?[0-9]+\.[0-9]+)$", "${1}e0").zip_with(plain, text)
        if kind == "auto":
            if (plain | text.is_null()).all() and not text.str.contains("^(0[0-9]|[0-9]+E[0-9]+$)").any():
                return number
            return number.cast(pl.String).zip_with(plain & (number != number.round(9)), text)
        if codes := self.markup.paddings.get(self.first_column + at):
            rows = enumerate(text, self.header_row + 1)
            shown = [pad(cell, codes[row]) if row in codes and (cell or "").isdigit() else cell for row, cell in rows]
            return pl.Series(shown, dtype=pl.String)
        return text

    def _unmerge(self, cells: pl.Series, at: int) -> pl.Series:
        """Every row of a merged cell has its value."""
        source = np.arange(len(cells))
        for column, first, last in self.markup.merges:
            if column == self.first_column + at and first > self.header_row:
                source[first - self.header_row - 1 : last - self.header_row] = first - self.header_row - 1
        return cells.gather(source)


def _load(book: fastexcel.ExcelReader, title: str, dtypes: fastexcel.DType) -> fastexcel.ExcelSheet:
    return book.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtypes)
