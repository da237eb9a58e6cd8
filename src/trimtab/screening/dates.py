"""Stray dates."""

import numpy as np
from jaxtyping import Bool, Int

from trimtab.screening.scales import RARE, RUN

_STRAY_GAP = 7 * 86_400  # a shorter silence is an outage
_STRAY_SHARE = 0.02  # more rows than this beyond a gap are a second period of the log


def stray_times(
    time: Int[np.ndarray, " rows"], count: Int[np.ndarray, " rows"] | None = None
) -> Bool[np.ndarray, " rows"]:
    """The few times, in seconds, that a long silence parts from all the rest. `count` is the rows at each."""
    times, which = np.unique(time, return_inverse=True)
    if len(times) <= RUN:
        return np.zeros(len(time), bool)
    rows, gaps = np.bincount(which, count), np.diff(times)
    thin = rows < RARE * np.median(rows)  # so few of the fleet's rows stand out after a single day's silence
    silence = np.maximum(np.where(thin[1:] | thin[:-1], _STRAY_GAP / 7, _STRAY_GAP), RUN * np.median(gaps))
    block = np.append(0, np.cumsum(gaps > silence))
    held = np.bincount(block, rows)
    main = np.flatnonzero((held > max(_STRAY_SHARE * held.sum(), 1)) | (held == held.max()))
    return ((block < main[0]) | (block > main[-1]))[which]
