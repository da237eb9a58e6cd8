"""The default's load model: a dynamic linear model, with a response by time of day and a distributed-lag rebound."""

import numpy as np

from trimtab.track.models.dynamic_prior import BENDS, CONTROLS
from trimtab.track.models.dynamic_prior import fit as fit
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Settings
from trimtab.track.models.state import BEYOND_BELIEF, Belief, GroupView, Observation

UNUSUAL = 4.0  # stds of the forecast, at which errors are clipped: Huber's loss
USUAL_DAYS = 14  # two whole weeks
PATIENCE_DAYS = 3  # a fault that outlasts a long weekend is taken for a real change
LASTING, FADING = 0.9, 0.45  # what a day leaves of a coefficient of each kind, at least


def covariate_drivers(smoothed: Array) -> Array:
    xp = smoothed.__array_namespace__()
    bent = xp.sqrt(1 + (smoothed[:, ::2, None] - BENDS[None, None, :, None]) ** 2)
    return xp.concat([smoothed, bent.reshape(len(bent), 2 * len(BENDS), -1 if bent.size else 0)], axis=1)


def baseline(group: GroupFit, belief: Belief, slot: Array, feature: Array) -> tuple[Array, Array]:
    """Shares are chosen from the forecast, so one that strays too readily would pass its error off as a response.

    Two control variables take that up: how far its lasting part is from the usual load, and its fading part.
    """
    xp, filtered, left = feature.__array_namespace__(), belief.means @ feature, group.decay ** len(group.centre)
    parts = feature * (belief.means[-1] - belief.response @ belief.means[:-1])
    controls = [belief.usual[slot] - parts @ (left > LASTING), parts @ ((left > FADING) & (left <= LASTING))]
    gradient = xp.pad(xp.stack(controls), (len(belief.response) - CONTROLS, 0)) - filtered[:-1]
    return group.centre[slot] + belief.jump[slot] + filtered[-1] + gradient @ belief.response, gradient


def _regressors(view: GroupView, slot: Array, load: Array) -> Array:
    """What the effects' coefficients multiply, for everyone on each tariff."""
    xp, choice = load.__array_namespace__(), view.structure.choice
    basis = xp.append(view.model.hours[slot] * view.group.slope(load), load - view.group.typical)
    return (choice[:, :, None] * basis[None, None]).reshape(len(choice), -1)


def effects(view: GroupView, slot: Array, load: Array) -> tuple[Array, Array]:
    direct, response = _regressors(view, slot, load), view.belief.response
    gradient = load.__array_namespace__().pad(direct, ((0, 0), (0, len(response) - direct.shape[1])))
    return gradient @ response, gradient


def rebound(view: GroupView) -> tuple[Array, Array]:
    response, recent = view.belief.response, view.belief.recent
    return view.model.lags @ response[recent.shape[1] : -CONTROLS], recent @ response[: recent.shape[1]]


def steering(view: GroupView, slot: Array, load: Array, seen: Observation) -> tuple[Array, Array, Belief]:
    """The product of response and rebound is linearised, as in an extended Kalman filter."""
    xp, belief, (returning, moved) = load.__array_namespace__(), view.belief, rebound(view)
    direct = seen.shares @ _regressors(view, slot, load)
    net = direct - returning @ belief.recent
    gradient = xp.concat([net, -moved @ view.model.lags, xp.zeros(CONTROLS)])
    recent = xp.concat([direct[None], belief.recent])[:-1]
    return net @ belief.response[: len(net)], gradient, belief._replace(recent=recent)


def robustify(view: GroupView, slot: Array, seen: Observation, *forecast: Array) -> tuple[Belief, Array, Array]:
    """What is beyond belief at one time of day for days on end is a real change. If it ends, it ends at once."""
    (modelled, raw, std), belief, xp = forecast, view.belief, seen.load.__array_namespace__()
    faulty, now = abs(raw) > BEYOND_BELIEF * std, (np.arange(len(belief.usual)) == slot) & seen.read
    error = xp.where(faulty, 0, raw.clip(-UNUSUAL * std, UNUSUAL * std))
    level = modelled + error - view.group.centre[slot] - belief.jump[slot]
    faults = xp.where(now, (belief.faults + 1) * faulty, belief.faults)
    lasting = faults > PATIENCE_DAYS
    ended = now & faulty & (abs(raw + belief.jump) <= BEYOND_BELIEF * std)
    belief = belief._replace(
        faults=xp.where(lasting | ended, 0, faults),
        jump=xp.where(ended, 0, belief.jump + lasting * raw),
        usual=belief.usual + now * (level - belief.usual) / USUAL_DAYS,
    )
    return belief, error, faulty


def transition(view: GroupView) -> Belief:
    """Every coefficient relaxes towards its prior, so no covariance can grow without bound or collapse."""
    _, model, group, belief = view
    xp, decay, keep = belief.means.__array_namespace__(), group.decay, Settings(*model.settings).response_decay
    return belief._replace(
        means=belief.means * decay[None],
        covariance=belief.covariance * xp.outer(decay, decay) + xp.diag(group.variance * (1 - decay**2)),
        response=group.response_mean + keep * (belief.response - group.response_mean),
        response_covariance=keep**2 * belief.response_covariance + (1 - keep**2) * group.response_covariance,
    )


def bounds(model: LoadFit) -> tuple[Array, Array]:
    return -np.inf, np.inf
