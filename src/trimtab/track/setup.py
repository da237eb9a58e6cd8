"""All that is fixed when a tracker starts, and how it and a checkpoint are stored."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from trimtab.errors import InputError
from trimtab.io.store import archive
from trimtab.io.tables.spec import check_spec
from trimtab.track.data.calendar import Calendar
from trimtab.track.data.history import History
from trimtab.track.ledger.periods import Ledger
from trimtab.track.ledger.statefile import VERSION
from trimtab.track.models import features, presets
from trimtab.track.models.state import Belief, Group, Layout, Model, Preset, State
from trimtab.track.spec.clock import Grid
from trimtab.track.spec.schema import Spec


def check_method(spec: Spec, preset: Any, seed: int) -> Preset:
    if preset not in get_args(Preset):
        raise InputError(f"method {preset!r} is not known: choose 'default' or 'paper'.")
    if preset != "paper" and spec.method.goal != "track":
        raise InputError(
            f"spec: method.goal = {spec.method.goal!r} is classical LinUCB, which needs the method 'paper'."
        )
    if seed < 0:
        raise InputError(f"The seed is {seed}: give one of at least 0.")
    return preset


@dataclass(frozen=True)
class Setup:
    calendar: Calendar
    preset: Preset
    seed: int
    groups: list[str]
    sizes: np.ndarray
    history_rows: int
    model: Model

    @classmethod
    def fit(cls, history: History, spec: Spec, preset: Preset, seed: int) -> "Setup":
        calendar = Calendar.look_up(spec, history.grid)
        contexts = features.contexts(calendar, history.covariates)
        layout = presets.lay_out(spec, preset)
        model = presets.fit(spec, layout, history.grid.per_day, contexts, history.shares, history.load, history.sizes)
        return cls(calendar, preset, int(seed), history.groups, history.sizes, len(history.load), model)

    @property
    def spec(self) -> Spec:
        return self.calendar.spec

    @property
    def layout(self) -> Layout:
        return presets.lay_out(self.spec, self.preset)

    @property
    def opening(self) -> int:
        return presets.opening_rounds(self.spec, self.preset, self.calendar.grid.period)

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
    def from_bytes(cls, data: bytes, name: str) -> "Setup":
        _, meta, arrays = archive.from_bytes(data, "tracker", VERSION, name)
        calendar = Calendar(check_spec(meta["spec"], Spec, name), Grid(*meta["grid"]), meta["holidays"], meta["place"])
        model = Model(
            Group(*(arrays[field] for field in Group._fields)), *(arrays[field] for field in Model._fields[1:])
        )
        return cls(
            calendar, meta["preset"], meta["seed"], meta["groups"], np.array(meta["sizes"]), meta["history_rows"], model
        )


def checkpoint_to_bytes(state: State) -> bytes:
    return archive.to_bytes("checkpoint", VERSION, None, state.beliefs._asdict() | {"smoothed": state.smoothed})


def checkpoint_from_bytes(data: bytes, name: str) -> State:
    arrays = archive.from_bytes(data, "checkpoint", VERSION, name)[2]
    return State(Belief(*(arrays[field] for field in Belief._fields)), arrays["smoothed"])
