"""Faults that the whole fleet shares for a time. Its mean shows them where a unit's noise would hide them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.screening.scales import (
    DAY,
    EPISODES,
    FLEET,
    JUMP,
    MOST,
    PERCENT,
    PREFIX,
    RUN,
    daily_swing,
    quantiles,
    starts,
)

_MOST_OF_A_DAY = 20 * 3600  # a feast or an outage raises or lowers a whole fleet for some hours
_FEWEST_EVENTS = 20  # that a day of zeros lacks: by chance, that happens once in 500 million days


@dataclass(frozen=True)
class FleetDays:
    """Rows are sorted by `group`, which numbers the units from 0, and then by time."""

    group: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    settings: Float[np.ndarray, "rows knobs"] | None

    @cached_property
    def _times(self) -> tuple[Int[np.ndarray, " times"], Int[np.ndarray, " rows"]]:
        times = np.unique(self.time)
        return times, np.searchsorted(times, self.time)

    def other_units(self, rows: np.ndarray, residual: np.ndarray, worse: int) -> Bool[np.ndarray, " rows"]:
        """The rows of times at which the fleet jumped out of its daily range. `residual` is the log of its `rows`."""
        flagged = np.zeros(len(self.time), bool)
        if self.group[-1] + 1 < FLEET:
            return flagged
        (times, which), group = self._times, self.group[rows]
        at, own = which[rows], residual - _means(group, residual)[group]
        known = np.flatnonzero(np.bincount(at, minlength=len(times)) >= FLEET)
        if len(known) < 2:
            return flagged
        level = _means(at, own)[known]
        usual = _usual_at(times[known], level)
        shift, centred = level - usual, level - np.median(usual)
        swing = daily_swing(centred, 0 * known, times[known], 1)[:, 0]
        side = np.sign(shift) * (np.abs(shift) > JUMP / 2)
        begins = np.flatnonzero(starts(side))
        for first, end in zip(begins, [*begins[1:], len(known)], strict=True):
            size, sign = abs(shift[first:end].mean()), side[first]
            if not sign or size < self._least(times[known[first:end]], sign == worse):
                continue
            edges = [abs(shift[edge] - shift[edge - 1]) for edge in (first, end) if 0 < edge < len(known)]
            if min(edges, default=0) < size / 2 or (sign * centred[first:end]).max() < swing[int(sign > 0)]:
                continue
            # Times at which too few units have a value go with the stretch that they lie in or end the log with.
            inside = (which >= known[first] * (first > 0)) & (which <= (known[end - 1] if end < len(known) else np.inf))
            during = inside[rows]
            moved = _means(group[during], (own - np.interp(at, known, usual))[during])[np.unique(group[during])]
            beyond_knobs = sign != worse and size > PREFIX
            if (sign * (moved - moved.mean()) > -size / 2).mean() > MOST and (
                beyond_knobs or not self._follows(inside)
            ):
                flagged |= inside
        return flagged

    def dead(self, values: Float[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
        """The rows of a day or more in which every unit has zero, where other days have events."""
        flagged = np.zeros(len(values), bool)
        if self.group[-1] + 1 < FLEET or np.count_nonzero(values == 0) < FLEET:
            return flagged
        times, which = self._times
        events, present = (np.bincount(which, each) for each in (np.abs(values) > 0, ~np.isnan(values)))
        begins = np.flatnonzero(starts(events == 0))
        runs = zip(begins, [*begins[1:], len(times)], strict=True)
        idle = [slice(first, end) for first, end in runs if not events[first] and self._lasts(times[first:end])]
        if len(idle) > EPISODES or 2 * sum(present[run].sum() for run in idle) > present.sum():
            return flagged  # a fleet that is idle every weekend, or most of the time, has no dead meter
        for run in (each for each in idle if each.start):  # events that begin later may be a setting's harm
            inside = (run.start <= which) & (which < run.stop) & (values == 0)
            if inside.sum() * events.sum() / present.sum() >= _FEWEST_EVENTS and not self._follows(inside):
                flagged |= inside
        return flagged

    def _lasts(self, times: np.ndarray) -> bool:
        return bool(times[-1] - times[0] + np.median(np.diff(self._times[0])) >= _MOST_OF_A_DAY)

    def _least(self, times: np.ndarray, harmful: bool) -> float:
        """The smallest shift that counts as other units: harm, and a brief one, need more."""
        steady = len(times) >= RUN and self._lasts(times)
        return float((PERCENT if steady else PREFIX) if harmful else (JUMP if steady else PERCENT))

    def _follows(self, inside: Bool[np.ndarray, " rows"]) -> bool:
        """Whether most units ran some knob higher, or lower, in these rows than in their others."""
        if self.settings is None or inside.all():
            return False
        both = np.intersect1d(self.group[inside], self.group[~inside])
        for column in np.nan_to_num(self.settings).T if len(both) else ():
            change = np.subtract(*(_means(self.group[side], column[side])[both] for side in (inside, ~inside)))
            if max((change > 1e-9).mean(), (change < -1e-9).mean()) > MOST:
                return True
        return False


def _means(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(group, values) / np.maximum(np.bincount(group), 1)


def _usual_at(times: np.ndarray, level: np.ndarray) -> np.ndarray:
    """For each time, the median level in its hour of the day."""
    hour = times % DAY // 3600
    return quantiles(level, hour, 24, 0.5)[hour]
