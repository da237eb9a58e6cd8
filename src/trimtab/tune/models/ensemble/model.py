"""The paper's response model: a bootstrap ensemble of networks over a unit's state and its knobs."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.tune.models.dataset import FIRST_GUARDRAIL, REWARD, Dataset
from trimtab.tune.models.ensemble import sample
from trimtab.tune.models.ensemble.contexts import Encoder, FutureContext
from trimtab.tune.models.ensemble.encoded import EncodedUnits
from trimtab.tune.models.ensemble.network import RewardNetwork
from trimtab.tune.models.interface import MEAN, Baseline, HeldOut, Histogram, Response, Settings, Shifts
from trimtab.tune.spec.knobs import nearest

if TYPE_CHECKING:
    from trimtab.tune.models.ensemble.study import Study

_POINTS_SHOWN = 2000
_CURVE_POINTS = 13
_NOTES = [
    "The gain and its interval are the opinion of the ensemble that chose the plan, and such an ensemble flatters its "
    "own choice. Ask a second one with `trimtab tune evaluate`, and run a trial before a rollout.",
    "The paper's model takes no account of neighbours, and does not guard the load that units serve.",
]


def _histogram(values: Float[np.ndarray, " rows"], unordered: bool) -> Histogram:
    points = np.unique(values)
    if len(points) > _CURVE_POINTS and not unordered:
        points = np.unique(nearest(points, np.linspace(points[0], points[-1], _CURVE_POINTS)))
    return Histogram(points, np.bincount(np.searchsorted(points, nearest(points, values))) / len(values))


@dataclass(frozen=True)
class Ensemble:
    encoder: Encoder
    members: RewardNetwork  # stacked along a first axis
    histograms: list[Histogram]
    check: Float[np.ndarray, "2 points"]  # predicted and measured rewards of held-out rows
    held_out_keys: np.ndarray  # `sample.row_keys` of the rows that no member learned from
    notes: list[str]

    @classmethod
    def fit(cls, data: Dataset) -> Ensemble:
        from trimtab.tune.models.ensemble.study import Study  # Optax is slow to import, and only a fit needs it

        if data.spec.guardrails and (data.spec.rows.hours or data.spec.rows.busy_hours):
            raise InputError(
                "The paper's model learns guardrails only in the hours that [rows] picks, and a plan runs in all of "
                "them. Use the default method, or remove hours and busy_hours."
            )
        return cls.of(data.derive(Study.of), data)

    @classmethod
    def of(cls, study: "Study", data: Dataset) -> Ensemble:
        rows, members = study.rows, study.ensemble(data.executor)
        shown = np.random.default_rng(data.seed).permutation(np.flatnonzero(study.held_out))[:_POINTS_SHOWN]
        units = EncodedUnits.at_rows(members, study.examples.context(shown))
        predicted = study.scales.reward(units.predict(study.grid.encode(rows.settings[shown]))[..., 0].mean(axis=1))
        sampled = f"The paper's method learned from {len(rows):,} of {study.all_rows:,} rows (max_rows in [method])."
        return cls(
            study.encoder,
            members,
            [_histogram(*knob) for knob in zip(rows.settings.T, study.grid.unordered, strict=True)],
            np.stack([predicted, rows.reward[shown]]),
            sample.row_keys(rows, data.log.units)[study.held_out],
            [sampled] * (len(rows) < study.all_rows),
        )

    def held_out(self, data: Dataset) -> HeldOut:
        return HeldOut(f"{data.spec.reward.name} in held-out rows", *self.check)

    def respond(self, data: Dataset, hold_seconds: int | None) -> Response:
        return EnsembleResponse(self, data, self.encoder.ahead(data, hold_seconds))


class EnsembleResponse(Response):
    """Each member is a bootstrap replicate, and so one draw."""

    def __init__(self, model: Ensemble, data: Dataset, ahead: FutureContext) -> None:
        self.grid, scales, self.current = model.encoder.grid, model.encoder.scales, data.log.current
        self.ahead, self.units = ahead, EncodedUnits.of(model.members, ahead.context, ahead.weight)
        self._measures = [REWARD, *range(FIRST_GUARDRAIL, FIRST_GUARDRAIL + len(scales.centre) - 1)]
        self._scale = np.array([scales.sign, *[1] * (len(scales.centre) - 1)], np.float32)
        self._scale[0] *= scales.spread[0] if scales.logarithm else 1
        self._now = self.units.predict(self.grid.encode(self.current))
        mean, weights = self._now.mean(axis=1), np.column_stack([ahead.weight.mean(axis=1), ahead.guardrail_weight])
        values = np.column_stack([scales.reward(mean[:, 0]), scales.guardrails(mean[:, 1:])])
        values[~ahead.logged] = np.nan  # a unit with no usable row has no context
        errors = (self._now - mean[:, None]) * self._scale
        self.baselines = {
            m: Baseline(
                values[:, at],
                weights[:, at],
                scales.logarithm and not at,
                np.full(len(mean), std),
                True,
                errors[..., at],
            )
            for at, (m, std) in enumerate(zip(self._measures, scales.spread, strict=True))
        }
        varied = np.array([len(each.values) > 1 for each in model.histograms])
        self.movable, self.notes = varied & (scales.spread[0] > 0), _NOTES + model.notes
        if still := list(compress(data.spec.knobs, ~varied)):
            self.notes.append(f"These knobs never moved in the log, so they keep their values: {', '.join(still)}.")
        if not scales.spread[0]:
            self.notes.append("The reward never varied in the log, so there is nothing to learn.")
        for name in scales.categories:
            if unknown := int((~scales.knows(data.log.facts[name]) & data.log.facts[name].is_not_null()).sum()):
                self.notes.append(f"Units whose {name} is new or rare are planned without it: {unknown:,}.")

    def shifts(self, settings: Settings, draws: slice) -> Shifts:
        """A unit that keeps its setting keeps its prediction, to the last bit."""
        moved = ((settings != self.current) & ~np.isnan(settings)).any(axis=1)
        predicted = self.units.predict(self.grid.encode(settings)) if moved.any() else self._now
        members = np.where(moved[:, None, None], (predicted - self._now) * self._scale, 0)
        mean = members.mean(axis=1, keepdims=True)
        shifts = mean if draws == MEAN else np.hstack([mean, members])
        return {measure: shifts[..., at] for at, measure in enumerate(self._measures)}
