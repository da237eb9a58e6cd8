"""How work is handed to compiled code."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from trimtab.parallel import run_all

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


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any], executor: Executor | None = None) -> list[Any]:
    """On the executor or else on threads: these matrices are too small for one task to fill several cores."""
    if executor is not None or len(items) == 1:
        return run_all(function, items, executor)
    # More threads than cores keep two cores busy with five members. The cap bounds memory on a large machine.
    with ThreadPoolExecutor(min(len(items), (os.cpu_count() or 1) + 3, 8)) as threads:
        return run_all(function, items, threads)
