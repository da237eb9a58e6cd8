"""What an ensemble expects of a plan: the fleet's gain, each knob's part of it, and the guardrails."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from trimtab.tune.data.log import Log
from trimtab.tune.paper.contexts import Outlook
from trimtab.tune.paper.grid import Grid
from trimtab.tune.paper.scales import Scales
from trimtab.tune.paper.surface import Surface
from trimtab.tune.planning.results import Curve, GuardrailOutlook, Interval
from trimtab.tune.spec.knobs import nearest
from trimtab.tune.spec.schema import Spec

_CURVE_POINTS = 13
_CURVE_UNITS = 128
# Student's t at 97.5%, by degrees of freedom. Importing SciPy for it would double the time of a recommendation.
_STUDENT = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 9: 2.262, 14: 2.145, 29: 2.045}


def student(freedom: int) -> float:
    return float(np.interp(-1 / freedom, [*(-1 / known for known in _STUDENT), 0], [*_STUDENT.values(), 1.96]))


def over_members(values: Float[np.ndarray, " members"]) -> Interval:
    """Each member is a bootstrap replicate, so their spread is the standard error of one fit."""
    middle, half = float(values.mean()), student(len(values) - 1) * float(values.std(ddof=1))
    return Interval(middle, middle - half, middle + half)


def curve_points(grid: Grid, knob: int) -> np.ndarray:
    marks = grid.marks[knob]
    if grid.continuous[knob]:
        return np.linspace(marks[0], marks[-1], _CURVE_POINTS)
    return marks if grid.unordered[knob] else marks[np.unique(np.linspace(0, len(marks) - 1, _CURVE_POINTS, dtype=int))]


def logged_shares(grid: Grid, settings: Float[np.ndarray, "rows knobs"]) -> list[list[float]]:
    points = [curve_points(grid, knob) for knob in range(len(grid.marks))]
    places = [np.searchsorted(at, nearest(at, values)) for at, values in zip(points, settings.T, strict=True)]
    return [(np.bincount(p, minlength=len(at)) / len(p)).tolist() for at, p in zip(points, places, strict=True)]


def logged_ends(settings: Float[np.ndarray, "rows knobs"]) -> list[list[float]]:
    return [settings.min(axis=0).tolist(), settings.max(axis=0).tolist()]


def beyond_the_log(
    settings: Float[np.ndarray, "units knobs"], log: Log, ends: list[list[float]], spec: Spec
) -> list[str]:
    """A warning, if the plan moves knobs to where no ensemble has any evidence."""
    beyond = ((settings < ends[0]) | (settings > ends[1])) & (settings != log.current)
    if not beyond.any():
        return []
    knobs = ", ".join(name for name, column in zip(spec.knobs, beyond.T, strict=True) if column.any())
    return [
        f"The plan takes {beyond.any(axis=1).sum():,} of {len(beyond):,} units beyond every logged value of: {knobs}. "
        "An ensemble only guesses there, and on simulated networks such plans lost most of the reward while a gain "
        "was predicted. Narrow those knobs' ranges to what was logged."
    ]


@dataclass(frozen=True)
class Account:
    surface: Surface
    grid: Grid
    scales: Scales
    outlook: Outlook
    current: Float[np.ndarray, "units knobs"]

    @cached_property
    def _now(self) -> Float[np.ndarray, "units members outcomes"]:
        return self.surface.predict(self.grid.encode(self.current))

    def _under(self, settings: Float[np.ndarray, "units knobs"]) -> Float[np.ndarray, "units members outcomes"]:
        """A unit that keeps its setting keeps its prediction, to the last bit."""
        kept = (self.grid.encode(settings) == self.grid.encode(self.current)).all(axis=1)
        return np.where(kept[:, None, None], self._now, self.surface.predict(self.grid.encode(settings)))

    def _fleet_gain(self, new: np.ndarray, old: np.ndarray, weight: np.ndarray) -> Interval:
        share = weight / weight.sum()
        after, before = (share @ self.scales.reward(part[..., 0]) for part in (new, old))
        if not self.scales.logarithm:
            return over_members(self.scales.gain(after, before))
        # On the logarithm, so that no bound takes a positive reward below zero.
        middle, *ends = self.scales.sign * np.expm1(np.minimum(over_members(np.log(after / before)), 50))
        return Interval(float(middle), float(min(ends)), float(max(ends)))

    def total(self, settings: Float[np.ndarray, "units knobs"]) -> Interval:
        return self._fleet_gain(self._under(settings), self._now, self.outlook.weight.sum(axis=1))

    def gains(self, settings: Float[np.ndarray, "units knobs"]) -> Float[np.ndarray, " units"]:
        new, old = (self.scales.reward(part[..., 0].mean(axis=-1)) for part in (self._under(settings), self._now))
        return self.scales.gain(new, old)

    def by_knob(self, settings: Float[np.ndarray, "units knobs"]) -> Float[np.ndarray, "units knobs"]:
        """What each knob adds as the knobs are moved one by one, averaged over the spec's order and its reverse."""
        parts = np.zeros(settings.shape)
        moved = (settings != self.current) & ~np.isnan(settings)
        old = self.scales.reward(self._now[..., 0].mean(axis=-1))
        for order in (range(settings.shape[1]), reversed(range(settings.shape[1]))):
            setting, reward = self.current.copy(), old.copy()
            for knob in order:
                if len(units := np.flatnonzero(moved[:, knob])):
                    setting[units, knob] = settings[units, knob]
                    predicted = self.surface.take(units).predict(self.grid.encode(setting[units]))
                    after = self.scales.reward(predicted[..., 0].mean(axis=-1))
                    parts[units, knob] += self.scales.gain(old[units] + after - reward[units], old[units]) / 2
                    reward[units] = after
        return parts

    def curves(self, logged: list[list[float]]) -> list[Curve]:
        """On a sample of the units, spread evenly."""
        units = np.flatnonzero(self.outlook.logged)
        units = units[np.unique(np.linspace(0, len(units) - 1, _CURVE_UNITS, dtype=int))]
        surface, weight = self.surface.take(units), self.outlook.weight[units].sum(axis=1)
        curves = []
        for knob, shares in enumerate(logged):
            values = curve_points(self.grid, knob)
            settings = np.repeat(self.current[None, units], len(values), axis=0)
            settings[..., knob] = values[:, None]
            predicted = surface.predict(self.grid.encode(settings))
            gain, low, high = np.array([self._fleet_gain(new, self._now[units], weight) for new in predicted]).T
            curves.append(Curve(values, gain, low, high, np.array(shares)))
        return curves

    def guardrails(self, settings: Float[np.ndarray, "units knobs"], spec: Spec) -> list[GuardrailOutlook]:
        new, old = (self.scales.guardrails(part[..., 1:]) for part in (self._under(settings), self._now))
        outlooks = []
        for index, (name, rail) in enumerate(spec.guardrails.items()):
            weight = self.outlook.guardrail_weight[:, index]
            level = abs(float((weight @ old[..., index]).mean()))
            change = over_members(weight @ (new - old)[..., index] / (level or 1.0))
            worst = min(rail.sign * change.low, rail.sign * change.high)
            outlooks.append(GuardrailOutlook(name, change, bool(level) and worst >= -rail.tolerance))
        return outlooks
