"""Objects of a whole fleet, cut down to some of its units."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from jaxtyping import Int

Units = slice | Int[np.ndarray, " some"]


def _map_arrays(function: Callable[..., np.ndarray], tree: Any, *others: Any) -> Any:
    if isinstance(tree, dict):
        return dict(zip(tree, _map_arrays(function, *([*each.values()] for each in (tree, *others))), strict=True))
    if isinstance(tree, list | tuple):
        items = [_map_arrays(function, *each) for each in zip(tree, *others, strict=True)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree, *others) if isinstance(tree, np.ndarray) else tree


def rows_of[Tree](tree: Tree, units: Units) -> Tree:
    """Of an array with a row for each unit, or of all those in nested lists, tuples and dictionaries."""
    return _map_arrays(lambda array: array[units], tree)


def join[Tree](parts: Sequence[Units], trees: Sequence[Tree]) -> Tree:
    """The rows of all parts, in the order of the units."""

    def whole(*arrays: np.ndarray) -> np.ndarray:
        result = np.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
        for units, rows in zip(parts, arrays, strict=True):
            result[units] = rows
        return result

    return trees[0] if len(parts) == 1 else _map_arrays(whole, *trees)


def cut[Whole](whole: Whole, units: Units, *names: str, **replaced: Any) -> Whole:
    """A copy, with only the rows of `units` in the attributes of these names."""
    part = copy(whole)
    vars(part).update({name: rows_of(getattr(whole, name), units) for name in names} | replaced)
    return part
