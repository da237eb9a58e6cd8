"""From what the user names to bytes and text: globs, gzip, zip and encodings."""

import glob
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from trimtab.errors import InputError
from trimtab.io.tables.limits import (
    ALWAYS_UNPACKED_BYTES,
    MAX_ARCHIVE_DEPTH,
    MAX_FILES,
    MAX_UNPACKED_BYTES,
    MAX_UNPACKED_RATIO,
)

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
_DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError)


def find_files(source: Paths) -> list[Path]:
    """The files that paths and globs name, each once, in the order given."""
    found: dict[Path, Path] = {}
    for each in [source] if isinstance(source, str | os.PathLike) else source:
        if not isinstance(each, str | os.PathLike):
            raise InputError(f"Expected the path of a file, or a Polars or pandas frame, not a {type(each).__name__}.")
        path = Path(each).expanduser()
        # Path.glob takes no absolute pattern.
        matches = [path] if os.path.lexists(path) else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise InputError(f"{each}: there is no such file. Check the path.")
        for match in matches:
            found.setdefault(match.resolve(), match)
    if not found:
        raise InputError("No file was given. Name at least one.")
    if len(found) > MAX_FILES:
        raise InputError(f"{len(found):,} files were given, and the limit is {MAX_FILES:,}. Join them into fewer.")
    return list(found.values())


def open_input(path: Path) -> IO[bytes]:
    """A user's file, open for reading."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        raise InputError(f"{path}: this is a folder. Name its files, as in '{path / '*.csv'}'.")
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: the file cannot be opened ({error.strerror}). Check the path.") from None


def unpack(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of a file, or of each file that it holds as gzip or zip. A workbook stays whole."""
    with open_input(path) as file:
        data = file.read()
    room = min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_RATIO * len(data)))
    too_large = InputError(
        f"{path}: it unpacks to more than {room:,} bytes, the limit for a file of its size. "
        "If it is sound, unpack it first or save it as Parquet."
    )

    def take(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise too_large

    try:
        yield from _unpack(str(path), data, take, MAX_ARCHIVE_DEPTH)
    except _DAMAGE as error:
        raise InputError(f"{path}: the archive is damaged, cut short or locked ({error}). Get it again.") from None


def _unpack(name: str, data: bytes, take: Callable[[int], None], depth: int) -> Iterator[tuple[str, bytes]]:
    if not data.startswith((_GZIP, ZIP)):
        yield name, data
    elif not depth:
        raise InputError(f"{name}: archives nest more than {MAX_ARCHIVE_DEPTH} deep. Unpack it first.")
    elif data.startswith(_GZIP):
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
            unpacked = io.BytesIO()
            while block := packed.read(1 << 24):
                take(unpacked.write(block))
        yield from _unpack(name, unpacked.getvalue(), take, depth - 1)
    else:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            take(sum(member.file_size for member in archive.infolist()))
            if "xl/workbook.xml" in archive.namelist():
                yield name, data
                return
            members = sorted(member for member in archive.namelist() if not _is_litter(member))
            if not 0 < len(members) <= MAX_FILES:
                raise InputError(f"{name}: the archive holds {len(members):,} files. Give one of 1 to {MAX_FILES:,}.")
            for member in members:
                with archive.open(member) as content:
                    data = content.read(archive.getinfo(member).file_size)
                yield from _unpack(f"{name} ({member})", data, take, depth - 1)


def to_utf8(data: bytes, name: str, encoding: str | None) -> bytes:
    """A text file as UTF-8, with no byte order mark and Unix line ends."""
    if not data.isascii():  # most large logs are ASCII, and then need no copy
        import charset_normalizer

        candidates = ["utf_8", "utf_16", encoding or "cp1252"]
        matches = charset_normalizer.from_bytes(data, cp_isolation=candidates, threshold=10)
        # Valid UTF-8 is no accident, even where another reading looks more like prose, or the spec names another.
        match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
        if match is None:
            raise InputError(
                f"{name}: this is not text in UTF-8, UTF-16 or {encoding or 'Windows-1252'}. "
                "Save it as UTF-8, or name its `encoding` in the spec."
            )
        data = str(match).removeprefix("\ufeff").encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _is_litter(member: str) -> bool:
    return member.endswith("/") or any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(member).parts)
