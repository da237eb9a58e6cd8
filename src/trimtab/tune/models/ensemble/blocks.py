"""How work is handed to compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

BLOCK = 256


def in_blocks(function: Callable[[Any], Any], rows: Any, size: int = BLOCK) -> Any:
    """Apply `function` along the first axis of a tree of arrays, in blocks of one size: no fleet compiles it anew."""
    leaves, shape = jax.tree.flatten(rows)
    count = len(leaves[0])

    def block(leaf: np.ndarray, start: int) -> np.ndarray:
        if start + size <= count:
            return leaf[start : start + size]
        return np.concatenate([leaf[start:], np.zeros((start + size - count, *leaf.shape[1:]), leaf.dtype)])

    starts = range(0, max(count, 1), size)
    results = [function(jax.tree.unflatten(shape, [block(leaf, start) for leaf in leaves])) for start in starts]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
