"""Learning from one period's reading, for any load model: a step of a two-stage extended Kalman filter."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from trimtab.track.models import arrays, features, noise
from trimtab.track.models.arrays import xp
from trimtab.track.models.estimation import transform
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Structure
from trimtab.track.models.interface import LOAD_MODELS
from trimtab.track.models.state import (
    GAPS,
    NORMAL_95,
    Belief,
    Exogenous,
    FilterState,
    FlatState,
    GroupView,
    Observation,
    flatten,
    unflatten,
    unpack,
)

AS_DECIDED = 0.05  # shares that were sent this near to the decision still test its interval
CALIBRATION_RATE = 0.5  # a day, in the log of the intervals' width: they settle within weeks


def restore(group: GroupFit, modelled: Array) -> Array:
    """The load at a modelled value."""
    linear = modelled * group.unit
    return xp.minimum(linear, group.knee) * xp.exp(xp.clip(linear / group.knee - 1, 0, 30))


def update(
    structure: Structure, model: LoadFit, state: FilterState, context: Exogenous, seen: Observation
) -> FilterState:
    """The state one period later. A period without a reading still ages the state and feeds the rebound."""
    kind = LOAD_MODELS[structure.model]
    smoothed = features.smooth(state.smoothed, context.covariates, model.covariate_scale, len(model.hours))
    drivers = features.drivers(kind.covariate_drivers, context.calendar[None], smoothed[None])[0, model.driver]

    def learn(group: GroupFit, belief: Belief, seen: Observation) -> Belief:
        return _correct(GroupView(structure, model, group, belief), context.slot, drivers, seen)

    def next_day(group: GroupFit, belief: Belief) -> Belief:
        return kind.next_day(GroupView(structure, model, group, belief), context.calendar)

    beliefs = arrays.vmap(learn, model.groups, state.beliefs, seen)
    slow = beliefs._replace(covariance=None)  # a branch would copy it
    slow = arrays.when(context.slot == len(model.hours) - 1, partial(arrays.vmap, next_day, model.groups), slow)
    return FilterState(slow._replace(covariance=beliefs.covariance), smoothed)


def _correct(view: GroupView, slot: Array, drivers: Array, seen: Observation) -> Belief:
    structure, model, group, belief = view
    kind, slots, feature = LOAD_MODELS[structure.model], len(model.hours), group.shape[slot] * drivers
    gain = belief.covariance @ feature
    variance = feature @ gain + group.white[slot]
    modelled, baseline_gradient = kind.baseline(group, belief, slot, feature)
    baseline, controls = restore(group, modelled), kind.gap_terms(belief, slot[None], seen.gaps[None])[0]
    modelled, baseline_gradient = modelled + controls @ belief.response, baseline_gradient + controls
    (shift, indirect, gradient), belief = kind.steering(view, slot, baseline, seen)
    echo = (indirect / group.slope(baseline)) ** 2

    whitened = gradient / group.slope(baseline) + baseline_gradient
    response_gain = belief.response_covariance @ whitened
    total = variance + whitened @ response_gain
    raw = transform(xp.where(seen.read, seen.load - shift, baseline), group.unit, group.knee) - modelled
    std = xp.sqrt(total + xp.maximum(noise.excess(belief.noise, seen.shares), 0) + belief.volatility[0] * echo)
    belief, error, faulty = kind.robustify(view._replace(belief=belief), slot, seen, modelled, raw, std)

    trusted, step = seen.read & ~faulty, seen.read / variance
    innovations = xp.append(whitened, error + whitened @ belief.response)
    # A clipped error counts for less, so it leaves the response more open.
    weight = trusted * xp.where(error == raw, 1, error / raw) / total
    # Quantile tracking, as in adaptive conformal inference.
    missed = (xp.abs(seen.surprise) > NORMAL_95 * xp.exp(belief.widening)) - 0.05
    judged = trusted & ~xp.isnan(seen.surprise)
    belief = belief._replace(
        means=belief.means + xp.outer(innovations, gain * step),
        covariance=belief.covariance - xp.outer(gain, gain) * step,
        response=belief.response + response_gain * (trusted * error / total),
        response_covariance=belief.response_covariance - xp.outer(response_gain, response_gain) * weight,
        widening=xp.clip(belief.widening + judged * missed * CALIBRATION_RATE / slots, -2, 3),
        readings=belief.readings + seen.read,
    )
    if structure.learns_noise:
        belief = noise.learn(belief, seen.shares, echo, error, total, trusted, slots)
    return kind.transition(view._replace(belief=belief), whitened * trusted * error / total, whitened**2 * weight)


def pack(fields: Sequence[Any], model: LoadFit) -> np.ndarray:
    """One array, padded to one period or `most_rows`: only two shapes compile, and dispatch is most of a live round."""
    count = len(fields[0])
    if count == 1:
        return np.concatenate(fields, axis=None, dtype=float)[None]
    columns = [field.reshape(count, field.size // count) for field in fields]
    packed = np.zeros((model.most_rows, sum(column.shape[1] for column in columns)))
    np.concatenate(columns, axis=1, out=packed[:count])
    return packed


def context_shapes(model: LoadFit) -> tuple[tuple[int, ...], ...]:
    return (), (features.CALENDAR_DRIVERS,), (model.covariate_scale.shape[1],)


def _absorb(structure: Structure, model: LoadFit, flat: FlatState, packed: Array) -> FlatState:
    groups, state = (len(model.weight),), unflatten(structure, model, flat)

    def step(row: Array | int, state: FilterState) -> FilterState:
        shapes = (
            *context_shapes(model),
            (*groups, structure.tariffs),
            (*groups, structure.anticipation, structure.tariffs),
            (*groups, structure.tariffs),
            (*groups, GAPS),
            *[groups] * 3,
        )
        slot, calendar, covariates, shares, coming, decided, gaps, expected, std, load = (
            part[0] for part in unpack(packed[row][None], shapes)
        )
        context = Exogenous(slot.astype(int), calendar, covariates)
        surprise = xp.where(xp.abs(shares - decided).sum(axis=1) < AS_DECIDED, (load - expected) / std, xp.nan)
        seen = Observation(shares, coming, load, ~xp.isnan(load), gaps, surprise)
        return update(structure, model, state, context, seen)

    count = xp.count_nonzero(packed[:, 1 + features.ONE])  # that driver is 0 only in the padding
    return flatten(step(0, state) if len(packed) == 1 else arrays.repeat(count, step, state))


def absorb(
    structure: Structure, model: LoadFit, flat: FlatState, *columns: np.ndarray, compiled: bool = True
) -> FlatState:
    """The state after further periods.

    The columns are their contexts, shares and coming shares; their decisions' shares, gaps, expected load and std;
    and their load. What is unknown is NaN.
    """
    return arrays.run(_absorb, compiled, _learning(structure), model, flat, pack(columns, model))


@cache
def _learning(structure: Structure) -> Structure:
    """Without what only the planner reads, so that a change of limits compiles no new filter."""
    return structure._replace(
        policy="", budgeted=False, goal="track", grid=0, billed=False, windows=0, holdout=False, blocks=True
    )
