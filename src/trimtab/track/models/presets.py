"""The two presets: what each fixes from the history, before the filter runs over it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.track.models import features
from trimtab.track.models.features import Terms
from trimtab.track.models.filter import CONTROLS, transform
from trimtab.track.models.spectrum import fit_variances
from trimtab.track.models.state import Context, Group, Layout, Model, Preset, Settings, stack
from trimtab.track.spec.schema import DAY, Method, Spec, seconds

FITTED_DAYS = 730
GROUP_MOVE_COST = 0.014  # so that groups that hardly respond are not called on for next to nothing
NEVER = 1e9  # a knee this many units up is never reached: the scale is linear
FADING_CYCLES, DRIFTING_CYCLES = 6, 24
LINGERING_HOURS, FADING_DAYS, DRIFTING_DAYS = np.array([1.0, 3.0, 24.0]), 1.5, 30.0


class Past(NamedTuple):
    """A group's history, without the rows that are unread or beyond belief."""

    rows: np.ndarray
    slot: np.ndarray
    drivers: Float[np.ndarray, "rows drivers"]
    moved: Float[np.ndarray, "rows tariffs-1"]
    load: Float[np.ndarray, " rows"]


def lay_out(spec: Spec, preset: Preset) -> Layout:
    budgeted = spec.max_dear_time < 1 and spec.default_index < len(spec.tariffs) - 1
    learns_noise = preset == "default" and spec.method.noise_covariance is None
    return Layout(
        preset, len(spec.tariffs), spec.default_index, budgeted, spec.method.goal, spec.method.grid, learns_noise
    )


def opening_rounds(spec: Spec, preset: Preset, period: int) -> int:
    """The rounds of pure and 50/50 allocations that estimate Γ: about T^(2/3)."""
    method = spec.method
    if preset != "paper" or method.goal != "track":
        return 0
    if method.opening is not None:
        return method.opening
    return 0 if method.noise_covariance else round((seconds(method.horizon) / period) ** (2 / 3))


def fit(
    spec: Spec,
    layout: Layout,
    slots: int,
    contexts: Context,
    shares: Float[np.ndarray, "rows groups tariffs"],
    load: Float[np.ndarray, "rows groups"],
    sizes: Float[np.ndarray, " groups"],
) -> Model:
    method, paper = spec.method, layout.preset == "paper"
    covariates = np.asarray(contexts.covariates)
    scale = _covariate_scale(covariates)
    drivers = features.history_drivers(layout.preset, contexts, scale, slots)
    moved = np.delete(shares, layout.default, axis=2)
    pasts = []
    for group in range(len(sizes)):
        rows = believable(load[:, group], np.asarray(contexts.slot), slots)
        pasts.append(Past(rows, np.asarray(contexts.slot)[rows], drivers[rows], moved[rows, group], load[rows, group]))
    if paper:
        terms = features.additive_terms(slots, covariates.shape[1])
        hours, lags = np.ones((slots, 1)), np.zeros((0, 0))
        groups, driver = [_ridge_group(past, terms, method) for past in pasts], terms.driver
    else:
        terms = features.explaining_terms(slots, covariates.shape[1], min(len(p.rows) for p in pasts) > 300 * slots)
        hours, lags, *response = _response_prior(layout, slots, method)
        groups = [_drifting_group(past, terms, *response) for past in pasts]
        driver = np.pad(terms.driver, (0, len(groups[0].decay) - len(terms.driver)), constant_values=features.ONE)
    weight = sizes / sizes.sum()
    typical = weight @ np.array([np.abs(past.load).mean() for past in pasts])
    move_cost = GROUP_MOVE_COST * (len(sizes) > 1 and not paper) if spec.move_cost is None else spec.move_cost
    settings = Settings(
        allowance=spec.max_dear_time,
        move_cost=(move_cost * typical) ** 2,
        probe=method.probe,
        response_decay=1.0 if paper else np.exp(-0.02 * DAY / slots / seconds(method.response_memory)),
        floor=min(0.0, 1.25 * min(past.load.min() for past in pasts)),
        bound=method.bound or max(1.25 * max(np.abs(past.load).max() for past in pasts), 1e-9),
        ridge=method.ridge,
        risk=method.risk,
        optimism=method.optimism,
    )
    return Model(stack(groups), weight, driver, scale, hours, lags, np.array(settings, float))


def _covariate_scale(covariates: Float[np.ndarray, "rows covariates"]) -> Float[np.ndarray, "2 covariates"]:
    """Centre and spread, untouched by a few stray values such as 9999. A rare flag keeps its own size."""
    scale = np.ones((2, covariates.shape[1]))
    for index, column in enumerate(covariates.T):
        values = column[~np.isnan(column)]
        usual = np.clip(values, *np.quantile(values, [0.005, 0.995]))
        steady = usual.std() <= 1e-9 * abs(usual.mean())
        scale[:, index] = usual.mean(), (np.ptp(values) or abs(usual.mean()) or 1.0) if steady else usual.std()
    return scale


def believable(load: np.ndarray, slot: np.ndarray, slots: int) -> np.ndarray:
    """The latest rows with a reading that is not far outside what their time of day usually sees."""
    rows = np.flatnonzero(~np.isnan(load))
    rows = rows[rows > rows[-1] - FITTED_DAYS * slots]
    low, high = np.quantile(load[rows], [0.05, 0.95])
    keep = np.ones(len(rows), bool)
    for members in (slot[rows] == each for each in np.unique(slot[rows])):
        values = load[rows[members]]
        keep[members] = np.abs(values - np.median(values)) <= 3 * (high - low) + 0.5 * np.abs(np.median(values))
    return rows[keep]


def robust_ridge(design: np.ndarray, values: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and residuals. Residuals are clipped against faults, and widened for what the fit absorbed."""
    gram = design.T @ design
    inverse = np.linalg.inv(gram + np.diag(penalty))
    for _ in range(3):
        coefficients = inverse @ (design.T @ values)
        fitted = design @ coefficients
        limit = 6 * np.quantile(np.abs(values - fitted), 0.8)
        values = fitted + np.clip(values - fitted, -limit, limit)
    freedom = max(1 - np.sum(inverse * gram) / len(values), 0.1)
    return coefficients, (values - fitted) / np.sqrt(freedom)


def _ridge_group(past: Past, terms: Terms, method: Method) -> Group:
    """Ridge regression is the filter with nothing drifting, noise ρ², and a prior variance of ρ²/λ."""
    slots, count = terms.shape.shape
    design = np.hstack([terms.values(past.slot, past.drivers), past.moved])
    _, residuals = robust_ridge(design, past.load, np.full(design.shape[1], method.ridge))
    noise = (method.noise_spread or max(residuals.std(), 1e-3 * np.abs(past.load).mean(), 1e-9)) ** 2
    offsets = past.moved.shape[1]
    return Group(
        unit=np.array(1.0),
        knee=np.array(NEVER * (1 + np.abs(past.load).max())),
        typical=past.load.mean(),
        centre=np.zeros(slots),
        white=np.full(slots, noise),
        shape=terms.shape,
        decay=np.ones(count),
        variance=np.full(count, noise / method.ridge),
        response_mean=np.zeros(offsets),
        response_covariance=noise / method.ridge * np.eye(offsets),
    )


def _response_prior(
    layout: Layout, slots: int, method: Method
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The bases of the response and of the rebound, and the mean and covariance of their coefficients."""
    size = method.response_size
    hours, cycles = features.waves(slots, 4)
    side = np.delete(np.sign(layout.default - np.arange(layout.tariffs)), layout.default)
    # Those who are awake to one tariff are awake to the others. The last term says how the effect grows with load.
    alike = 0.4 * np.eye(len(side)) + 0.6 * np.outer(side, side)
    spreads = size * np.r_[np.where(cycles == 0, 1, 0.4 / np.maximum(cycles, 1) ** 1.5), 0.03]
    effects = np.kron(alike, np.diag(spreads**2))
    mean = np.kron(side, np.eye(len(spreads))[0]) * size / 2

    count = seconds(method.rebound) * slots // DAY
    boxes = min(count, 12)
    lags = np.eye(boxes)[np.arange(count) * boxes // max(count, 1)]
    lags /= np.maximum(lags.sum(axis=0), 1)
    box = np.arange(boxes)
    spread = 0.8 / max(boxes, 1) * np.exp(-box / max(boxes, 1))
    rebound = np.outer(spread, spread) * np.exp(-4 * np.abs(box[:, None] - box) / max(boxes, 1))
    covariance = np.zeros((len(mean) + boxes + CONTROLS,) * 2)
    at = 0
    for block in (effects, rebound, 0.2**2 * np.eye(CONTROLS)):
        covariance[at : at + len(block), at : at + len(block)] = block
        at += len(block)
    return hours, lags, np.pad(mean, (0, boxes + CONTROLS)), covariance


class _Explained(NamedTuple):
    unit: float
    knee: float
    coefficients: np.ndarray
    residuals: np.ndarray
    misfit: float


def _explain(past: Past, design: np.ndarray, penalty: np.ndarray, unit: float, knee: float) -> _Explained:
    modelled = transform(past.load, unit, knee)
    coefficients, residuals = robust_ridge(design, modelled - np.median(modelled), penalty)
    coefficients[0] += np.median(modelled)
    slope = np.maximum(past.load / knee, 1) * unit
    return _Explained(unit, knee, coefficients, residuals, np.log(residuals.std() + 1e-12) + np.log(slope).mean())


def _drifting_group(past: Past, terms: Terms, response_mean: np.ndarray, response_covariance: np.ndarray) -> Group:
    slots = len(terms.shape)
    shape, cycles = features.waves(slots, DRIFTING_CYCLES)
    design = np.hstack([shape[past.slot], terms.values(past.slot, past.drivers), past.moved])
    penalty = 0.01 / np.r_[np.ones(len(cycles)), terms.spread**2, np.ones(past.moved.shape[1])]
    # Load that stays well above zero may be modelled by its logarithm, if that is the likelier scale.
    unit, low = np.abs(past.load).mean() or 1.0, np.quantile(past.load, 0.02)
    scales = [(unit, NEVER * unit)] + [(low / 3, low / 3)] * bool(low > 0.1 * unit)
    best = min((_explain(past, design, penalty, *scale) for scale in scales), key=lambda fit: fit.misfit)

    roughness = _roughness(past, best.residuals, slots)
    white, lingering, fading, drifting = _variances(past, best.residuals / roughness[past.slot], slots)
    fading_shape, fading_cycles = features.waves(slots, FADING_CYCLES)
    known = terms.spread**2 + best.coefficients[len(cycles) : len(cycles) + len(terms.spread)] ** 2
    # Where the daily shape drifts, so does the effect of the weather; where nothing drifts, little is forgotten.
    restless = np.clip(drifting[:3].sum() / 0.02**2, 1e-3, 1)
    # The drifting shape keeps its fitted pace but may wander much further than a short history shows.
    wander = 25
    variance = np.r_[known, lingering, fading[fading_cycles], wander * drifting[cycles]]
    days = np.r_[
        365 * known / terms.spread**2 / restless,
        LINGERING_HOURS / 24,
        np.full(len(fading_cycles), FADING_DAYS),
        np.full(len(cycles), wander * DRIFTING_DAYS),
    ]
    # However still the shape, the history's own estimate of it is uncertain.
    doubt = 10 * best.residuals.var() * slots / len(past.rows) / (1 + cycles) ** 0.5
    days[-len(cycles) :] *= 1 + doubt / variance[-len(cycles) :]
    variance[-len(cycles) :] += doubt
    shapes = [
        terms.shape,
        np.tile(roughness[:, None], len(lingering)),
        fading_shape * np.sqrt(roughness)[:, None],
        shape,
    ]
    return Group(
        unit=np.array(best.unit),
        knee=np.array(best.knee),
        typical=past.load.mean(),
        centre=shape @ best.coefficients[: len(cycles)],
        white=white * roughness**2,
        shape=np.hstack(shapes),
        decay=np.exp(-1 / (days * slots)),
        variance=variance,
        response_mean=response_mean,
        response_covariance=response_covariance,
    )


def _roughness(past: Past, residuals: np.ndarray, slots: int) -> Float[np.ndarray, " slots"]:
    """The size of the noise at each time of day, relative to its size overall."""
    shape, _ = features.waves(slots, 3)
    steps = np.abs(np.diff(residuals)) + 1e-12
    size = shape @ np.linalg.lstsq(shape[past.slot[1:]], steps, rcond=None)[0]
    # Halfway to even noise: the pattern moves with the seasons, and a quiet hour must not be trusted too far.
    size = np.sqrt(np.maximum(size, 0.05 * steps.mean()))
    return size / np.sqrt(np.mean(size**2))


def _variances(past: Past, residuals: np.ndarray, slots: int) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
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
