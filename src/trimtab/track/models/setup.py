"""All that a tracker takes from its history and its spec, and how it and a checkpoint are stored."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from typing import Any

import numpy as np
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.durations import seconds
from trimtab.io.store import archive
from trimtab.io.tables.names import listing
from trimtab.io.tables.spec import check_spec
from trimtab.io.zones import WALL
from trimtab.track.data.calendar import Calendar
from trimtab.track.data.history import LoadHistory
from trimtab.track.data.plausibility import Plausible
from trimtab.track.ledger.periods import Ledger
from trimtab.track.ledger.statefile import VERSION
from trimtab.track.models import features, noise
from trimtab.track.models.dynamic_prior import DRIFT
from trimtab.track.models.estimation import GroupHistory, believable
from trimtab.track.models.fit import GroupFit, LoadFit, Settings, Structure
from trimtab.track.models.interface import LOAD_MODELS, PRESETS, structure_of
from trimtab.track.models.state import Belief, Exogenous, FilterState, FlatState, state_shapes, unflatten
from trimtab.track.spec.clock import PeriodGrid
from trimtab.track.spec.schema import DAY, TrackSpec

GROUP_MOVE_COST = 0.014  # of the mean load, so that groups that hardly respond are not called on for next to nothing
_STORED = (
    "preset",
    "seed",
    "groups",
    "sizes",
    "history_rows",
    "willing",
    "listed",
    "wall_clock",
    "exports",
    "last_export",
)
_SYMMETRIC = ("covariance", "response_covariance", "noise_covariance")  # stored as triangles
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
    method, structure, scale = (
        spec.method,
        structure_of(spec, preset, DAY // slots),
        _covariate_scale(contexts.covariates),
    )
    kind, moved, pasts = LOAD_MODELS[structure.model], np.delete(shares, structure.default, axis=2), []
    drivers = features.history_drivers(kind.covariate_drivers, contexts, scale, slots)
    for group in range(len(sizes)):
        rows = believable(load[:, group], contexts.slot, slots)
        pasts.append(
            GroupHistory(
                rows,
                contexts.slot[rows],
                drivers[rows],
                moved[rows, group],
                load[rows, group],
                shares[:, group] @ structure.side,
            )
        )
    weight = sizes / sizes.sum()
    size = np.array([np.abs(past.load).mean() or 1.0 for past in pasts])
    memory = method.response_memory
    drift = np.log([0.2**2 * DAY / seconds(memory)] * 2 if memory else DRIFT)
    move_cost = GROUP_MOVE_COST * (len(sizes) > 1 and structure.policy == "probing")
    settings = Settings(
        allowance=spec.max_dear_time,
        move_cost=((move_cost if spec.move_cost is None else spec.move_cost) * weight @ size) ** 2,
        probe=method.probe,
        response_size=method.response_size,
        least_drift=drift[0],
        most_drift=drift[1],
        linear_move_cost=(spec.move_cost or 0) * weight @ size,
        bill_rise=spec.max_bill_rise or 0,
        floor=min(0.0, HEADROOM * min(past.load.min() for past in pasts)),
        bound=method.bound or max(HEADROOM * max(np.abs(past.load).max() for past in pasts), 1e-9),
        ridge=method.ridge,
        risk=method.risk,
        optimism=method.optimism,
    )
    fitted = kind.fit(spec, structure, slots, pasts)
    return LoadFit(
        weight=weight,
        size=size,
        prices=np.array(spec.prices or [0.0] * structure.tariffs),
        covariate_scale=scale,
        settings=np.array(settings, float),
        **fitted,
    )


def _covariate_scale(covariates: Float[np.ndarray, "rows covariates"]) -> Float[np.ndarray, "2 covariates"]:
    """Centre and std, untouched by a few stray values such as 9999. A rare flag keeps its own size."""
    scale = np.ones((2, covariates.shape[1]))
    for index, column in enumerate(covariates.T):
        values = column[~np.isnan(column)]
        usual = np.clip(values, *np.quantile(values, [0.005, 0.995]))
        steady = usual.std() <= 1e-9 * abs(usual.mean())
        scale[:, index] = usual.mean(), (np.ptp(values) or abs(usual.mean()) or 1.0) if steady else usual.std()
    return scale


def initial_state(structure: Structure, model: LoadFit, known_noise: list[list[float]] | None) -> FlatState:
    """The state before any reading."""
    groups, size = model.groups, sum(map(prod, state_shapes(structure, model)))
    flat = FlatState(groups.variance[:, :, None] * np.eye(len(model.driver)), np.zeros(size))
    beliefs = unflatten(structure, model, flat).beliefs  # views of it
    beliefs.response[:], beliefs.response_covariance[:] = groups.response_mean, groups.response_covariance
    beliefs.drift[:, 0], beliefs.volatility[:] = Settings(*model.settings).least_drift, noise.VOLATILITY
    beliefs.noise[:], beliefs.noise_covariance[:] = noise.prior(
        structure, groups, np.array(known_noise) if known_noise else None
    )
    return flat


@dataclass(frozen=True)
class TrackerSetup:
    calendar: Calendar
    preset: str
    seed: int
    groups: list[str]
    sizes: Float[np.ndarray, " groups"]
    history_rows: int
    willing: Float[np.ndarray, " groups"]  # the share of customers who have not opted out
    listed: int = 0  # customers in the latest assignment
    wall_clock: bool = False  # the history's times had no zone
    exports: int = 0  # of events, each unlike the one before
    last_export: str = ""  # its digest
    fitted: tuple[LoadFit, Plausible] | None = None

    @classmethod
    def unfitted(cls, history: LoadHistory, spec: TrackSpec, preset: str, seed: int) -> TrackerSetup:
        calendar, willing = Calendar.look_up(spec, history.grid), np.ones(len(history.sizes))
        sizes = sizes_in(spec, history.groups, history.sizes)
        return cls(
            calendar, preset, int(seed), history.groups, sizes, len(history.load), willing, 0, history.wall_clock
        )

    def fit(self, records: np.ndarray) -> TrackerSetup:
        """On the ledger's rows of the history."""
        covariates, shares, load = (np.array(records[name]) for name in ("covariates", "shares", "load"))
        contexts, slots = features.contexts(self.calendar, covariates), self.calendar.grid.per_day
        model = fit_load(self.spec, self.preset, slots, contexts, shares, load, self.sizes)
        return replace(self, fitted=(model, Plausible.of(covariates, load, slots)))

    @property
    def model(self) -> LoadFit:
        assert self.fitted
        return self.fitted[0]

    @property
    def plausible(self) -> Plausible:
        assert self.fitted
        return self.fitted[1]

    @property
    def time_type(self) -> Any:
        """Of times that no caller's table sets."""
        return WALL if self.wall_clock else None

    @property
    def spec(self) -> TrackSpec:
        return self.calendar.spec

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.spec, self.preset, self.calendar.grid.period)

    @cached_property
    def opening(self) -> int:
        return opening_rounds(self.spec, self.preset, self.calendar.grid.period)

    def ledger(self, pages: list[bytes]) -> Ledger:
        spec = self.spec
        blank = Ledger.blank(len(self.sizes), len(spec.tariffs), len(spec.covariates), spec.default_index)
        return Ledger(blank, np.frombuffer(bytearray().join(pages), blank.dtype))

    def to_bytes(self) -> bytes:
        calendar, grid = self.calendar, self.calendar.grid
        meta: dict[str, Any] = {name: getattr(self, name) for name in _STORED}
        meta |= {"spec": self.spec.model_dump(mode="json", exclude={"join"}), "grid": [grid.origin, grid.period]}
        meta |= {"holidays": calendar.holidays, "place": calendar.place}
        arrays = self.model._asdict() | {f"plausible.{name}": part for name, part in self.plausible._asdict().items()}
        return archive.to_bytes("tracker", VERSION, meta, arrays.pop("groups")._asdict() | arrays)

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> TrackerSetup:
        """One of version 1 comes back unfitted."""
        version, meta, arrays = archive.from_bytes(data, "tracker", VERSION, name)
        if version == 1 and meta["spec"]["method"]["response_memory"] == "3650d":  # the default of that version
            del meta["spec"]["method"]["response_memory"]
        spec = check_spec(meta["spec"], TrackSpec, name)
        calendar = Calendar(spec, PeriodGrid(*meta["grid"]), meta["holidays"], meta["place"])
        stored = {key: meta[key] for key in _STORED if key in meta}
        stored |= {
            "sizes": np.array(meta["sizes"]),
            "willing": np.array(meta.get("willing", [1.0] * len(meta["sizes"]))),
        }
        if version > 1:
            groups = GroupFit(*(arrays[field] for field in GroupFit._fields))
            model = LoadFit(groups, *(arrays[field] for field in LoadFit._fields[1:]))
            stored["fitted"] = model, Plausible(*(arrays[f"plausible.{field}"] for field in Plausible._fields))
        return cls(calendar, **stored)


def sizes_in(spec: TrackSpec, groups: list[str], sizes: np.ndarray) -> np.ndarray:
    """The sizes, but for those that the spec gives."""
    if unknown := [name for name in spec.sizes if name not in groups]:
        raise InputError(f"spec: sizes names {unknown[0]!r}, which is no group. Choose among {listing(groups)}.")
    return np.array([spec.sizes.get(name, size) for name, size in zip(groups or [""], sizes, strict=True)], float)


def checkpoint_to_bytes(state: FilterState) -> bytes:
    arrays = {name: np.asarray(part) for name, part in state.beliefs._asdict().items()}
    for name in _SYMMETRIC:
        arrays[name] = arrays[name][:, *np.triu_indices(arrays[name].shape[1])]
    return archive.to_bytes("checkpoint", VERSION, None, arrays | {"smoothed": state.smoothed})


def checkpoint_from_bytes(data: bytes, name: str) -> FilterState:
    arrays = archive.from_bytes(data, "checkpoint", VERSION, name)[2]
    for field in _SYMMETRIC:
        arrays[field] = noise.matrix(arrays[field], isqrt(2 * arrays[field].shape[1]))
    return FilterState(Belief(*(arrays[field] for field in Belief._fields)), arrays["smoothed"])
