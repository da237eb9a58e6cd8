"""What a plan is worth to the whole fleet, and what it must not break."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, eye_array

from trimtab.tune.data.log import Log
from trimtab.tune.default.layout import NEAR, NEXT, RHYTHM, SECOND
from trimtab.tune.default.panel import Panel
from trimtab.tune.default.polynomial import Slopes
from trimtab.tune.default.spells import FIRST_GUARDRAIL, REWARD, SERVED, group_mean
from trimtab.tune.default.surface import ALL, MEAN, Surface
from trimtab.tune.spec.method import Method
from trimtab.tune.spec.schema import Guardrail, Spec

Scores = dict[int, Float[np.ndarray, "units cases"]]  # by measure, for those that the knobs move
Value = Callable[[Scores], Float[np.ndarray, "units cases"]]
SURE, CREDIBLE = 1.65, -2.0
# A search picks what the model's errors favour. Against known truths, a plan fell short by this much of its exposure.
FLATTERY = 0.8
_CLEAR = 0.1  # a guard with this much room is not what shaped the plan


def alarm_level(method: Method) -> float:
    """The test that knobs matter runs at half the promised false-alarm level: real blocks are not quite independent."""
    return 1.0 if method.false_alarm == 1 else method.false_alarm / 2


@dataclass(frozen=True)
class Guard:
    """Over each row of `scope`, a measure's worsening may be at most `allowance`."""

    name: str
    measure: int
    weighted: bool  # false for a limit on each unit's own level
    scope: csr_array
    allowance: Float[np.ndarray, " rows"]
    size: Float[np.ndarray, " rows"]  # what the worsening is a part of
    doubt: float  # spreads added to the predicted worsening, in the search
    review_doubt: float  # and when changes are undone


class Accounts:
    def __init__(
        self, surfaces: dict[int, Surface], panel: Panel, log: Log, spec: Spec, rhythm: Float[np.ndarray, " 2"]
    ) -> None:
        self.surfaces, self.layout, self.links, self.rhythm = surfaces, panel.layout, panel.links, rhythm
        spells, units, rails = panel.spells, len(log.units), list(spec.guardrails.values())
        self.signs = [spec.reward.sign, 1, *(rail.sign for rail in rails)]
        self.current = self.columns(log.current)
        self.before = {measure: surface.score(self.current, ALL) for measure, surface in surfaces.items()}
        today = group_mean(spells.value, spells.unit, units, spells.length)
        for measure, score in self.before.items():
            today[:, measure] = self._value(measure, score[:, :1])[:, 0]
        self.known = ~np.isnan(today[:, REWARD])
        self.weight = np.nan_to_num(group_mean(spells.weight, spells.unit, units, spells.length)) * ~np.isnan(today)
        self.today = np.nan_to_num(today)
        # With neighbours, the users that a cell hands over can be followed to where they go.
        follows = bool(self.links) and SERVED in surfaces
        self.follows = [follows, False, *(follows and rail.weight == spec.reward.weight for rail in rails)]
        self.weight[:, self.follows] = self.today[:, [SERVED]] * (self.weight[:, self.follows] > 0)
        self.sizes = self.weight * np.abs(self.today)
        self.means = (self.weight * self.today).sum(axis=0) / np.maximum(self.weight.sum(axis=0), 1e-300)
        typical = self.sizes[:, REWARD].sum() / max(self.weight[:, REWARD].sum(), 1e-300) or 1.0
        # A unit that has collapsed can gain, and that gain needs something to be a part of.
        floor = 0.05 * surfaces[REWARD].size if not surfaces[REWARD].effect.scale.logarithmic else 0
        self.stake = np.maximum(
            self.weight[:, REWARD] * np.maximum(np.abs(self.today[:, REWARD]), floor), 1e-12 * typical
        )
        self.moved = {m for m, surface in surfaces.items() if surface.effect.chance <= alarm_level(spec.method)}
        self.unmoved = {measure: 0 * score[:, MEAN] for measure, score in self.before.items()}
        self.guards = [] if "guards" in spec.method.without else self._guards(spec)
        self.guards_served = any(guard.measure == SERVED for guard in self.guards)

    def _guards(self, spec: Spec) -> list[Guard]:
        units = len(self.today)
        alone, fleet = eye_array(units, format="csr"), csr_array(np.ones((1, units)))
        around = (alone + (self.links[NEXT] > 0) + (self.links[SECOND] > 0)) if self.links else alone
        tolerances = {SERVED: (f"the {spec.reward.weight} served", spec.served_tolerance)}
        tolerances |= {
            m: (name, rail.tolerance) for m, (name, rail) in enumerate(spec.guardrails.items(), FIRST_GUARDRAIL)
        }
        guards = []
        for measure, (name, tolerance) in tolerances.items():
            if measure not in self.moved or (measure == SERVED and tolerance == 1):
                continue
            rail = spec.guardrails[name] if measure != SERVED else None
            if rail and rail.limit is not None:
                size = np.maximum(np.abs(self.today[:, measure]), abs(rail.limit))
                guards.append(Guard(name, measure, False, alone, self.room(measure, rail), size, SURE, SURE))
                if not rail.is_relative:
                    continue
            for scope, doubt in (
                (fleet, SURE if rail or not self.links else 0),
                (around, 1.0 if self.links and not rail else CREDIBLE),
            ):
                size = scope @ self.sizes[:, measure]
                # Undoing a cell that drew users leaves its own area short in turn, so only a credible breach is mended.
                in_review = CREDIBLE if self.links and not rail else doubt
                guards.append(Guard(name, measure, True, scope, tolerance * size, size, doubt, in_review))
        return guards

    def room(self, measure: int, rail: Guardrail) -> Float[np.ndarray, " units"]:
        """How much worse each unit may get before it is at the guardrail's limit."""
        assert rail.limit is not None
        return np.maximum(rail.sign * (self.today[:, measure] - rail.limit), 0)

    def columns(self, settings: Float[np.ndarray, "units knobs"]) -> Float[np.ndarray, "units columns"]:
        columns = self.layout.encode(settings, "F")
        columns[:, self.layout.role == RHYTHM] = self.rhythm
        broad = np.ascontiguousarray(columns[:, self.layout.broad])
        for kind, link in enumerate(self.links):
            columns[:, self.layout.near(kind)] = link @ broad
        return columns

    def shifts(self, columns: np.ndarray, draws: slice, but: int | None = None) -> Scores:
        """How far each score is from today's."""
        return {
            measure: surface.score(columns, draws) - self.before[measure][:, draws]
            for measure, surface in self.surfaces.items()
            if measure != but
        }

    def _value(self, measure: int, score: np.ndarray) -> np.ndarray:
        surface = self.surfaces[measure]
        return surface.effect.scale.from_model(surface.baseline[:, None] + score, surface.size[:, None])

    def change(self, measure: int, shifts: Scores) -> Float[np.ndarray, "units cases"]:
        """In the measure's own units."""
        surface, today = self.surfaces[measure], self.today[:, measure, None]
        if surface.effect.scale.logarithmic:
            # NumPy has no vector code for expm1 on most processors.
            return today * (np.exp(np.clip(shifts[measure], -8, 3)) - 1)
        return shifts[measure] * (surface.size * ~np.isnan(surface.baseline))[:, None]

    def improvement(self, measure: int, shifts: Scores) -> Float[np.ndarray, "units cases"]:
        """Each unit's part in the improvement of a measure's weighted total."""
        change = self.change(measure, shifts)
        total = self.weight[:, measure, None] * change
        if self.follows[measure]:
            above = (self.today[:, measure] - self.means[measure])[:, None] + change
            total += self.change(SERVED, shifts) * above * (self.weight[:, measure, None] > 0)
        return self.signs[measure] * total

    def fleet_improvement(self, measure: int, shifts: Scores) -> Float[np.ndarray, " cases"]:
        """As a part of today's weighted mean."""
        return self.improvement(measure, shifts).sum(axis=0) / self.base(measure, shifts)

    def base(self, measure: int, shifts: Scores) -> Float[np.ndarray, " cases"]:
        """What turns an improvement of the total into a part of today's weighted mean."""
        today = (
            abs(self.weight[:, measure] @ self.today[:, measure])
            or self.surfaces[measure].size @ self.weight[:, measure]
            or 1.0
        )
        return today * (1 + self.fleet_improvement(SERVED, shifts) if self.follows[measure] else np.ones(1))

    def worsening(self, guard: Guard, shifts: Scores) -> Float[np.ndarray, "units cases"]:
        if guard.measure == SERVED and self.links:
            # A cell can draw only the users that are there, so a large rise is not taken at its word.
            taken = (
                self.today[:, SERVED, None] * shifts[SERVED]
                if self.surfaces[SERVED].effect.scale.logarithmic
                else np.inf
            )
            change = self.change(SERVED, shifts)
            return -np.where(change > 0, np.minimum(change, taken), change)
        if guard.weighted:
            return -self.improvement(guard.measure, shifts)
        return -self.signs[guard.measure] * self.change(guard.measure, shifts)

    def excess(self, guard: Guard, columns: np.ndarray, shifts: Scores) -> Float[np.ndarray, " rows"]:
        """How far each row is past its allowance, as a part of its size. `shifts` holds all draws."""
        worse = guard.scope @ self.worsening(guard, shifts)
        feared = worse[:, 0] + guard.doubt * worse[:, 1:].std(axis=1)
        if guard.doubt == SURE and guard.weighted and feared[0] + guard.size[0] * _CLEAR > guard.allowance[0]:
            feared += FLATTERY * self.exposure(partial(self.worsening, guard), columns, shifts)
        return (feared - guard.allowance) / np.maximum(guard.size, 1e-300) - 1e-6

    def worth(self, shifts: Scores) -> Float[np.ndarray, "units cases"]:
        return self.improvement(REWARD, shifts)

    def margins(self, value: Value, shifts: Scores) -> Scores:
        """What a small rise in each score adds to `value`."""
        mean = {measure: shift[:, MEAN].astype(float) for measure, shift in shifts.items()}
        now = value(mean)
        margins = {m: ((value(mean | {m: mean[m] + 1e-4}) - now) / 1e-4).astype(np.float32) for m in mean}
        return {measure: margin for measure, margin in margins.items() if margin.any()}

    def spill(self, columns: np.ndarray, margins: Scores, draws: slice) -> Slopes:
        """What each of a unit's own columns is worth to its neighbours."""
        layout, cases = self.layout, self.before[REWARD][:, draws].shape[1]
        parts = [Slopes(np.empty((0, len(columns)), np.float32), np.empty(0, int), np.empty((0, cases), np.float32))]
        for kind, link in enumerate(self.links):
            for measure, margin in margins.items():
                values, near, weights = self.surfaces[measure].shared(draws).split(columns, layout.near(kind))[1]
                parts.append(Slopes((link.T @ (values.T * margin)).T, layout.broad[near], weights))
        values, group, weights = map(np.concatenate, zip(*parts, strict=True))
        return Slopes(np.ascontiguousarray(values), group, weights)

    def _staying(self, columns: np.ndarray, margins: Scores, draws: slice) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's columns if it alone stayed as it is, and what its neighbours would lose by that."""
        staying = np.where(self.layout.role < NEAR, self.current, columns)
        return staying, self.spill((columns + staying) / 2, margins, draws).along(columns - staying)

    def contribution(
        self, value: Value, columns: np.ndarray, shifts: Scores, draws: slice
    ) -> Float[np.ndarray, "units draws"]:
        """What the fleet's total of `value` would lose if each unit alone stayed as it is."""
        shifts = {measure: shift[:, draws] for measure, shift in shifts.items()}
        if not self.links:
            return value(shifts)
        staying, around = self._staying(columns, self.margins(value, shifts), draws)
        left = {m: shifts[m] - surface.score(columns, draws, staying) for m, surface in self.surfaces.items()}
        return value(shifts) - value(left) + around

    def exposure(self, value: Value, columns: np.ndarray, shifts: Scores) -> float:
        """The sum over units of how unsure the fleet's curves are about the `value` of that unit's change."""
        margins = self.margins(value, shifts)
        staying, draws = self._staying(columns, margins, ALL)
        for measure, margin in margins.items():
            draws += margin * self.surfaces[measure].shared(ALL)(columns, staying)
        return float(draws[:, 1:].std(axis=1, dtype=float).sum())
