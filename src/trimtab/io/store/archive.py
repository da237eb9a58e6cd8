"""Arrays with a description, in one checked safetensors file. Loading runs no code."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from trimtab.errors import InputError
from trimtab.io.store.atomic import FileKind, new_file

_HEADER, _CHECKSUM, _ARRAY = "trimtab.header", "trimtab.sha256", "array."

Contents = tuple[int, Any, dict[str, np.ndarray]]


def to_bytes(kind: str, version: int, meta: Any, arrays: Mapping[str, Any]) -> bytes:
    """The archive of `meta`, which JSON must be able to hold, and of numeric `arrays`."""
    header = json.dumps({"kind": kind, "version": version, "meta": meta}, default=lambda each: each.tolist())
    # safetensors writes an array's memory as it lies, whatever its strides.
    tensors = {_ARRAY + name: np.asarray(array, order="C") for name, array in arrays.items()}
    tensors[_HEADER] = np.frombuffer(header.encode(), np.uint8)
    tensors[_CHECKSUM] = np.frombuffer(_checksum(tensors), np.uint8)
    return safetensors.numpy.save(tensors)


def from_bytes(data: bytes, kind: str, newest_version: int, name: str = "the stored data") -> Contents:
    """The version, meta and arrays of an archive that messages call `name`."""
    foreign = InputError(f"{name}: this is not a Trimtab {kind}. Check the path.")
    damaged = InputError(f"{name}: the {kind} is damaged or cut short. Restore it from a copy, or make it again.")
    try:
        tensors = safetensors.numpy.load(data)
    except safetensors.SafetensorError, KeyError, ValueError, TypeError:
        ours = data[10:18].startswith((_ARRAY.encode(), b"trimtab."))  # how the first name in its index begins
        raise (damaged if ours else foreign) from None
    if _HEADER not in tensors and _CHECKSUM not in tensors:
        raise foreign
    if tensors.pop(_CHECKSUM, np.empty(0)).tobytes() != _checksum(tensors):
        raise damaged
    header = json.loads(tensors.pop(_HEADER).tobytes())
    if header["kind"] != kind:
        raise InputError(f"{name}: this is a Trimtab {header['kind']}, not a {kind}. Check the path.")
    if header["version"] > newest_version:
        raise InputError(
            f"{name}: the {kind} has format version {header['version']}, and this Trimtab reads up to "
            f"{newest_version}. Upgrade Trimtab."
        )
    return header["version"], header["meta"], {key.removeprefix(_ARRAY): tensors[key] for key in sorted(tensors)}


def save(path: str | os.PathLike[str], kind: str, version: int, meta: Any, arrays: Mapping[str, Any]) -> None:
    """Write an archive, whole or not at all. It replaces only one of the same `kind`."""
    data = to_bytes(kind, version, meta, arrays)
    with new_file(path, file_kind(kind)) as temporary:
        temporary.write_bytes(data)


def file_kind(kind: str) -> FileKind:
    """Archives of `kind`, of any version."""

    def matches(path: Path) -> bool:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                return json.loads(file.get_tensor(_HEADER).tobytes())["kind"] == kind
        except safetensors.SafetensorError:
            return False

    return FileKind(kind, matches)


def load(path: str | os.PathLike[str], kind: str, newest_version: int) -> Contents:
    """The version, meta and arrays of the archive at `path`."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: the {kind} cannot be opened ({error.strerror}). Check the path.") from None
    return from_bytes(data, kind, newest_version, str(path))


def _checksum(tensors: Mapping[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.digest()
