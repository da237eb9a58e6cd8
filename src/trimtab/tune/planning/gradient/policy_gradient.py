"""Estimate the logging policy, and improve on it by the truncated off-policy gradient (the paper's equation 8)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trimtab.tune.models.ensemble.grid import KnobGrid
from trimtab.tune.models.ensemble.study import Study
from trimtab.tune.models.ensemble.training import ADAM, minimise
from trimtab.tune.planning.gradient.policy import (
    Action,
    Policy,
    actions,
    batch_log_probability,
    log_bin_volume,
    log_probability,
)
from trimtab.tune.spec.method import Method

_MOST_STEPS = 1000


class Logged(NamedTuple):
    context: Float[np.ndarray, "*rows features"]
    action: Action
    log_propensity: Float[np.ndarray, "*rows"]  # log π₀ of the action's bin
    advantage: Float[np.ndarray, "*rows"]
    log_truncation: Float[np.ndarray, "*rows"]  # log M, as data so that another M compiles nothing

    def take(self, rows: np.ndarray) -> Logged:
        return jax.tree.map(lambda leaf: leaf.take(rows, axis=0), self)


def estimate_logging_policy(
    context: Float[np.ndarray, "rows features"],
    action: Action,
    grid: KnobGrid,
    split: tuple[np.ndarray, np.ndarray],
    method: Method,
    rng: np.random.Generator,
) -> Policy:
    """By maximum likelihood on the first rows of `split`, stopped on the second."""
    # Where every reward and every truncated weight is 1, the policy gradient is that of the likelihood.
    ones = np.ones(len(context), np.float32)
    logged = Logged(context, action, -np.inf * ones, ones, 0 * ones)
    apart = logged.take(split[1])
    return minimise(
        surrogate,
        Policy.random(context.shape[1], grid, method.width, rng),
        logged.take,
        split[0],
        lambda policy: -float(log_probability(policy, apart.context, apart.action).mean()),
        rule=ADAM,
        steps=min(method.train_steps, _MOST_STEPS),
        rate=method.learning_rate / 2,
        rng=rng,
    )


def log_propensities(
    logging: Policy, context: np.ndarray, action: Action, grid: KnobGrid, given: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " rows"]:
    """log π₀ of each action's bin: the user's own figure where there is one, and the estimate elsewhere."""
    known = given > 0
    own = np.log(np.where(known, given, 1)) + log_bin_volume(grid)
    return np.where(known, own, log_probability(logging, context, action)).astype(np.float32)


def surrogate(policy: Policy, batch: Logged) -> Float[Array, ""]:
    """Its gradient is minus the mean of min(π/π₀, M) · r · ∇log π."""
    chance = batch_log_probability(policy, (batch.context, batch.action))
    weight = jax.lax.stop_gradient(jnp.exp(jnp.minimum(chance - batch.log_propensity, batch.log_truncation)))
    return -(weight * batch.advantage * chance).mean()


def truncated_value(policy: Policy, batch: Logged) -> float:
    """The policy's advantage over the logging policy, by truncated importance sampling."""
    ratio = log_probability(policy, batch.context, batch.action) - batch.log_propensity
    return float(np.mean(np.exp(np.minimum(ratio, batch.log_truncation)) * batch.advantage))


def improve(
    start: Policy, logged: Logged, split: tuple[np.ndarray, np.ndarray], method: Method, rng: np.random.Generator
) -> Policy:
    apart = logged.take(split[1])
    return minimise(
        surrogate,
        start,
        logged.take,
        split[0],
        lambda policy: -truncated_value(policy, apart),
        rule=ADAM,
        steps=min(method.train_steps, _MOST_STEPS),
        rate=method.learning_rate / 10,
        rng=rng,
    )


def advantages(reward: Float[np.ndarray, " rows"], unit: np.ndarray) -> Float[np.ndarray, " rows"]:
    """The reward less its unit's mean. Units differ far more than settings do, which would drown the gradient."""
    centred = reward - (np.bincount(unit, reward) / np.maximum(np.bincount(unit), 1))[unit]
    return (centred / (centred.std() or 1.0)).astype(np.float32)


def logging_policy(study: Study) -> Policy:
    rng, action = study.rng(3), actions(study.grid, study.rows.settings[study.learning])
    return estimate_logging_policy(study.flat, action, study.grid, study.logged.split(rng), study.spec.method, rng)


def learn_policy(study: Study, logging: Policy) -> Policy:
    rng, rows, method = study.rng(4), study.rows.take(study.learning), study.spec.method
    action = actions(study.grid, rows.settings)
    logged = Logged(
        study.flat,
        action,
        log_propensities(logging, study.flat, action, study.grid, rows.propensity),
        advantages(study.logged.outcomes[:, 0, 0], rows.unit),
        np.full(len(rows), np.log(method.truncation), np.float32),
    )
    return improve(logging, logged, study.logged.split(rng), method, rng)
