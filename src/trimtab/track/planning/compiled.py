"""The planner, compiled, for callers who hold NumPy arrays."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.track.models.filter import context_shapes, pack, unpack
from trimtab.track.models.fit import Array, LoadFit, Structure
from trimtab.track.models.state import Exogenous, FilterState
from trimtab.track.planning.decide import decide
from trimtab.track.planning.request import Decision, Request


@partial(jax.jit, static_argnums=0)
def _decide(structure: Structure, model: LoadFit, state: FilterState, packed: Array) -> Array:
    table = (len(model.weight), structure.tariffs)
    shapes = (*context_shapes(model), (), (), (), (), table[1:], table, (), (), table, (), ())
    slot, calendar, covariates, *fields = unpack(packed, shapes)
    given = Request(*fields)
    request = given._replace(
        kind=given.kind.astype(int),
        free=given.free > 0,
        leader=given.leader.astype(int),
        opening=given.opening > 0,
        bank=given.bank[0],
        elapsed=given.elapsed[0],
    )
    decision = decide(structure, model, state, Exogenous(slot.astype(int), calendar, covariates), request)
    return jnp.concatenate([field.reshape(len(packed), -1) for field in decision], axis=1)


def plan(structure: Structure, model: LoadFit, state: FilterState, contexts: Exogenous, request: Request) -> Decision:
    """Here `bank` and `elapsed` are repeated in every row of the request."""
    with jax.enable_x64(True):
        packed = _decide(structure, model, state, pack([*contexts, *request], model))
    groups, table = request.held.shape[1:2], request.held.shape[1:]
    return Decision(
        *unpack(
            np.asarray(packed)[: len(request.free)], (table, (), groups, groups, groups, groups, table, (*groups, 2))
        )
    )
