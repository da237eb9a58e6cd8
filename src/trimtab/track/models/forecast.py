"""What the state expects of the coming periods, as a function of their shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from trimtab.track.models import features, noise
from trimtab.track.models.filter import effect_basis, expect, restore, split_response
from trimtab.track.models.state import Array, Belief, Context, Group, Layout, Model, State


class Forecast(NamedTuple):
    """Variances are quadratic forms in a period's shares. All is in units of load."""

    baseline: Float[Array, "groups periods"]
    effect: Float[Array, "groups periods tariffs"]  # of moving everyone to a tariff
    effect_spread: Float[Array, "groups periods tariffs"]
    carried: Float[Array, "groups periods"]  # the rebound of earlier periods
    passing: Float[Array, "groups periods periods"]  # how load moved in one period shows in each: itself less rebound
    returning: Float[Array, "groups periods"]  # the fraction of a period's moved load that returns, in all
    noise: Float[Array, "groups periods tariffs tariffs"]  # Γ
    doubt: Float[Array, "groups periods tariffs tariffs"]  # of the estimate: ρ²‖φ‖² in the norm of V⁻¹

    def expected(self, shares: Float[Array, "periods groups tariffs"]) -> Float[Array, "groups periods"]:
        moved = (self.effect * shares.swapaxes(0, 1)).sum(axis=2)
        return self.baseline + self.carried + (moved[:, :, None] * self.passing).sum(axis=1)


def forecast(layout: Layout, model: Model, state: State, contexts: Context) -> Forecast:
    """The forecast for consecutive periods, the first of which is the state's next."""
    count = len(contexts.slot)

    def smooth(smoothed: Array, covariates: Array) -> tuple[Array, Array]:
        smoothed = features.smooth(smoothed, covariates, model.covariate_scale, len(model.hours))
        return smoothed, smoothed

    _, smoothed = jax.lax.scan(smooth, state.smoothed, contexts.covariates, unroll=count == 1)
    drivers = features.drivers(layout.preset, contexts.calendar, smoothed)[:, model.driver]
    return jax.vmap(lambda group, belief: _group(layout, model, group, belief, contexts.slot, drivers))(
        model.groups, state.beliefs
    )


def spread_rebound(
    rebound: Float[Array, " lags"], moved: Float[Array, " lags"], count: int
) -> tuple[Array, Array, Array]:
    """A forecast's `carried`, `passing` and `returning`, given the load moved in the last periods, latest first."""
    lags = len(rebound)
    distance = np.arange(count)[None] - np.r_[-1 - np.arange(lags), np.arange(count)][:, None]
    returns = jnp.append(rebound, 0)[np.where((distance > 0) & (distance <= lags), distance - 1, lags)]
    return -moved @ returns[:lags], np.eye(count) - returns[lags:], jnp.full(count, rebound.sum())


def _group(layout: Layout, model: Model, group: Group, belief: Belief, slot: Array, drivers: Array) -> Forecast:
    count = len(slot)
    feature = aged = group.shape[slot] * drivers
    if count > 1:
        aged = feature * group.decay[None] ** np.arange(count)[:, None]
    variance = ((aged @ belief.covariance) * aged).sum(axis=1) + (feature**2 - aged**2) @ group.variance
    modelled, gradient = jax.vmap(lambda *row: expect(layout, model, group, belief, *row))(slot, aged)
    baseline, slope = restore(layout, group, modelled)
    basis = jax.vmap(lambda *row: effect_basis(layout, group, *row))(model.hours[slot], baseline, slope)

    choice = np.delete(np.eye(layout.tariffs), layout.default, axis=1)
    direct = (choice[None, :, :, None] * basis[:, None, None, :]).reshape(count, layout.tariffs, -1)
    direct = jnp.pad(direct, ((0, 0), (0, 0), (0, len(belief.response) - direct.shape[2])))
    whitened = direct + (slope[:, None] * gradient)[:, None]
    doubt = jnp.einsum("tkq,tlq->tkl", whitened @ belief.response_covariance, whitened)
    square = (slope**2)[:, None, None]

    carried, passing, returning = jnp.zeros(count), jnp.eye(count), jnp.zeros(count)
    if len(model.lags):
        effects, rebound = split_response(model, belief.response)
        carried, passing, returning = spread_rebound(rebound, belief.recent @ effects, count)
    return Forecast(
        baseline=baseline,
        effect=direct @ belief.response,
        effect_spread=jnp.sqrt(jnp.maximum(((direct @ belief.response_covariance) * direct).sum(axis=2), 0)),
        carried=carried,
        passing=passing,
        returning=returning,
        noise=square * (group.white[slot][:, None, None] + noise.matrix(belief.noise, layout.tariffs)[None]),
        doubt=doubt + square * variance[:, None, None],
    )
