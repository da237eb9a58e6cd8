"""From a state and a request to shares: `decide`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from trimtab.track.models.filter import NORMAL_95
from trimtab.track.models.forecast import Forecast, forecast
from trimtab.track.models.state import Array, Context, Decision, Layout, Model, Request, Settings, State
from trimtab.track.planning import exact, ladder, optimistic
from trimtab.track.planning.budget import within_budget
from trimtab.track.planning.problem import Problem, pose


def decide(layout: Layout, model: Model, state: State, contexts: Context, request: Request) -> Decision:
    ahead = forecast(layout, model, state, contexts)
    problem = pose(layout, model, request, model.weight @ ahead.baseline)
    shares = choose_shares(layout, model, state, ahead, request, problem)
    return _describe(layout, model, state, ahead, problem, shares)


def choose_shares(
    layout: Layout, model: Model, state: State, ahead: Forecast, request: Request, problem: Problem
) -> Float[Array, "periods groups tariffs"]:
    if layout.preset == "paper":
        choose = optimistic.chooser(layout, model, state, ahead, problem)
    else:
        # Probing is planning for a response drawn from what is still uncertain. So it obeys every limit, and it fades.
        uncertain = jnp.minimum(ahead.effect_spread / (jnp.abs(ahead.effect) + 1e-300), 1) * ahead.effect_spread
        doubt = Settings(*model.settings).probe * uncertain * request.draws[request.leader].swapaxes(0, 1)
        # No probe tries a tariff against its purpose, unless that is what it has been seen to do.
        side = np.sign(layout.default - np.arange(layout.tariffs))[None, None]
        drawn = jnp.where(side * ahead.effect > 0, side * jnp.abs(ahead.effect + doubt), ahead.effect + doubt)
        choose = exact.chooser(layout, ahead._replace(effect=drawn), request, problem)

    def plan(price: Array) -> Array:
        shares = choose(price)
        if layout.preset == "paper":
            probes = optimistic.opening(layout, request, problem)
            shares = jnp.where(request.opening[request.leader, None, None], probes, shares)
        return jnp.where(request.free[:, None, None], shares, request.held)

    shares = within_budget(layout, model, ahead, request, problem, plan) if layout.budgeted else plan(np.zeros(()))
    default = (np.arange(layout.tariffs) == layout.default)[None, None]
    moved = jnp.where(default, 0, jnp.maximum(shares, 0))
    return jnp.where(default, jnp.maximum(1 - moved.sum(axis=2, keepdims=True), 0), moved)


def _describe(layout: Layout, model: Model, state: State, ahead: Forecast, problem: Problem, shares: Array) -> Decision:
    settings = Settings(*model.settings)
    effect, expected = ahead.effect.swapaxes(0, 1), ahead.expected(shares).T
    loads = (expected - (effect * shares).sum(axis=2))[:, :, None] + effect
    pairs = shares[:, :, :, None] * shares[:, :, None, :]
    noise, doubt = ((form.swapaxes(0, 1) * pairs).sum(axis=(2, 3)) for form in (ahead.noise, ahead.doubt))
    spread = jnp.sqrt(jnp.maximum(noise + doubt, 0.25 * jnp.abs(doubt)))

    def corners(cap: Array, effect: Array) -> Array:
        rungs = (
            ladder.adjacent(layout, cap, len(effect))
            if layout.preset == "paper"
            else ladder.merit_order(layout, cap, effect)
        )
        return jnp.concatenate([rungs.start, rungs.start + rungs.step])

    ends = (jax.vmap(corners)(problem.cap, effect) * loads[:, None]).sum(axis=3)
    reach = jnp.stack([jnp.minimum(ends.min(axis=1), expected), jnp.maximum(ends.max(axis=1), expected)], axis=2)
    baseline = ahead.baseline.T
    if layout.preset == "paper":
        baseline, expected, reach = (
            jnp.clip(part, settings.floor, settings.bound) for part in (baseline, expected, reach)
        )
    margin = NORMAL_95 * spread * jnp.exp(state.beliefs.widening)[None]
    return Decision(
        shares, jnp.where(problem.aimed, problem.target, jnp.nan), baseline, expected, spread, margin, loads, reach
    )
