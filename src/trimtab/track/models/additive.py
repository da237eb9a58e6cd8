"""The slides' load model: an additive model with an offset for each tariff, learned by online ridge regression."""

from typing import Any

import numpy as np
from jaxtyping import Float

from trimtab.track.models import features
from trimtab.track.models.arrays import stack
from trimtab.track.models.estimation import NEVER, GroupHistory, robust_ridge
from trimtab.track.models.features import CALENDAR_DRIVERS, DAY_OFF, MONDAY, SEASON, FeatureSet, daily, join
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Settings, Structure
from trimtab.track.models.state import BEYOND_BELIEF, Belief, Exogenous, GroupView, Observation, Steering
from trimtab.track.spec.schema import TrackMethod, TrackSpec

KNOTS = np.linspace(-6.0, 6.0, 7)  # in stds of a covariate; the splines flatten outside, to stay within [0, 1]


def fit(spec: TrackSpec, structure: Structure, slots: int, pasts: list[GroupHistory]) -> dict[str, Any]:
    terms = additive_terms(slots, len(spec.covariates))
    none = np.zeros((0, 0))
    groups = stack([_ridge_group(past, terms, spec.method) for past in pasts])
    return {"groups": groups, "driver": terms.driver, "hours": np.ones((slots, 1)), "lags": none, "edges": none}


def additive_terms(slots: int, covariates: int) -> FeatureSet:
    """The slides' additive model. Every feature lies in [0, 1]."""
    fraction = np.arange(slots) / slots
    time_of_day = np.eye(slots) if slots <= 48 else features.periodic_splines(fraction, 48)
    shapes = [(time_of_day, features.ONE), (features.periodic_splines(fraction, 8), DAY_OFF)]
    plain = [*range(MONDAY, DAY_OFF), *range(SEASON, CALENDAR_DRIVERS + 2 * len(KNOTS) * covariates)]
    parts = [FeatureSet(shape, np.full(shape.shape[1], driver), np.ones(shape.shape[1])) for shape, driver in shapes]
    return join(parts + [daily(slots, driver, 0, 1.0) for driver in plain])


def _ridge_group(past: GroupHistory, terms: FeatureSet, method: TrackMethod) -> GroupFit:
    """Ridge regression is the filter with nothing drifting, noise ρ², and a prior variance of ρ²/λ."""
    slots, count = terms.shape.shape
    design = np.hstack([terms.values(past.slot, past.drivers), past.moved])
    _, residuals = robust_ridge(design, past.load, np.full(design.shape[1], method.ridge))
    noise = (method.noise_spread or max(residuals.std(), 1e-3 * np.abs(past.load).mean(), 1e-9)) ** 2
    offsets = past.moved.shape[1]
    return GroupFit(
        unit=np.array(1.0),
        knee=np.array(NEVER * (1 + np.abs(past.load).max())),
        typical=past.profile(slots),
        centre=np.zeros(slots),
        white=np.full(slots, noise),
        shape=terms.shape,
        decay=np.ones(count),
        variance=np.full(count, noise / method.ridge),
        response_mean=np.zeros(offsets),
        response_covariance=noise / method.ridge * np.eye(offsets),
    )


def covariate_drivers(smoothed: Array) -> Array:
    inside = smoothed[:, ::2, None].clip(KNOTS[1], KNOTS[-2])
    return features.cubic_spline((inside - KNOTS[None, None, :, None]) / (KNOTS[1] - KNOTS[0]))


def additive_values(model: LoadFit, contexts: Exogenous) -> Float[np.ndarray, "rows features"]:
    """φ(x) for consecutive rows, as the filter sees them."""
    drivers = features.history_drivers(covariate_drivers, contexts, np.asarray(model.covariate_scale), len(model.hours))
    return np.asarray(model.groups.shape)[0, contexts.slot] * drivers[:, model.driver]


def baseline(group: GroupFit, belief: Belief, slot: Array, feature: Array) -> tuple[Array, Array]:
    filtered = belief.means @ feature
    return filtered[-1] - filtered[:-1] @ belief.response, -filtered[:-1]


def gap_terms(belief: Belief, slots: Array, gaps: Array) -> Array:
    return np.zeros((len(gaps), len(belief.response)))


def effects(view: GroupView, slot: Array, load: Array) -> tuple[Array, Array]:
    return view.structure.choice @ view.belief.response, view.structure.choice


def steering(view: GroupView, slot: Array, load: Array, seen: Observation) -> tuple[Steering, Belief]:
    moved = seen.shares[np.flatnonzero(view.structure.side)]
    return Steering(moved @ view.belief.response, np.zeros(()), moved), view.belief


def rebound(view: GroupView) -> tuple[Array, Array]:
    return np.zeros(0), np.zeros(0)


def robustify(view: GroupView, slot: Array, seen: Observation, *forecast: Array) -> tuple[Belief, Array, Array]:
    _, error, std = forecast
    faulty = (abs(error) > BEYOND_BELIEF * std) & (abs(seen.load) > 2 * bounds(view.model)[1])
    return view.belief, error * ~faulty, faulty


def edges(view: GroupView, slot: Array, load: Array) -> tuple[Array, Array, Array]:
    return np.zeros((0, view.structure.tariffs)), np.zeros(0), np.zeros(0)


def strength(view: GroupView) -> tuple[Array, Array]:
    return np.ones(2), np.zeros(2)


def transition(view: GroupView, score: Array, information: Array) -> Belief:
    return view.belief


def next_day(view: GroupView, calendar: Array) -> Belief:
    return view.belief


def bounds(model: LoadFit) -> tuple[Array, Array]:
    settings = Settings(*model.settings)
    return settings.floor, settings.bound
