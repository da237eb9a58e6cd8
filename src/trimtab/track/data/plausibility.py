"""Loads and covariates that cannot be real: in a history, and later against that history."""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trimtab.errors import InputError
from trimtab.screening import AmbiguousValues, Fault, Screen, is_code
from trimtab.track.spec.clock import PeriodGrid
from trimtab.track.spec.schema import TrackSpec

# From other units to the history's, as a factor and an offset: Fahrenheit, Celsius, kelvins and tenths of a degree.
_SCALES = np.array([(1 / 1.8, -32 / 1.8), (1.8, 32), (1, -273.15), (1, 273.15), (0.1, 0)])
_TEMPERATURE = re.compile(r"temp|°|deg|cels|fahr|t2m|air|dew|chill|^t$|^t_|温|темп", re.IGNORECASE)
_WARM = 30.0  # a mean above this is no air temperature in Celsius
JUMP = 6  # times the 99th percentile of a covariate's steps: weather does not move so fast
AMBIGUOUS = 0.4  # of a column in other units: neither part is then clearly the right one
UNLIKELY, LIKELY = 5.0, 2.5  # stds of a covariate's usual change
ABSURD = 30  # times a covariate's whole range: beyond any storm
GROWTH = 20  # times the history's largest load: winter does not reach it from summer, and the next unit is 100
SHRINKAGE = 300  # as a divisor of the mean load: the next unit is 1,000


class Screened(NamedTuple):
    covariates: Float[np.ndarray, "rows covariates"]
    load: Float[np.ndarray, "rows groups"]  # NaN where it cannot be real, or where a covariate is unknown
    left_out: dict[str, int]


def screen_history(
    source: str,
    spec: TrackSpec,
    grid: PeriodGrid,
    groups: list[str],
    covariates: np.ndarray,
    shares: np.ndarray,
    load: np.ndarray,
) -> Screened:
    """A function of the history's values alone, so a corrected history gives what a clean one does."""
    covariates, load, left_out = covariates.copy(), load.copy(), dict[str, int]()
    unit, time = np.zeros(len(load), int), np.arange(len(load))

    def take_out(values: np.ndarray, name: str, settings: np.ndarray | None) -> None:
        try:
            faults = Screen(unit, time, settings).faults(values, ratio=settings is not None)
            if settings is None:
                faults[_other_scale(np.where(faults, np.nan, values), name)] = Fault.OTHER_UNITS
        except AmbiguousValues as error:
            raise InputError(
                f"{source}, {name}, from {grid.label(error.row)}: {error.why}. Put the whole column in one unit."
            ) from None
        for fault in np.unique(faults[faults > 0]):
            rows = np.flatnonzero(faults == fault)
            left_out[f"{name} is {Fault(fault).reason}, first at {grid.label(rows[0])}"] = len(rows)
        values[faults > 0] = np.nan

    for index, name in enumerate(spec.covariates):
        take_out(covariates[:, index], repr(name), None)
    for index, group in enumerate(groups or [""]):
        take_out(load[:, index], repr(spec.load) + f" of group {group!r}" * bool(group), shares[:, index])
    load[np.isnan(covariates).any(axis=1)] = np.nan
    return Screened(covariates, load, left_out)


def _other_scale(values: np.ndarray, name: str) -> Bool[np.ndarray, " rows"]:
    """The stretches between jumps that a change of temperature scale explains."""
    rows, other = np.flatnonzero(~np.isnan(values)), np.zeros(len(values), bool)
    if len(rows) < 3:
        return other
    before, after = values[rows[:-1]], values[rows[1:]]
    steps = np.abs(after - before)
    usual = np.quantile(steps, 0.99 if len(steps) > 500 else 0.9)
    jumps = np.flatnonzero((steps > JUMP * usual) & (np.diff(rows) == 1))
    scales = _SCALES if _TEMPERATURE.search(name.strip("'")) else _SCALES[:4]
    for factor, offset in scales:
        out, back = (
            np.abs(factor * b[jumps] + offset - a[jumps]) < 2 * usual for a, b in ((before, after), (after, before))
        )
        if out.any() or back.any():
            edges, turned = rows[jumps[out | back] + 1], out[out | back]
            stretch = np.r_[~turned[0], turned][np.searchsorted(edges, rows, "right")]
            if min(stretch.mean(), 1 - stretch.mean()) > AMBIGUOUS:
                raise AmbiguousValues(
                    "about half of it seems to be on another scale, such as Fahrenheit", int(edges[0])
                )
            other[rows] = stretch == (stretch.mean() < 0.5)
            break
    return other


class Plausible(NamedTuple):
    """What the history makes believable, for values that come later. Each value is judged alone, in any order."""

    load: Float[np.ndarray, "3 groups"]  # least, most, and mean size
    zeros: Bool[np.ndarray, " groups"]  # whether a load of exactly zero is usual
    covariates: Float[np.ndarray, "4 covariates"]  # least, most, mean, and the std of half a day's change

    @classmethod
    def of(cls, covariates: np.ndarray, load: np.ndarray, slots: int) -> Plausible:
        def extent(table: np.ndarray, centre: np.ndarray) -> list[np.ndarray]:
            return [np.nanmin(table, axis=0), np.nanmax(table, axis=0), np.nanmean(centre, axis=0)]

        change = (covariates[slots // 2 :] - covariates[: -(slots // 2)]) ** 2
        std = np.sqrt(np.nansum(change, axis=0) / np.maximum(np.isfinite(change).sum(axis=0), 1))
        zeros = (load == 0).mean(axis=0) > 1e-3
        return cls(np.array(extent(load, np.abs(load))), zeros, np.array([*extent(covariates, covariates), std]))

    def load_faults(self, load: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Each reading's `Fault`."""
        (least, most, mean), faults = self.load.take(group, axis=1), np.zeros(len(load), np.int8)
        if not np.count_nonzero((load < least) | (load > most) | (load == 0)):
            return faults
        size, span = np.abs(load), most - least
        faults[(size > GROWTH * np.maximum(most, -least)) & (mean > 0)] = Fault.OTHER_UNITS
        faults[(size < mean / SHRINKAGE) & (least > 10 * mean / SHRINKAGE)] = Fault.OTHER_UNITS
        faults[(load == 0) & ~self.zeros[group]] = Fault.DEAD
        faults[is_code(load) & ((load > most + 2 * span) | (load < least - span) | ((load < 0) & (least >= 0)))] = (
            Fault.CODE
        )
        return faults

    def meter_faults(self, load: np.ndarray, group: np.ndarray) -> Bool[np.ndarray, " readings"]:
        """One customer may use nothing, or many times the mean, but not the next unit's worth."""
        size = np.abs(load) / np.maximum(self.load[2, group], 1e-300)
        return (size > SHRINKAGE) | (is_code(load) & (size > GROWTH))

    def steady(self, values: np.ndarray, last: np.ndarray) -> bool:
        """Whether all covariates are so near their `last` values that none needs a closer look."""
        return not np.count_nonzero(np.abs(values - last) > LIKELY * self.covariates[3])

    def covariate_faults(self, names: list[str], values: np.ndarray, last: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Each value's `Fault`, given the `last` known value of each covariate, so many `days` before."""
        (least, most, mean, std), faults = self.covariates, np.zeros(values.shape, np.int8)
        std = std * np.sqrt(1 + days)
        span = np.where(most > least, most - least, np.maximum(np.abs(mean), 1))
        outside, leap = np.maximum(values - most, least - values), np.abs(values - last)
        named = np.array([bool(_TEMPERATURE.search(name)) for name in names])
        for factor, offset in _SCALES:
            fits = (mean > _WARM) == (offset > 0)
            unlikely = UNLIKELY * np.where(named & (offset != 0), 1, 2)
            explained = np.abs(factor * values + offset - last) < LIKELY * std
            faults[fits & explained & (leap > unlikely * std) & (named | (offset != 0))] = Fault.OTHER_UNITS
        faults[outside > ABSURD * span] = Fault.OTHER_UNITS
        faults[is_code(values) & (np.abs(values) >= 99) & (outside > span)] = Fault.CODE
        return faults
