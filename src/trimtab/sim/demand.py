"""Demand whose truth is known: the slides' additive model, fitted to a history, as a generator."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.track.data.calendar import Calendar, PeriodLimits
from trimtab.track.data.history import LoadHistory
from trimtab.track.models import additive, estimation, features
from trimtab.track.models.setup import fit_load
from trimtab.track.models.state import Exogenous
from trimtab.track.spec.schema import TrackSpec

ASSUMED_RESPONSE = 0.07  # of a tariff that the history hardly used: about what London's homes did
LEAST_USE = 48  # periods of a tariff, for its response to be fitted
REBOUND_HOURS = 3
ANTICIPATION_HOURS = 2
MOST_DAYS = 3653


@dataclass(frozen=True)
class Options:
    """Ways in which the world departs from the slides' model. The defaults are the slides'."""

    days: int | None = None  # of steering; by default as many as the history has, up to a year
    response: float = 1.0  # a multiple of the fitted one
    hourly: float = 0.0  # the response is this fraction stronger in the afternoon, and weaker at night
    rebound: float = 0.0  # the fraction of moved load that returns within three hours
    correlation: float = 0.0  # of the noise in one period with the next
    drift: float = 0.0  # the std of the level's random walk after a year, as a fraction of the load
    anticipation: float = 0.0  # the fraction of its effect that moves the other way two hours before a tariff
    fatigue: float = 0.0  # the part of the response that is lost after weeks of four steered hours a day
    stop_after: int | None = None  # days of steering, after which customers no longer respond

    def __post_init__(self) -> None:
        ranges = {"days": (1, MOST_DAYS), "response": (0.01, 20), "hourly": (0, 1), "rebound": (0, 1)}
        changing = {"anticipation": (0, 2), "fatigue": (0, 0.99), "stop_after": (0, MOST_DAYS)}
        for name, (low, high) in (ranges | {"correlation": (0, 0.999), "drift": (0, 1)} | changing).items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"{name} is {value}: give a value from {low} to {high}.")


class DemandWorld(NamedTuple):
    """First the history's periods on the default tariff, then the same dates and weather again, steered."""

    start: int  # the first steered row
    contexts: Exogenous
    limits: PeriodLimits
    baseline: Float[np.ndarray, "rows groups"]
    effect: Float[np.ndarray, "rows groups tariffs"]
    target: Float[np.ndarray, " rows"]
    noise: Float[np.ndarray, "groups tariffs tariffs"]  # Γ
    correlation: float
    rebound: Float[np.ndarray, " lags"]
    anticipation: Float[np.ndarray, " leads"]
    fatigue: float
    weight: Float[np.ndarray, " groups"]
    past_load: Float[np.ndarray, "start groups"]
    season: Float[np.ndarray, " rows"]  # the part of the season that has gone; 0 without seasons
    assumed: list[str]  # tariffs whose response could not be fitted


def fit_world(history: LoadHistory, spec: TrackSpec, options: Options, seed: int = 0) -> DemandWorld:
    calendar, slots = Calendar.look_up(spec, history.grid), history.grid.per_day
    start = len(history.load) // slots * slots
    steered = slots * (options.days or min(start // slots, 365))
    source = np.arange(start + steered) % start
    past = features.contexts(calendar, history.covariates)
    contexts = Exogenous(*(part[source] for part in past))
    model = fit_load(spec, "paper", slots, past, history.shares, history.load, history.sizes)
    values = additive.additive_values(model, contexts)

    used = history.shares[:start].sum(axis=0) >= LEAST_USE
    side = np.sign(spec.default_index - np.arange(len(spec.tariffs)))
    fits = [_fit_group(spec, values, history, group, used[group], side, start) for group in range(len(history.sizes))]
    baseline, offsets, noise = (np.stack(part) for part in zip(*fits, strict=True))
    baseline = baseline.T
    awake = 1 + options.hourly * np.cos(2 * np.pi * (contexts.slot / slots - 16 / 24))
    effect = options.response * awake[:, None, None] * offsets

    limits = calendar.limits(0, start)
    first, day = limits.first[source] + np.arange(len(source)) - source, limits.day[source]
    limits, (days, which) = (
        PeriodLimits(limits.cap[source], first, limits.length[source], day),
        np.unique(day, return_inverse=True),
    )
    weight, rng = np.asarray(model.weight), np.random.default_rng([seed, 0])
    walk = np.cumsum(rng.normal(size=(len(source), 1)), axis=0) * options.drift / np.sqrt(365 * slots)
    baseline = baseline + walk * np.abs(baseline).mean(axis=0)
    shocks = lingering(rng.normal(size=(start, len(weight))), options.correlation)
    lags, leads = (max(hours * slots // 24, 1) for hours in (REBOUND_HOURS, ANTICIPATION_HOURS))
    responding = np.arange(len(source)) < start + slots * (
        MOST_DAYS if options.stop_after is None else options.stop_after
    )
    return DemandWorld(
        start=start,
        contexts=contexts,
        limits=limits,
        baseline=baseline,
        effect=effect * responding[:, None, None],
        target=_smoothing_targets(baseline @ weight, (weight @ effect) * limits.cap, slots),
        noise=noise,
        correlation=options.correlation,
        rebound=np.full(lags, options.rebound / lags) if options.rebound else np.zeros(0),
        anticipation=np.eye(leads)[-1] * options.anticipation if options.anticipation else np.zeros(0),
        fatigue=options.fatigue,
        weight=weight,
        past_load=baseline[:start] + shocks * np.sqrt(noise[:, spec.default_index, spec.default_index]),
        season=np.array([np.interp(day, calendar.season(day), [0, 1]) if spec.seasons else 0 for day in days])[which],
        assumed=[
            name for name, fitted, away in zip(spec.tariffs, used.all(axis=0), side, strict=True) if away and not fitted
        ],
    )


def _fit_group(
    spec: TrackSpec,
    values: np.ndarray,
    history: LoadHistory,
    group: int,
    used: np.ndarray,
    side: np.ndarray,
    start: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The baseline, the tariffs' offsets and Γ. Unless the spec gives Γ, each tariff has noise of its own."""
    load, slots = history.load[:start, group], history.grid.per_day
    rows = estimation.believable(load, np.arange(start) % slots, slots)
    shares, load, fitted = history.shares[rows, group], load[rows], used & (side != 0)
    design = np.hstack([values[rows], shares[:, fitted]])
    coefficients, residuals = estimation.robust_ridge(design, load, np.full(design.shape[1], spec.method.ridge))
    distance = spec.default_index - np.arange(len(side))
    offsets = ASSUMED_RESPONSE * np.abs(load).mean() * side * np.sqrt(np.abs(distance))
    offsets[fitted] = coefficients[values.shape[1] :]
    variances = np.where(used, residuals**2 @ shares / np.maximum(shares.sum(axis=0), 1), np.mean(residuals**2))
    noise = np.array(spec.method.noise_covariance) if spec.method.noise_covariance else np.diag(variances + 1e-18)
    return values @ coefficients[: values.shape[1]], offsets, noise


def lingering(shocks: Float[np.ndarray, "rows *rest"], correlation: float) -> Float[np.ndarray, "rows *rest"]:
    """Noise of unit variance with this correlation from each row to the next."""
    noise = shocks * np.sqrt(1 - correlation**2)
    left, reach = correlation, 1
    while left > 1e-17:
        noise[reach:] += left * noise[:-reach]
        left, reach = left**2, 2 * reach
    return noise


def _smoothing_targets(baseline: np.ndarray, reach: Float[np.ndarray, "rows tariffs"], slots: int) -> np.ndarray:
    """Towards each day's mean, by up to nine tenths of what the tariffs can move."""
    days = baseline.reshape(-1, slots)
    gap = days.mean(axis=1, keepdims=True) - days
    urge = (gap / np.maximum(np.abs(gap).max(axis=1, keepdims=True), 1e-300)).ravel()
    change = 0.9 * np.abs(urge) * np.where(urge > 0, reach.max(axis=1), reach.min(axis=1))
    return baseline + np.clip(change, -np.abs(gap.ravel()), np.abs(gap.ravel()))
