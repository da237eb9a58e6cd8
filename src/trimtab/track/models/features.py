"""The features φ(x) of the baseline. Each is a shape over the day times a driver, such as the temperature."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.track.data.calendar import Calendar, Dates
from trimtab.track.models.state import Array, Context, Model, Preset

SEASON_KNOTS = 6
ONE, MONDAY, DAY_OFF, HOLIDAY, DARK, SEASON = 0, 1, 8, 9, 10, 11
CALENDAR_DRIVERS = SEASON + SEASON_KNOTS

# In standard deviations of the history. The slides' splines flatten outside their range, so that features stay
# within [0, 1]; the default's bends carry on in a straight line, for weather that the history never saw.
SPLINE_KNOTS = np.linspace(-6.0, 6.0, 7)
BENDS = np.array([-2.5, -1.0, 1.0, 2.5])
WILDEST = 8.0


def cubic_spline(distance: Array) -> Any:
    """The cubic B-spline on evenly spaced knots, at a distance from its centre in knots."""
    xp: Any = distance.__array_namespace__()
    distance = xp.abs(distance)
    return (xp.maximum(2 - distance, 0) ** 3 - 4 * xp.maximum(1 - distance, 0) ** 3) / 6


def periodic_splines(fraction: Float[np.ndarray, " rows"], knots: int) -> Float[np.ndarray, "rows knots"]:
    return cubic_spline((fraction[:, None] * knots - np.arange(knots) + knots / 2) % knots - knots / 2)


def waves(slots: int, most: int) -> tuple[Float[np.ndarray, "slots waves"], np.ndarray]:
    """A constant, then cosines and sines of up to `most` cycles a day; and the cycles of each."""
    cosines, sines = np.arange(min(most, slots // 2) + 1), np.arange(1, min(most, (slots - 1) // 2) + 1)
    angle = 2 * np.pi * np.arange(slots)[:, None] / slots
    return np.hstack([np.cos(angle * cosines), np.sin(angle * sines)]), np.r_[cosines, sines]


def calendar_drivers(dates: Dates) -> Float[np.ndarray, "periods drivers"]:
    dark = (dates.sun != 0) / (1 + np.exp(dates.sun / 0.06))
    day_off = (dates.weekday > 4) | dates.holiday
    season = periodic_splines(dates.season, SEASON_KNOTS)
    return np.column_stack([np.ones(len(dark)), np.eye(7)[dates.weekday], day_off, dates.holiday, dark, season])


def contexts(calendar: Calendar, covariates: Float[np.ndarray, "rows covariates"]) -> Context:
    """Of the first rows of the calendar."""
    dates = calendar.dates(np.arange(len(covariates)))
    return Context(dates.slot, calendar_drivers(dates), covariates)


def smoothing_rates(slots: int) -> Float[np.ndarray, "3 1"]:
    return np.minimum([[1.0], [12 / slots], [1 / slots]], 1)


def _standardise(covariates: Array, scale: Array) -> Any:
    return ((covariates - scale[0]) / scale[1]).clip(-WILDEST, WILDEST)


def smooth(smoothed: Array, covariates: Array, scale: Array, slots: int) -> Any:
    """Buildings feel the weather with a delay. An unknown covariate keeps its last value."""
    xp: Any = smoothed.__array_namespace__()
    latest = xp.where(xp.isnan(covariates), smoothed[0], _standardise(covariates, scale))
    return smoothed + smoothing_rates(slots) * (latest[None] - smoothed)


def drivers(
    preset: Preset, calendar: Float[Array, "*rows drivers"], smoothed: Float[Array, "*rows 3 covariates"]
) -> Any:
    """The calendar's drivers, then the covariates', with the covariate as the fastest axis."""
    xp: Any = smoothed.__array_namespace__()
    rows = smoothed.shape[:-2]
    now_and_slow = smoothed[..., ::2, None, :]
    if preset == "paper":
        knots = SPLINE_KNOTS.reshape(*(1,) * len(rows), 1, -1, 1)
        spacing = SPLINE_KNOTS[1] - SPLINE_KNOTS[0]
        parts = [cubic_spline((xp.clip(now_and_slow, SPLINE_KNOTS[1], SPLINE_KNOTS[-2]) - knots) / spacing)]
    else:
        parts = [smoothed, xp.sqrt(1 + (now_and_slow - BENDS.reshape(*(1,) * len(rows), 1, -1, 1)) ** 2)]
    return xp.concat([calendar, *(part.reshape(*rows, -1) for part in parts)], axis=-1)


def history_drivers(
    preset: Preset, contexts: Context, scale: np.ndarray, slots: int
) -> Float[np.ndarray, "rows drivers"]:
    """The drivers of consecutive rows: what `smooth` gives row by row, as a running sum that doubles its reach."""
    standard = np.vstack([np.zeros(scale.shape[1]), _standardise(np.asarray(contexts.covariates), scale)])
    known = np.maximum.accumulate(np.where(np.isnan(standard), 0, np.arange(len(standard))[:, None]))
    smoothed = smoothing_rates(slots) * np.take_along_axis(standard, known, axis=0)[1:, None]
    left, reach = 1 - smoothing_rates(slots), 1
    while left.max() > 1e-17:
        smoothed[reach:] += left * smoothed[:-reach]
        left, reach = left**2, 2 * reach
    return drivers(preset, contexts.calendar, smoothed)


def additive_values(model: Model, contexts: Context) -> Float[np.ndarray, "rows features"]:
    """φ(x) of the preset `paper` for consecutive rows, as the filter sees them."""
    drivers = history_drivers("paper", contexts, np.asarray(model.covariate_scale), len(model.hours))
    return np.asarray(model.groups.shape)[0, contexts.slot] * drivers[:, model.driver]


class Terms(NamedTuple):
    shape: Float[np.ndarray, "slots features"]
    driver: np.ndarray
    spread: Float[np.ndarray, " features"]  # of a coefficient, before any data

    def values(self, slot: np.ndarray, drivers: np.ndarray) -> Float[np.ndarray, "rows features"]:
        return self.shape[slot] * drivers[:, self.driver]


def join(parts: list[Terms]) -> Terms:
    return Terms(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def daily(slots: int, driver: int, cycles: int, spread: float, fading: float = 0.0) -> Terms:
    """A driver whose effect varies over the day, with less expected of quicker waves."""
    shape, order = waves(slots, cycles)
    return Terms(shape, np.full(len(order), driver), spread / (1 + fading * order))


def additive_terms(slots: int, covariates: int) -> Terms:
    """The slides' additive model. Every feature lies in [0, 1]."""
    fraction = np.arange(slots) / slots
    time_of_day = np.eye(slots) if slots <= 48 else periodic_splines(fraction, 48)
    shapes = [(time_of_day, ONE), (periodic_splines(fraction, 8), DAY_OFF)]
    plain = [*range(MONDAY, DAY_OFF), *range(SEASON, CALENDAR_DRIVERS + 2 * len(SPLINE_KNOTS) * covariates)]
    parts = [Terms(shape, np.full(shape.shape[1], driver), np.ones(shape.shape[1])) for shape, driver in shapes]
    return join(parts + [daily(slots, driver, 0, 1.0) for driver in plain])


def explaining_terms(slots: int, covariates: int, seasons: bool) -> Terms:
    """The default's terms for the calendar and the covariates. Spreads are fractions of the load."""
    parts = [daily(slots, DAY_OFF, 12, 0.06, 0.6), daily(slots, MONDAY + 6, 5, 0.03, 0.6)]
    parts += [daily(slots, MONDAY + day, int(day in (0, 4)), 0.008) for day in range(5)]
    parts += [daily(slots, HOLIDAY, 0, 0.04), daily(slots, DARK, 1, 0.05)]
    # Less than a year cannot tell the season from the weather, and the drifting shape follows it anyway.
    parts += [daily(slots, SEASON + knot, 0, 0.03) for knot in range(SEASON_KNOTS * seasons)]
    for covariate in range(covariates):
        now, fast, slow, *bends = (CALENDAR_DRIVERS + covariate + covariates * at for at in range(3 + 2 * len(BENDS)))
        parts += [daily(slots, now, 1, 0.015, 2), daily(slots, fast, 2, 0.02, 2), daily(slots, slow, 2, 0.025, 2)]
        parts += [daily(slots, bend, 0, 0.007) for bend in bends]
    return join(parts)
