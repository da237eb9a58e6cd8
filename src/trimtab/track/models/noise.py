"""Γ, the covariance of the noise across tariffs. Shares p have a noise variance of pᵀΓp.

The state holds Γ less the variance that the baseline's model expects, on the modelled scale. Since shares sum to one,
that variance adds the same to every entry.
"""

import numpy as np
from jaxtyping import Float

from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Settings, Structure
from trimtab.track.models.state import Belief

VOLATILITY = (0.2**2, 0.1**2)  # before any data: echoes vary by about a fifth, and perhaps by a half


def _pairs(shares: Float[Array, "*rows tariffs"]) -> Float[Array, "*rows pairs"]:
    first, second = np.triu_indices(shares.shape[-1])
    twice = np.where(first == second, 1.0, 2.0).reshape(*(1,) * (shares.ndim - 1), -1)
    return shares[..., first] * shares[..., second] * twice


def excess(triangle: Float[Array, " pairs"], shares: Float[Array, " tariffs"]) -> Array:
    return _pairs(shares) @ triangle


def matrix(triangle: Float[Array, "*rows pairs"], size: int) -> Float[Array, "*rows size size"]:
    index = np.zeros((size, size), int)
    index[np.triu_indices(size)] = np.arange(triangle.shape[-1])
    return triangle.take(np.maximum(index, index.T), axis=-1)


def prior(structure: Structure, groups: GroupFit, known: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each group's triangle and its covariance. Unless Γ is given, all tariffs start with the default's noise."""
    first, second = np.triu_indices(structure.tariffs)
    white = np.asarray(groups.white).mean(axis=1)
    level = np.zeros((len(white), len(first)))
    if known is not None:
        slope = groups.slope(groups.typical.mean(axis=1))[:, None]
        # A model that drifts has fitted its own noise on the default tariff, so it takes only the differences.
        fitted = (groups.decay < 1).any()
        level = known[first, second] / slope**2 - (
            known[structure.default, structure.default] / slope**2 if fitted else white[:, None]
        )
    return level, white[:, None, None] ** 2 * np.eye(len(first))


def learn(
    belief: Belief, shares: Array, echo: Array, error: Array, variance: Array, trusted: Array, slots: int
) -> Belief:
    """One step of the slides' regression of squared errors on ppᵀ, taken while steering.

    The errors are of forecasts, whose own variance is known and subtracted. So no opening phase has to end first.
    Rebound and anticipation vary too, in proportion to their size: `echo` is its square.
    """
    pairs = _pairs(shares)
    volatility, uncertainty = belief.volatility
    expected = pairs @ belief.noise + volatility * echo
    gain = belief.noise_covariance @ pairs
    square = gain[:, None] * gain[None]
    # A squared normal error has twice its mean squared as variance; real errors have heavier tails.
    step = trusted / (pairs @ gain + uncertainty * echo**2 + 3 * (variance + expected.clip(min=0)) ** 2)
    forgetting = trusted * square / (pairs @ gain) / (365 * slots)
    surprise, pull = step * (error**2 - variance - expected), uncertainty * echo
    learned = [
        (volatility + pull * surprise).clip(min=0),
        uncertainty - pull**2 * step + uncertainty * trusted / (365 * slots) * (uncertainty < VOLATILITY[1]),
    ]
    return belief._replace(
        volatility=xp.stack(learned),
        noise=belief.noise + gain * surprise,
        noise_covariance=belief.noise_covariance - square * step + forgetting,
    )


def least_squares(shares: Float[np.ndarray, "rows tariffs"], residuals: Float[np.ndarray, " rows"]) -> np.ndarray:
    """The slides' estimate of Γ from the opening phase, as an upper triangle.

    Entries that the allocations say nothing about stay at the mean squared residual.
    """
    level = np.mean(residuals**2)
    return level + np.linalg.lstsq(np.asarray(_pairs(shares)), residuals**2 - level, rcond=1e-3)[0]


def from_opening(
    structure: Structure, model: LoadFit, belief: Belief, values: np.ndarray, shares: np.ndarray, load: np.ndarray
) -> Float[np.ndarray, "groups pairs"]:
    """Each group's Γ̂ as the state holds it, from the opening's features, shares and load, and θ̂ at its end."""
    settings, levels = Settings(*model.settings), []
    for group, (means, offsets) in enumerate(zip(np.asarray(belief.means), np.asarray(belief.response), strict=True)):
        fitted = (
            values @ (means[-1] - offsets @ means[:-1]) + np.delete(shares[:, group], structure.default, 1) @ offsets
        )
        residuals = load[:, group] - np.clip(fitted, settings.floor, settings.bound)
        white = model.groups.white[group, 0]
        usable = np.abs(residuals) <= 10 * max(np.sqrt(white), np.median(np.abs(residuals)))
        levels.append(least_squares(shares[usable, group], residuals[usable]) - white)
    return np.array(levels)
