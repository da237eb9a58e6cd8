"""How work is handed to compiled code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

BLOCK = 256


def blocks(rows: Any, size: int = BLOCK) -> Iterator[Any]:
    """A tree of arrays, cut along the first axis into blocks of one size, so that no fleet compiles anything anew."""
    leaves, shape = jax.tree.flatten(rows)
    count = len(leaves[0])

    def block(leaf: np.ndarray, start: int) -> np.ndarray:
        if start + size <= count:
            return leaf[start : start + size]
        return np.concatenate([leaf[start:], np.zeros((start + size - count, *leaf.shape[1:]), leaf.dtype)])

    for start in range(0, max(count, 1), size):
        yield jax.tree.unflatten(shape, [block(leaf, start) for leaf in leaves])


def in_blocks(function: Callable[..., Any], rows: Any, size: int = BLOCK, beside: Sequence[Sequence[Any]] = ()) -> Any:
    """Apply `function` along the first axis of `rows`. Further arguments come from `beside`, which is cut already."""
    count = len(jax.tree.leaves(rows)[0])
    results = [function(*each) for each in zip(blocks(rows, size), *beside, strict=True)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
