"""Learning from one period's outcome: `init` and `update`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from trimtab.track.models import features, noise
from trimtab.track.models.state import Array, Belief, Context, Group, Layout, Model, Outcome, Settings, State

NORMAL_95 = 1.959964
UNUSUAL, BEYOND_BELIEF = 4.0, 10.0  # in spreads of the forecast
CONTROLS, USUAL_DAYS = 2, 14
PATIENCE_DAYS = 3


def transform(load: Any, unit: Any, knee: Any) -> Any:
    """The modelled scale: linear up to the knee and logarithmic above it, so that any load has a value."""
    xp = load.__array_namespace__()
    return (xp.minimum(load, knee) + knee * xp.log(xp.maximum(load / knee, 1))) / unit


def restore(layout: Layout, group: Group, modelled: Array) -> tuple[Array, Array]:
    """The load at a modelled value, and the load per modelled unit there."""
    if layout.preset == "paper":
        return modelled, np.ones(modelled.shape)
    linear = modelled * group.unit
    growth = jnp.exp(jnp.clip(linear / group.knee - 1, 0, 30))
    return jnp.minimum(linear, group.knee) * growth, group.unit * growth


def effect_basis(layout: Layout, group: Group, hours: Array, baseline: Array, slope: Array) -> Float[Array, " shapes"]:
    """What one tariff's coefficients multiply to give its effect on load."""
    if layout.preset == "paper":
        return hours
    return jnp.append(hours * slope, baseline - group.typical)


def split_response(model: Model, response: Array) -> tuple[Float[Array, " effects"], Float[Array, " lags"]]:
    """The effects' coefficients, and the fraction of moved load that returns in each later period."""
    effects = len(response) - model.lags.shape[1] - CONTROLS
    return response[:effects], model.lags @ response[effects:-CONTROLS]


def expect(
    layout: Layout, model: Model, group: Group, belief: Belief, slot: Array, feature: Float[Array, " features"]
) -> tuple[Array, Float[Array, " terms"]]:
    """The modelled baseline, and its gradient in the response's terms.

    Shares are chosen from the forecast, so a forecast that strays too readily from the usual load would pass its own
    error off as a response. Two controls take that up: how far its lasting part is from the usual load, and its
    fading part.
    """
    filtered = belief.means @ feature
    centre, gradient = group.centre[slot], -filtered[:-1]
    if layout.preset != "paper":
        left = group.decay ** len(model.hours)
        parts = feature * (belief.means[-1] - belief.response @ belief.means[:-1])
        controls = jnp.stack([belief.usual[slot] - parts @ (left > 0.9), parts @ ((left > 0.45) & (left <= 0.9))])
        gradient += jnp.pad(controls, (len(gradient) - CONTROLS, 0))
        centre += belief.jump[slot]
    return centre + filtered[-1] + gradient @ belief.response, gradient


def init(layout: Layout, model: Model, known_noise: list[list[float]] | None = None) -> State:
    """The state before any reading."""
    groups = jax.tree.map(np.asarray, model.groups)
    count, terms = groups.response_mean.shape
    lags, boxes = model.lags.shape
    level, doubt = noise.prior(layout, groups, np.array(known_noise) if known_noise else None)
    by_slot = np.zeros(groups.centre.shape if layout.preset != "paper" else (count, 0))
    beliefs = Belief(
        means=np.zeros((count, terms + 1, len(model.driver))),
        covariance=groups.variance[:, :, None] * np.eye(len(model.driver)),
        response=groups.response_mean,
        response_covariance=groups.response_covariance,
        recent=np.zeros((count, lags, max(terms - boxes - CONTROLS, 0))),
        usual=by_slot,
        noise=level,
        noise_covariance=doubt,
        faults=by_slot,
        jump=by_slot,
        widening=np.zeros(count),
        readings=np.zeros(count),
    )
    return State(beliefs, np.zeros((3, model.covariate_scale.shape[1])))


def update(layout: Layout, model: Model, state: State, context: Context, outcome: Outcome) -> State:
    """The state one period later. A period without a reading still ages the state and feeds the rebound."""
    smoothed = features.smooth(state.smoothed, context.covariates, model.covariate_scale, len(model.hours))
    drivers = features.drivers(layout.preset, context.calendar, smoothed)[model.driver]

    def learn(group: Group, belief: Belief, outcome: Outcome) -> Belief:
        belief = _absorb(layout, model, group, belief, context.slot, drivers, outcome)
        return belief if layout.preset == "paper" else _age(model, group, belief)

    return State(jax.vmap(learn)(model.groups, state.beliefs, outcome), smoothed)


def _shift(layout: Layout, model: Model, belief: Belief, basis: Array, shares: Array) -> tuple[Array, Array, Array]:
    """The load that steering moves in this period, its gradient in the response, and the new recent regressors."""
    direct = jnp.outer(jnp.delete(shares, layout.default), basis).ravel()
    if layout.preset == "paper":
        return direct @ belief.response, direct, belief.recent
    effects, rebound = split_response(model, belief.response)
    net = direct - rebound @ belief.recent
    gradient = jnp.concatenate([net, -(belief.recent @ effects) @ model.lags, jnp.zeros(CONTROLS)])
    return net @ effects, gradient, jnp.concatenate([direct[None], belief.recent])[:-1]


def _absorb(
    layout: Layout, model: Model, group: Group, belief: Belief, slot: Array, drivers: Array, outcome: Outcome
) -> Belief:
    slots, paper = len(model.hours), layout.preset == "paper"
    feature = group.shape[slot] * drivers
    gain = belief.covariance @ feature
    variance = feature @ gain + group.white[slot]
    modelled, baseline_gradient = expect(layout, model, group, belief, slot, feature)
    baseline, slope = restore(layout, group, modelled)
    basis = effect_basis(layout, group, model.hours[slot], baseline, slope)
    shift, gradient, recent = _shift(layout, model, belief, basis, outcome.shares)

    whitened = gradient / slope + baseline_gradient
    response_gain = belief.response_covariance @ whitened
    total = variance + whitened @ response_gain
    unsteered = jnp.where(outcome.read, outcome.load - shift, baseline)
    error = (unsteered if paper else transform(unsteered, group.unit, group.knee)) - modelled

    excess = noise.excess(belief.noise, outcome.shares)
    spread = jnp.sqrt(total + jnp.maximum(excess, 0))
    faulty = jnp.abs(error) > BEYOND_BELIEF * spread
    if paper:
        faulty &= jnp.abs(outcome.load) > 2 * Settings(*model.settings).bound
    trusted, raw = outcome.read & ~faulty, error
    error = jnp.where(faulty, 0, error if paper else jnp.clip(error, -UNUSUAL * spread, UNUSUAL * spread))
    if not paper:
        now = (np.arange(slots) == slot) & outcome.read
        level = modelled + error - group.centre[slot] - belief.jump[slot]
        belief = _weigh_faults(belief, now, faulty, raw, spread)
        belief = belief._replace(usual=belief.usual + now * (level - belief.usual) / USUAL_DAYS)

    step = outcome.read / variance
    innovations = jnp.append(whitened, error + whitened @ belief.response)
    missed = jnp.abs(outcome.surprise) > NORMAL_95 * jnp.exp(belief.widening)
    judged = trusted & ~jnp.isnan(outcome.surprise)
    belief = belief._replace(
        means=belief.means + jnp.outer(innovations, gain * step),
        covariance=belief.covariance - jnp.outer(gain, gain) * step,
        response=belief.response + response_gain * (trusted * error / total),
        response_covariance=belief.response_covariance - jnp.outer(response_gain, response_gain) * (trusted / total),
        recent=recent,
        widening=jnp.clip(belief.widening + judged * (missed - 0.05) * 0.5 / slots, -2, 3),
        readings=belief.readings + outcome.read,
    )
    return noise.learn(belief, outcome.shares, error, total, trusted, slots) if layout.learns_noise else belief


def _weigh_faults(belief: Belief, now: Bool[Array, " slots"], faulty: Array, error: Array, spread: Array) -> Belief:
    """What is beyond belief at one time of day for days on end is a real change. If it ends, it ends at once."""
    faults = jnp.where(now, (belief.faults + 1) * faulty, belief.faults)
    lasting = faults > PATIENCE_DAYS
    ended = now & faulty & (jnp.abs(error + belief.jump) <= BEYOND_BELIEF * spread)
    jump = jnp.where(ended, 0, belief.jump + lasting * error)
    return belief._replace(faults=jnp.where(lasting | ended, 0, faults), jump=jump)


def _age(model: Model, group: Group, belief: Belief) -> Belief:
    """Every coefficient relaxes towards its prior, so no covariance can grow without bound or collapse."""
    decay, keep = group.decay, Settings(*model.settings).response_decay
    return belief._replace(
        means=belief.means * decay[None],
        covariance=belief.covariance * jnp.outer(decay, decay) + jnp.diag(group.variance * (1 - decay**2)),
        response=group.response_mean + keep * (belief.response - group.response_mean),
        response_covariance=keep**2 * belief.response_covariance + (1 - keep**2) * group.response_covariance,
    )
