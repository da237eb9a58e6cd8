"""The default's load model: a dynamic linear model, with a response by time of day that has a strength and echoes.

The strength drifts, and varies with the season and with fatigue. The echoes are a distributed-lag rebound, and the
edges of an event: anticipation before it and snapback after it. Their products with the effects are linearised, as in
an extended Kalman filter.
"""

import numpy as np

from trimtab.track.models.arrays import solve, xp
from trimtab.track.models.controls import centred
from trimtab.track.models.dynamic_prior import BENDS, CONTROLS, DRIFT, MODULATION_STDS
from trimtab.track.models.dynamic_prior import fit as fit
from trimtab.track.models.features import SEASON, SEASON_KNOTS, daily_harmonics
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Settings
from trimtab.track.models.state import BEYOND_BELIEF, GAPS, UNUSUAL, Belief, GroupView, Observation, Steering

USUAL_DAYS = 14  # two whole weeks
PATIENCE_DAYS = 3  # a fault that outlasts a long weekend is taken for a real change
LASTING, FADING = 0.9, 0.45  # what a day leaves of a coefficient of each kind, at least
SHAPE_DAYS = 20 * 365  # in which the response's terms relax to their prior; its strength has its own memory
FATIGUE_DAYS = np.array([3.0, 21.0])  # over which exposure is remembered
FULL_EXPOSURE = 4 / 24  # everyone, four hours a day
STALE_STD, STALE_DAYS = 0.6, 90  # how far the strength may have moved unseen, after a season with no steering
EARLY_DAYS = 15  # of use, with which later strength is compared: the very first are often a novelty
LEAST_GAIN = 0.1  # keeps a ratio of strengths finite
TREND_DAYS = 6  # over which scores of one sign add up to a trend
DRIFT_RATE, DRIFT_DRAG = 0.4, 0.15  # a day, in the log of the drift: per unit of autocorrelation, and without any

_MODULATION = slice(-CONTROLS - len(MODULATION_STDS), -CONTROLS)
_OVERLAP = _MODULATION.start - 1
_LEVELS = slice(_MODULATION.start, _MODULATION.start + 2)
_WALKS = np.r_[_LEVELS, -GAPS:0]


def covariate_drivers(smoothed: Array) -> Array:
    bent = xp.sqrt(1 + (smoothed[:, ::2, None] - BENDS[None, None, :, None]) ** 2)
    return xp.concat([smoothed, bent.reshape(len(bent), 2 * len(BENDS), -1 if bent.size else 0)], axis=1)


def baseline(group: GroupFit, belief: Belief, slot: Array, feature: Array) -> tuple[Array, Array]:
    """Shares are chosen from the forecast, so one that strays too readily would pass its error off as a response.

    Two control variables take that up: how far its lasting part is from the usual load, and its fading part.
    """
    filtered, left = belief.means @ feature, group.decay ** len(group.centre)
    parts = feature * (xp.append(-belief.response, 1) @ belief.means)
    controls = [belief.usual[slot] - parts @ (left > LASTING), parts @ ((left > FADING) & (left <= LASTING))]
    gradient = xp.pad(xp.stack(controls), (len(belief.response) - CONTROLS, GAPS)) - filtered[:-1]
    return group.centre[slot] + belief.jump[slot] + filtered[-1] + gradient @ belief.response, gradient


def gap_terms(belief: Belief, slots: Array, gaps: Array) -> Array:
    return xp.pad(centred(belief.usual_gaps[slots], gaps), ((0, 0), (len(belief.response) - GAPS, 0)))


def _split(view: GroupView) -> tuple[Array, Array, Array]:
    """Each tariff's coefficients, and the fractions of rebound by lag and of the edges by offset."""
    structure, model, _, belief = view
    effects, boxes = belief.recent.shape[1], model.lags.shape[1]
    return (
        structure.choice @ belief.response[:effects].reshape(structure.tariffs - 1, -1),
        model.lags @ belief.response[effects : effects + boxes],
        model.edges @ belief.response[effects + boxes : _OVERLAP],
    )


def _sides(view: GroupView) -> Array:
    return np.stack([view.structure.side > 0, view.structure.side < 0], axis=1) * 1.0


def _modulators(view: GroupView) -> Array:
    """By side, what the strength's terms multiply."""
    belief = view.belief
    return xp.concat([xp.eye(2), xp.stack([belief.season] * 2), belief.exposure[1:].T / FULL_EXPOSURE], axis=1)


def _gains(view: GroupView) -> tuple[Array, Array]:
    """Each tariff's strength, and its gradient in the modulation."""
    modulators = _sides(view) @ _modulators(view)
    return 1 + modulators @ view.belief.response[_MODULATION], modulators


def _basis(view: GroupView, slots: Array, load: Array) -> Array:
    """What a tariff's coefficients multiply, at each of these times of day. `load` is that of the first."""
    hours = view.model.hours
    level = xp.full((len(slots), 1), load - view.group.typical[slots[0]])
    return xp.concat([hours[slots % len(hours)] * view.group.slope(load), level], axis=1)


def effects(view: GroupView, slot: Array, load: Array) -> tuple[Array, Array]:
    (gain, modulators) = _gains(view)
    basis = _basis(view, slot + np.zeros(1, int), load)[0]
    fresh = _split(view)[0] @ basis
    direct = ((gain[:, None] * view.structure.choice)[:, :, None] * basis[None, None]).reshape(len(gain), -1)
    echoes = xp.zeros((len(gain), view.model.lags.shape[1] + view.model.edges.shape[1] + 1))
    return gain * fresh, xp.concat(
        [direct, echoes, fresh[:, None] * modulators, xp.zeros((len(gain), CONTROLS))], axis=1
    )


def rebound(view: GroupView) -> tuple[Array, Array]:
    coefficients, returning, _ = _split(view)
    scaled = view.structure.choice.T @ (_gains(view)[0][:, None] * coefficients)
    return returning, view.belief.recent @ scaled.reshape(-1)


def edges(view: GroupView, slot: Array, load: Array) -> tuple[Array, Array, Array]:
    coefficients, _, fraction = _split(view)
    effect = (
        _basis(view, slot + np.r_[0, view.structure.offsets], load)[1:] @ (_gains(view)[0][:, None] * coefficients).T
    )
    return -fraction[:, None] * effect, fraction, view.belief.response[_OVERLAP] * (view.structure.offsets > 0)


def strength(view: GroupView) -> tuple[Array, Array]:
    belief, terms = view.belief, view.belief.response[_MODULATION]
    fresh = np.pad(belief.early[:, 1:] / np.maximum(belief.early[:, :1], 1), ((0, 0), (2, 2)))
    first = np.maximum(1 + fresh @ terms, LEAST_GAIN)
    ratio = (1 + _modulators(view) @ terms) / first
    gradient = (_modulators(view) - ratio[:, None] * fresh) / first[:, None] * (belief.unseen > 0)[:, None]
    variance = ((gradient @ belief.response_covariance[_MODULATION, _MODULATION]) * gradient).sum(axis=1)
    return np.where(belief.unseen > 0, ratio, 1), variance**0.5


def steering(view: GroupView, slot: Array, load: Array, seen: Observation) -> tuple[Steering, Belief]:
    structure, model, _, belief = view
    (coefficients, returning, fraction), (gain, modulators) = _split(view), _gains(view)
    moved = np.flatnonzero(structure.side)
    basis, coefficients, gain = _basis(view, slot + np.r_[0, structure.offsets], load), coefficients[moved], gain[moved]
    others = xp.concat([belief.sent, seen.coming])[:, moved]
    rises = xp.maximum(others - seen.shares[None, moved], 0)
    both = (others - rises) * (structure.offsets > 0)[:, None]
    rises += belief.response[_OVERLAP] * both
    direct = xp.outer(seen.shares[moved], basis[0])
    net = direct - (returning @ belief.recent).reshape(direct.shape) - (fraction[:, None] * rises).T @ basis[1:]
    scaled, fresh = gain[:, None] * coefficients, (net * coefficients).sum(axis=1)
    gradient = [
        (gain[:, None] * net).reshape(-1),
        -(belief.recent @ scaled.reshape(-1)) @ model.lags,
        -((rises @ scaled) * basis[1:]).sum(axis=1) @ model.edges,
        -((both @ scaled) * basis[1:]).sum(axis=1)[None] @ fraction,
        fresh @ modulators[moved],
        xp.zeros(CONTROLS),
    ]
    belief = belief._replace(
        recent=xp.concat([direct.reshape(1, -1), belief.recent])[:-1],
        sent=xp.concat([belief.sent, seen.shares[None]])[1:],
        exposure=belief.exposure + np.eye(3)[:, :1] * (seen.shares @ _sides(view))[None] / len(model.hours),
    )
    return Steering(gain @ fresh, gain @ fresh - (direct * scaled).sum(), xp.concat(gradient)), belief


def robustify(view: GroupView, slot: Array, seen: Observation, *forecast: Array) -> tuple[Belief, Array, Array]:
    """What is beyond belief at one time of day for days on end is a real change. If it ends, it ends at once."""
    (modelled, raw, std), belief = forecast, view.belief
    faulty, now = abs(raw) > BEYOND_BELIEF * std, (np.arange(len(belief.usual)) == slot) & seen.read
    error = xp.where(faulty, 0, raw.clip(-UNUSUAL * std, UNUSUAL * std))
    level = modelled + error - view.group.centre[slot] - belief.jump[slot]
    faults = xp.where(now, (belief.faults + 1) * faulty, belief.faults)
    lasting = faults > PATIENCE_DAYS
    ended = now & faulty & (abs(raw + belief.jump) <= BEYOND_BELIEF * std)
    aimed, gaps = now[:, None] & ~xp.isnan(seen.gaps)[None], xp.stack([seen.gaps, np.ones(GAPS)], axis=1)
    belief = belief._replace(
        faults=xp.where(lasting | ended, 0, faults),
        jump=xp.where(ended, 0, belief.jump + lasting * raw),
        usual=belief.usual + now * (level - belief.usual) / USUAL_DAYS,
        usual_gaps=belief.usual_gaps + xp.where(aimed[:, :, None], gaps[None] - belief.usual_gaps, 0) / USUAL_DAYS,
    )
    return belief, error, faulty


def transition(view: GroupView, score: Array, information: Array) -> Belief:
    """Every coefficient relaxes towards its prior, so no covariance can grow without bound or collapse."""
    _, _, group, belief = view
    decay = group.decay
    return belief._replace(
        means=belief.means * decay[None],
        covariance=belief.covariance * xp.outer(decay, decay) + xp.diag(group.variance * (1 - decay**2)),
        score=belief.score + xp.stack([score[_WALKS], information[_WALKS]]),
    )


def next_day(view: GroupView, calendar: Array) -> Belief:
    """Each random walk takes a step, and its variance one of stochastic gradient ascent.

    With the right variance, a day's score is uncorrelated with earlier ones. With too little, they share a sign.
    While a side is not used, its variance grows with the cube of time, as under an unknown trend.
    What a goal knows varies too: it is worth most when the forecast is at its worst, as over holidays.
    """
    _, model, group, belief = view
    settings, (score, information), (drift, trend) = Settings(*model.settings), belief.score, belief.drift
    weight = information / (1 + information)
    standard = (score / xp.sqrt(information + 1e-12)).clip(-UNUSUAL, UNUSUAL)
    limits = xp.stack([settings.least_drift, settings.most_drift])
    least, most = xp.where(np.arange(len(_WALKS))[None] < 2, limits[:, None], np.log(DRIFT)[:, None])
    drift = (drift + DRIFT_RATE * weight * standard * trend - DRIFT_DRAG).clip(least, most)
    kept = xp.exp(-weight / TREND_DAYS)

    today, past = belief.exposure[:1], belief.exposure[1:]
    walks, keep = np.eye(len(belief.response))[:, _WALKS], np.exp(-1 / SHAPE_DAYS)
    unseen = xp.where(today[0] > 0, 1, belief.unseen + (belief.unseen > 0))
    variance, daily = xp.diag(belief.response_covariance), xp.exp(drift)
    stale = 3 * STALE_STD**2 * unseen**2 / STALE_DAYS**3 * (variance[_LEVELS] < STALE_STD**2)
    room = xp.diag(group.response_covariance)[-GAPS:] - variance[-GAPS:]  # so that none passes its prior
    step = walks * xp.append(daily[:2] + stale, room.clip(0, daily[2:]))[None]
    covariance = belief.response_covariance + step @ walks.T
    # What the baseline's filter holds of the old strength says less about the new one.
    faded = solve(covariance, step) @ belief.means[:-1][_WALKS]
    return belief._replace(
        means=belief.means - xp.concat([faded, (belief.response @ faded)[None]]),
        response=group.response_mean + keep * (belief.response - group.response_mean),
        response_covariance=keep**2 * covariance + (1 - keep**2) * group.response_covariance,
        season=daily_harmonics(SEASON_KNOTS, 1)[0].T[1:] @ calendar[SEASON:],
        exposure=xp.concat([0 * today, past + (today - past) / FATIGUE_DAYS[:, None]]),
        score=0 * belief.score,
        unseen=unseen,
        early=belief.early + xp.outer((today[0] > 0) & (belief.early[:, 0] < EARLY_DAYS), xp.append(1, belief.season)),
        drift=xp.stack([drift, kept * trend + xp.sqrt(1 - kept**2) * standard]),
    )


def bounds(model: LoadFit) -> tuple[Array, Array]:
    return -np.inf, np.inf
