"""Sums of products over an axis that may be empty, as where a fleet has no guards or no neighbours."""

import numpy as np


def contract(subscripts: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`np.einsum`. Over an empty axis that multiplies 0 by whatever lies in memory, which is sometimes not a number."""
    result = np.einsum(subscripts, first, second)
    return result if first.size and second.size else np.zeros_like(result)
