"""What a workbook's XML says about its cells, and fastexcel does not: their extent, merges, formats and epoch."""

import io
import re
import zipfile
from dataclasses import dataclass

from defusedxml.ElementTree import fromstring

from trimtab.errors import InputError
from trimtab.io.tables.limits import MAX_SHEET_CELLS

# The place of a cell that has content. One that only has a format closes itself.
_REFERENCE = re.compile(rb"""\br\s*=\s*["']([A-Za-z]+)([0-9]+)["'][^>/]*>""")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)([0-9]+):[A-Z]+([0-9]+)"')
_NEW_ERROR = re.compile(rb">#(?:SPILL!|CALC!|FIELD!|BLOCKED!|CONNECT!|BUSY!|UNKNOWN!|PYTHON!)<")
_PADDING = re.compile(r'(?:0|"[^"0]*"|\\[^0]|-)+')  # a format such as 000 or "C"0000


@dataclass(frozen=True)
class Markup:
    """Of one sheet. Rows count from 1 and columns from 0."""

    merges: list[tuple[int, int, int]]  # column, first row, last row
    paddings: dict[int, dict[int, str]]  # by column and row: a format with 0 for each digit
    is_1904: bool  # days are counted from 1904


def readable(name: str, data: bytes) -> bytes:
    """The workbook as fastexcel can load it, which knows only the older error values.

    A sheet is loaded as a full rectangle, so one far cell in a tiny file could take all memory. That is refused.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    cells = 0
    for content in (each for each in members.values() if b"sheetData" in each):
        rows, letters = 0, b""
        for match in _REFERENCE.finditer(content):
            rows = max(rows, int(match[2][:12]))
            letters = max(letters, match[1].upper(), key=lambda each: (len(each), each))
        cells += rows * (_column(letters) + 1)
        if cells > MAX_SHEET_CELLS:
            raise InputError(
                f"{name}: its sheets span {cells:,} cells, out to column {letters[:6].decode()} and row {rows:,}, "
                f"and the limit is {MAX_SHEET_CELLS:,}. Delete stray cells, or save the table as CSV."
            )
    if not any(map(_NEW_ERROR.search, members.values())):
        return data
    with zipfile.ZipFile(mended := io.BytesIO(), "w") as archive:
        for member, content in members.items():
            archive.writestr(member, _NEW_ERROR.sub(b">#N/A<", content))
    return mended.getvalue()


def read_markup(data: bytes, title: str) -> Markup:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        book, links = (fromstring(archive.read(f"xl/{each}")) for each in ("workbook.xml", "_rels/workbook.xml.rels"))
        sheet = next(each for each in book.iterfind("{*}sheets/{*}sheet") if each.get("name") == title)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        content = archive.read(target[1:] if target.startswith("/") else "xl/" + target.removeprefix("xl/"))
        styles = fromstring(archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else "<none/>")
    codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    paddings: dict[int, dict[int, str]] = {}
    for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        if _PADDING.fullmatch(code := codes.get(style.get("numFmtId"), "")) and "0" in code and code != "0":
            cell = rb'c (?=[^>]*\bs="%d")[^>]*?\br="([A-Z]+)([0-9]+)"' % number
            for letters, row in re.findall(cell, content):
                paddings.setdefault(_column(letters), {})[int(row)] = re.sub(r'["\\]', "", code)
    merges = [(_column(letters), int(first), int(last)) for letters, first, last in _MERGE.findall(content)]
    return Markup(
        merges, paddings, any(each.get("date1904") in ("1", "true") for each in book.iterfind("{*}workbookPr"))
    )


def pad(digits: str, code: str) -> str:
    """A whole number as a format of `Markup.paddings` shows it."""
    first, *rest = code.split("0")
    digits = digits.zfill(len(rest))
    extra = len(digits) - len(rest)
    return first + digits[:extra] + "".join(map(str.__add__, digits[extra:], rest, strict=True))


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:6]))) - 1
