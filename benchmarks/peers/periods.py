"""The log as every peer sees it: a row per setting held, cleared of days, load and the neighbours' doings.

A setting is a level number per knob. Peers share Trimtab's reader and its list of what is allowed, and nothing else.
"""

from itertools import combinations

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from trimtab.tune.data.gather import gather
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.spec.schema import load_spec


def means(values, group, size, weight=None):
    weight = np.ones(len(group)) if weight is None else weight
    total = np.maximum(np.bincount(group, weight, size), 1e-12)
    if values.ndim == 1:
        return np.bincount(group, values * weight, size) / total
    return csr_array((weight / total[group], (group, np.arange(len(group)))), (size, len(group))) @ values


def centred(values, group):
    return values - means(values, group, group.max() + 1)[group]


def ridge(features, target, penalty=1e-6):
    return np.linalg.solve(features.T @ features + penalty * np.eye(features.shape[1]), features.T @ target)


def _starts(*keys):
    """True where a run of equal keys begins."""
    changed = np.any([(key[1:] != key[:-1]).reshape(len(key) - 1, -1).any(axis=1) for key in keys], axis=0)
    return np.concatenate([[True], changed])


class Periods:
    def __init__(self, path, spec):
        self.spec = load_spec(spec)
        log = gather(path, self.spec)
        rows, space = log.rows(), self.spec.space
        self.names, self.units, self.sign = log.units, len(log.units), self.spec.reward.sign
        self.unordered, self.allowed = space.unordered, Allowed(self.spec, log)
        self.levels = [
            np.linspace(low, high, 21) if levels is None else levels
            for levels, low, high in zip(space.levels, space.low, space.high, strict=True)
        ]
        self.top = np.array([len(levels) - 1 for levels in self.levels])
        self.current, self.low, self.high = map(self.number, (log.current, self.allowed.low, self.allowed.high))
        self.profiles = None if space.profiles is None else self.number(space.profiles)

        # First a row per unit, day and setting, since day effects are only seen there.
        first = _starts(rows.unit, rows.local_time // 86_400, rows.settings)
        run = np.cumsum(first) - 1
        unit, setting = rows.unit[first], self.number(rows.settings[first])
        day = np.unique(rows.local_time[first] // 86_400, return_inverse=True)[1]
        reward = means(rows.reward, run, len(unit), rows.weight)
        self.weight = np.bincount(rows.unit, rows.weight, self.units) / np.bincount(rows.unit, minlength=self.units)
        self.typical = means(reward, unit, self.units)
        # The log of a reward that sometimes collapses is all about the collapses.
        self.in_logs = bool(reward.min() > 0 and np.quantile(reward / self.typical[unit], 0.005) > 0.02)
        load = np.log(means(rows.weight, run, len(unit)))
        outcome = self._cleared(np.log(reward) if self.in_logs else reward, unit, day, setting, load, log.neighbours)

        first = _starts(unit, setting)
        self.unit, self.setting = unit[first], setting[first]
        self.outcome = means(outcome, np.cumsum(first) - 1, len(self.unit))
        self.habit = means(self.setting.astype(float), self.unit, self.units)
        squares = (centred(self.setting.astype(float), self.unit) ** 2).sum(axis=0)
        self.spread = np.sqrt(squares / max(len(self.unit) - self.units, 1))
        self.context = self._context(log, rows)

    def number(self, settings):
        pairs = zip(self.levels, settings.T, strict=True)
        return np.stack([np.searchsorted((own[1:] + own[:-1]) / 2, values) for own, values in pairs], axis=1)

    def values(self, setting):
        values = np.stack([own[numbers] for own, numbers in zip(self.levels, setting.T, strict=True)], axis=1)
        return np.where((setting == self.current).all(axis=1, keepdims=True), self.allowed.current, values)

    def reward(self, outcome):
        return np.exp(outcome) if self.in_logs else outcome

    def quadratic(self, setting, pairs=False):
        """A line and a parabola per ordered knob, a flag per choice, and products of two knobs if asked or few."""
        scaled = 2 * setting / np.maximum(self.top, 1) - 1
        ordered = np.flatnonzero(~self.unordered & (self.top > 1))
        columns = [scaled[:, ordered], scaled[:, ordered] ** 2]
        columns += [
            setting[:, [knob]] == np.arange(1, top + 1) for knob, top in enumerate(self.top) if knob not in ordered
        ]
        if pairs or len(self.top) <= 4:
            columns += [scaled[:, [first]] * scaled[:, [second]] for first, second in combinations(ordered, 2)]
        return np.hstack(columns, dtype=float)

    def _cleared(self, outcome, unit, day, setting, load, neighbours):
        """One regression within units separates own settings from days, load and the neighbours' settings."""
        own, nuisance = self.quadratic(setting), []
        self.spill = None
        if neighbours is not None:
            weight = neighbours.weight / np.bincount(neighbours.unit, neighbours.weight)[neighbours.unit]
            around = csr_array((weight, (neighbours.unit, neighbours.neighbour)), (self.units, self.units))
            by_day = np.repeat(means(own, unit, self.units)[:, None], day.max() + 1, axis=1)
            by_day[unit, day] = own
            nuisance.append((around @ by_day.reshape(self.units, -1)).reshape(by_day.shape)[unit, day])
            # How much weighted reward is exposed to each unit's setting.
            self.exposure = around.T @ (self.weight * (self.typical if self.in_logs else 1))
        if self.units >= 100:  # with fewer, a day's mean is mostly noise
            nuisance.append(np.eye(day.max() + 1)[day])
        if self.spec.reward.weight and _starts(unit, setting).mean() > 0.5:
            # Compare settings at equal load: a unit that hands its users to the next has gained nothing.
            # Where settings seldom change, load varies by chance, which says little about load handed on.
            moved = centred(load, unit)
            usual, speed = (fact - fact.mean() for fact in (load - moved, means(outcome, unit, self.units)[unit]))
            nuisance.append(moved[:, None] * np.column_stack([np.ones(len(unit)), moved, usual, speed, speed**2]))
        if not nuisance:
            return outcome
        others = centred(np.hstack(nuisance), unit)
        fitted = ridge(np.hstack([others, centred(own, unit)]), centred(outcome, unit), 1e-3)[: others.shape[1]]
        if neighbours is not None:
            self.spill = fitted[: own.shape[1]]
        return outcome - others @ fitted

    def _context(self, log, rows):
        """Static facts and each counter's mean over the log, which no one period's setting decides."""
        columns = []
        for fact in log.facts.select(self.spec.static):
            if fact.dtype == pl.String:
                common = fact.drop_nulls().value_counts(sort=True).to_series()[:20].sort()
                columns += [fact.eq_missing(name).to_numpy() for name in common]
            else:
                columns.append(fact.fill_null(fact.median()).to_numpy())
        for counter in rows.counters.T:
            filled = np.where(np.isnan(counter), np.nanmedian(counter), counter)
            columns.append(means(np.log1p(filled) if filled.min() >= 0 else filled, rows.unit, self.units))
        return np.stack(columns, axis=1, dtype=float) if columns else np.zeros((self.units, 1))
