"""Files and folders that appear whole or not at all, and replace nothing but an earlier output of their kind."""

import ctypes
import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trimtab.errors import InputError

MANIFEST = ".trimtab.json"
_UNFINISHED = ".trimtab-unfinished-"
_ABANDONED_SECONDS = 24 * 3600
_PERMANENT = ("trial",)  # the only record of a draw by lot


@dataclass(frozen=True)
class FileKind:
    """A kind of output, told by a file's content, so that it holds for copied and renamed files too."""

    name: str  # completes "this is not an earlier ..."
    matches: Callable[[Path], bool]  # may simply fail on a foreign file


def check_file(path: str | os.PathLike[str], replaces: FileKind | None = None) -> None:
    """Refuse now, before long work or a first write of several, a file that `new_file` would refuse."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file to write.")
    if not target.is_file() or not target.stat().st_size:
        return
    if replaces is None:
        raise InputError(f"{path}: the file exists and is not overwritten. Name another, or delete it first.")
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if replaces.matches(target):
            return
    raise InputError(
        f"{path}: this is not an earlier {replaces.name}, and would be lost. Name another, or delete it first."
    )


@contextmanager
def new_file(path: str | os.PathLike[str], replaces: FileKind | None = None) -> Iterator[Path]:
    """A path to write to, which becomes `path` once the block ends without an error.

    A file that is there is refused, unless it is empty or of the kind that this one `replaces`.
    """
    check_file(path, replaces)
    target = Path(path)
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        yield target
        return
    target = target.resolve()
    temporary = _unfinished(target.parent, target.name)
    try:
        yield temporary
        _flush(temporary)
        try:
            os.link(temporary, target)  # unlike a rename, it fails where another process was faster
        except OSError:  # a file is there, or the disk has no hard links
            check_file(path, replaces)
            with suppress(OSError):
                shutil.copymode(target, temporary)
            temporary.replace(target)
        _flush(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(value: Any, path: str | os.PathLike[str], replaces: FileKind | None = None) -> None:
    """Write strict JSON, as `new_file` does. NumPy values count as plain ones."""
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=lambda each: each.tolist())
    with new_file(path, replaces) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def check_folder(path: str | os.PathLike[str], kind: str = "results") -> None:
    """Refuse now, before long work, a folder that `new_folder` would refuse for its kind."""
    target = Path(path)
    if target.exists() and not target.is_dir():
        raise InputError(f"{path}: this is a file. Name a folder to write to.")
    held, files = _read_manifest(target)
    if held != kind and any((target / name).exists() for name in files):
        raise InputError(
            f"{path}: the folder holds another command's output ({held}), which this one ({kind}) would destroy. "
            "Name another folder."
        )


@contextmanager
def new_folder(
    path: str | os.PathLike[str], kind: str = "results", sources: Mapping[str, str] | None = None
) -> Iterator[Path]:
    """An empty folder to write to, whose files take the place of an earlier run's in `path` once the block ends.

    Only a run of the same `kind` is replaced, and never a trial. Files that the user put there or edited stay; where
    the new run has a file of the same name as one of the user's, it is refused.

    `sources` has the name and `file_digest` of what the run was made from, such as a plan's model. A file of that name
    stays if it is that source. Any other would pass for it, and is treated as if the run wrote over it.
    """
    check_folder(path, kind)
    target = Path(path).resolve()
    movable = not target.exists() or _is_movable(target)
    staged = _unfinished(target.parent if movable else target, target.name)
    staged.mkdir()
    try:
        yield staged
        new = {name: file_digest(staged / name) for name in _files(staged) if name != MANIFEST}
        for name in new:
            _flush(staged / name)
        check_folder(path, kind)
        sources = {name: digest for name, digest in (sources or {}).items() if name not in new}
        old = _replaceable(target, new | sources, Path(path))
        if kind in _PERMANENT and any(new.get(name) != digest for name, digest in old.items()):
            raise InputError(
                f"{path}: the folder holds another {kind}, which may be running and is never replaced. "
                "Name another folder, or delete this one first."
            )
        kept = {name: old.pop(name) for name in sources if old.get(name) == sources[name]}
        _write_manifest(staged, kind, new | kept)
        if not target.exists():
            staged.rename(target)
        elif not (movable and _swap(staged, target, old)):
            _write_manifest(target, kind, old, new | kept)
            _replace_one_by_one(staged, target, old, new)
        _flush(target.parent if movable else target)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def file_digest(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _replaceable(folder: Path, new: dict[str, str], shown: Path) -> dict[str, str]:
    """The files in `folder` that may go, with their digests."""
    written = _read_manifest(folder)[1]
    old = {}
    for name in sorted(written.keys() | new.keys()):
        file = folder / name
        if not os.path.lexists(file):
            continue
        digest = file_digest(file) if file.is_file() and file.resolve() == file else "not a plain file"
        if digest in written.get(name, ()) or digest == new.get(name):
            old[name] = digest
        elif name in new:
            raise InputError(
                f"{shown / name}: the folder's last run did not write this file, or it was edited since, and it "
                "would be lost. Move it away, or name another folder."
            )
    return old


def _is_movable(folder: Path) -> bool:
    return not (Path.cwd().is_relative_to(folder) or os.path.ismount(folder)) and os.access(folder.parent, os.W_OK)


def _swap(staged: Path, target: Path, old: dict[str, str]) -> bool:
    """Exchange the two folders in one step, the user's files with them. False where that cannot be done."""
    ours = {Path(name).parts[0] for name in old} | {MANIFEST}
    theirs = [entry for entry in target.iterdir() if entry.name not in ours]
    inside = [f"{top}/{name}" for top in ours if (target / top).is_dir() for name in _files(target / top)]
    if any(entry.is_dir() for entry in theirs) or any(name not in old for name in inside):
        return False
    try:
        for entry in theirs:
            os.link(entry, staged / entry.name, follow_symlinks=False)
        shutil.copymode(target, staged)
        _flush(staged)
        here, exchange = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE
        return ctypes.CDLL(None).renameat2(here, bytes(staged), here, bytes(target), exchange) == 0
    except OSError, AttributeError, TypeError, NotImplementedError:
        return False


def _replace_one_by_one(staged: Path, target: Path, old: dict[str, str], new: dict[str, str]) -> None:
    """All old files go before the first new one comes, so a kill leaves part of one run and nothing of the other."""
    for name in old:
        (target / name).unlink()
    for name in new:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(target / name)
    (staged / MANIFEST).replace(target / MANIFEST)


def _read_manifest(folder: Path) -> tuple[str, dict[str, list[str]]]:
    """The kind of run in a folder and the digests of its files. With no sound manifest, all files are the user's."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return manifest["kind"], {
            name: list(digests) for name, digests in manifest["files"].items() if _is_inside(name)
        }
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return "", {}


def _write_manifest(folder: Path, kind: str, *runs: dict[str, str]) -> None:
    files = {name: [run[name] for run in runs if name in run] for name in sorted(set().union(*runs))}
    write_json({"version": 1, "kind": kind, "files": files}, folder / MANIFEST, FileKind("manifest", lambda path: True))


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _unfinished(folder: Path, name: str) -> Path:
    """A free hidden name in `folder`. What killed runs left there a day ago is cleared away."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError, NotADirectoryError:
        raise InputError(f"{folder}: a file is in the way of this folder. Name another place to write to.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder}: you may not write to this folder. Name another.")
    for left in folder.glob(_UNFINISHED + "*"):
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
                (shutil.rmtree if left.is_dir() else os.unlink)(left)
    return folder / f"{_UNFINISHED}{secrets.token_hex(6)}-{name[-40:]}"


def _flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
