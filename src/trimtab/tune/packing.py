"""Nested records to JSON values and named arrays, and back by their type hints. No name in a file picks a class."""

from dataclasses import is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np


def _is_record(kind: Any) -> bool:
    """A dataclass or a named tuple."""
    return isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "_fields"))


def pack(value: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path}
    if _is_record(type(value)):
        return {name: pack(getattr(value, name), arrays, f"{path}/{name}") for name in get_type_hints(type(value))}
    if isinstance(value, dict):
        return {name: pack(item, arrays, f"{path}/{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [pack(item, arrays, f"{path}/{index}") for index, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def unpack(kind: Any, packed: Any, arrays: dict[str, np.ndarray]) -> Any:
    if packed is None or get_origin(kind) is dict:
        return packed
    if isinstance(kind, UnionType):
        return unpack(get_args(kind)[0], packed, arrays)
    if _is_record(kind):
        return kind(**{name: unpack(hint, packed[name], arrays) for name, hint in get_type_hints(kind).items()})
    if get_origin(kind) is list:
        return [unpack(get_args(kind)[0], item, arrays) for item in packed]
    return arrays[packed["array"]] if isinstance(packed, dict) else packed
