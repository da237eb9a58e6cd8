"""The faults of one column, unit by unit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, partial

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.errors import InputError
from trimtab.screening.fleet import FleetDays
from trimtab.screening.scales import (
    DAY,
    EPISODES,
    FLEET,
    JUMP,
    MOST,
    PERCENT,
    PREFIX,
    RARE,
    RUN,
    daily_swing,
    piece_means,
    quantiles,
    starts,
)

# What equipment writes for "no value": the ends of integer types, and rows of nines.
_CODES = [2.0**bits - less for bits in (8, 15, 16, 24, 31, 32, 63, 64) for less in (0, 1, 2)] + [
    round(10.0**digits - less, 2) for digits in range(2, 13) for less in (1, 0.1, 0.01)
]
_CODE_MARGIN = 3  # a code is this many times the unit's ninth decile; nearer than that, it may be a reading
_JUMP_STDS = 5  # a normal series moves so far once in two million steps
_SPIKE = np.log(30)  # a lone value below this moves a day's mean about as much as a real event can
_TAIL_GAP = np.log(5)  # a real tail is continuous: it has no empty band this wide
_ABSURD = np.log(3000)  # rare events and timeouts reach a thousand times the usual level, but hardly more
_WRAPPED = np.log(1e6)  # no setting makes such a difference, while a 32-bit counter that wraps does
_LONG_RUN = 24  # a day of hourly rows: longer than a burst or a night
_HABIT = 5  # so many brief dips or peaks show that a column has them by nature, so that only a long one stands out
_AMBIGUOUS = 0.4  # of a column in other units: neither part is then clearly the right one
_P_VALUE = 0.01  # enough to leave a doubtful run in
_SURE = 1e-4  # and to leave in what would otherwise surely go, or to refuse a log
_STD_PER_MAD, _TINY = 1.4826, 1e-12
_SAMPLE = 20_000  # rows that give a spread to within a percent or two

type _Reach = Callable[[int], float]  # `Screen._reach` of one series


class Fault(IntEnum):
    NONE = 0
    CODE = 1
    SPIKE = 2
    OTHER_UNITS = 3
    DEAD = 4

    @property
    def reason(self) -> str:
        """Completes "the value is ..."."""
        return (
            "real",
            "an error code",
            "far beyond all others, as from a wrapped counter",
            "in other units",
            "in a run of zeros, as from a dead meter",
        )[self]


class AmbiguousValues(InputError):
    """Screening cannot tell the real values from the others. The caller adds the file, the place and the remedy."""

    def __init__(self, why: str, row: int) -> None:
        super().__init__(why)
        self.why, self.row = why, row


@dataclass(frozen=True)
class _LogSeries:
    """The log of a column's magnitude where that is above zero, cut into pieces at its jumps."""

    rows: Int[np.ndarray, " values"]
    group: Int[np.ndarray, " values"]
    negative: Bool[np.ndarray, " values"]
    residual: Float[np.ndarray, " values"]  # from `usual`
    usual: Float[np.ndarray, " groups"]
    begins: Int[np.ndarray, " pieces"]
    noise: float  # the largest step that chance explains


@dataclass(frozen=True)
class Screen:
    """The layout that a table's columns share. Rows are sorted by unit and then by time.

    `settings` holds whatever was set on purpose and may have caused a value: knobs, tariff shares, a trial's arm.
    """

    unit: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]
    settings: Float[np.ndarray, "rows knobs"] | None = None

    def faults(
        self, values: Float[np.ndarray, " rows"], worse: int = 0, ratio: bool = True
    ) -> Int[np.ndarray, " rows"]:
        """Each value's `Fault`; a missing one has none. Raises `AmbiguousValues`.

        `worse` is 1 where a rise is harm, -1 where a fall is, and 0 for neither. `ratio` is false for a scale whose
        zero is arbitrary, such as degrees Celsius: only codes, spikes and long runs of zeros are then looked for.
        """
        faults = np.zeros(len(values), np.int8)
        faults[np.isinf(values)] = Fault.SPIKE
        values = np.where(faults, np.nan, values) if faults.any() else np.ascontiguousarray(values)
        if not np.fmax.reduce(np.abs(values), initial=0) > 0:
            return faults
        if len(codes := self._codes(values, ratio)):
            self._refuse_failures(values, codes, worse)
            faults[codes], values = Fault.CODE, values.copy()
            values[codes] = np.nan
        above, below = np.count_nonzero(values > 0), np.count_nonzero(values < 0)
        if below > above:
            values, worse = -values, -worse
        ratio = ratio and bool(min(above, below) <= RARE * (above + below))
        faults[self._dead(values, RUN if ratio else _LONG_RUN)] = Fault.DEAD
        faults[self._fleet.dead(values)] = Fault.DEAD
        whole = series = self._log_series(values, worse) if above + below > RUN else None
        if series and ratio and (shifted := self._fleet.other_units(series.rows, series.residual, worse)).any():
            faults[shifted & ~np.isnan(values)] = Fault.OTHER_UNITS
            series = self._log_series(np.where(shifted, np.nan, values), worse)
        if series:
            # It is slow to work out, and matters only where something stands out.
            reach = cache(partial(self._reach, series)) if ratio else lambda side: 0.0
            stretch = self._stretches(series, reach, worse) if ratio else np.zeros(len(series.rows), bool)
            faults[series.rows[self._spikes(series, stretch, reach, worse, ratio)]] = Fault.SPIKE
            faults[series.rows[stretch]] = Fault.OTHER_UNITS
            faults[self._zeros_within(values, series.rows, stretch)] = Fault.OTHER_UNITS
        if whole:
            _refuse_ambiguous(whole, faults[whole.rows] == Fault.OTHER_UNITS)
        return faults

    @cached_property
    def _fleet(self) -> FleetDays:
        return FleetDays(self._group, self.time, self.settings)

    def _zeros_within(self, values: np.ndarray, rows: np.ndarray, stretch: np.ndarray) -> Int[np.ndarray, " zeros"]:
        """Left in alone, the zeros of a stretch would pass for a time without events."""
        if not stretch.any():
            return np.empty(0, int)
        zeros = np.flatnonzero(values == 0)
        sides = np.clip(np.searchsorted(rows, zeros) - np.array([[1], [0]]), 0, len(rows) - 1)
        own = self._group[rows[sides]] == self._group[zeros]
        return zeros[(stretch[sides] | ~own).all(axis=0) & own.any(axis=0)]

    @cached_property
    def _group(self) -> Int[np.ndarray, " rows"]:
        return np.cumsum(starts(self.unit)) - 1

    @cached_property
    def _segment(self) -> Int[np.ndarray, " rows"]:
        """Numbers the runs of one setting in one unit."""
        assert self.settings is not None
        moved = (np.abs(np.diff(self.settings, axis=0)) > 0).any(axis=1)
        return np.cumsum(starts(self.unit) | np.append(True, moved)) - 1

    def _codes(self, values: np.ndarray, ratio: bool) -> Int[np.ndarray, " codes"]:
        ordered = np.sort(values)
        listed = np.array([-1, -9, *_CODES, *np.negative(_CODES)], values.dtype)
        count, near = (
            np.searchsorted(ordered, listed + reach, "right") - np.searchsorted(ordered, listed - reach)
            for reach in (0, 2)
        )
        listed = listed[(count > 0) & ((2 * count > near) | (listed < 0))]
        if not len(listed):
            return np.empty(0, int)
        coded = np.isin(values, listed)
        rows, others = np.flatnonzero(coded), np.flatnonzero(~coded & (np.abs(values) > 0))
        found = values[rows]
        if not len(others):
            return rows[np.abs(found) >= 999]
        sizes = np.log(np.abs(values[others]))
        usual = quantiles(sizes, self._group[others], self._group[-1] + 1, 0.9)
        usual = np.where(np.isnan(usual), np.nanmedian(usual), usual)[self._group[rows]]
        # A score of -1 or 1 is no code. Elsewhere, a lone negative value among counts or rates is one.
        unsigned = ratio and (values[others] < 0).mean() < RARE / 100 and sizes.any()
        # So is one that recurs well outside all the other values, as 255 does among percentages.
        low, high = np.nanmin(values[~coded]), np.nanmax(values[~coded])
        recurs = np.isin(found, listed[[np.count_nonzero(found == each) >= RUN for each in listed]])
        outside = recurs & (np.abs(found - (low + high) / 2) > high - low) & (np.ptp(sizes) > 0)
        return rows[(np.log(np.abs(found) / _CODE_MARGIN) > usual) | (unsigned & (found < 0)) | outside]

    def _refuse_failures(self, values: np.ndarray, codes: np.ndarray, worse: int) -> None:
        """A code that some settings give in place of a reading may stand for a failure, which is harm."""
        if not worse or self.settings is None:
            return
        segment = self._segment
        filled = codes[(2 * np.bincount(segment[codes])[segment[codes]] > np.bincount(segment)[segment[codes]])]
        first = filled[starts(self._group[filled])]
        if len(first) >= FLEET and not self._is_fleetwide(first).any() and self._p_value(first) < _SURE:
            raise AmbiguousValues(
                f"it is {values[first[0]]:g} under certain settings only, so that code may stand for a failure",
                int(first[0]),
            )

    def _dead(self, values: np.ndarray, shortest: int) -> Int[np.ndarray, " dead"]:
        if np.count_nonzero(values == 0) < shortest:
            return np.empty(0, int)
        rows = np.flatnonzero(~np.isnan(values))
        zero, group = values[rows] == 0, self._group[rows]
        begins = np.flatnonzero(starts(zero) | starts(group))
        length, dead, of = np.diff(begins, append=len(rows)), zero[begins], group[begins]
        runs, zeros, live = (np.bincount(of, each)[of] for each in (dead, dead * length, ~dead * length))
        seldom = (live > _LONG_RUN * runs) & (zeros < RARE * live)
        once = (runs <= EPISODES) & (live > RUN * runs)
        if np.count_nonzero(dead & (length < RUN)) >= _HABIT:
            shortest = _LONG_RUN
        dead &= (length >= shortest) & (seldom | once) & (zero.mean() < 0.5)
        dead[dead] = ~self._is_caused(rows, begins[dead], length[dead])
        return rows[np.repeat(dead, length)]

    def _log_series(self, values: np.ndarray, worse: int) -> _LogSeries | None:
        """None where nothing jumps or stands apart, as in most columns."""
        rows, group = np.flatnonzero(np.abs(values) > 0), self._group
        if len(rows) < len(values):
            values, group = values[rows], group[rows]
        size, new = np.log(np.abs(values)), starts(group)
        step = np.abs(np.diff(size, prepend=size[:1]))
        step[new] = 0
        noise = _JUMP_STDS * _STD_PER_MAD * float(np.median(step[:: 1 + len(step) // _SAMPLE]))
        means = piece_means(size, np.flatnonzero(new))[0]
        if step.max() < max(JUMP, min(noise, _SPIKE)) and np.ptp(means) < PREFIX and values.min() > 0:
            return None
        begins = np.flatnonzero(new | (step > JUMP))
        (levels, length), of = piece_means(size, begins), group[begins]
        usual = quantiles(size, group, self._group[-1] + 1, 0.5)
        # A unit that spent most of its time in other units, or harmed, takes the level that looks like the fleet's.
        fleet, away = np.nanmedian(usual), usual[of] - levels
        better = (np.abs(away) > np.where(np.sign(away) == worse, JUMP, PREFIX)) & (length >= RUN)
        better &= np.abs(levels - fleet) < np.abs(usual[of] - fleet) / 2
        usual[of[better]] = levels[better]
        return _LogSeries(rows, group, values < 0, size - usual[group], usual, begins, noise)

    def _stretches(self, series: _LogSeries, reach: _Reach, worse: int) -> Bool[np.ndarray, " values"]:
        """What is in other units."""
        rows, residual, begins = series.rows, series.residual, series.begins
        (offset, length), of = piece_means(residual, begins), series.group[begins]
        harm, size = np.sign(offset) == worse, np.abs(offset)
        least = np.where(harm, np.where(length >= _LONG_RUN, PERCENT, PREFIX), JUMP)
        off = (size > np.maximum(least, min(series.noise, PREFIX))) & (length >= RUN)
        if off.any():
            swing = daily_swing(residual, series.group, self.time[rows], len(series.usual))
            off &= (size > swing[(offset > 0).astype(int), of]) | (size > PREFIX)
        prefixes = size[off] / np.log(1000)
        if (np.abs(prefixes - np.maximum(1, prefixes.round())) < RARE).sum() <= MOST * len(prefixes):
            off &= np.bincount(of, off)[of] <= EPISODES
        certain = (offset > np.where(harm, _ABSURD, PREFIX)) | ((offset < -PREFIX) & (worse > 0))
        if np.count_nonzero((size > _SPIKE) & (length < RUN)) >= _HABIT:
            off &= certain | (length >= _LONG_RUN)
        if off.any():
            off &= (offset < -reach(-1)) | (offset > reach(1))
        asked = off & ~certain
        off[asked] = ~self._is_caused(rows, begins[asked], length[asked])
        stretch = np.repeat(off, length)
        if off.any():  # At the times that many units changed their units, half the jump will do for the others.
            times, count = np.unique(self.time[rows[stretch]], return_counts=True)
            halfway = residual / offset[off][length[off].argmax()] > 0.5
            stretch |= np.isin(self.time[rows], times[count >= FLEET]) & halfway
        apart = _other_scale(series.usual)[series.group]
        if apart.any() and reach(-1) + reach(1) < PREFIX and self._p_value(rows[apart & starts(series.group)]) > _SURE:
            stretch |= apart
        return stretch

    def _spikes(
        self, series: _LogSeries, stretch: np.ndarray, reach: _Reach, worse: int, ratio: bool
    ) -> Bool[np.ndarray, " values"]:
        residual, negative = np.where(stretch, 0, series.residual), series.negative
        harmful = ~negative & (worse > 0)

        def beyond(side: int, least: float) -> np.ndarray:
            far = side * residual > least
            if far.any():
                far &= side * residual > _end_of_tail(side * residual)
            return far & (side * residual > reach(side)) if far.any() else far

        spike = beyond(1, _SPIKE) & (~harmful | (residual > _ABSURD))
        if ratio and worse >= 0:
            spike |= beyond(-1, PREFIX)
            if negative.any() and np.median(residual[negative]) > -np.log(2):  # no tail that crosses zero
                spike |= negative
        if not spike.any():
            return spike
        begins = np.flatnonzero(starts(spike) | starts(series.group))
        length = np.diff(begins, append=len(spike))
        real = spike[begins] & (np.abs(residual[begins]) < np.where(harmful[begins], _WRAPPED, PREFIX))
        real[real] = self._is_caused(series.rows, begins[real], length[real])
        return spike & ~np.repeat(real, length)

    def _reach(self, series: _LogSeries, side: int) -> float:
        """How far settings move it to this side, again and again, as at a cliff. 0 where its jumps follow no knob."""
        rows, residual = series.rows, side * series.residual
        far = residual > JUMP
        begins = np.flatnonzero(far & starts(far) & ~starts(self._group[rows]))
        first = rows[begins]
        if len(np.unique(self.time[first])) <= EPISODES or self._p_value(first) > _SURE:
            return 0.0
        came = self._segment[first] != self._segment[rows[begins - 1]]
        return min(np.quantile(residual[begins], MOST) + JUMP, _WRAPPED if came.mean() > MOST else _ABSURD)

    def _is_caused(self, rows: np.ndarray, begins: np.ndarray, length: np.ndarray) -> Bool[np.ndarray, " episodes"]:
        """Which runs of `rows` a setting may have caused: they came and went with one, or they follow a knob."""
        if self.settings is None or not len(begins):
            return np.zeros(len(begins), bool)
        first, last, segment = rows[begins], rows[begins + length - 1], self._segment
        before, after = rows[np.maximum(begins - 1, 0)], rows[np.minimum(begins + length, len(rows) - 1)]
        # A setting may change inside a row, or take one to act.
        came = (segment[rows[np.maximum(begins - 1 - (length >= RUN), 0)]] != segment[first]) | (begins == 0)
        went = (segment[after] != segment[last]) | (after == last)
        caused = came & went & (segment[last] == segment[first])
        # Where settings change all the time, several units that fail and recover together had an outage.
        together = self._together(first)
        if len(np.unique(self.time[starts(segment)])) > _HABIT:
            caused &= (together < max(RUN, MOST * len(first))) | (self.unit[after] != self.unit[last]) | (after == last)
        wide = self._is_fleetwide(first)
        if not wide.all() and self._p_value(first[~wide]) < _P_VALUE:
            caused[:] = True
        if wide.any():  # Only a knob that all units moved to one value, or one way, can do this to all at once.
            now, then = self.settings[first[wide]], self.settings[before[wide]]
            moved = (now != then) | (self.unit[before[wide]] != self.unit[first[wide]])[:, None]
            alike = (moved & (now == np.median(now, axis=0))).mean(axis=0) > MOST
            alike |= np.maximum((now > then).mean(axis=0), (now < then).mean(axis=0)) > MOST
            caused[wide] = (alike & (np.ptp(np.nan_to_num(self.settings), axis=0) > 0)).any()
        return caused

    def _together(self, first: np.ndarray) -> Int[np.ndarray, " episodes"]:
        _, which, count = np.unique(self.time[first], return_inverse=True, return_counts=True)
        return count[which]

    def _is_fleetwide(self, first: np.ndarray) -> Bool[np.ndarray, " episodes"]:
        return self._together(first) >= max(FLEET, MOST * (self._group[-1] + 1))

    @cached_property
    def _ranks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        assert self.settings is not None
        return _rank_scores(self.settings)

    def _p_value(self, rows: np.ndarray) -> float:
        """Rank tests of location and of spread, with Bonferroni's correction: do `rows` sit at special settings?"""
        if self.settings is None or len(rows := rows[starts(self._segment[rows])]) <= EPISODES:
            return 1.0
        scores, ranks, segment = [], self._ranks, self._segment
        held_for = self.time[rows] - self.time[np.searchsorted(segment, segment[rows])]
        if np.ptp(self.time[rows]) < DAY and np.median(held_for) > DAY:
            # One event that followed no change is compared with the other units on that day, not with other days.
            ranks = _rank_scores(self.settings[np.isin(self.time, self.time[rows])])
        for (cuts, rank, share), own in zip(ranks, np.nan_to_num(self.settings[rows]).T, strict=True):
            for score in (rank, rank**2):
                if (variance := share @ (score - share @ score) ** 2) > _TINY:
                    shift = score[np.searchsorted(cuts, own)].mean() - share @ score
                    scores.append(abs(shift) * math.sqrt(len(rows) / variance))
        return len(scores) * math.erfc(max(scores) / math.sqrt(2)) if scores else 1.0


def _refuse_ambiguous(series: _LogSeries, stretch: np.ndarray) -> None:
    if stretch.mean() > _AMBIGUOUS:
        logs = series.residual + series.usual[series.group]
        factor = np.exp(abs(np.median(logs[stretch]) - np.median(logs[~stretch])))
        raise AmbiguousValues(
            f"{stretch.mean():.0%} of its values differ from the rest by a factor of about "
            f"{float(f'{factor:.2g}'):,.0f}, as if they were in other units",
            int(series.rows[stretch.argmax()]),
        )


def is_code(values: np.ndarray) -> Bool[np.ndarray, " rows"]:
    """Whether each value is one that equipment writes for "no value". Ask this only of values that are out of range."""
    return np.isin(np.abs(values), _CODES) | (values == -1) | (values == -9)


def _rank_scores(settings: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each knob: the cuts between its values, each value's rank from -1 to 1, and its share of the rows."""
    ranks = []
    for column in np.nan_to_num(settings[:: 1 + len(settings) // _SAMPLE]).T:
        values, count = np.unique(column, return_counts=True)
        share = count / len(column)
        ranks.append(((values[1:] + values[:-1]) / 2, 2 * np.cumsum(share) - share - 1, share))
    return ranks


def _end_of_tail(residual: np.ndarray) -> float:
    tail = np.append(0, np.sort(residual[residual > _TAIL_GAP / 2]))
    gaps = np.flatnonzero(np.diff(tail) > _TAIL_GAP)
    return float(tail[gaps[0]]) if len(gaps) else np.inf


def _other_scale(level: Float[np.ndarray, " groups"]) -> Bool[np.ndarray, " groups"]:
    """The smaller of two clusters of whole units that lie a metric prefix apart, with nothing between them."""
    known = np.sort(level[~np.isnan(level)])
    if len(known) >= 2 * FLEET:
        cut = int(np.diff(known).argmax()) + 1
        if known[cut] - known[cut - 1] > _SPIKE and np.median(known[cut:]) - np.median(known[:cut]) > PREFIX:
            return level >= known[cut] if 2 * cut >= len(known) else level < known[cut]
    return np.zeros(len(level), bool)
