"""The features φ(x) of the baseline. Each is a shape over the day times a driver, such as the temperature."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.track.data.calendar import Calendar, Dates
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array
from trimtab.track.models.state import Exogenous

SEASON_KNOTS = 6
ONE, MONDAY, DAY_OFF, HOLIDAY, DARK, SEASON = 0, 1, 8, 9, 10, 11
CALENDAR_DRIVERS = SEASON + SEASON_KNOTS

WILDEST = 8.0  # stds of the history, beyond which a covariate counts as no more extreme
DUSK = 0.06  # the sine of the sun's height over which lights come on: about 3.5 degrees


def cubic_spline(distance: Array) -> Any:
    """The cubic B-spline on evenly spaced knots, at a distance from its centre in knots."""
    distance = xp.abs(distance)
    return (xp.maximum(2 - distance, 0) ** 3 - 4 * xp.maximum(1 - distance, 0) ** 3) / 6


def periodic_splines(fraction: Float[np.ndarray, " rows"], knots: int) -> Float[np.ndarray, "rows knots"]:
    return cubic_spline((fraction[:, None] * knots - np.arange(knots) + knots / 2) % knots - knots / 2)


def daily_harmonics(slots: int, most: int) -> tuple[Float[np.ndarray, "slots waves"], np.ndarray]:
    """A constant, then cosines and sines of up to `most` cycles a day; and the cycles of each."""
    cosines, sines = np.arange(min(most, slots // 2) + 1), np.arange(1, min(most, (slots - 1) // 2) + 1)
    angle = 2 * np.pi * np.arange(slots)[:, None] / slots
    return np.hstack([np.cos(angle * cosines), np.sin(angle * sines)]), np.r_[cosines, sines]


def calendar_drivers(dates: Dates) -> Float[np.ndarray, "periods drivers"]:
    dark = (dates.sun != 0) / (1 + np.exp(dates.sun / DUSK))
    day_off = (dates.weekday > 4) | dates.holiday
    season = periodic_splines(dates.season, SEASON_KNOTS)
    return np.column_stack([np.ones(len(dark)), np.eye(7)[dates.weekday], day_off, dates.holiday, dark, season])


def contexts(calendar: Calendar, covariates: Float[np.ndarray, "rows covariates"]) -> Exogenous:
    """Of the first rows of the calendar."""
    dates = calendar.dates(np.arange(len(covariates)))
    return Exogenous(dates.slot, calendar_drivers(dates), covariates)


def smoothing_rates(slots: int) -> Float[np.ndarray, "3 1"]:
    return np.minimum([[1.0], [12 / slots], [1 / slots]], 1)


def _standardise(covariates: Array, scale: Array) -> Any:
    return ((covariates - scale[0]) / scale[1]).clip(-WILDEST, WILDEST)


def smooth(smoothed: Array, covariates: Array, scale: Array, slots: int) -> Any:
    """Buildings feel the weather with a delay. An unknown covariate keeps its last value."""
    latest = xp.where(xp.isnan(covariates), smoothed[0], _standardise(covariates, scale))
    return smoothed + smoothing_rates(slots) * (latest[None] - smoothed)


def drivers(
    transform: Callable[[Array], Array],
    calendar: Float[Array, "rows drivers"],
    smoothed: Float[Array, "rows 3 covariates"],
) -> Any:
    """The calendar's drivers, then the covariates', with the covariate as the fastest axis."""
    return xp.concat([calendar, transform(smoothed).reshape(len(smoothed), -1)], axis=1)


def history_drivers(
    transform: Callable[[Array], Array], contexts: Exogenous, scale: np.ndarray, slots: int
) -> Float[np.ndarray, "rows drivers"]:
    """The drivers of consecutive rows: what `smooth` gives row by row, as a running sum that doubles its reach."""
    standard = np.vstack([np.zeros(scale.shape[1]), _standardise(np.asarray(contexts.covariates), scale)])
    known = np.maximum.accumulate(np.where(np.isnan(standard), 0, np.arange(len(standard))[:, None]))
    smoothed = smoothing_rates(slots) * np.take_along_axis(standard, known, axis=0)[1:, None]
    left, reach = 1 - smoothing_rates(slots), 1
    while left.max() > 1e-17:
        smoothed[reach:] += left * smoothed[:-reach]
        left, reach = left**2, 2 * reach
    return drivers(transform, contexts.calendar, smoothed)


class FeatureSet(NamedTuple):
    shape: Float[np.ndarray, "slots features"]
    driver: np.ndarray
    std: Float[np.ndarray, " features"]  # of a coefficient, before any data

    def values(self, slot: np.ndarray, drivers: np.ndarray) -> Float[np.ndarray, "rows features"]:
        return self.shape[slot] * drivers[:, self.driver]


def join(parts: list[FeatureSet]) -> FeatureSet:
    return FeatureSet(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def daily(slots: int, driver: int, cycles: int, std: float, fading: float = 0.0) -> FeatureSet:
    """A driver whose effect varies over the day, with less expected of quicker waves."""
    shape, order = daily_harmonics(slots, cycles)
    return FeatureSet(shape, np.full(len(order), driver), std / (1 + fading * order))
