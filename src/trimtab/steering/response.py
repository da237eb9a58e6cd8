"""The learned response, read out of a state."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.steering.state import Layout, Model, State


class Response(NamedTuple):
    """Effects are of moving everyone to a tariff, at the usual load of each time of day, in units of load."""

    usual: Float[np.ndarray, "groups slots"]
    effect: Float[np.ndarray, "groups slots tariffs"]
    spread: Float[np.ndarray, "groups slots tariffs"]
    rebound: Float[np.ndarray, " groups"]  # the fraction of moved load that returns
    rebound_spread: Float[np.ndarray, " groups"]


def read_response(layout: Layout, model: Model, state: State, usual: Float[np.ndarray, "groups slots"]) -> Response:
    mean, covariance = np.asarray(state.beliefs.response), np.asarray(state.beliefs.response_covariance)
    groups = model.groups
    basis = np.broadcast_to(model.hours, (len(usual), *model.hours.shape))
    if layout.preset != "paper":
        slope = groups.unit[:, None] * np.maximum(usual / groups.knee[:, None], 1)
        basis = np.dstack([basis * slope[:, :, None], usual - groups.typical[:, None]])
    choice = np.delete(np.eye(layout.tariffs), layout.default, axis=1)
    direct = np.einsum("kj,gsb->gskjb", choice, basis).reshape(*usual.shape, layout.tariffs, -1)
    count, total = direct.shape[-1], np.asarray(model.lags).sum(axis=0)
    return Response(
        usual=usual,
        effect=np.einsum("gskq,gq->gsk", direct, mean[:, :count]),
        spread=np.sqrt(np.einsum("gskq,gqr,gskr->gsk", direct, covariance[:, :count, :count], direct)),
        rebound=mean[:, count:] @ total,
        rebound_spread=np.sqrt(covariance[:, count:, count:] @ total @ total),
    )
