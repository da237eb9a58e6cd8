"""The steps that a search may take: one knob to any of its values, or all knobs to a listed setting."""

from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.tune.default.layout import Layout
from trimtab.tune.default.spells import group_totals
from trimtab.tune.default.support import Support
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.spec.schema import Spec

_MOST_SETTINGS = 600
_MOST_VALUES = 200
_REACH, _REACH_AMONG_NEIGHBOURS = 1.6, 0.7


@dataclass(frozen=True)
class Move:
    knobs: Int[np.ndarray, " moved"]
    values: Float[np.ndarray, "options moved"]
    open: Bool[np.ndarray, "units options"]
    columns: Int[np.ndarray, " moved_columns"]
    encoded: Float[np.ndarray, "options columns"]
    group: Int[np.ndarray, " units"] | None  # units that must take the same option

    def together(self, table: Float[np.ndarray, "units options"]) -> np.ndarray:
        """Each unit's row, summed over its group."""
        return table if self.group is None else group_totals(table, self.group)


def _values(knob: int, spec: Spec, layout: Layout) -> np.ndarray:
    space, grid = spec.space, layout.bases[knob].grid
    levels, limit = space.levels[knob], spec.knobs[space.names[knob]].max_change
    if levels is not None and len(levels) <= _MOST_VALUES:
        return levels
    low, high = np.clip(grid[[0, -1]], space.low[knob], space.high[knob])
    count = int(np.clip(4 * (high - low) / limit if limit else 0, len(grid), _MOST_VALUES))
    values = np.linspace(low, high, count)
    if levels is not None:
        return np.unique(levels[np.searchsorted(levels, values).clip(max=len(levels) - 1)])
    # Four digits of the range are plenty, and read better in a plan.
    return np.unique(np.clip(values.round(3 - int(np.log10(max(high - low, 1e-12)) // 1)), low, high))


def list_moves(
    spec: Spec,
    allowed: Allowed,
    layout: Layout,
    support: Support,
    usual: np.ndarray,
    movable: Bool[np.ndarray, " knobs"],
) -> list[Move]:
    """`usual` holds each unit's usual position on each knob, and only `movable` knobs have evidence of an effect."""
    # Neighbours' mean settings hardly stray in a log, and a plan that moves every unit far would take them far too.
    space, reach = spec.space, spec.method.reach * (_REACH_AMONG_NEIGHBOURS if layout.has_neighbours else _REACH)

    def move(knobs: np.ndarray, values: np.ndarray) -> Move:
        is_open = np.ones((len(usual), len(values)), bool)
        for knob, column in zip(knobs, values.T, strict=True):
            fits = (allowed.low[:, knob, None] <= column) & (column <= allowed.high[:, knob, None])
            if "support" not in spec.method.without:
                backed = support.allows(knob, layout.bases[knob], space.unordered[knob], column, usual, reach)
                fits &= backed | (column == allowed.current[:, knob, None])
            is_open &= fits
        settings = np.zeros((len(values), len(space.names)))
        settings[:, knobs] = values
        columns = np.concatenate([layout.own(knob) for knob in knobs])
        group = allowed.shared[knobs[0]] if len(knobs) == 1 else None
        return Move(knobs, values, is_open & ~allowed.pinned[:, None], columns, layout.encode(settings), group)

    if space.profiles is not None:
        return [move(np.arange(len(space.names)), space.profiles)]
    knobs = np.flatnonzero(movable)
    values = [_values(int(knob), spec, layout) for knob in knobs]
    listable = all(allowed.shared[knob] is None and space.levels[knob] is not None for knob in knobs)
    if len(knobs) and listable and prod(map(len, values)) <= _MOST_SETTINGS:
        return [move(knobs, np.array(list(product(*values))))]
    return [move(np.array([knob]), options[:, None]) for knob, options in zip(knobs, values, strict=True)]
