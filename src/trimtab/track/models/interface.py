"""The seam for load models, and the presets, which pair a load model with a policy."""

from typing import Any, Protocol

from trimtab.track.models import additive, dynamic
from trimtab.track.models.estimation import GroupHistory
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Structure
from trimtab.track.models.state import Belief, GroupView, Observation
from trimtab.track.spec.schema import TrackSpec

PRESETS = {"default": ("dynamic", "probing"), "paper": ("additive", "optimistic")}


class LoadModel(Protocol):
    """A module that says how one group's load arises. `filter` and `forecast` do the inference for all of them.

    All but `fit` take NumPy's arrays or JAX's, and are written for one group and one period.
    """

    def fit(self, spec: TrackSpec, structure: Structure, slots: int, pasts: list[GroupHistory]) -> dict[str, Any]:
        """The `groups`, `driver`, `hours` and `lags` of `LoadFit`."""

    def covariate_drivers(self, smoothed: Array) -> Array:
        """The non-linear transforms of the smoothed covariates."""

    def baseline(self, group: GroupFit, belief: Belief, slot: Array, feature: Array) -> tuple[Array, Array]:
        """The modelled load without steering, and its gradient in the response."""

    def effects(self, view: GroupView, slot: Array, load: Array) -> tuple[Array, Array]:
        """The change in `load` if everyone is moved to each tariff, and its gradient in the response."""

    def steering(self, view: GroupView, slot: Array, load: Array, seen: Observation) -> tuple[Array, Array, Belief]:
        """What all steering adds to `load`, its gradient, and the belief with these shares remembered."""

    def rebound(self, view: GroupView) -> tuple[Array, Array]:
        """By lag: the fraction of moved load that returns, and the load that was moved that long ago."""

    def robustify(
        self, view: GroupView, slot: Array, seen: Observation, *forecast: Array
    ) -> tuple[Belief, Array, Array]:
        """From the modelled baseline, its error and std: the belief, the error to learn from, and if it is a fault."""

    def transition(self, view: GroupView) -> Belief:
        """The belief one period later."""

    def bounds(self, model: LoadFit) -> tuple[Array, Array]:
        """The range that forecasts are clipped to."""


LOAD_MODELS: dict[str, LoadModel] = {"dynamic": dynamic, "additive": additive}


def structure_of(spec: TrackSpec, preset: str) -> Structure:
    model, policy = PRESETS[preset]
    budgeted = spec.max_dear_time < 1 and spec.default_index < len(spec.tariffs) - 1
    return Structure(
        model,
        policy,
        len(spec.tariffs),
        spec.default_index,
        budgeted,
        spec.method.goal,
        spec.method.grid,
        learns_noise=policy == "probing" and spec.method.noise_covariance is None,
    )
