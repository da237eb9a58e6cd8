"""Excel workbooks: the sheet that has the columns."""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import fastexcel
import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.columns import FILE, ROW, Column, Piece, locate
from trimtab.io.tables.formats.layout import find_header, trim
from trimtab.io.tables.limits import MAX_SHEET_CELLS, MAX_TITLE_LINES
from trimtab.io.tables.names import quote

# The place of a cell that has content. One that only has a format closes itself.
_REFERENCE = re.compile(rb"""\br\s*=\s*["']([A-Za-z]+)([0-9]+)["'][^>/]*>""")
_DRIFT_MILLISECONDS = 10
_CODE = "^(0[0-9]|[0-9]+E[0-9]+$)"


@dataclass(frozen=True)
class Sheet:
    """A sheet whose header has been found."""

    name: str
    header: list[str]
    header_row: int
    texts: pl.DataFrame
    numbers: pl.DataFrame  # the same cells: as text, a number keeps only nine decimals
    notes: list[str]

    @classmethod
    def find(cls, name: str, data: bytes, columns: Sequence[Column]) -> "Sheet":
        try:
            _check_extent(name, data)
            book = fastexcel.read_excel(data)
            sheets = {title: _load(book, title, "string") for title in book.sheet_names}
            found = {
                title: find_header(cells.head(MAX_TITLE_LINES + 1).fill_null("").rows(), columns)
                for title, cells in sheets.items()
                if cells.width and cells.height
            }
            if not found:
                raise InputError(f"{name}: the workbook is empty. Export it again.")
            best = max(found, key=lambda title: found[title][1] if columns else sheets[title].height)
            numbers = _load(book, best, "float")
        except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{name}: the workbook is damaged ({cause}). Save it again.") from None
        at, named = found[best]
        notes = [
            f"{name}: sheet {quote(best)} was read. Sheet {quote(title)} has the columns too, and was not."
            for title in found
            if title != best and 0 < named == found[title][1]
        ]
        header = [cell or "" for cell in sheets[best].row(at)]
        return cls(f"{name}, sheet {quote(best)}", header, at + 1, sheets[best][at + 1 :], numbers[at + 1 :], notes)

    def piece(self, columns: Sequence[Column], decimal: str | None, left_out: Counter[str]) -> Piece:
        found = locate(self.header, columns, self.name)
        kinds = {each.name: each.kind for each in columns}
        names = {0: "\0first"} | {at: name for name, at in found.items()}
        cells = {}
        for at, name in sorted(names.items()):
            text, number = self.texts.to_series(at), self.numbers.to_series(at)
            plain = text.cast(pl.Float64, strict=False).is_not_null() & number.is_not_null()
            if kinds.get(name) == "number":
                # The exponent says that the point is a decimal one, whatever cells typed as text use.
                text = number.cast(pl.String).str.replace(r"^(-?[0-9]+\.[0-9]+)$", "${1}e0").zip_with(plain, text)
            elif kinds.get(name) == "auto" and (plain | text.is_null()).all() and not text.str.contains(_CODE).any():
                text = number
            elif kinds.get(name) == "auto":
                text = number.cast(pl.String).zip_with(plain & (number != number.round(9)), text)
            elif kinds.get(name) == "time":  # adding 1/48 of a day down a column drifts by milliseconds
                time = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
                minute = time.dt.round("1m")
                near = (time - minute).dt.total_milliseconds().abs().le(_DRIFT_MILLISECONDS).fill_null(False)
                text = minute.dt.to_string("%Y-%m-%d %H:%M").zip_with(near, text)
            cells[name] = text
        body = pl.DataFrame(cells).with_row_index(ROW, self.header_row + 1)
        body = trim(body, {name: self.header[at] for name, at in found.items()}, columns, left_out)
        return Piece(body.lazy().select(*found, ROW, pl.lit(self.name).alias(FILE)))


def _load(book: fastexcel.ExcelReader, title: str, dtypes: "fastexcel.DType") -> pl.DataFrame:
    return book.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtypes).to_polars()


def _check_extent(name: str, data: bytes) -> None:
    """A sheet is loaded as a full rectangle, so one far cell in a tiny file could take all memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        cells = 0
        for member in archive.namelist():
            if b"sheetData" not in (content := archive.read(member)):
                continue
            rows, letters = 0, b""
            for match in _REFERENCE.finditer(content):
                rows = max(rows, int(match[2][:12]))
                letters = max(letters, match[1].upper(), key=lambda each: (len(each), each))
            cells += rows * sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:6])))
            if cells > MAX_SHEET_CELLS:
                raise InputError(
                    f"{name}: its sheets span {cells:,} cells, out to column {letters[:6].decode()} and row {rows:,}, "
                    f"and the limit is {MAX_SHEET_CELLS:,}. Delete stray cells, or save the table as CSV."
                )
