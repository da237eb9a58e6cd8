"""The core, compiled, for callers who hold NumPy arrays.

Two shapes are ever compiled for a tracker: one period, and a day with two hours to spare. Shorter requests are padded.
Inputs and outputs cross as one array each, because a live round costs more in dispatch than in arithmetic.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.track.models import features
from trimtab.track.models.filter import update
from trimtab.track.models.state import Array, Context, Decision, Layout, Model, Outcome, Request, State
from trimtab.track.planning.decide import decide

Shapes = tuple[tuple[int, ...], ...]


def _pack(fields: Sequence[Any], rows: int) -> np.ndarray:
    count = len(fields[0])
    columns = [field.reshape(count, -1) if field.ndim != 2 else field for field in fields]
    packed = np.concatenate(columns, axis=1, dtype=float)
    return packed if count == rows else np.concatenate([packed, np.zeros((rows - count, packed.shape[1]))])


def _unpack(packed: Array, shapes: Shapes) -> list[Any]:
    fields, begin = [], 0
    for shape in shapes:
        end = begin + prod(shape)
        fields.append(packed[:, begin:end].reshape(len(packed), *shape))
        begin = end
    return fields


def _context_shapes(model: Model) -> Shapes:
    return (), (features.CALENDAR_DRIVERS,), (model.covariate_scale.shape[1],)


@partial(jax.jit, static_argnums=0)
def _absorb(layout: Layout, model: Model, state: State, packed: Array) -> State:
    groups = (len(model.weight),)

    def step(row: Array | int, state: State) -> State:
        shapes = (*_context_shapes(model), (*groups, layout.tariffs), groups, groups, ())
        slot, calendar, covariates, shares, load, surprise, _ = (part[0] for part in _unpack(packed[row][None], shapes))
        context = Context(slot.astype(int), calendar, covariates)
        return update(layout, model, state, context, Outcome(shares, load, ~jnp.isnan(load), surprise))

    return step(0, state) if len(packed) == 1 else jax.lax.fori_loop(0, packed[:, -1].sum().astype(int), step, state)


@partial(jax.jit, static_argnums=0)
def _decide(layout: Layout, model: Model, state: State, packed: Array) -> Array:
    table = (len(model.weight), layout.tariffs)
    shapes = (*_context_shapes(model), (), (), (), (), table[1:], table, (), (), table, (), ())
    slot, calendar, covariates, *fields = _unpack(packed, shapes)
    given = Request(*fields)
    request = given._replace(
        kind=given.kind.astype(int),
        free=given.free > 0,
        leader=given.leader.astype(int),
        opening=given.opening > 0,
        bank=given.bank[0],
        elapsed=given.elapsed[0],
    )
    decision = decide(layout, model, state, Context(slot.astype(int), calendar, covariates), request)
    return jnp.concatenate([field.reshape(len(packed), -1) for field in decision], axis=1)


class Engine:
    def __init__(self, layout: Layout, model: Model) -> None:
        self.layout, self.model = layout, model
        self.rows = len(model.hours) + -(-len(model.hours) // 12)
        self._learning = layout._replace(budgeted=False, goal="track", grid=0)  # learning does not depend on these
        with jax.enable_x64(True):
            self._model = jax.device_put(model)
        groups = (len(model.weight),)
        table = (*groups, layout.tariffs)
        self._decision_shapes = (table, (), groups, groups, groups, groups, table, (*groups, 2))

    def place(self, state: State) -> State:
        with jax.enable_x64(True):
            return jax.device_put(state)

    def absorb(
        self, state: State, contexts: Context, shares: np.ndarray, load: np.ndarray, surprise: np.ndarray
    ) -> State:
        """The state after at most `rows` further periods. Load is NaN where it was not read."""
        count = len(load)
        packed = _pack([*contexts, shares, load, surprise, np.ones((count, 1))], 1 if count == 1 else self.rows)
        with jax.enable_x64(True):
            return _absorb(self._learning, self._model, state, packed)

    def decide(self, state: State, contexts: Context, request: Request) -> Decision:
        """The decision for at most `rows` periods. Here `bank` and `elapsed` are repeated in every row."""
        count = len(request.free)
        with jax.enable_x64(True):
            packed = _decide(
                self.layout, self._model, state, _pack([*contexts, *request], 1 if count == 1 else self.rows)
            )
        return Decision(*_unpack(np.asarray(packed)[:count], self._decision_shapes))
