"""What may change how a unit responds. All of it is constant in a unit, so none can take a setting's credit."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.tune.data.log import Log
from trimtab.tune.models.dataset import REWARD, SERVED
from trimtab.tune.models.panel.basis import KnobBasis
from trimtab.tune.models.panel.unit_days import UnitDays, group_mean

FEW_UNITS = 12  # up to this many, each unit gets curves of its own
MANY_UNITS = 3 * FEW_UNITS  # from this many on, units can teach bends and products of their context
_MOST_CATEGORIES = 12
_MOST_PRODUCTS = 20  # columns whose products with each other are candidates
_MOST_MEASURED = 16
_NOVEL = 0.02  # the part of a measured column's variance that the columns before it must leave unexplained
_COPY = 0.999  # the correlation at which two facts are one
_WINSORISED, _CONTINUOUS = 0.005, 200  # the tails that are cut off a column with over this many values
_LESS_SKEWED = 0.3  # the fall in skewness that is worth a logarithm
_WILDEST = 4  # standard deviations, so that no product of two outliers sets a unit's plan
_SQUASH = 1.3  # makes a normal column nearly uniform under tanh
_LEAST_STD = 0.1  # that a bend or a product must keep once the plain columns are taken out
CONSTANT, PLAIN, BENT, PRODUCT, HABIT = range(5)


@dataclass(frozen=True)
class UnitContext:
    """Turns units into columns: 1, the plain columns, their bends and products, and each knob's usual value."""

    static: list[str]
    categories: dict[str, list[str]]
    named_units: list[str]
    measured: bool  # whether means of the log's measurements are used
    facts: int  # the columns before this one are 1 and the plain ones, but for the reward's own mean
    picked: Int[np.ndarray, " plain"]
    logarithmic: Bool[np.ndarray, " plain"]
    bounds: Float[np.ndarray, "2 plain"]
    centre: Float[np.ndarray, " plain"]
    scale: Float[np.ndarray, " plain"]
    kind: Int[np.ndarray, " columns"]
    parents: Int[np.ndarray, "columns 2"]  # plain columns; for a bend its parent and power; for a habit its knob
    mixing: Float[np.ndarray, "columns columns"]  # centres and scales them, and takes the plain columns out of the rest

    def __call__(self, log: Log, days: UnitDays, bases: list[KnobBasis]) -> np.ndarray:
        raw = np.hstack(_raw(log, days, self.static, self.categories, self.named_units, self.measured))
        plain = _transform(raw[:, self.picked], self.logarithmic, self.bounds)
        plain = np.nan_to_num((plain - self.centre) / self.scale)
        columns = _expand(plain, _habits(log, days, bases), self.kind, self.parents)
        return np.clip(columns @ self.mixing, -_WILDEST, _WILDEST).astype(np.float32)


def _raw(
    log: Log, days: UnitDays, static: list[str], categories: dict[str, list[str]], named: list[str], measured: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Given facts, and means of what was measured."""
    units = len(log.units)
    given = [np.empty((units, 0)), *(np.array(log.units) == name for name in named)]
    for name in static:
        if name in categories:
            given += [(log.facts[name].cast(pl.String) == value).to_numpy().astype(float) for value in categories[name]]
        else:
            given.append(log.facts[name].cast(pl.Float64, strict=False).to_numpy())
    if not measured:
        return np.column_stack(given).astype(float), np.empty((units, 0))
    own = group_mean(days.value, days.unit, units)
    around = np.full((units, 3), np.nan)
    if pairs := log.neighbours:
        around[:, :2] = group_mean(own[pairs.neighbour][:, [REWARD, SERVED]], pairs.unit, units, pairs.weight)
        around[:, 2] = np.bincount(pairs.unit, pairs.weight, units)
    rest = group_mean(np.hstack([days.harmonics, days.counters]), days.unit, units)
    return np.column_stack(given).astype(float), np.hstack([own[:, 1:], around[:, 1:], rest, own[:, :1], around[:, :1]])


def _habits(log: Log, days: UnitDays, bases: list[KnobBasis]) -> np.ndarray:
    usual = group_mean(days.settings, days.unit, len(log.units))
    usual = np.where(np.isnan(usual), log.current, usual)
    return np.column_stack([basis(values)[:, :1].sum(axis=1) for basis, values in zip(bases, usual.T, strict=True)])


def _transform(raw: np.ndarray, logarithmic: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    clipped = np.clip(raw, *bounds)
    return np.log(clipped, out=clipped, where=logarithmic)


def _expand(plain: np.ndarray, habits: np.ndarray, kind: np.ndarray, parents: np.ndarray) -> np.ndarray:
    columns, plain = np.ones((len(plain), len(kind)), order="F"), np.asfortranarray(plain)
    first, second = parents.T
    columns[:, kind == PLAIN] = plain
    columns[:, kind == BENT] = np.cos(
        np.pi * second[kind == BENT] * (1 + np.tanh(plain[:, first[kind == BENT]] / _SQUASH)) / 2
    )
    columns[:, kind == PRODUCT] = plain[:, first[kind == PRODUCT]] * plain[:, second[kind == PRODUCT]]
    columns[:, kind == HABIT] = habits[:, first[kind == HABIT]]
    return columns


def _skew(values: np.ndarray) -> float:
    centred = values - values.mean()
    return abs(np.mean(centred**3)) / centred.std() ** 3


def _distinct(plain: np.ndarray, given: int) -> list[int]:
    """The given facts but for copies, then the measured columns that add most to them."""
    left, picked = plain.copy(), []

    def take(index: int) -> None:
        picked.append(index)
        if (size := left[:, index] @ left[:, index]) > 1e-6 * len(plain):
            left[:] -= np.outer(left[:, index], left[:, index] @ left / size)

    for index in range(given):
        if not picked or np.abs(plain[:, picked].T @ plain[:, index]).max() < _COPY * len(plain):
            take(index)
    for index in range(given, plain.shape[1]):
        if left[:, index].var() > _NOVEL and (len(picked) < given + _MOST_MEASURED or index >= plain.shape[1] - 2):
            take(index)
    return picked


def fit_context(log: Log, days: UnitDays, bases: list[KnobBasis], static: list[str], measured: bool) -> UnitContext:
    units = len(log.units)
    categories = {}
    for name in static:
        if log.facts[name].dtype == pl.String:
            counts = log.facts[name].drop_nulls().value_counts(name=name + "'s count").rows()
            common = sorted(counts, key=lambda pair: (-pair[1], pair[0]))[:_MOST_CATEGORIES]
            categories[name] = [value for value, count in common if count >= max(2, units / 100)]
    named = list(log.units) if 1 < units <= FEW_UNITS and measured else []
    given, means = _raw(log, days, static, categories, named, measured and units > FEW_UNITS)
    raw = np.hstack([given, means])
    described = []
    for index, column in enumerate(raw.T):
        values = column[np.isfinite(column)]
        if len(values) < 2 or np.ptp(values) <= 1e-9 * np.abs(values).max():
            continue
        distinct = len(np.unique(values))
        bounds = np.quantile(values, [_WINSORISED, 1 - _WINSORISED] if distinct > _CONTINUOUS else [0, 1])
        if bounds[0] == bounds[1]:
            continue
        values = np.clip(values, *bounds)
        logarithmic = bounds[0] > 0 and _skew(np.log(values)) < _skew(values) - _LESS_SKEWED
        values = np.log(values) if logarithmic else values
        described.append((index, logarithmic, *bounds, values.mean(), values.std(), distinct))
    table = np.array(described, float).reshape(-1, 7)
    plain = _transform(raw[:, table[:, 0].astype(int)], table[:, 1] > 0, table[:, 2:4].T)
    plain = np.nan_to_num((plain - table[:, 4]) / table[:, 5])
    chosen = _distinct(plain, int((table[:, 0] < given.shape[1]).sum()))
    table, plain = table[chosen], plain[:, chosen]

    layout = [(CONSTANT, 0, 0), *((PLAIN, index, index) for index in range(len(chosen)))]
    if units > MANY_UNITS:
        layout += [
            (BENT, index, power) for index in range(len(chosen)) for power in (2, 3, 4) if table[index, 6] > power
        ]
        layout += [(PRODUCT, *pair) for pair in combinations(range(min(len(chosen), _MOST_PRODUCTS)), 2)]
    if measured and units > FEW_UNITS:
        layout += [(HABIT, knob, knob) for knob in range(len(bases))]
    kind, parents = np.array(layout)[:, 0], np.array(layout)[:, 1:]
    columns = _expand(plain, _habits(log, days, bases), kind, parents)
    mixing, simple = np.eye(len(kind)), kind <= PLAIN
    mixing[np.ix_(simple, ~simple)] = -np.linalg.lstsq(columns[:, simple], columns[:, ~simple], rcond=1e-4)[0]
    size = np.sqrt(np.mean((columns @ mixing) ** 2, axis=0))
    useful = size > _LEAST_STD
    return UnitContext(
        static=static,
        categories=categories,
        named_units=named,
        measured=means.shape[1] > 0,
        facts=1 + int((table[:, 0] < given.shape[1] + max(means.shape[1] - 2, 0)).sum()),
        picked=table[:, 0].astype(int),
        logarithmic=table[:, 1] > 0,
        bounds=table[:, 2:4].T,
        centre=table[:, 4],
        scale=table[:, 5],
        kind=kind[useful | simple],
        parents=parents[useful | simple],
        mixing=(mixing / np.where(useful, size, 1))[np.ix_(useful | simple, useful | simple)],
    )
