"""The planner's arguments and results as one array each: passing many takes most of a live round."""

from functools import cache
from math import prod

import numpy as np

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.filter import context_shapes, pack
from trimtab.track.models.fit import Array, LoadFit, Structure
from trimtab.track.models.state import GAPS, Exogenous, FlatState, unflatten, unpack
from trimtab.track.planning.decide import decide, outlook
from trimtab.track.planning.request import Decision, Outlook, Request, Standing


def _decide(structure: Structure, model: LoadFit, flat: FlatState, packed: Array) -> Array:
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
        leader=xp.where(given.free > 0, given.leader.astype(int), np.arange(len(slot))),  # padding joins no block
        opening=given.opening > 0,
        probing=given.probing > 0,
    )
    decision = decide(
        structure,
        model,
        unflatten(structure, model, flat),
        Exogenous(slot.astype(int), calendar, covariates),
        request,
        standing,
    )
    return xp.concatenate([field.reshape(len(slot), -1) for field in decision], axis=1)


def plan(
    structure: Structure,
    model: LoadFit,
    flat: FlatState,
    contexts: Exogenous,
    request: Request,
    standing: Standing,
    compiled: bool,
) -> Decision:
    packed = np.concatenate([*standing[:3], standing[3:], pack([*contexts, *request], model)], axis=None)
    packed = np.ascontiguousarray(arrays.run(_decide, compiled, structure, model, flat, packed))
    rows = np.frombuffer(packed, _decision_type(*request.held.shape[1:]), len(request.free))
    return Decision(*[rows[name] for name in Decision._fields])


@cache
def _decision_type(groups: int, tariffs: int) -> np.dtype:
    each, table = (groups,), (groups, tariffs)
    shapes = Decision(table, (), each, each, each, each, table, (groups, 2), (), each, (groups, GAPS), (), (), (), ())
    return np.dtype([(name, float, shape) for name, shape in shapes._asdict().items()])


def _outlook(structure: Structure, model: LoadFit, flat: FlatState, packed: Array) -> Outlook:
    slot, *fields, shares = unpack(packed, (*context_shapes(model), (len(model.weight), structure.tariffs)))
    return outlook(structure, model, unflatten(structure, model, flat), Exogenous(slot.astype(int), *fields), shares)


def look_ahead(
    structure: Structure, model: LoadFit, flat: FlatState, contexts: Exogenous, shares: np.ndarray, compiled: bool
) -> Outlook:
    fields = arrays.run(_outlook, compiled, structure, model, flat, pack([*contexts, shares], model))
    return Outlook(*(np.asarray(field)[: len(shares)] for field in fields))
