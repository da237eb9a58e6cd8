"""Noticing that load reacts before its tariff, as it does when two files were joined on different clocks."""

import numpy as np
from jaxtyping import Float

from trimtab.track.spec.clock import PeriodGrid, local_times
from trimtab.track.spec.schema import DAY, TrackSpec

LEAST_CHANGES = 20  # of tariff, for a reaction to be measured
SIGNIFICANT = 4.0  # standard errors: several leads and seasons are tried


def early_reaction(
    spec: TrackSpec, grid: PeriodGrid, shares: Float[np.ndarray, "rows tariffs"], load: Float[np.ndarray, " rows"]
) -> str | None:
    """A warning if a good part of the reaction to a change of tariff comes in the periods before it.

    Each half of the year is also tried alone, because a mix-up of local time and UTC shifts only one of them.
    """
    times = grid.times(np.arange(1, len(load)))
    change = np.diff(shares @ np.sign(spec.default_index - np.arange(len(spec.tariffs))))
    step = np.diff(load)
    known = np.abs(step) <= 10 * np.nanquantile(np.abs(np.r_[step, 0]), 0.9)
    # What usually happens at this time of day and year is no reaction.
    cell = local_times(times, spec.local_zone) % DAY + DAY * (times // (30 * DAY))
    _, cell = np.unique(cell, return_inverse=True)
    count = np.maximum(np.bincount(cell, known), 1)

    def unusual(values: np.ndarray) -> np.ndarray:
        values = np.where(known, values, 0)
        return values - (np.bincount(cell, values) / count)[cell]

    reach = max(2, 7200 // grid.period)
    padded = np.pad(change, reach)
    design = np.column_stack([unusual(padded[at : at + len(change)]) for at in range(2 * reach + 1)])
    step = unusual(step)
    month = times.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    summer = (month >= 4) & (month <= 10)
    for when, rows in [
        ("", known),
        (" from April to October", known & summer),
        (" from November to March", known & ~summer),
    ]:
        if np.count_nonzero(change[rows]) < LEAST_CHANGES:
            continue
        inverse = np.linalg.pinv(design[rows].T @ design[rows])
        reaction = inverse @ (design[rows].T @ step[rows])
        noise = np.std(step[rows] - design[rows] @ reaction)
        early = reach + 1 + np.argmax(reaction[reach + 1 :])
        if reaction[early] > max(
            SIGNIFICANT * noise * np.sqrt(inverse[early, early]), 0.5 * reaction[: reach + 1].max()
        ):
            return (
                f"Load reacts about {(early - reach) * grid.period // 60} minutes before its tariff changes{when}. "
                "Unless customers prepare for it, the clocks of the files disagree: check timezone and stamp, "
                "or give the tariffs as a [[join]] file with a zone of their own."
            )
    return None
