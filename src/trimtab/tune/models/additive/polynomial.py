"""A score as a polynomial in the layout's columns, with coefficients that differ by unit.

Tables have a row per feature and a column per unit, so that picking features copies whole rows.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.contraction import contract
from trimtab.tune.models.slicing import Units

_ROWS_AT_ONCE = 256


class Slopes(NamedTuple):
    """A group's slope, in each unit and draw, is the sum of its features' values times their weights."""

    values: Float[np.ndarray, "features units"]
    group: Int[np.ndarray, " features"]
    weights: Float[np.ndarray, "features draws"]

    def of(self, groups: Int[np.ndarray, " groups"]) -> Float[np.ndarray, "groups units draws"]:
        result = np.empty((len(groups), self.values.shape[1], self.weights.shape[1]), np.float32)
        for slopes, mine in zip(result, groups[:, None] == self.group, strict=True):
            np.dot(self.values[mine].T, self.weights[mine], out=slopes)
        return result


class _Split(NamedTuple):
    pairs: Int[np.ndarray, "pairs 2"]
    feature: Int[np.ndarray, " touched"]
    pair: Int[np.ndarray, " touched"]
    fixed: Int[np.ndarray, " touched"]  # the feature's column that does not move, or 0


@dataclass(frozen=True)
class Polynomial:
    """A weighted sum of features. Each is a term, the product of two columns, times a factor of the unit."""

    terms: Int[np.ndarray, "terms 2"]
    term: Int[np.ndarray, " features"]
    factor: Int[np.ndarray, " features"]
    factors: Float[np.ndarray, "factors units"]
    weights: Float[np.ndarray, "features draws"]
    _splits: dict[bytes, _Split] = field(default_factory=dict)

    @classmethod
    def of(cls, features: np.ndarray, weights: np.ndarray, context: Float[np.ndarray, "units context"]) -> Polynomial:
        terms, term = np.unique(features[:, :2], axis=0, return_inverse=True)
        used, factor = np.unique(features[:, 2], return_inverse=True)
        return cls(terms, term, factor, context.T[used], weights)

    def first_draw(self) -> Polynomial:
        """With one draw, the features of a term add up to one."""
        by_factor = np.zeros((len(self.terms), len(self.factors)), np.float32)
        np.add.at(by_factor, (self.term, self.factor), self.weights[:, 0])
        each = np.arange(len(self.terms))
        return Polynomial(self.terms, each, each, by_factor @ self.factors, np.ones((len(each), 1), np.float32))

    def take(self, units: Units) -> Polynomial:
        return replace(self, factors=self.factors[:, units])

    def __call__(self, columns: Float[np.ndarray, "rows columns"], unit: np.ndarray | None = None) -> np.ndarray:
        """The value in each draw. Rows are the units, unless each names its `unit`."""
        result = np.empty((len(columns), self.weights.shape[1]), np.float32)
        for start in range(0, len(columns), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            table = np.ascontiguousarray(columns[rows].T)
            values = (table[self.terms[:, 0]] * table[self.terms[:, 1]])[self.term]
            values *= (self.factors[:, rows] if unit is None else self.factors.take(unit[rows], axis=1))[self.factor]
            np.dot(values.T, self.weights, out=result[rows])
        return result

    def split(self, columns: Float[np.ndarray, "units columns"], moved: np.ndarray) -> tuple[np.ndarray, Slopes]:
        """With the other columns as they are, the value is a constant plus a weighted sum of products of two moved
        columns. Returns those pairs, with each moved column times 1 first, and their weights by the pair's number.
        """
        if (key := moved.tobytes()) not in self._splits:
            self._splits[key] = self._split(moved)
        pairs, feature, pair, fixed = self._splits[key]
        values = self.factors[self.factor[feature]]
        values *= columns.T[fixed]
        return pairs, Slopes(values, pair, self.weights[feature])

    def _split(self, moved: np.ndarray) -> _Split:
        both = self.terms[self.term]
        feature = np.flatnonzero(np.isin(both, moved).any(axis=1))
        both = both[feature]
        inside = np.isin(both, moved)
        products = -np.sort(-np.where(inside, both, 0), axis=1)
        pairs = np.vstack([_alone(moved), np.unique(products[inside.all(axis=1)], axis=0)])
        pair = (products[:, None] == pairs).all(axis=2).nonzero()[1]
        return _Split(pairs, feature, pair, np.where(inside, 0, both).max(axis=1))


def _alone(moved: Int[np.ndarray, " moved"]) -> Int[np.ndarray, "moved 2"]:
    """Each column as a pair with column 0, which is 1."""
    return np.column_stack([moved, 0 * moved])


def rise(
    weights: Float[np.ndarray, "pairs units draws"],
    pairs: Int[np.ndarray, "pairs 2"],
    options: Float[np.ndarray, "options columns"],
    start: Float[np.ndarray, "units columns"],
) -> Float[np.ndarray, "units 1+options draws"]:
    """From `start` to itself and to each option."""

    def products(columns: np.ndarray) -> np.ndarray:
        return columns.T[pairs[:, 0]] * columns.T[pairs[:, 1]]

    ends = np.zeros((1 + len(options), *weights.shape[1:]), np.float32)
    np.dot(products(options).T, weights.reshape(len(pairs), ends[0].size), out=ends[1:].reshape(-1, ends[0].size))
    ends[1:] -= contract("pu,pud->ud", products(start), weights)
    return ends.swapaxes(0, 1)
