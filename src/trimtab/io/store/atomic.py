"""Files and folders that appear whole or not at all."""

import ctypes
import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trimtab.errors import InputError

MANIFEST = ".trimtab.json"
_UNFINISHED = ".trimtab-unfinished-"
_ABANDONED_SECONDS = 24 * 3600

_inputs: set[str] = set()


def mark_as_input(path: str | os.PathLike[str]) -> None:
    """Note that this process reads `path`, so that `new_folder` does not clear it away with an earlier run."""
    _inputs.add(os.path.realpath(path))


@contextmanager
def new_file(path: str | os.PathLike[str], overwrite: bool = True) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once the block ends without an error."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file to write.")
    if not overwrite and target.exists():
        raise _exists(path)
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        yield target
        return
    target = target.resolve()
    temporary = _unfinished(target.parent, target.name)
    try:
        yield temporary
        _flush(temporary)
        if overwrite:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            temporary.replace(target)
        else:
            try:
                os.link(temporary, target)  # unlike a rename, it fails where another process was faster
            except FileExistsError:
                raise _exists(path) from None
        _flush(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(value: Any, path: str | os.PathLike[str]) -> None:
    """Write strict JSON, whole or not at all. NumPy values count as plain ones."""
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=lambda each: each.tolist())
    with new_file(path) as temporary:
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
def new_folder(path: str | os.PathLike[str], kind: str = "results") -> Iterator[Path]:
    """An empty folder to write to, whose files take the place of an earlier run's in `path` once the block ends.

    Only a run of the same `kind` is replaced. Files that the user put there or edited stay, as do inputs of this
    process; where the new run has a file of the same name as one of the user's, it is refused.
    """
    check_folder(path, kind)
    target = Path(path).resolve()
    movable = not target.exists() or _is_movable(target)
    staged = _unfinished(target.parent if movable else target, target.name)
    staged.mkdir()
    try:
        yield staged
        new = {name: _digest(staged / name) for name in _files(staged) if name != MANIFEST}
        for name in new:
            _flush(staged / name)
        check_folder(path, kind)
        old = _replaceable(target, new, Path(path))
        inputs = {name: old.pop(name) for name in old.keys() - new.keys() if str(target / name) in _inputs}
        _write_manifest(staged, kind, new | inputs)
        if not target.exists():
            staged.rename(target)
        elif not (movable and _swap(staged, target, old)):
            _write_manifest(target, kind, old, new | inputs)
            _replace_one_by_one(staged, target, old, new)
        _flush(target.parent if movable else target)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _replaceable(folder: Path, new: dict[str, str], shown: Path) -> dict[str, str]:
    """The files in `folder` that may go, with their digests."""
    written = _read_manifest(folder)[1]
    old = {}
    for name in sorted(written.keys() | new.keys()):
        file = folder / name
        if not os.path.lexists(file):
            continue
        digest = _digest(file) if file.is_file() and file.resolve() == file else ""
        if digest in written.get(name, ()) or digest == new.get(name):
            old[name] = digest
        elif name in new:
            raise InputError(
                f"{shown / name}: Trimtab did not write this file, or it was edited since, and it would be "
                "overwritten. Move it away, or name another folder."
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
    except (OSError, AttributeError, TypeError, NotImplementedError):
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
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return "", {}


def _write_manifest(folder: Path, kind: str, *runs: dict[str, str]) -> None:
    files = {name: [run[name] for run in runs if name in run] for name in sorted(set().union(*runs))}
    write_json({"version": 1, "kind": kind, "files": files}, folder / MANIFEST)


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _unfinished(folder: Path, name: str) -> Path:
    """A free hidden name in `folder`. What killed runs left there a day ago is cleared away."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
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


def _exists(path: str | os.PathLike[str]) -> InputError:
    return InputError(f"{path}: the file exists and is not overwritten. Name another, or delete it first.")
