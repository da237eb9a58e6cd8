"""The columns of an effect: a unit's own curves, its neighbours', the time of day and the network's prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.panel.basis import KnobBasis
from trimtab.tune.models.panel.graph import Graph

ONE, OWN, NEAR, RHYTHM, LEARNED = range(5)
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class ColumnLayout:
    """Column 0 is 1. A `NEAR` column is the mean of an own line or parabola over one kind of neighbours."""

    bases: list[KnobBasis]
    graph: Graph | None

    @property
    def kinds(self) -> int:
        return self.graph.kinds if self.graph else 0

    @cached_property
    def _table(self) -> np.ndarray:
        own = [(OWN, knob, order, 0) for knob, basis in enumerate(self.bases) for order in basis.order]
        near = [(NEAR, knob, order, kind) for kind in range(self.kinds) for _, knob, order, _ in own if order < 2]
        return np.array([(ONE, -1, 0, 0), *own, *near, (RHYTHM, -1, 0, 0), (RHYTHM, -1, 0, 1), (LEARNED, -1, 0, 0)])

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

    @property
    def all_near(self) -> slice:
        return slice(self.first_near, self.first_near + self.kinds * len(self.broad))

    @property
    def learned(self) -> int:
        return len(self.role) - 1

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

    def encode_some(self, knobs: np.ndarray, values: Float[np.ndarray, "rows moved"]) -> np.ndarray:
        """`encode`, with 0 in the other knobs' curves too."""
        columns = np.zeros((len(values), len(self.role)), np.float32, "F")
        columns[:, 0] = 1
        for knob, column in zip(knobs, values.T, strict=True):
            columns[:, self.own(knob)] = self.bases[knob](column)
        return columns
