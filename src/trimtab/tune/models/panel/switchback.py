"""Knobs that all units change on the same days. The days are then the experiments, and the units are not."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import stdtr

from trimtab.tune.models.panel.panel import Panel, alternates
from trimtab.tune.models.panel.unit_days import group_mean

_SHARED = 0.5  # of a knob's variance within units, from which it counts as following the calendar
_LEAST_FREEDOM = 5
_MOST_CORRELATION = 0.95


def _by_period(panel: Panel, values: Float[np.ndarray, "days columns"]) -> tuple[np.ndarray, np.ndarray]:
    """Differences from each unit's mean, and their mean in each period."""
    unit = panel.days.unit
    within = values - group_mean(values, unit, len(panel.context))[unit]
    return within, group_mean(within, panel.period, panel.period.max() + 1)


def follows_calendar(panel: Panel) -> Bool[np.ndarray, " lines"]:
    within, series = _by_period(panel, panel.columns[:, panel.layout.lines])
    shared = (series[panel.period] ** 2).sum(axis=0) > _SHARED * (within**2).sum(axis=0) + 1e-6
    return shared & (len(panel.days) >= 2 * len(series) > 2) & (not panel.cross_sectional)


def _p_value(knob: np.ndarray, outcome: np.ndarray, nuisance: np.ndarray) -> float:
    """Of the knob's coefficient in a regression with autoregressive errors, by Cochrane and Orcutt's method."""

    def residual(design: np.ndarray, target: np.ndarray) -> np.ndarray:
        return target - design @ np.linalg.lstsq(design, target, rcond=1e-6)[0]

    table = np.column_stack([nuisance, knob, outcome])[~np.isnan(outcome)]
    if (freedom := len(table) - np.linalg.matrix_rank(nuisance) - 3) < _LEAST_FREEDOM:
        return np.nan
    errors = residual(table[:, :-1], table[:, -1])
    correlation = errors[1:] @ errors[:-1] / max(errors @ errors, 1e-300)
    # Kendall's correction, since a short series looks less correlated than it is.
    white = table[1:] - min(correlation + (1 + 3 * correlation) / freedom, _MOST_CORRELATION) * table[:-1]
    cause, effect = residual(white[:, :-2], white[:, -2:]).T
    if cause @ cause < 1e-6 * (knob @ knob):
        return np.nan
    explained = (cause @ effect) ** 2 / max((cause @ cause) * (effect @ effect), 1e-300)
    return float(2 * stdtr(freedom, -np.sqrt(freedom * explained / max(1 - explained, 1e-12))))


def switchback_p_values(panel: Panel, values: Float[np.ndarray, " days"]) -> Float[np.ndarray, " lines"]:
    """Whether `values` follow each of the knobs' lines from period to period. NaN where that cannot be tested."""
    found, lines = np.full(len(panel.layout.lines), np.nan), np.flatnonzero(follows_calendar(panel))
    if len(lines):
        knobs, outcome, backdrop = (
            _by_period(panel, each)[1]
            for each in (panel.columns[:, panel.layout.lines], values, np.hstack(panel.backdrop))
        )
        for line in lines:
            if alternates(knobs[:, line]):
                found[line] = _p_value(knobs[:, line], outcome, np.column_stack([np.ones(len(outcome)), backdrop]))
    return found
