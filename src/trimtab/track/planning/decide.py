"""From a state and a request to shares: `decide`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from trimtab.track.models.fit import Array, LoadFit, Structure
from trimtab.track.models.forecast import Forecast, forecast
from trimtab.track.models.interface import LOAD_MODELS
from trimtab.track.models.state import NORMAL_95, Exogenous, FilterState
from trimtab.track.planning import optimistic, probing
from trimtab.track.planning.budget import within_budget
from trimtab.track.planning.objectives import Problem, pose
from trimtab.track.planning.request import Decision, Request

# A policy has a `chooser`, which gives shares as a function of the price on dear time, and the `path` that they lie on.
POLICIES = {"probing": probing, "optimistic": optimistic}


def decide(structure: Structure, model: LoadFit, state: FilterState, contexts: Exogenous, request: Request) -> Decision:
    ahead = forecast(structure, model, state, contexts)
    problem = pose(structure, model, request, model.weight @ ahead.baseline)
    shares = choose_shares(structure, model, state, ahead, request, problem)
    return _describe(structure, model, state, ahead, problem, shares)


def choose_shares(
    structure: Structure, model: LoadFit, state: FilterState, ahead: Forecast, request: Request, problem: Problem
) -> Float[Array, "periods groups tariffs"]:
    choose = POLICIES[structure.policy].chooser(structure, model, state, ahead, request, problem)

    def plan(price: Array) -> Array:
        return jnp.where(request.free[:, None, None], choose(price), request.held)

    shares = (
        within_budget(structure, model, ahead, request, problem, plan) if structure.budgeted else plan(np.zeros(()))
    )
    default = (np.arange(structure.tariffs) == structure.default)[None, None]
    moved = jnp.where(default, 0, jnp.maximum(shares, 0))
    return jnp.where(default, jnp.maximum(1 - moved.sum(axis=2, keepdims=True), 0), moved)


def _describe(
    structure: Structure, model: LoadFit, state: FilterState, ahead: Forecast, problem: Problem, shares: Array
) -> Decision:
    effect, expected = ahead.effect.swapaxes(0, 1), ahead.expected(shares).T
    loads = (expected - (effect * shares).sum(axis=2))[:, :, None] + effect
    pairs = shares[:, :, :, None] * shares[:, :, None, :]
    noise, uncertainty = ((form.swapaxes(0, 1) * pairs).sum(axis=(2, 3)) for form in (ahead.noise, ahead.uncertainty))
    std = jnp.sqrt(jnp.maximum(noise + uncertainty, 0.25 * jnp.abs(uncertainty)))

    def corners(cap: Array, effect: Array) -> Array:
        path = POLICIES[structure.policy].path(structure, cap, effect)
        return jnp.concatenate([path.start, path.start + path.step])

    ends = (jax.vmap(corners)(problem.cap, effect) * loads[:, None]).sum(axis=3)
    reach = jnp.stack([jnp.minimum(ends.min(axis=1), expected), jnp.maximum(ends.max(axis=1), expected)], axis=2)
    bounds = LOAD_MODELS[structure.model].bounds(model)
    baseline, expected, reach = (jnp.clip(part, *bounds) for part in (ahead.baseline.T, expected, reach))
    margin = NORMAL_95 * std * jnp.exp(state.beliefs.widening)[None]
    return Decision(
        shares, jnp.where(problem.aimed, problem.loss.target, jnp.nan), baseline, expected, std, margin, loads, reach
    )
