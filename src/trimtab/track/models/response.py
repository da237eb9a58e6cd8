"""The learned response, read out of a state."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.track.models.state import Layout, Model, State


class Response(NamedTuple):
    """Effects are of moving everyone to a tariff, at the usual load of each time of day, in units of load."""

    usual: Float[np.ndarray, "groups slots"]
    effect: Float[np.ndarray, "groups slots tariffs"]
    spread: Float[np.ndarray, "groups slots tariffs"]
    mean_spread: Float[np.ndarray, "groups tariffs"]  # of the effect's mean over the day
    rebound: Float[np.ndarray, "groups lags"]  # the fraction of moved load that returns in each later period
    rebound_spread: Float[np.ndarray, " groups"]  # of its sum


def _basis(layout: Layout, model: Model, slot: np.ndarray, load: Float[np.ndarray, "groups rows"]) -> np.ndarray:
    groups, hours = model.groups, np.asarray(model.hours)[slot]
    basis = np.broadcast_to(hours, (len(load), *hours.shape))
    if layout.preset == "paper":
        return basis
    slope = groups.unit[:, None] * np.maximum(load / groups.knee[:, None], 1)
    return np.dstack([basis * slope[:, :, None], load - groups.typical[:, None]])


def read_response(layout: Layout, model: Model, state: State, usual: Float[np.ndarray, "groups slots"]) -> Response:
    mean, covariance = np.asarray(state.beliefs.response), np.asarray(state.beliefs.response_covariance)
    choice = np.delete(np.eye(layout.tariffs), layout.default, axis=1)
    basis = _basis(layout, model, np.arange(usual.shape[1]), usual)
    direct = np.einsum("kj,gsb->gskjb", choice, basis).reshape(*usual.shape, layout.tariffs, -1)
    lags, count = np.asarray(model.lags), direct.shape[-1]
    boxes, total = slice(count, count + lags.shape[1]), lags.sum(axis=0)

    def spread(direct: np.ndarray) -> np.ndarray:
        return np.sqrt(np.einsum("gskq,gqr,gskr->gsk", direct, covariance[:, :count, :count], direct))

    return Response(
        usual=usual,
        effect=np.einsum("gskq,gq->gsk", direct, mean[:, :count]),
        spread=spread(direct),
        mean_spread=spread(direct.mean(axis=1, keepdims=True))[:, 0],
        rebound=mean[:, boxes] @ lags.T,
        rebound_spread=np.sqrt(covariance[:, boxes, boxes] @ total @ total),
    )


def steered_load(
    layout: Layout,
    model: Model,
    state: State,
    slot: np.ndarray,
    baseline: Float[np.ndarray, "rows groups"],
    shares: Float[np.ndarray, "rows groups tariffs"],
) -> Float[np.ndarray, "rows groups"]:
    """What steering added to the load of consecutive periods, rebound included, by the response as it is now known."""
    mean, basis = np.asarray(state.beliefs.response), _basis(layout, model, slot, baseline.T)
    lags, count = np.asarray(model.lags), (layout.tariffs - 1) * basis.shape[2]
    effects = mean[:, :count].reshape(len(mean), layout.tariffs - 1, -1)
    moved = np.einsum("gtb,gkb,tgk->gt", basis, effects, np.delete(shares, layout.default, axis=2))
    rebound = mean[:, count : count + lags.shape[1]] @ lags.T
    return np.column_stack(
        [np.convolve(own, np.r_[1, -back])[: len(own)] for own, back in zip(moved, rebound, strict=True)]
    )
