"""The seam for load models, and the presets, which pair a load model with a policy."""

from typing import Any, Protocol

from trimtab.io.durations import seconds
from trimtab.track.models import additive, dynamic
from trimtab.track.models.estimation import GroupHistory
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Structure
from trimtab.track.models.state import Belief, GroupView, Observation, Steering
from trimtab.track.spec.schema import TrackSpec

PRESETS = {"default": ("dynamic", "probing"), "paper": ("additive", "optimistic")}

HOLDOUT = 0.125  # of events: after 50, at a noise of 4%, delivery is known to within 4 points
SNAPBACK_SECONDS = 3 * 3600  # about as long as heating takes to catch up
WINDOWS = 4  # in a day, where only the events are limited


class LoadModel(Protocol):
    """A module that says how one group's load arises. `filter` and `forecast` do the inference for all of them.

    All but `fit` are written with `arrays.xp`, for one group and one period.
    """

    def fit(self, spec: TrackSpec, structure: Structure, slots: int, pasts: list[GroupHistory]) -> dict[str, Any]:
        """The `groups`, `driver`, `hours`, `lags` and `edges` of `LoadFit`."""

    def covariate_drivers(self, smoothed: Array) -> Array:
        """The non-linear transforms of the smoothed covariates."""

    def baseline(self, group: GroupFit, belief: Belief, slot: Array, feature: Array) -> tuple[Array, Array]:
        """The modelled load without steering, and its gradient in the response."""

    def gap_terms(self, belief: Belief, slots: Array, gaps: Array) -> Array:
        """For several periods: what the response's terms multiply, to add what their targets say to the baseline."""

    def effects(self, view: GroupView, slot: Array, load: Array) -> tuple[Array, Array]:
        """The change in `load` if everyone is moved to each tariff, and its gradient in the response."""

    def steering(self, view: GroupView, slot: Array, load: Array, seen: Observation) -> tuple[Steering, Belief]:
        """What all steering adds to `load`, and the belief with these shares remembered."""

    def rebound(self, view: GroupView) -> tuple[Array, Array]:
        """By lag: the fraction of moved load that returns, and the load that was moved that long ago."""

    def edges(self, view: GroupView, slot: Array, load: Array) -> tuple[Array, Array, Array]:
        """A forecast's `edge`, `edge_fraction` and `overlap`."""

    def strength(self, view: GroupView) -> tuple[Array, Array]:
        """The response to cheap and to dear tariffs over that on their first days, and its std. In NumPy."""

    def robustify(
        self, view: GroupView, slot: Array, seen: Observation, *forecast: Array
    ) -> tuple[Belief, Array, Array]:
        """From the modelled baseline, its error and std: the belief, the error to learn from, and if it is a fault."""

    def transition(self, view: GroupView, score: Array, information: Array) -> Belief:
        """The belief one period later, given the period's score and information for each term of the response."""

    def next_day(self, view: GroupView, calendar: Array) -> Belief:
        """The belief after the changes that come once a day. The baseline's covariance is not among them."""

    def bounds(self, model: LoadFit) -> tuple[Array, Array]:
        """The range that forecasts are clipped to."""


LOAD_MODELS: dict[str, LoadModel] = {"dynamic": dynamic, "additive": additive}


def holdout_of(spec: TrackSpec, preset: str) -> float:
    """The published method withholds nothing, unless the spec says so."""
    return HOLDOUT * (preset == "default") if spec.holdout is None else spec.holdout


def structure_of(spec: TrackSpec, preset: str, period: int) -> Structure:
    (model, policy), method = PRESETS[preset], spec.method
    billed, dynamic = spec.max_bill_rise is not None, model == "dynamic"
    return Structure(
        model,
        policy,
        len(spec.tariffs),
        spec.default_index,
        budgeted=(spec.max_dear_time < 1 or billed) and spec.default_index < len(spec.tariffs) - 1,
        goal=method.goal,
        grid=method.grid,
        learns_noise=policy == "probing" and method.noise_covariance is None,
        billed=billed,
        windows=spec.in_windows * (spec.max_changes // 2 if spec.max_changes else WINDOWS),
        blocks=bool(spec.min_duration or spec.in_windows),
        holdout=holdout_of(spec, preset) > 0,
        snapback=dynamic * min(seconds(method.rebound), SNAPBACK_SECONDS) // period,
        anticipation=dynamic * seconds(method.anticipation) // period,
    )
