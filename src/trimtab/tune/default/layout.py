"""The columns that effects are built from: a unit's own curves, its neighbours', the time of day, the network's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from trimtab.tune.data.log import Log
from trimtab.tune.default.basis import KnobBasis

ONE, OWN, NEAR, RHYTHM, NETWORK = range(5)
GIVEN, NEXT, SECOND = range(3)  # the kinds of neighbours that every layout with neighbours has
_MOST_KINDS = 2
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Layout:
    """Column 0 is 1. A `NEAR` column is the mean of an own line or parabola over one kind of neighbours."""

    bases: list[KnobBasis]
    has_neighbours: bool
    alike: list[str]  # static facts by which like neighbours are also counted apart, such as the band

    @property
    def kinds(self) -> int:
        return self.has_neighbours * (3 + len(self.alike))

    @cached_property
    def _table(self) -> np.ndarray:
        own = [(OWN, knob, order, 0) for knob, basis in enumerate(self.bases) for order in basis.order]
        near = [(NEAR, knob, order, kind) for kind in range(self.kinds) for _, knob, order, _ in own if order < 2]
        return np.array([(ONE, -1, 0, 0), *own, *near, (RHYTHM, -1, 0, 0), (RHYTHM, -1, 0, 1), (NETWORK, -1, 0, 0)])

    @property
    def role(self) -> Int[np.ndarray, " columns"]:
        return self._table[:, 0]

    @property
    def knob(self) -> Int[np.ndarray, " columns"]:
        return self._table[:, 1]

    @property
    def order(self) -> Int[np.ndarray, " columns"]:
        return self._table[:, 2]

    @property
    def kind(self) -> Int[np.ndarray, " columns"]:
        return self._table[:, 3]

    @cached_property
    def broad(self) -> np.ndarray:
        """The own lines and parabolas: what neighbours feel."""
        return np.flatnonzero((self.role == OWN) & (self.order < 2))

    @cached_property
    def lines(self) -> np.ndarray:
        return np.flatnonzero((self.role == OWN) & (self.order == 0))

    @cached_property
    def first_near(self) -> int:
        """The columns before this one are 1 and the own curves."""
        return int((self.role < NEAR).sum())

    def own(self, knob: int) -> np.ndarray:
        return np.flatnonzero((self.role == OWN) & (self.knob == knob))

    def near(self, kind: int) -> np.ndarray:
        return np.flatnonzero((self.role == NEAR) & (self.kind == kind))

    def encode(
        self, settings: Float[np.ndarray, "rows knobs"], order: Literal["C", "F"] = "C"
    ) -> Float[np.ndarray, "rows columns"]:
        """The constant and the own curves, with 0 in the other columns."""
        columns = np.zeros((len(settings), len(self.role)), np.float32, order)
        for start in range(0, len(settings), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            curves = [basis(values) for basis, values in zip(self.bases, settings[rows].T, strict=True)]
            np.concatenate(curves, axis=1, out=columns[rows, 1 : self.first_near])
        columns[:, 0] = 1
        return columns

    def links(self, log: Log) -> list[csr_array]:
        """Per kind, how much each unit (a row) feels each other.

        The given weights are never exact, and what they miss would pass for a gain. So all neighbours count alike
        in a second kind, and their neighbours in a third. The rest are the given weights among like units.
        """
        units, pairs = len(log.units), log.neighbours
        if pairs is None or not self.kinds:
            return [csr_array((units, units), dtype=np.float32)] * self.kinds
        given = _by_row(csr_array((pairs.weight, (pairs.unit, pairs.neighbour)), (units, units)))
        near = ((given + given.T) > 0).astype(float)
        twice = (given + given.T) @ (given + given.T)
        twice.setdiag(0)
        links = [given, _by_row(near), _by_row(twice - twice * near)]
        for name in self.alike:
            code = log.facts[name].rank("dense").fill_null(0).to_numpy()
            links.append(
                given
                * csr_array((code[pairs.unit] == code[pairs.neighbour], (pairs.unit, pairs.neighbour)), (units, units))
            )
        return [link.astype(np.float32) for link in links]


def _by_row(weights: csr_array) -> csr_array:
    return csr_array(weights / np.maximum(weights.sum(axis=1), 1e-300)[:, None])


def fit_layout(log: Log, bases: list[KnobBasis], static: list[str]) -> Layout:
    pairs, alike = log.neighbours, []
    if pairs is None or not len(pairs.unit):
        return Layout(bases, False, [])
    for name in static:
        column = log.facts[name]
        same = (column.gather(pairs.unit) == column.gather(pairs.neighbour)).fill_null(False).to_numpy().mean()
        if 0.05 < same < 0.95 and (column.dtype == pl.String or column.n_unique() <= 6):
            alike.append(name)
    return Layout(bases, True, alike[:_MOST_KINDS])
