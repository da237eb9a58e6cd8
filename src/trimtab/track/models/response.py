"""The learned response, read out of a state."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from trimtab.track.models.arrays import stack
from trimtab.track.models.fit import GroupFit, LoadFit, Structure
from trimtab.track.models.interface import LOAD_MODELS
from trimtab.track.models.state import Belief, FilterState, GroupView

# A strength raises an alarm once it is below a level by so many stds. A slight fall needs more: it is checked daily.
FADED = {0.8: 3.0, 0.5: 1.0}


class TariffResponse(NamedTuple):
    """Effects are of moving everyone to a tariff, at the usual load of each time of day, in units of load."""

    usual: Float[np.ndarray, "groups slots"]
    effect: Float[np.ndarray, "groups slots tariffs"]
    std: Float[np.ndarray, "groups slots tariffs"]
    mean_std: Float[np.ndarray, "groups tariffs"]  # of the effect's mean over the day
    rebound: Float[np.ndarray, "groups lags"]  # the fraction of moved load that returns in each later period
    rebound_std: Float[np.ndarray, " groups"]  # of its sum
    anticipation: Float[np.ndarray, " groups"]  # the rise just before a long event, as a fraction of its cut
    snapback: Float[np.ndarray, " groups"]  # and just after it, beyond the rebound
    strength: Float[np.ndarray, "groups 2"]  # to cheap and to dear tariffs, over that on their first days
    strength_std: Float[np.ndarray, "groups 2"]

    @property
    def faded(self) -> Bool[np.ndarray, "groups 2"]:
        return self.strength < np.max([level - stds * self.strength_std for level, stds in FADED.items()], axis=0)


def views(structure: Structure, model: LoadFit, state: FilterState) -> list[GroupView]:
    groups = (zip(*part, strict=True) for part in (model.groups, state.beliefs))
    return [GroupView(structure, model, GroupFit(*a), Belief(*b)) for a, b in zip(*groups, strict=True)]


def read_response(
    structure: Structure, model: LoadFit, state: FilterState, usual: Float[np.ndarray, "groups slots"]
) -> TariffResponse:
    return stack([_of_group(*each) for each in zip(views(structure, model, state), usual, strict=True)])


def _of_group(view: GroupView, usual: np.ndarray) -> TariffResponse:
    kind, response = LOAD_MODELS[view.structure.model], view.belief.response
    effect, gradient = map(np.array, zip(*(kind.effects(view, *each) for each in enumerate(usual)), strict=True))

    def std(gradient: np.ndarray) -> np.ndarray:
        return np.sqrt(((gradient @ view.belief.response_covariance) * gradient).sum(axis=-1))

    # The rebound is linear in the response, so unit vectors give its gradient.
    total = [
        kind.rebound(view._replace(belief=view.belief._replace(response=unit)))[0].sum()
        for unit in np.eye(len(response))
    ]
    edges = np.split(kind.edges(view, 0, usual[0])[1], [view.structure.snapback])
    echoes = kind.rebound(view)[0], std(np.array(total)), edges[1].sum(), edges[0].sum()
    return TariffResponse(usual, effect, std(gradient), std(gradient.mean(axis=0)), *echoes, *kind.strength(view))
