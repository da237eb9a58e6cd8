"""All that is fixed when a tracker starts, and how it and a checkpoint are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.store import archive
from trimtab.io.tables.spec import check_spec
from trimtab.track.data.calendar import Calendar
from trimtab.track.data.history import LoadHistory
from trimtab.track.ledger.periods import Ledger
from trimtab.track.ledger.statefile import VERSION
from trimtab.track.models import features, noise
from trimtab.track.models.estimation import GroupHistory, believable
from trimtab.track.models.fit import GroupFit, LoadFit, Settings, Structure
from trimtab.track.models.interface import LOAD_MODELS, PRESETS, structure_of
from trimtab.track.models.state import Belief, Exogenous, FilterState
from trimtab.track.spec.clock import PeriodGrid
from trimtab.track.spec.schema import DAY, TrackSpec, seconds

GROUP_MOVE_COST = 0.014  # of the mean load, so that groups that hardly respond are not called on for next to nothing
HEADROOM = 1.25  # the slides' bound C, over the largest load seen


def check_method(spec: TrackSpec, preset: Any, seed: int) -> str:
    if preset not in PRESETS:
        raise InputError(f"method {preset!r} is not known: choose 'default' or 'paper'.")
    if preset != "paper" and spec.method.goal != "track":
        raise InputError(
            f"spec: method.goal = {spec.method.goal!r} is classical LinUCB, which needs the method 'paper'."
        )
    if seed < 0:
        raise InputError(f"The seed is {seed}: give one of at least 0.")
    return preset


def opening_rounds(spec: TrackSpec, preset: str, period: int) -> int:
    """The rounds of pure and 50/50 allocations in which the optimistic policy estimates Γ: about T^(2/3)."""
    method = spec.method
    if PRESETS[preset][1] != "optimistic" or method.goal != "track":
        return 0
    usual = 0 if method.noise_covariance else round((seconds(method.horizon) / period) ** (2 / 3))
    return usual if method.opening is None else method.opening


def fit_load(
    spec: TrackSpec,
    preset: str,
    slots: int,
    contexts: Exogenous,
    shares: Float[np.ndarray, "rows groups tariffs"],
    load: Float[np.ndarray, "rows groups"],
    sizes: Float[np.ndarray, " groups"],
) -> LoadFit:
    method, structure, scale = spec.method, structure_of(spec, preset), _covariate_scale(contexts.covariates)
    kind, moved, pasts = LOAD_MODELS[structure.model], np.delete(shares, structure.default, axis=2), []
    drivers = features.history_drivers(kind.covariate_drivers, contexts, scale, slots)
    for group in range(len(sizes)):
        rows = believable(load[:, group], contexts.slot, slots)
        pasts.append(GroupHistory(rows, contexts.slot[rows], drivers[rows], moved[rows, group], load[rows, group]))
    weight = sizes / sizes.sum()
    typical = weight @ np.array([np.abs(past.load).mean() for past in pasts])
    move_cost = GROUP_MOVE_COST * (len(sizes) > 1 and structure.policy == "probing")
    settings = Settings(
        allowance=spec.max_dear_time,
        move_cost=((move_cost if spec.move_cost is None else spec.move_cost) * typical) ** 2,
        probe=method.probe,
        response_decay=np.exp(-0.02 * DAY / slots / seconds(method.response_memory)),
        floor=min(0.0, HEADROOM * min(past.load.min() for past in pasts)),
        bound=method.bound or max(HEADROOM * max(np.abs(past.load).max() for past in pasts), 1e-9),
        ridge=method.ridge,
        risk=method.risk,
        optimism=method.optimism,
    )
    fitted = kind.fit(spec, structure, slots, pasts)
    return LoadFit(weight=weight, covariate_scale=scale, settings=np.array(settings, float), **fitted)


def _covariate_scale(covariates: Float[np.ndarray, "rows covariates"]) -> Float[np.ndarray, "2 covariates"]:
    """Centre and std, untouched by a few stray values such as 9999. A rare flag keeps its own size."""
    scale = np.ones((2, covariates.shape[1]))
    for index, column in enumerate(covariates.T):
        values = column[~np.isnan(column)]
        usual = np.clip(values, *np.quantile(values, [0.005, 0.995]))
        steady = usual.std() <= 1e-9 * abs(usual.mean())
        scale[:, index] = usual.mean(), (np.ptp(values) or abs(usual.mean()) or 1.0) if steady else usual.std()
    return scale


def initial_state(structure: Structure, model: LoadFit, known_noise: list[list[float]] | None) -> FilterState:
    """The state before any reading."""
    groups, lags = model.groups, len(model.lags)
    count, terms = groups.response_mean.shape
    level, covariance = noise.prior(structure, groups, np.array(known_noise) if known_noise else None)
    by_slot = np.zeros(groups.centre.shape)
    beliefs = Belief(
        means=np.zeros((count, terms + 1, len(model.driver))),
        covariance=groups.variance[:, :, None] * np.eye(len(model.driver)),
        response=groups.response_mean,
        response_covariance=groups.response_covariance,
        recent=np.zeros((count, lags, (structure.tariffs - 1) * (model.hours.shape[1] + 1))),
        usual=by_slot,
        noise=level,
        noise_covariance=covariance,
        faults=by_slot,
        jump=by_slot,
        widening=np.zeros(count),
        readings=np.zeros(count),
    )
    return FilterState(beliefs, np.zeros((3, model.covariate_scale.shape[1])))


@dataclass(frozen=True)
class TrackerSetup:
    calendar: Calendar
    preset: str
    seed: int
    groups: list[str]
    sizes: np.ndarray
    history_rows: int
    model: LoadFit

    @classmethod
    def fit(cls, history: LoadHistory, spec: TrackSpec, preset: str, seed: int) -> "TrackerSetup":
        calendar = Calendar.look_up(spec, history.grid)
        contexts = features.contexts(calendar, history.covariates)
        model = fit_load(spec, preset, history.grid.per_day, contexts, history.shares, history.load, history.sizes)
        return cls(calendar, preset, int(seed), history.groups, history.sizes, len(history.load), model)

    @property
    def spec(self) -> TrackSpec:
        return self.calendar.spec

    @property
    def structure(self) -> Structure:
        return structure_of(self.spec, self.preset)

    @property
    def opening(self) -> int:
        return opening_rounds(self.spec, self.preset, self.calendar.grid.period)

    def ledger(self, pages: list[bytes]) -> Ledger:
        spec = self.spec
        blank = Ledger.blank(len(self.sizes), len(spec.tariffs), len(spec.covariates), spec.default_index)
        return Ledger(blank, np.frombuffer(bytearray().join(pages), blank.dtype))

    def to_bytes(self) -> bytes:
        calendar = self.calendar
        meta: dict[str, Any] = {
            "spec": self.spec.model_dump(mode="json", exclude={"join"}),
            "preset": self.preset,
            "seed": self.seed,
        }
        meta |= {"groups": self.groups, "sizes": self.sizes, "history_rows": self.history_rows}
        meta |= {
            "grid": [calendar.grid.origin, calendar.grid.period],
            "holidays": calendar.holidays,
            "place": calendar.place,
        }
        arrays = self.model._asdict()
        return archive.to_bytes("tracker", VERSION, meta, arrays.pop("groups")._asdict() | arrays)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "TrackerSetup":
        _, meta, arrays = archive.from_bytes(data, "tracker", VERSION, name)
        calendar = Calendar(
            check_spec(meta["spec"], TrackSpec, name), PeriodGrid(*meta["grid"]), meta["holidays"], meta["place"]
        )
        model = LoadFit(
            GroupFit(*(arrays[field] for field in GroupFit._fields)),
            *(arrays[field] for field in LoadFit._fields[1:]),
        )
        return cls(
            calendar, meta["preset"], meta["seed"], meta["groups"], np.array(meta["sizes"]), meta["history_rows"], model
        )


def checkpoint_to_bytes(state: FilterState) -> bytes:
    return archive.to_bytes("checkpoint", VERSION, None, state.beliefs._asdict() | {"smoothed": state.smoothed})


def checkpoint_from_bytes(data: bytes, name: str) -> FilterState:
    arrays = archive.from_bytes(data, "checkpoint", VERSION, name)[2]
    return FilterState(Belief(*(arrays[field] for field in Belief._fields)), arrays["smoothed"])
