"""The columns that effects are built from: a unit's own curves, its neighbours', the time of day, the network's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from trimtab.fleet.log import Log
from trimtab.planner.default.basis import KnobBasis
from trimtab.planner.default.spells import SERVED, Spells, group_mean

ONE, OWN, NEAR, RHYTHM, NETWORK = range(5)
_MOST_KINDS = 2


@dataclass(frozen=True)
class Layout:
    """Column 0 is 1. A `NEAR` column is the mean of an own line or parabola over one kind of neighbours."""

    bases: list[KnobBasis]
    has_neighbours: bool
    alike: list[str]  # static facts by which like neighbours are also counted apart, such as the band

    @property
    def kinds(self) -> int:
        return self.has_neighbours * (2 + len(self.alike))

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

    def own(self, knob: int) -> np.ndarray:
        return np.flatnonzero((self.role == OWN) & (self.knob == knob))

    def near(self, kind: int) -> np.ndarray:
        return np.flatnonzero((self.role == NEAR) & (self.kind == kind))

    def encode(self, settings: Float[np.ndarray, "rows knobs"]) -> Float[np.ndarray, "rows columns"]:
        """The constant and the own curves, with 0 in the other columns."""
        columns = np.zeros((len(settings), len(self.role)), np.float32)
        columns[:, 0] = 1
        for knob, basis in enumerate(self.bases):
            columns[:, self.own(knob)] = basis(settings[:, knob])
        return columns

    def links(self, log: Log, spells: Spells) -> list[csr_array]:
        """Per kind, how much each unit (a row) feels each other: all, those that serve more, and like ones."""
        units, pairs = len(log.units), log.neighbours
        if pairs is None or not self.kinds:
            return [csr_array((units, units), dtype=np.float32)] * self.kinds
        share = pairs.weight / np.bincount(pairs.unit, pairs.weight, units)[pairs.unit]
        served = group_mean(spells.value[:, SERVED], spells.unit, units)
        factors = [1.0, np.nan_to_num(np.tanh(np.log(served[pairs.neighbour] / served[pairs.unit])))]
        for name in self.alike:
            code = log.facts[name].rank("dense").fill_null(0).to_numpy()
            factors.append(code[pairs.unit] == code[pairs.neighbour])
        index = (pairs.unit, pairs.neighbour)
        return [csr_array(((share * factor).astype(np.float32), index), (units, units)) for factor in factors]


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
