"""The dynamic model's hyperparameters, from the history: empirical Bayes, once, before the filter runs over it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.io.durations import seconds
from trimtab.track.models import features
from trimtab.track.models.arrays import stack
from trimtab.track.models.estimation import NEVER, GroupHistory, fit_variances, robust_ridge, transform
from trimtab.track.models.features import CALENDAR_DRIVERS, DAY_OFF, MONDAY, SEASON, FeatureSet, daily, join
from trimtab.track.models.fit import GroupFit, Structure
from trimtab.track.models.state import GAPS
from trimtab.track.spec.schema import DAY, TrackSpec

BENDS = np.array([-2.5, -1.0, 1.0, 2.5])  # in stds of a covariate; beyond them its effect is a straight line
CONTROLS = 2 + GAPS  # regressors that keep the forecast's errors from passing for a response
DRIFT = (0.01**2, 0.2**2)  # the daily variance of a random walk: a fifth in a year, up to a fifth in a day
FADING_CYCLES, DRIFTING_CYCLES = 6, 24  # a day, of the harmonics that change within days and within months
LINGERING_HOURS, FADING_DAYS, DRIFTING_DAYS = np.array([1.0, 3.0, 24.0]), 1.5, 30.0  # time constants, evenly std
WANDER = 25  # the drifting shape keeps its fitted pace, but may go much further than a short history shows
SEASONAL_DAYS = 300  # less cannot tell the season from the weather, and the drifting shape follows it anyway
RESPONSE_CYCLES, MOST_BOXES = 4, 12  # the response's resolution: over the day, and over the lags of the rebound
REBOUND_STD = 0.5  # anything from none to most of the moved load may return
MOST_EDGES = 8  # boxes of snapback, and of anticipation
EDGE_STD, EDGE_HOURS = 0.3, 3.0  # as a fraction of the effect, and the distance at which less is expected
GROWTH_STD = 0.3  # of the effect's growth with load beyond the history's usual, over the effect's size
OVERLAP_STD = 0.5  # anticipation may stop when an event begins (0), or go on for its later hours (1)
# Of the strength: its level on each side, which then drifts; its swing over the year; fatigue over days and weeks.
MODULATION_STDS = np.array([0.01, 0.01, 0.4, 0.4, 0.1, 0.15])
CONTROL_STD = 0.2  # a forecast that is off by more than a fifth of its own adjustments is rare
GAP_STD = 0.3  # a target may know nothing of the load, or be as good a forecast as the tracker's: a weight of a half
AWAKE = 0.6  # the prior correlation of two tariffs' effects: those who are awake to one are awake to the others


def fit(spec: TrackSpec, structure: Structure, slots: int, pasts: list[GroupHistory]) -> dict[str, Any]:
    terms = explaining_terms(slots, len(spec.covariates), min(len(past.rows) for past in pasts) > SEASONAL_DAYS * slots)
    hours, _ = features.daily_harmonics(slots, RESPONSE_CYCLES)
    lags = _boxes(seconds(spec.method.rebound) * slots // DAY, MOST_BOXES)
    before, after = _boxes(structure.snapback, MOST_EDGES), _boxes(structure.anticipation, MOST_EDGES)
    edges = _block_diagonal(before, after)
    indirect = _indirect_prior(structure, slots, lags.shape[1], edges)

    response = partial(_response_prior, structure, slots, spec.method.response_size, indirect)
    groups = [_drifting_group(past, terms, _around(past, structure.offsets) @ edges, response) for past in pasts]
    driver = np.pad(terms.driver, (0, len(groups[0].decay) - len(terms.driver)), constant_values=features.ONE)
    return {"groups": stack(groups), "driver": driver, "hours": hours, "lags": lags, "edges": edges}


def explaining_terms(slots: int, covariates: int, seasons: bool) -> FeatureSet:
    """The default's terms for the calendar and the covariates. Prior stds are fractions of the load."""
    parts = [daily(slots, DAY_OFF, 12, 0.06, 0.6), daily(slots, MONDAY + 6, 5, 0.03, 0.6)]
    parts += [daily(slots, MONDAY + day, int(day in (0, 4)), 0.008) for day in range(5)]
    parts += [daily(slots, features.HOLIDAY, 0, 0.04), daily(slots, features.DARK, 1, 0.05)]
    parts += [daily(slots, SEASON + knot, 0, 0.03) for knot in range(features.SEASON_KNOTS * seasons)]
    for covariate in range(covariates):
        now, fast, slow, *bends = (CALENDAR_DRIVERS + covariate + covariates * at for at in range(3 + 2 * len(BENDS)))
        parts += [daily(slots, now, 1, 0.015, 2), daily(slots, fast, 2, 0.02, 2), daily(slots, slow, 2, 0.025, 2)]
        parts += [daily(slots, bend, 0, 0.007) for bend in bends]
    return join(parts)


def _boxes(count: int, most: int) -> Float[np.ndarray, "count boxes"]:
    """A piecewise constant basis whose columns sum to 1."""
    boxes = min(count, most)
    basis = np.eye(boxes)[np.arange(count) * boxes // max(count, 1)]
    return basis / np.maximum(basis.sum(axis=0), 1)


def _block_diagonal(*blocks: np.ndarray) -> np.ndarray:
    return np.block([[a if a is b else np.zeros((a.shape[0], b.shape[1])) for b in blocks] for a in blocks])


def _around(past: GroupHistory, offsets: np.ndarray) -> Float[np.ndarray, "rows offsets"]:
    """How much further the shares of nearby periods push than the row's own."""
    other, own = past.push[np.clip(past.rows[:, None] + offsets, 0, len(past.push) - 1)], past.push[past.rows, None]
    return np.sign(other) * np.maximum(np.abs(other) - np.maximum(np.sign(other) * own, 0), 0)


def _indirect_prior(structure: Structure, slots: int, boxes: int, edges: np.ndarray) -> np.ndarray:
    """The covariance of the terms after the effects: rebound, edges and their overlap, modulation and controls."""
    box = np.arange(boxes) / max(boxes, 1)
    std = REBOUND_STD / max(boxes, 1) * np.exp(-box)
    rebound = np.outer(std, std) * np.exp(-4 * np.abs(box[:, None] - box))
    hours, width = np.abs(structure.offsets) @ edges * 24 / slots, (edges > 0).sum(axis=0) * 24 / slots
    edge_variance = EDGE_STD**2 * np.minimum(width, 1) * np.exp(-hours / EDGE_HOURS)
    stds = np.r_[OVERLAP_STD, MODULATION_STDS, [CONTROL_STD] * (CONTROLS - GAPS), [GAP_STD] * GAPS]
    return _block_diagonal(rebound, np.diag(np.r_[edge_variance, stds**2]))


def _response_prior(
    structure: Structure, slots: int, size: float, indirect: np.ndarray, fitted: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the response's terms, for effects of about this size, or of the `fitted` one."""
    size = max(size, fitted / 2)
    _, cycles = features.daily_harmonics(slots, RESPONSE_CYCLES)
    side = np.delete(structure.side, structure.default)
    alike = (1 - AWAKE) * np.eye(len(side)) + AWAKE * np.outer(side, side)
    stds = size * np.r_[np.where(cycles == 0, 1, 0.4 / np.maximum(cycles, 1) ** 1.5), GROWTH_STD]
    mean = np.kron(side, np.eye(len(stds))[0]) * size / 2
    return np.pad(mean, (0, len(indirect))), _block_diagonal(np.kron(alike, np.diag(stds**2)), indirect)


class _Explained(NamedTuple):
    unit: float
    knee: float
    coefficients: np.ndarray
    residuals: np.ndarray
    misfit: float


def _explain(past: GroupHistory, design: np.ndarray, penalty: np.ndarray, unit: float, knee: float) -> _Explained:
    modelled = transform(past.load, unit, knee)
    coefficients, residuals = robust_ridge(design, modelled - np.median(modelled), penalty)
    coefficients[0] += np.median(modelled)
    slope = np.maximum(past.load / knee, 1) * unit
    return _Explained(unit, knee, coefficients, residuals, np.log(residuals.std() + 1e-12) + np.log(slope).mean())


def _drifting_group(
    past: GroupHistory,
    terms: FeatureSet,
    around: np.ndarray,
    response: Callable[[float], tuple[np.ndarray, np.ndarray]],
) -> GroupFit:
    slots = len(terms.shape)
    shape, cycles = features.daily_harmonics(slots, DRIFTING_CYCLES)
    design = np.hstack([shape[past.slot], terms.values(past.slot, past.drivers), around, past.moved])
    penalty = 0.01 / np.r_[np.ones(len(cycles)), terms.std**2, np.ones(around.shape[1] + past.moved.shape[1])]
    # Load that stays well above zero may be modelled by its logarithm, if that is the likelier scale.
    unit, low = np.abs(past.load).mean() or 1.0, np.quantile(past.load, 0.02)
    scales = [(unit, NEVER * unit)] + [(low / 3, low / 3)] * bool(low > 0.1 * unit)
    best = min((_explain(past, design, penalty, *scale) for scale in scales), key=lambda fit: fit.misfit)

    response_mean, response_covariance = response(np.abs(best.coefficients[-past.moved.shape[1] :]).max())
    roughness = _roughness(past, best.residuals, slots)
    white, lingering, fading, drifting = _variances(past, best.residuals / roughness[past.slot], slots)
    fading_shape, fading_cycles = features.daily_harmonics(slots, FADING_CYCLES)
    known = terms.std**2 + best.coefficients[len(cycles) : len(cycles) + len(terms.std)] ** 2
    # Where the daily shape drifts, so does the effect of the weather; where nothing drifts, little is forgotten.
    restless = np.clip(drifting[:3].sum() / 0.02**2, 1e-3, 1)
    variance = np.r_[known, lingering, fading[fading_cycles], WANDER * drifting[cycles]]
    days = np.r_[
        365 * known / terms.std**2 / restless,
        LINGERING_HOURS / 24,
        np.full(len(fading_cycles), FADING_DAYS),
        np.full(len(cycles), WANDER * DRIFTING_DAYS),
    ]
    # However still the shape, the history's own estimate of it is uncertain.
    sampling = 10 * best.residuals.var() * slots / len(past.rows) / (1 + cycles) ** 0.5
    days[-len(cycles) :] *= 1 + sampling / variance[-len(cycles) :]
    variance[-len(cycles) :] += sampling
    shapes = [
        terms.shape,
        np.tile(roughness[:, None], len(lingering)),
        fading_shape * np.sqrt(roughness)[:, None],
        shape,
    ]
    return GroupFit(
        unit=np.array(best.unit),
        knee=np.array(best.knee),
        typical=past.profile(slots),
        centre=shape @ best.coefficients[: len(cycles)],
        white=white * roughness**2,
        shape=np.hstack(shapes),
        decay=np.exp(-1 / (days * slots)),
        variance=variance,
        response_mean=response_mean,
        response_covariance=response_covariance,
    )


def _roughness(past: GroupHistory, residuals: np.ndarray, slots: int) -> Float[np.ndarray, " slots"]:
    """The size of the noise at each time of day, relative to its size overall."""
    shape, _ = features.daily_harmonics(slots, 3)
    steps = np.abs(np.diff(residuals)) + 1e-12
    size = shape @ np.linalg.lstsq(shape[past.slot[1:]], steps, rcond=None)[0]
    # Halfway to even noise: the pattern moves with the seasons, and a quiet hour must not be trusted too far.
    size = np.sqrt(np.maximum(size, 0.05 * steps.mean()))
    return size / np.sqrt(np.mean(size**2))


def _variances(
    past: GroupHistory, residuals: np.ndarray, slots: int
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Of white noise, of noise that lingers, and, by cycles a day, of a fading shape and of a drifting one."""
    offset = past.rows - past.rows[0]
    known, series = np.zeros(offset[-1] + 1, bool), np.zeros(offset[-1] + 1)
    known[offset], series[offset] = True, residuals
    fading, drifting = (np.arange(min(most, slots // 2) + 1) for most in (FADING_CYCLES, DRIFTING_CYCLES))
    days = np.r_[0, LINGERING_HOURS / 24, np.full(len(fading), FADING_DAYS), np.full(len(drifting), DRIFTING_DAYS)]
    cycles = np.r_[np.zeros(1 + len(LINGERING_HOURS)), fading, drifting]
    fitted = fit_variances(series, known, slots, days * slots, cycles)
    white, lingering, quick, slow = np.split(fitted, np.cumsum([1, len(LINGERING_HOURS), len(fading)]))
    least = max(residuals.var(), 1e-5)
    slow[0] += 0.02 * least  # no level holds for ever, however still the history
    # Lingering noise is what a model fitted on the same rows understates most.
    return max(white[0], 0.01 * least), 1.5 * lingering + 1e-3 * least, _blur(quick), _blur(_blur(slow)) + 1e-5 * least


def _blur(variances: np.ndarray) -> np.ndarray:
    """Each peak of the spectrum rests on few frequencies, so it borrows from its neighbours."""
    return np.convolve(np.pad(variances, 1, "edge"), [0.25, 0.5, 0.25], "valid")
