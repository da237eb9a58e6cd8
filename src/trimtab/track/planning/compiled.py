"""The planner, compiled, for callers who hold NumPy arrays."""

from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from trimtab.track.models.filter import context_shapes, pack, unpack
from trimtab.track.models.fit import Array, LoadFit, Structure
from trimtab.track.models.state import Exogenous, FilterState
from trimtab.track.planning.decide import decide, outlook
from trimtab.track.planning.request import Decision, Outlook, Request, Standing


@partial(jax.jit, static_argnums=0)
def _decide(structure: Structure, model: LoadFit, state: FilterState, packed: Array) -> Array:
    groups, tariffs = table = (len(model.weight), structure.tariffs)
    scalars = Standing((2, groups), (groups,), (groups,), *[()] * 8)
    shapes = (*context_shapes(model), *Request((), (), (2,), (), (), (tariffs,), table, (), (), (), table, (2,)))
    size = sum(map(prod, scalars))
    standing = Standing(*(part[0] for part in unpack(packed[None, :size], scalars)))
    slot, calendar, covariates, *fields = unpack(packed[size:].reshape(-1, sum(map(prod, shapes))), shapes)
    given = Request(*fields)
    request = given._replace(
        kind=given.kind.astype(int),
        free=given.free > 0,
        leader=given.leader.astype(int),
        opening=given.opening > 0,
        probing=given.probing > 0,
    )
    decision = decide(structure, model, state, Exogenous(slot.astype(int), calendar, covariates), request, standing)
    return jnp.concatenate([field.reshape(len(slot), -1) for field in decision], axis=1)


def plan(
    structure: Structure, model: LoadFit, state: FilterState, contexts: Exogenous, request: Request, standing: Standing
) -> Decision:
    packed = np.concatenate([*standing[:3], standing[3:], pack([*contexts, *request], model)], axis=None)
    with jax.enable_x64(True):
        packed = np.asarray(_decide(structure, model, state, packed))
    groups, table = request.held.shape[1:2], request.held.shape[1:]
    shapes = Decision(table, (), groups, groups, groups, groups, table, (*groups, 2), (), groups, (), (), (), ())
    return Decision(*unpack(packed[: len(request.free)], shapes))


@partial(jax.jit, static_argnums=0)
def _outlook(structure: Structure, model: LoadFit, state: FilterState, packed: Array) -> Outlook:
    slot, *fields, shares = unpack(packed, (*context_shapes(model), (len(model.weight), structure.tariffs)))
    return outlook(structure, model, state, Exogenous(slot.astype(int), *fields), shares)


def look_ahead(
    structure: Structure, model: LoadFit, state: FilterState, contexts: Exogenous, shares: np.ndarray
) -> Outlook:
    with jax.enable_x64(True):
        fields = _outlook(structure, model, state, pack([*contexts, shares], model))
    return Outlook(*(np.asarray(field)[: len(shares)] for field in fields))
