"""A log as a table of units and days, and the times at which its settings changed."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.data.log import Log


class DailyMeans(NamedTuple):
    """The measures are the reward, each guardrail, and last the served weight of a row."""

    means: Float[np.ndarray, "measures units days"]  # NaN where there is no value
    weights: Float[np.ndarray, "measures units days"]


def daily_means(log: Log, starts: Int[np.ndarray, " days"], length: int) -> DailyMeans:
    """Over the `length` seconds from each of the sorted `starts`."""
    cells, totals = len(log.units) * len(starts), np.zeros(())
    for read in log.every_hour().parts:
        rows = read()
        day = np.searchsorted(starts, rows.time, side="right") - 1
        inside = np.flatnonzero((day >= 0) & (rows.time < starts[day] + length))
        values = np.column_stack([rows.reward, rows.guardrails, rows.weight])[inside]
        weights = np.column_stack([rows.weight, rows.guardrail_weights, np.ones(len(rows))])[inside] * ~np.isnan(values)
        cell = rows.unit[inside] * len(starts) + day[inside]
        sides = np.nan_to_num(values) * weights, weights
        totals = totals + np.array([[np.bincount(cell, column, cells) for column in side.T] for side in sides])
    weighted, weight = totals.reshape(2, -1, len(log.units), len(starts))
    return DailyMeans(weighted / np.where(weight > 0, weight, np.nan), weight)


class Changes(NamedTuple):
    """Sorted by unit and time. A change is timed by the first row that ran the new setting."""

    unit: Int[np.ndarray, " changes"]
    time: Int[np.ndarray, " changes"]
    day: Int[np.ndarray, " changes"]  # since 1970, on the spec's clock
    old: Float[np.ndarray, "changes knobs"]
    new: Float[np.ndarray, "changes knobs"]


def find_changes(log: Log) -> Changes:
    found = []
    for read in log.every_hour().parts:
        rows = read()
        at = np.flatnonzero((rows.settings[1:] != rows.settings[:-1]).any(axis=1) & (np.diff(rows.unit) == 0)) + 1
        day = rows.local_time[at] // 86_400
        found.append((rows.unit[at], rows.time[at], day, rows.settings[at - 1], rows.settings[at]))
    return Changes(*map(np.concatenate, zip(*found, strict=True)))
